//! The pool. Its statistics are the whole process's, so these checks run one after another, in a binary of their own.

#[path = "library/heap.rs"]
mod heap;

use furnace::memory::{self, stats};
use furnace::prelude::*;

#[test]
fn pool() {
    with_default_device(&cpu(), || {
        a_steady_training_step_asks_the_system_for_nothing();
        dropped_outputs_free_their_graph();
        an_owned_buffer_is_reused_and_a_number_needs_none();
        tensors_may_be_dropped_on_another_thread();
        the_cache_is_bounded();
        a_backward_pass_releases_as_it_goes();
        a_weight_with_many_uses_has_one_gradient();
        what_outlives_a_gradient_keeps_no_activations();
        a_step_on_a_sparse_embedding_takes_no_memory_like_the_table();
        scatters_and_sums_of_gradients_are_in_place();
        frozen_weights_have_no_gradient_in_memory();
        attention_needs_memory_linear_in_the_sequence();
        the_memory_objective_lowers_the_peak_and_keeps_the_bits();
        programs_share_what_they_compute_from_weights();
        narrow_weights_are_never_widened_whole();
        a_load_takes_little_more_than_the_model();
        a_cache_is_written_in_place();
        a_loop_keeps_no_copy_of_what_it_captures();
        a_loop_writes_its_carry_in_place();
        checkpoints_keep_a_long_loop_small();
        memory_stays_flat_for_100_000_steps_of_changing_shapes();
    });
}

/// How far the memory in use rises while `f` runs.
fn rise<T>(f: impl FnOnce() -> T) -> usize {
    memory::empty_cache();
    let before = stats().peak_bytes;
    drop(f());
    stats().peak_bytes - before
}

fn narrow_weights_are_never_widened_whole() {
    let (values, x) = (randn([4096, 1024]), randn([1, 1024]));
    let halves = values.to(DType::BF16);
    for weight in [&halves, &values.quantize(Quantization::Q4_0)] {
        let loss = |x: &Tensor| x.linear(weight, None).sum() + tensor([5]).embedding(weight).sum();
        assert!(rise(|| (grad(loss, &x), loss(&x.to(DType::BF16)), compile(loss).call(&x))) < 4 << 20);
    }
    let (before, cast) = (stats().used_bytes, compile(|x: &Tensor| x.linear(&halves.to(DType::F32), None)));
    cast.call(&x);
    assert!(stats().used_bytes.saturating_sub(before) < 1 << 20);
}

fn a_load_takes_little_more_than_the_model() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("memory.safetensors");
    save(&path, &nn::Linear::new(2048, 4096)).unwrap();
    let load = || {
        let mut model = nn::without_init(|| nn::Linear::new(2048, 4096)).cast_floats(DType::BF16);
        furnace::io::load_with(&path, &mut model, furnace::io::LoadOptions::new().cast(true)).unwrap()
    };
    assert!((rise(load) as f64) < 1.15 * f64::from(16 << 20));
    std::fs::remove_file(path).unwrap();
}

fn a_cache_is_written_in_place() {
    let (mut cache, x) = (nn::KvCache::new(2, [1, 2, 8192, 64], &cpu().with_dtype(DType::F16)), randn([1, 2, 1, 64]));
    let step = |cache: &mut nn::KvCache, x: &Tensor| {
        let first = cache.attend(0, x, x, x);
        (cache.attend(1, &first, x, x), cache.advance(1))
    };
    let compiled = compile_mut(step);
    assert!(rise(|| (step(&mut cache, &x), compiled.call(&mut cache, &x), compiled.call(&mut cache, &x))) < 1 << 20);
}

