use furnace::optim::{Lbfgs, LrScheduler, Optimizer, minimize, minimize_with};
use furnace::prelude::*;

use crate::{assert_near, assert_refused};

fn rosenbrock(x: &Tensor) -> Tensor {
    (100 * (x.i(1..) - x.i(..-1).square()).square() + (1 - x.i(..-1)).square()).sum()
}

#[test]
fn minimize_solves_rosenbrock_in_few_evaluations() {
    let mut evaluations = 0;
    let counted = |x: &Tensor| {
        evaluations += 1;
        rosenbrock(x)
    };
    let minimum = minimize(counted, &tensor([-1.2, 1.0]).repeat(10));
    assert!(minimum.converged && evaluations < 200, "{evaluations} evaluations");
    assert_near(&minimum.point, &ones(20), 1e-6);
    assert!(!minimize_with(rosenbrock, &tensor([-1.2, 1.0]), Lbfgs::new(1.0).max_iter(3)).converged);
}

#[test]
fn minimize_agrees_with_least_squares_and_leaves_frozen_leaves() {
    manual_seed(0);
    let (a, b) = (randn([30, 5]).to(DType::F64), randn(30).to(DType::F64));
    let start = (a.like().zeros(5), Frozen(tensor(2.0)), tensor(7));
    let found = minimize(|(x, scale, _)| (a.matmul(x) * &scale.0 - &b).square().sum(), &start).point;
    assert_near(&found.0, &(linalg::solve(&a.t().matmul(&a), &a.t().matmul(&b)) / 2), 1e-7);
    assert_eq!((found.1, found.2), (start.1, start.2));
}

#[test]
fn the_line_search_backs_out_of_nan_and_reaches_far() {
    assert_near(&minimize(|x| 1000 * x - x.log(), &tensor(0.5)).point, &tensor(1e-3), 1e-9);
    assert_near(&minimize(|x| (x - 1e6).square().hypot(1), &tensor(0.0)).point, &tensor(1e6), 1e-2);
    assert_refused(
        || minimize(Tensor::log, &tensor(-1.0)),
        "Lbfgs: the loss or its gradient is not finite at the starting point",
    );
}

#[test]
fn each_lbfgs_iteration_meets_the_strong_wolfe_conditions() {
    let (mut x, mut lbfgs) = (tensor([-1.2, 1.0]), Lbfgs::new(1.0).max_iter(1));
    for _ in 0..25 {
        let before = x.clone();
        assert_eq!(lbfgs.step(&mut x, rosenbrock), rosenbrock(&before));
        let [first, last] = [&before, &x].map(|at| grad(rosenbrock, at).dot(&(&x - &before)).item());
        assert!(first < 0.0 && last.abs() <= -0.9 * first);
        assert!((rosenbrock(&x) - rosenbrock(&before)).item() <= 1e-4 * first);
    }
}

#[test]
fn training_is_differentiable_by_hyperparameters_even_where_a_gradient_is_zero() {
    fn trained(mut optimizer: impl Optimizer) -> Tensor {
        let mut x = tensor([1.0, 0.0, -2.0]);
        for _ in 0..3 {
            let gradient = grad(|x| x.pow(4).sum(), &x);
            optimizer.step(&mut x, &gradient);
        }
        x
    }
    let at = (tensor(0.01), tensor(0.5));
    furnace::gradcheck(|(lr, other)| trained(optim::RmsProp::new(lr).alpha(other).momentum(other).centered(true)), &at)
        .unwrap();
    furnace::gradcheck(|(lr, other)| trained(optim::Adagrad::new(lr).lr_decay(other).weight_decay(other)), &at)
        .unwrap();
}

#[test]
fn half_weights_keep_their_state_in_f32() {
    fn stepped(mut optimizer: impl Optimizer) -> Tensor {
        let mut x = ones(2).to(DType::F16);
        optimizer.step(&mut x, &tensor([0.0, 0.5f64.powi(13)]).to(DType::F16));
        x
    }
    let expected = tensor([1.0, 0.875]).to(DType::F16);
    assert_eq!(stepped(optim::Adagrad::new(0.125)), expected);
    assert_eq!(stepped(optim::RmsProp::new(0.0625).alpha(0.75)), expected);
}

