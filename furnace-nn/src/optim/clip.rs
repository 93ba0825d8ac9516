//! Limiting gradients.

use furnace_core::internal::{ensure, inspect, map_stored_values, options, stored_values, update_unnamed};
use furnace_core::{DType, NormOptions, Tensor, Tree, stack};
use furnace_device::zeros;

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
    let norm = |x: &Tensor| x.to(x.dtype().accumulator()).norm_with(NormOptions::new().ord(norm_type));
    let mut norms: Vec<Tensor> = Vec::new();
    inspect(gradients, &mut |leaf, gradient| {
        if leaf.is_trained() && gradient.numel() > 0 {
            norms.push(norm(&stored_values(gradient)).to(norms.first().unwrap_or(gradient).device()));
        }
    });
    if norms.is_empty() {
        return zeros(());
    }
    // In `f64`, the factor is right even if the joint norm does not fit the gradients' dtype.
    let norms = stack(norms, 0);
    let total = norm(&norms.to(DType::F64));
    let factor = (max_norm / (&total + 1e-6)).clamp_max(1).to(norms.dtype());
    update_unnamed(gradients, &mut |leaf, gradient| {
        if leaf.is_trained() {
            let dtype = gradient.dtype();
            *gradient = (gradient.to(dtype.accumulator()) * factor.to(gradient.device())).to(dtype);
        }
    });
    total.to(norms.dtype())
}

/// Clamps each element of the gradients to within `clip_value` of zero.
#[track_caller]
pub fn clip_grad_value(gradients: &mut impl Tree, clip_value: f64) {
    ensure!(clip_value >= 0.0, Value, "clip_grad_value", "`clip_value` must be at least 0, but is {clip_value}");
    update_unnamed(gradients, &mut |leaf, gradient| {
        if leaf.is_trained() {
            *gradient = map_stored_values(gradient, |values| values.clamp(-clip_value, clip_value));
        }
    });
}
