//! Discrete Fourier transforms of any length, as in `torch.fft`.

use crate::args::{Int, IntList, Ints, at_least, options};
use crate::backend::{Fourier, FourierKind};
use crate::error::ensure;
use crate::layout::{Dims, Span};
use crate::{DType, Device, Tensor, cat};

/// Which direction of a transform of `n` elements is scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FftNorm {
    /// The inverse transform is divided by `n`.
    Backward,
    /// Both are divided by `√n`.
    Ortho,
    /// The forward transform is divided by `n`.
    Forward,
}

options! {
    /// Options of the Fourier transforms.
    FftOptions {
        /// The signal's size in each transformed dimension, PyTorch's `n` or `s`. The input is cut or padded with zeros to fit,
        /// and -1 keeps a size. By default all are kept, but the last of an inverse real transform is `2 * (size - 1)`.
        sizes: Option<IntList> = None, |sizes: impl Ints| Some(sizes.to_list());
        /// The dimensions to transform. The default is the last ones: for the `n` forms as many as there are sizes, or else all.
        dims: Option<IntList> = None, |dims: impl Ints| Some(dims.to_list());
        /// The scaling. The default is [`FftNorm::Backward`].
        norm: FftNorm = FftNorm::Backward, |norm: FftNorm| norm;
    }
}

