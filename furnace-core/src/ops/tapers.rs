//! The windows that taper the frames of a signal.

use std::f64::consts::TAU;

use crate::args::{Int, at_least};
use crate::{DType, Device, Tensor};

impl Device {
    /// Makes a Hann window. A `periodic` one, which spectra want, is a symmetric one of `len + 1` elements without the last.
    #[track_caller]
    pub fn hann_window(&self, len: impl Int, periodic: bool) -> Tensor {
        self.window("hann_window", len.to_i64(), periodic, &|t| 0.5 - 0.5 * (t * TAU).cos())
    }

    /// Makes a Hamming window, as [`hann_window`](Self::hann_window) does.
    #[track_caller]
    pub fn hamming_window(&self, len: impl Int, periodic: bool) -> Tensor {
        self.hamming_window_with(len, periodic, 0.54, 0.46)
    }

    /// Makes the window `alpha - beta * cos(2πt)`, where `t` runs from 0 to 1.
    #[track_caller]
    pub fn hamming_window_with(&self, len: impl Int, periodic: bool, alpha: f64, beta: f64) -> Tensor {
        self.window("hamming_window", len.to_i64(), periodic, &|t| alpha - beta * (t * TAU).cos())
    }

    /// Makes a Blackman window, as [`hann_window`](Self::hann_window) does.
    #[track_caller]
    pub fn blackman_window(&self, len: impl Int, periodic: bool) -> Tensor {
        let shape = |t: &Tensor| 0.42 - 0.5 * (t * TAU).cos() + 0.08 * (t * (2.0 * TAU)).cos();
        self.window("blackman_window", len.to_i64(), periodic, &shape)
    }

    /// Makes a triangular window, as [`hann_window`](Self::hann_window) does.
    #[track_caller]
    pub fn bartlett_window(&self, len: impl Int, periodic: bool) -> Tensor {
        self.window("bartlett_window", len.to_i64(), periodic, &|t| 1 - (t * 2 - 1).abs())
    }

    /// `shape` gives the window's height at positions from 0 to 1.
    #[track_caller]
    fn window(&self, name: &str, len: i64, periodic: bool, shape: &dyn Fn(&Tensor) -> Tensor) -> Tensor {
        let len = at_least(name, "length", 0, len);
        let wide = self.with_dtype(DType::F64);
        let heights = match len {
            0 | 1 => wide.ones([len]),
            _ => shape(&(wide.arange(0, len, 1) / if periodic { len } else { len - 1 })),
        };
        self.as_own_floats(name, &heights)
    }
}