fn a_steady_training_step_asks_the_system_for_nothing() {
    let (mut model, mut adam) = ((nn::Linear::new(300, 400), nn::Linear::new(400, 10)), optim::Adam::new(1e-3));
    let (x, labels) = (randn([64, 300]), randint(0..10, [64]));
    let mut steps = |count| {
        for _ in 0..count {
            let gradients = grad(|(a, b)| b.forward(&a.forward(&x).relu()).cross_entropy(&labels), &model);
            adam.step(&mut model, &gradients);
        }
        stats().system_allocations
    };
    // A worker thread takes its own scratch memory when it first gets a share, and that can be in any step.
    let mut counts = std::iter::repeat_with(|| steps(20)).take(10).collect::<Vec<_>>();
    counts.dedup();
    assert!(counts.len() <= 3 && counts[counts.len() - 1] - counts[0] <= 8 * furnace::num_threads(), "{counts:?}");
}

fn a_weight_with_many_uses_has_one_gradient() {
    let weight = randn([512, 512]) / 20;
    memory::empty_cache();
    let before = stats().used_bytes;
    drop(grad(|weight| (0..100).fold(ones([1, 512]), |x, _| x.linear(weight, None).tanh()).sum(), &weight));
    assert!(stats().peak_bytes - before < 5 << 20, "{:?}", stats());
}

/// The result of `f`, and the most megabytes that it had in use.
fn with_peak<R>(f: impl FnOnce() -> R) -> (R, usize) {
    memory::empty_cache();
    let before = stats().used_bytes;
    let result = f();
    (result, stats().peak_bytes.saturating_sub(before) >> 20)
}

fn programs_share_what_they_compute_from_weights() {
    let layer = nn::Linear::new(1024, 1024);
    let (f, before) = (compile(|x: &Tensor| autocast(DType::BF16, || layer.forward(x))), stats().used_bytes);
    (1..=6).for_each(|batch| drop(f.call(&ones([batch, 1024]))));
    assert!(stats().used_bytes.saturating_sub(before) < 5 << 20, "{:?}", stats());
}

fn a_loop_keeps_no_copy_of_what_it_captures() {
    let (shift, places) = (eye(500).roll(1, 0).to(DType::F64), arange(0, 500, 1).to(DType::F64));
    let first = places.eq(0).to(DType::F64);
    for inside_a_branch in [false, true] {
        let f = |(w, h): &(Tensor, Tensor)| {
            let step = |i: &Tensor, h: &Tensor| match inside_a_branch {
                true => cond(&i.ge(0), |h| w.matmul(h), Tensor::clone, h),
                false => w.matmul(h),
            };
            fori_loop(step, h, 0..2003).dot(&places)
        };
        let ((value, (by_w, by_h)), peak) = with_peak(|| value_and_grad(f, &(&shift, &first)));
        assert_eq!((value.item(), by_w.sum().item(), by_h), (3.0, 249_874_250.0, places.roll(-3, 0)));
        assert!(peak < 40, "{peak} MB");
    }
}

fn a_loop_writes_its_carry_in_place() {
    let (n, w) = (20_000, tensor(0.5));
    let ramp = |w: &Tensor, m: &Tensor| {
        let mut b = w.like().zeros([n]);
        b.set(0, w);
        let step = |(i, b): &(Tensor, Tensor)| {
            let mut b = b.clone();
            b.set(i, b.i(i - 1) + w);
            (i + 1, b)
        };
        while_loop(|(i, _)| i.lt(m), step, &(tensor(1i64), b)).1.sum()
    };
    let m = tensor([n, n / 2]);
    let (results, peak) = with_peak(|| vmap(|m| value_and_grad(|w| ramp(w, m), &w), &m));
    assert_eq!(results, (tensor([100_005_000.0, 25_002_500.0]), tensor([200_010_000.0, 50_005_000.0])));
    let (total, peak_of_sum) = with_peak(|| grad(|w| vmap(|m| ramp(w, m), &m).sum(), &w));
    assert_eq!(total, tensor(250_015_000.0));
    assert!(peak.max(peak_of_sum) < 50, "{peak} and {peak_of_sum} MB");
    // A copy would show as a kernel that reads the old carry beside the one that it writes.
    let explanation = compile(|m| vmap(|m| grad(|w| ramp(w, m), &w), m)).explain(&m).to_string();
    assert!(!explanation.contains("scatter(arg"), "{explanation}");
}

