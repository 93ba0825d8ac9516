//! Matrix products.

use bytemuck::Pod;
use cudarc::cublas::sys::cublasComputeType_t::*;
use cudarc::cublas::sys::cublasOperation_t::*;
use cudarc::cublas::sys::cublasStatus_t::*;
use cudarc::cublas::sys::cudaDataType_t::*;
use cudarc::cublas::sys::{self, cublasComputeType_t, cublasHandle_t, cublasStatus_t, cudaDataType_t};
use half::{bf16, f16};

use crate::harness::*;

/// Two products of a transposed 3 by 2 matrix and a 3 by 2 matrix that both share.
#[derive(Clone, Copy)]
struct Product {
    handle: cublasHandle_t,
    addresses: [u64; 3],
    leading: [i32; 3],
    strides: [i64; 3],
    types: (cudaDataType_t, cublasComputeType_t),
    beta: f32,
}

const DOUBLED: [i8; 8] = [12, 30, -2, -2, 4, -2, 0, 2];

impl Product {
    fn new<T: Pod + From<i8>>(gpu: &Gpu, types: (cudaDataType_t, cublasComputeType_t)) -> Self {
        let mut handle = std::ptr::null_mut();
        unsafe {
            sys::cublasCreate_v2(&mut handle).result().unwrap();
            sys::cublasSetStream_v2(handle, gpu.stream.cast()).result().unwrap();
        }
        let a = gpu.upload(&[1, 2, 3, 99, 4, 5, 6, 99, 1, 1, 0, 99, 0, -1, 0].map(T::from));
        let addresses = [a, gpu.upload(&[1, 1, 1, 1, -1, 0].map(T::from)), gpu.allocate(8 * size_of::<T>())];
        Self { handle, addresses, leading: [4, 3, 2], strides: [8, 0, 4], types, beta: 0.0 }
    }

    fn run(self) -> cublasStatus_t {
        let Self { handle, addresses: [a, b, c], leading, strides, types: (data, compute), beta } = self;
        let (single, double) = ([2.0, beta], [2.0, f64::from(beta)]);
        let [alpha, beta] = [0, 1].map(|index| match data {
            CUDA_R_64F => (&raw const double[index]).cast(),
            _ => (&raw const single[index]).cast(),
        });
        unsafe {
            sys::cublasGemmStridedBatchedEx(
                handle,
                CUBLAS_OP_T,
                CUBLAS_OP_N,
                2,
                2,
                3,
                alpha,
                a as _,
                data,
                leading[0],
                strides[0],
                b as _,
                data,
                leading[1],
                strides[1],
                beta,
                c as _,
                data,
                leading[2],
                strides[2],
                2,
                compute,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
    }
}

fn single(gpu: &Gpu) -> Product {
    Product::new::<f32>(gpu, (CUDA_R_32F, CUBLAS_COMPUTE_32F))
}

#[test]
fn batches_in_every_type() {
    fn check<T: Pod + From<i8> + PartialEq + std::fmt::Debug>(data: cudaDataType_t, compute: cublasComputeType_t) {
        let gpu = Gpu::new();
        let product = Product::new::<T>(&gpu, (data, compute));
        assert_eq!([product.run(), Product { beta: 3.0, ..product }.run()], [CUBLAS_STATUS_SUCCESS; 2]);
        assert_eq!(gpu.download::<T>(product.addresses[2], 8), DOUBLED.map(|value| T::from(4 * value)));
    }
    check::<f16>(CUDA_R_16F, CUBLAS_COMPUTE_32F);
    check::<bf16>(CUDA_R_16BF, CUBLAS_COMPUTE_32F);
    check::<f32>(CUDA_R_32F, CUBLAS_COMPUTE_32F);
    check::<f64>(CUDA_R_64F, CUBLAS_COMPUTE_64F);
}

#[test]
fn a_single_product_with_the_right_operand_transposed() {
    let gpu = Gpu::new();
    let (handle, [alpha, beta]) = (single(&gpu).handle, [1_f32, 0.0]);
    let (a, b, c) = (gpu.upload(&[1_f32, 2.0]), gpu.upload(&[1_f32, 2.0, 3.0, 10.0, 20.0, 30.0]), gpu.allocate(12));
    let status = unsafe {
        sys::cublasGemmEx(
            handle,
            CUBLAS_OP_N,
            CUBLAS_OP_T,
            1,
            3,
            2,
            (&raw const alpha).cast(),
            a as _,
            CUDA_R_32F,
            1,
            b as _,
            CUDA_R_32F,
            3,
            (&raw const beta).cast(),
            c as _,
            CUDA_R_32F,
            1,
            CUBLAS_COMPUTE_32F,
            sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
        )
    };
    assert_eq!((status, gpu.download::<f32>(c, 3)), (CUBLAS_STATUS_SUCCESS, vec![21.0, 42.0, 63.0]));
}

#[test]
fn bad_arguments_are_refused() {
    alone(&["the leading dimension of A is 2, less than 3", "does not go with", "C overlap"], |gpu| {
        let product = single(&gpu);
        assert_eq!(Product { leading: [2, 3, 2], ..product }.run(), CUBLAS_STATUS_INVALID_VALUE);
        assert_eq!(Product { types: (CUDA_R_32F, CUBLAS_COMPUTE_64F), ..product }.run(), CUBLAS_STATUS_NOT_SUPPORTED);
        assert_eq!(Product { strides: [8, 0, 0], ..product }.run(), CUBLAS_STATUS_SUCCESS);
        assert_eq!(gpu.wait(), CUDA_ERROR_LAUNCH_FAILED);
    });
}

#[test]
fn an_operand_past_its_allocation_faults() {
    alone(&["cuBLAS: A: out of bounds"], |gpu| {
        Product { strides: [9, 0, 4], ..single(&gpu) }.run();
        assert_eq!(gpu.wait(), CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

#[test]
fn a_nonzero_beta_reads_the_result() {
    alone(&["cuBLAS: C: uninitialised"], |gpu| {
        Product { beta: 1.0, ..single(&gpu) }.run();
        assert_eq!(gpu.wait(), CUDA_ERROR_LAUNCH_FAILED);
    });
}

#[test]
fn a_captured_product_needs_a_workspace() {
    alone(&["without a workspace"], |gpu| unsafe {
        let product = single(&gpu);
        gpu.begin_capture();
        assert_eq!(product.run(), CUBLAS_STATUS_EXECUTION_FAILED);
        assert_eq!(cuStreamEndCapture(gpu.stream, &mut std::ptr::null_mut()), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        sys::cublasSetWorkspace_v2(product.handle, gpu.allocate(1024) as _, 1024).result().unwrap();
        ok(cuGraphLaunch(gpu.capture(|| product.run().result().unwrap()), gpu.stream));
        assert_eq!(gpu.download::<f32>(product.addresses[2], 8), DOUBLED.map(f32::from));
    });
}
