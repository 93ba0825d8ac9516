//! Collectives between processes.

use bytemuck::Pod;
use cudarc::nccl::sys::ncclDataType_t::*;
use cudarc::nccl::sys::ncclRedOp_t::*;
use cudarc::nccl::sys::ncclResult_t::*;
use cudarc::nccl::sys::{self, ncclComm_t, ncclDataType_t, ncclResult_t, ncclUniqueId};
use half::{bf16, f16};

use crate::harness::*;

struct Rank {
    gpu: Gpu,
    number: u8,
    communicator: ncclComm_t,
}

#[track_caller]
fn succeeds(result: ncclResult_t) {
    assert_eq!(result, ncclSuccess);
}

/// Runs `body` in a process for each item of `printed`, which is what that rank must print.
fn ranks(printed: &[&str], timeout: &str, body: impl FnOnce(&Rank)) {
    let mut id = ncclUniqueId { internal: [0; 128] };
    let Some(role) = role() else {
        succeeds(unsafe { sys::ncclGetUniqueId(&mut id) });
        let name = std::str::from_utf8(bytemuck::cast_slice(&id.internal)).unwrap().trim_end_matches('\0');
        let start = |rank| spawn(&format!("{rank}{name}"), &[("FURNACE_STAND_IN_TIMEOUT", timeout)]);
        let children: Vec<_> = (0..printed.len()).map(start).collect();
        children.into_iter().zip(printed).for_each(|(child, text)| expect_printed(child, &[text]));
        return assert!(!std::env::temp_dir().join(name).exists(), "the ranks left their folder behind");
    };
    let (number, name) = (role.as_bytes()[0] - b'0', &role.as_bytes()[1..]);
    id.internal[..name.len()].copy_from_slice(bytemuck::cast_slice(name));
    let mut rank = Rank { gpu: Gpu::numbered(i32::from(number % 2)), number, communicator: std::ptr::null_mut() };
    succeeds(unsafe { sys::ncclCommInitRank(&mut rank.communicator, printed.len() as i32, id, number.into()) });
    body(&rank);
}

impl Rank {
    fn all_reduce(&self, x: u64, count: usize, data: ncclDataType_t, reduction: sys::ncclRedOp_t) {
        let stream = self.gpu.stream.cast();
        succeeds(unsafe { sys::ncclAllReduce(x as _, x as _, count, data, reduction, self.communicator, stream) });
    }

    fn check_reductions<T: Pod + PartialEq + std::fmt::Debug>(&self, data: ncclDataType_t, from: fn(u8) -> T) {
        let all = [(ncclSum, [9, 9]), (ncclProd, [24, 15]), (ncclMax, [4, 5]), (ncclMin, [2, 1])];
        for (reduction, wanted) in all {
            let x = self.gpu.upload(&[2 + self.number, 5 - 2 * self.number].map(from));
            self.all_reduce(x, 2, data, reduction);
            assert_eq!(self.gpu.download::<T>(x, 2), wanted.map(from), "{data:?} {reduction:?}");
        }
        let x = self.gpu.upload(&[from(6 * self.number)]);
        self.all_reduce(x, 1, data, ncclAvg);
        assert_eq!(self.gpu.download::<T>(x, 1), [from(6)]);
    }

    fn fails_with(&self, wanted: ncclResult_t) {
        assert_eq!(self.gpu.wait(), CUDA_ERROR_LAUNCH_FAILED);
        let mut error = ncclSuccess;
        succeeds(unsafe { sys::ncclCommGetAsyncError(self.communicator, &mut error) });
        assert_eq!(error, wanted);
        succeeds(unsafe { sys::ncclCommAbort(self.communicator) });
    }
}

#[test]
fn three_ranks_reduce_every_type() {
    ranks(&[""; 3], "120", |rank| {
        rank.check_reductions(ncclInt8, |value| value as i8);
        rank.check_reductions(ncclUint8, u8::from);
        rank.check_reductions(ncclInt32, i32::from);
        rank.check_reductions(ncclUint32, u32::from);
        rank.check_reductions(ncclInt64, i64::from);
        rank.check_reductions(ncclUint64, u64::from);
        rank.check_reductions(ncclFloat16, f16::from);
        rank.check_reductions(ncclBfloat16, bf16::from);
        rank.check_reductions(ncclFloat32, f32::from);
        rank.check_reductions(ncclFloat64, f64::from);
        let x = rank.gpu.upload(&[1 - i32::from(rank.number)]);
        rank.all_reduce(x, 1, ncclInt32, ncclMin);
        assert_eq!(rank.gpu.download::<i32>(x, 1), [-1]);
        succeeds(unsafe { sys::ncclCommDestroy(rank.communicator) });
    });
}

#[test]
fn a_group_and_a_graph() {
    ranks(&[""; 2], "120", |rank @ Rank { gpu, number, communicator }| unsafe {
        let (mine, out) = (gpu.upload(&[10 + i32::from(*number)]), gpu.allocate(12));
        succeeds(sys::ncclGroupStart());
        succeeds(sys::ncclAllGather(mine as _, out as _, 1, ncclInt32, *communicator, gpu.stream.cast()));
        succeeds(sys::ncclBroadcast(mine as _, (out + 8) as _, 1, ncclInt32, 1, *communicator, gpu.stream.cast()));
        succeeds(sys::ncclGroupEnd());
        assert_eq!(gpu.download::<i32>(out, 3), [10, 11, 11]);
        let graph = gpu.capture(|| rank.all_reduce(mine, 1, ncclInt32, ncclSum));
        (0..3).for_each(|_| ok(cuGraphLaunch(graph, gpu.stream)));
        assert_eq!(gpu.download::<i32>(mine, 1), [84]);
        succeeds(sys::ncclCommDestroy(*communicator));
    });
}

#[test]
fn ranks_that_disagree_are_told() {
    ranks(&["rank 1 has AllReduce(Sum) of 2", "rank 0 has AllReduce(Sum) of 1"], "120", |rank| {
        rank.all_reduce(rank.gpu.upload(&[1, 2]), usize::from(rank.number) + 1, ncclInt32, ncclSum);
        rank.fails_with(ncclInvalidUsage);
    });
}

#[test]
fn a_rank_that_never_comes_times_out() {
    ranks(&["rank 1 did not come", ""], "4", |rank| {
        if rank.number == 0 {
            rank.all_reduce(rank.gpu.upload(&[1]), 1, ncclInt32, ncclSum);
            rank.fails_with(ncclRemoteError);
        }
    });
}
