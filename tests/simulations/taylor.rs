use furnace::prelude::*;
use furnace::{jet, profile};

use crate::support::{assert_fails, assert_near};
use crate::{assert_gradcheck, wave};

type Function = fn(&Tensor) -> Tensor;

fn nested(f: &dyn Fn(&Tensor) -> Tensor, x: &Tensor, order: usize) -> Tensor {
    if order == 0 { f(x) } else { diff(|x| nested(f, x, order - 1), x) }
}

/// Functions of a 2×2 matrix with elements between 0 and 1, from every family of rules.
const FUNCTIONS: &[Function] = &[
    |x| x * x.t() + x.square() - 3 / (x + 1) + x / x.sum(),
    |x| x.exp() + x.exp2() + x.expm1() + x.log() + x.log1p() + x.log2() + x.log10(),
    |x| x.sqrt() + x.rsqrt() + x.pow(3) + x.pow(1.5) + x.pow(x.t()),
    |x| x.sin() + x.cos() + x.tan() + x.sinh() + x.cosh() + x.tanh() + x.sigmoid(),
    |x| x.asin() + x.acos() + x.atan() + x.asinh() + (x + 1).acosh() + x.atanh() + x.atan2(x.t().cos()),
    |x| x.erf() + x.erfc().square() + x.erfinv() + x.lgamma() + x.hypot(x.t()) + x.logaddexp(x.t()),
    |x| x.gelu() + x.gelu_tanh() + x.silu() + x.softplus(),
    |x| ((x - 0.5).relu() + (x - 0.5).abs() + x.maximum(x.t().sin()) + x.clamp(0.3, 0.6) + (3 * x).floor()).exp(),
    |x| where_(&x.gt(0.5), (x - 0.5).sqrt(), x.square()) * x.detach(),
    |x| x.matmul(&x.sin()) + x.cumsum(0).cumprod(1) + x.prod() + x.max() + x.sort(0, true).0,
    |x| x.softmax(0) + x.log_softmax(1) + x.logsumexp() + x.layer_norm([2], None, None, 0.1),
    |x| linalg::solve(&(x + 2 * eye(2)), &x.exp()) + linalg::det(x) + linalg::cholesky(&(x.matmul(&x.t()) + eye(2))),
    |x| x.reshape([1, 1, 4]).conv1d(&x.i(0).sin().reshape([1, 1, 2]), None).max_pool1d(2),
    |x| x.unsqueeze(0).scaled_dot_product_attention(&x.unsqueeze(0), &x.sin().unsqueeze(0)),
    |x| grad(|x| (x.tanh() * x.sigmoid().t()).sum(), x),
    |x| vmap(|row| cat([row.exp(), row.i(vec![1, 1]).sin()], 0).prod(), x),
    |x| custom_jvp(|x| x.round(), |x, _, dx| x.cos() * dx, x) * checkpoint(|(), x| x.sin(), &(), x),
    |x| scan(|carry, row| ((carry * row).sin() + 1, carry.clone()), &tensor([1.0, 2.0]), x).0,
    |x| vmap(|row| cond(&row.i(0).gt(0.5), Tensor::exp, Tensor::sin, row), x),
    |x| grad(|x| while_loop(|y| y.sum().lt(9), |y| y * x.exp(), x).sum(), x),
    |x| compile(|x: &Tensor| x.tanh() * x).call(x),
];

fn point() -> Tensor {
    tensor([[0.2, 0.7], [0.55, 0.4]])
}

#[test]
fn jets_agree_with_nested_forward_mode() {
    let terms = [1.0, 2.0, 3.0].map(|scale| wave(scale, &[2, 2]));
    let curve = |t: &Tensor| point() + t * &terms[0] + t.square() / 2 * &terms[1] + t.pow(3) / 6 * &terms[2];
    for f in FUNCTIONS {
        let (value, derivatives) = jet(f, &point(), &terms);
        for (order, found) in [value].iter().chain(&derivatives).enumerate() {
            assert_near(found, &nested(&|t| f(&curve(t)), &tensor(0.0), order), 1e-10);
        }
    }
}

