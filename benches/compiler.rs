//! How the time and the heap memory of compiling grow with the graph, and what it costs to differentiate compiled code.

#[path = "../tests/library/heap.rs"]
mod heap;

use std::time::Instant;

use furnace::prelude::*;

fn main() {
    long_programs();
    gradient_of_compiled();
}

/// The mlp workload's gradient in both orders, which take turns.
fn gradient_of_compiled() {
    type Model = [nn::Linear; 3];
    let model = [nn::Linear::new(784, 512), nn::Linear::new(512, 256), nn::Linear::new(256, 10)];
    let (x, labels) = (randn([128, 784]), randint(0..10, [128]));
    let loss = |[a, b, c]: &Model| c.forward(&b.forward(&a.forward(&x).relu()).relu()).cross_entropy(&labels);
    let (compiled_gradient, compiled_loss) = (compile(|model: &Model| grad(loss, model)), compile(loss));
    let orders: [&dyn Fn() -> Model; 2] =
        [&|| compiled_gradient.call(&model), &|| grad(|model| compiled_loss.call(model), &model)];
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..500 {
        for (order, samples) in orders.iter().zip(&mut samples) {
            let start = Instant::now();
            order();
            samples.push(start.elapsed());
        }
    }
    let [inside, outside] = samples.map(|mut samples| *samples.select_nth_unstable(250).1);
    println!("compile(grad) {inside:.2?}, grad(compile) {outside:.2?}: {:.2} times", outside.div_duration_f64(inside));
}

fn long_programs() {
    let w = randn([8, 8]) / 8;
    // Each gives about ten kernels a round, forward and backward.
    let elementwise = |x: Tensor| (x.sin() * 0.5 + &x).tanh() - 0.1;
    let mixed = |x: Tensor| (x.matmul(&w).tanh() + &x).softmax(1) * 2;
    let graphs: [(&str, &(dyn Fn(Tensor) -> Tensor + Sync)); 2] = [("elementwise", &elementwise), ("mixed", &mixed)];
    println!("{:12} {:>10} {:>10} {:>10}", "graph", "operations", "ms", "peak MB");
    for (name, round) in graphs {
        for rounds in [1_000, 10_000] {
            let (f, x) =
                (compile(|x| grad(|x| (0..rounds).fold(Tensor::clone(x), |x, _| round(x)).sum(), x)), randn([4, 8]));
            furnace::memory::empty_cache();
            furnace::clear_kernel_cache();
            let usage = heap::usage(|| drop::<Tensor>(f.call(&x)));
            let (ms, megabytes) = (f.stats().compile_time.as_secs_f64() * 1e3, usage.peak_bytes as f64 / 1e6);
            println!("{name:12} {:10} {ms:10.1} {megabytes:10.1}", f.explain(&x).node_counts()[0].1);
        }
    }
}
