//! The operations that the sweep covers, and the limits that it knows of.

use furnace::prelude::*;
use furnace::{BatchNormOptions, NormOptions, ScatterReduce};

use super::Values;

/// The length of the dimension that operations reduce. The sweep also makes it long.
pub const ROW: usize = 9;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Each element is judged by itself.
    Pointwise,
    Mixing,
    /// Over a dimension of size [`ROW`].
    Reducing,
    /// As `Reducing`, and elements of the first input may be masked with `-inf`.
    Logits,
}

type Inputs = fn(&[Tensor]) -> Vec<Tensor>;

pub struct Operation {
    pub name: &'static str,
    pub kind: Kind,
    pub shapes: Vec<Vec<usize>>,
    /// Brings drawn values into the domain. It is not differentiated.
    pub prepare: Inputs,
    pub function: fn(&[Tensor]) -> Tensor,
}

/// Each row is a name, the inputs with their shapes and perhaps what brings them into the domain, and the call.
macro_rules! table {
    ($($kind:ident { $($name:literal [$($input:ident $shape:tt $(= $prepared:expr)?),*] $body:expr;)* })*) => {
        vec![$($(Operation {
            name: $name,
            kind: Kind::$kind,
            shapes: vec![$($shape.to_vec()),*],
            prepare: |inputs| {
                let [$($input),*] = inputs else { unreachable!() };
                vec![$({ $(let $input = &$prepared;)? $input.clone() }),*]
            },
            function: |inputs| {
                let [$($input),*] = inputs else { unreachable!() };
                $body
            },
        },)*)*]
    };
}

/// Into `(-1, 1)`.
fn unit(x: &Tensor) -> Tensor {
    x.tanh() * 0.98
}

/// Rows of probabilities, with zeros where the logits are masked.
fn shares(x: &Tensor, logits: &Tensor) -> Tensor {
    let weights = (unit(&x.to(DType::F64)) + 1).masked_fill(&logits.isinf(), 0);
    (&weights / weights.sum_keepdim(-1)).to(x.dtype())
}

/// A well-conditioned symmetric matrix with distinct eigenvalues, of the magnitude of `x`.
fn definite(x: &Tensor) -> Tensor {
    let wide = x.to(DType::F64);
    let size = wide.abs().max();
    ((&wide + wide.t()) / 16 + arange(1, 4, 1).diag(0) * size / 3).to(x.dtype())
}

fn zero_classes(x: &Tensor) -> Tensor {
    zeros([x.size(0)]).to(DType::I64)
}

fn alternating(x: &Tensor) -> Tensor {
    arange(0, x.size(-1), 1) % 2
}

fn p_norm(x: &Tensor, ord: f64) -> Tensor {
    x.norm_with(NormOptions::new().ord(ord).dims(-1))
}

fn each() -> LossOptions {
    LossOptions::new().reduction(Reduction::None)
}

