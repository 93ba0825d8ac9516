//! Operations that copy elements into a new arrangement.

use super::shape::spliced;
use crate::args::{Int, Ints, at_least, sizes};
use crate::dispatch::{Arg, apply_all, apply_one, only};
use crate::error::ensure;
use crate::layout::{Dims, Span};
use crate::primitives::copy::Join;
use crate::primitives::roll::Roll;
use crate::primitives::view::{View, Write};
use crate::{DType, Operand, Tensor};

#[track_caller]
fn collect(operation: &str, tensors: impl IntoIterator<Item = impl AsRef<Tensor>>) -> Vec<Tensor> {
    let tensors: Vec<Tensor> = tensors.into_iter().map(|tensor| tensor.as_ref().clone()).collect();
    ensure!(!tensors.is_empty(), Shape, operation, "needs at least one tensor");
    tensors
}

/// Joins tensors along a dimension that they have. Their dtypes are promoted.
///
/// ```
/// use furnace::{cat, tensor};
///
/// assert_eq!(cat([tensor([1, 2]), tensor([3])], 0), tensor([1, 2, 3]));
/// ```
#[track_caller]
pub fn cat(tensors: impl IntoIterator<Item = impl AsRef<Tensor>>, dim: impl Int) -> Tensor {
    let pieces = collect("cat", tensors);
    let dim = pieces[0].axis("cat", dim);
    join(pieces, dim)
}

#[track_caller]
fn join(mut pieces: Vec<Tensor>, dim: usize) -> Tensor {
    let (first, mut dtype) = (pieces[0].shape(), DType::Bool);
    for piece in &pieces {
        let shape = piece.shape();
        let fits =
            shape.len() == first.len() && (0..shape.len()).all(|other| other == dim || shape[other] == first[other]);
        ensure!(
            fits,
            Shape,
            "cat",
            "cannot join {first:?} and {shape:?} along dimension {dim}; make their other sizes equal"
        );
        dtype = dtype.promote(piece.dtype());
    }
    pieces.iter_mut().for_each(|piece| *piece = piece.cast(dtype));
    only(apply_all(&Join { dim, sizes: pieces.iter().map(|piece| piece.shape()[dim]).collect() }, &pieces))
}

/// Joins tensors of one shape along a new dimension.
#[track_caller]
pub fn stack(tensors: impl IntoIterator<Item = impl AsRef<Tensor>>, dim: impl Int) -> Tensor {
    let pieces = collect("stack", tensors);
    let (first, dim) = (pieces[0].shape(), pieces[0].axis_among("stack", dim.to_i64(), pieces[0].ndim() + 1));
    for shape in pieces.iter().map(Tensor::shape) {
        ensure!(
            shape == first,
            Shape,
            "stack",
            "cannot stack {first:?} and {shape:?}; give all one shape, or use `cat`"
        );
    }
    join(pieces.iter().map(|piece| piece.with_ones_at(dim, 1)).collect(), dim)
}

/// Gives a grid for each vector, in which vector `i` runs along dimension `i`: PyTorch's `indexing="ij"`.
#[track_caller]
pub fn meshgrid(vectors: impl IntoIterator<Item = impl AsRef<Tensor>>) -> Vec<Tensor> {
    let (vectors, mut shape) = (collect("meshgrid", vectors), Dims::new());
    for vector in &vectors {
        shape.push(vector.expect_rank("meshgrid", ..=1, "vectors").numel());
    }
    let grid =
        |(dim, vector): (usize, &Tensor)| vector.ravel().with_ones_at(1, shape.len() - dim - 1).broadcast(&shape);
    vectors.iter().enumerate().map(grid).collect()
}

impl Tensor {
    /// Tiles the tensor `repeats[i]` times along dimension `i`. Extra entries add leading dimensions.
    #[track_caller]
    pub fn repeat(&self, repeats: impl Ints) -> Tensor {
        let (repeats, shape) = (sizes("repeat", repeats), self.shape());
        ensure!(
            repeats.len() >= shape.len(),
            Shape,
            "repeat",
            "{repeats:?} has too few entries for {shape:?}; give one a dimension"
        );
        let x = self.with_ones_at(0, repeats.len() - shape.len());
        let pairs = || repeats.iter().zip(x.shape());
        let tiles = x.reshaped(&pairs().flat_map(|(_, &size)| [1, size]).collect::<Dims>());
        let tiled = tiles.broadcast(&pairs().flat_map(|(&count, &size)| [count, size]).collect::<Dims>());
        tiled.reshaped(&pairs().map(|(count, size)| count * size).collect::<Dims>())
    }

