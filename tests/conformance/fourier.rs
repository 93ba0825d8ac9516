//! The family fft.

use furnace::StftOptions;
use furnace::fft::{FftNorm, FftOptions};
use furnace::prelude::*;

use crate::arguments::Arguments;
use crate::tensors::pad_mode;

pub fn run(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    let device = || default_device().with_dtype(a.dtype("dtype"));
    let dims = || a.maybe("dims", Arguments::ints);
    Some(vec![match op {
        "fft.fftshift" => dims().map_or_else(|| fft::fftshift(x()), |dims| fft::fftshift_dim(x(), dims)),
        "fft.ifftshift" => dims().map_or_else(|| fft::ifftshift(x()), |dims| fft::ifftshift_dim(x(), dims)),
        "fft.fftfreq" => device().fftfreq(a.int("n"), a.float("d")),
        "fft.rfftfreq" => device().rfftfreq(a.int("n"), a.float("d")),
        "hann_window" => device().hann_window(a.int("window_length"), a.flag("periodic")),
        "blackman_window" => device().blackman_window(a.int("window_length"), a.flag("periodic")),
        "hamming_window" => {
            device().hamming_window_with(a.int("window_length"), a.flag("periodic"), a.float("alpha"), a.float("beta"))
        }
        "stft" => {
            let mode = if a.text("pad_mode") == "constant" { PadMode::Zeros } else { pad_mode(a.text("pad_mode")) };
            x().stft_with(a.int("n_fft"), framing(a).pad_mode(mode))
        }
        "istft" => {
            let options = a.maybe("length", Arguments::int).into_iter().fold(framing(a), StftOptions::length);
            x().istft_with(a.int("n_fft"), options.return_complex(a.flag("return_complex")))
        }
        _ => transform(op.strip_prefix("fft.")?)?(x(), options(a)),
    }])
}

fn transform(name: &str) -> Option<fn(&Tensor, FftOptions) -> Tensor> {
    Some(match name {
        "fft" => fft::fft_with,
        "ifft" => fft::ifft_with,
        "rfft" => fft::rfft_with,
        "irfft" => fft::irfft_with,
        "fft2" => fft::fft2_with,
        "ifft2" => fft::ifft2_with,
        "rfft2" => fft::rfft2_with,
        "irfft2" => fft::irfft2_with,
        "fftn" => fft::fftn_with,
        "ifftn" => fft::ifftn_with,
        "rfftn" => fft::rfftn_with,
        "irfftn" => fft::irfftn_with,
        _ => return None,
    })
}

fn options(a: &Arguments) -> FftOptions {
    let options = FftOptions::new().norm(match a.text("norm") {
        "ortho" => FftNorm::Ortho,
        "forward" => FftNorm::Forward,
        _ => FftNorm::Backward,
    });
    if a.json.get("dim").is_some() {
        return a.maybe("n", Arguments::int).into_iter().fold(options.dims(a.int("dim")), FftOptions::sizes);
    }
    let options = a.maybe("dims", Arguments::ints).into_iter().fold(options, FftOptions::dims);
    a.maybe("s", Arguments::ints).into_iter().fold(options, FftOptions::sizes)
}

fn framing(a: &Arguments) -> StftOptions {
    let options = StftOptions::new().hop_length(a.int("hop_length")).win_length(a.int("win_length"));
    let options = options.center(a.flag("center")).normalized(a.flag("normalized")).onesided(a.flag("onesided"));
    a.maybe_tensor("window").into_iter().fold(options, StftOptions::window)
}