fn checkpoints_keep_a_long_loop_small() {
    let steps = 200_000;
    let step = |c: &Tensor| c + c.sin() * 1e-6;
    let mut results = Vec::new();
    for (checkpointing, most) in
        [(Checkpointing::Off, 500), (Checkpointing::SquareRoot, 2), (Checkpointing::Logarithmic, 1)]
    {
        let f = |x: &Tensor| {
            fori_loop_with(|_, c| step(c), x, 0..steps, LoopOptions::new().checkpointing(checkpointing)).sum()
        };
        let (gradient, peak) = with_peak(|| grad(f, &ones([16])));
        assert!(peak < most && (checkpointing != Checkpointing::Off || peak > 10), "{checkpointing:?}: {peak} MB");
        results.push(gradient);
    }
    assert!(results.iter().all(|gradient| *gradient == results[0]));

    // Its carries alone would take 256 MB. The derivative of this step is 1 at 0, and 0 is its fixed point.
    let options = ScanOptions::new().length(1_000_000).checkpointing(Checkpointing::SquareRoot);
    let f = |x: &Tensor| scan_with(|c: &Tensor, ()| (c - c.pow(3), ()), x, &(), options.clone()).0.sum();
    let (gradient, peak) = with_peak(|| grad(f, &zeros([64])));
    assert!(gradient == ones([64]) && peak < 5, "{peak} MB");
}

/// The most memory that `f` takes beyond what is in use before it.
fn extra_peak(f: impl FnOnce()) -> usize {
    memory::empty_cache();
    let before = stats().used_bytes;
    f();
    stats().peak_bytes - before
}

fn a_step_on_a_sparse_embedding_takes_no_memory_like_the_table() {
    fn check<O: optim::Optimizer>(optimizer: O) {
        // Two tables of 6.4 MB, of which one is looked up twice, and the gradients of two batches.
        let step = |(tables, optimizer): &mut ([nn::Embedding; 2], O), rows: &Tensor| {
            let mut sum = tree::zeros_like(tables);
            for rows in rows.unbind(0) {
                let loss = |[a, b]: &[nn::Embedding; 2]| {
                    (a.forward(&rows) * b.forward(&rows) * a.forward(&rows.floor_divide(2))).sum()
                };
                tree::add_(&mut sum, &grad(loss, tables));
            }
            optim::clip_grad_norm(&mut sum, 1.0);
            optimizer.step(tables, &sum);
        };
        let mut state = ([(); 2].map(|()| nn::Embedding::new(100_000, 16).sparse(true)), optimizer);
        let rows = randint(0..100_000, [2, 100]);
        step(&mut state, &rows);
        assert!(extra_peak(|| step(&mut state, &rows)) < 2 << 20, "{:?}", stats());
        let loss = compile(|(table, rows): &(nn::Embedding, Tensor)| table.forward(rows).square().sum());
        let gradient = || drop(grad(|table| loss.call(&(table, &rows)), &state.0[0]));
        assert!(extra_peak(gradient) < 2 << 20, "{:?}", stats());
        assert!(extra_peak(|| compile_mut(step).call(&mut state, &rows)) < 2 << 20, "{:?}", stats());
    }
    check(optim::SparseAdam::new(0.1));
    check(optim::Sgd::new(0.1));
    check(optim::Sgd::new(0.1).momentum(0.9).weight_decay(0.1).lazy(true));
}

