//! Resizing images.

use super::window::Spatial;
use crate::args::{IntList, Ints};
use crate::error::ensure;
use crate::{DType, Tensor, where_};

/// The new size of [`Tensor::interpolate`], and how to fill it. Without more, each place takes the nearest element.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Resize {
    target: Target,
    filter: Filter,
    align_corners: bool,
    antialias: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Filter {
    Nearest,
    Linear,
    Cubic,
}

/// The parameter of Keys' cubic kernel that PyTorch uses, and the one that it uses with `antialias`, as Pillow does.
pub(super) const KEYS_SHARP: f64 = -0.75;
const KEYS_SMOOTH: f64 = -0.5;

/// Keys' kernel at distances up to 1.
#[track_caller]
pub(super) fn keys_near(t: Tensor, a: f64) -> Tensor {
    (&t * (a + 2.0) - (a + 3.0)) * t.square() + 1
}

/// Keys' kernel at distances from 1 to 2.
#[track_caller]
pub(super) fn keys_far(t: Tensor, a: f64) -> Tensor {
    (&t - 2).square() * (t - 1) * a
}

#[derive(Clone, Debug, PartialEq)]
enum Target {
    Size(IntList),
    Scale(Vec<f64>),
}

impl Resize {
    /// To these spatial sizes: one number, or one for each dimension.
    pub fn size(size: impl Ints) -> Resize {
        Resize::nearest(Target::Size(size.to_list()))
    }

    fn nearest(target: Target) -> Resize {
        Resize { target, filter: Filter::Nearest, align_corners: false, antialias: false }
    }

    /// To `floor(size * factor)` in every spatial dimension.
    pub fn scale(factor: f64) -> Resize {
        Self::scales([factor])
    }

    /// As [`scale`](Self::scale), with a factor for each spatial dimension.
    pub fn scales(factors: impl Into<Vec<f64>>) -> Resize {
        Resize::nearest(Target::Scale(factors.into()))
    }

    /// Interpolates linearly along each dimension: PyTorch's `linear`, `bilinear` and `trilinear`.
    pub fn linear(self) -> Resize {
        Resize { filter: Filter::Linear, ..self }
    }

    /// Interpolates by cubics through four elements along each dimension: PyTorch's `bicubic`.
    pub fn cubic(self) -> Resize {
        Resize { filter: Filter::Cubic, ..self }
    }

    /// For linear and cubic interpolation, whether shrinking averages all the elements that it passes over, as Pillow does.
    pub fn antialias(self, antialias: bool) -> Resize {
        Resize { antialias, ..self }
    }

    /// For linear and cubic interpolation, whether the centres of the corner elements line up, instead of the outer edges.
    pub fn align_corners(self, align_corners: bool) -> Resize {
        Resize { align_corners, ..self }
    }
}

