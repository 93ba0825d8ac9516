//! What a launch costs the host, and use from several threads and devices.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use furnace::prelude::*;

use crate::support::{alone, assert_matches, gpu, stand_in};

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

#[test]
fn clipping_many_gradients_takes_a_few_launches() {
    alone(|| {
        manual_seed(0);
        let sizes = (0..250).map(|number| if number == 7 { 9001 } else { 1 + number % 13 });
        let gradients: Vec<Tensor> = sizes.map(|size| (cpu().randn([3, size]) * 1e30).narrow(0, 1, 2).t()).collect();
        let expected = gradients.iter().map(|x| x.to(DType::F64).square().sum()).sum::<Tensor>().sqrt();
        let mut on_gpu = gradients.to(gpu());
        let norm = optim::clip_grad_norm(&mut on_gpu, 1.0);
        assert_matches("the norm", &[norm], &[expected.to(DType::F32)], 1e-6);
        let clipped: Vec<Tensor> = gradients.iter().map(|x| (x.to(DType::F64) / &expected).to(DType::F32)).collect();
        assert_matches("the gradients", &on_gpu, &clipped, 1e-6);
        let Some(driver) = stand_in() else { return };
        let (clip, before) =
            (compile_mut(|x: &mut Vec<Tensor>, (): &()| optim::clip_grad_norm(x, 0.5)), driver.kernels_run());
        assert_matches("the clipped norm", &[clip.call(&mut on_gpu, &())], &[tensor(1f32)], 1e-6);
        let launches = driver.kernels_run() - before;
        assert!(launches <= 20, "{launches} launches");
        assert_matches("the halves", &on_gpu, &clipped.map_tensors(|x| x * (0.5 / (1.0 + 1e-6))), 1e-6);
    });
}

#[test]
fn the_gates_of_a_recurrent_step_are_one_kernel() {
    alone(|| {
        let Some(driver) = stand_in() else { return };
        let (lstm, gru) = (nn::Lstm::new(4, 8).to(gpu()), nn::Gru::new(4, 8).to(gpu()));
        // A GRU's step also adds a bias to its product, and copies its result into the sequence.
        for (layer, per_step) in [(&lstm as &dyn Module, 1), (&gru, 3)] {
            let [short, long] = [10, 20].map(|steps| {
                let (x, before) = (gpu().zeros([steps, 2, 4]), driver.kernels_run());
                layer.forward(&x);
                gpu().synchronize();
                driver.kernels_run() - before
            });
            assert!(long - short <= 10 * per_step, "{short} and {long} kernels");
        }
    });
}
