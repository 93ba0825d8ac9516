//! Random and extreme arguments: every call gives a result or a Furnace error, and no other panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use furnace::fft::FftOptions;
use furnace::linalg::TriangularOptions;
use furnace::prelude::*;
use furnace::{
    BatchNormOptions, DiffOptions, EmbeddingOptions, FoldOptions, NormOptions, ScatterReduce, StftOptions,
    UniqueOptions, VarOptions, complex, polar,
};
use rand::RngExt;
use rand::seq::IndexedRandom;

fn changed(x: &Tensor, change: impl FnOnce(&mut Tensor)) -> Tensor {
    let mut copy = x.clone();
    change(&mut copy);
    copy
}

struct Draws(Generator);

impl Draws {
    /// Mostly small. The large ones are past any memory, so that a call that takes them at their word fails at once.
    fn int(&mut self) -> i64 {
        match self.0.random_range(0..12) {
            0 => *[i64::MIN, i64::MAX, i64::MAX - 1, 1 << 50, -(1 << 50), 1 << 62].choose(&mut self.0).unwrap(),
            1 => self.0.random_range(-5..0),
            _ => self.0.random_range(0..4),
        }
    }

    fn ints(&mut self) -> Vec<i64> {
        (0..self.0.random_range(0..5usize).min(self.0.random_range(1..5))).map(|_| self.int()).collect()
    }

    fn float(&mut self) -> f64 {
        *[0.0, 0.5, 1.0, 2.0, -1.0, 1e300, f64::NAN, f64::INFINITY].choose(&mut self.0).unwrap()
    }

    fn flag(&mut self) -> bool {
        self.0.random()
    }

    fn tensor(&mut self) -> Tensor {
        let size = self.0.random_range(0..4);
        let shape: Vec<usize> = (0..self.0.random_range(0..6))
            .map(|_| if self.0.random_ratio(2, 3) { size } else { self.0.random_range(0..4) })
            .collect();
        let dtype = *[DType::ALL, &[DType::F32; 6], &[DType::I64; 2]].concat().choose(&mut self.0).unwrap();
        let x = self.0.scope(|| (randn(&shape) * 1.5).abs() - 0.3).to(dtype);
        match self.0.random_range(0..5) {
            0 => x.t(),
            1 => x.sum().to(dtype).expand(&shape),
            2 if dtype.is_floating_point() => x * self.float(),
            _ => x,
        }
    }
}

type Call = fn(&Tensor, &Tensor, &mut Draws) -> Tensor;

macro_rules! calls {
    ($x:ident, $y:ident, $d:ident: $($call:expr;)*) => {
        &[$((stringify!($call), (|$x, $y, $d| { let _ = (&$x, &$y, &$d); $call }) as Call)),*]
    };
}

fn pool(d: &mut Draws) -> PoolOptions {
    let options = PoolOptions::new().padding(d.int() / 2).ceil_mode(d.flag()).count_include_pad(d.flag());
    if d.flag() { options.stride(d.int()).dilation(d.int()) } else { options }
}

fn conv(d: &mut Draws) -> ConvOptions {
    let options = ConvOptions::new().padding(d.int()).padding_same(d.int() == 0);
    if d.flag() {
        options.stride(d.int()).dilation(d.int()).groups(d.int()).output_padding(d.int() / 3)
    } else {
        options
    }
}

