//! What a launch costs the host, and use from several threads and devices.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use furnace::prelude::*;

use crate::support::{alone, gpu, stand_in};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it hands every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_warm_launch_allocates_nothing_and_calls_the_driver_twice() {
    alone(|| {
        let (a, row) = (gpu().ones([8, 16]), gpu().ones([16]));
        let (transposed, stand_in) = (a.t(), stand_in());
        let four_operations = || drop([&a + &row, &a * 2.0, transposed.exp(), a.lt(&a)]);
        four_operations();
        let calls = |name| stand_in.as_ref().map(|stand_in| stand_in.calls(name));
        let before = ["cuLaunchKernel", "cuCtxGetCurrent", ""].map(calls);
        let allocations = ALLOCATIONS.get();
        (0..25).for_each(|_| four_operations());
        assert_eq!(ALLOCATIONS.get(), allocations);
        if let [Some(launches), Some(checks), Some(all)] = before {
            assert_eq!(
                ["cuLaunchKernel", "cuCtxGetCurrent", ""].map(calls),
                [launches + 100, checks + 100, all + 200].map(Some)
            );
        }
    });
}

#[test]
fn tensors_are_made_used_and_dropped_on_any_thread() {
    let (weight, square) = (gpu().tensor([[1.0f32, 2.0], [3.0, 4.0]]), compile(|x: &Tensor| x.matmul(x) + 1));
    let work = |thread: i32| (0..20).map(|round| square.call(&(&weight * (thread + round)))).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|thread| scope.spawn(move || work(thread))).collect();
        for (thread, results) in threads.into_iter().enumerate() {
            for (round, result) in results.join().unwrap().into_iter().enumerate() {
                assert_eq!(
                    result.to_vec::<i64>(),
                    [7, 10, 15, 22].map(|entry| entry * (thread + round).pow(2) as i64 + 1)
                );
            }
        }
    });
}

#[test]
fn each_device_keeps_its_own_tensors() {
    assert_eq!(cuda(0).unwrap(), gpu());
    let on_each: Vec<Tensor> =
        (0..cuda_device_count()).map(|index| cuda(index).unwrap().full([3], index + 1)).collect();
    for (index, x) in on_each.iter().enumerate() {
        assert_eq!(x.device().name(), format!("cuda:{index}"));
        assert_eq!((x.square().to(gpu()) + &on_each[0]).sum().item(), 3.0 * ((index + 1).pow(2) + 1) as f64);
        assert_eq!(catch(|| x + &on_each[0]).is_ok(), index == 0);
    }
    let error = cuda(on_each.len()).unwrap_err().to_string();
    assert!(error.contains(&format!("the driver sees {}", on_each.len())), "{error}");
}
