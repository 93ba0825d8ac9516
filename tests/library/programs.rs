//! Seeded random programs give the same results compiled as they do eagerly.

use furnace::prelude::*;
use rand::RngExt;

use crate::support::assert_near;

/// Runs `steps` random operations on a growing list of `[rows, columns]` values, and gives some of them.
fn program(random: &mut Generator, inputs: &[Tensor], steps: usize, depth: usize) -> Vec<Tensor> {
    let mut values = inputs.to_vec();
    let (rows, columns, dtype) = (inputs[0].size(0), inputs[0].size(1), inputs[0].dtype());
    for _ in 0..steps {
        let [a, b] = [(); 2].map(|()| values[values.len() - 1 - random.random_range(0..values.len().min(6))].clone());
        let (row, seed) = (random.random_range(0..rows), random.random());
        let inner = |x: &Tensor| program(&mut Generator::new(seed), &[x.clone(), b.clone()], 5, depth + 1).remove(0);
        let value = match random.random_range(0..if depth < 2 { 24 } else { 21 }) {
            0 => a + b,
            1 => a * b,
            2 => a.tanh() - 0.5 * &a,
            3 => a.sigmoid() / (b.square() + 1),
            4 => a.sin() + b.i(row),
            5 => a * b.i((.., ..1)).cos(),
            6 => (&a * &b).mean_keepdim(1) + a,
            7 => (a.cos() * 2).mean_dim(0) * b,
            8 => a.square().mean() - (b - 1).max(),
            9 => (a.t().contiguous() * 2).t() - b,
            10 => (a.ravel() * 3).reshape([columns, rows]).sin().t(),
            11 => a.roll(1, 1) + b.flip(0),
            12 => (a.matmul(&b.t().matmul(&b).tanh()) / columns + b.i(0)).gelu(),
            13 => (a + 1).softmax(1) * b,
            14 => a.dropout(0.3) + b.like().randn([columns]),
            15 => where_(&arange(0, columns, 1).lt(row), a * 1, -(-b)),
            16 => a.i((.., Index::step(.., 2))).exp().log1p().repeat([1, 2]).narrow(1, 0, columns),
            17 => {
                let mut written = a * 2;
                written.set(row, b.i(0).sin());
                written
            }
            18 => (a.to(DType::F64) + b.lt(9).to(DType::I32)).to(dtype),
            19 => (a.unsqueeze(0) * stack([&b, &a], 0)).sum_dim(0),
            20 => a.layer_norm(columns, None, None, 0.1) + b.cumsum(0) / rows,
            21 => grad(|x| inner(x).sum(), &a),
            22 => jvp(inner, &a, &b).1,
            _ => vmap(inner, &stack([&a, &b], 0)).mean_dim(0),
        };
        // Keeping the values small keeps rounding from growing.
        values.push(if values.len().is_multiple_of(3) { value.tanh() } else { value }.expand([rows, columns]));
    }
    [0, random.random_range(0..steps), random.random_range(0..steps)]
        .map(|back| values[values.len() - 1 - back].clone())
        .into()
}

#[test]
fn compiled_programs_match_eager_ones() {
    for seed in 0..240u64 {
        // The larger sizes cross the tile and thread thresholds, with rows that do and do not fit a tile.
        let shape = [[1, 1], [3, 5], [7, 16], [2, 33], [130, 37], [3, 1100], [600, 64]]
            [seed as usize % if seed < 200 { 4 } else { 7 }];
        let step = |state: &mut [Tensor; 2], input: &Tensor| {
            let results =
                program(&mut Generator::new(seed), &[state[0].clone(), state[1].clone(), input.clone()], 14, 0);
            state[0] += results[1].tanh();
            state.swap(0, usize::from(seed % 3 == 0));
            results
        };
        let (compiled, lean) = (compile_mut(step), compile_mut(step).objective(Objective::Memory));
        let run = |step: &dyn Fn(&mut [Tensor; 2], &Tensor) -> Vec<Tensor>| {
            manual_seed(seed);
            let draw = || default_device().with_dtype(DType::F64).randn([2, shape[0], shape[1]]);
            let mut state = [draw().i(0) * 1, draw().i(1)];
            ([(); 3].map(|()| step(&mut state, &draw().i(1))), state).named_tensors()
        };
        println!("seed {seed}");
        let (actual, expected) = (run(&|state, input| compiled.call(state, input)), run(&step));
        actual.iter().zip(&expected).for_each(|((_, a), (_, b))| assert_near(a, b, 1e-7));
        assert_eq!(run(&|state, input| lean.call(state, input)), actual);
        assert_eq!(compiled.stats().misses, 1);
    }
}

#[test]
fn fused_elementwise_work_gives_eager_bits_in_every_dtype() {
    manual_seed(0);
    let f = |(a, b, c): &(Tensor, Tensor, Tensor)| {
        let mixed = where_(&a.gt(b), a * b + 3, (a - c).maximum(b));
        [(&mixed / 7).tanh().to(a.dtype()), mixed.eq(c) | b.lt(2), mixed]
    };
    for &dtype in &DType::REAL[1..] {
        for (rows, columns) in [(3, 5), (301, 129)] {
            let draw = |shape: [usize; 2]| (rand(shape) * 20).to(dtype);
            let operands = (draw([rows, columns]), draw([1, columns]), draw([rows, 1]));
            assert_eq!(compile(f).call(&operands), f(&operands), "{dtype}");
        }
    }
}

#[test]
fn epilogues_see_every_part_of_a_product() {
    manual_seed(0);
    let f = |(x, w, kernel): &(Tensor, Tensor, Tensor)| {
        let dense = (x.matmul(w) + w.i(0)).tanh();
        let image =
            x.reshape((-1, 4, 5, 2)).conv2d_with(kernel, &kernel.i((.., 0, 0, 0)), ConvOptions::new().padding(1));
        [
            dense.square() + x.i((.., ..1)),
            dense,
            (image.relu() * 2).flatten(1, -1),
            (x.matmul(&w.sin()) * 2).exp().mean_dim(0),
        ]
    };
    for rows in [3, 1500] {
        let operands = (rand([rows, 40]), randn([40, 48]) / 10, randn([6, 4, 3, 3]));
        compile(f).call(&operands).iter().zip(&f(&operands)).for_each(|(a, b)| assert_near(a, b, 1e-5));
    }
}
