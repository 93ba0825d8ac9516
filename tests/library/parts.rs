//! Compiled functions that take their batch in parts, or pack a weight once, against eager mode.

use furnace::prelude::*;
use rand::RngExt;

use crate::support::{assert_fails, assert_near, randn64};

const ROWS: usize = 1024;
const WIDTH: usize = 16;

/// It takes the batch `[ROWS, WIDTH]`, a matrix and a vector.
type Layer = fn(&Tensor, &Tensor, &Tensor) -> Tensor;

/// These treat the examples apart.
const APART: &[Layer] = &[
    |x, w, b| x.linear(w, b).tanh(),
    |x, w, _| x + x.matmul(w).sigmoid(),
    |x, w, b| x.layer_norm(WIDTH, b, &w.i(0), 1e-3),
    |x, _, b| (x * b).softmax(1) - x.mean_keepdim(1),
    |x, _, _| cat([x.i((.., 5..)), x.i((.., ..5)).square()], 1),
    |x, _, _| x.cumsum(1) / 4 + x.amax_keepdim(1),
    |x, _, _| x.dropout(0.25),
    |x, _, _| x.reshape([ROWS / 8, 8, WIDTH]).transpose(1, 2).contiguous().reshape([ROWS, WIDTH]),
    |x, _, _| {
        let heads = x.reshape([ROWS / 8, 2, 4, WIDTH]);
        heads.scaled_dot_product_attention(&heads.sin(), &heads).reshape([ROWS, WIDTH])
    },
    |x, w, _| {
        let image = x.reshape([ROWS / 4, 4, 4, 4]).conv2d(&w.i(..4).reshape([16, 4, 1, 1]), None);
        image.max_pool2d(2).reshape([ROWS, WIDTH])
    },
    |x, _, _| x.gather(1, &x.argsort(1, false)),
];

/// These do not.
const TOGETHER: &[Layer] = &[
    |x, _, _| x - x.mean_keepdim(0),
    |x, _, _| x + x.i(3),
    |x, _, _| x.roll(1, 0) * x,
    |x, _, _| x.t().reshape([ROWS, WIDTH]).sin(),
    |x, _, _| x.softmax(0) * ROWS,
    |x, _, _| x.matmul(&x.t().matmul(x)) / ROWS,
];

fn is_split<I: Tree, O: Tree>(f: &Compiled<I, O>, input: &I) -> bool {
    f.explain(input).to_string().contains("for each part of the batch")
}

#[test]
fn random_networks_and_their_gradients_are_those_of_eager_mode() {
    let (random, mut split) = (&mut Generator::new(1), 0);
    for round in 0..40 {
        let mut layers = vec![APART[0], APART[round % APART.len()]];
        layers.extend((0..8).map(|_| APART[random.random_range(0..APART.len())]));
        if round % 2 == 1 {
            layers.insert(random.random_range(8..=10), TOGETHER[round / 2 % TOGETHER.len()]);
        }
        let loss = |x: &Vec<Tensor>| layers.iter().fold(x[0].clone(), |h, layer| layer(&h, &x[1], &x[2])).sin().mean();
        let f = |x: &Vec<Tensor>| {
            let (value, gradients) = value_and_grad(loss, x);
            [gradients, vec![value]].concat()
        };
        let compiled = compile(f);
        for call in 0..2 {
            manual_seed(2 * round as u64 + call);
            let x = vec![randn64([WIDTH, ROWS + 1]).t().i(1..), randn64([WIDTH, WIDTH]) / 4, randn64([WIDTH])];
            split += usize::from(call == 0 && is_split(&compiled, &x));
            let [found, expected] = [true, false]
                .map(|is_compiled| Generator::new(call).scope(|| if is_compiled { compiled.call(&x) } else { f(&x) }));
            found.iter().zip(&expected).for_each(|(found, expected)| assert_near(found, expected, 1e-10));
        }
    }
    assert!(split >= 12, "only {split} were split");
}

