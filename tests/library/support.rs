//! Helpers that the tests share.

use furnace::prelude::*;
use furnace::{CloseOptions, IntoTensor, Ints};

/// Checks the shape, and the values to seven decimals. NaN matches NaN.
#[track_caller]
pub fn assert_close(actual: &Tensor, expected: impl IntoTensor) {
    assert_near(actual, &tensor(expected), 1e-7);
}

#[track_caller]
pub fn assert_near(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    let options = CloseOptions::new().rtol(tolerance).atol(tolerance).equal_nan(true);
    let close =
        actual.shape() == expected.shape() && actual.to(DType::F64).allclose_with(expected.to(DType::F64), options);
    assert!(close, "got {actual:.9}, expected {expected:.9}");
}

/// The text of the error that `f` raises.
#[track_caller]
pub fn message<T>(f: impl FnOnce() -> T) -> String {
    catch(|| drop(f())).expect_err("the call succeeded").to_string()
}

#[track_caller]
pub fn assert_fails<T>(f: impl FnOnce() -> T, expected: &str) {
    let message = message(f);
    assert!(message.contains(expected), "`{message}` does not say `{expected}`");
}

pub fn randn64(shape: impl Ints) -> Tensor {
    default_device().with_dtype(DType::F64).randn(shape)
}

/// The gradient of a function with one result, in one mode.
pub type Derivative = fn(&dyn Fn(&Tensor) -> Tensor, &Tensor) -> Tensor;

pub const FORWARD: Derivative = |f, x| furnace::jacfwd(f, x);
pub const REVERSE: Derivative = |f, x| grad(f, x);
pub const MODES: [Derivative; 2] = [FORWARD, REVERSE];

/// Checks the gradient of `f` in both modes.
#[track_caller]
pub fn assert_gradient(f: impl Fn(&Tensor) -> Tensor, x: &Tensor, expected: impl IntoTensor + Copy) {
    for mode in MODES {
        assert_close(&mode(&f, x), expected);
    }
}

/// Checks the derivatives of orders 1, 2, .. in every mix of `modes`.
#[track_caller]
pub fn assert_derivatives(f: &dyn Fn(&Tensor) -> Tensor, x: &Tensor, modes: &[Derivative], expected: &[f64]) {
    let Some((first, higher)) = expected.split_first() else { return };
    for mode in modes {
        assert_close(&mode(f, x), *first);
        assert_derivatives(&|x| mode(f, x), x, modes, higher);
    }
}
