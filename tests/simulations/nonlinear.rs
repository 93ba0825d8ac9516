use furnace::prelude::*;
use furnace::solve::{self, NonlinearOptions, Status};

use crate::support::{assert_fails, assert_near};
use crate::{assert_gradcheck, f64s, wave};

#[test]
fn newton_backs_off_and_converges() {
    // A whole step diverges on the first, and leaves the domain of the second.
    assert_near(&solve::newton(Tensor::atan, &tensor(10.0)).value, &tensor(0.0), 1e-14);
    assert_near(&solve::newton(|x: &Tensor| x.log() + 1, &tensor(5.0)).value, &tensor((-1f64).exp()), 1e-14);
    let circle_and_line = |(x, y): &(Tensor, Tensor)| [x.square() + y.square() - 25, 3 * y - 4 * x];
    let (x, y) = solve::newton(circle_and_line, &(tensor(1.0f32), tensor(9.0f32))).value;
    assert_near(&stack([x, y], 0), &tensor([3.0, 4.0]), 1e-6);
    assert_fails(|| solve::newton(|x: &Tensor| x.sum(), &ones([2])), "there are 2 unknowns, but 1 equations");
}

#[test]
fn newton_solves_bratus_problem_without_a_matrix() {
    // -u″ = exp(u) has the maximum 2 ln cosh(θ/4), where θ = √2 cosh(θ/4).
    let residual = |u: &Tensor| {
        let padded = u.pad([1, 1], 0);
        (padded.i(2..) - 2 * u + padded.i(..-2)) * 400f64.powi(2) + u.exp()
    };
    let solution = solve::newton(residual, &f64s().zeros([399]));
    solution.report.check().unwrap();
    let theta = (0..100).fold(1.0, |theta: f64, _| 2f64.sqrt() * (theta / 4.0).cosh());
    assert_near(&solution.value.max(), &tensor(2.0 * (theta / 4.0).cosh().ln()), 2e-7);
}

#[test]
fn newton_says_which_examples_have_no_root() {
    let all = |p: &Tensor| vmap(|p| solve::newton(|x: &Tensor| x.square() - p, &tensor(0.7)), p);
    let found = compile(all).call(&tensor([4.0, -1.0, f64::NAN, 9.0]));
    assert_eq!(found.report.statuses(), [Status::Success, Status::Stalled, Status::NotFinite, Status::Success]);
    assert_near(&found.value, &tensor([2.0, f64::NAN, f64::NAN, 3.0]), 1e-14);
    // An infinite slope makes the step short, but this is no root.
    assert_eq!(solve::newton(|x: &Tensor| x.sqrt() + 1, &tensor(1e-30)).report.status(), Status::Stalled);
    let hurried = solve::newton_with(|x: &Tensor| x.exp() - 1, &tensor(30.0), NonlinearOptions::new().max_steps(3));
    assert_eq!(hurried.report.status(), Status::MaxSteps);
}

#[test]
fn anderson_beats_the_plain_iteration() {
    let b = wave(1.0, &[100]) / 100;
    let step = |x: &Tensor| (0.47 * (x.roll(1, 0) + x.roll(-1, 0)) + &b).tanh();
    let [plain, accelerated] =
        [0, 5].map(|history| solve::anderson_with(step, &b.zeros_like(), NonlinearOptions::new().history(history)));
    assert_near(&accelerated.value, &solve::newton(|x: &Tensor| step(x) - x, &b.zeros_like()).value, 1e-8);
    assert_near(&plain.value, &accelerated.value, 1e-8);
    assert!(
        2.0 * accelerated.report.steps.item() < plain.report.steps.item(),
        "{:?}",
        [plain.report, accelerated.report]
    );
    assert_near(&solve::anderson(Tensor::cos, &tensor(0.0)).value, &tensor(0.739_085_133_215_160_7), 1e-10);
}

#[test]
fn anderson_says_which_examples_fail() {
    // From so near 0, the first combination is negative, where the root is NaN.
    let all = |shift: &Tensor| solve::anderson(|x: &Tensor| x.sqrt() + shift, &tensor(1e-4));
    let found = vmap(all, &tensor([0.0, -1.0]));
    assert_eq!(found.report.statuses(), [Status::Success, Status::NotFinite]);
    assert_near(&found.value, &tensor([1.0, f64::NAN]), 1e-9);
    assert_eq!(solve::anderson(|x: &Tensor| x + 1, &tensor(0.0)).report.status(), Status::MaxSteps);
}

