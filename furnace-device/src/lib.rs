//! Furnace's devices, and the constructors that use the default one. Use them through the `furnace` crate.

use std::ops::Range;
use std::sync::OnceLock;

use furnace_core::internal::arguments::without_dtype;
use furnace_core::internal::context::{chosen_device, fori_loop_on, with_chosen_device};
use furnace_core::internal::errors::OrRaise;
use furnace_core::{
    Device, Element, Error, ErrorKind, Int, IntoTensor, Ints, LoopOptions, Point, Result, Scalar, Tensor, Tree,
};

/// The CPU.
///
/// # Panics
/// If `FURNACE_ISA` names an instruction set that is unknown, or that this processor lacks, or `FURNACE_NUM_THREADS` is not a
/// number.
#[inline]
#[track_caller]
pub fn cpu() -> Device {
    static CPU: OnceLock<Result<Device>> = OnceLock::new();
    CPU.get_or_init(|| furnace_reference::Cpu::new().map(Device::new)).clone().or_raise()
}

/// The NVIDIA GPU with this number. The first call for it loads the driver, NVRTC and cuBLAS.
///
/// ```
/// let device = furnace::cuda(0).unwrap_or(furnace::cpu());
/// assert_eq!(device.ones([3]).sum().item(), 3.0);
/// ```
///
/// # Errors
/// If there is no such GPU, a library is missing or mismatched, or the feature `cuda` is off. The error says what to install.
pub fn cuda(index: impl Int) -> Result<Device> {
    let index = furnace_core::internal::arguments::int(index);
    let negative =
        |_| Error::new(ErrorKind::Device, "cuda", format_args!("there is no device cuda:{index}; they count from 0"));
    gpus::open(usize::try_from(index).map_err(negative)?)
}

/// How many NVIDIA GPUs the driver sees: 0 without a driver, or without the feature `cuda`.
pub fn cuda_device_count() -> usize {
    gpus::count()
}

#[cfg(feature = "cuda")]
mod gpus {
    use std::collections::BTreeMap;
    use std::sync::{Mutex, PoisonError};

    use furnace_core::{Device, Result};
    pub(crate) use furnace_cuda::device_count as count;

    pub(crate) fn open(index: usize) -> Result<Device> {
        static OPEN: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&device) = open.get(&index) {
            return Ok(device);
        }
        let backend = furnace_cuda::Cuda::new(index, furnace_core::catch(crate::cpu)?)?;
        Ok(*open.entry(index).or_insert(Device::new(backend)))
    }
}

#[cfg(not(feature = "cuda"))]
mod gpus {
    use furnace_core::{Device, Error, ErrorKind, Result};

    pub(crate) fn count() -> usize {
        0
    }

    pub(crate) fn open(_: usize) -> Result<Device> {
        Err(Error::new(ErrorKind::Device, "cuda", "Furnace was built without its feature `cuda`; turn that on"))
    }
}

/// Finds a device by the name that it prints as.
fn by_name(name: &str) -> Result<Device> {
    match name.trim() {
        "" | "cpu" => furnace_core::catch(cpu),
        "cuda" => cuda(0),
        other => match other.strip_prefix("cuda:").map(str::parse::<usize>) {
            Some(Ok(index)) => cuda(index),
            _ => {
                let problem = format!("there is no device `{other}`; use `cpu`, `cuda` or `cuda:N`");
                Err(Error::new(ErrorKind::Device, "FURNACE_DEVICE", problem))
            }
        },
    }
}

/// The device of the constructors that name none: the one chosen by [`with_default_device`], or else by the environment
/// variable `FURNACE_DEVICE`, or else the CPU.
#[inline]
#[track_caller]
pub fn default_device() -> Device {
    static FROM_ENVIRONMENT: OnceLock<Result<Device>> = OnceLock::new();
    match chosen_device() {
        Some(device) => device,
        None => FROM_ENVIRONMENT
            .get_or_init(|| by_name(&std::env::var("FURNACE_DEVICE").unwrap_or_default()))
            .clone()
            .or_raise(),
    }
}

/// Runs `f` with `device` as this thread's default. If it has a dtype, the constructors give their floats that; integers and
/// bools stay as they are.
///
/// ```
/// use furnace::prelude::*;
///
/// let (x, labels) = with_default_device(&cpu().with_dtype(DType::F64), || (randn([2, 3]), tensor([0i64, 2])));
/// assert_eq!((x.dtype(), labels.dtype()), (DType::F64, DType::I64));
/// ```
pub fn with_default_device<R>(device: &Device, f: impl FnOnce() -> R) -> R {
    with_chosen_device(Some(*device), f)
}

/// Replaces the carry with `f(i, carry)` for each `i` of a range, as an `i64` tensor without dimensions.
///
/// It is a `scan` without rows. `i` is on the device of the carry's first tensor.
///
/// ```
/// use furnace::prelude::*;
///
/// let xs = tensor([1.0, 2.0, 3.0]);
/// assert_eq!(fori_loop(|i, sum| sum + xs.i(i), &tensor(0.0), 1..3), tensor(5.0));
/// ```
#[track_caller]
pub fn fori_loop<C: Tree>(f: impl Fn(&Tensor, &C) -> C, init: &impl Point<C>, range: Range<impl Int>) -> C {
    fori_loop_with(f, init, range, LoopOptions::new())
}

