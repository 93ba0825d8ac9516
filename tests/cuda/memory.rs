//! The allocator, a full device, and uploads.

use furnace::ErrorKind;
use furnace::prelude::*;

use crate::support::{alone, child, gpu, is_child, stand_in};

const MB: usize = 1 << 20;

/// Uploading runs no kernel, so this is quick on the stand-in.
fn bytes(count: usize, value: u8) -> Tensor {
    gpu().from_slice(&vec![value; count], [count])
}

#[test]
fn small_tensors_share_a_segment_and_free_neighbours_merge() {
    alone(|| {
        let held: Vec<Tensor> = (0..200).map(|number| bytes(6000, number)).collect();
        let stats = gpu().memory_stats();
        assert_eq!(
            (stats.system_allocations, stats.used_bytes, stats.used_bytes + stats.cached_bytes),
            (1, 200 * 6144, 2 * MB)
        );
        assert!((0..200).all(|number| held[number].to_vec::<u8>() == [number as u8; 6000]));
        drop(held);
        let halves = [(); 2].map(|()| gpu().rand([MB / 4]));
        assert_eq!(gpu().memory_stats().system_allocations, 1);
        drop(halves);
        let stats = gpu().memory_stats();
        assert_eq!((stats.used_bytes, stats.cached_bytes, stats.peak_bytes), (0, 2 * MB, 2 * MB));
        gpu().empty_cache();
        let stats = gpu().memory_stats();
        assert_eq!((stats.cached_bytes, stats.peak_bytes), (0, 0));
    });
}

#[test]
fn tensors_of_random_sizes_never_overlap() {
    alone(|| {
        let mut generator = Generator::new(1);
        let mut uniform = || generator.scope(|| cpu().rand([1]).item());
        let mut held: Vec<(Tensor, u8)> = Vec::new();
        for value in 0..=255 {
            let size = 2f64.powf(21.5 * uniform()) as usize;
            held.push((bytes(size, value), value));
            if held.len() > 20 {
                let (tensor, value) = held.swap_remove((20.0 * uniform()) as usize);
                assert!(tensor.to_vec::<u8>().iter().all(|&byte| byte == value));
            }
        }
        drop(held);
        gpu().empty_cache();
        let stats = gpu().memory_stats();
        assert_eq!(stats.used_bytes + stats.cached_bytes, 0);
    });
}

#[test]
fn an_upload_waits_for_nothing_and_spoils_no_queued_kernel() {
    alone(|| {
        let (count, driver) = (MB + 1000, stand_in());
        let waits =
            || driver.as_ref().map(|driver| driver.calls("cuStreamSynchronize") + driver.calls("cuEventSynchronize"));
        let before = waits();
        // Each batch is dropped while its kernel is in the queue, and the next one gets its memory.
        let ends: Vec<Tensor> = (0..4)
            .map(|batch| gpu().from_slice(&Vec::from_iter(batch..batch + count as i32), [count]).i(count - 2..) * 2)
            .collect();
        if driver.is_some() {
            assert_eq!(waits(), before);
        }
        for (batch, end) in ends.iter().enumerate() {
            assert_eq!(end.to_vec::<i64>(), [2, 1].map(|back| 2 * (batch + count - back) as i64));
        }
        // Small uploads fill one buffer after another.
        let small: Vec<Tensor> = (0..=255).map(|value| bytes(60_000, value)).collect();
        assert!(small.iter().zip(0..=255).all(|(tensor, value)| tensor.to_vec::<u8>() == [value; 60_000]));
    });
}

#[test]
fn a_full_device_frees_its_cache_before_it_gives_up() {
    alone(|| {
        assert_eq!(catch(|| gpu().zeros([1usize << 50]) + 1).unwrap_err().kind(), ErrorKind::OutOfMemory);
        let Some(stand_in) = stand_in() else { return };
        let filled = |kilobytes: usize| gpu().rand([kilobytes * 256]);
        stand_in.set_memory_limit(stand_in.live_bytes() + (100 << 10));
        (60..90).step_by(8).for_each(|kilobytes| drop(filled(kilobytes)));
        let held = filled(64);
        let error = catch(|| filled(64)).unwrap_err();
        assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("cuda:0"), "{error}");
        drop(held);
        assert!(filled(64).max().item() < 1.0);
    });
}

#[test]
fn the_cache_makes_room_for_a_module_and_a_graph() {
    alone(|| {
        let Some(stand_in) = stand_in() else { return };
        let (x, sums) = (gpu().tensor([1.0, 2.0]), compile(|x: &Tensor| x.cumsum(0).cumsum(0)));
        let with_full_device = |f: &dyn Fn() -> Tensor| {
            drop(bytes(3 * MB, 0));
            stand_in.set_memory_limit(stand_in.live_bytes());
            let result = f().to_vec::<f64>();
            stand_in.set_memory_limit(1 << 30);
            result
        };
        assert_eq!(with_full_device(&|| x.square()), [1.0, 4.0]);
        sums.call(&x);
        assert_eq!(with_full_device(&|| sums.call(&x)), [1.0, 4.0]);
        assert_eq!(stand_in.calls("cuGraphLaunch"), 1);
    });
}

#[test]
fn nothing_leaks_wherever_memory_runs_out() {
    // Each tensor is then an allocation that can fail.
    if !is_child() {
        return print!("{}", child(&[("FURNACE_CUDA_DEBUG", "exact")]));
    }
    let Some(stand_in) = stand_in() else { return };
    let work = || {
        let (image, kernel) = (gpu().ones([2, 2, 12, 12]), gpu().ones([3, 2, 3, 3]));
        let gradient =
            compile(|(x, k): &(Tensor, Tensor)| grad(|k| x.conv2d(k, None).relu().sum(), k).argsort(0, true).sum());
        let totals: Vec<Tensor> = (0..3).map(|_| gradient.call(&(&image, &kernel))).collect();
        assert!(totals.iter().all(|total| total.item() == 54.0));
    };
    let at_rest = || {
        gpu().empty_cache();
        stand_in.live_bytes()
    };
    work();
    let (before, allocations) = (at_rest(), stand_in.calls("cuMemAlloc_v2"));
    work();
    let mut failures = 0;
    for successes in 0..stand_in.calls("cuMemAlloc_v2") - allocations {
        assert_eq!(at_rest(), before);
        stand_in.fail_allocations(successes, u64::MAX);
        failures += catch(work).map_err(|error| assert_eq!(error.kind(), ErrorKind::OutOfMemory)).map_or(1, |()| 0);
        stand_in.fail_allocations(0, 0);
    }
    assert!(failures > 5 && at_rest() == before);
    work();
}
