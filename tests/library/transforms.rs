//! The transformations, alone and inside each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use furnace::prelude::*;
use furnace::{
    GradcheckOptions, detect_nan, finite, gradcheck, gradcheck_with, implicit_fixed_point, implicit_root, jacfwd,
    jacrev,
};

use crate::support::*;

fn field(x: &Tensor) -> Tensor {
    stack([x.i(0) * x.i(1), x.i(2).sin() * x.i(0), x.square().sum()], 0)
}

#[test]
fn vector_calculus_matches_closed_forms_and_finite_differences() {
    let (x, v) = (tensor([1.0, 2.0, 0.5]), tensor([0.5, -1.0, 2.0]));
    let (sin, cos) = 0.5f64.sin_cos();
    let scalar = |x: &Tensor| x.prod() + x.i(0).pow(3);
    let (jacobian_of_field, second) =
        ([[2.0, 1.0, 0.0], [sin, 0.0, cos], [2.0, 4.0, 1.0]], [[6.0, 0.5, 2.0], [0.5, 0.0, 1.0], [2.0, 1.0, 0.0]]);
    let rows = [
        (jacobian(field, &x), finite::jacobian(field, &x, 1e-5), tensor(jacobian_of_field)),
        (jacfwd(field, &x), jacrev(field, &x), tensor(jacobian_of_field)),
        (divergence(field, &x), finite::divergence(field, &x, 1e-5), tensor(3.0)),
        (curl(field, &x), finite::curl(field, &x, 1e-5), tensor([4.0 - cos, -2.0, sin - 1.0])),
        (grad(scalar, &x), finite::grad(scalar, &x, 1e-5), tensor([4.0, 0.5, 2.0])),
        (hessian(scalar, &x), finite::hessian(scalar, &x, 1e-4), tensor(second)),
        (hvp(scalar, &x, &v), finite::hvp(scalar, &x, &v, 1e-4), tensor(second).matmul(&v)),
        (laplacian(field, &x), finite::laplacian(field, &x, 1e-4), tensor([0.0, -sin, 6.0])),
        (diff(Tensor::sin, &x), finite::diff(Tensor::sin, &x, 1e-5), x.cos()),
        (diff_n(Tensor::sin, &x, 3), finite::diff_n(Tensor::sin, &x, 3, 1e-3), -x.cos()),
    ];
    for (exact, estimate, expected) in rows {
        assert_near(&exact, &expected, 1e-12);
        assert_near(&estimate, &expected, 1e-6);
    }
}

#[test]
fn a_jacobian_is_the_inputs_tree_with_output_dimensions_first() {
    let point = (randn64([2, 3]), Frozen(randn64([3])), randn64(()), tensor([1, 2]));
    let f = |(a, b, c, _): &(Tensor, Frozen<Tensor>, Tensor, Tensor)| (a * &**b * c).reshape([3, 2]);
    for result in [jacfwd(f, &point), jacrev(f, &point), finite::jacobian(f, &point, 1e-6)] {
        assert_near(&result.0, &(eye(6).reshape([3, 2, 2, 3]) * &*point.1 * &point.2), 1e-8);
        assert_eq!((&*result.1, &result.3), (&zeros([3, 2, 3]), &zeros([3, 2, 2])));
        assert_near(&result.2, &(&point.0 * &*point.1).reshape([3, 2]), 1e-8);
    }
}

#[test]
fn a_jacobian_is_batched_and_writes_buffers_once() {
    for (inputs, outputs, runs) in [(50, 2, 1), (2, 50, 2)] {
        let (mut calls, counter) = (0, Buffer::new(tensor(0)));
        let f = |x: &Tensor| {
            calls += 1;
            counter.set(counter.get() + 1);
            x.sum().expand([outputs])
        };
        assert_eq!(jacobian(f, &ones([inputs])), ones([outputs, inputs]));
        assert_eq!((calls, counter.get()), (runs, tensor(1)));
    }
}

type Wrap = fn(&Tensor) -> Tensor;

fn newton_sqrt(a: &Tensor) -> Tensor {
    let mut x = a.ones_like();
    while (&x * &x - a).abs().max().item() > 1e-14 {
        x = (&x + a / &x) / 2;
    }
    x
}

/// `sqrt(exp(x))`, by way of each transformation that keeps a closure.
const WRAPPED: [Wrap; 5] = [
    |x| checkpoint(|half, x| (x * half).exp(), &tensor(0.5), x),
    |x| checkpoint(|(), x| checkpoint(|(), x| x.exp(), &(), x).sqrt(), &(), x),
    |x| custom_jvp(|x| (x / 2).exp(), |_, y, dx| y * dx / 2, x),
    |x| implicit_root(|x, a| x * x - a, newton_sqrt, &x.exp()),
    |x| implicit_fixed_point(|x, a| (x + a / x) / 2, newton_sqrt, &x.exp()),
];

