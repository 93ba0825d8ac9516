//! `compile` and `compile_mut`: signatures, state, caches, misuse, and what the passes make of small functions.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use furnace::prelude::*;
use furnace::{BatchNormOptions, Explanation, gradcheck};

use crate::support::*;

fn nodes(explanation: &Explanation) -> usize {
    explanation.node_counts().last().unwrap().1
}

#[test]
fn no_shape_or_weight_is_stale() {
    let mean = compile(|(w, x): &(Tensor, Tensor)| (w * x).mean());
    let calls = [(2.0, vec![1.0, 3.0]), (2.0, vec![1.0, 3.0, 8.0]), (5.0, vec![1.0, 3.0])];
    assert_eq!(calls.map(|(w, x)| mean.call(&(&tensor(w), &tensor(x))).item()), [4.0, 8.0, 10.0]);
    assert_eq!((mean.stats().hits, mean.stats().misses), (1, 2));
    assert_eq!(mean.call(&(tensor(2f32), tensor([1f32, 3.0]))).dtype(), DType::F32);
    let scaled = compile(|(x, factor): &(Tensor, f64)| x * factor);
    assert_eq!([2.0, 3.0].map(|factor| scaled.call(&(tensor(1.0), factor)).item()), [2.0, 3.0]);
}

#[test]
fn draws_are_fresh_and_are_eager_modes() {
    let draw = compile(|(): &()| rand([4]));
    draw.call(&());
    let three = |draw: &(dyn Fn() -> Tensor + Sync)| {
        manual_seed(7);
        [(); 3].map(|()| draw())
    };
    let draws = std::thread::scope(|scope| scope.spawn(|| three(&|| draw.call(&()))).join().unwrap());
    assert!(draws[0] != draws[1] && draws[1] != draws[2]);
    assert_eq!([&draws, &draws], [&three(&|| draw.call(&())), &three(&|| rand([4]))]);

    let own = compile_mut(|generator: &mut Generator, (): &()| generator.scope(|| randn([2])));
    let (mut compiled, mut eager) = (Generator::new(1), Generator::new(1));
    assert_eq!([(); 3].map(|()| own.call(&mut compiled, &())), [(); 3].map(|()| eager.scope(|| randn([2]))));
    assert_eq!((draw.stats().misses, own.stats().misses), (1, 1));
}

type Batch = (Tensor, Tensor);

#[derive(Clone, Tree)]
struct Net {
    first: nn::Linear,
    statistics: (Buffer, Buffer),
    last: nn::Linear,
    mode: Mode,
}

fn train_step((net, optimizer): &mut (Net, impl optim::Optimizer), (x, labels): &Batch) -> Tensor {
    let loss = |net: &Net| {
        let options = BatchNormOptions::new().training(net.mode.is_training());
        let hidden = net.first.forward(x).batch_norm(Some((&net.statistics.0, &net.statistics.1)), None, None, options);
        net.last.forward(&hidden.relu().dropout(0.2)).cross_entropy(labels)
    };
    let (loss, gradients) = value_and_grad(loss, net);
    optimizer.step(net, &gradients);
    loss
}

fn net() -> Net {
    let statistics = (Buffer::new(zeros([8])), Buffer::new(ones([8])));
    Net { first: nn::Linear::new(5, 8).bias(false), statistics, last: nn::Linear::new(8, 3), mode: Mode::default() }
        .cast_floats(DType::F64)
}

fn trains_as_eager<O: optim::Optimizer + Clone>(optimizer: O) {
    let (step, start) = (compile_mut(train_step), (net(), optimizer));
    let train = |step: &dyn Fn(&mut (Net, O), &Batch) -> Tensor| {
        manual_seed(1);
        let (mut state, mut history) = (start.clone(), Vec::new());
        for round in 0..12 {
            state.1.set_lr(0.1 / f64::from(round + 1));
            state.0.train(round != 6);
            if round == 9 {
                state.0.freeze("first");
            }
            history.push(step(&mut state, &(randn64([6, 5]), randint(0..3, [6]))));
            // A weight that someone else holds must not change under them.
            history.extend((round % 2 == 0).then(|| state.0.last.weight.clone()));
        }
        (state, history).named_tensors()
    };
    let (compiled, eager) = (train(&|state, batch| step.call(state, batch)), train(&train_step));
    assert_eq!(compiled.len(), eager.len());
    compiled.iter().zip(&eager).for_each(|((_, a), (_, b))| assert_near(a, b, 1e-10));
    assert_eq!(step.stats().misses, 4, "the first step, later ones, evaluation, and with a frozen layer");
}

#[test]
fn training_matches_eager_mode() {
    trains_as_eager(optim::Adam::new(0.1).group("last", |group| group.lr(0.01)));
    trains_as_eager(optim::AdamW::new(0.1).amsgrad(true));
    trains_as_eager(optim::Sgd::new(0.1));
    trains_as_eager(optim::Sgd::new(0.1).momentum(0.9).dampening(0.1));
}

