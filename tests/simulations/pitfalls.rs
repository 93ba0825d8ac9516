//! Small programs that solvers are known to get wrong. Each is checked eagerly and compiled, in both modes.

use furnace::jacfwd;
use furnace::prelude::*;
use furnace::solve::{self, LinearOptions, OdeGradient, OdeMethod, OdeOptions, Solution, Status};

use crate::support::assert_near;

/// `f` gives a vector. Its Jacobian has a row for each element of that.
#[track_caller]
fn check(f: impl Fn(&Tensor) -> Tensor + Sync, at: Tensor, value: Tensor, jacobian: Tensor) {
    let all = |x: &Tensor| (f(x), jacfwd(&f, x), jacrev(&f, x));
    for (found, forward, reverse) in [all(&at), compile(all).call(&at)] {
        assert_near(&found, &value, 1e-6);
        assert_near(&forward, &jacobian, 1e-6);
        assert_near(&reverse, &jacobian, 1e-6);
    }
}

fn tight<'a, Y>() -> OdeOptions<'a, Y> {
    OdeOptions::new().rtol(1e-10).atol(1e-10)
}

#[test]
fn row_13_a_trial_step_leaves_the_domain() {
    // As a product of matrices, which would spread a NaN from a masked step into the rate's gradient.
    let drain = |x: &Tensor| {
        let slope = |_: &Tensor, y: &Tensor| -x.i(..1).unsqueeze(0).matmul(&y.sqrt());
        let options = tight().method(OdeMethod::DormandPrince).first_step(3.9);
        solve::ode_with(slope, &x.i(1..), &tensor([0.0, 3.9]), options)
    };
    assert_eq!(drain(&tensor([1.0, 4.0])).report.status(), Status::Success);
    check(|x| drain(x).end, tensor([1.0, 4.0]), tensor([0.0025]), tensor([[-0.195, 0.025]]));
}

#[test]
fn row_14_an_empty_interval_and_repeated_times() {
    let decay = |x: &Tensor| {
        let one = |end: &Tensor| {
            let times = stack([&tensor(2.0), &tensor(2.0), end], 0);
            solve::ode_with(|_, y: &Tensor| -y, &x.i(0), &times, tight())
        };
        vmap(one, &x.i(1..))
    };
    let (at, e) = (tensor([5.0, 2.0, 3.0]), std::f64::consts::E);
    assert_eq!(decay(&at).report.statuses(), [Status::Success; 2]);
    let fixed = [1.0, 0.0, 0.0];
    let jacobian = tensor([fixed, fixed, [1.0, -5.0, 0.0], fixed, fixed, [1.0 / e, 0.0, -5.0 / e]]);
    check(|x| decay(x).values.ravel(), at, tensor([5.0, 5.0, 5.0, 5.0, 5.0, 5.0 / e]), jacobian);
}

#[test]
fn row_15_the_time_of_an_event() {
    for gradient in [OdeGradient::Steps, OdeGradient::Adjoint] {
        let fall = |x: &Tensor| {
            let options = tight().gradient(gradient).event(|_, (height, _): &(Tensor, Tensor)| height.clone());
            let slope = |_: &Tensor, (_, speed): &(Tensor, Tensor)| (speed.clone(), -x.i(1));
            let solution = solve::ode_with(slope, &(x.i(0), tensor(0.0)), &tensor([0.0, 10.0]), options);
            stack([solution.end_time, solution.end.1, solution.end.0], 0)
        };
        check(fall, tensor([20.0, 10.0]), tensor([2.0, -20.0, 0.0]), tensor([[0.05, -0.1], [-0.5, -1.0], [0.0, 0.0]]));
    }
}

#[test]
fn row_16_the_adjoint_of_a_fast_decay() {
    let total = |x: &Tensor| {
        let slope = |_: &Tensor, (y, _): &(Tensor, Tensor)| (-x.i(1) * (y - x.i(0)), y.clone());
        let options = tight().gradient(OdeGradient::Adjoint);
        solve::ode_with(slope, &(x.i(2), tensor(0.0)), &tensor([0.0, 1.0]), options).end.1.unsqueeze(0)
    };
    check(total, tensor([2.0, 50.0, 0.0]), tensor([1.96]), tensor([[0.98, 0.0008, 0.02]]));
}

#[test]
fn row_17_a_very_small_or_large_cotangent() {
    let a = tensor([[4.0f32, 1.0, 0.0], [1.0, 3.0, 1.0], [0.0, 1.0, 2.0]]);
    for is_preconditioned in [false, true] {
        let solution = |b: &Tensor| {
            let mut options = LinearOptions::new();
            if is_preconditioned {
                options = options.preconditioner(|r: &Tensor| r / a.diag(0));
            }
            solve::cg_with(|x: &Tensor| a.matmul(x), b, options).value
        };
        let all = |(b, scale): &(Tensor, Tensor)| {
            let first = |b: &Tensor| scale * solution(b).i(0);
            let along_scaled = jvp(solution, b, &(scale * tensor([1.0f32, 0.0, 0.0]))).1;
            (solution(b), [grad(first, b), jacfwd(first, b), along_scaled])
        };
        let compiled = compile(all);
        for scale in [1.0f32, 1e-25, 1e25] {
            let at = (tensor([6.0f32, 10.0, 8.0]), tensor(scale));
            for (x, derivatives) in [all(&at), compiled.call(&at)] {
                assert_near(&x, &tensor([1.0, 2.0, 3.0]), 1e-5);
                for derivative in derivatives {
                    assert_near(&(derivative / scale), &(tensor([5.0, -2.0, 1.0]) / 18), 1e-5);
                }
            }
        }
    }
}

#[test]
fn row_18_starting_at_the_answer() {
    type Solver = fn(&dyn Fn(&Tensor) -> Tensor, &Tensor, LinearOptions<Tensor>) -> Solution<Tensor>;
    let a = tensor([[2.0, 1.0], [0.0, 3.0]]);
    let solvers: [Solver; 2] = [|a, b, o| solve::gmres_with(a, b, o), |a, b, o| solve::bicgstab_with(a, b, o)];
    for solver in solvers {
        for (at, sum) in [([4.0, 6.0, 1.0, 2.0], 3.0), ([0.0; 4], 0.0)] {
            let solution = |x: &Tensor| solver(&|v| a.matmul(v), &x.i(..2), LinearOptions::new().guess(&x.i(2..)));
            let found = solution(&tensor(at));
            assert_eq!((found.report.status(), found.report.steps.item()), (Status::Success, 0.0));
            assert_near(&found.value, &tensor(at).i(2..), 1e-15);
            check(
                |x| solution(x).value.sum_keepdim(0),
                tensor(at),
                tensor([sum]),
                tensor([[0.5, 1.0 / 6.0, 0.0, 0.0]]),
            );
        }
    }
    let root = |p: &Tensor| solve::newton(|x: &Tensor| x.pow(3) - p, &tensor([2.0]));
    assert_eq!(root(&tensor([8.0])).report.status(), Status::Success);
    check(|p| root(p).value, tensor([8.0]), tensor([2.0]), tensor([[1.0 / 12.0]]));
    let slope = |p: &Tensor| grad(|p| root(p).value, p);
    check(slope, tensor([8.0]), tensor([1.0 / 12.0]), tensor([[-1.0 / 144.0]]));
}