#[test]
fn kept_closures_nest_in_everything() {
    let x = tensor([[0.3, -0.2], [0.1, 0.7], [-0.4, 0.5]]);
    let programs: [fn(Wrap, &Tensor) -> Tensor; 7] = [
        |f, x| vmap(f, x),
        |f, x| vmap(|row| vmap(f, row), x),
        |f, x| vmap(|row| grad(|row| f(row).prod(), row), x),
        |f, x| grad(|x| vmap(f, x).prod(), x),
        |f, x| vmap(|row| hessian(|row| f(row).prod(), row), x),
        |f, x| grad(|x| laplacian(|x| vmap(f, x).prod(), x), x),
        |f, x| {
            let x = x.requires_grad();
            diff(f, &x).prod().backward().wrt(&x)
        },
    ];
    for f in WRAPPED {
        gradcheck(f, &x.i(0)).unwrap();
        programs.iter().for_each(|program| assert_near(&program(f, &x), &program(|x| (x / 2).exp(), &x), 1e-10));
    }
}

#[test]
fn custom_vjp_has_reverse_mode_only() {
    let f = |(w, x): &(Tensor, Tensor)| {
        custom_vjp(|(w, x)| w * x.sin(), |(w, x), _, dy| ((dy * x.sin()).sum(), dy * w * x.cos()), &(w, x))
    };
    let (w, x) = (tensor(2.0), tensor([[0.1, 0.2], [0.3, 0.4]]));
    gradcheck_with(f, &(&w, &x), GradcheckOptions::new().forward(false)).unwrap();
    let mapped = grad(|(w, x)| vmap(|row| f(&(w.clone(), row.clone())), x).sum(), &(&w, &x));
    assert_near(&mapped.0, &x.sin().sum(), 1e-12);
    assert_near(&mapped.1, &(2 * x.cos()), 1e-12);
    assert_fails(|| diff(f, &(&w, &x)), "custom_vjp: has no forward derivative");
    assert_fails(
        || grad(|x| custom_vjp(Tensor::sum, |_, _, dy| dy.clone(), x), &x),
        "cotangent of the tensor has shape []",
    );
}

#[test]
fn a_kept_closure_may_not_capture_a_tracked_tensor() {
    let capture = |x: &Tensor| {
        let captured = x.clone();
        checkpoint(move |(), x| x * &captured, &(), x).sum()
    };
    assert_fails(|| grad(capture, &ones([2])), "captures a tensor that `grad` tracks; pass it in");
    assert_fails(|| vmap(capture, &ones([2])), "captures a tensor that `vmap` tracks");
    assert_fails(|| capture(&ones([2]).requires_grad()), "captures a tensor that `requires_grad` tracks");
}

#[test]
fn a_checkpoint_recomputes_and_writes_buffers_once() {
    let (runs, model) = (Arc::new(AtomicUsize::new(0)), (tensor(2.0), Buffer::new(tensor(0))));
    let counted = runs.clone();
    let f = move |(w, calls): &(Tensor, Buffer), x: &Tensor| {
        counted.fetch_add(1, Ordering::Relaxed);
        calls.set(calls.get() + 1);
        w.square() * x
    };
    assert_eq!(grad(|model| checkpoint(f, model, &tensor(3.0)), &model).0, tensor(12.0));
    assert_eq!((runs.load(Ordering::Relaxed), model.1.get()), (2, tensor(1)));
}

#[test]
fn examples_draw_apart_and_checkpoints_replay_that() {
    manual_seed(0);
    let draws = vmap(|row| vmap(|_| rand([8]), row), &zeros([2, 3])).reshape([6, 8]);
    assert_eq!(draws.unsqueeze(0).eq(draws.unsqueeze(1)).all_dim(2), eye(6));

    let shared = ones([64]);
    let noisy = |w: &Tensor| checkpoint(|(), w| w.dropout(0.5) * w, &(), w);
    let (y, dw) = vmap(
        |_| {
            let (y, pullback) = vjp(noisy, &shared);
            (y, pullback.call(&shared))
        },
        &zeros([2]),
    );
    assert_ne!(y.i(0), y.i(1));
    assert_eq!(dw, 2 * y);
    let (y, pullback) = vjp(|w| vmap(|_| noisy(w), &zeros([2])), &shared);
    assert_eq!(pullback.call(&y.ones_like()), 2 * y.sum_dim(0));
}

