//! The primitives, and the contract of each with a backend.
//!
//! Unless a contract says otherwise, all float operands of a call have one dtype, and 16-bit floats are computed in
//! `f32` and rounded once. A backend may decline a primitive that is marked *fused*.

use super::parameters::{ConvPart, Draw, Factors, FourierKind, ReduceKind, ScanKind, Structure, Window};
use super::{Elementwise, Layout};

/// Declares [`Op`] with one variant for each primitive, and a struct of the same name for its parameters.
macro_rules! primitives {
    ($(
        $(#[doc = $contract:literal])+
        $name:ident { $($(#[doc = $meaning:literal])+ $field:ident: $type:ty,)* }
    )*) => {
        /// A primitive operation. Each variant's type states its inputs and outputs.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Op {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)*
        }

        impl Op {
            /// The names of all variants, for the test that each has a checked derivative.
            #[doc(hidden)]
            pub const NAMES: &'static [&'static str] = &[$(stringify!($name)),*];

            /// The name of this variant.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => stringify!($name),)*
                }
            }
        }

        $(
            $(#[doc = $contract])+
            #[derive(Clone, Debug, PartialEq)]
            #[non_exhaustive]
            pub struct $name { $($(#[doc = $meaning])+ pub $field: $type,)* }

            impl From<$name> for Op {
                #[inline]
                fn from(primitive: $name) -> Op {
                    Op::$name(primitive)
                }
            }
        )*
    };
}

primitives! {
    /// An elementwise function of one to three inputs, which broadcast to the output's shape.
    ///
    /// Any input may be a number or the output itself. Tensors have the dtype `dtype`, and so has the output, except that
    /// comparisons give bools and the first input of `Where` is bools. Numbers are converted to `dtype`'s accumulator
    /// type. The output's dimensions may lie in memory in any order.
    Map {
        /// The function.
        function: Elementwise,
        /// The dtype that it works on.
        dtype: crate::DType,
    }

    /// `[source] -> [copy]`: casts to the output's dtype. The source has the output's shape, or is a number to fill it with.
    ///
    /// Integers wrap, a float is truncated to an integer, and anything but zero is true. The output's dimensions may
    /// lie in memory in any order.
    Convert {}

    /// `[base, source] -> [result]`: the base, with the source written or added to a region of it. Any one dtype.
    ///
    /// The base has the output's shape, or is a number or the output itself. The source has the region's shape, or is a
    /// number. When adding, several elements of the region may be one of the output, and the dtype is a float.
    Place {
        /// Where in the output's buffer the source goes.
        region: Layout,
        /// Whether to add the source to what is there.
        add: bool,
    }

    /// `[piece, ..] -> [whole]`: joins any number of tensors, of any one dtype.
    Cat {
        /// The dimension along which they are joined.
        dim: usize,
    }

    /// `[start, step] -> [values]`: `start + i * step` for each position `i` of a vector.
    ///
    /// The inputs are numbers. If both are integers the arithmetic is in `i64`, otherwise in `f64`; the result is then cast.
    Arange {}

    /// `[seed, stream] -> [values]`: random values that depend only on the two inputs, the dtype and the element count.
    ///
    /// Each input is an `i64`, as a number or a tensor with one element. Different streams are independent.
    Random {
        /// What to draw.
        draw: Draw,
    }

    /// `[x] -> [result]`: reduces some dimensions. The output holds the others, in order, whatever its shape.
    ///
    /// `Sum` and `Prod` take floats or `i64`; the others take any dtype, and no empty dimension to reduce.
    Reduce {
        /// How elements are combined.
        reduction: ReduceKind,
        /// Bit `d` is set if dimension `d` is reduced. `ArgMax` and `ArgMin` have one bit.
        dims: u64,
        /// Whether the output's shape keeps the reduced dimensions, with size 1.
        keepdim: bool,
    }

    /// *Fused.* `[x, ..] -> [total]`: the sum of the squares of all elements of any number of tensors, computed and given in `f64`.
    ///
    /// They are floats of one dtype, with at most 32 bits, and none is empty. Only Furnace's own GPU backend is offered this.
    SumOfSquares {}

    /// *Fused.* `[x, factor] -> [scaled]`: floats times one `f64`, computed in `f64`. `x` may be the output, which is contiguous.
    ///
    /// A compiled function runs many of these in one launch. Only Furnace's own GPU backend is offered this.
    Scale {
        /// That of `x`.
        dtype: crate::DType,
    }

    /// A running reduction along a dimension, on floats or `i64`. The output has the inputs' shape.
    Scan {
        /// How each result follows from the one before.
        kind: ScanKind,
        /// The dimension.
        dim: usize,
        /// Whether to run from the last element to the first.
        reverse: bool,
    }

    /// `[x, index] -> [picked]`: `picked[i, j, k] = x[i, index[i, j, k], k]` for `dim` 1. Any dtype.
    ///
    /// The index is `i64`. It has the output's shape, and `x`'s in all dimensions but `dim`. It is often broadcast, with
    /// strides of 0. An index outside `0..size` is an error of kind `Index`.
    Gather {
        /// The dimension that is indexed.
        dim: usize,
        /// The operation to name in an error.
        caller: &'static str,
        /// The dimension to name in an error, as the caller counts it.
        caller_dim: usize,
        /// Whether the indices have been checked, so that the compiler need not allow for a failure. A backend must not rely on it.
        in_range: bool,
        /// Whether whole rows are picked, and `x`'s gradient is to hold only those. It makes no difference to a backend.
        sparse_gradient: bool,
    }

    /// `[base, index, source] -> [result]`: the base, with `result[i, index[i, j, k], k] = source[i, j, k]` for `dim` 1.
    ///
    /// The base has the output's shape, or is a number or the output itself. The index is as for [`Gather`], and the source
    /// is a tensor of its shape. Any one dtype. Of two writes to one place the later one wins. If the index is out of
    /// range, the output may be left in any state.
    Scatter {
        /// The dimension that is indexed.
        dim: usize,
        /// Whether to add the source to what is there.
        add: bool,
        /// The operation to name in an error.
        caller: &'static str,
        /// The dimension to name in an error, as the caller counts it.
        caller_dim: usize,
        /// As for [`Gather`].
        in_range: bool,
    }

    /// `[x] -> [order]`: the `i64` indices that sort `x`, of any dtype, along its last dimension.
    ///
    /// Equal elements keep their order in either direction, and NaN is the largest value.
    ArgSort {
        /// Whether the largest comes first.
        descending: bool,
        /// How many of the first indices to give: the size of the output's last dimension.
        count: usize,
    }

    /// *Fused.* `[x] -> [index]`: for each element, the last `i64` index up to it that holds the extreme so far, or NaN.
    ///
    /// `x` is `f32`, `f64` or `i64`. Only Furnace's own CPU backend is offered this.
    RunningExtreme {
        /// The dimension.
        dim: usize,
        /// Whether the extreme is the least element, instead of the largest.
        least: bool,
    }

    /// `[x] -> [y]`: matrices of any dtype, with zeros on one side of a diagonal. Only Furnace's own CPU backend is offered this.
    Triangle {
        /// Whether the zeros are below it.
        upper: bool,
        /// How far above the main one it is.
        diagonal: i64,
    }

    /// `[a, x] -> [mass]`, all `f64` and of one shape: the incomplete gamma function `P(a, x)` where `x < a + 1`, and elsewhere
    /// `P(a, x) - 1`, over `xᵃ exp(-x) / Γ(a)`. `a` is at most 10,000. Only Furnace's own CPU backend is offered this.
    GammaMass {}

    /// `[x, mask] -> [kept]`: the elements of a vector where a vector of bools is true. Only Furnace's own CPU backend is offered this.
    Compress {
        /// How many there are.
        count: usize,
    }

    /// `[mask] -> [positions]`: the `i64` positions of the true elements in a vector of bools.
    Nonzero {
        /// How many there are.
        count: usize,
    }

    /// `[a, b] -> [product]`: `[.., m, k]` times `[.., k, n]`, with equal leading sizes. Any one dtype but bool.
    Matmul {
        /// Whether `f32` operands may first be rounded to ten bits of fraction.
        tf32: bool,
    }

    /// *Fused.* `[rows, weight] -> [product]`: floats `[m, k]` times a matrix `[k, n]` that is stored in fewer bits.
    ///
    /// The product has the rows' dtype. Only Furnace's own CPU backend is offered this.
    MixedMatmul {
        /// If set, the weight is rows of bytes, as for [`Dequantize`]. If not, it is 16-bit floats, and the rows are `f32`.
        format: Option<crate::Quantization>,
        /// Whether the weight is `[n, k]`, and stands for its transpose.
        transposed: bool,
        /// Whether the rows may be quantised too, to blocks with at least twice the bits of the weight's.
        may_round: bool,
    }

    /// *Fused.* `[blocks] -> [elements]`: the `f32` values of `u8` whose last dimension runs through whole blocks.
    ///
    /// Only Furnace's own CPU backend is offered this.
    Dequantize {
        /// That of the blocks.
        format: crate::Quantization,
    }

    /// One of the three bilinear maps of a convolution (a cross-correlation), on floats.
    ///
    /// They relate an image `[batch, channels, ..]`, a kernel `[features, channels / groups, ..]` and a feature map
    /// `[batch, features, ..]`, with one to three spatial dimensions. An image or feature map that is an output lies in memory
    /// with dimension 1 innermost (channels last).
    Conv {
        /// Which of the three is computed from the other two.
        solve_for: ConvPart,
        /// The sizes and steps.
        window: Window,
        /// The number of independent groups of channels.
        groups: usize,
        /// As for [`Matmul`].
        tf32: bool,
    }

    /// `[image] -> [maxima, indices]`, for a float image `[batch, channels, ..]`. Padding is never chosen.
    ///
    /// The `i64` indices count row-major through one channel of the image. The first of equal elements wins, and NaN beats
    /// any number. A window with no element gives negative infinity and the index 0. Outputs are channels last if the
    /// image's dimension 1 is innermost, and otherwise contiguous.
    MaxPool {
        /// The sizes and steps.
        window: Window,
    }

    /// *Fused.* `[values, indices] -> [image]`: adds each value to its place in an image of zeros.
    ///
    /// The indices are those that [`MaxPool`] gave. The output is channels last if their dimension 1 is innermost.
    MaxPoolBackward {
        /// The sizes and steps.
        window: Window,
    }

    /// `[image] -> [sums]`: the sum of each window of a float image, with the output laid out as for [`MaxPool`].
    SumPool {
        /// The sizes and steps.
        window: Window,
        /// If set, the transpose instead, `[sums] -> [image]`: each element is added to all places in its window.
        transposed: bool,
    }

    /// *Fused.* `[x] -> [y]`: softmax, or its logarithm, which keeps its relative accuracy near 0.
    Softmax {
        /// The dimension over which the probabilities sum to 1.
        dim: usize,
        /// Whether to give the logarithm.
        log: bool,
    }

    /// *Fused.* `[dy, y] -> [dx]`: `y * (dy - sum(dy * y))`, or for the logarithm `dy - exp(y) * sum(dy)`.
    SoftmaxBackward {
        /// As in the forward pass.
        dim: usize,
        /// As in the forward pass.
        log: bool,
    }

    /// *Fused.* `[logits, index] -> [losses, largest, log_total]`: `losses[i] = log_total[i] - (logits[i, index[i]] - largest[i])`.
    ///
    /// The logits are a matrix, and `log_total` is `log(sum(exp(logits - largest)))` along each row, which keeps its relative
    /// accuracy near 0. The index is as for [`Gather`]. It and the outputs are `[rows, 1]`, and those have the accumulator
    /// dtype. No size is 0. Only Furnace's own GPU backend is offered this.
    CrossEntropy {
        /// As for [`Gather`].
        in_range: bool,
    }

    /// *Fused.* `[dlosses, logits, index, largest, log_total] -> [dlogits]`: `dlosses * (softmax(logits) - one_hot(index))`.
    CrossEntropyBackward {}

    /// *Fused.* `[x, weight, bias] -> [y, mean, rstd]`: `y = (x - mean) * rstd * weight + bias` over the last dimension.
    ///
    /// `rstd` is `1 / sqrt(mean((x - mean)²) + eps)`. The weight and bias are vectors, or the numbers 1 and 0. `mean` and
    /// `rstd` have `x`'s shape with a last size of 1, in its accumulator dtype.
    LayerNorm {
        /// Added to the variance.
        eps: f64,
        /// If not set, `mean` is 0, which makes this RMS normalisation.
        center: bool,
    }

    /// *Fused.* `[dy, x, weight, mean, rstd] -> [dx, dweight, dbias]`. The last two are vectors, even if the weight is 1.
    LayerNormBackward {
        /// As in the forward pass.
        eps: f64,
        /// As in the forward pass.
        center: bool,
    }

    /// *Fused.* `[x, weight, bias] -> [y, mean, variance]`: normalises each channel of `[batch, channels, ..]`.
    ///
    /// The weight and bias are vectors, or the numbers 1 and 0. `mean` and the biased `variance` are vectors in `x`'s
    /// accumulator dtype. `x` is contiguous or channels last, and `y` has the same strides.
    BatchNorm {
        /// Added to the variance.
        eps: f64,
    }

    /// *Fused.* `[dy, x, weight, mean, variance] -> [dx, dweight, dbias]`. `dy` and `dx` have `x`'s strides.
    BatchNormBackward {
        /// As in the forward pass.
        eps: f64,
    }

    /// *Fused.* `[query, key, value, mask] -> [output, logsumexp]`: `softmax(scale * query keyᵀ + mask) value`.
    ///
    /// The shapes are `[batch, heads, l, e]`, `[batch, heads, s, e]`, `[batch, heads, s, v]` and `[batch, heads, l, s]`; the mask
    /// is often broadcast, or is the number 0. The output `[batch, heads, l, v]` lies in memory as `[batch, l, heads, v]`.
    /// `logsumexp` is `[batch, heads, l, 1]`, in the accumulator dtype. For a query that sees no key, both are 0.
    /// A large `logsumexp` has lost digits, so the backward pass cannot get weights that add up to 1 from it alone.
    ///
    /// Only Furnace's own backends are offered a `group` above 1 or a `dropout` above 0.
    Attention {
        /// The factor of the scores.
        scale: f64,
        /// Whether query `i` sees only the keys `0..=i`.
        causal: bool,
        /// How many neighbouring heads of the query share one head of the key and the value.
        group: usize,
        /// The probability of dropping a weight. Above 0, a last input `[batch, heads, l, 1]` has a seed below 2³² for each
        /// query, in `i64`. A weight is dropped if a hash of its seed plus its key's number is below `dropout * 2³²`.
        dropout: f64,
    }

    /// *Fused.* `[doutput, query, key, value, mask, output, logsumexp] -> [dquery, dkey, dvalue]`.
    ///
    /// The outputs lie in memory with the heads inside the sequence, as the output of [`Attention`] does.
    AttentionBackward {
        /// As in the forward pass.
        scale: f64,
        /// As in the forward pass.
        causal: bool,
        /// As in the forward pass. Each output has the query's heads all the same.
        group: usize,
        /// As in the forward pass, with its seeds as a last input.
        dropout: f64,
    }

    /// *Fused.* `[query, key, value, position] -> [output]`: [`Attention`] in which query `i` sees the keys `0..=position + i`.
    ///
    /// The position is any `i64`, as a number or a tensor with one element. The key's and the value's heads divide the query's,
    /// and no size is 0. If the query is `f32`, those two may have a 16-bit dtype. Only Furnace's own CPU backend is offered this.
    CachedAttention {
        /// The factor of the scores.
        scale: f64,
    }

    /// *Fused.* `[projected, weight, hidden, cell] -> [hiddens, last cell, kept]`: an LSTM over a sequence, in `f32` or `f64`.
    ///
    /// `projected`, `[time, batch, 4 * size]`, is what the input and the biases add to the gates input, forget, candidate and
    /// output. The weight is `[4 * size, size]`, and the first state `[batch, size]`. `kept`, `[time, batch, 5 * size]`, has each
    /// step's activated gates and then its cell, unless the backend runs [`LstmBackward`] too and prefers another form. No size is 0.
    Lstm {
        /// Whether to run from the last step to the first.
        reverse: bool,
    }

    /// *Fused.* `[dhiddens, dlast cell, projected, weight, hidden, cell, kept] -> [dprojected, dhidden, dcell]`.
    LstmBackward {
        /// As in the forward pass.
        reverse: bool,
    }

    /// *Fused.* `[parameter, gradient, momentum buffer, step, lr, momentum, dampening, weight decay] -> [parameter, buffer]`.
    ///
    /// One update of `torch.optim.SGD`. The first three inputs have one shape, and the first and third may be their outputs.
    /// The rest are numbers or tensors of any dtype with one element; `step` is 1 in the first update, when the new buffer is the
    /// decayed gradient. Without momentum the buffer is a number, and the parameter is the only output. The buffer has the
    /// parameter's accumulator dtype.
    SgdStep {
        /// Whether to use Nesterov momentum.
        nesterov: bool,
    }

    /// *Fused.* `[parameter, gradient, mean, square, step, lr, beta1, beta2, eps, weight decay] -> [parameter, mean, square]`.
    ///
    /// One update of `torch.optim.Adam`, with operands as for [`SgdStep`].
    AdamStep {
        /// Whether weight decay shrinks the parameter (AdamW), instead of being added to the gradient.
        decoupled: bool,
    }

    /// `[a, b] -> [x]`: solves `a x = b` for `[.., n, n]` and `[.., n, k]`, with equal leading sizes, in `f32` or `f64`.
    Solve {
        /// Which elements of `a` are read.
        structure: Structure,
        /// If set, a pivot of exactly 0 is an error of kind `Numerical` that names this operation. If not, it divides by 0.
        caller: Option<&'static str>,
    }

    /// `[a] -> [det, sign, log]`: the determinant of each `[.., n, n]` matrix, its sign and the logarithm of its magnitude.
    Det {}

    /// *Fused.* `[a] -> [cofactors]`, of `[.., 3, 3]`. Only Furnace's own CPU backend is offered this.
    Cofactors {}

    /// `[a] -> [l]`: the lower Cholesky factor, with zeros above, from the lower triangle of `[.., n, n]`.
    ///
    /// A matrix that is not positive definite is an error of kind `Numerical`.
    Cholesky {
        /// If set, that is no error. The factor's diagonal is then positive before the first pivot that is not, and NaN from there on.
        lenient: bool,
    }

    /// *Fused.* `[a] -> [l, u, p]`: `a = p l u` by partial pivoting, with `[.., m, k]`, `[.., k, n]` and the permutation `[.., m, m]`.
    ///
    /// `k` is the lesser of `m` and `n`, and is not 0. Only Furnace's own backends are offered this.
    Lu {}

    /// `[a] -> [q, r]`: the reduced QR factors `[.., m, k]` and `[.., k, n]`, where `k` is the lesser of `m` and `n`.
    Qr {}

    /// `[a] -> [values, vectors]`: ascending eigenvalues, and eigenvectors as columns, from the lower triangle of `[.., n, n]`.
    Eigh {
        /// If not set, the values are the only output.
        vectors: bool,
    }

    /// `[a] -> [s, u, vh]`: descending singular values `[.., k]`, and the reduced factors `[.., m, k]` and `[.., k, n]`.
    Svd {
        /// If not set, the values are the only output.
        vectors: bool,
    }

    /// A factorisation of complex matrices `[.., m, n, 2]`, whose parts lie in the last dimension, as do those of complex outputs.
    ComplexFactor {
        /// Which one.
        factors: Factors,
    }

    /// *Fused.* The discrete Fourier transform along the last dimension, times a factor, in `f32` or `f64`.
    ///
    /// A complex operand is two tensors of one shape: the real parts, and then the imaginary ones. Only Furnace's own backends
    /// are offered this.
    Fourier {
        /// Which transform.
        kind: FourierKind,
        /// The length of the signal, which is not 0.
        len: usize,
        /// The factor.
        scale: f64,
    }
}

impl Op {
    /// Whether it has a definition in plain operations, for a backend that declines it.
    pub(crate) fn is_fused(&self) -> bool {
        match self {
            Op::Map(map) => matches!(map.function, Elementwise::TanhSlope | Elementwise::SigmoidSlope),
            Op::MaxPoolBackward(_) | Op::Softmax(_) | Op::SoftmaxBackward(_) => true,
            Op::LayerNorm(_) | Op::LayerNormBackward(_) | Op::BatchNorm(_) | Op::BatchNormBackward(_) => true,
            Op::Attention(_) | Op::AttentionBackward(_) | Op::Lstm(_) | Op::LstmBackward(_) => true,
            Op::CrossEntropy(_) | Op::CrossEntropyBackward(_) | Op::SumOfSquares(_) | Op::Scale(_) => true,
            Op::SgdStep(_) | Op::AdamStep(_) | Op::Fourier(_) => true,
            Op::MixedMatmul(_) | Op::Dequantize(_) | Op::CachedAttention(_) => true,
            Op::Lu(_) | Op::Cofactors(_) | Op::RunningExtreme(_) => true,
            _ => false,
        }
    }

    /// Whether a backend gets it only if it says that it has a kernel. Operations otherwise take another way.
    pub(crate) fn is_on_request(&self) -> bool {
        match *self {
            Op::CrossEntropy(_) | Op::SumOfSquares(_) | Op::Scale(_) | Op::Fourier(_) => true,
            Op::MixedMatmul(_) | Op::Dequantize(_) | Op::CachedAttention(_) => true,
            Op::Lu(_) | Op::Cofactors(_) | Op::RunningExtreme(_) | Op::Triangle(_) => true,
            Op::GammaMass(_) | Op::Compress(_) => true,
            Op::Map(Map { function, .. }) => function.is_shortcut(),
            Op::Attention(Attention { group, dropout, .. }) => group > 1 || dropout > 0.0,
            _ => false,
        }
    }

    /// Whether its contract lets it fail on the values of its inputs.
    pub(crate) fn can_fail(&self) -> bool {
        match self {
            Op::Map(map) => map.can_fail(),
            Op::Gather(gather) => !gather.in_range,
            Op::Scatter(scatter) => !scatter.in_range,
            Op::CrossEntropy(loss) => !loss.in_range,
            Op::Eigh(_) | Op::Svd(_) => true,
            Op::ComplexFactor(op) => matches!(op.factors, Factors::Eig { .. }),
            Op::Solve(solve) => solve.caller.is_some(),
            Op::Cholesky(cholesky) => !cholesky.lenient,
            _ => false,
        }
    }
}

impl Map {
    /// Whether this is an integer division, which fails on a divisor of 0.
    #[inline]
    pub(crate) fn can_fail(&self) -> bool {
        use Elementwise::{FloorDiv, Fmod, Remainder, TruncDiv};
        !self.dtype.is_floating_point() && matches!(self.function, FloorDiv | TruncDiv | Remainder | Fmod)
    }
}