#[test]
fn changes_to_structure_and_static_fields_are_replayed() {
    let push = compile_mut(|(items, odd): &mut (Vec<Tensor>, bool), x: &Tensor| {
        *odd = !*odd;
        if *odd { items.push(x * 2) } else { items.clear() }
    });
    let mut state = (Vec::new(), false);
    (1..=5).for_each(|x| push.call(&mut state, &tensor(x)));
    assert_eq!((state, push.stats().misses), ((vec![tensor(10)], true), 2));
}

#[test]
fn buffers_are_read_and_written_on_every_call() {
    let (captured, first, second) = (Buffer::new(tensor(1)), Buffer::new(tensor(10)), Buffer::new(tensor(100)));
    let add = compile(|given: &Buffer| {
        given.set(given.get() + captured.get());
        captured.set(captured.get() * 2);
        captured.get()
    });
    assert_eq!([&first, &second, &first].map(|given| add.call(given).item()), [2.0, 4.0, 8.0]);
    captured.set(tensor(0));
    add.call(&second);
    assert_eq!((first.get(), second.get(), add.stats().misses), (tensor(15), tensor(102), 1));
}

#[test]
fn it_nests_in_every_transformation_and_in_itself() {
    let inner = compile(|x: &Tensor| x.sin() * x.sum());
    let outer = compile(|x: &Tensor| vmap(|row| hessian(|row| inner.call(row).sum(), row), x));
    let x = randn64([2, 3]);
    gradcheck(|x| inner.call(x), &x).unwrap();
    assert_near(&outer.call(&x), &vmap(|row| hessian(|row| (row.sin() * row.sum()).sum(), row), &x), 1e-12);
    let wrapped = compile(|x: &Tensor| grad(|x| checkpoint(|(), x| linalg::det(&x.narrow(1, 0, 2).exp()), &(), x), x));
    assert_near(&wrapped.call(&x), &grad(|x| linalg::det(&x.narrow(1, 0, 2).exp()), &x), 1e-10);
    let draw = compile(|(): &()| rand([4]));
    let draws = vmap(|_| draw.call(&()), &zeros([2]));
    assert_ne!(draws.i(0), draws.i(1));
}

#[test]
fn misuse_is_explained() {
    let x = tensor([1.0, -2.0]);
    assert_fails(
        || compile(|x: &Tensor| tensor(x.sum().item())).call(&x),
        "item: the tensor differs from call to call inside `compile`",
    );
    assert_fails(
        || compile(|x: &Tensor| tensor(x.to_vec::<f64>())).call(&x),
        "to_vec: the tensor differs from call to call",
    );
    assert_fails(|| compile(|x: &Tensor| x.i(x.gt(0))).call(&x), "so the result would have no one shape");
    assert_fails(
        || grad(|w| compile(|x: &Tensor| x * w).call(&x).sum(), &x),
        "captures or returns a tensor that `grad` tracks",
    );
    let escaped = std::sync::Mutex::new(None);
    compile(|x: &Tensor| *escaped.lock().unwrap() = Some(x + 1)).call(&x);
    assert_fails(|| escaped.lock().unwrap().take().unwrap().exp(), "exp: a tensor escaped from `compile`");
    let coin = compile(Tensor::bernoulli);
    coin.call(&tensor(0.5));
    assert_fails(|| coin.call(&tensor(1.5)), "bernoulli: probabilities must lie between 0 and 1");
}

/// A GPU reports a bad index later, and has no products with an epilogue. `tests/cuda` checks what it does instead.
#[test]
fn on_the_cpu() {
    with_default_device(&cpu(), || {
        a_failed_call_leaves_the_state_as_it_was();
        the_passes_do_their_work();
    });
}

fn a_failed_call_leaves_the_state_as_it_was() {
    let step = compile_mut(|(count, table): &mut (Tensor, Tensor), at: &Tensor| {
        *count += 1;
        table.set(at, count.exp());
        table.i(at + 1)
    });
    let mut state = (zeros(()), zeros([3]));
    step.call(&mut state, &tensor([0]));
    let before = state.map_tensors(|x| x + 0);
    assert_fails(|| furnace::detect_nan(|| step.call(&mut state, &tensor([2]))), "index 3");
    assert_fails(|| step.call(&mut state, &tensor([2])), &format!("(compiled from {}", file!()));
    assert_fails(|| step.call(&mut state, &tensor([0.5])), "indices must be integers");
    assert_eq!(state, before);
}

