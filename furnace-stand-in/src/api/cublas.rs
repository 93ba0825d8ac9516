//! The part of cuBLAS that multiplies matrices.

use std::ffi::{c_int, c_void};

use super::{Out, answer, call};
use crate::driver::{Blas, Handle, Work, belongs, in_context};
use crate::error::{Code, Error, Result, fail, require};
use crate::gemm::{Gemm, Matrices};
use crate::number::Float;

/// A `cublasStatus_t`.
pub(super) fn status(outcome: Result) -> c_int {
    match outcome.map_err(|error| error.code) {
        Ok(()) => 0,
        Err(Code::NotInitialized | Code::InvalidContext | Code::InvalidHandle) => 1,
        Err(Code::InvalidValue) => 7,
        Err(Code::NotSupported) => 15,
        Err(_) => 13,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasCreate_v2(handle: Out<Handle>) -> c_int {
    call!(cublasCreate_v2, status, || {
        let (mut driver, device) = in_context()?;
        driver.refuse_while_capturing("creating a cuBLAS handle")?;
        answer(handle, driver.blas.add(Blas { device, stream: 0, workspace: None, allows_tf32: false }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasDestroy_v2(handle: Handle) -> c_int {
    call!(cublasDestroy_v2, status, || {
        super::context::finish_device("destroying a cuBLAS handle")?;
        in_context()?.0.blas.remove(handle)
    })
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn cublasGetProperty(property: c_int, value: Out<c_int>) -> c_int {
    const MAJOR_VERSION: c_int = 0;
    call!(cublasGetProperty, status, || answer(value, if property == MAJOR_VERSION { 13 } else { 0 }))
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(handle: Handle, stream: Handle) -> c_int {
    call!(cublasSetStream_v2, status, || {
        let (mut driver, device) = in_context()?;
        driver.stream(stream, device)?;
        let blas = driver.blas.get(handle)?;
        belongs("cuBLAS handle", blas.device, device)?;
        (blas.stream, blas.workspace) = (stream, None);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetWorkspace_v2(handle: Handle, address: u64, size: usize) -> c_int {
    call!(cublasSetWorkspace_v2, status, || {
        let (mut driver, device) = in_context()?;
        require!(address.is_multiple_of(256), InvalidValue, "the workspace is not aligned to 256 bytes");
        if size > 0 {
            driver.memory.find(Some(device), address, size).map_err(|it| Error::new(Code::InvalidValue, it.cause))?;
        }
        driver.blas.get(handle)?.workspace = (size > 0).then_some((address, size));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetMathMode(handle: Handle, mode: c_int) -> c_int {
    call!(cublasSetMathMode, status, || {
        const TF32_TENSOR_OP: c_int = 3;
        const DISALLOW_REDUCED_PRECISION_REDUCTION: c_int = 16;
        let basic = mode & !DISALLOW_REDUCED_PRECISION_REDUCTION;
        require!((0..=TF32_TENSOR_OP).contains(&basic), InvalidValue, "the math mode {mode} is unknown");
        in_context()?.0.blas.get(handle)?.allows_tf32 = basic == TF32_TENSOR_OP;
        Ok(())
    })
}

/// The arguments that describe one matrix.
pub(super) struct Operand {
    pub operation: c_int,
    pub address: u64,
    pub data_type: c_int,
    pub leading: i64,
    pub stride: i64,
}

impl Operand {
    /// `rows` and `columns` are those after the operation.
    pub fn matrices(&self, name: &'static str, rows: usize, columns: usize) -> Result<Matrices> {
        let Self { operation, address, data_type, leading, stride } = *self;
        require!((0..=2).contains(&operation), InvalidValue, "the operation {operation} on {name} is unknown");
        let element = match data_type {
            0 => Float::F32,
            1 => Float::F64,
            2 => Float::F16,
            14 => Float::Bf16,
            _ => fail!(NotSupported, "the data type {data_type} of {name} is unsupported"),
        };
        let is_transposed = operation != 0;
        let (rows, columns) = if is_transposed { (columns, rows) } else { (rows, columns) };
        let least = rows.max(1) as i64;
        require!(leading >= least, InvalidValue, "the leading dimension of {name} is {leading}, less than {least}");
        require!(stride >= 0, InvalidValue, "the batch stride of {name} is negative");
        let (leading, stride) = (leading as usize, stride as usize);
        Ok(Matrices { name, address, element, rows, columns, leading, stride, is_transposed })
    }
}

/// `sizes` are m, n, k and the length of the batch; `scales` are alpha and beta.
///
/// # Safety
/// The scales must be null, or point to numbers of the compute type.
unsafe fn multiply(
    handle: Handle,
    sizes: [i64; 4],
    scales: [*const c_void; 2],
    [a, b, c]: [Operand; 3],
    compute_type: c_int,
    algorithm: c_int,
) -> Result {
    const COMPUTE_32F: c_int = 68;
    const COMPUTE_32F_PEDANTIC: c_int = 69;
    const COMPUTE_64F: c_int = 70;
    const COMPUTE_64F_PEDANTIC: c_int = 71;
    const COMPUTE_32F_FAST_TF32: c_int = 77;
    let (mut driver, device) = in_context()?;
    let Blas { device: owner, stream, workspace, allows_tf32 } = *driver.blas.get(handle)?;
    belongs("cuBLAS handle", owner, device)?;
    require!(sizes.iter().all(|&size| size >= 0), InvalidValue, "m, n, k or the batch is negative: {sizes:?}");
    require!(matches!(algorithm, -1..=23 | 99..=115), InvalidValue, "the algorithm {algorithm} is unknown");
    let [m, n, inner, batch] = sizes.map(|size| size as usize);
    let (a, b, c) = (a.matrices("A", m, inner)?, b.matrices("B", inner, n)?, c.matrices("C", m, n)?);
    let types_fit = a.element == b.element
        && match (compute_type, a.element, c.element) {
            (COMPUTE_64F | COMPUTE_64F_PEDANTIC, Float::F64, Float::F64) => true,
            (COMPUTE_32F_FAST_TF32, Float::F32, Float::F32) => true,
            (COMPUTE_32F | COMPUTE_32F_PEDANTIC, from, to) => from != Float::F64 && (to == from || to == Float::F32),
            _ => false,
        };
    let types = [a.element, b.element, c.element];
    require!(types_fit, NotSupported, "the compute type {compute_type} does not go with {types:?}");
    require!(scales.iter().all(|scale| !scale.is_null()), InvalidValue, "alpha or beta is null");
    // SAFETY: the caller passes numbers of the compute type, which is `f64` just when the result is.
    let [alpha, beta] = scales.map(|scale| unsafe {
        if c.element == Float::F64 {
            scale.cast::<f64>().read_unaligned()
        } else {
            scale.cast::<f32>().read_unaligned().into()
        }
    });
    let stream = driver.stream(stream, device)?;
    if m == 0 || n == 0 || batch == 0 {
        return Ok(());
    }
    if workspace.is_none() {
        driver.refuse_if_captured(stream, "a matrix product without a workspace")?;
    }
    let uses_tf32 = a.element == Float::F32
        && (compute_type == COMPUTE_32F_FAST_TF32 || compute_type == COMPUTE_32F && allows_tf32);
    let gemm = Gemm { a, b, c, inner, batch, alpha, beta, uses_tf32, workspace, epilogue: None };
    driver.submit(stream, Work::Gemm(Box::new(gemm)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasGemmEx(
    handle: Handle,
    a_operation: c_int,
    b_operation: c_int,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: *const c_void,
    a: u64,
    a_type: c_int,
    a_leading: c_int,
    b: u64,
    b_type: c_int,
    b_leading: c_int,
    beta: *const c_void,
    c: u64,
    c_type: c_int,
    c_leading: c_int,
    compute_type: c_int,
    algorithm: c_int,
) -> c_int {
    let operands = [
        Operand { operation: a_operation, address: a, data_type: a_type, leading: a_leading.into(), stride: 0 },
        Operand { operation: b_operation, address: b, data_type: b_type, leading: b_leading.into(), stride: 0 },
        Operand { operation: 0, address: c, data_type: c_type, leading: c_leading.into(), stride: 0 },
    ];
    // SAFETY: the caller passes scales of the compute type.
    let body =
        || unsafe { multiply(handle, [m, n, k, 1].map(i64::from), [alpha, beta], operands, compute_type, algorithm) };
    call!(cublasGemmEx, status, body)
}

macro_rules! strided_batched {
    ($name:ident, $size:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            handle: Handle,
            a_operation: c_int,
            b_operation: c_int,
            m: $size,
            n: $size,
            k: $size,
            alpha: *const c_void,
            a: u64,
            a_type: c_int,
            a_leading: $size,
            a_stride: i64,
            b: u64,
            b_type: c_int,
            b_leading: $size,
            b_stride: i64,
            beta: *const c_void,
            c: u64,
            c_type: c_int,
            c_leading: $size,
            c_stride: i64,
            batch: $size,
            compute_type: c_int,
            algorithm: c_int,
        ) -> c_int {
            let [a_leading, b_leading, c_leading] = [a_leading, b_leading, c_leading].map(i64::from);
            let sizes = [m, n, k, batch].map(i64::from);
            let operands = [
                Operand { operation: a_operation, address: a, data_type: a_type, leading: a_leading, stride: a_stride },
                Operand { operation: b_operation, address: b, data_type: b_type, leading: b_leading, stride: b_stride },
                Operand { operation: 0, address: c, data_type: c_type, leading: c_leading, stride: c_stride },
            ];
            // SAFETY: the caller passes scales of the compute type.
            let body = || unsafe { multiply(handle, sizes, [alpha, beta], operands, compute_type, algorithm) };
            call!($name, status, body)
        }
    };
}

strided_batched!(cublasGemmStridedBatchedEx, c_int);
strided_batched!(cublasGemmStridedBatchedEx_64, i64);