/// [`fori_loop`] with options.
#[track_caller]
pub fn fori_loop_with<C: Tree>(
    f: impl Fn(&Tensor, &C) -> C,
    init: &impl Point<C>,
    range: Range<impl Int>,
    options: LoopOptions,
) -> C {
    fori_loop_on(default_device, f, init, range, options)
}

/// The default device, with its dtype only if the result is to be floats.
#[inline]
#[track_caller]
fn default_for(floats: bool) -> Device {
    let device = default_device();
    if floats { device } else { without_dtype(&device) }
}

fn is_float(value: Scalar) -> bool {
    matches!(value, Scalar::Float(_))
}

macro_rules! on_default_device {
    ($(
        $(#[$attribute:meta])+
        $name:ident [$($generics:tt)*] ($($argument:ident: $type:ty),*) $(with $($number:ident),+)? => $floats:expr;
    )*) => {$(
        $(#[$attribute])+
        #[doc = concat!("\n\nThis is [`Device::", stringify!($name), "`] on the [`default_device`].")]
        #[inline]
        #[track_caller]
        pub fn $name<$($generics)*>($($argument: $type),*) -> Tensor {
            $($(let $number: Scalar = $number.into();)+)?
            default_for($floats).$name($($argument),*)
        }
    )*};
}
on_default_device! {
    /// Makes a tensor from an element, or from nested arrays, slices or `Vec`s, in the dtype of the elements.
    tensor [T: IntoTensor] (data: T) => T::Element::DTYPE.is_floating_point();
    /// Makes a tensor from elements in row-major order.
    from_slice [T: Element] (elements: &[T], shape: impl Ints) => T::DTYPE.is_floating_point();
    /// Makes a tensor by calling `f` with the index of each element.
    from_fn [T: Element] (shape: impl Ints, f: impl FnMut(&[usize]) -> T) => T::DTYPE.is_floating_point();
    /// Copies an `ndarray` array or view. Needs the feature `ndarray`.
    #[cfg(feature = "ndarray")]
    from_ndarray [T: Element] (array: &ndarray::ArrayBase<impl ndarray::Data<Elem = T>, impl ndarray::Dimension>)
        => T::DTYPE.is_floating_point();
    /// Makes `f32` zeros.
    zeros [] (shape: impl Ints) => true;
    /// Makes `f32` ones.
    ones [] (shape: impl Ints) => true;
    /// Makes a tensor with `value` everywhere: `f32` for a float, `i64` for an integer.
    full [] (shape: impl Ints, value: impl Into<Scalar>) with value => is_float(value);
    /// Makes the vector `start, start + step, ..` of the values before `end`.
    arange [] (start: impl Into<Scalar>, end: impl Into<Scalar>, step: impl Into<Scalar>) with start, end, step
        => [start, end, step].into_iter().any(is_float);
    /// Makes `steps` evenly spaced values from `start` to `end`, both included.
    linspace [] (start: impl Into<Scalar>, end: impl Into<Scalar>, steps: impl Int) => true;
    /// Makes `base` raised to `steps` evenly spaced powers.
    logspace [] (start: impl Into<Scalar>, end: impl Into<Scalar>, steps: impl Int, base: impl Into<Scalar>) => true;
    /// Makes an identity matrix.
    eye [] (size: impl Ints) => true;
    /// Draws `f32` values uniformly from `[0, 1)`.
    rand [] (shape: impl Ints) => true;
    /// Draws `f32` values from the standard normal distribution.
    randn [] (shape: impl Ints) => true;
    /// Draws `i64` values uniformly from a range.
    randint [I: Int] (range: Range<I>, shape: impl Ints) => false;
    /// Draws a permutation of `0..n`.
    randperm [] (n: impl Int) => false;
    /// Makes the frequencies of the transform of `n` samples that are `spacing` apart.
    fftfreq [] (n: impl Int, spacing: f64) => true;
    /// Makes the frequencies of the real transform of `n` samples that are `spacing` apart.
    rfftfreq [] (n: impl Int, spacing: f64) => true;
    /// Makes a Hann window. Spectra want a `periodic` one.
    hann_window [] (len: impl Int, periodic: bool) => true;
    /// Makes a Hamming window.
    hamming_window [] (len: impl Int, periodic: bool) => true;
    /// Makes the window `alpha - beta * cos(2πt)`, where `t` runs from 0 to 1.
    hamming_window_with [] (len: impl Int, periodic: bool, alpha: f64, beta: f64) => true;
    /// Makes a Blackman window.
    blackman_window [] (len: impl Int, periodic: bool) => true;
    /// Makes a triangular window.
    bartlett_window [] (len: impl Int, periodic: bool) => true;
}
