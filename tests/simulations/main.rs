//! Taylor mode, the solvers and sparse Jacobians, against closed forms, SciPy and NIST.

mod implicit;
mod linear;
mod nonlinear;
mod ode;
mod pitfalls;
mod sparse;
#[allow(dead_code, reason = "the library's tests use the rest")]
#[path = "../library/support.rs"]
mod support;
mod taylor;

use furnace::prelude::*;
use furnace::{GradcheckOptions, gradcheck_with};

fn f64s() -> Device {
    default_device().with_dtype(DType::F64)
}

/// Values that look random, and are the same on every device.
fn wave(scale: f64, shape: &[usize]) -> Tensor {
    let count: usize = shape.iter().product();
    tensor((1..=count).map(|k| (scale * (k * k) as f64).sin()).collect::<Vec<_>>()).reshape(shape)
}

/// Checks every mix of forward and reverse mode, up to this order.
#[track_caller]
fn assert_gradcheck<T: Tree, O: Tree>(f: impl Fn(&T) -> O, at: &T, order: usize) {
    gradcheck_with(f, at, GradcheckOptions::new().order(order)).unwrap();
}
