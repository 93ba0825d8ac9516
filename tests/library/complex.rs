//! Complex tensors, against `num-complex` and against identities.

use furnace::linalg::TriangularOptions;
use furnace::prelude::*;
use furnace::{Complex, complex, gradcheck};

use crate::support::{assert_fails, randn64};

type C = Complex<f64>;

pub fn randn128(shape: impl furnace::Ints) -> Tensor {
    default_device().with_dtype(DType::C128).randn(shape)
}

#[track_caller]
pub fn assert_same(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.shape(), expected.shape());
    let (distance, size) = ((actual - expected).norm().item(), expected.norm().item());
    assert!(distance <= tolerance * size.max(1.0), "got {actual:.9}, expected {expected:.9}");
}

type Pair = (&'static str, fn(&Tensor) -> Tensor, fn(C) -> C);

macro_rules! alike {
    ($($ours:ident $theirs:ident),*) => {{
        let pairs: Vec<Pair> = vec![$((stringify!($ours), Tensor::$ours, |z| C::from(z.$theirs()))),*];
        pairs
    }};
}

fn functions() -> Vec<Pair> {
    let named = alike!(exp exp, exp2 exp2, log ln, log2 log2, log10 log10, sqrt sqrt, sin sin, cos cos, tan tan, sinh sinh,
        cosh cosh, tanh tanh, asin asin, acos acos, atan atan, asinh asinh, acosh acosh, atanh atanh, reciprocal inv, abs norm,
        angle arg, conj conj);
    let composed: [Pair; 9] = [
        ("expm1", Tensor::expm1, |z| z.exp() - 1.0),
        ("log1p", Tensor::log1p, |z| (z + 1.0).ln()),
        ("rsqrt", Tensor::rsqrt, |z| z.sqrt().inv()),
        ("square", Tensor::square, |z| z * z),
        ("sigmoid", Tensor::sigmoid, |z| ((-z).exp() + 1.0).inv()),
        ("sgn", Tensor::sgn, |z| z / z.norm()),
        ("whole power", |z| z.pow(-5), |z| z.powi(-5)),
        ("complex power", |z| z.pow(C::new(0.3, 1.0)), |z| z.powc(C::new(0.3, 1.0))),
        ("arithmetic", |z| (C::I - z) * (2.0 * z) / (z + 3), |z| (C::I - z) * (2.0 * z) / (z + 3.0)),
    ];
    [&named[..], &composed].concat()
}

#[test]
fn elementary_functions_agree_with_num_complex() {
    manual_seed(0);
    let z = randn128([200]) * 2;
    for (name, ours, theirs) in functions() {
        println!("{name}");
        let expected = tensor(z.to_vec().into_iter().map(theirs).collect::<Vec<_>>());
        assert_same(&(ours(&z) / &expected), &expected.ones_like(), 1e-12);
        assert_same(&(ours(&z.to(DType::C64)) / &expected), &expected.ones_like(), 2e-5);
        // The imaginary axis is where formulas change sides. Three functions have their cuts there, but not so near 0.
        gradcheck(ours, &tensor([C::new(0.0, 0.7), C::new(-0.6, -0.6), C::new(1.3, 0.2)])).unwrap();
    }
}

#[test]
fn small_and_large_arguments_keep_their_digits() {
    let tiny = tensor(C::new(1e-200, -3e-200));
    for f in [Tensor::expm1, Tensor::log1p, Tensor::tanh, Tensor::asin, Tensor::atanh] {
        assert_same(&(f(&tiny) / &tiny), &tensor(1.0), 1e-15);
    }
    assert_eq!(tensor(C::new(800.0, 1.0)).tanh(), tensor(1.0));
    assert_same(&tensor([C::new(3e200, 0.0), C::new(0.0, 4e200)]).norm().log(), &tensor(5e200f64.ln()), 1e-15);
}

#[test]
fn gradients_follow_the_real_view() {
    let z = tensor([C::new(1.0, 2.0)]);
    assert_same(&grad(|z| z.abs().square().sum(), &z), &(2 * &z), 1e-15);
    assert_eq!(vjp(|z| z * z, &z).1.call(&z.ones_like()), (2 * &z).conj());
    assert_eq!(diff(|z| z.pow(3), &z), 3 * &z * &z);
    assert_same(&diff_n(Tensor::exp, &z, 4), &z.exp(), 1e-14);
    let variable = z.requires_grad();
    assert_eq!((&variable * C::I).real().sum().backward().wrt(&variable), tensor([-C::I]));
    assert_fails(|| grad(|z| z.sum(), &z), "grad: needs real floats, but got c128");
    assert_fails(|| jvp(Tensor::exp, &z, &z.real()), "complex in only one of the two trees");
}

#[test]
fn loops_buffers_and_compiled_state_hold_complex_values() {
    manual_seed(1);
    let (start, factors) = (randn128([3]), randn128([5, 3]));
    let last = |start: &Tensor| scan(|z, factor| (z * factor, ()), start, &factors).0;
    assert_same(&last(&start), &(&start * factors.prod_dim(0)), 1e-14);
    assert_same(&grad(|z| last(z).real().sum(), &start), &factors.cumprod(0).i(-1).conj(), 1e-14);

    let step = compile_mut(|(history, total): &mut (Tensor, Buffer), (row, z): &(Tensor, Tensor)| {
        history.set(row, z);
        total.set(total.get() + z);
    });
    let mut state = (factors.zeros_like(), Buffer::new(start.zeros_like()));
    (0..5).for_each(|row| step.call(&mut state, &(tensor(row), factors.i(row))));
    assert_eq!(state.0, factors);
    assert_same(&state.1.get(), &factors.sum_dim(0), 1e-14);

    // The same function is traced anew for a real input.
    let doubled = compile(|x: &Tensor| x * 2);
    assert_eq!((doubled.call(&start), doubled.call(&start.real())), (2 * &start, 2 * start.real()));
}

#[test]
fn an_optimizer_trains_a_complex_weight_as_its_real_view() {
    manual_seed(2);
    let (target, mut weight) = (randn128([4]), randn128([4]));
    let (mut pairs, mut frozen) = (weight.view_as_real(), weight.clone());
    frozen.freeze("");
    let (before, loss) = (frozen.clone(), |z: &Tensor| (z * z - &target).abs().sum());
    let mut optimizers = [(); 3].map(|()| optim::AdamW::new(0.1));
    for _ in 0..3 {
        let gradients =
            (grad(loss, &weight), grad(|pairs| loss(&pairs.view_as_complex()), &pairs), grad(loss, &frozen));
        optimizers[0].step(&mut weight, &gradients.0);
        optimizers[1].step(&mut pairs, &gradients.1);
        optimizers[2].step(&mut frozen, &gradients.2);
    }
    assert_same(&weight, &pairs.view_as_complex(), 1e-14);
    assert_eq!(frozen, before);
    assert_eq!(weight.named_tensors().len(), 1);
    assert_eq!([DType::F32, DType::BF16].map(|dtype| weight.cast_floats(dtype).dtype()), [DType::C64, DType::C128]);
}

#[test]
fn imaginary_parts_are_never_dropped_in_silence() {
    let (z, x) = (tensor([C::new(1.0, 2.0), C::new(3.0, -4.0)]), tensor([1.0, 2.0]));
    assert_fails(|| z.to_vec::<f64>(), "f64 cannot hold complex numbers");
    assert_fails(|| x.clone().set(0, z.i(0)), "got complex numbers");
    assert_fails(|| x.clone().set(0, C::I), "got complex numbers");
    assert_fails(|| x.full_like(C::I), "got complex numbers");
    assert_fails(|| x.masked_fill(&x.gt(1), C::I), "got complex numbers");
    assert_fails(|| std::ops::AddAssign::add_assign(&mut x.clone(), &z), "cannot store c128 in f64");
    assert_fails(|| z.relu(), "relu: is not defined for complex numbers");
    assert_fails(|| z.softmax(0), "softmax: ");
    assert_fails(|| z.mse_loss(&z), "mse_loss: ");
    assert_fails(|| z.cosine_similarity(&x, 0), "cosine_similarity: needs real floats");
    assert_fails(|| x.triplet_margin_loss(&z, &x), "triplet_margin_loss: needs real floats");
    assert_fails(|| z.unsqueeze(0).cdist(&x.unsqueeze(0), 2.0), "cdist: needs real floats");
    assert_fails(|| z.amax_dim(0), "is not defined for complex numbers");
    assert_eq!(z.to(DType::F64), tensor([1.0, 3.0]));
    assert_eq!(z.to(DType::C64).to_string(), "tensor([1.+2.j, 3.-4.j])");
    assert_eq!((z.var().item(), z.cov().item_as()), (20.0, C::new(20.0, 0.0)));
}

#[test]
fn normal_draws_have_a_variance_of_one() {
    manual_seed(3);
    let z = randn128([40_000]);
    assert!((z.var().item() - 1.0).abs() < 0.03 && (&z * &z).mean().abs().item() < 0.03);
}

#[test]
fn factors_multiply_back_to_their_matrix() {
    manual_seed(4);
    let assert_orthonormal = |q: &Tensor| assert_same(&q.adjoint().matmul(q), &eye(q.size(-1)), 1e-12);
    for (m, n, rank) in [(1, 1, 1), (7, 7, 7), (30, 11, 11), (9, 20, 9), (12, 12, 3), (4, 3, 0)] {
        let a = randn128([m, rank]).matmul(&randn128([rank, n]));
        let (q, r) = linalg::qr(&a);
        assert_same(&q.matmul(&r.triu(0)), &a, 1e-13);
        let (u, s, vh) = linalg::svd(&a);
        assert_same(&(&u * s).matmul(&vh), &a, 1e-13);
        let gram = a.adjoint().matmul(&a) + eye(n);
        let (values, vectors) = linalg::eigh(&gram.tril(0));
        assert_same(&(&vectors * &values).matmul(&vectors.adjoint()), &gram, 1e-13);
        [q, u, vh.adjoint(), vectors].iter().for_each(assert_orthonormal);

        let lower = linalg::cholesky(&gram.tril(0));
        assert_same(&lower.matmul(&lower.adjoint()), &gram, 1e-13);
        let (triangle, b) = (&lower * C::new(0.6, 0.8), randn128([n, 2]));
        assert_same(&triangle.matmul(&linalg::solve_triangular(&triangle, &b, TriangularOptions::new())), &b, 1e-11);
        let (sign, log) = linalg::slogdet(&(&gram * C::I));
        assert_same(&(sign * (log - values.log().sum()).exp()), &tensor(C::I.powi(n)), 1e-11);
    }
}

#[test]
fn eigenvectors_of_general_matrices_solve_their_equation() {
    manual_seed(5);
    let f64s = default_device().with_dtype(DType::F64);
    let scales = f64s.logspace(-6, 6, 8, 10);
    let matrices = [
        randn64([3, 40, 40]),
        randn128([25, 25]),
        // Two threads share these, and a block that splits off at the top leaves rows above the next.
        randn64([101, 101]),
        randn128([70, 70]),
        randn64([90, 90]) * (f64s.arange(0, 90, 1).lt(20).unsqueeze(1) | f64s.arange(0, 90, 1).ge(20)),
        randn64([6, 6]) * 1e200,
        // The plain shifts make no progress on a cycle.
        f64s.eye(9).roll(1, 0),
        f64s.eye(9).roll(1, 0) * C::I,
        f64s.ones([5, 5]),
        f64s.zeros([3, 3]),
        randn64([8, 8]) * &scales / scales.unsqueeze(1),
    ];
    for a in &matrices {
        let (values, vectors) = linalg::eig(a);
        let size = a.abs().max().item().max(1.0);
        assert_same(&(a.matmul(&vectors) / size), &(&vectors * values.unsqueeze(-2) / size), 1e-12);
        assert_same(&vectors.norm_dim(-2), &values.real().ones_like(), 1e-14);
        assert_same(&(linalg::eigvals(a).sum_dim(-1) / size), &(a.diagonal(0, -2, -1).sum_dim(-1) / size), 1e-12);
        if !a.is_complex() {
            let sorted = |x: Tensor| x.sort(-1, false).0;
            assert_eq!(sorted(values.imag()), sorted(-values.imag()));
        }
    }
    assert_fails(|| linalg::eig(&tensor([[f64::NAN]])), "eig: the matrix does not converge");
}

#[test]
fn a_singular_determinant_has_its_true_derivative() {
    manual_seed(6);
    let (a, direction) = (randn128([4, 3]).matmul(&randn128([3, 4])), randn128([4, 4]));
    let along = |step: f64| linalg::det(&(&a + &direction * step));
    assert_same(&jvp(linalg::det, &a, &direction).1, &((along(1e-6) - along(-1e-6)) / 2e-6), 1e-7);
}

#[test]
fn a_convolution_is_bilinear() {
    manual_seed(7);
    let (x, w) = (randn128([1, 2, 6]), randn128([3, 2, 2]));
    let by_sum = einsum("bctk,fck->bft", [&x.unfold(2, 2, 1), &w]);
    assert_same(&x.conv1d(&w, None), &by_sum, 1e-14);
    assert_eq!(complex(&x.real(), &x.imag()), x);
}
