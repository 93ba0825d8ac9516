//! The part of cuBLASLt that multiplies two 16-bit matrices, with a bias and perhaps a GELU.

use std::ffi::{c_int, c_void};

use super::cublas::{Operand, status};
use super::{Out, answer, call};
use crate::driver::{BlasLt, Handle, Work, belongs, in_context, lock};
use crate::error::{Result, fail, require};
use crate::gemm::{Epilogue, Gemm};

const WORKSPACE_BYTES: usize = 512;
/// The one algorithm there is. Its number is arbitrary.
const ALGORITHM: [u64; 8] = [7; 8];
const TRANSPOSE_A: usize = 3;
const TRANSPOSE_B: usize = 4;
const EPILOGUE: usize = 7;
const BIAS_POINTER: usize = 8;
const MAX_WORKSPACE_BYTES: usize = 1;
const REDUCTION_SCHEME_MASK: usize = 3;

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetProperty(property: c_int, value: Out<c_int>) -> c_int {
    super::cublas::cublasGetProperty(property, value)
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtCreate(handle: Out<Handle>) -> c_int {
    call!(cublasLtCreate, status, || {
        let (mut driver, device) = in_context()?;
        driver.refuse_while_capturing("creating a cuBLASLt handle")?;
        answer(handle, driver.blas_lt.add(BlasLt::Handle { device }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulDescCreate(handle: Out<Handle>, compute_type: c_int, scale_type: c_int) -> c_int {
    call!(cublasLtMatmulDescCreate, status, || {
        require!((compute_type, scale_type) == (68, 0), NotSupported, "only sums and scales of `f32` are supported");
        answer(handle, lock().blas_lt.add(BlasLt::Operation([0; _])))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulPreferenceCreate(handle: Out<Handle>) -> c_int {
    let mut attributes = [0; _];
    attributes[REDUCTION_SCHEME_MASK] = 7;
    call!(cublasLtMatmulPreferenceCreate, status, || answer(handle, lock().blas_lt.add(BlasLt::Preference(attributes))))
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatrixLayoutCreate(
    handle: Out<Handle>,
    data_type: c_int,
    rows: u64,
    columns: u64,
    leading: i64,
) -> c_int {
    let layout = BlasLt::Layout { data_type, sizes: [rows as usize, columns as usize], leading };
    call!(cublasLtMatrixLayoutCreate, status, || answer(handle, lock().blas_lt.add(layout)))
}

/// Exports a function that destroys one kind of descriptor.
macro_rules! destroy {
    ($name:ident, $kind:pat) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(handle: Handle) -> c_int {
            call!($name, status, || {
                let mut driver = lock();
                require!(matches!(driver.blas_lt.get(handle)?, $kind), InvalidValue, "that is of another kind");
                driver.blas_lt.remove(handle)
            })
        }
    };
}
destroy!(cublasLtMatmulDescDestroy, BlasLt::Operation(_));
destroy!(cublasLtMatmulPreferenceDestroy, BlasLt::Preference(_));
destroy!(cublasLtMatrixLayoutDestroy, BlasLt::Layout { .. });

/// # Safety
/// `value` must point to `size` bytes.
unsafe fn set_attribute(handle: Handle, attribute: usize, value: *const c_void, size: usize) -> Result {
    let mut driver = lock();
    let (attributes, expected) = match (driver.blas_lt.get(handle)?, attribute) {
        (BlasLt::Operation(all), TRANSPOSE_A | TRANSPOSE_B | EPILOGUE) => (all, 4),
        (BlasLt::Preference(all), REDUCTION_SCHEME_MASK | 5..=8) => (all, 4),
        (BlasLt::Operation(all), BIAS_POINTER) | (BlasLt::Preference(all), MAX_WORKSPACE_BYTES) => (all, 8),
        _ => fail!(InvalidValue, "the attribute {attribute} is unsupported"),
    };
    require!(size == expected && !value.is_null(), InvalidValue, "the attribute {attribute} has {expected} bytes");
    // SAFETY: the caller passes that many bytes.
    attributes[attribute] = crate::number::read_bits(unsafe { std::slice::from_raw_parts(value.cast(), size) });
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmulDescSetAttribute(
    handle: Handle,
    attribute: c_int,
    value: *const c_void,
    size: usize,
) -> c_int {
    // SAFETY: the caller passes `size` bytes.
    call!(cublasLtMatmulDescSetAttribute, status, || unsafe { set_attribute(handle, attribute as usize, value, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmulPreferenceSetAttribute(
    handle: Handle,
    attribute: c_int,
    value: *const c_void,
    size: usize,
) -> c_int {
    // SAFETY: the caller passes `size` bytes.
    call!(cublasLtMatmulPreferenceSetAttribute, status, || unsafe {
        set_attribute(handle, attribute as usize, value, size)
    })
}

/// Checks a product of A and B into D, given their layouts and their addresses.
fn product(handle: Handle, operation: Handle, layouts: [Handle; 3], addresses: [u64; 3]) -> Result<Gemm> {
    let (mut driver, current) = in_context()?;
    let BlasLt::Handle { device } = *driver.blas_lt.get(handle)? else { fail!(InvalidValue, "that is no handle") };
    belongs("cuBLASLt handle", device, current)?;
    let BlasLt::Operation(attributes) = *driver.blas_lt.get(operation)? else {
        fail!(InvalidValue, "that is no operation")
    };
    let mut matrices = |position: usize, name, transposed: u64| {
        let BlasLt::Layout { data_type, mut sizes, leading } = *driver.blas_lt.get(layouts[position])? else {
            fail!(InvalidValue, "{name} has no layout")
        };
        sizes.rotate_left(usize::from(transposed != 0));
        let operand =
            Operand { operation: transposed as c_int, address: addresses[position], data_type, leading, stride: 0 };
        Ok((operand.matrices(name, sizes[0], sizes[1])?, sizes))
    };
    let (a, [rows, inner]) = matrices(0, "A", attributes[TRANSPOSE_A])?;
    let (b, [b_rows, columns]) = matrices(1, "B", attributes[TRANSPOSE_B])?;
    let (c, sizes) = matrices(2, "D", 0)?;
    require!(inner == b_rows && sizes == [rows, columns] && rows * columns > 0, InvalidValue, "the sizes do not fit");
    require!(
        [a.element, b.element] == [c.element; 2] && c.element.bytes() == 2,
        NotSupported,
        "the types are unsupported"
    );
    require!(matches!(attributes[EPILOGUE], 4 | 36), NotSupported, "the epilogue is unsupported");
    let bias = attributes[BIAS_POINTER];
    require!(addresses.iter().chain([&bias]).all(|at| at.is_multiple_of(16)), InvalidValue, "an address is misaligned");
    let epilogue = Some(Epilogue { bias, has_gelu: attributes[EPILOGUE] == 36 });
    Ok(Gemm { a, b, c, inner, batch: 1, alpha: 1.0, beta: 0.0, uses_tf32: false, workspace: None, epilogue })
}

/// A `cublasLtMatmulHeuristicResult_t`.
#[repr(C)]
struct Advice {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    status: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

/// It finds nothing for an odd leading dimension, so that tests see a caller cope with that.
#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulAlgoGetHeuristic(
    handle: Handle,
    operation: Handle,
    a: Handle,
    b: Handle,
    c: Handle,
    d: Handle,
    preference: Handle,
    room: c_int,
    advice: Out<Advice>,
    count: Out<c_int>,
) -> c_int {
    call!(cublasLtMatmulAlgoGetHeuristic, status, || {
        require!(room > 0 && c == d, InvalidValue, "there is no room for advice, or C and D differ");
        let gemm = product(handle, operation, [a, b, d], [0; 3])?;
        let BlasLt::Preference(wishes) = *lock().blas_lt.get(preference)? else {
            fail!(InvalidValue, "that is no preference")
        };
        require!(wishes[REDUCTION_SCHEME_MASK] & !2 == 0, InvalidValue, "partial sums may be rounded to 16 bits");
        let is_even = [gemm.a, gemm.b, gemm.c].iter().all(|matrices| matrices.leading.is_multiple_of(2));
        answer(
            advice,
            Advice { algorithm: ALGORITHM, workspace_bytes: WORKSPACE_BYTES, status: 0, waves: 1.0, reserved: [0; 4] },
        )?;
        answer(count, (is_even && wishes[MAX_WORKSPACE_BYTES] >= WORKSPACE_BYTES as u64).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmul(
    handle: Handle,
    operation: Handle,
    alpha: Option<&f32>,
    a: u64,
    a_layout: Handle,
    b: u64,
    b_layout: Handle,
    beta: Option<&f32>,
    c: u64,
    c_layout: Handle,
    d: u64,
    d_layout: Handle,
    algorithm: Option<&[u64; 8]>,
    workspace: u64,
    workspace_bytes: usize,
    stream: Handle,
) -> c_int {
    call!(cublasLtMatmul, status, || {
        require!([alpha, beta] == [Some(&1.0), Some(&0.0)], NotSupported, "alpha and beta must be 1 and 0");
        require!((c, c_layout) == (d, d_layout), NotSupported, "C and D must be the same");
        require!(algorithm == Some(&ALGORITHM), InvalidValue, "the algorithm is not one that was advised");
        require!(
            workspace_bytes >= WORKSPACE_BYTES && workspace.is_multiple_of(256),
            InvalidValue,
            "the workspace is small or misaligned"
        );
        let gemm = product(handle, operation, [a_layout, b_layout, d_layout], [a, b, d])?;
        let (mut driver, device) = in_context()?;
        let stream = driver.stream(stream, device)?;
        driver.submit(stream, Work::Gemm(Box::new(Gemm { workspace: Some((workspace, workspace_bytes)), ..gemm })))
    })
}
