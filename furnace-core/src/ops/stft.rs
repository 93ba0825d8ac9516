//! The short-time Fourier transform, and its inverse.

use super::fft::{self, FftNorm, FftOptions};
use crate::args::{Int, at_least, options};
use crate::dispatch::Arg;
use crate::error::ensure;
use crate::layout::Span;
use crate::primitives::view::{View, Write};
use crate::{PadMode, Tensor};

/// `istft` cannot restore a sample where the squares of the windows over it add up to less.
const LEAST_OVERLAP: f64 = 1e-11;

options! {
    /// Options of [`Tensor::stft_with`] and [`Tensor::istft_with`].
    StftOptions {
        /// The step from one frame to the next. The default is a quarter of `n_fft`.
        hop_length: Option<i64> = None, |length: impl Int| Some(length.to_i64());
        /// The window's length, at most `n_fft`. A shorter one lies in the middle of its frame. The default is the length of
        /// the given window, or `n_fft`.
        win_length: Option<i64> = None, |length: impl Int| Some(length.to_i64());
        /// What each frame is multiplied by. The default is ones.
        window: Option<Tensor> = None, |window: &Tensor| Some(window.clone());
        /// Whether the signal is padded, so that frame `t` is centred on sample `t * hop_length`. The default is `true`.
        center: bool = true, |center: bool| center;
        /// How `stft` pads it. The default is [`PadMode::Reflect`].
        pad_mode: PadMode = PadMode::Reflect, |mode: PadMode| mode;
        /// Whether the spectra are divided by `√n_fft`. The default is `false`.
        normalized: bool = false, |normalized: bool| normalized;
        /// Whether the spectra have only the frequencies that are not negative. By default they do if the signal is real,
        /// and `istft` tells by their size.
        onesided: Option<bool> = None, |onesided: bool| Some(onesided);
        /// The length to which `istft` cuts or pads the signal. The default is what the frames cover.
        length: Option<i64> = None, |length: impl Int| Some(length.to_i64());
        /// Whether `istft` gives a complex signal. The default is `false`.
        return_complex: bool = false, |complex: bool| complex;
    }
}

/// How a signal is cut into frames.
struct Framing {
    len: usize,
    hop: usize,
    win_length: usize,
    /// As long as a frame.
    window: Tensor,
    transform: FftOptions,
}

impl Framing {
    #[track_caller]
    fn new(name: &str, x: &Tensor, n_fft: i64, options: &StftOptions) -> Framing {
        let len = at_least(name, "n_fft", 1, n_fft);
        let hop = at_least(name, "hop length", 1, options.hop_length.unwrap_or(n_fft / 4));
        let given_length = options.window.as_ref().map(|window| window.numel() as i64);
        let win_length = at_least(name, "window's length", 1, options.win_length.or(given_length).unwrap_or(n_fft));
        ensure!(
            win_length <= len,
            Value,
            name,
            "a window of {win_length} does not fit a frame of {len}; raise `n_fft`"
        );
        let window = match &options.window {
            Some(window) => window.expect_shape(name, "window", &[win_length]).widened(),
            None => x.real().like().ones([win_length]),
        };
        let before = (len - win_length) / 2;
        let transform =
            FftOptions::new().sizes(len).norm(if options.normalized { FftNorm::Ortho } else { FftNorm::Backward });
        Framing { len, hop, win_length, window: window.pad([before, len - win_length - before], 0), transform }
    }

    /// Adds frames `[.., count, len]` up where they overlap.
    #[track_caller]
    fn overlapped(&self, frames: &Tensor) -> Tensor {
        let dim = frames.ndim() - 2;
        let covered = (frames.shape()[dim] - 1) * self.hop + self.len;
        let shape = frames.shape()[..dim].iter().copied().chain([covered]).collect();
        let view = View::Unfold { dim, size: self.len, step: self.hop };
        Write { view, shape, add: true }.apply(Arg::Kept(&Tensor::number(0)), frames)
    }
}

impl Tensor {
    /// Computes the spectra of overlapping frames of `n_fft` samples: `[.., samples]` gives a complex `[.., frequencies, frames]`.
    #[track_caller]
    pub fn stft(&self, n_fft: impl Int) -> Tensor {
        self.stft_with(n_fft, StftOptions::new())
    }

