//! What the kernels promise about threads. The number of threads is fixed in a process, so some tests start another.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use furnace::prelude::*;

use crate::naive::Array;

/// A digest of every bit of some results, from kernels that are all large enough to be shared.
fn digest() -> u64 {
    manual_seed(7);
    let (a, b, image) = (randn([150, 500]), randn([500, 170]), randn([7, 20, 15, 15]));
    let mut results = vec![a.matmul(&b), b.t().matmul(&a.t()), randn([1, 500]).matmul(&randn([500, 700]))];
    results.extend([randn([700, 500]).matmul(&randn([500, 1])), randn([600, 600]).t().matmul(&randn([600, 600]))]);
    for (kernel, groups) in [(randn([24, 20, 3, 3]), 1), (randn([20, 1, 3, 3]), 20)] {
        let (y, pullback) = vjp(|(x, w)| x.conv2d_with(w, None, ConvOptions::new().groups(groups)), &(&image, &kernel));
        let (dx, dw) = pullback.call(&y);
        results.extend([y, dx, dw]);
    }
    let (y, pullback) = vjp(|x| x.scaled_dot_product_attention(x, x), &randn([1, 2, 300, 16]));
    results.extend([pullback.call(&y), y, linalg::svd(&a).0, linalg::eigh(&b.t().matmul(&b)).1]);
    for channels in [16, 96] {
        let (y, pullback) =
            vjp(|(x, w)| x.conv2d(w, None), &(randn([6, channels, 22, 22]), randn([96, channels, 3, 3])));
        results.extend(<[Tensor; 2]>::from(pullback.call(&y)).into_iter().chain([y]));
    }
    let (points, weight) = (randn([4096, 16]), randn([16, 16]));
    let deep = |weight: &Tensor| (0..4).fold(points.clone(), |x, _| x.matmul(weight).sin()).sum();
    results.push(compile(|weight: &Tensor| grad(deep, weight)).call(&weight));
    results.extend(crate::reductions::shared_results());
    results.extend(crate::narrow::shared_results());
    let mut hasher = DefaultHasher::new();
    results.iter().flat_map(|result| Array::of(result).values).for_each(|value| value.to_bits().hash(&mut hasher));
    hasher.finish()
}

/// Runs an ignored test of this module in a process of its own, and returns what it printed.
fn run_with_threads(test: &str, threads: usize) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([&format!("threads::{test}"), "--exact", "--ignored", "--nocapture"]);
    let output = command.env("FURNACE_NUM_THREADS", threads.to_string()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "run by results_do_not_depend_on_the_number_of_threads"]
fn print_digest() {
    println!("digest {} on {} threads", digest(), furnace::num_threads());
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let expected = digest();
    for threads in [1, 3, 8] {
        let printed = run_with_threads("print_digest", threads);
        assert!(printed.contains(&format!("digest {expected} on {threads} threads")), "{printed}");
    }
}

#[test]
fn calls_from_many_threads_and_from_a_rayon_pool_agree() {
    let (a, b) = (randn([120, 130]), randn([130, 140]));
    let expected = a.matmul(&b).to_vec::<f32>();
    let repeat = || (0..20).for_each(|_| assert_eq!(a.matmul(&b).to_vec::<f32>(), expected));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(repeat)));
        pool.broadcast(|_| rayon::join(repeat, repeat));
    });
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "run by workers_are_few_and_sleep_when_idle"]
fn print_sleeping_workers() {
    let a = randn([200, 200]);
    std::thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(|| a.matmul(&a)))));
    // Each line reads `id (name) state ...`, where `S` is asleep.
    let sleeping = || {
        let threads = std::fs::read_dir("/proc/self/task").unwrap();
        let lines = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("stat")).ok());
        lines.filter(|line| line.contains("(furnace-")).map(|line| line.contains(") S ")).collect::<Vec<_>>()
    };
    for _ in 0..1000 {
        if sleeping() == [true; 3] {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    println!("asleep: {:?}", sleeping());
}

#[cfg(target_os = "linux")]
#[test]
fn workers_are_few_and_sleep_when_idle() {
    let printed = run_with_threads("print_sleeping_workers", 4);
    assert!(printed.contains("asleep: [true, true, true]"), "{printed}");
}
