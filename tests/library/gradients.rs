//! Every primitive against finite differences, to third order. A backend that records what it runs shows that none is missed.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use furnace::backend::{Backend, Call, Elementwise, Op, Outcome, Support};
use furnace::linalg::TriangularOptions;
use furnace::prelude::*;
use furnace::{BatchNormOptions, gradcheck};

use crate::support::{assert_near, randn64};

/// The CPU, noting the name of each primitive. It can also decline those that are fused.
struct Recorder {
    seen: Arc<Mutex<BTreeSet<&'static str>>>,
    decline_fused: bool,
}

impl Backend for Recorder {
    fn name(&self) -> &str {
        "recorder"
    }

    fn run(&self, call: &mut Call<'_>) -> furnace::Result<Outcome> {
        let name = call.op().name();
        self.seen.lock().unwrap().extend([name, if let Op::Map(map) = call.op() { map.function.name() } else { name }]);
        let parts = [
            "Softmax",
            "Norm",
            "Attention",
            "Lstm",
            "Step",
            "MaxPoolBackward",
            "Mixed",
            "Dequantize",
            "Lu",
            "Cofactors",
            "RunningExtreme",
        ];
        let fused = parts.iter().any(|part| name.contains(part))
            || matches!(call.op(), Op::Map(map) if map.function.name().ends_with("_slope"));
        if self.decline_fused && fused { Ok(Outcome::Unsupported) } else { cpu().backend().run(call) }
    }

    fn support(&self, _: &Op, _: DType) -> Support {
        Support::Kernel
    }
}

type Function = Box<dyn Fn(&Vec<Tensor>) -> Vec<Tensor>>;

trait Results {
    fn into_list(self) -> Vec<Tensor>;
}

impl<T: Tree> Results for T {
    fn into_list(self) -> Vec<Tensor> {
        self.named_tensors().into_iter().map(|(_, tensor)| tensor).collect()
    }
}

/// Each row is some named inputs, with their shapes, and a function of them. Inputs are normal draws.
macro_rules! table {
    ($([$($input:ident $shape:tt),*] $body:expr;)*) => {
        vec![$((stringify!($body), vec![$(randn64($shape)),*], Box::new(|inputs: &Vec<Tensor>| {
            let [$($input),*] = &inputs[..] else { unreachable!() };
            $body.into_list()
        }) as Function)),*]
    };
}

fn unit(x: &Tensor) -> Tensor {
    x.sin() * 0.8
}

fn positive(x: &Tensor) -> Tensor {
    x.square() + 0.5
}

fn definite(a: &Tensor) -> Tensor {
    a.matmul(&a.t()) + eye(a.size(-1))
}

fn trained(mut optimizer: impl optim::Optimizer, start: &Tensor) -> Tensor {
    let mut w = start.clone();
    for _ in 0..2 {
        let gradient = grad(|w| w.exp().sum(), &w);
        optimizer.step(&mut w, &gradient);
    }
    w
}

/// An LSTM of size 2 that reads in both directions, all of whose tensors come from `weight`.
fn both_ways(weight: &Tensor) -> nn::Lstm {
    let part = |like: &Tensor| weight.ravel().narrow(0, 0, like.numel()).reshape(like.shape());
    Generator::new(0).scope(|| nn::Lstm::new(1, 2).bidirectional(true)).map_tensors(part)
}

