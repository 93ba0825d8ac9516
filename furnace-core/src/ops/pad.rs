//! Padding.

use crate::args::Ints;
use crate::dispatch::Arg;
use crate::error::ensure;
use crate::layout::{Dims, Span};
use crate::primitives::view::{View, Write, whole};
use crate::{Scalar, Tensor};

/// What [`Tensor::pad_with`] fills in, shown for `1 2 3` padded by two at the start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum PadMode {
    /// `0 0 1 2 3`
    #[default]
    Zeros,
    /// `3 2 1 2 3`
    Reflect,
    /// `1 1 1 2 3`
    Replicate,
    /// `2 3 1 2 3`
    Circular,
}

impl Tensor {
    /// Pads with `value`. `pad` lists how much goes before and after, for each dimension from the last backwards.
    /// A negative amount crops.
    ///
    /// ```
    /// assert_eq!(furnace::tensor([1, 2, 3]).pad([1, -1], 9), furnace::tensor([9, 1, 2]));
    /// ```
    #[track_caller]
    pub fn pad(&self, pad: impl Ints, value: impl Into<Scalar>) -> Tensor {
        let (pad, value) = (pad.to_list(), value.into());
        self.dtype().expect_holds("pad", value);
        let (mut kept, mut target, mut shape) =
            (whole(self.shape()), whole(self.shape()), Dims::from_slice(self.shape()));
        for (dim, before, after) in self.pairs(&pad) {
            let (size, before, after) = (shape[dim] as i128, i128::from(before), i128::from(after));
            let len = size + before.min(0) + after.min(0);
            ensure!(len >= 0, Shape, "pad", "{pad:?} crops more than dimension {dim} of {:?} has", self.shape());
            kept[dim] = Span::new((-before).max(0) as usize, len as usize);
            target[dim] = Span::new(before.max(0) as usize, len as usize);
            shape[dim] = usize::try_from(size + before + after).unwrap_or(usize::MAX);
        }
        let cropped = if kept == whole(self.shape()) { self.unchanged() } else { self.view(&View::Slice(kept)) };
        if cropped.shape() == &shape[..] {
            return cropped;
        }
        Write { view: View::Slice(target), shape, add: false }.apply(Arg::Kept(&Tensor::number(value)), &cropped)
    }

    /// Pads by reflecting, replicating or wrapping around. `pad` is as for [`pad`](Self::pad).
    #[track_caller]
    pub fn pad_with(&self, pad: impl Ints, mode: PadMode) -> Tensor {
        if mode == PadMode::Zeros {
            return self.pad(pad, 0);
        }
        let pad = pad.to_list();
        let crop = |x: &Tensor| x.pad(pad.iter().map(|&amount| amount.min(0)).collect::<Vec<_>>(), 0);
        // As in PyTorch, what is cropped does not wrap around, but it is reflected and replicated.
        let source = if mode == PadMode::Circular { crop(self) } else { self.unchanged() };
        let grown: Vec<i64> = pad.iter().map(|&amount| amount.max(0)).collect();
        let edges: Vec<_> = self.pairs(&grown).filter(|&(_, before, after)| before > 0 || after > 0).collect();
        for &(dim, before, after) in &edges {
            let (size, before, after) = (source.shape()[dim], before as usize, after as usize);
            let limit = match mode {
                PadMode::Reflect => size.saturating_sub(1),
                PadMode::Replicate if size > 0 => usize::MAX,
                _ => size,
            };
            ensure!(
                before.max(after) <= limit,
                Shape,
                "pad",
                "{mode:?} can add at most {limit} to dimension {dim} of {:?}",
                self.shape()
            );
        }
        // The inside is copied once. Each dimension's edges then come from it, with the corners of those before.
        let mut padded = source.pad(&grown[..], 0);
        for (dim, before, after) in edges {
            let (size, before, after) = (source.shape()[dim], before as usize, after as usize);
            let part = |start, len| padded.sliced(dim, Span::new(before + start, len));
            let [head, tail] = match mode {
                PadMode::Reflect => [part(1, before).flip(dim), part(size - 1 - after, after).flip(dim)],
                PadMode::Replicate => [part(0, 1), part(size - 1, 1)],
                _ => [part(size - before, before), part(0, after)],
            }
            .map(|edge| edge.copied());
            for (edge, span) in [(head, Span::new(0, before)), (tail, Span::new(before + size, after))] {
                let (mut region, shape) = (whole(padded.shape()), Dims::from_slice(padded.shape()));
                region[dim] = span;
                let edge = edge.broadcast(&region.iter().map(|span| span.len).collect::<Dims>());
                padded = Write { view: View::Slice(region), shape, add: false }.apply(Arg::Spare(&mut padded), &edge);
            }
        }
        if mode == PadMode::Circular { padded } else { crop(&padded) }
    }

    /// Each padded dimension, with the amounts before and after it.
    #[track_caller]
    fn pairs<'a>(&self, pad: &'a [i64]) -> impl Iterator<Item = (usize, i64, i64)> + use<'a> {
        let fits = pad.len().is_multiple_of(2) && pad.len() / 2 <= self.ndim();
        ensure!(
            fits,
            Shape,
            "pad",
            "{pad:?} does not fit {:?}; give a pair for each padded dimension, the last first",
            self.shape()
        );
        (0..self.ndim()).rev().zip(pad.chunks(2)).map(|(dim, pair)| (dim, pair[0], pair[1]))
    }
}
