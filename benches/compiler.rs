//! How the time and the heap memory of compiling grow with the graph.

#[path = "support/heap.rs"]
mod heap;

use furnace::prelude::*;

fn main() {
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