fn scatters_and_sums_of_gradients_are_in_place() {
    let change = |table: &mut Tensor, rows: &Tensor| {
        table.index_add_(0, rows, 1);
        table.index_reduce_(0, rows, 2, ScatterReduce::Amax);
        table.scatter_(0, &rows.unsqueeze(1), 3);
        table.scatter_add_(0, &rows.unsqueeze(1).expand([50, 16]), 4);
    };
    let (mut table, term, rows) = (randn([100_000, 16]), randn([100_000, 16]), randint(0..100_000, [50]));
    assert!(extra_peak(|| change(&mut table, &rows)) < 2 << 20, "{:?}", stats());
    assert!(extra_peak(|| tree::add_(&mut table, &term)) < 2 << 20, "{:?}", stats());
    let add = compile_mut(|table: &mut Tensor, rows: &Tensor| table.index_add_(0, rows, 1));
    assert!(extra_peak(|| add.call(&mut table, &rows)) < 2 << 20, "{:?}", stats());
}

fn frozen_weights_have_no_gradient_in_memory() {
    let (mut model, mut adamw) = ((nn::Linear::new(1500, 1500), nn::Linear::new(1500, 1)), optim::AdamW::new(0.1));
    model.freeze("0");
    let step = || {
        let gradient = || grad(|(trunk, head)| head.forward(&trunk.forward(&ones([1500]))).sum(), &model);
        let mut sum = tree::add(&gradient(), &gradient()).map_tensors(|gradient| gradient / 2);
        optim::clip_grad_norm(&mut sum, 1.0);
        adamw.step(&mut model, &sum);
    };
    assert!(extra_peak(step) < 2 << 20, "{:?}", stats());
}

fn what_outlives_a_gradient_keeps_no_activations() {
    let (before, mut kept) = (stats().used_bytes, Vec::new());
    for (steps, size) in [(1, 1 << 18), (2000, 64)] {
        let mut f = |w: &Tensor| {
            kept.push((0..steps).fold(ones([size]), |x, _| (x * w).sin()).mean());
            w.square()
        };
        drop(grad(&mut f, &tensor(0.5f32)));
        drop(vjp(&mut f, &tensor(0.5f32)));
    }
    assert!(stats().used_bytes.saturating_sub(before) < 200 << 10, "{:?}", stats());
}

fn dropped_outputs_free_their_graph() {
    let (layer, x) = (nn::Linear::new(256, 256).requires_grad(), randn([1, 256]));
    let used_after = |passes| {
        (0..passes).for_each(|_| drop(layer.forward(&x)));
        stats().used_bytes
    };
    assert_eq!(used_after(100), used_after(99_900));
}

fn an_owned_buffer_is_reused_and_a_number_needs_none() {
    let (mut x, y) = (randn([1000]), randn([1000]));
    let requests = || stats().hits + stats().system_allocations;
    let before = requests();
    x += &y;
    x = -(2.0 * x + 1) / &y;
    assert_eq!(requests(), before);
    drop(x);
}

fn tensors_may_be_dropped_on_another_thread() {
    let before = stats().used_bytes;
    let (sender, receiver) = std::sync::mpsc::sync_channel::<(usize, Tensor)>(4);
    let consumer = std::thread::spawn(move || receiver.iter().all(|(n, x)| x.to_vec::<i64>() == vec![n as i64; n]));
    (0..2000).map(|round| round * 37 % 20_000).for_each(|n| sender.send((n, full([n], n))).unwrap());
    drop(sender);
    assert!(consumer.join().unwrap());
    assert_eq!(stats().used_bytes, before);
}

fn the_cache_is_bounded() {
    memory::empty_cache();
    let workers_own = stats().cached_bytes;
    assert!(workers_own <= (furnace::num_threads() - 1) * (4 << 20));
    (1..400).for_each(|size| drop(zeros([size * 10_000])));
    assert!(stats().cached_bytes <= workers_own + 4 * 16_000_000, "{:?}", stats());
    memory::set_cache_limit(1 << 20);
    drop(zeros([1 << 20]));
    assert!(stats().cached_bytes <= workers_own + (5 << 20));
    memory::set_cache_limit(2 << 30);
}

