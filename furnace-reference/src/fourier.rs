//! Fourier transforms, by `rustfft` and `realfft`. Each thread takes whole rows.

use std::any::Any;
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use furnace_core::Result;
use furnace_core::backend::{Call, Fourier, FourierKind};
use lru::LruCache;
use num_complex::Complex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftNum, FftPlanner};

use crate::parallel;
use crate::simd::Real;
use crate::view::{Scratch, widened, with_real};

const KEPT_PLANS: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// About how many elements are worth handing to another thread.
const TASK_ELEMENTS: usize = 8192;

pub(crate) fn fourier(op: &Fourier, call: &mut Call) -> Result<()> {
    with_real!(call.tensor(0).dtype(), run(op, call))
}

fn run<T: Real + FftNum>(op: &Fourier, call: &mut Call) -> Result<()> {
    let plan = Plan::<T>::cached(op);
    let (real, imag) = (widened(call.tensor(0))?, widened(call.tensor(call.input_count() - 1))?);
    let (input_len, output_len) = match plan.transform {
        Transform::Complex(_) => (op.len, op.len),
        Transform::FromReal(_) => (op.len, op.len / 2 + 1),
        Transform::ToReal(_) => (op.len / 2 + 1, op.len),
    };
    let (first, second): (&mut [T], &mut [T]) = match call.output_count() {
        1 => (call.outputs::<1>().map(|output| output.into_slice()).into_iter().next().unwrap_or_default(), &mut []),
        _ => call.outputs::<2>().map(|output| output.into_slice()).into(),
    };
    let rows = TASK_ELEMENTS.div_ceil(op.len);
    let inputs = real.get::<T>().chunks(rows * input_len).zip(imag.get::<T>().chunks(rows * input_len));
    let seconds = second.chunks_mut(rows * output_len).chain(std::iter::repeat_with(Default::default));
    let tasks = inputs.zip(first.chunks_mut(rows * output_len).zip(seconds));
    parallel::try_for_each_item(tasks, |((real, imag), (first, second))| {
        let mut memory = Scratch::of::<Complex<T>>(op.len + plan.scratch_len)?;
        let (buffer, scratch) = memory.get_mut::<Complex<T>>().split_at_mut(op.len);
        let mut seconds = second.chunks_mut(output_len);
        for ((real, imag), first) in
            real.chunks(input_len).zip(imag.chunks(input_len)).zip(first.chunks_mut(output_len))
        {
            let row = Row { input: [real, imag], output: [first, seconds.next().unwrap_or_default()] };
            plan.transform.run(row, T::of(op.scale), buffer, scratch);
        }
        Ok(())
    })
}

/// The real and the imaginary parts of one signal and its transform. Of a real one, only the first counts.
struct Row<'a, T> {
    input: [&'a [T]; 2],
    output: [&'a mut [T]; 2],
}

impl<T: Real + FftNum> Row<'_, T> {
    fn load(&self, buffer: &mut [Complex<T>]) {
        for (element, (&re, &im)) in buffer.iter_mut().zip(self.input[0].iter().zip(self.input[1])) {
            *element = Complex { re, im };
        }
    }

    fn store(self, buffer: &[Complex<T>], scale: T) {
        let [real, imag] = self.output;
        for (element, (re, im)) in buffer.iter().zip(real.iter_mut().zip(imag)) {
            (*re, *im) = (element.re * scale, element.im * scale);
        }
    }
}

enum Transform<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

impl<T: Real + FftNum> Transform<T> {
    fn run(&self, row: Row<T>, scale: T, buffer: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        let len = buffer.len();
        match self {
            Transform::Complex(transform) => {
                row.load(buffer);
                transform.process_with_scratch(buffer, scratch);
                row.store(buffer, scale);
            }
            Transform::FromReal(transform) => {
                // The transform overwrites its input, so it gets a copy.
                let (copy, scratch) = scratch.split_at_mut(len.div_ceil(2));
                let (signal, spectrum) = (&mut bytemuck::cast_slice_mut(copy)[..len], &mut buffer[..len / 2 + 1]);
                signal.copy_from_slice(row.input[0]);
                transform.process_with_scratch(signal, spectrum, scratch).expect("the lengths fit");
                row.store(spectrum, scale);
            }
            Transform::ToReal(transform) => {
                let spectrum = &mut buffer[..len / 2 + 1];
                row.load(spectrum);
                spectrum[0].im = T::zero();
                if len.is_multiple_of(2) {
                    spectrum[len / 2].im = T::zero();
                }
                let [signal, _] = row.output;
                transform
                    .process_with_scratch(spectrum, signal, scratch)
                    .expect("the lengths fit, and the ends are real");
                signal.iter_mut().for_each(|sample| *sample *= scale);
            }
        }
    }
}

struct Plan<T> {
    transform: Transform<T>,
    scratch_len: usize,
}

impl<T: Real + FftNum> Plan<T> {
    fn cached(op: &Fourier) -> Arc<Plan<T>> {
        type Plans = LruCache<(FourierKind, usize, bool), Arc<dyn Any + Send + Sync>>;
        static PLANS: LazyLock<Mutex<Plans>> = LazyLock::new(|| Mutex::new(LruCache::new(KEPT_PLANS)));
        let mut plans = PLANS.lock().unwrap_or_else(PoisonError::into_inner);
        let plan = plans.get_or_insert((op.kind, op.len, T::IS_DOUBLE), || Arc::new(Plan::<T>::new(op.kind, op.len)));
        plan.clone().downcast().expect("the key has the plan's type")
    }

    /// A planner keeps all that it has planned, so each plan has one of its own.
    fn new(kind: FourierKind, len: usize) -> Plan<T> {
        let transform = match kind {
            FourierKind::Forward => Transform::Complex(FftPlanner::new().plan_fft_forward(len)),
            FourierKind::Inverse => Transform::Complex(FftPlanner::new().plan_fft_inverse(len)),
            FourierKind::FromReal => Transform::FromReal(RealFftPlanner::new().plan_fft_forward(len)),
            _ => Transform::ToReal(RealFftPlanner::new().plan_fft_inverse(len)),
        };
        let scratch_len = match &transform {
            Transform::Complex(transform) => transform.get_inplace_scratch_len(),
            Transform::FromReal(transform) => len.div_ceil(2) + transform.get_scratch_len(),
            Transform::ToReal(transform) => transform.get_scratch_len(),
        };
        Plan { transform, scratch_len }
    }
}
