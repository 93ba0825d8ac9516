//! Fourier transforms against their defining sum, by the CPU's kernel and by the definition that other devices run.

use std::f64::consts::TAU;

use furnace::backend::{Backend, Call, Outcome};
use furnace::fft::FftOptions;
use furnace::prelude::*;
use furnace::{StftOptions, hann_window, polar};

use crate::complex::{assert_same, randn128};
use crate::support::{assert_fails, randn64};

/// It asks for no kernel that a backend has to ask for, as one that was written without them in mind.
struct Plain;

impl Backend for Plain {
    fn name(&self) -> &str {
        "plain"
    }

    fn run(&self, call: &mut Call<'_>) -> furnace::Result<Outcome> {
        assert_ne!(call.op().name(), "Fourier");
        cpu().backend().run(call)
    }
}

fn by_sum(x: &Tensor) -> Tensor {
    let (len, k) = (x.size(-1), arange(0, x.size(-1), 1));
    let angles = (k.outer(&k) % len).to(DType::F64) * (-TAU / len as f64);
    x.matmul(&polar(&angles.ones_like(), &angles))
}

#[test]
fn every_length_gives_the_defining_sum() {
    manual_seed(0);
    let plain = Device::new(Plain);
    // Small, several factors, a prime, twice a prime; and enough rows for several threads.
    for (rows, len) in [(2, 1), (2, 2), (3, 7), (2, 360), (1, 211), (2, 134), (200, 128)] {
        let (z, x) = (randn128([rows, len]), randn64([len, rows]).t());
        let (spectrum, half) = (by_sum(&z), by_sum(&x).i((.., ..len / 2 + 1)));
        for device in [default_device(), plain] {
            let there = |f: &dyn Fn(&Tensor) -> Tensor, x: &Tensor| f(&x.to(device)).to(default_device());
            assert_same(&there(&fft::fft, &z), &spectrum, 1e-13);
            assert_same(&there(&fft::ifft, &spectrum), &z, 1e-13);
            assert_same(&there(&fft::rfft, &x), &half, 1e-13);
            assert_same(&there(&|half| fft::irfft_with(half, FftOptions::new().sizes(len)), &half), &x, 1e-13);
            assert_same(&there(&fft::fft, &z.to(DType::C64)), &spectrum, 1e-6);
        }
    }
}

#[test]
fn spectra_of_frames_give_the_signal_back() {
    manual_seed(1);
    let window = hann_window(48, true).to(DType::F64);
    let (signals, options) = (randn64([2, 3, 500]), StftOptions::new().window(&window).hop_length(12));
    let spectra = signals.stft_with(64, options.clone());
    assert_eq!(spectra.shape(), [2, 3, 33, 42]);
    assert_same(&spectra.istft_with(64, options.clone().length(500)), &signals, 1e-13);
    assert_fails(|| spectra.istft_with(64, options.hop_length(48)), "istft: the windows must overlap");
}