#[test]
fn solutions_have_derivatives_by_their_parameters() {
    let (p, start) = (tensor([0.3, -0.8]), tensor([0.0, 0.0]));
    let step = |x: &Tensor, p: &Tensor| (p * x.flip(0)).sin() / 2 + p;
    assert_gradcheck(|p| solve::newton(|x: &Tensor| step(x, p) - x, &start).value, &p, 3);
    assert_gradcheck(|p| solve::anderson(|x: &Tensor| step(x, p), &start).value, &p, 2);
    // The residuals do not vanish, so the Gauss-Newton matrix would give a wrong derivative.
    let times = tensor([0.0, 1.0, 2.0, 3.0]);
    let fit =
        |data: &Tensor| solve::levenberg_marquardt(|b: &Tensor| b.i(0) * (b.i(1) * &times).exp() - data, &start).value;
    assert_gradcheck(fit, &tensor([2.0, 0.7, 0.9, 0.1]), 2);
    assert_near(
        &diff_n(|p| solve::newton(|x: &Tensor| x.exp() - p, &tensor(1.0)).value, &tensor(1.0), 4),
        &tensor(-6.0),
        1e-10,
    );
}

/// A problem of NIST's Statistical Reference Datasets for nonlinear regression, which are in the public domain.
struct Problem {
    name: &'static str,
    model: fn(&[Tensor], &Tensor) -> Tensor,
    x: &'static [f64],
    y: &'static [f64],
    starts: [&'static [f64]; 2],
    certified: &'static [f64],
}

#[rustfmt::skip]
const NIST: [Problem; 7] = [
    Problem {
        name: "Misra1a (Misra, 1978)",
        model: |b, x| &b[0] * (1 - (-&b[1] * x).exp()),
        x: &[77.6, 114.9, 141.1, 190.8, 239.9, 289.0, 332.8, 378.4, 434.8, 477.3, 536.8, 593.1, 689.1, 760.0],
        y: &[10.07, 14.73, 17.94, 23.93, 29.61, 35.18, 40.02, 44.82, 50.76, 55.05, 61.01, 66.40, 75.47, 81.78],
        starts: [&[500.0, 1e-4], &[250.0, 5e-4]],
        certified: &[2.3894212918e2, 5.5015643181e-4],
    },
    Problem {
        name: "DanWood (Daniel and Wood, 1980)",
        model: |b, x| &b[0] * x.pow(&b[1]),
        x: &[1.309, 1.471, 1.490, 1.565, 1.611, 1.680],
        y: &[2.138, 3.421, 3.597, 4.340, 4.882, 5.660],
        starts: [&[1.0, 5.0], &[0.7, 4.0]],
        certified: &[7.6886226176e-1, 3.8604055871],
    },
    Problem {
        name: "MGH09 (Kowalik and Osborne, 1978)",
        model: |b, x| &b[0] * (x * x + x * &b[1]) / (x * x + x * &b[2] + &b[3]),
        x: &[4.0, 2.0, 1.0, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625],
        y: &[0.1957, 0.1947, 0.1735, 0.16, 0.0844, 0.0627, 0.0456, 0.0342, 0.0323, 0.0235, 0.0246],
        starts: [&[25.0, 39.0, 41.5, 39.0], &[0.25, 0.39, 0.415, 0.39]],
        certified: &[1.9280693458e-1, 1.9128232873e-1, 1.2305650693e-1, 1.3606233068e-1],
    },
    Problem {
        name: "MGH10 (Meyer, 1970)",
        model: |b, x| &b[0] * (&b[1] / (x + &b[2])).exp(),
        x: &[50.0, 55.0, 60.0, 65.0, 70.0, 75.0, 80.0, 85.0, 90.0, 95.0, 100.0, 105.0, 110.0, 115.0, 120.0, 125.0],
        y: &[
            34780.0, 28610.0, 23650.0, 19630.0, 16370.0, 13720.0, 11540.0, 9744.0, 8261.0, 7030.0, 6005.0, 5147.0, 4427.0,
            3820.0, 3307.0, 2872.0,
        ],
        starts: [&[2.0, 400_000.0, 25_000.0], &[0.02, 4000.0, 250.0]],
        certified: &[5.6096364710e-3, 6.1813463463e3, 3.4522363462e2],
    },
    Problem {
        name: "BoxBOD (Box, Hunter and Hunter, 1978)",
        model: |b, x| &b[0] * (1 - (-&b[1] * x).exp()),
        x: &[1.0, 2.0, 3.0, 5.0, 7.0, 10.0],
        y: &[109.0, 149.0, 149.0, 191.0, 213.0, 224.0],
        starts: [&[1.0, 1.0], &[100.0, 0.75]],
        certified: &[2.1380940889e2, 5.4723748542e-1],
    },
    Problem {
        name: "Rat42 (Ratkowsky, 1983)",
        model: |b, x| &b[0] / (1 + (&b[1] - &b[2] * x).exp()),
        x: &[9.0, 14.0, 21.0, 28.0, 42.0, 57.0, 63.0, 70.0, 79.0],
        y: &[8.93, 10.8, 18.59, 22.33, 39.35, 56.11, 61.73, 64.62, 67.08],
        starts: [&[100.0, 1.0, 0.1], &[75.0, 2.5, 0.07]],
        certified: &[7.2462237576e1, 2.6180768402, 6.7359200066e-2],
    },
    Problem {
        name: "Rat43 (Ratkowsky, 1983)",
        model: |b, x| &b[0] / (1 + (&b[1] - &b[2] * x).exp()).pow(1 / &b[3]),
        x: &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0],
        y: &[16.08, 33.83, 65.8, 97.2, 191.55, 326.2, 386.87, 520.53, 590.03, 651.92, 724.93, 699.56, 689.96, 637.56, 717.41],
        starts: [&[100.0, 10.0, 1.0, 1.0], &[700.0, 5.0, 0.75, 1.3]],
        certified: &[6.9964151270e2, 5.2771253025, 7.5962938329e-1, 1.2792483859],
    },
];