const CALLS: &[(&str, Call)] = calls! { x, y, d:
    x + y; x / y; x % y; x.pow(y); x.pow(d.float()); x.pow(d.int()); x.floor_divide(d.int()); x & y; x.lerp(y, d.float()); x.xlogy(y);
    x.clamp(d.float(), d.int()); x.polygamma(d.int()); x.isclose(y); x.logit_with(d.float()); x.masked_fill(&y.gt(0), d.float());
    x.lt(d.int()); x.to(y.dtype()); x.elu(d.float()); x.leaky_relu(d.float()); x.softplus(); x.softmax(d.int()); x.log_softmax(d.int());
    x.sum_dim(d.ints()); x.mean_dim(d.ints()); x.amax_keepdim(d.ints()); x.logsumexp_dim(d.ints()); x.any_dim(d.ints()); x.prod_dim(d.int());
    x.argmin_dim(d.int()); x.max_dim(d.int()).0; x.cumprod(d.int()); x.cumsum(d.int()); x.standardize_dim(d.ints()); x.cov(); x.corrcoef();
    x.std_with(VarOptions::new().dims(d.ints()).correction(d.float())); x.norm_with(NormOptions::new().ord(d.float()).dims(d.ints()));
    x.reshape(d.ints()); x.flatten(d.int(), d.int()); x.unflatten(d.int(), d.ints()); x.squeeze(d.ints()); x.unsqueeze(d.int());
    x.permute(d.ints()); x.movedim(d.ints(), d.ints()); x.expand(d.ints()); x.narrow(d.int(), d.int(), d.int()); x.select(d.int(), d.int());
    cat(x.split(d.int(), d.int()), 0); stack(x.chunk(d.int(), d.int()), d.int()); cat(x.split_with_sizes(d.ints(), d.int()), 0); cat([x, y], d.int());
    x.unfold(d.int(), d.int(), d.int()); x.diagonal(d.int(), d.int(), d.int()); x.diag_embed(d.int(), d.int(), d.int()); x.diag(d.int()); x.trace();
    x.repeat(d.ints()); x.repeat_interleave(d.int(), d.int()); x.repeat_interleave(y, d.int()); x.flip(d.ints()); x.roll(d.int(), d.int());
    x.dilate(d.ints()); x.undilate(d.ints()); x.tril(d.int()); x.pad([d.int(), d.int()], d.float()); x.pad_with([d.int(), d.int()], PadMode::Reflect);
    x.pad_with(d.ints(), PadMode::Replicate); x.pad_with([d.int(), d.int()], PadMode::Circular); meshgrid([x, y]).remove(0);
    x.gather(d.int(), y); x.index_select(d.int(), y); x.take_along_dim(y, d.int()); x.scatter(d.int(), y, d.float()); x.scatter_add(d.int(), y, x);
    x.index_add(d.int(), y, x); x.masked_select(&y.gt(0)); x.nonzero(); x.one_hot(d.int()); x.sort(d.int(), d.flag()).0; x.topk(d.int(), d.int()).0;
    x.i((d.int(), Index::step(d.int()..d.int(), d.int()))); x.i(y); x.i((y.gt(0), d.int()..=d.int())); x.i((Index::ELLIPSIS, y, y));
    { let mut x = x.clone(); x.set(d.int()..d.int(), y); x }; { let mut x = x.clone(); x.set((.., y), d.float()); x }; { let mut x = x.clone(); x -= y; x };
    x.matmul(y); x.outer(y); x.linear(y, x); x.embedding_with(y, EmbeddingOptions::new().padding_idx(d.int())); einsum("...i,i...->...", [x, y]); einsum("iij,jk", [x, y]);
    linalg::solve(x, y); linalg::solve_triangular(x, y, TriangularOptions::new().left(d.flag())); linalg::inv(x); linalg::det(x); linalg::slogdet(x).1;
    linalg::cholesky(x); linalg::qr(x).1; linalg::eigh(x).1; linalg::svd(x).0; linalg::svdvals(x); linalg::cross(x, y, d.int());
    x.conv1d_with(y, None, conv(d)); x.conv2d_with(x, None, conv(d)); x.conv_transpose1d_with(x, None, conv(d)); x.conv_transpose3d_with(x, None, conv(d));
    x.max_pool1d_with(d.int(), pool(d)); x.max_pool2d_with(d.ints(), pool(d)); x.avg_pool2d_with(d.int(), pool(d)); x.avg_pool3d_with(d.int(), pool(d));
    x.max_unpool1d(y, d.int()); x.adaptive_avg_pool2d(d.ints()); x.interpolate(Resize::scale(d.float())); x.interpolate(Resize::size(d.int()).linear());
    x.layer_norm(x.shape().last().unwrap_or(&0).to_owned(), None, None, d.float()); x.rms_norm(y.shape(), y, 0.1); x.group_norm(d.int(), None, None, 0.1);
    x.batch_norm(None, None, None, BatchNormOptions::new().training(true)); x.normalize(d.int()); x.cosine_similarity(y, d.int());
    x.scaled_dot_product_attention_with(x, y, AttentionOptions::new().is_causal(d.flag()).enable_gqa(d.flag()));
    x.scaled_dot_product_attention_with(x, x, AttentionOptions::new().attn_mask(y));
    x.scaled_dot_product_attention_with(x, x, AttentionOptions::new().position(d.int())); x.scaled_dot_product_attention_with(x, x, AttentionOptions::new().position(y));
    y.repeat_interleave(32, -1).linear(&x.repeat_interleave(32, -1).quantize(Quantization::Q4_0), None); Tensor::from_blocks(x, Quantization::Q8_0).dequantize();
    x.cross_entropy(y); x.nll_loss(y); x.mse_loss(y); x.binary_cross_entropy(x); x.kl_div(x); x.dropout(d.float()); x.dropout2d(0.5); x.bernoulli();
    x.multinomial(d.int(), d.flag()); x.like().zeros(d.ints()); x.like().arange(d.int(), d.int(), d.int()); x.like().arange(d.float(), d.float(), d.float());
    x.like().linspace(d.float(), d.float(), d.int()); x.like().eye(d.ints()); x.like().randint(d.int()..d.int(), d.ints()); x.like().randperm(d.int());
    changed(x, |x| x.scatter_(d.int(), y, y)); changed(x, |x| x.index_add_(d.int(), y, d.float()));
    changed(x, |x| x.scatter_reduce_(d.int(), y, y, ScatterReduce::Amin));
    changed(x, |x| x.index_reduce_(d.int(), y, d.float(), ScatterReduce::Mean));
    x.scatter_reduce(d.int(), y, x, ScatterReduce::Amax); x.index_reduce(d.int(), y, d.float(), ScatterReduce::Mean);
    x.median(); x.nanmedian_dim(d.int()).0; x.kthvalue(d.int(), d.int()).0; x.mode(d.int()).0; x.quantile(d.float()); x.nanquantile(y);
    x.nanmean_dim(d.ints()); x.count_nonzero(); x.histc(d.int(), d.float(), d.float()); x.cummin(d.int()).0; x.logcumsumexp(d.int());
    x.diff_with(d.int(), DiffOptions::new().n(d.int()).prepend(y)); x.trapezoid(y, d.int()); x.searchsorted(y, d.flag()); x.isin(y);
    x.unique_with(UniqueOptions::new().dim(d.int())).0; x.masked_scatter(&y.gt(0), y); x.index_copy(d.int(), y, x); x.index_fill(d.int(), y, d.float());
    x.index_put([y], d.float(), d.flag()); cat(x.tensor_split(d.int(), 0), 0); cat(x.tensor_split_at(d.ints(), 0), 0); x.tile(d.ints());
    x.rot90(d.int(), [d.int(), d.int()]); x.bitwise_left_shift(y); x.bitwise_right_shift(d.int()); x.copysign(y); x.sinc(); x.xlog1py(y); x.gammainc(y);
    x.hardtanh(d.float(), d.float()); x.celu(d.float()); x.glu(d.int()); x.prelu(y); x.gumbel_softmax(d.float(), d.flag(), d.int());
    x.interpolate(Resize::size(d.int()).cubic().antialias(d.flag())); x.grid_sample(y); x.pixel_shuffle(d.int()); x.pixel_unshuffle(d.int());
    x.like().ones([1, 2, 3]).affine_grid([1, 1, d.int(), d.int()], d.flag()); x.unfold2d_with(d.int(), FoldOptions::new().padding(d.int()));
    x.fold2d(d.int(), d.int()); x.adaptive_max_pool2d(d.ints()); x.instance_norm(None, None, None, BatchNormOptions::new().training(true));
    y.embedding_bag(x, None); y.ravel().embedding_bag(x, &tensor([0, d.int()])); furnace::data::pad_sequence([x, y]); x.smooth_l1_loss(y);
    x.reshape((-1, 1, 2)).ctc_loss(&tensor([1, d.int()]), &tensor([d.int()]), &tensor([d.int()])); x.gaussian_nll_loss(x, y);
    x.triplet_margin_loss(y, y); x.cosine_embedding_loss(x, y); x.kron(y); x.tensordot(y, d.ints(), d.ints()); x.cdist(y, d.float());
    linalg::lstsq(x, y); linalg::matrix_rank(x); linalg::cond(x, linalg::MatrixNorm::One); linalg::matrix_power(x, d.int()); linalg::lu(x).1;
    linalg::matrix_exp(x); linalg::cholesky_solve(y, x);
    complex(x, y); polar(x, y); x.angle(); x.sgn(); x.view_as_complex(); x.view_as_real(); x.vdot(y); x.adjoint(); linalg::eig(x).1;
    fft::fftn_with(x, FftOptions::new().dims(d.ints())); fft::irfft_with(x, FftOptions::new().sizes(d.int())); fft::rfft2(x); fft::fftshift_dim(x, d.ints());
    x.stft_with(d.int(), StftOptions::new().hop_length(d.int()).center(d.flag())); x.like().hann_window(d.int(), d.flag()); x.like().fftfreq(d.int(), d.float());
    x.istft_with(d.int(), StftOptions::new().hop_length(d.int()).length(d.int()));
    x.expand_as(y); x.i((.., d.ints()));
};

