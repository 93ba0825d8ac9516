use furnace::prelude::*;
use furnace::{implicit_fixed_point, implicit_root};

use crate::support::assert_near;
use crate::wave;

fn step(x: &Tensor, (w, b): &(Tensor, Tensor)) -> Tensor {
    (w * (x.roll(1, 0) + 0.5 * x.roll(-1, 0)) + b).tanh()
}

fn iterate(parameters: &(Tensor, Tensor)) -> Tensor {
    fori_loop(|_, x| step(x, parameters), &parameters.1.zeros_like(), 0..70)
}

#[test]
fn many_unknowns_need_no_matrix() {
    // The Jacobian would take 20 GB.
    let parameters = (tensor(0.4), wave(1.0, &[50_000]));
    let found = grad(|p| implicit_fixed_point(step, iterate, p).square().sum(), &parameters);
    let expected = grad(|p| iterate(p).square().sum(), &parameters);
    assert_near(&found.0, &expected.0, 1e-9);
    assert_near(&found.1, &expected.1, 1e-9);
}

#[test]
fn matrix_free_derivatives_nest() {
    let b = wave(1.0, &[300]);
    let all = |solve: &dyn Fn(&(Tensor, Tensor)) -> Tensor, w: &Tensor| {
        let loss = |w: &Tensor| solve(&(w.clone(), b.clone())).square().sum();
        stack([diff(loss, w), grad(|w| grad(loss, w), w), diff(|w| grad(loss, w), w)], 0)
    };
    let implicitly = |w: &Tensor| vmap(|w| all(&|p| implicit_fixed_point(step, iterate, p), w), w);
    let weights = tensor([0.2, 0.4]);
    let expected = vmap(|w| all(&iterate, w), &weights);
    assert_near(&implicitly(&weights), &expected, 1e-9);
    assert_near(&compile(implicitly).call(&weights), &expected, 1e-9);
}

#[test]
fn a_system_that_defeats_the_iterations_is_factorised() {
    // For a cyclic shift, no Krylov space smaller than the whole has anything that lowers the residual.
    let root = |p: &Tensor| implicit_root(|x, p| x.roll(1, 0) - p, |p: &Tensor| p.roll(-1, 0), p);
    let (p, first) = (wave(1.0, &[300]), |p: &Tensor| root(p).i(0));
    assert_near(&grad(first, &p), &eye(300).i(1), 1e-12);
    assert_near(&compile(|p: &Tensor| grad(first, p)).call(&p), &eye(300).i(1), 1e-12);
}

#[test]
fn a_large_residual_may_read_values() {
    let residual = |x: &Tensor, p: &Tensor| if x.i(0).item() > 0.0 { x.square() - p } else { x - p };
    let p = wave(1.0, &[300]) + 2;
    assert_near(&grad(|p| implicit_root(residual, Tensor::sqrt, p).sum(), &p), &(0.5 / p.sqrt()), 1e-12);
}

#[test]
fn a_singular_example_spoils_no_other() {
    let root = |p: &Tensor| implicit_root(|x, p| x.square() - p, Tensor::sqrt, p);
    let slopes = vmap(|p| grad(root, p), &tensor([0.0, 4.0])).to_vec::<f64>();
    assert!(!slopes[0].is_finite() && slopes[1] == 0.25, "{slopes:?}");
}