macro_rules! transforms {
    ($($(#[doc = $doc:literal])+ $name:ident $with:ident: $kind:ident, $count:expr;)*) => {$(
        $(#[doc = $doc])+
        #[track_caller]
        pub fn $name(x: &Tensor) -> Tensor {
            $with(x, FftOptions::new())
        }

        #[doc = concat!("[`", stringify!($name), "`] with options.")]
        #[track_caller]
        pub fn $with(x: &Tensor, options: FftOptions) -> Tensor {
            transform(stringify!($name), FourierKind::$kind, $count, x, &options)
        }
    )*};
}
transforms! {
    /// Transforms the last dimension.
    fft fft_with: Forward, Some(1);
    /// Undoes [`fft`].
    ifft ifft_with: Inverse, Some(1);
    /// Transforms the last dimension of a real signal, and gives the `n / 2 + 1` frequencies that are not negative.
    rfft rfft_with: FromReal, Some(1);
    /// Undoes [`rfft`]. Give it the size if that is odd. It ignores the imaginary parts that a real signal's spectrum lacks.
    irfft irfft_with: ToReal, Some(1);
    /// Transforms the last two dimensions.
    fft2 fft2_with: Forward, Some(2);
    /// Undoes [`fft2`].
    ifft2 ifft2_with: Inverse, Some(2);
    /// Transforms the last two dimensions of a real signal, and halves the last as [`rfft`] does.
    rfft2 rfft2_with: FromReal, Some(2);
    /// Undoes [`rfft2`].
    irfft2 irfft2_with: ToReal, Some(2);
    /// Transforms all dimensions.
    fftn fftn_with: Forward, None;
    /// Undoes [`fftn`].
    ifftn ifftn_with: Inverse, None;
    /// Transforms all dimensions of a real signal, and halves the last as [`rfft`] does.
    rfftn rfftn_with: FromReal, None;
    /// Undoes [`rfftn`].
    irfftn irfftn_with: ToReal, None;
}

/// `count` is how many dimensions the function takes, if that is fixed.
#[track_caller]
fn transform(name: &str, kind: FourierKind, count: Option<usize>, x: &Tensor, options: &FftOptions) -> Tensor {
    ensure!(
        kind != FourierKind::FromReal || !x.is_complex(),
        DType,
        name,
        "needs a real signal, but got {}; use the transform without the `r`",
        x.dtype()
    );
    let dims = chosen_dims(name, count, x, options);
    let sizes = signal_sizes(name, kind, &dims, x, options);
    let along = |x: &Tensor, kind: FourierKind, position: usize| {
        transform_dim(x, kind, dims[position], sizes[position], options.norm)
    };
    let (x, last) = (x.widened(), dims.len() - 1);
    match kind {
        FourierKind::ToReal => along(&(0..last).fold(x, |x, other| along(&x, FourierKind::Inverse, other)), kind, last),
        FourierKind::FromReal => {
            (0..last).fold(along(&x, kind, last), |x, other| along(&x, FourierKind::Forward, other))
        }
        _ => (0..=last).rfold(x, |x, position| along(&x, kind, position)),
    }
}

#[track_caller]
fn chosen_dims(name: &str, count: Option<usize>, x: &Tensor, options: &FftOptions) -> Dims {
    let by_default = count.or(options.sizes.as_ref().map(IntList::len)).unwrap_or(x.ndim().max(1)) as i64;
    let dims = options.dims.clone().unwrap_or_else(|| (-by_default..0).collect());
    ensure!(!dims.is_empty(), Shape, name, "needs a dimension to transform");
    ensure!(count != Some(1) || dims.len() == 1, Shape, name, "takes one dimension, but got {dims:?}; use `{name}n`");
    x.axes(name, &dims)
}

#[track_caller]
fn signal_sizes(name: &str, kind: FourierKind, dims: &[usize], x: &Tensor, options: &FftOptions) -> Dims {
    let given = options.sizes.clone().unwrap_or_else(|| IntList::from_elem(-1, dims.len()));
    ensure!(
        given.len() == dims.len(),
        Shape,
        name,
        "has the sizes {given:?} for the dimensions {dims:?}; give one for each"
    );
    let mut sizes = Dims::new();
    for (position, (&size, &dim)) in given.iter().zip(dims).enumerate() {
        let is_halved = kind == FourierKind::ToReal && position == dims.len() - 1;
        let own = if is_halved { 2 * x.shape()[dim].saturating_sub(1) } else { x.shape()[dim] };
        sizes.push(at_least(name, "size of the signal", 1, if size == -1 { own as i64 } else { size }));
    }
    sizes
}

#[track_caller]
fn transform_dim(x: &Tensor, kind: FourierKind, dim: usize, len: usize, norm: FftNorm) -> Tensor {
    let is_forward = matches!(kind, FourierKind::Forward | FourierKind::FromReal);
    let scale = match (norm, is_forward) {
        (FftNorm::Ortho, _) => (len as f64).sqrt().recip(),
        (FftNorm::Forward, true) | (FftNorm::Backward, false) => (len as f64).recip(),
        _ => 1.0,
    };
    let x = if kind == FourierKind::FromReal { x.clone() } else { x.cast(x.dtype().to_complex()) };
    let rows = x.movedim(dim, -1).with_last_size(if kind == FourierKind::ToReal { len / 2 + 1 } else { len });
    Fourier { kind, len, scale }.of(&rows).movedim(-1, dim)
}

/// Moves frequency 0 to the middle of every dimension.
#[track_caller]
pub fn fftshift(x: &Tensor) -> Tensor {
    fftshift_dim(x, (0..x.ndim()).collect::<Vec<_>>())
}

/// Moves frequency 0 to the middle of `dims`.
#[track_caller]
pub fn fftshift_dim(x: &Tensor, dims: impl Ints) -> Tensor {
    shift("fftshift", x, &dims.to_list(), 1)
}

/// Undoes [`fftshift`].
#[track_caller]
pub fn ifftshift(x: &Tensor) -> Tensor {
    ifftshift_dim(x, (0..x.ndim()).collect::<Vec<_>>())
}

/// Undoes [`fftshift_dim`].
#[track_caller]
pub fn ifftshift_dim(x: &Tensor, dims: impl Ints) -> Tensor {
    shift("ifftshift", x, &dims.to_list(), -1)
}

#[track_caller]
fn shift(name: &str, x: &Tensor, dims: &[i64], direction: i64) -> Tensor {
    x.axes(name, dims).into_iter().fold(x.unchanged(), |x, dim| x.roll(direction * (x.shape()[dim] / 2) as i64, dim))
}

impl Tensor {
    /// The tensor with its last dimension cut, or padded with zeros.
    #[track_caller]
    pub(super) fn with_last_size(&self, size: usize) -> Tensor {
        match size.checked_sub(self.size(-1)) {
            None | Some(0) => self.sliced(self.ndim() - 1, Span::new(0, size)),
            Some(missing) => self.pad([0, missing], 0),
        }
    }
}

impl Device {
    /// Makes the frequencies of the transform of `n` samples that are `spacing` apart: 0, the positive ones, then the negative ones.
    #[track_caller]
    pub fn fftfreq(&self, n: impl Int, spacing: f64) -> Tensor {
        let n = at_least("fftfreq", "number of samples", 0, n);
        let negative = self.without_dtype().indices(n / 2) - n / 2;
        self.frequencies("fftfreq", &cat([self.indices(n - n / 2), negative], 0), n as f64 * spacing)
    }

    /// Makes the `n / 2 + 1` frequencies of the real transform, as [`fftfreq`](Self::fftfreq) does.
    #[track_caller]
    pub fn rfftfreq(&self, n: impl Int, spacing: f64) -> Tensor {
        let n = at_least("rfftfreq", "number of samples", 0, n);
        self.frequencies("rfftfreq", &self.indices(n / 2 + 1), n as f64 * spacing)
    }

    #[track_caller]
    fn frequencies(&self, name: &str, cycles: &Tensor, duration: f64) -> Tensor {
        self.as_own_floats(name, &(cycles.cast(DType::F64) / duration))
    }

    /// Casts values that were computed in `f64` to the float type that this handle makes.
    #[track_caller]
    pub(super) fn as_own_floats(&self, name: &str, values: &Tensor) -> Tensor {
        let dtype = self.dtype().unwrap_or(crate::default_dtype());
        ensure!(dtype.or_float() == dtype, DType, name, "makes floats, not {dtype}");
        values.cast(dtype)
    }
}