#[rustfmt::skip]
pub fn operations() -> Vec<Operation> {
    const N: usize = 48;
    table! {
        Pointwise {
            "abs" [x [N]] x.abs(); "neg" [x [N]] -x; "square" [x [N]] x.square(); "reciprocal" [x [N]] x.reciprocal();
            "exp" [x [N]] x.exp(); "exp2" [x [N]] x.exp2(); "expm1" [x [N]] x.expm1();
            "log" [x [N] = x.abs()] x.log(); "log2" [x [N] = x.abs()] x.log2(); "log10" [x [N] = x.abs()] x.log10();
            "log1p" [x [N] = x.abs()] x.log1p(); "safelog" [x [N] = x.abs()] x.safelog();
            "sqrt" [x [N] = x.abs()] x.sqrt(); "rsqrt" [x [N] = x.abs()] x.rsqrt();
            "sin" [x [N]] x.sin(); "cos" [x [N]] x.cos(); "tan" [x [N] = unit(x) * 1.5] x.tan();
            "asin" [x [N] = unit(x)] x.asin(); "acos" [x [N] = unit(x)] x.acos(); "atan" [x [N]] x.atan();
            "sinh" [x [N]] x.sinh(); "cosh" [x [N]] x.cosh(); "tanh" [x [N]] x.tanh();
            "asinh" [x [N]] x.asinh(); "acosh" [x [N] = x.abs() + 1.1] x.acosh(); "atanh" [x [N] = unit(x)] x.atanh();
            "erf" [x [N]] x.erf(); "erfc" [x [N]] x.erfc(); "erfinv" [x [N] = unit(x)] x.erfinv();
            "lgamma" [x [N] = x.abs()] x.lgamma(); "digamma" [x [N] = x.abs()] x.digamma();
            "polygamma" [x [N] = x.abs()] x.polygamma(1);
            "sigmoid" [x [N]] x.sigmoid(); "logsigmoid" [x [N]] x.logsigmoid(); "softplus" [x [N]] x.softplus();
            "logit" [x [N] = unit(x).abs()] x.logit();
            "relu" [x [N]] x.relu(); "leaky_relu" [x [N]] x.leaky_relu(0.1); "elu" [x [N]] x.elu(1.0);
            "gelu" [x [N]] x.gelu(); "gelu_tanh" [x [N]] x.gelu_tanh(); "silu" [x [N]] x.silu();
            "clamp" [x [N]] x.clamp(-1, 1); "nan_to_num" [x [N]] x.nan_to_num();
            "cube" [x [N]] x.pow(3); "inverse square" [x [N]] x.pow(-2); "power" [x [N] = x.abs()] x.pow(1.25);
            "add" [a [N], b [N]] a + b; "sub" [a [N], b [N]] a - b; "mul" [a [N], b [N]] a * b; "div" [a [N], b [N]] a / b;
            "pow" [a [N] = a.abs(), b [N] = unit(b) * 2] a.pow(b);
            "remainder" [a [N], b [N] = (a.abs() * (unit(b) + 2) / 8)] a.remainder(b);
            "maximum" [a [N], b [N]] a.maximum(b); "minimum" [a [N], b [N]] a.minimum(b);
            "atan2" [a [N], b [N]] a.atan2(b); "hypot" [a [N], b [N]] a.hypot(b); "logaddexp" [a [N], b [N]] a.logaddexp(b);
            "xlogy" [a [N], b [N] = b.abs()] a.xlogy(b); "lerp" [a [N], b [N], w [N] = unit(w).abs()] a.lerp(b, w);
            "mse_loss" [x [N], y [N]] x.mse_loss_with(y, each()); "l1_loss" [x [N], y [N]] x.l1_loss_with(y, each());
            "huber_loss" [x [N], y [N]] x.huber_loss_with(y, each());
            "binary_cross_entropy" [p [N] = unit(p).abs(), y [N] = unit(y).abs() / 3] p.binary_cross_entropy_with(y, each());
            "binary_cross_entropy_with_logits" [x [N]] x.binary_cross_entropy_with_logits_with(&alternating(x).to(x.dtype()), each());
        }
        Reducing {
            "sum" [x [2, ROW]] x.sum_dim(-1); "mean" [x [2, ROW]] x.mean_dim(-1); "cumsum" [x [2, ROW]] x.cumsum(-1);
            "amax" [x [2, ROW]] x.amax_dim(-1); "amin" [x [2, ROW]] x.amin_dim(-1); "max" [x [2, ROW]] x.max_dim(-1).0;
            "var" [x [2, ROW]] x.var_dim(-1); "std" [x [2, ROW]] x.std_dim(-1); "standardize" [x [2, ROW]] x.standardize_dim(-1);
            "norm" [x [2, ROW]] x.norm_dim(-1); "norm_with" [x [2, ROW]] p_norm(x, 3.0); "1-norm" [x [2, ROW]] p_norm(x, 1.0);
            "normalize" [x [2, ROW]] x.normalize(-1); "cosine_similarity" [a [2, ROW], b [2, ROW]] a.cosine_similarity(b, -1);
            "layer_norm" [x [2, ROW], w [ROW] = unit(w), b [ROW] = unit(b)] x.layer_norm(x.size(-1), w, b, 1e-5);
            "rms_norm" [x [2, ROW], w [ROW] = unit(w)] x.rms_norm(x.size(-1), w, 1e-6);
            "group_norm" [x [2, 2, ROW]] x.group_norm(1, None, None, 1e-5);
            "batch_norm" [x [2, 2, ROW]] x.batch_norm(None, None, None, BatchNormOptions::new().training(true));
            "matmul" [a [2, ROW], b [ROW, 2] = unit(b)] a.matmul(b); "einsum" [a [2, ROW], b [2, ROW] = unit(b)] einsum("ij,ij->i", [a, b]);
            "conv1d" [x [1, 2, ROW], w [2, 2, 1] = unit(w), b [2]] x.conv1d(w, b);
            "avg_pool1d" [x [1, 2, ROW]] x.avg_pool1d(x.size(-1)); "adaptive_avg_pool1d" [x [1, 2, ROW]] x.adaptive_avg_pool1d(2);
            "max_pool1d" [x [1, 2, ROW]] x.max_pool1d(3);
            "index_add" [x [ROW]] x.like().zeros([2]).index_add(0, &alternating(x), x);
            "index_select" [x [2, ROW]] x.index_select(1, &alternating(x));
            "index_reduce" [x [ROW]] x.like().zeros([2]).index_reduce(0, &alternating(x), x, ScatterReduce::Mean);
            "index_reduce" [x [ROW]] x.like().zeros([2]).index_reduce(0, &alternating(x), x, ScatterReduce::Amax);
            "expand" [x [1], y [ROW] = unit(y)] x * y;
            "mean squared error" [x [ROW], y [ROW]] x.mse_loss(y);
        }
        Logits {
            "softmax" [x [2, ROW]] x.softmax(-1); "log_softmax" [x [2, ROW]] x.log_softmax(-1).i((.., 0));
            "logsumexp" [x [2, ROW]] x.logsumexp_dim(-1); "logsumexp in stages" [x [2, ROW]] x.logsumexp_dim(0).logsumexp();
            "cross_entropy" [x [2, ROW]] x.cross_entropy(&zero_classes(x));
            "confident cross_entropy" [x [1, ROW]] x.cross_entropy(&x.argmax_dim(-1));
            "soft labels" [x [2, ROW], p [2, ROW] = shares(p, x)] x.cross_entropy(p);
            "kl_div" [x [2, ROW], p [2, ROW] = shares(p, x)] x.kl_div(&p.detach());
            "scaled_dot_product_attention" [mask [2, ROW], q [2, 2] = unit(q), k [ROW, 2] = unit(k), v [ROW, 2] = unit(v)]
                q.scaled_dot_product_attention_with(k, v, AttentionOptions::new().attn_mask(mask));
        }
        Mixing {
            "prod" [x [2, 3]] x.prod_dim(-1); "cumprod" [x [2, 3]] x.cumprod(-1); "sort" [x [2, ROW]] x.sort(-1, false).0;
            "softmax of columns" [x [3, 16]] x.softmax(0); "log_softmax of columns" [x [3, 16]] x.log_softmax(0);
            "cov" [x [2, ROW]] x.cov(); "corrcoef" [x [3, ROW]] x.corrcoef();
            "interpolate" [x [1, 1, 4]] x.interpolate(Resize::size(7).linear());
            "attention by its values" [q [2, 2] = unit(q), k [3, 2] = unit(k), v [3, 2]] q.scaled_dot_product_attention(k, v);
            "cross" [a [3], b [3] = unit(b)] linalg::cross(a, b, 0);
            "solve" [a [3, 3] = definite(a), b [3]] linalg::solve(a, b); "inv" [a [3, 3] = definite(a)] linalg::inv(a);
            "det" [a [3, 3] = definite(a)] linalg::det(&a.i((..2, ..2))); "slogdet" [a [3, 3] = definite(a)] linalg::slogdet(a).1;
            "cholesky" [a [3, 3] = definite(a)] linalg::cholesky(a); "qr" [a [3, 3] = definite(a)] linalg::qr(a).0.square();
            "eigvalsh" [a [3, 3] = definite(a)] linalg::eigvalsh(a); "eigh" [a [3, 3] = definite(a)] linalg::eigh(a).1.square();
            "svdvals" [a [3, 3] = definite(a)] linalg::svdvals(a);
            "svd" [a [3, 3] = definite(a)] linalg::svd(&a.i((.., ..2))).0.square();
        }
    }
}