#[test]
fn misuse_is_explained() {
    let mut escaped = None;
    vmap(|x| escaped.insert(x.clone()).clone(), &ones([2]));
    assert_fails(|| escaped.unwrap() + 1, "add: a tensor escaped from `vmap`");
    assert_fails(|| vmap(|x| tensor(x.item()), &ones([2])), "item: the tensor differs by example inside `vmap`");
    assert_fails(|| vmap(|(a, b)| a + b, &(ones([2]), ones([3]))), "`0` has shape [2], but `1` has shape [3]");
    assert_fails(|| vmap(Tensor::sum, &ones(())), "no dimension to map over");
    assert_fails(|| grad(Tensor::exp, &ones([2])), "grad: needs a result with one element, but got shape [2]");
    assert_fails(|| jvp(Tensor::exp, &ones([2]), &ones([3])), "the tangent of the tensor has shape [3]");
    let w = ones(()).requires_grad();
    assert_fails(
        || grad(|x| (x * &w).backward().wrt(&w), &ones(())),
        "backward: cannot be used inside `grad`; use `grad`",
    );
    assert_fails(|| ones(()).backward(), "depends on no variable");
    assert_fails(|| w.exp().backward().wrt(&ones(())), "wrt: the tensor is not a variable");
}

#[test]
fn backward_and_pullbacks_repeat_and_nest() {
    let w = tensor(3.0).requires_grad();
    let loss = grad(|x| x.pow(3) * &w, &w);
    assert_eq!([loss.backward().wrt(&w), loss.backward().wrt(&w)], [tensor(81.0), tensor(81.0)]);
    let (_, pullback) = vjp(Tensor::square, &tensor([1.0, 2.0]));
    assert_eq!(grad(|c| pullback.call(c).square().sum(), &tensor([1.0, 1.0])), tensor([8.0, 32.0]));
    assert_eq!(vmap(|c| pullback.call(c), &eye(2)), tensor([[2.0, 0.0], [0.0, 4.0]]));
}

#[test]
fn a_result_handed_out_is_still_tracked_by_outer_levels() {
    let outer = |x: &Tensor| {
        let mut extra = None;
        grad(|y| extra.insert(x * y * y).clone(), &tensor(2.0));
        extra.unwrap()
    };
    assert_gradient(outer, &tensor(5.0), 4.0);
    assert_gradient(|x| vmap(|row| row * row.detach(), x).sum(), &tensor([2.0, 3.0]), [2.0, 3.0]);
}

#[test]
fn the_library_works_after_a_failure_inside_a_transformation() {
    let x = tensor([1.0, 2.0]);
    let broken = |x: &Tensor| x.dropout(0.5) + ones([5, 7]);
    assert!(
        catch(|| detect_nan(|| vmap(|x| grad(|x| checkpoint(move |(), x| broken(&x.expand([2])), &(), x), x), &x)))
            .is_err()
    );
    assert_eq!((rand([3]).shape(), tensor(-1.0).sqrt().isnan()), (&[3][..], tensor(true)));
    assert_eq!(grad(|x| x.square().sum(), &x), tensor([2.0, 4.0]));
}

#[test]
fn nan_detection_passes_masked_and_given_nans() {
    let x = tensor([0.0, f64::NEG_INFINITY, 1.0]);
    let gradient = detect_nan(|| grad(|x| x.logsumexp() + x.softmax(0).i(0) + x.i(0).pow(x.i(0)), &x));
    assert!(gradient.isfinite().all().item_as::<bool>());
    assert!(detect_nan(|| tensor(f64::NAN).exp()).item().is_nan());
    assert_fails(
        || detect_nan(|| diff(|x| (x * 0.0).sqrt(), &tensor(1.0))),
        "sqrt: made a NaN in its forward derivative",
    );
    assert_fails(|| detect_nan(|| checkpoint(|(), x| x.log(), &(), &tensor(-1.0))), "log: made a NaN");
}

#[test]
fn a_rerun_finds_buffers_and_the_default_device_as_the_first_run_did() {
    let model = || (tensor(1.0), Buffer::new(tensor(1.0)));
    let doubling = |w: &Tensor, scale: &Buffer| {
        scale.set(scale.get() * 2);
        w * scale.get()
    };
    let (given, captured) = (model(), Arc::new(model().1));
    assert_eq!(jacobian(|(w, scale)| doubling(w, scale).expand([3]), &given).0, full([3], 2));
    assert_eq!(grad(|model| checkpoint(move |(w, scale), ()| doubling(w, scale), model, &()), &given).0, tensor(4));
    let inside = captured.clone();
    assert_eq!(grad(|w| checkpoint(move |w, ()| doubling(w, &inside), w, &()), &tensor(1.0)), tensor(2));
    assert_eq!((given.1.get(), captured.get()), (tensor(4), tensor(2)));

    let noisy = |w: &Tensor| with_default_device(&w.like(), || checkpoint(|w, ()| w * randn(()), w, &()));
    let (value, gradient) = value_and_grad(noisy, &tensor(1.0));
    assert_eq!(value, gradient);
}

#[test]
fn implicit_derivatives_pass_through_a_frozen_wrapper() {
    let root = |a: &Tensor| implicit_root(|x, a: &Frozen<Tensor>| x * x - &a.0, |a| a.sqrt(), &Frozen(a.clone()));
    assert_gradient(root, &tensor(4.0), 0.25);
}
