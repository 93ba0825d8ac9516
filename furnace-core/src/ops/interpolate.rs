//! Resizing images.

use super::window::Spatial;
use crate::args::{IntList, Ints};
use crate::error::ensure;
use crate::{DType, Tensor};

/// The new size of [`Tensor::interpolate`], and how to fill it. Without more, each place takes the nearest element.
#[derive(Clone, Debug)]
#[must_use]
pub struct Resize {
    target: Target,
    linear: bool,
    align_corners: bool,
}

#[derive(Clone, Debug)]
enum Target {
    Size(IntList),
    Scale(Vec<f64>),
}

impl Resize {
    /// To these spatial sizes: one number, or one for each dimension.
    pub fn size(size: impl Ints) -> Resize {
        Resize { target: Target::Size(size.to_list()), linear: false, align_corners: false }
    }

    /// To `floor(size * factor)` in every spatial dimension.
    pub fn scale(factor: f64) -> Resize {
        Self::scales([factor])
    }

    /// As [`scale`](Self::scale), with a factor for each spatial dimension.
    pub fn scales(factors: impl Into<Vec<f64>>) -> Resize {
        Resize { target: Target::Scale(factors.into()), linear: false, align_corners: false }
    }

    /// Interpolates linearly along each dimension: PyTorch's `linear`, `bilinear` and `trilinear`.
    pub fn linear(self) -> Resize {
        Resize { linear: true, ..self }
    }

    /// For linear interpolation, whether the centres of the corner elements line up, instead of the outer edges.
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
        let mut x = if resize.linear { self.widened() } else { self.unchanged() };
        // The innermost dimension is the dearest to gather along, so it goes first, before the others have grown.
        for (position, (&old, &new)) in old.iter().zip(&new[3 - old.len()..]).enumerate().rev() {
            let step = match &resize.target {
                _ if resize.linear && resize.align_corners => (old - 1) as f64 / (new - 1).max(1) as f64,
                Target::Scale(factors) => 1.0 / factors[position % factors.len()],
                Target::Size(_) => old as f64 / new as f64,
            };
            x = x.resample(position + 2, new, step, &resize);
        }
        x.cast(if resize.linear { self.dtype().or_float() } else { self.dtype() })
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
        if !resize.linear {
            // The nudge keeps a product that should be whole from falling just short.
            return take(&|at| at * step * (1.0 + 4.0 * DType::F64.epsilon()));
        }
        let source = |at: f64| if resize.align_corners { at * step } else { ((at + 0.5) * step - 0.5).max(0.0) };
        let weight =
            self.like().from_fn([new], |at| source(at[0] as f64).fract()).with_ones_at(1, self.ndim() - dim - 1);
        take(&source) * (1 - &weight) + take(&|at| source(at) + 1.0) * weight
    }
}