#[test]
fn a_schedule_starts_at_its_first_rate_and_groups_keep_their_ratio() {
    let mut sgd = optim::Sgd::new(1.0).group("1", |group| group.lr(0.5));
    let mut scheduler = LrScheduler::new(&mut sgd, optim::LinearLr::new(2).start_factor(0.5));
    let mut weights = (tensor(0.0), tensor(0.0));
    for _ in 0..4 {
        sgd.step(&mut weights, &(tensor(-1.0), tensor(-1.0)));
        scheduler.step(&mut sgd);
    }
    assert_eq!((weights, scheduler.position()), ((tensor(3.25), tensor(1.625)), 4));
    assert_refused(|| optim::StepLr::new(0), "StepLr: the step size must be at least 1, but is 0");
}

#[test]
fn clipping_skips_what_is_not_trained() {
    let mut gradients = (tensor([3.0, -4.0]).to(DType::F16) * 10_000, Frozen(tensor(9.0)));
    assert_eq!(optim::clip_grad_norm(&mut gradients, 5.0).item(), 50_000.0);
    optim::clip_grad_value(&mut gradients, 3.5);
    assert_eq!(gradients, (tensor([3.0, -3.5]).to(DType::F16), Frozen(tensor(9.0))));
}

#[test]
fn a_derivative_through_lbfgs_is_refused_and_not_zero() {
    let nearest = |target: &Tensor| minimize(|x| (x - target).square(), &tensor(0.0)).point;
    let message = "Lbfgs: cannot be differentiated; use `implicit_root`, or `detach` its result";
    assert_refused(|| grad(nearest, &tensor(2.0)), message);
    assert_refused(|| diff(nearest, &tensor(2.0)), message);
    assert_near(&grad(|target| nearest(target).detach() * target, &tensor(2.0)), &tensor(2.0), 1e-9);
}

#[test]
fn lbfgs_leaves_variables_as_variables() {
    let mut x = tensor(0.0).requires_grad();
    Lbfgs::new(1.0).step(&mut x, |x| (x - 3).square());
    assert_near(&x.square().backward().wrt(&x), &tensor(6.0), 1e-9);
}

#[test]
fn minimize_finds_a_minimum_that_rounding_hides_from_the_loss() {
    type Function = fn(&Tensor) -> Tensor;
    let cases: [(Function, f32, f32); 4] = [
        (|x| (x - 1e9).square(), 1.0, 1e9),
        (|x| (x - 3).square() + 1e12, -20.0, 3.0),
        (|x| (x * 1e-9 - 1).square(), 0.0, 1e9),
        (|x| (x * 1e-6 - 1).square(), 1e12, 1e6),
    ];
    for (f, start, expected) in cases {
        let minimum = minimize(f, &tensor(start));
        assert!(minimum.converged, "{minimum:?}");
        assert_near(&(minimum.point / expected), &tensor(1f32), 1e-3);
    }
}

#[test]
fn minimize_converges_only_at_a_minimum() {
    let without_one: [fn(&Tensor) -> Tensor; 6] = [
        |x| -x,
        |x| x * 1e-9,
        |x| -x.square(),
        |x| -x.exp(),
        |x| where_(&x.lt(3), -x, f64::NAN),
        |x| custom_jvp(Tensor::square, |x, _, dx| -x * dx, x),
    ];
    for f in without_one {
        for start in [tensor(1f32), tensor(1.0)] {
            let minimum = minimize(f, &start);
            assert!(!minimum.converged, "{minimum:?}");
        }
    }
    // Here rounding, or a tolerance of the loss, ends the search before the gradient is small.
    manual_seed(0);
    let (a, b) = (randn([300, 40]), randn(300) * 100);
    let residual = |x: &Tensor| (a.matmul(x) - &b).square().sum();
    assert!(minimize(residual, &zeros(40)).converged);
    assert!(minimize(rosenbrock, &tensor([-1.2f32, 1.0])).converged);
    assert!(minimize_with(rosenbrock, &tensor([-1.2, 1.0]), Lbfgs::new(1.0).max_iter(100)).converged);
}