/// Faults that are not mended. `docs/accuracy.md` gives the reason for each.
pub struct Limit {
    pub names: &'static [&'static str],
    values: &'static [Values],
    /// Positions among the orders.
    orders: &'static [usize],
}

impl Limit {
    /// `f16` has none, because it is computed in `f32`, whose range and rounding it never nears.
    pub(super) fn covers(&self, name: &str, dtype: DType, values: Values, order: usize) -> bool {
        dtype != DType::F16
            && self.names.contains(&name)
            && self.values.contains(&values)
            && self.orders.contains(&order)
    }
}

pub const KNOWN_LIMITS: &[Limit] = &[
    Limit { names: &["pow"], values: &[Values::Tiny, Values::Mixed], orders: &[1, 2, 3] },
    Limit {
        names: &["hypot", "norm_with"],
        values: &[Values::Ordinary, Values::Huge, Values::Tiny, Values::Mixed],
        orders: &[3],
    },
    Limit { names: &["standardize", "group_norm", "batch_norm"], values: &[Values::Long], orders: &[3] },
    Limit {
        names: &["index_add", "index_reduce", "index_select", "avg_pool1d", "adaptive_avg_pool1d"],
        values: &[Values::Long],
        orders: &[1, 2],
    },
    Limit { names: &["scaled_dot_product_attention"], values: &[Values::Long], orders: &[1, 3] },
];