impl Tensor {
    /// Resizes the one to three spatial dimensions of `[batch, channels, ..]`.
    ///
    /// ```
    /// use furnace::{Resize, tensor};
    ///
    /// assert_eq!(tensor([[[1, 2]]]).interpolate(Resize::scale(2.0)), tensor([[[1, 1, 2, 2]]]));
    /// ```
    #[track_caller]
    pub fn interpolate(&self, resize: Resize) -> Tensor {
        let name = "interpolate";
        let old =
            &self.expect_rank(name, 3..=5, "[batch, channels, ..] with one to three more dimensions").shape()[2..];
        ensure!(!old.contains(&0), Shape, name, "the image {:?} is empty", self.shape());
        let wanted = match &resize.target {
            Target::Size(sizes) => sizes.clone(),
            Target::Scale(factors) => {
                ensure!(
                    [1, old.len()].contains(&factors.len()),
                    Value,
                    name,
                    "the factors {factors:?} need one entry, or {}",
                    old.len()
                );
                old.iter()
                    .zip(factors.iter().cycle())
                    .map(|(&size, factor)| (size as f64 * factor).floor() as i64)
                    .collect()
            }
        };
        let new = Spatial { name, dims: old.len() }.each("output size", 1, &wanted);
        let mixes = resize.filter != Filter::Nearest;
        ensure!(mixes || !resize.antialias, Value, name, "`antialias` needs `linear` or `cubic`");
        let mut x = if mixes { self.widened() } else { self.unchanged() };
        // The innermost dimension is the dearest to gather along, so it goes first, before the others have grown.
        for (position, (&old, &new)) in old.iter().zip(&new[3 - old.len()..]).enumerate().rev() {
            let step = match &resize.target {
                _ if mixes && resize.align_corners => (old - 1) as f64 / (new - 1).max(1) as f64,
                Target::Scale(factors) => 1.0 / factors[position % factors.len()],
                Target::Size(_) => old as f64 / new as f64,
            };
            x = if resize.filter == Filter::Cubic || resize.antialias {
                x.filtered(position + 2, new, step, &resize)
            } else {
                x.resample(position + 2, new, step, &resize)
            };
        }
        x.cast(if mixes { self.dtype().or_float() } else { self.dtype() })
    }

    /// Gives `dim` the size `new`, with `step` old places between two new ones.
    #[track_caller]
    fn resample(&self, dim: usize, new: usize, step: f64, resize: &Resize) -> Tensor {
        let last = self.shape()[dim] - 1;
        let take = |place: &dyn Fn(f64) -> f64| {
            self.take_slices(
                "interpolate",
                dim,
                &self.device().from_fn([new], |at| (place(at[0] as f64) as usize).min(last) as i64),
            )
        };
        if resize.filter == Filter::Nearest {
            // The nudge keeps a product that should be whole from falling just short.
            return take(&|at| at * step * (1.0 + 4.0 * DType::F64.epsilon()));
        }
        let source = |at: f64| if resize.align_corners { at * step } else { ((at + 0.5) * step - 0.5).max(0.0) };
        let weight =
            self.like().from_fn([new], |at| source(at[0] as f64).fract()).with_ones_at(1, self.ndim() - dim - 1);
        take(&source) * (1 - &weight) + take(&|at| source(at) + 1.0) * weight
    }

    /// As `resample`, where each new element is a weighted sum of many old ones.
    #[track_caller]
    fn filtered(&self, dim: usize, new: usize, step: f64, resize: &Resize) -> Tensor {
        let (last, doubles) = (self.shape()[dim] - 1, self.device().with_dtype(DType::F64));
        let widening = if resize.antialias { step.max(1.0) } else { 1.0 };
        let reach = widening * if resize.filter == Filter::Cubic { 2.0 } else { 1.0 };
        let first = if resize.align_corners { 0.0 } else { 0.5 * step - 0.5 };
        let centres = doubles.arange(0, new, 1) * step + first;
        // These are `[taps, new]`.
        let places = (&centres - reach).floor() + doubles.arange(1.0, (2.0 * reach).ceil() + 0.5, 1.0).unsqueeze(1);
        let distances = ((&places - centres) / widening).abs();
        let mut weights = if resize.filter == Filter::Cubic {
            let a = if resize.antialias { KEYS_SMOOTH } else { KEYS_SHARP };
            where_(&distances.le(1), keys_near(distances.clone(), a), keys_far(distances.clamp_max(2), a))
        } else {
            (1 - distances).relu()
        };
        if resize.antialias {
            weights = where_(&(places.ge(0) & places.le(last)), weights, 0);
            weights = &weights / weights.sum_keepdim(0);
        }
        // With the dimension outermost, each tap is a whole row.
        let rows = self.movedim(dim, 0).contiguous();
        let taps = rows.take_slices("interpolate", 0, &places.clamp(0, last).cast(DType::I64));
        (taps * weights.cast(self.dtype()).with_ones_at(2, self.ndim() - 1)).sum_dim(0).movedim(0, dim)
    }
}