fn cases() -> Vec<(&'static str, Vec<Tensor>, Function)> {
    table! {
        [x [3]] [-x, x.abs(), x.square(), x.relu(), x * x.sign(), x * x.floor(), x * x.ceil(), x * x.trunc(), x * x.round()];
        [x [3]] [x.exp(), x.exp2(), x.expm1(), x.sin(), x.cos(), x.atan(), x.sinh(), x.cosh(), x.tanh(), x.asinh(), x.erf()];
        [x [3]] [x.erfc(), x.sigmoid(), x.gelu(), x.gelu_tanh(), x.silu(), x.clamp(-0.5, 0.5), x.nan_to_num()];
        [x [3]] [Tensor::tan, Tensor::asin, Tensor::acos, Tensor::atanh, Tensor::erfinv].map(|f| f(&unit(x)));
        [x [3]] [Tensor::log, Tensor::log2, Tensor::log10, Tensor::log1p, Tensor::sqrt, Tensor::rsqrt].map(|f| f(&positive(x)));
        [x [3]] [positive(x).lgamma(), positive(x).digamma(), (positive(x) + 1).acosh(), positive(x).polygamma(1)];
        [a [2, 1], b [3]] [a + b, a - b, a * b, a / positive(b), positive(a).pow(b), a.pow(5), a % positive(b), a.fmod(positive(b))];
        [a [2, 1], b [3]] [a.maximum(b), a.minimum(b), a.atan2(b), a.hypot(b), a.logaddexp(b), a * a.floor_divide(b)];
        [a [3], b [3]] where_(&(!(a.lt(b) & a.le(0) | a.eq(b)) ^ a.ne(0)), a.exp(), b.sin()) * a.trunc_divide(b);
        [x [2, 3, 4]] [x.permute([2, 0, 1]).reshape([4, 6]), x.i((1, .., 1..3)).expand([2, 3, 2]), x.diagonal(1, 1, 2), x.unfold(2, 2, 1)];
        [x [2, 3]] [x.t().contiguous(), x.to(cpu()).exp().to(x.device()), x.pad([1, 2], 3.0), x.flip(1), x.tril(0)];
        [x [2, 3], y [3]] { let mut x = x.exp(); x.set(1, y.sin()); x.set((.., tensor([2, 0])), y.i(..2)); cat([&x, &y.unsqueeze(0)], 0) };
        [x [2, 3]] [x.sum_dim(0), x.prod_dim(1), x.amax_dim(1), x.amin_dim(0), x.max_dim(1).0, x.min_dim(0).0, x.cumsum(1), x.cumprod(1)];
        [x [4]] (x * tensor([1.0, 0.0, 1.0, 0.0])).cumprod(0);
        [x [2, 3], y [2, 2]] [x.sort(1, true).0, x.scatter(1, &tensor([[2, 0], [1, 2]]), y), x.index_add(1, &tensor([1, 1]), y)];
        [x [6]] x.masked_select(&x.gt(0)) * x.dropout(0.5).sum();
        [a [2, 2, 3], b [3, 2], c [2, 3, 1]] [a.matmul(b), a.matmul(c), b.t().matmul(c)];
        [x [2, 4, 4, 3], w [2, 2, 2, 2], b [2]] x.conv2d_with(w, b, ConvOptions::new().stride([2, 1]).padding(1).groups(2));
        [x [1, 2, 3], w [2, 1, 2]] x.conv_transpose1d_with(w, None, ConvOptions::new().stride(2).dilation(2));
        [x [1, 2, 4, 3]] [x.exp().max_pool2d_with(2, PoolOptions::new().stride(1)), x.exp().avg_pool2d_with(2, PoolOptions::new().padding(1))];
        [x [2, 3]] [x.softmax(0), x.log_softmax(1)];
        [x [3, 4]] [x.cross_entropy(&tensor([2, -100, 0])), x.t().cross_entropy(&tensor([1, 1, 0, 2]))];
        [x [2, 4], w [4], b [4]] [x.layer_norm(4, w, b, 0.1), x.rms_norm(4, w, 0.1), x.layer_norm(4, None, None, 0.1)];
        [x [3, 2, 2], w [2], b [2]] x.batch_norm(None, w, b, BatchNormOptions::new().training(true).eps(0.1));
        [q [2, 3, 2], k [2, 3, 2], v [2, 3, 1]] q.scaled_dot_product_attention_with(k, v, AttentionOptions::new().is_causal(true));
        [q [4, 3, 2], k [2, 3, 2], v [2, 3, 1]] q.scaled_dot_product_attention_with(k, v, AttentionOptions::new().enable_gqa(true));
        [q [2, 2], k [3, 2], v [3, 2], mask [2, 3]] q.scaled_dot_product_attention_with(k, v, AttentionOptions::new().attn_mask(mask));
        [q [1, 2, 2, 2], k [1, 1, 4, 2]] q.scaled_dot_product_attention_with(k, k, AttentionOptions::new().enable_gqa(true).position(1));
        [x [2]] x.linear(&linspace(-1, 1, 64).reshape([2, 32]).quantize(Quantization::Q4_0).t(), None).i(..3).sin();
        [x [3, 2, 1], w [8, 2], h [2, 2, 2], c [2, 2, 2]] both_ways(w).forward_with(x, &(h.clone(), c.clone()));
        [w [2], lr []] trained(optim::Sgd::new(unit(lr) * 0.1).momentum(0.9).nesterov(true).weight_decay(0.1), w);
        [w [2], lr []] [trained(optim::Adam::new(unit(lr) * 0.1).weight_decay(0.1), w), trained(optim::AdamW::new(0.1), w)];
        [a [3, 3], b [3, 2]] [linalg::solve(&definite(a), b), linalg::solve_triangular(&definite(a), b, TriangularOptions::new().upper(true))];
        [a [3, 3]] [linalg::det(a), linalg::slogdet(&definite(a)).1, linalg::cholesky(&definite(a))];
        [x [2, 5]] (fft::irfft(&fft::rfft(x).square()), fft::ifft(&fft::fft(x).exp()).view_as_real());
        [a [3, 3]] (linalg::eigvals(a).exp().sum().real(), linalg::eig(a).1.abs().square().sum_dim(1));
        [a [2, 2, 2]] (linalg::det(&a.view_as_complex()).view_as_real(), linalg::svd(&a.view_as_complex()).0.abs());
        [a [3, 3], b [3]] linalg::det(&(b.outer(b) + a * 1e-30));
        [a [3, 2]] [linalg::lu(a), linalg::lu(&a.t())].map(|(_, l, u)| (l, u));
        [a [3, 3]] linalg::det(&(a.expand([64, 3, 3]) * arange(1, 65, 1).reshape([64, 1, 1]) / 64)).mean();
        [x [2, 3]] [x.cummax(1).0, x.logcumsumexp(1)];
        [a [3, 2]] [linalg::qr(a), linalg::qr(&a.t())].map(|(q, r)| (q.square(), r.square()));
        [a [3, 3]] (linalg::eigh(&definite(a)).1.square(), linalg::eigh(&definite(a)).0, linalg::eigvalsh(&definite(a)));
        [a [3, 2]] ([linalg::svd(a), linalg::svd(&a.t())].map(|(u, s, vh)| (u.square(), s, vh.square())), linalg::svdvals(a));
    }
}