#[test]
fn least_squares_reach_nists_certified_values() {
    for Problem { name, model, x, y, starts, certified } in NIST {
        let [x, y, certified] = [x, y, certified].map(|values| tensor(values.to_vec()));
        for start in starts {
            let misfit = |b: &Tensor| model(&b.unbind(0), &x) - &y;
            let fit = solve::levenberg_marquardt(misfit, &tensor(start.to_vec()));
            let error = (&fit.value / &certified - 1).abs().max().item();
            assert!(error < 1e-9, "{name} from {start:?}: {fit:?}");
        }
    }
}

#[test]
fn least_squares_say_which_examples_fail() {
    let fit = |data: &Tensor| solve::levenberg_marquardt(|b: &Tensor| b.sqrt() - data, &tensor(100.0));
    let found = vmap(fit, &tensor([[1.0, 3.0], [f64::NAN, 1.0], [-1.0, -2.0]]));
    assert_eq!(found.report.succeeded(), tensor([true, false, false]));
    assert_near(&found.value, &tensor([4.0, f64::NAN, f64::NAN]), 1e-9);
    // Minima where the Jacobian vanishes, or has too few rows, or where the start is.
    assert_near(&solve::levenberg_marquardt(|b: &Tensor| (b - 1).square() + 1, &tensor(3.3)).value, &tensor(1.0), 1e-9);
    assert_near(
        &solve::levenberg_marquardt(|b: &Tensor| b.sum() - 2, &tensor([0.0, 0.0])).value,
        &tensor([1.0, 1.0]),
        1e-9,
    );
    assert_eq!(solve::levenberg_marquardt(Tensor::sin, &tensor(0.0)).value, tensor(0.0));
}

#[test]
fn minimize_backs_off_from_a_failure() {
    let mut calls_outside = 0;
    let barrier = |x: &Tensor| {
        calls_outside += usize::from(x.item() <= 0.0);
        1000 * x - 2 * linalg::cholesky(&x.reshape([1, 1])).log().sum()
    };
    let minimum = optim::minimize(barrier, &tensor(0.5));
    assert!(minimum.converged && calls_outside > 0);
    assert_near(&minimum.point, &tensor(1e-3), 1e-9);
    assert_fails(|| optim::minimize(|x| linalg::cholesky(x).sum(), &tensor([[-1.0]])), "cholesky");
}
