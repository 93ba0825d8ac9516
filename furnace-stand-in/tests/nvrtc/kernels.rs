//! Correct kernels give the right results and raise no alarm.

use crate::harness::*;

#[test]
fn a_structure_indexed_at_run_time_from_cubin_and_from_ptx() {
    let source = "
        struct Arguments { long long* out; long long rank; long long sizes[4]; double scale; };
        struct Pair { double value; char tag; };
        __constant__ int offsets[3] = {100, 200, 300};
        __noinline__ __device__ Pair scaled(Pair pair, const long long* by) { pair.value *= *by; pair.tag++; return pair; }
        KERNEL k(QUALIFIER Arguments a) {
            int i = threadIdx.x;
            long long products[4], product = 1;
            for (int axis = 0; axis < a.rank; axis++) products[axis] = product *= a.sizes[axis];
            Pair pair = {a.scale, 0};
            if (i & 1) pair = scaled(pair, &a.sizes[i % a.rank]);
            a.out[i] = products[i % a.rank] + pair.value + pair.tag + offsets[i % 3];
        }";
    let gpu = Gpu::new();
    for (qualifier, architecture) in [("", "sm_80"), ("const __grid_constant__", "sm_80"), ("", "compute_75")] {
        let (module, out) =
            (gpu.load(&compile(&source.replace("QUALIFIER", qualifier), architecture)), gpu.allocate(40));
        gpu.launch(function(module, "k"), 1, 5, &[out, 3, 2, 3, 5, 0, 10_f64.to_bits()]);
        assert_eq!(gpu.download::<i64>(out, 5), [112, 237, 340, 123, 216]);
    }
}

#[test]
fn a_reduction_with_shuffles_barriers_and_atomics() {
    let gpu = Gpu::new();
    let kernel = gpu.kernel(
        "__noinline__ __device__ double block_sum(double x, double* partial) {
            for (int by = 16; by > 0; by /= 2) x += __shfl_xor_sync(~0u, x, by);
            if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = x;
            __syncthreads();
            x = 0;
            for (int warp = 0; warp < blockDim.x / 32; warp++) x += partial[warp];
            __syncthreads();
            return x;
        }
        KERNEL __launch_bounds__(128) k(const float4* __restrict__ in, double* out, long long n) {
            extern __shared__ double partial[];
            double sum = 0, largest = 0;
            for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
                float4 v = in[i];
                sum += v.x + v.y + v.z + v.w;
                largest = v.w;
            }
            sum = block_sum(sum, partial) + block_sum(0, partial);
            int count = __syncthreads_count(threadIdx.x % 3 == 0) + __syncthreads_and(sum < 0) + __syncthreads_or(sum > 0);
            if (threadIdx.x == 0) { atomicAdd(out, sum); atomicAdd(out + 1, count); }
            unsigned long long* word = (unsigned long long*)(out + 2), seen = *word, expected;
            do {
                expected = seen;
                seen = atomicCAS(word, expected, __double_as_longlong(fmax(largest, __longlong_as_double(expected))));
            } while (seen != expected);
        }",
    );
    let (input, out) = (gpu.upload(&(0..4000_u16).map(f32::from).collect::<Vec<_>>()), gpu.upload(&[0_f64; 3]));
    ok(gpu.launch_with(kernel, [3, 1, 1], [128, 1, 1], 32, &[input, out, 1000]));
    assert_eq!(gpu.download::<f64>(out, 3), [3999.0 * 2000.0, 3.0 * 44.0, 3999.0]);
}