    /// [`stft`](Self::stft) with options.
    ///
    /// ```
    /// use furnace::{StftOptions, hann_window, randn};
    ///
    /// let (signal, options) = (randn([1000]), StftOptions::new().window(&hann_window(64, true)));
    /// let spectra = signal.stft_with(64, options.clone());
    /// assert_eq!(spectra.shape(), [33, 63]);
    /// assert!((spectra.istft_with(64, options.length(1000)) - signal).abs().max().item() < 1e-5);
    /// ```
    #[track_caller]
    pub fn stft_with(&self, n_fft: impl Int, options: StftOptions) -> Tensor {
        let mut signal = self.expect_rank("stft", 1.., "a dimension of samples").widened();
        let Framing { len, hop, window, transform, .. } = Framing::new("stft", &signal, n_fft.to_i64(), &options);
        if options.center {
            signal = signal.unsqueeze(-2).pad_with([len / 2, len / 2], options.pad_mode).squeeze(-2);
        }
        let samples = signal.size(-1);
        ensure!(
            samples >= len,
            Shape,
            "stft",
            "{samples} samples do not fill a frame of {len}; pad them, or lower `n_fft`"
        );
        let frames = signal.unfold(-1, len, hop) * window;
        let onesided = options.onesided.unwrap_or(!frames.is_complex());
        ensure!(!onesided || !frames.is_complex(), Value, "stft", "a complex signal or window needs `onesided(false)`");
        if onesided { fft::rfft_with(&frames, transform) } else { fft::fft_with(&frames, transform) }.t()
    }

    /// Undoes [`stft`](Self::stft).
    #[track_caller]
    pub fn istft(&self, n_fft: impl Int) -> Tensor {
        self.istft_with(n_fft, StftOptions::new())
    }

    /// Undoes [`stft_with`](Self::stft_with).
    ///
    /// # Panics
    /// If there is a sample at which all windows are 0.
    #[track_caller]
    pub fn istft_with(&self, n_fft: impl Int, options: StftOptions) -> Tensor {
        let name = "istft";
        let spectra = self.expect_rank(name, 2.., "[.., frequencies, frames]").t();
        ensure!(
            self.is_complex(),
            DType,
            name,
            "needs complex spectra, but got {}; use `.view_as_complex()`",
            self.dtype()
        );
        let framing = Framing::new(name, self, n_fft.to_i64(), &options);
        let Framing { len, hop, win_length, ref window, ref transform } = framing;
        ensure!(
            hop <= win_length,
            Value,
            name,
            "hops of {hop} leave gaps between windows of {win_length}; use a `hop_length` of at most {win_length}"
        );
        let (count, frequencies) = (spectra.size(-2), spectra.size(-1));
        let onesided = options.onesided.unwrap_or(frequencies != len);
        let expected = if onesided { len / 2 + 1 } else { len };
        let shape = self.shape();
        ensure!(
            frequencies == expected && count > 0,
            Shape,
            name,
            "needs frames of {expected} frequencies, but got {shape:?}"
        );
        let frames = if options.return_complex {
            ensure!(!onesided, Value, name, "a complex signal needs spectra that are not `onesided`");
            fft::ifft_with(&spectra, transform.clone())
        } else {
            ensure!(!window.is_complex(), DType, name, "a complex window needs `return_complex(true)`");
            fft::irfft_with(&spectra, transform.clone())
        };

        let weights = framing.overlapped(&window.square().broadcast(&[count, len]));
        let start = if options.center { len / 2 } else { 0 };
        let wanted = options.length.map_or(weights.numel() - 2 * start, |length| at_least(name, "length", 0, length));
        let kept = Span::new(start, wanted.min(weights.numel() - start));
        let weights = weights.sliced(0, kept);
        let mend = "the windows must overlap at every sample; use a shorter hop, or `center(true)`";
        weights.abs().ge(LEAST_OVERLAP).expect_all(name, mend);
        (framing.overlapped(&(frames * window)).sliced(self.ndim() - 2, kept) / weights).with_last_size(wanted)
    }
}