    /// Repeats each place of a dimension: one number of times for all, or, given a vector of integers, each its own.
    #[track_caller]
    pub fn repeat_interleave(&self, repeats: impl Operand, dim: impl Int) -> Tensor {
        let (name, repeats) = ("repeat_interleave", repeats.into_operand());
        let dim = self.axis(name, dim);
        let size = self.shape()[dim];
        ensure!(repeats.dtype().is_integer(), DType, name, "the repeats must be integers, but are {}", repeats.dtype());
        if repeats.numel() == 1 {
            let count = at_least(name, "number of repeats", 0, repeats.item_as::<i64>());
            return self
                .with_ones_at(dim + 1, 1)
                .broadcast(&spliced(self.shape(), dim..dim + 1, &[size, count]))
                .flatten(dim, dim + 1);
        }
        let mut counts = Vec::new();
        for count in repeats.expect_shape(name, "vector of repeats", &[size]).to_vec::<i64>() {
            counts.push(at_least(name, "number of repeats", 0, count));
        }
        let total = counts.iter().fold(0usize, |total, &count| total.saturating_add(count));
        let mut places = counts.iter().zip(0i64..).flat_map(|(&count, place)| std::iter::repeat_n(place, count));
        self.take_slices(name, dim, &self.device().from_fn([total], |_| places.next().unwrap_or(0)))
    }

    /// Reverses the order along each of `dims`.
    #[track_caller]
    pub fn flip(&self, dims: impl Ints) -> Tensor {
        let mut flipped = self.unchanged();
        for dim in self.axes("flip", &dims.to_list()).into_iter().filter(|&dim| self.shape()[dim] > 1) {
            flipped = flipped.take_slices("flip", dim, &self.device().arange(self.shape()[dim] as i64 - 1, -1, -1));
        }
        flipped
    }

    /// Shifts along each of `dims`. What leaves at one end comes in at the other.
    #[track_caller]
    pub fn roll(&self, shifts: impl Ints, dims: impl Ints) -> Tensor {
        let (shifts, dims, mut rolled) = (shifts.to_list(), dims.to_list(), self.unchanged());
        ensure!(
            shifts.len() == dims.len(),
            Shape,
            "roll",
            "the shifts {shifts:?} and the dimensions {dims:?} differ in length"
        );
        for (shift, dim) in shifts.into_iter().zip(dims) {
            let dim = self.axis("roll", dim);
            let size = self.shape()[dim];
            let shift = shift.rem_euclid(size.max(1) as i64) as usize;
            if shift > 0 {
                rolled = apply_one(&Roll { dim, size, shift }, [&rolled]);
            }
        }
        rolled
    }

    /// Spreads the elements `dilations[i]` apart along each of the last dimensions, with zeros between them.
    ///
    /// ```
    /// assert_eq!(furnace::tensor([1, 2, 3]).dilate(2), furnace::tensor([1, 0, 2, 0, 3]));
    /// ```
    #[track_caller]
    pub fn dilate(&self, dilations: impl Ints) -> Tensor {
        let steps = self.steps("dilate", dilations);
        let spans = self.shape().iter().zip(&steps).map(|(&len, &step)| Span { start: 0, len, step });
        let shape = spans
            .clone()
            .map(|span| span.len.saturating_sub(1).saturating_mul(span.step).saturating_add(span.len.min(1)));
        Write { shape: shape.collect(), view: View::Slice(spans.collect()), add: false }
            .apply(Arg::Kept(&Tensor::number(0)), self)
    }

    /// Undoes [`dilate`](Self::dilate): keeps every `dilations[i]`th element along each of the last dimensions.
    #[track_caller]
    pub fn undilate(&self, dilations: impl Ints) -> Tensor {
        let steps = self.steps("undilate", dilations);
        self.view(&View::Slice(
            self.shape()
                .iter()
                .zip(steps)
                .map(|(size, step)| Span { start: 0, len: size.div_ceil(step), step })
                .collect(),
        ))
    }

    /// A step for every dimension, from those for the last ones.
    #[track_caller]
    fn steps(&self, operation: &str, dilations: impl Ints) -> Dims {
        let (dilations, shape) = (dilations.to_list(), self.shape());
        ensure!(
            dilations.len() <= shape.len(),
            Shape,
            operation,
            "{dilations:?} has more entries than {shape:?} has dimensions"
        );
        let mut steps = Dims::from_elem(1, shape.len() - dilations.len());
        for dilation in dilations {
            steps.push(at_least(operation, "dilation", 1, dilation));
        }
        steps
    }
}
