//! A 16-bit product with its bias, and perhaps an activation, in one call of cuBLASLt.

use furnace_core::{DType, Result};

use super::matmul::{as_matrices, most_workspace};
use super::trial::{self, Trial};
use crate::driver::blas_lt::{self, ALIGNMENT, BlasLt, Epilogue, Linear};
use crate::driver::device_error;
use crate::lock;
use crate::queue::Queue;
use crate::view::View;

/// Computes a contiguous `output` from matrices and a contiguous bias, or gives false if cuBLASLt is not to do that.
pub(crate) fn linear(queue: &Queue, epilogue: Epilogue, output: &View, operands: [&View; 3]) -> Result<bool> {
    let subject = format!("cuBLASLt ({epilogue:?}, {})", output.dtype);
    let version = || format!("{:?}", blas_lt::version());
    Ok(trial::passes(queue, subject, version, |trial| compare(trial, epilogue, output.dtype))?
        && run(queue, epilogue, output, operands)?)
}

fn run(queue: &Queue, epilogue: Epilogue, output: &View, [a, b, bias]: [&View; 3]) -> Result<bool> {
    let addresses = [output, a, b, bias].map(View::address);
    let (Some(left), Some(right), &[rows, inner]) = (as_matrices(a), as_matrices(b), &a.shape[..]) else {
        return Ok(false);
    };
    let (columns, leading) = (b.shape[1], [left.leading, right.leading]);
    let sizes = [rows, inner, columns, leading[0], leading[1]];
    let has_sizes = sizes.iter().all(|size| (1..=i32::MAX as usize).contains(size));
    if !has_sizes || !addresses.iter().all(|address| address.is_multiple_of(ALIGNMENT)) {
        return Ok(false);
    }
    let transposed = [left.transposed, right.transposed];
    let linear = Linear { dtype: output.dtype, rows, inner, columns, transposed, leading, epilogue };
    // The lock is not held while allocating, which may wait for a capture, which may wait for the lock.
    let Some(plan) = with_handle(queue, |lt| Ok(lt.plan(queue.current, &linear, most_workspace(queue))))? else {
        return Ok(false);
    };
    let workspace = queue.scratch(DType::U8, &[plan.workspace_bytes])?.address();
    with_handle(queue, |lt| lt.run(queue.current, queue.stream, &linear, &plan, addresses, workspace)).map(|()| true)
}

fn with_handle<R>(queue: &Queue, f: impl FnOnce(&mut BlasLt) -> Result<R>) -> Result<R> {
    let gpu = queue.gpu;
    if lock(&gpu.blas_lt).is_none() {
        let made = gpu.with_room(|| BlasLt::new(queue.current))?;
        lock(&gpu.blas_lt).get_or_insert(made);
    }
    f(lock(&gpu.blas_lt).as_mut().expect("it was just made"))
}

/// Compares a small product with the definition. Its weight is transposed, as a layer's is.
fn compare(trial: &Trial, epilogue: Epilogue, dtype: DType) -> Result<()> {
    let (rows, inner, columns) = (8, 16, 24);
    let x = trial.random(dtype, &[rows, inner])?;
    let weight = trial.random(dtype, &[columns, inner])?;
    let bias = trial.random(dtype, &[columns])?;
    let found = trial.queue.scratch(dtype, &[rows, columns])?;
    if !run(trial.queue, epilogue, &found, [&x, &weight.transposed(), &bias])? {
        return Err(device_error("it declined the problem"));
    }
    let (x, weight, bias) = (trial.read(&x)?, trial.read(&weight)?, trial.read(&bias)?);
    let mut expected = Vec::new();
    for row in x.chunks(inner) {
        for (column, bias) in weight.chunks(inner).zip(&bias) {
            let sum = bias + row.iter().zip(column).map(|(x, weight)| x * weight).sum::<f64>();
            expected.push(if epilogue == Epilogue::BiasAndTanhGelu { tanh_gelu(sum) } else { sum });
        }
    }
    trial.expect_values(&found, expected)
}

fn tanh_gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}
