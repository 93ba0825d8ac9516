//! How the time and the heap memory of compiling grow with the graph.

// Counting the heap takes a global allocator.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use furnace::prelude::*;

struct Counting;

static USED: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(USED.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        USED.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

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
            let before = USED.load(Relaxed);
            PEAK.store(before, Relaxed);
            let _: Tensor = f.call(&x);
            let (ms, megabytes) =
                (f.stats().compile_time.as_secs_f64() * 1e3, (PEAK.load(Relaxed) - before) as f64 / 1e6);
            println!("{name:12} {:10} {ms:10.1} {megabytes:10.1}", f.explain(&x).node_counts()[0].1);
        }
    }
}