/// The most memory that `f` needs beyond what is in use.
fn peak_of<R>(f: impl FnOnce() -> R) -> usize {
    memory::empty_cache();
    let before = stats().peak_bytes;
    f();
    stats().peak_bytes - before
}

fn a_backward_pass_releases_as_it_goes() {
    let (x, size) = (randn([1 << 18]), 1 << 20);
    // Sums with numbers save nothing, and a checkpoint saves only its input.
    assert!(peak_of(|| grad(|x| (0..40).fold(x.clone(), |x, _| &x + 1).sum(), &x)) < 4 * size);
    let block = |(): &(), x: &Tensor| (0..8).fold(x.clone(), |x, _| x.sin());
    assert!(peak_of(|| grad(|x| (0..8).fold(x.clone(), |x, _| checkpoint(block, &(), &x)).sum(), &x)) < 24 * size);
    // Each weight's gradient takes the place of a saved activation.
    let weights = vec![x.clone(); 20];
    assert!(peak_of(|| grad(|weights| weights.iter().fold(x.clone(), |x, w| x * w).sum(), &weights)) < 26 * size);
}

fn attention_needs_memory_linear_in_the_sequence() {
    let peak = |length: usize| {
        let x = randn([1, 2, length, 16]);
        peak_of(|| {
            grad(|x| x.scaled_dot_product_attention_with(x, x, AttentionOptions::new().is_causal(true)).sum(), &x)
        })
    };
    assert!(peak(4096) < 5 * peak(1024));
    assert!(peak(4096) < 4096 * 4096, "the scores alone would take eight times this");
}

fn the_memory_objective_lowers_the_peak_and_keeps_the_bits() {
    let block = |model: nn::Sequential, _| {
        let widened = model.layer(nn::LayerNorm::new(32)).layer(nn::Linear::new(32, 128));
        widened.func(Tensor::gelu).layer(nn::Linear::new(128, 32))
    };
    let (model, x) = ((0..8).fold(nn::Sequential::new(), block), randn([1024, 32]));
    let [(fast, fast_peak), (lean, lean_peak)] = [Objective::Speed, Objective::Memory].map(|objective| {
        let gradient = compile(|model: &nn::Sequential| grad(|model| model.forward(&x).square().mean(), model));
        memory::empty_cache();
        let before = stats().peak_bytes;
        (gradient.objective(objective).call(&model).named_tensors(), stats().peak_bytes - before)
    });
    assert_eq!(lean, fast);
    assert!(lean_peak < fast_peak * 7 / 10, "{lean_peak} against {fast_peak}");
}

fn memory_stays_flat_for_100_000_steps_of_changing_shapes() {
    type State = ((nn::Embedding, nn::Linear), optim::Adam);
    let train = |(model, adam): &mut State, tokens: &Tensor| {
        let loss = |(embed, head): &(nn::Embedding, nn::Linear)| {
            head.forward(&embed.forward(tokens).tanh()).cross_entropy(tokens)
        };
        adam.step(model, &grad(loss, model));
    };
    let (mut state, compiled) =
        (((nn::Embedding::new(7, 4), nn::Linear::new(4, 7)), optim::Adam::new(1e-3)), compile_mut(train));
    let mut steps = |range: std::ops::Range<usize>| {
        // There are more shapes than a compiled function keeps programs for.
        for (step, tokens) in range.map(|step| (step, randint(0..7, [1 + step * 31 % 97]))) {
            if step % 100 == 0 { compiled.call(&mut state, &tokens) } else { train(&mut state, &tokens) }
        }
        stats().used_bytes + stats().cached_bytes
    };
    let (early, mut late) = (steps(0..20_000), 0);
    let growth = heap::usage(|| late = steps(20_000..100_000)).peak_bytes;
    assert!(
        growth < 300_000 && late < early + 300_000,
        "the heap grew by {growth}, and the pool from {early} to {late}"
    );
}