#[test]
fn the_lanes_of_a_warp_exchange_values() {
    let gpu = Gpu::new();
    let kernel = gpu.kernel(
        "KERNEL k(unsigned* out) {
            __shared__ unsigned slots[32];
            unsigned lane = threadIdx.x, *row = out + 6 * lane;
            row[0] = __shfl_down_sync(~0u, lane, 3, 8);
            row[1] = __shfl_up_sync(~0u, lane, 2, 16);
            row[2] = __shfl_sync(~0u, lane, 5, 8);
            row[3] = __ballot_sync(~0u, lane % 4 == 1);
            row[4] = lane < 16 ? __shfl_xor_sync(0xffff, lane, 15) : 99;
            slots[lane] = lane * lane;
            __syncwarp();
            row[5] = slots[31 - lane];
        }",
    );
    let out = gpu.allocate(32 * 24);
    gpu.launch(kernel, 1, 32, &[out]);
    for (lane, row) in (0..).zip(gpu.download::<[u32; 6]>(out, 32)) {
        let (down, up) = (if lane % 8 < 5 { lane + 3 } else { lane }, if lane % 16 >= 2 { lane - 2 } else { lane });
        let mirrored = if lane < 16 { 15 - lane } else { 99 };
        assert_eq!(row, [down, up, lane / 8 * 8 + 5, 0x2222_2222, mirrored, (31 - lane) * (31 - lane)]);
    }
}

#[test]
fn integer_and_single_precision_atomics() {
    let gpu = Gpu::new();
    let kernel = gpu.kernel(
        r#"KERNEL k(int* out) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            atomicAdd(out, i); atomicMin(out + 1, i - 7); atomicMax((unsigned*)out + 2, i - 7); atomicOr(out + 3, i);
            atomicAdd(out + 4, atomicExch(out + 5, 1));
            atomicAdd((float*)out + 6, 0.5f);
            asm volatile("red.global.add.u32 [%0], 2;" :: "l"(out + 7));
        }"#,
    );
    let out = gpu.upload(&[0; 8]);
    gpu.launch(kernel, 2, 50, &[out]);
    assert_eq!(gpu.download::<i32>(out, 8), [4950, -7, -1, 127, 99, 1, 50_f32.to_bits() as i32, 200]);
}

#[test]
fn a_table_of_branch_targets() {
    let gpu = Gpu::new();
    let kernel = gpu.kernel(
        r#"KERNEL k(int* out) {
            int result;
            asm("{ table: .branchtargets one, two; brx.idx %1, table; one: mov.u32 %0, 11; bra done; two: mov.u32 %0, 22; done: }"
                : "=r"(result) : "r"(threadIdx.x % 2));
            out[threadIdx.x] = result;
        }"#,
    );
    let out = gpu.allocate(12);
    gpu.launch(kernel, 1, 3, &[out]);
    assert_eq!(gpu.download::<i32>(out, 3), [11, 22, 11]);
}

#[test]
fn three_dimensions_and_separate_parameters() {
    let gpu = Gpu::new();
    let kernel = gpu.kernel(
        "KERNEL k(char first, int* out) {
            int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
            int i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
            out[i] = first + i;
        }",
    );
    let (mut first, mut out) = (7_u8, gpu.allocate(4 * 24 * 45));
    let mut each = [(&raw mut first).cast(), (&raw mut out).cast()];
    ok(unsafe { cuLaunchKernel(kernel, 2, 3, 4, 5, 3, 3, 0, gpu.stream, each.as_mut_ptr(), std::ptr::null_mut()) });
    assert_eq!(gpu.download::<i32>(out, 24 * 45), (7..7 + 24 * 45).collect::<Vec<_>>());
}

#[test]
fn blocks_and_warps_run_out_of_order() {
    let gpu = Gpu::new();
    let kernel =
        gpu.kernel("KERNEL k(int* next, int* out) { out[atomicAdd(next, 1)] = blockIdx.x * 256 + threadIdx.x; }");
    let (next, out) = (gpu.upload(&[0]), gpu.allocate(4 * 256 * 64));
    gpu.launch(kernel, 64, 256, &[next, out]);
    let order = gpu.download::<i32>(out, 256 * 64);
    assert!(order.chunks(256).any(|block| !block.is_sorted()));
}