#[test]
fn lbfgs_passes_buffer_writes_on() {
    let mut calls = 0;
    let mut counted = |(x, count): &(Tensor, Buffer)| {
        calls += 1;
        count.set(count.get() + 1);
        rosenbrock(x)
    };
    let mut model = (tensor([-1.2, 1.0]), Buffer::new(tensor(0)));
    Lbfgs::new(1.0).max_iter(2).step(&mut model, &mut counted);
    let found = minimize(&mut counted, &model).point;
    assert_eq!([model.1.get(), found.1.get()], [tensor(calls), tensor(calls)]);
}

#[test]
fn a_variable_in_several_fields_is_trained_as_one() {
    type Tied = (Tensor, Tensor, Tensor);
    let loss = |(a, b, c): &Tied| (a.square() + b * 3 + c.sin()).sum();
    let tied = |w: &Tensor| (w.clone(), w.clone(), w.clone());
    let (mut alone, mut adam) = (tensor([1.0, 2.0]), optim::Adam::new(0.1).weight_decay(0.1));
    let mut runs = [(); 2].map(|()| (tied(&alone.requires_grad()), adam.clone()));
    for _ in 0..3 {
        let gradient = grad(|w| loss(&tied(w)), &alone);
        adam.step(&mut alone, &gradient);
        let gradients = [loss(&runs[0].0).backward().wrt(&runs[0].0), grad(loss, &runs[1].0)];
        for ((model, adam), gradients) in runs.iter_mut().zip(gradients) {
            adam.step(model, &gradients);
            assert_near(&stack([&model.0, &model.1, &model.2], 0), &alone.expand([3, 2]), 1e-15);
        }
    }
    let weight = tensor(0.0).requires_grad();
    let mut pair = (weight.clone(), weight);
    Lbfgs::new(1.0).step(&mut pair, |(a, b)| (a - 1).square() + (b - 3).square());
    assert_near(&pair.0, &tensor(2.0), 1e-9);
    assert_eq!(pair.0.sum().backward().wrt(&pair.1), tensor(1.0));
}

#[test]
fn clipping_takes_a_factor_that_the_dtype_cannot_hold() {
    let mut gradients = full([10_000], 30_000.0).to(DType::F16);
    optim::clip_grad_norm(&mut gradients, 1.0);
    assert_near(&gradients, &full([10_000], 0.01).to(DType::F16), 1e-5);
    let mut gradients = vec![tensor([1e19f32]); 16];
    assert_eq!(optim::clip_grad_norm(&mut gradients, 1.0), tensor(4e19f32));
    assert_near(&gradients[0], &tensor([0.25f32]), 1e-6);
    // The squares overflow, and in the second case the joint norm does too.
    for size in [1e20f32, 1e38] {
        let mut gradients = vec![full([4], size); 4];
        assert!(optim::clip_grad_norm(&mut gradients, 1.0).allclose(size * 4.0));
        assert_near(&gradients[0], &full([4], 0.25), 1e-5);
    }
}

#[test]
fn clipping_takes_a_tensor_whose_own_norm_overflows() {
    for (dtype, size, tolerance) in [(DType::F32, 3e38, 1e-6), (DType::BF16, 3e38, 1e-2), (DType::F64, 1e308, 1e-9)] {
        for (order, share) in [(2.0, 0.01), (1.0, 1e-4), (4.0, 0.1)] {
            let clip = |gradients: &Tensor| {
                let mut gradients = gradients.clone();
                optim::clip_grad_norm_with(&mut gradients, 1e-2, optim::ClipOptions::new().norm_type(order));
                gradients
            };
            let gradients = default_device().with_dtype(dtype).full([10_000], size);
            for clipped in [clip(&gradients), compile(clip).call(&gradients)] {
                assert_near(&(clipped.to(DType::F64) / (1e-2 * share)), &ones([10_000]), tolerance);
            }
        }
    }
}

#[test]
fn a_step_that_fails_half_way_poisons_the_optimizer() {
    let (mut model, mut sgd) = ((tensor(1.0), tensor(f64::INFINITY)), optim::Sgd::new(1.0));
    let gradients = model.clone();
    assert!(catch(|| furnace::detect_nan(|| sgd.step(&mut model, &gradients))).is_err());
    assert_refused(
        || sgd.step(&mut model, &gradients),
        "Sgd: this optimizer is poisoned: a step failed after it had updated part of the model; load or build both again",
    );
}
