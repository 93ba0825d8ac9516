//! The types of the primitives' parameters.

#[cfg(doc)]
use super::op::*;

/// The distribution of a [`Random`] draw.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Draw {
    /// Floats in `[0, 1)`. Rounding to a 16-bit type must not give 1.
    Uniform,
    /// Standard normal floats.
    Normal,
    /// `i64` values, uniform in `low..high`, which is not empty.
    #[non_exhaustive]
    Integer {
        /// The least value.
        low: i64,
        /// One more than the greatest value.
        high: i64,
    },
    /// Each row along the last dimension is a uniform permutation of `0..size`, in `i64`.
    Permutation,
}

/// How [`Reduce`] combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceKind {
    /// The sum. Its rounding error must not grow in proportion to the number of elements.
    Sum,
    /// The product.
    Prod,
    /// The largest element, or NaN if there is one.
    Max,
    /// The smallest element, or NaN if there is one.
    Min,
    /// The `i64` index of the first NaN, or else of the first largest element.
    ArgMax,
    /// The `i64` index of the first NaN, or else of the first smallest element.
    ArgMin,
}

/// How each result of a [`Scan`] follows from the one before. `f32` and narrower floats accumulate in `f64` where that is cheap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScanKind {
    /// `[x] -> [y]`: `y[i] = y[i - 1] + x[i]`.
    Sum,
    /// `[x] -> [y]`: `y[i] = y[i - 1] * x[i]`.
    Prod,
    /// `[a, b] -> [y]`: `y[0] = b[0]` and `y[i] = a[i] * y[i - 1] + b[i]`, on floats.
    Recurrence,
}

/// The output of a [`Conv`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConvPart {
    /// `[image, kernel] -> [feature map]`: the convolution.
    Features,
    /// `[feature map, kernel] -> [image]`: the transposed convolution, which is the image's gradient.
    Image,
    /// `[image, feature map] -> [kernel]`: the kernel's gradient.
    Kernel,
}

/// A window that slides over an image, for convolution and pooling.
///
/// Along each dimension, tap `t` of window `w` lies at `w * stride + t * dilation - padding` in the image, and counts only
/// if that is inside it. With fewer than three spatial dimensions, the *first* entries describe dimensions of size 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// The size of the image.
    pub image: [usize; 3],
    /// The number of windows: the size of the feature map.
    pub count: [usize; 3],
    /// The number of taps.
    pub kernel: [usize; 3],
    /// The step from one window to the next.
    pub stride: [usize; 3],
    /// How far before the image the first window starts.
    pub padding: [usize; 3],
    /// The step from one tap to the next.
    pub dilation: [usize; 3],
}

/// Which elements of its matrix [`Solve`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Structure {
    /// All of them.
    General,
    /// One triangle.
    #[non_exhaustive]
    Triangular {
        /// Whether it is the upper one.
        upper: bool,
        /// Whether the diagonal is taken to be ones, and not read.
        unit: bool,
    },
}

/// The outputs of a [`ComplexFactor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Factors {
    /// As for [`Det`]. The determinant and its sign are complex.
    Det,
    /// As for [`Qr`]. The diagonal of `r` is real.
    Qr,
    /// `[t, q]` with `a = q t qᴴ`, from the lower triangle of a Hermitian `a`. `t` is real, and its lower triangle is tridiagonal.
    Tridiagonal,
    /// `[b, u, v]` with `a = u b vᴴ`, where `m >= n`. `b` is a real bidiagonal `[.., n, n]`, and `u` is `[.., m, n, 2]`.
    Bidiagonal,
    /// `[values, vectors]` of any square matrix. The vectors are columns of length 1, whose largest element is real.
    #[non_exhaustive]
    Eig {
        /// If not set, the values are the only output.
        vectors: bool,
    },
}

/// What a [`Fourier`] transform takes and gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FourierKind {
    /// Complex to complex, with `exp(-2πi jk / len)`.
    Forward,
    /// Complex to complex, with `exp(2πi jk / len)`.
    Inverse,
    /// The first `len / 2 + 1` results of `Forward` on a real signal.
    FromReal,
    /// `Inverse` on the symmetric spectrum that starts with those. The imaginary parts at 0 and at exactly `len / 2` are ignored.
    ToReal,
}
