//! Primitives with [sparse](crate::tensor::sparse) or quantised operands.
//!
//! What is done to gradients between `grad` and an optimizer's step keeps them sparse: scaling, adding and converting. As
//! in PyTorch, the zeros that are not stored then stay zeros, even under a factor that is infinite or NaN.

use super::quantized_rules::keeping_blocks;
use crate::Tensor;
use crate::dispatch::content::Rows;
use crate::dispatch::{Arg, Args, Outputs, Primitive, interpret, only, single};

impl dyn Primitive {
    /// Applies the primitive to operands of which some are sparse or quantised.
    #[cold]
    #[track_caller]
    pub(crate) fn apply_on_compressed(&self, inputs: &mut [Arg]) -> Outputs {
        if inputs.iter().any(|input| input.is_complex()) {
            return self.apply_on_parts(inputs);
        } else if let Some(result) = keeping_blocks(self, inputs).or_else(|| keeping_sparse(self, inputs)) {
            return single(result);
        }
        let mut dense: Vec<Option<Tensor>> =
            inputs.iter().map(|input| input.is_compressed().then(|| input.to_dense())).collect();
        let mut operands = Args::new();
        for (input, dense) in inputs.iter_mut().zip(&mut dense) {
            operands.push(match (dense, input) {
                (Some(dense), _) => Arg::Spare(dense),
                (None, Arg::Spare(input)) => Arg::Spare(input),
                (None, Arg::Kept(input)) => Arg::Kept(input),
            });
        }
        interpret(self, &mut operands)
    }
}

#[track_caller]
fn keeping_sparse(primitive: &dyn Primitive, inputs: &[Arg]) -> Option<Tensor> {
    let are_alike =
        |a: &Tensor, b: &Tensor| !a.is_number() && !b.is_number() && a.shape() == b.shape() && a.device() == b.device();
    match (primitive.name(), inputs) {
        ("to", [x]) => converted(primitive, x),
        ("neg", [x]) => scaled(x, &Tensor::number(-1), |values, _| -values),
        ("mul", [x, factor]) if x.pieces().is_some() => scaled(x, factor, |values, factor| values * factor),
        ("mul", [factor, x]) => scaled(x, factor, |values, factor| values * factor),
        ("div", [x, divisor]) => scaled(x, divisor, |values, divisor| values / divisor),
        ("add", [a, b]) if are_alike(a, b) => sum(a, b),
        ("sub", [a, b]) if are_alike(a, b) && b.pieces().is_some() => sum(a, &-&**b),
        _ => None,
    }
}

#[track_caller]
fn scaled(x: &Tensor, scalar: &Tensor, scale: impl Fn(&Tensor, &Tensor) -> Tensor) -> Option<Tensor> {
    let pieces = x.pieces()?;
    if scalar.ndim() > 0 || (!scalar.is_number() && scalar.device() != x.device()) {
        return None;
    } else if pieces.is_empty() {
        return Some(x.unchanged());
    } else if scalar.tracked().is_some() {
        return None;
    }
    let scale_piece = |piece: &Rows| Rows { indices: piece.indices.clone(), values: scale(&piece.values, scalar) };
    Some(Tensor::from_rows(x.shape(), pieces.iter().map(scale_piece)))
}

/// A cast to another float, or a move to another device.
#[track_caller]
fn converted(primitive: &dyn Primitive, x: &Tensor) -> Option<Tensor> {
    let convert = |values: &Tensor| only(interpret(primitive, &mut [Arg::Kept(values)]));
    let target = convert(&x.like().zeros([0]));
    if !target.is_floating_point() {
        return None;
    } else if x.is_unused() {
        return Some(Tensor::unused(&target.spec().with_shape(x.shape())));
    }
    let convert_piece =
        |piece: &Rows| Rows { indices: piece.indices.to(target.device()), values: convert(&piece.values) };
    Some(Tensor::from_rows(x.shape(), x.pieces()?.iter().map(convert_piece)))
}

#[track_caller]
fn sum(a: &Tensor, b: &Tensor) -> Option<Tensor> {
    if a.is_unused() {
        return Some(b.unchanged());
    } else if b.is_unused() {
        return Some(a.unchanged());
    }
    let pieces = a.pieces()?.iter().chain(b.pieces()?);
    // With more rows than the matrix has, the dense sum is the smaller.
    let rows: usize = pieces.clone().map(|piece| piece.indices.numel()).sum();
    (rows <= a.shape()[0]).then(|| Tensor::from_rows(a.shape(), pieces.cloned()))
}
