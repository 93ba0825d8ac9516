//! Initial weights, as `torch.nn.init` draws them. Each function makes a new tensor, on the default device.
//!
//! A shape is `[outputs, inputs, ..kernel]`.
//!
//! ```
//! use furnace::prelude::*;
//!
//! let mut layer = nn::Linear::new(16, 4);
//! layer.weight = nn::init::orthogonal(layer.weight.shape(), 1.0);
//! assert!((layer.weight.matmul(&layer.weight.t()) - eye(4)).abs().max().item() < 1e-6);
//! ```

use std::f64::consts::SQRT_2;
use std::ops::RangeInclusive;

use furnace_core::internal::arguments::{options, sizes};
use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Ints, Tensor, linalg, where_};
use furnace_device::{cpu, default_device};

use super::parameter::{normal, uniform};

options! {
    /// Options of [`kaiming_uniform_with`] and [`kaiming_normal_with`].
    KaimingOptions {
        /// The factor of the spread. The default, `sqrt(2)`, suits ReLU; a leaky one needs `sqrt(2 / (1 + slope²))`.
        gain: f64 = SQRT_2, |gain: f64| gain;
        /// Whether to keep the variance of gradients, instead of that of activations. The default is `false`.
        fan_out: bool = false, |fan_out: bool| fan_out;
    }
}

/// A weight's shape, and the number of connections into and out of one unit.
struct Fans {
    shape: Vec<usize>,
    fan_in: f64,
    fan_out: f64,
}

impl Fans {
    #[track_caller]
    fn of(operation: &str, shape: impl Ints) -> Fans {
        let shape = sizes(operation, shape).to_vec();
        ensure!(shape.len() >= 2, Shape, operation, "needs at least 2 dimensions, but got {shape:?}");
        let taps: f64 = shape[2..].iter().map(|&size| size as f64).product();
        Fans { fan_in: shape[1] as f64 * taps, fan_out: shape[0] as f64 * taps, shape }
    }

    fn xavier_std(&self, gain: f64) -> f64 {
        gain * (2.0 / (self.fan_in + self.fan_out)).sqrt()
    }

    fn kaiming_std(&self, options: &KaimingOptions) -> f64 {
        options.gain / if options.fan_out { self.fan_out } else { self.fan_in }.sqrt()
    }

    #[track_caller]
    fn uniform(&self, std: f64) -> Tensor {
        uniform(&self.shape, 3f64.sqrt() * std)
    }
}

/// Draws uniformly, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`.
#[track_caller]
pub fn xavier_uniform(shape: impl Ints, gain: f64) -> Tensor {
    let fans = Fans::of("xavier_uniform", shape);
    fans.uniform(fans.xavier_std(gain))
}

/// Draws normally, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`.
#[track_caller]
pub fn xavier_normal(shape: impl Ints, gain: f64) -> Tensor {
    let fans = Fans::of("xavier_normal", shape);
    normal(&fans.shape, fans.xavier_std(gain))
}

/// Draws uniformly, with a standard deviation of `sqrt(2 / fan_in)`.
#[track_caller]
pub fn kaiming_uniform(shape: impl Ints) -> Tensor {
    kaiming_uniform_with(shape, KaimingOptions::new())
}

/// [`kaiming_uniform`] with options.
#[track_caller]
pub fn kaiming_uniform_with(shape: impl Ints, options: KaimingOptions) -> Tensor {
    let fans = Fans::of("kaiming_uniform", shape);
    fans.uniform(fans.kaiming_std(&options))
}

/// Draws normally, with a standard deviation of `sqrt(2 / fan_in)`.
#[track_caller]
pub fn kaiming_normal(shape: impl Ints) -> Tensor {
    kaiming_normal_with(shape, KaimingOptions::new())
}

/// [`kaiming_normal`] with options.
#[track_caller]
pub fn kaiming_normal_with(shape: impl Ints, options: KaimingOptions) -> Tensor {
    let fans = Fans::of("kaiming_normal", shape);
    normal(&fans.shape, fans.kaiming_std(&options))
}

/// Draws from a normal distribution that is cut off outside `bounds`. As in PyTorch, those are values, not multiples of `std`.
#[track_caller]
pub fn trunc_normal(shape: impl Ints, mean: f64, std: f64, bounds: RangeInclusive<f64>) -> Tensor {
    let (name, (low, high)) = ("trunc_normal", bounds.into_inner());
    ensure!(
        std > 0.0 && low < high,
        Value,
        name,
        "needs a positive deviation and a range, but got {std} and {low}..={high}"
    );
    // Probabilities have their digits in the lower tail, so bounds in the upper one are mirrored.
    let scale = if low > mean { -std } else { std };
    let doubles = cpu().with_dtype(DType::F64);
    let masses = doubles.tensor([low, high].map(|bound| (bound - mean) / scale)).ndtr();
    ensure!(masses.max().item() > 0.0, Value, name, "{low}..={high} is too far from the mean {mean} to draw from");
    let shares = masses.i(0).lerp(masses.i(1), doubles.rand(sizes(name, shape).as_slice()));
    let draws = shares.clamp(f64::MIN_POSITIVE, 1.0 - f64::EPSILON / 2.0).ndtri() * scale + mean;
    as_weight(&draws.clamp(low, high))
}

/// Draws `gain` times a matrix with orthonormal rows or columns, whichever are fewer. Later dimensions count as one.
#[track_caller]
pub fn orthogonal(shape: impl Ints, gain: f64) -> Tensor {
    let Fans { shape, fan_in, .. } = Fans::of("orthogonal", shape);
    let (rows, columns) = (shape[0], fan_in as usize);
    let (q, r) = linalg::qr(&cpu().with_dtype(DType::F64).randn([rows.max(columns), rows.min(columns)]));
    // Without these signs, the matrix would not be uniform among the orthogonal ones.
    let q = where_(&r.diagonal(0, 0, 1).lt(0), -&q, &q) * gain;
    let weight = if rows < columns { q.t() } else { q }.contiguous().reshape(shape);
    as_weight(&weight)
}

/// Values that were computed in `f64`, in the default dtype and on the default device.
#[track_caller]
fn as_weight(weight: &Tensor) -> Tensor {
    weight.to(default_device().dtype().unwrap_or(furnace_core::default_dtype())).to(default_device())
}
