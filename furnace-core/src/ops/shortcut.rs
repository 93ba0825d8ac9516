//! Kernels that do in one pass what a composition does in several.
//!
//! They serve eager calls on tensors that nothing tracks. A transformation gets the composition, so they need no rules, and so
//! does `compile`, which fuses it.

use crate::Tensor;
use crate::backend::{Elementwise, Map, Op, Support};
use crate::dispatch::{Arg, is_tracing};
use crate::primitives::map::{map_one, map_three, map_two};

/// Whether the kernel of `op` may stand in for a composition on these operands, the first of which is a tensor.
pub(super) fn is_open(op: impl Into<Op>, operands: &[&Tensor]) -> bool {
    let first = operands[0];
    !is_tracing()
        && !first.is_number()
        && operands.iter().all(|operand| operand.is_plain() && !operand.is_complex())
        && first.device().backend().support(&op.into(), first.dtype()) == Support::Kernel
}

/// An elementwise function, by its kernel or by its composition.
#[track_caller]
pub(super) fn elementwise(function: Elementwise, operands: &[&Tensor], composition: &dyn Fn() -> Tensor) -> Tensor {
    if !is_open(Map { function, dtype: operands[0].dtype() }, operands) {
        return composition();
    }
    match *operands {
        [x] => map_one(function, &mut [x].map(Arg::Kept)),
        [a, b] => map_two(function, &mut [a, b].map(Arg::Kept)),
        [a, b, c] => map_three(function, &mut [a, b, c].map(Arg::Kept)),
        _ => unreachable!("an elementwise function has one to three operands"),
    }
}

/// `a * b + c`, in the place of `c`.
#[track_caller]
pub(crate) fn mul_add(a: &Tensor, b: &Tensor, mut c: Tensor) -> Tensor {
    if !is_open(Map { function: Elementwise::MulAdd, dtype: a.dtype() }, &[a, b, &c]) {
        return a * b + c;
    }
    map_three(Elementwise::MulAdd, &mut [Arg::Kept(a), Arg::Kept(b), Arg::Spare(&mut c)])
}

/// `a * b - c`, in the place of `c`.
#[track_caller]
pub(crate) fn mul_sub(a: &Tensor, b: &Tensor, mut c: Tensor) -> Tensor {
    if !is_open(Map { function: Elementwise::MulSub, dtype: a.dtype() }, &[a, b, &c]) {
        return a * b - c;
    }
    map_three(Elementwise::MulSub, &mut [Arg::Kept(a), Arg::Kept(b), Arg::Spare(&mut c)])
}

/// `value * x + coefficient`, in the place of `value`.
#[track_caller]
pub(super) fn horner_step(mut value: Tensor, x: &Tensor, coefficient: f64) -> Tensor {
    if !is_open(Map { function: Elementwise::MulAdd, dtype: x.dtype() }, &[x, &value]) {
        return value * x + coefficient;
    }
    map_three(Elementwise::MulAdd, &mut [Arg::Spare(&mut value), Arg::Kept(x), Arg::Kept(&Tensor::number(coefficient))])
}
