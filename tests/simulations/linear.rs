use furnace::prelude::*;
use furnace::solve::{self, LinearOptions, Solution, Status};

use crate::support::{assert_fails, assert_near};
use crate::{assert_gradcheck, f64s, wave};

type Solver = fn(&dyn Fn(&Tensor) -> Tensor, &Tensor, LinearOptions<Tensor>) -> Solution<Tensor>;

const CG: Solver = |a, b, options| solve::cg_with(a, b, options);
const GMRES: Solver = |a, b, options| solve::gmres_with(a, b, options);
const BICGSTAB: Solver = |a, b, options| solve::bicgstab_with(a, b, options);

/// A matrix that the solver takes, from any square one.
fn suitable(a: &Tensor, is_symmetric: bool) -> Tensor {
    let size = a.size(0);
    (if is_symmetric { a.matmul(&a.t()) } else { a.clone() }) + eye(size) * (size as f64).sqrt()
}

const ALL: [(Solver, bool); 3] = [(CG, true), (GMRES, false), (BICGSTAB, false)];

#[test]
fn solutions_agree_with_a_factorisation() {
    let b = wave(2.0, &[80]);
    for (solver, is_symmetric) in ALL {
        let a = suitable(&wave(1.0, &[80, 80]), is_symmetric);
        let solution = solver(&|x| a.matmul(x), &b, LinearOptions::new().restart(10));
        solution.report.check().unwrap();
        assert_near(&solution.value, &linalg::solve(&a, &b), 1e-10);
    }
}

#[test]
fn derivatives_reach_the_operator_and_the_right_side() {
    for (solver, is_symmetric) in ALL {
        let solution = |(a, b): &(Tensor, Tensor)| {
            let a = suitable(a, is_symmetric);
            let rough = if is_symmetric { a.diag(0).diag(0) } else { a.tril(0) };
            solver(&|x| a.matmul(x), b, LinearOptions::new().preconditioner(|r| linalg::solve(&rough, r))).value
        };
        assert_gradcheck(solution, &(wave(1.0, &[3, 3]), wave(2.0, &[3])), 2);
    }
}

#[test]
fn a_preconditioner_saves_steps() {
    let (scales, b) = (f64s().logspace(0.0, 4.0, 100, 10.0), wave(1.0, &[100]));
    let operator = |x: &Tensor| &scales * x + 0.2 * (x.roll(1, 0) + x.roll(-1, 0));
    for (solver, _) in ALL {
        let limited = || LinearOptions::new().max_steps(20);
        let plain = solver(&operator, &b, limited());
        assert_eq!((plain.report.status(), plain.report.steps.item()), (Status::MaxSteps, 20.0));
        assert!(plain.value.isnan().all().item_as::<bool>() && plain.last.isfinite().all().item_as::<bool>());
        let helped = solver(&operator, &b, limited().preconditioner(|r| r / &scales));
        assert_near(&operator(&helped.value), &b, 1e-10);
    }
}

#[test]
fn an_ill_conditioned_system_succeeds_at_the_rounding_error() {
    // -u″ = 2 has the solution x(1 - x), which central differences give exactly.
    let x = f64s().linspace(0.0, 1.0, 2002).i(1..2001);
    let second_difference = |u: &Tensor| {
        let padded = u.pad([1, 1], 0);
        (2 * u - padded.i(2..) - padded.i(..-2)) * 2001f64.powi(2)
    };
    assert_near(&solve::cg(second_difference, &x.full_like(2.0)).value, &(&x * (1 - &x)), 1e-10);
}

#[test]
fn unknowns_are_trees() {
    let operator = |(u, v): &(Tensor, Tensor)| (2 * u + v, u.sum() - v);
    let (u, v) = solve::gmres(operator, &(tensor([[5.0, 7.0]]), tensor(0.0))).value;
    assert_near(&u, &tensor([[1.0, 2.0]]), 1e-12);
    assert_near(&v, &tensor(3.0), 1e-12);
}

#[test]
fn each_example_fails_by_itself() {
    let diagonals = tensor([[1.0, 2.0], [1.0, 0.0], [f64::NAN, 1.0], [4.0, 4.0]]);
    for (solver, _) in ALL {
        let all = |w: &Tensor| vmap(|d| solver(&|x| w * d * x, &tensor([1.0, 1.0]), LinearOptions::new()), &diagonals);
        let found = compile(all).call(&tensor(1.0));
        assert_eq!(found.report.statuses(), [Status::Success, Status::Stalled, Status::NotFinite, Status::Success]);
        assert_near(&found.value, &tensor([[1.0, 0.5], [f64::NAN; 2], [f64::NAN; 2], [0.25; 2]]), 1e-12);
        assert!(found.report.check().unwrap_err().to_string().starts_with("solve: example 1 failed after"));

        let good_ones = |w: &Tensor| {
            let found = all(w);
            where_(&found.report.succeeded(), found.value.sum_dim(1), 0).sum()
        };
        assert_near(&grad(good_ones, &tensor(1.0)), &tensor(-2.0), 1e-10);
        assert!(grad(|w| all(w).value.i(..2).sum(), &tensor(1.0)).item().is_nan());
    }
}

#[test]
fn autocast_does_not_reach_the_iteration() {
    let (d, b) = (wave(1.0, &[20]).to(DType::F32) + 2, wave(2.0, &[20]).to(DType::F32));
    assert_near(&autocast(DType::BF16, || solve::gmres(|x: &Tensor| &d * x, &b)).value, &(&b / &d), 1e-4);
}

#[test]
fn mistakes_are_named() {
    let b = tensor([1.0, 2.0]);
    assert_fails(|| solve::cg(|x: &Tensor| x.i(..1), &b), "cg: the operator's result has shape [1]");
    assert_fails(|| solve::cg(|x: &Tensor| x * x.rand_like(), &b), "cg: the function draws random numbers");
    assert_fails(|| solve::cg(Tensor::clone, &b.to(DType::F16)), "cg: needs f32 or f64, but got f16");
    assert_fails(|| solve::cg(Tensor::clone, &tensor([1, 2])), "cg: the point has no floats");
    assert_fails(|| LinearOptions::<Tensor>::new().rtol(-1.0), "`rtol` must be finite and at least 0");
}