#[test]
fn a_bad_label_in_one_part_leaves_the_state_as_it_was() {
    let train = |(weight, sgd): &mut (Tensor, optim::Sgd), (x, labels): &(Tensor, Tensor)| {
        let loss = |w: &Tensor| (0..3).fold(x.clone(), |x, _| x.matmul(w).tanh()).cross_entropy(labels);
        sgd.step(weight, &grad(loss, weight));
    };
    let (mut state, step) = ((randn64([WIDTH, WIDTH]), optim::Sgd::new(0.5)), compile_mut(train));
    let (mut expected, good) = (state.clone(), (randn64([ROWS, WIDTH]), randint(0..WIDTH as i64, [ROWS])));
    assert!(step.explain(&state, &good).to_string().contains("for each part of the batch"));
    let mut bad = good.clone();
    bad.1.set(700, 99);
    for _ in 0..3 {
        assert_fails(|| step.call(&mut state, &bad), "99");
        step.call(&mut state, &good);
        train(&mut expected, &good);
        assert_near(&state.0, &expected.0, 1e-10);
    }
}

#[test]
fn a_packed_weight_is_that_of_the_present_call() {
    let (captured, xs) = (randn64([128, 128]) / 12, randn64([5, 12, 128]));
    let step = |h: &Tensor, x: &Tensor, w: &Tensor| (h.linear(w, None) + x.linear(&captured, None)).tanh();
    let in_a_loop = |w: &Tensor| scan(|h, x| (step(h, x, w), ()), &xs.i(0), &xs).0;
    let unrolled = |w: &Tensor| (0..5).fold(xs.i(0), |h, time| step(&h, &xs.i(time), w));
    let constant = compile(|x: &Tensor| x.linear(&captured, None));
    let gradients = [&in_a_loop as &(dyn Fn(&Tensor) -> Tensor + Sync), &unrolled]
        .map(|f| compile(move |w: &Tensor| grad(|w| f(w).sum(), w)));
    for time in 0..3 {
        let w = randn64([128, 128]) / 12;
        let expected = grad(|w| unrolled(w).sum(), &w);
        gradients.iter().for_each(|gradient| assert_near(&gradient.call(&w), &expected, 1e-10));
        assert_near(&constant.call(&xs.i(time)), &xs.i(time).linear(&captured, None), 1e-12);
    }
    let report = furnace::profile(|| constant.call(&xs.i(0)));
    assert_eq!(report.by_operation().iter().map(|row| row.calls).sum::<usize>(), 1);
    assert_eq!(constant.explain(&xs.i(0)).node_counts().last().unwrap().1, 2);
}

#[test]
fn a_kernel_that_is_reordered_once_is_that_of_the_present_call() {
    // Winograd's method takes the first, and the second is gathered into patches.
    for (channels, size) in [(16, 3), (3, 5)] {
        let x = randn64([4, channels, 12, 12]);
        let step = move |x: &Tensor, w: &Tensor| x.conv2d_with(w, None, ConvOptions::new().padding(size / 2)).tanh();
        let in_a_loop = compile(|w: &Tensor| grad(|w| fori_loop(|_, h| step(h, w), &x, 0..3).sum(), w));
        for _ in 0..3 {
            let w = randn64([channels, channels, size, size]) / 12;
            assert_near(&in_a_loop.call(&w), &grad(|w| step(&step(&step(&x, w), w), w).sum(), &w), 1e-9);
            let constant = compile(|x: &Tensor| step(x, &w));
            (0..2).for_each(|_| assert_near(&constant.call(&x), &step(&x, &w), 1e-12));
            assert_eq!(constant.explain(&x).node_counts().last().unwrap().1, 2);
        }
    }
}

#[test]
fn a_long_kernel_gives_the_same_bits_before_and_after_its_code_is_ready() {
    let f = |x: &Tensor| (0..300).fold(x.clone(), |x, _| x.sin() * 1.5);
    let (compiled, x) = (compile(f), randn([40]));
    assert_eq!(compiled.call(&x), f(&x));
    // This waits for the code.
    compiled.explain(&x);
    assert_eq!(compiled.call(&x), f(&x));
}
