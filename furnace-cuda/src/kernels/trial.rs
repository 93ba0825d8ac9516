//! A fast path is not trusted until it has agreed with the plain one on a tiny input, on this kind of GPU.
//!
//! Tensor cores and NVIDIA's libraries behave differently from one GPU and version to the next, and few of those can be
//! tested in advance. The verdict is kept beside the compiled kernels.

use std::cell::Cell;

use furnace_core::{DType, ErrorKind, Result, Scalar, bf16, f16};

use super::map::contiguous;
use crate::disk_cache::DiskCache;
use crate::driver::{device_error, nvrtc};
use crate::queue::Queue;
use crate::view::{View, bits_of};
use crate::{lock, record};

/// The verdict on a path that works. Any other says what went wrong.
const PASSED: &str = "passed";

/// Whether the path that `subject` names may be used. `compare` runs only if there is no verdict yet, and `version` gives
/// what the verdict depends on besides the GPU, the driver and NVRTC.
pub(super) fn passes(
    queue: &Queue,
    subject: String,
    version: impl FnOnce() -> String,
    compare: impl FnOnce(&Trial) -> Result<()>,
) -> Result<bool> {
    let (gpu, cache) = (queue.gpu, DiskCache::shared());
    if gpu.settings.plain {
        return Ok(false);
    }
    if let Some(&passed) = lock(&gpu.verdicts).get(&subject) {
        return Ok(passed);
    }
    let (model, nvrtc, furnace) = (&gpu.context.model, nvrtc::version()?, env!("CARGO_PKG_VERSION"));
    let key = format!("// Trial of {subject} on {model}, NVRTC {nvrtc:?}, Furnace {furnace}\n{}", version());
    let verdict = match cache.and_then(|cache| cache.read(&key)) {
        Some(verdict) => String::from_utf8_lossy(&verdict).into_owned(),
        // Nothing runs during a capture. A function is always run before it is captured, so this is rare.
        None if record::is_recording() => return Ok(false),
        None => {
            let verdict = hold(queue, compare)?;
            cache.inspect(|cache| cache.write(&key, verdict.as_bytes()));
            verdict
        }
    };
    let is_new = lock(&gpu.verdicts).insert(subject.clone(), verdict == PASSED).is_none();
    if is_new && verdict != PASSED {
        eprintln!(
            "furnace: warning: {subject} failed its trial on {model}, so a slower way is used. {verdict}. \
             To try again, empty the folder of compiled kernels."
        );
    }
    Ok(verdict == PASSED)
}

fn hold(queue: &Queue, compare: impl FnOnce(&Trial) -> Result<()>) -> Result<String> {
    // A failure of earlier work must not be blamed on the trial.
    queue.current.wait(queue.stream)?;
    match compare(&Trial { queue, state: Cell::new(1) }) {
        Ok(()) => Ok(PASSED.to_owned()),
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(error),
        Err(error) => Ok(error.to_string()),
    }
}

/// Makes the inputs of a comparison, and judges its results.
pub(super) struct Trial<'a> {
    pub(super) queue: &'a Queue,
    /// A generator of its own leaves the user's random numbers as they would have been.
    state: Cell<u32>,
}

impl Trial<'_> {
    /// Contiguous numbers between -1 and 1.
    pub(super) fn random(&self, dtype: DType, shape: &[usize]) -> Result<View> {
        self.filled(dtype, shape, |bits| Scalar::Float(f64::from(bits as i32) / f64::from(i32::MAX)))
    }

    /// Contiguous numbers of 32 bits, in `i64`.
    pub(super) fn seeds(&self, shape: &[usize]) -> Result<View> {
        self.filled(DType::I64, shape, |bits| Scalar::Int(bits.into()))
    }

    fn filled(&self, dtype: DType, shape: &[usize], number: impl Fn(u32) -> Scalar) -> Result<View> {
        let (view, mut bytes) = (self.queue.scratch(dtype, shape)?, Vec::new());
        for _ in 0..view.numel() {
            self.state.set(self.state.get().wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
            bytes.extend(&bits_of(number(self.state.get()), dtype).to_le_bytes()[..dtype.size()]);
        }
        self.queue.gpu.upload(view.address(), &bytes).map(|()| view)
    }

    pub(super) fn expect_alike(&self, found: &[View], expected: &[View]) -> Result<()> {
        found.iter().zip(expected).try_for_each(|(found, expected)| self.expect_values(found, self.read(expected)?))
    }

    /// Fails unless a result differs by no more than rounding explains.
    pub(super) fn expect_values(&self, found: &View, expected: Vec<f64>) -> Result<()> {
        let precision = match found.dtype {
            DType::BF16 => 3e-2,
            DType::F16 => 4e-3,
            _ => 5e-5,
        };
        let tolerance = precision * expected.iter().fold(0.0, |most, value| value.abs().max(most));
        let is_close = |(found, expected): &(f64, f64)| (found - expected).abs() <= tolerance;
        match self.read(found)?.into_iter().zip(expected).find(|pair| !is_close(pair)) {
            Some((found, expected)) => Err(device_error(format_args!("it gave {found} where {expected} is right"))),
            None => Ok(()),
        }
    }

    /// The elements of floats of 16 or 32 bits, in row-major order.
    pub(super) fn read(&self, view: &View) -> Result<Vec<f64>> {
        let (view, mut bytes) = (contiguous(self.queue, view, view.dtype)?, vec![0; view.numel() * view.dtype.size()]);
        self.queue.current.download(self.queue.stream, &mut bytes, view.address())?;
        Ok(match view.dtype {
            DType::BF16 => bytes.as_chunks().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).into()).collect(),
            DType::F16 => bytes.as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes).into()).collect(),
            _ => bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect(),
        })
    }
}