#[test]
fn no_argument_causes_a_foreign_panic() {
    let mut failures = Vec::new();
    for (number, &(name, call)) in CALLS.iter().enumerate() {
        let (mut draws, mut successes) = (Draws(Generator::new(number as u64)), 0);
        for round in 0..600 {
            let (x, y) = (draws.tensor(), draws.tensor());
            let y = if draws.flag() { y } else { x.to(y.dtype()) };
            let seed = draws.0.random();
            let f = |x: &Tensor| call(x, &y, &mut Draws(Generator::new(seed)));
            // A view may be vast, and so may the sizes of an empty tensor. Nothing more is done with those.
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let small = catch(|| f(&x)).is_ok_and(|result| result.shape().iter().all(|&size| size < 1000));
                let more = || match round % 4 {
                    0 => vjp(f, &x).1.call(&f(&x)),
                    1 => diff(f, &x),
                    2 => vmap(f, &x.expand([&[round / 4 % 3], x.shape()].concat())),
                    _ => compile(f).call(&x),
                };
                small && catch(|| more().to_string()).is_ok()
            }));
            successes += usize::from(matches!(outcome, Ok(true)));
            if outcome.is_err() {
                failures.push(format!(
                    "{name} in round {round}, on {}{:?} and {}{:?}",
                    x.dtype(),
                    x.shape(),
                    y.dtype(),
                    y.shape()
                ));
                break;
            }
        }
        failures.extend((successes == 0).then(|| format!("{name} never succeeded")));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
