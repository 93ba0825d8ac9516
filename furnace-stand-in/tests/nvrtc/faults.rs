//! Faulty kernels are caught, and the message says where.

use crate::harness::*;

/// Runs `body` with `i` the thread, `x` 64 written floats and `fresh` 64 unwritten ones.
#[track_caller]
fn faults(body: &str, [blocks, threads]: [u32; 2], code: CUresult, expected: &[&str]) {
    alone(expected, |gpu| {
        let kernel = gpu.kernel(&format!("KERNEL k(float* x, float* fresh) {{ int i = threadIdx.x; {body} }}"));
        let arguments = [gpu.upload(&[1_f32; 64]), gpu.allocate(256)];
        ok(gpu.launch_with(kernel, [blocks, 1, 1], [threads, 1, 1], 16, &arguments));
        assert_eq!(gpu.wait(), code);
        assert_eq!(unsafe { cuMemAlloc_v2(&mut 0, 4) }, code, "the fault must stick");
    });
}

macro_rules! cases {
    ($($name:ident: $body:literal, $launch:expr, $code:ident, $expected:expr;)*) => {$(
        #[test]
        fn $name() {
            faults($body, $launch, $code, &$expected);
        }
    )*};
}

cases! {
    overrun: "x[i] = 2;", [1, 65], CUDA_ERROR_ILLEGAL_ADDRESS,
        ["kernel k, block [0, 0, 0], thread [64, 0, 0], `st.global", "4 bytes at offset 256 of an allocation of 256"];
    underrun: "x[i] = fresh[i - 1];", [1, 1], CUDA_ERROR_ILLEGAL_ADDRESS, ["offset -4"];
    null_pointer: "((float*)(size_t)i)[0] = 1;", [1, 1], CUDA_ERROR_ILLEGAL_ADDRESS, ["0x0 is not in device memory"];
    static_shared_overrun: "__shared__ float s[8]; s[i] = 1; __syncthreads(); x[i] = s[i ^ 1];", [1, 9],
        CUDA_ERROR_ILLEGAL_ADDRESS, ["thread [8, 0, 0]", "a shared array of 32 bytes"];
    dynamic_shared_overrun: "extern __shared__ float s[]; s[i] = 1;", [1, 5],
        CUDA_ERROR_ILLEGAL_ADDRESS, ["a shared array of 16 bytes"];
    local_overrun: "float a[4] = {}; a[i] = 1; x[i] = a[int(x[i])];", [1, 5],
        CUDA_ERROR_ILLEGAL_ADDRESS, ["a local array of 16 bytes"];
    uninitialised_global: "fresh[0] = 1; x[0] = fresh[i + 1];", [1, 1],
        CUDA_ERROR_LAUNCH_FAILED, ["uninitialised read at offset 4"];
    uninitialised_shared: "__shared__ float s[8]; if (blockIdx.x) s[i] = 1; __syncthreads(); x[blockIdx.x] = s[0];",
        [8, 1], CUDA_ERROR_LAUNCH_FAILED, ["block [0, 0, 0]", "`ld.shared", "uninitialised"];
    uninitialised_local: "float a[4]; a[i] = x[1]; x[0] = a[int(x[0])];", [1, 1],
        CUDA_ERROR_LAUNCH_FAILED, ["uninitialised read of local memory"];
    misaligned_vector: "*(float4*)fresh = *(float4*)(x + 1);", [1, 1],
        CUDA_ERROR_MISALIGNED_ADDRESS, ["misaligned: 16 bytes at offset 4"];
    no_barrier_before_reading: "__shared__ float s[32]; s[i] = i; x[i] = s[i ^ 1];", [1, 32],
        CUDA_ERROR_LAUNCH_FAILED, ["race", "thread 1 wrote it, with no barrier"];
    no_barrier_before_writing: "__shared__ float s[64]; s[i] = i; __syncthreads(); x[i] = s[i ^ 1]; s[i] = 0;", [1, 64],
        CUDA_ERROR_LAUNCH_FAILED, ["race", "read it, with no barrier"];
    a_warp_barrier_does_not_order_warps: "x[i] = 2; __syncwarp(); fresh[i] = x[i ^ 32];", [1, 64],
        CUDA_ERROR_LAUNCH_FAILED, ["race"];
    one_of_many_readers_writes: "float v = x[0]; fresh[i] = v; if (i == 31) x[0] = v + 1;", [1, 32],
        CUDA_ERROR_LAUNCH_FAILED, ["thread [31, 0, 0]", "thread 0 read it"];
    two_blocks_write: "__syncthreads(); x[i] = 2;", [2, 4], CUDA_ERROR_LAUNCH_FAILED, ["of another block wrote it"];
    a_write_races_with_atomics: "if (blockIdx.x == 0) x[0] = 0; else atomicAdd(x, 1);", [2, 1],
        CUDA_ERROR_LAUNCH_FAILED, ["of another block"];
    a_byte_races_with_its_word: "if (i == 0) x[0] = 2; __syncwarp(1 << i); if (i == 1) ((char*)x)[3] = 1;", [1, 2],
        CUDA_ERROR_LAUNCH_FAILED, ["race"];
    shuffle_from_an_exited_lane: "if (i >= 20) return; x[i] = __shfl_down_sync(~0u, x[i], 16);", [1, 32],
        CUDA_ERROR_LAUNCH_FAILED, ["thread [4, 0, 0]", "shuffle from lane 20, which has exited"];
    a_lane_skips_a_shuffle: "if (i < 20) x[i] = __shfl_sync(~0u, x[i], 0); __syncthreads();", [1, 32],
        CUDA_ERROR_LAUNCH_FAILED, ["never arrive"];
    different_barriers: "if (i < 32) { __syncthreads(); x[i] = 2; } else x[i] = __syncthreads_count(1);", [1, 64],
        CUDA_ERROR_LAUNCH_FAILED, ["a different barrier"];
    trap: "if (i == 3) __trap();", [1, 8], CUDA_ERROR_LAUNCH_FAILED, ["thread [3, 0, 0], `trap`"];
}
