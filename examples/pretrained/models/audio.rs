//! Sound: reading a WAV file, changing its rate, and the mel spectrogram that Whisper listens to.

use std::f64::consts::PI;
use std::path::Path;

use furnace::StftOptions;
use furnace::prelude::*;
use hound::{SampleFormat, WavReader};

use super::hub::problem;

/// The samples in a second that Whisper takes.
pub const RATE: usize = 16_000;
/// The samples from one frame of the spectrogram to the next.
pub const HOP: usize = 160;
const FRAME: usize = 400;
const RATES: std::ops::RangeInclusive<usize> = 1000..=768_000;

/// Gives a WAV file's sound as one channel at [`RATE`], between -1 and 1.
pub fn read_wav(path: &Path) -> furnace::Result<Tensor> {
    let name = path.display().to_string();
    let failed = |error| problem(&name, format!("cannot read it as a WAV file: {error}"));
    let mut reader = WavReader::open(path).map_err(failed)?;
    let (format, rate) = (reader.spec(), reader.spec().sample_rate as usize);
    if !RATES.contains(&rate) {
        return Err(problem(&name, format!("it has {rate} samples a second, which is outside {RATES:?}")));
    }
    let samples: hound::Result<Vec<f32>> = match format.sample_format {
        SampleFormat::Float => reader.samples().collect(),
        SampleFormat::Int => {
            let scale = 0.5f32.powi(i32::from(format.bits_per_sample) - 1);
            reader.samples::<i32>().map(|sample| Ok(sample? as f32 * scale)).collect()
        }
    };
    let sound = tensor(samples.map_err(failed)?).reshape((-1, format.channels)).mean_dim(1);
    if sound.numel() == 0 || !sound.isfinite().all().item_as::<bool>() {
        return Err(problem(&name, "it has no samples, or some that are not finite"));
    }
    Ok(if rate == RATE { sound } else { resample(&sound, rate) })
}

/// Changes the rate to [`RATE`] with a windowed sinc, which first removes the frequencies that the lower rate cannot hold.
pub fn resample(sound: &Tensor, rate: usize) -> Tensor {
    const ZERO_CROSSINGS: f64 = 32.0;
    // As a share of the highest frequency of the old rate. It is a little low, so that the filter has closed in time.
    let cutoff = 0.95 * (RATE as f64 / rate as f64).min(1.0);
    let reach = (ZERO_CROSSINGS / cutoff).ceil() as usize;

    // Each second has its new samples at the same places among the old ones, so one table of weights serves them all.
    let places = default_device().with_dtype(DType::F64).arange(0, RATE, 1).unsqueeze(1) * rate / RATE;
    let taps = places.floor() + arange(0, 2 * reach + 1, 1);
    let distances = &taps - reach - places;
    let window = (&distances * (PI / 2.0 / (reach + 1) as f64)).cos().square();
    let weights = ((distances * cutoff).sinc() * window * cutoff).to(sound.dtype());
    let taps = taps.to(DType::I64);

    let seconds = sound.pad([reach, reach + rate - 1], 0).unfold(0, rate + 2 * reach, rate).unbind(0);
    let resampled = cat(seconds.iter().map(|second| (second.i(&taps) * &weights).sum_dim(1)), 0);
    resampled.narrow(0, 0, (sound.numel() * RATE).div_ceil(rate))
}

/// Triangles `[bands, frequencies]` of equal area, evenly spaced on Slaney's mel scale: linear to 1 kHz, and logarithmic above.
fn mel_filters(bands: usize) -> Tensor {
    let (doubles, log_step) = (default_device().with_dtype(DType::F64), 6.4f64.ln() / 27.0);
    let mels = doubles.linspace(0.0, 15.0 + (RATE as f64 / 2000.0).ln() / log_step, bands + 2);
    let corners = where_(&mels.lt(15), &mels * (200.0 / 3.0), ((&mels - 15) * log_step).exp() * 1000).unsqueeze(1);
    let [low, peak, high] = [0, 1, 2].map(|corner| corners.narrow(0, corner, bands));
    let hertz = doubles.linspace(0, RATE / 2, FRAME / 2 + 1);
    let triangles = ((&hertz - &low) / (&peak - &low)).minimum((&high - &hertz) / (&high - &peak)).relu();
    triangles * 2 / (high - low)
}

/// Gives `[bands, frames]`: the logarithm of each band's power, over a range of 80 decibels, scaled to about -1 to 1.
pub fn log_mel(sound: &Tensor, bands: usize) -> Tensor {
    let options = StftOptions::new().hop_length(HOP).window(&sound.like().hann_window(FRAME, true));
    let power = sound.stft_with(FRAME, options).i((.., ..-1)).abs().square();
    let level = mel_filters(bands).to(power.dtype()).matmul(&power).clamp_min(1e-10).log10();
    (level.maximum(level.max() - 8) + 4) / 4
}

/// Cuts a sound into pieces of at most `span` samples. Each ends at the quietest moment of its last fifth, so that no word is cut.
pub fn pieces(sound: &Tensor, span: usize) -> Vec<Tensor> {
    const FRAME: usize = RATE / 20;
    let (mut pieces, mut rest) = (Vec::new(), sound.clone());
    while rest.numel() > span {
        let frames = (span / 5 / FRAME).max(1);
        let searched = span.saturating_sub(frames * FRAME);
        let loudness = rest.i(searched..span).reshape((frames, -1)).square().sum_dim(1);
        let end = span.min(searched + loudness.argmin().item_as::<usize>() * FRAME + FRAME / 2);
        pieces.push(rest.i(..end));
        rest = rest.i(end..);
    }
    pieces.push(rest);
    pieces
}
