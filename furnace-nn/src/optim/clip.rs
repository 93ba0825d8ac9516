//! Limiting gradients.

use std::cell::LazyCell;

use furnace_core::internal::arguments::options;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::formulas::{is_seen_within, norm_at_once, norm_times, scale_at_once};
use furnace_core::internal::gradients::{map_stored_values, stored_values};
use furnace_core::internal::trees::update_unnamed;
use furnace_core::{DType, NormOptions, Tensor, Tree, stack};
use furnace_device::zeros;

use super::ties::{by_parameter, gather_parts};

/// Norms are multiplied by this power of 2, which is exact, so that even those of the largest `f64` gradients are finite.
const SHRINK: f64 = 1.0 / (1u64 << 32) as f64;

options! {
    /// Options of [`clip_grad_norm_with`].
    ClipOptions {
        /// The order of the norm, which may be infinite. The default is 2.
        norm_type: f64 = 2.0, |order: f64| order;
    }
}

/// Scales all the gradients by one factor, so that their joint Euclidean norm is at most `max_norm`. Gives the norm before.
///
/// ```
/// use furnace::prelude::*;
///
/// let mut gradients = (tensor(3.0), tensor([4.0]));
/// assert_eq!(optim::clip_grad_norm(&mut gradients, 1.0).item(), 5.0);
/// assert!(gradients.1.allclose(&tensor([0.8])));
/// ```
#[track_caller]
pub fn clip_grad_norm(gradients: &mut impl Tree, max_norm: f64) -> Tensor {
    clip_grad_norm_with(gradients, max_norm, ClipOptions::new())
}

/// [`clip_grad_norm`] with options.
#[track_caller]
pub fn clip_grad_norm_with(gradients: &mut impl Tree, max_norm: f64, options: ClipOptions) -> Tensor {
    let ClipOptions { norm_type } = options;
    ensure!(max_norm >= 0.0, Value, "clip_grad_norm", "`max_norm` must be at least 0, but is {max_norm}");
    ensure!(norm_type > 0.0, Value, "clip_grad_norm", "`norm_type` must be more than 0, but is {norm_type}");
    let parameters: Vec<Tensor> = by_parameter(gradients).into_iter().filter(|gradient| gradient.numel() > 0).collect();
    let Some(dtype) = parameters.iter().map(|gradient| gradient.dtype().accumulator()).reduce(DType::promote) else {
        return zeros(());
    };
    let total = shrunken_norm(&parameters.iter().map(stored_values).collect::<Vec<_>>(), norm_type);
    scale(gradients, &((max_norm * SHRINK) / (&total + 1e-6 * SHRINK)).clamp_max(1));
    (total / SHRINK).to(dtype)
}

/// The joint norm times [`SHRINK`], in `f64`.
#[track_caller]
fn shrunken_norm(tensors: &[Tensor], order: f64) -> Tensor {
    if order == 2.0
        && let Some(norm) = norm_at_once(tensors)
    {
        return norm * SHRINK;
    }
    let norms = tensors.iter().map(|tensor| norm_times(tensor, order, SHRINK).to(tensors[0].device()));
    stack(norms, 0).norm_with(NormOptions::new().ord(order))
}

/// Multiplies by a factor in `f64`, which may be too small for the gradients' dtype to hold.
#[track_caller]
fn scale(gradients: &mut impl Tree, factor: &Tensor) {
    const TINY: f64 = SHRINK * SHRINK;
    let steps = LazyCell::new(|| {
        if is_seen_within(factor, TINY..=1.0) {
            return vec![factor.clone()];
        }
        let first = factor.ones_like().masked_fill(&factor.lt(TINY), TINY);
        vec![factor / &first, first]
    });
    update_unnamed(gradients, &mut |leaf, gradient| {
        if leaf.is_trained() && !scale_at_once(gradient, factor) {
            let mut scaled = gradient.to(gradient.dtype().accumulator());
            for step in &*steps {
                scaled *= step.to(gradient.device());
            }
            *gradient = scaled.to(gradient.dtype());
        }
    });
}

/// Clamps each element of the gradients to within `clip_value` of zero.
#[track_caller]
pub fn clip_grad_value(gradients: &mut impl Tree, clip_value: f64) {
    ensure!(clip_value >= 0.0, Value, "clip_grad_value", "`clip_value` must be at least 0, but is {clip_value}");
    gather_parts(gradients);
    update_unnamed(gradients, &mut |leaf, gradient| {
        if leaf.is_trained() {
            *gradient = map_stored_values(gradient, |values| values.clamp(-clip_value, clip_value));
        }
    });
}