#[test]
fn laplacians_are_traces_of_hessians() {
    for f in FUNCTIONS {
        let total = |x: &Tensor| f(x).sin().sum();
        let second = |k| {
            let axis = eye(4).i(k).reshape([2, 2]);
            nested(&|t| total(&(point() + t * &axis)), &tensor(0.0), 2)
        };
        assert_near(&laplacian(total, &point()), &(0..4).map(second).sum(), 1e-10);
    }
    assert_eq!(laplacian(|x| x.sum().exp(), &zeros([0])).item(), 0.0);
}

#[test]
fn jets_of_known_series() {
    // Tangent and Bell numbers, and a power at 0, where a recurrence would divide by 0.
    let zero = tensor(0.0);
    assert_near(&diff_n(Tensor::tan, &zero, 11), &tensor(353_792.0), 1e-14);
    assert_near(&diff_n(|x| x.expm1().exp(), &zero, 10), &tensor(115_975.0), 1e-14);
    assert_eq!([3, 4, 5].map(|order| diff_n(|x| x.pow(4), &zero, order).item()), [0.0, 24.0, 0.0]);
    let (_, derivatives) = jet(|(a, b)| (a * b, b.gt(0)), &(&zero, &tensor(2.0)), &[(tensor(1.0), tensor(3.0))]);
    assert_eq!(derivatives[0].0.item(), 2.0);
    assert_fails(|| jet(Tensor::exp, &zero, &[ones([2])]), "jet: the derivative of");
    assert_fails(|| diff_n(Tensor::exp, &zero, 65), "diff_n: the order 65 is above the limit of 64");
}

#[test]
fn a_high_order_goes_through_a_loop_a_checkpoint_and_a_compiled_function() {
    // Nested forward mode would carry 2²⁰ tensors.
    let power = |x: &Tensor| fori_loop(|_, product| product * x, &tensor(1.0), 0..20);
    let compiled = compile(|x: &Tensor| checkpoint(move |(), x| power(x), &(), x));
    assert_near(
        &diff_n(|x| compiled.call(x), &tensor(0.5), 20),
        &tensor((1..=20).map(f64::from).product::<f64>()),
        1e-13,
    );
}

#[test]
fn the_work_is_quadratic_in_the_order() {
    let x = point();
    let calls = |order: usize| {
        let f = |x: &Tensor| (x.sin().matmul(&x.exp()).tanh() / x.sqrt()).sigmoid().log();
        profile(|| diff_n(f, &x, order)).by_operation().iter().map(|row| row.calls).sum::<usize>()
    };
    let (low, high) = (calls(12), calls(24));
    assert!(3 * low < high && high < 5 * low, "{low} and {high} kernels");
}

#[test]
fn both_can_be_transformed_in_turn() {
    let net = |w: &Tensor, x: &Tensor| x.matmul(w).tanh().matmul(w).sin();
    let (w, x) = (point(), wave(1.0, &[2]));
    assert_gradcheck(|(w, x)| diff_n(|x| net(w, x), x, 3), &(w.clone(), x.clone()), 2);
    assert_gradcheck(|(w, x)| laplacian(|x| net(w, x), x), &(w.clone(), x.clone()), 2);

    let radial = |x: &Tensor| x.square().sum().pow(2);
    assert_near(&laplacian(|x| laplacian(radial, x), &wave(1.0, &[3])), &tensor(120.0), 1e-12);
    let rows = wave(2.0, &[5, 3]);
    let each = compile(|rows: &Tensor| vmap(|x| laplacian(radial, x), rows));
    assert_near(&each.call(&rows), &(20 * rows.square().sum_dim(1)), 1e-12);
    let variable = x.requires_grad();
    assert_near(&diff_n(Tensor::sin, &variable, 2).sum().backward().wrt(&variable), &-x.cos(), 1e-14);
}