#[test]
fn every_primitive_is_right_to_third_order() {
    let seen = Arc::<Mutex<BTreeSet<&str>>>::default();
    with_default_device(&Device::new(Recorder { seen: seen.clone(), decline_fused: false }), || {
        manual_seed(3);
        let cases = cases();
        seen.lock().unwrap().clear();
        let failures: Vec<_> =
            cases.iter().filter_map(|(name, x, f)| Some(format!("{name}: {}", gradcheck(f, x).err()?))).collect();
        assert!(failures.is_empty(), "{failures:#?}");
    });
    // One serves only as a part of a definition, and the others have no rules of their own.
    seen.lock().unwrap().extend([Elementwise::SigmoidBackward.name(), "SumOfSquares", "Scale"]);
    // No transformation is given a shortcut. `long_tail.rs` compares each with its composition.
    let shortcuts = "Triangle GammaMass frac logit hardsigmoid leaky_relu copysign replace_nan bitwise_left_shift bitwise_right_shift lerp";
    seen.lock().unwrap().extend(shortcuts.split(' '));
    let all = Op::NAMES.iter().copied().chain(Elementwise::ALL.iter().map(|function| function.name()));
    let unchecked: Vec<_> = all.filter(|name| !seen.lock().unwrap().contains(name)).collect();
    assert!(unchecked.is_empty(), "add a row that uses each of {unchecked:?}");
}

#[test]
fn fused_primitives_match_their_definitions() {
    let [fused, plain] = [false, true].map(|decline_fused| {
        with_default_device(&Device::new(Recorder { seen: Arc::default(), decline_fused }), || {
            manual_seed(3);
            let results = cases().into_iter().map(|(_, x, f)| {
                let (y, pullback) = vjp(&f, &x);
                (f(&x), pullback.call(&y.map_tensors(Tensor::sin)))
            });
            results.collect::<Vec<_>>().to(cpu()).into_list()
        })
    });
    fused.iter().zip(&plain).for_each(|(fused, plain)| assert_near(fused, plain, 1e-11));
}

#[test]
fn every_primitive_batches_as_a_loop_would() {
    manual_seed(3);
    // The one row that selects by value and draws has no batched form to compare.
    for (name, x, f) in cases().into_iter().filter(|(name, ..)| !name.contains("masked_select")) {
        let both = |x: &Vec<Tensor>| {
            let (y, pullback) = vjp(&f, x);
            (pullback.call(&y), jvp(&f, x, x))
        };
        let other = x.map_tensors(|x| x * 0.9 + 0.05);
        let mapped = vmap(both, &x.zip_tensors(&other, |a, b| stack([a, b], 0))).into_list();
        let looped = both(&x).zip_tensors(&both(&other), |a, b| stack([a, b], 0)).into_list();
        println!("{name}");
        mapped.iter().zip(&looped).for_each(|(mapped, looped)| assert_near(mapped, looped, 1e-9));
    }
}

#[test]
fn singular_determinants_have_true_derivatives() {
    for a in [[[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [1.0, 0.0, 1.0]], [[1.0; 3]; 3], [[0.0; 3]; 3]] {
        let by_cofactors = |a: &Tensor| a.i(0).dot(&linalg::cross(&a.i(1), &a.i(2), 0));
        assert_near(&grad(linalg::det, &tensor(a)), &grad(by_cofactors, &tensor(a)), 1e-12);
        let third = |f: &dyn Fn(&Tensor) -> Tensor| jacobian(|a| hessian(f, a), &tensor(a));
        assert_near(&third(&linalg::det), &third(&by_cofactors), 1e-9);
    }
}

#[test]
fn the_checker_finds_a_fault_at_each_order() {
    // Each is right up to the order given, where a detached factor starts to matter.
    for order in 1..=3 {
        let wrong = |x: &Tensor| custom_jvp(|x| x.exp(), move |x, _, dx| dx * taylor(x, order), x);
        let error = gradcheck(wrong, &tensor(0.3)).unwrap_err().to_string();
        assert!(error.starts_with(&format!("gradcheck: derivative {order} ")), "{error}");
    }
}

/// The first `terms - 1` terms of the series of `exp` around the value of `x`.
fn taylor(x: &Tensor, terms: i64) -> Tensor {
    (0..terms - 1).fold(x.zeros_like(), |sum, power| sum + (x - x.detach()).pow(power) * x.detach().exp())
}