#[test]
fn threads_that_miss_together_compile_once_and_the_cache_is_bounded() {
    let traces = AtomicUsize::new(0);
    let double = compile(|x: &Tensor| {
        traces.fetch_add(1, Relaxed);
        std::thread::yield_now();
        x.exp().log() * 2
    });
    std::thread::scope(|scope| {
        for value in 0..8 {
            let double = &double;
            scope.spawn(move || {
                (0..50).for_each(|_| assert_near(&double.call(&full([1], value)), &full([1], 2 * value), 1e-6))
            });
        }
    });
    assert_eq!((traces.load(Relaxed), double.stats().hits), (1, 399));
    for size in 2..100 {
        double.call(&full([size], 1));
        double.call(&full([1], 1));
    }
    let stats = double.stats();
    assert_eq!((stats.misses, stats.entries, stats.evictions), (99, 64, 35), "the one in constant use stays");
}

#[test]
fn kernels_are_shared_by_content() {
    let (before, x) = (furnace::kernel_cache_stats().hits, randn([77]));
    for factor in [2.0, 3.0] {
        assert_eq!(compile(|x: &Tensor| (x * factor).erf()).call(&x), (&x * factor).erf());
    }
    assert!(furnace::kernel_cache_stats().hits > before);
}

#[test]
fn algebra_keeps_nan_infinity_and_signed_zero() {
    let f = |x: &Tensor| [x + 0.0, x - 0.0, x * 0.0, x * 1.0, x / 1.0, -(-x), x - x, x + -0.0, x - -0.0];
    let x = tensor([0.0, -0.0, f64::INFINITY, f64::NAN, -3.0]);
    let bits = |results: [Tensor; 9]| results.map(|y| format!("{:?}", y.to_vec::<f64>()));
    assert_eq!(bits(compile(f).call(&x)), bits(f(&x)));
    assert_eq!(nodes(&compile(|x: &Tensor| -(-(x * 1.0 - 0.0))).explain(&x)), 0);
}

fn the_passes_do_their_work() {
    let (x, layer) = (randn([64, 32]), nn::Linear::new(32, 32));
    let count = |f: &(dyn Fn(&Tensor) -> Tensor + Sync)| nodes(&compile(f).explain(&x));
    assert_eq!(count(&|x| x.matmul(&x.t()) + x.matmul(&x.t()).t()), 2, "one product is common");
    assert_eq!(count(&|x| (x.softmax(0), x * (ones([32]).cumsum(0) + 1)).1), 1, "dead code goes, and constants fold");
    assert_eq!(count(&|x| ((x.i((.., ..16)) * x.i((.., 0..1))).to(DType::F64).exp() + 1).sum_dim(1)), 1);
    assert_eq!(
        count(&|x| layer.forward(&layer.forward(x).relu()).tanh()),
        3,
        "the weight is packed once, and each product takes its bias and activation"
    );
    assert_eq!(count(&|x| x.reshape([8, 4, 8, 8]).conv2d(&ones([2, 4, 3, 3]), &ones([2])).relu()), 2, "so is a kernel");

    let update =
        compile_mut(|(weights, adam): &mut (Vec<Tensor>, optim::Adam), gradients| adam.step(weights, gradients));
    let (mut state, gradients) = ((vec![x.clone(); 5], optim::Adam::new(0.1)), vec![x.clone(); 5]);
    update.call(&mut state, &gradients);
    let explanation = update.explain(&state, &gradients);
    assert!(
        explanation.to_string().ends_with("0 results of 0 bytes, 15 state tensors updated in place"),
        "{explanation}"
    );
    assert_eq!(profile(|| update.call(&mut state, &gradients)).by_operation()[0].calls, 1);
    assert!(explanation.graphviz().starts_with("digraph"));
}

#[test]
fn nothing_outside_the_arguments_goes_stale() {
    let (x, noise) = (ones([1]), compile(|x: &Tensor| x + randn([1])));
    noise.call(&x);
    assert_eq!(with_default_device(&x.device().with_dtype(DType::F64), || noise.call(&x)).dtype(), DType::F64);

    let mut outlived = None;
    grad(|w| outlived.insert(w * 0.0).clone(), &tensor(1.0));
    let count = Buffer::new(outlived.unwrap());
    let explaining = compile(|x: &Tensor| (noise.explain(x).node_counts().len(), count.get() + x).1);
    explaining.call(&x);
    count.set(tensor(5));
    assert_eq!(explaining.call(&x), tensor([6]));

    let aliased = compile(|given: &Buffer| {
        given.set(given.get() + 1);
        count.get()
    });
    assert_eq!([aliased.call(&count), aliased.call(&count.clone())], [tensor(6), tensor(6)]);

    let elsewhere = |x: &Tensor| std::thread::scope(|scope| scope.spawn(|| message(|| x + 1)).join().unwrap());
    assert!(compile(elsewhere).call(&x).contains("was used on another thread"));
}
