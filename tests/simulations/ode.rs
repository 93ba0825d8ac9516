//! Figures that are said to be SciPy's come from `solve_ivp`, with a relative tolerance of 1e-10 or less.

use furnace::prelude::*;
use furnace::solve::{self, Crossing, OdeGradient, OdeMethod, OdeOptions, Status};

use crate::support::{assert_fails, assert_near};
use crate::{assert_gradcheck, f64s, wave};

type Pair = (Tensor, Tensor);

const ADAPTIVE: [OdeMethod; 3] = [OdeMethod::Tsitouras, OdeMethod::DormandPrince, OdeMethod::Rosenbrock];

fn within<'a, Y>(tolerance: f64) -> OdeOptions<'a, Y> {
    OdeOptions::new().rtol(tolerance).atol(tolerance)
}

fn lotka_volterra(p: &Tensor, u: &Tensor) -> Tensor {
    stack([u.i(0) * (p.i(0) - p.i(1) * u.i(1)), u.i(1) * (p.i(3) * u.i(0) - p.i(2))], 0)
}

#[test]
fn interpolated_outputs_agree_with_scipy() {
    let (p, times) = (tensor([1.5, 1.0, 3.0, 1.0]), tensor([0.0, 2.5, 5.0, 10.0]));
    let expected = tensor([
        [1.0, 1.0],
        [2.1783451738098, 4.3692322786766],
        [6.0984946759717, 0.6281379021872],
        [1.026344767575, 0.9096910781363],
    ]);
    for method in ADAPTIVE {
        let run = |start: &Tensor, times: &Tensor| {
            solve::ode_with(|_, u: &Tensor| lotka_volterra(&p, u), start, times, within(1e-11).method(method))
        };
        let solution = run(&expected.i(0), &times);
        assert_near(&solution.values, &expected, 1e-8);
        assert_eq!(solution.report.steps, run(&expected.i(0), &tensor([0.0, 10.0])).report.steps);
        assert_near(&run(&expected.i(-1), &times.flip(0)).values, &expected.flip(0), 1e-8);
    }
    let single = solve::ode(|_, u: &Tensor| lotka_volterra(&p, u), &tensor([1.0f32, 1.0]), &times).values;
    assert_eq!(single.dtype(), DType::F32);
    assert_near(&single, &expected, 2e-2);
}

#[test]
fn each_method_has_its_order() {
    // q = 1/(1 + t) and its velocity. The time appears in the force, so that the stages' times matter too.
    let slope = |t: &Tensor, (q, p): &Pair| (p.clone(), q.pow(3) + q / (1 + t).square());
    let methods = [
        (OdeMethod::Tsitouras, 5.0, 4.0),
        (OdeMethod::DormandPrince, 5.0, 4.0),
        (OdeMethod::RungeKutta4, 4.0, 3.0),
        (OdeMethod::Rosenbrock, 4.0, 3.0),
        (OdeMethod::Verlet, 2.0, 2.0),
    ];
    for (method, order, interpolant_order) in methods {
        let error = |step: f64, time: f64, end: f64| {
            let options = OdeOptions::new().method(method).fixed_step(step);
            let (q, p) =
                solve::ode_with(slope, &(tensor(1.0), tensor(-1.0)), &tensor([0.0, time, end]), options).values;
            (q.i(1) - 1.0 / (1.0 + time)).hypot(p.i(1) + (1.0 + time).powi(-2)).item()
        };
        let measured = (error(1.0 / 64.0, 0.5, 0.5) / error(1.0 / 128.0, 0.5, 0.5)).log2();
        assert!((order - 0.2..order + 1.0).contains(&measured), "{method:?} has order {measured}");
        // Within the first step, the error has one power more than the order.
        let [coarse, fine] = [1.0 / 64.0, 1.0 / 128.0].map(|step| error(step, 0.3 * step, step));
        let measured = (coarse / fine).log2() - 1.0;
        assert!(measured > interpolant_order - 0.2, "the interpolant of {method:?} has order {measured}");
    }
}

#[test]
fn the_arenstorf_orbit_closes() {
    const MOON: f64 = 0.012277471;
    let slope = |_: &Tensor, (q, v): &Pair| {
        let (to_earth, to_moon) = (q - tensor([-MOON, 0.0]), q - tensor([1.0 - MOON, 0.0]));
        let gravity = (1.0 - MOON) * &to_earth / to_earth.norm().pow(3) + MOON * &to_moon / to_moon.norm().pow(3);
        (v.clone(), q + 2 * stack([v.i(1), -v.i(0)], 0) - gravity)
    };
    let start = (tensor([0.994, 0.0]), tensor([0.0, -2.001_585_106_379_082_5]));
    for method in [OdeMethod::Tsitouras, OdeMethod::DormandPrince] {
        let end =
            solve::ode_with(slope, &start, &tensor([0.0, 17.065_216_560_157_96]), within(1e-12).method(method)).end;
        assert_near(&end.0, &start.0, 1e-8);
        assert_near(&end.1, &start.1, 1e-6);
    }
}

#[test]
fn robertsons_stiff_reactions_agree_with_scipy() {
    let slope = |_: &Tensor, y: &Tensor| {
        let (slow, fast) = (0.04 * y.i(0) - 1e4 * y.i(1) * y.i(2), 3e7 * y.i(1).square());
        stack([-&slow, slow - &fast, fast], 0)
    };
    let (start, times) = (tensor([1.0, 0.0, 0.0]), tensor([0.0, 0.4, 40.0, 4e3, 4e5]));
    let options = OdeOptions::new().method(OdeMethod::Rosenbrock).rtol(1e-8).atol(1e-14);
    let solution = solve::ode_with(slope, &start, &times, options);
    let expected = tensor([
        [9.85172113861e-1, 3.38639537897e-5, 1.47940221852e-2],
        [7.15827068719e-1, 9.18553476444e-6, 2.84163745747e-1],
        [1.83202257776e-1, 8.94237125270e-7, 8.16796847987e-1],
        [4.93827452099e-3, 1.98499408796e-8, 9.95061705629e-1],
    ]);
    assert_near(&(solution.values.i(1..) / expected), &ones([4, 3]), 1e-6);
    assert!(solution.report.steps.item() < 2000.0);

    // An explicit method gives what it has reached, and says that it ran out.
    let explicit = solve::ode_with(slope, &start, &times, OdeOptions::new().max_steps(2000));
    assert_eq!(explicit.report.status(), Status::MaxSteps);
    assert_eq!(explicit.values.isnan().any_dim(1), tensor([false, false, true, true, true]));
    assert!((0.4..40.0).contains(&explicit.end_time.item()) && explicit.end.isnan().all().item_as::<bool>());
}

#[test]
fn van_der_pols_stiff_oscillator_agrees_with_scipy() {
    let slope = |_: &Tensor, (x, v): &Pair| (v.clone(), 1000 * (1 - x.square()) * v - x);
    let (start, times) = ((tensor(2.0), tensor(0.0)), tensor([0.0, 500.0, 1000.0, 2000.0]));
    let solution = solve::ode_with(slope, &start, &times, within(1e-9).method(OdeMethod::Rosenbrock));
    assert_near(&solution.values.0, &tensor([2.0, 1.5967689510, -1.8636462547, 1.7061677320]), 1e-6);
    assert_near(&solution.values.1, &tensor([0.0, -1.0303911879e-3, 7.535430866e-4, -8.928097012e-4]), 1e-8);
    assert!(solution.report.steps.item() < 10_000.0);
}

#[test]
fn verlet_keeps_the_energy() {
    let energy_error = |method| {
        let options = OdeOptions::new().method(method).fixed_step(0.25);
        let times = f64s().linspace(0.0, 20_000.0, 50);
        let (q, p) =
            solve::ode_with(|_, (q, p): &Pair| (p.clone(), -q.sin()), &(tensor(1.0), tensor(0.0)), &times, options)
                .values;
        (p.square() / 2 - q.cos() + 1f64.cos()).abs().max().item()
    };
    assert!(energy_error(OdeMethod::Verlet) < 0.01 && energy_error(OdeMethod::RungeKutta4) > 0.05);
}

/// The outputs of a driven pendulum, as a function of its stiffness, its start and the times.
fn pendulum(x: &Tensor, options: OdeOptions<Pair>) -> Tensor {
    let slope = |t: &Tensor, (q, p): &Pair| (p.clone(), t.cos() - x.i(0) * q.sin());
    let solution = solve::ode_with(slope, &(x.i(1), x.i(2)), &x.i(3..), options);
    cat([solution.values.0.i(..2), stack([solution.end.0, solution.end.1, solution.end_time], 0)], 0)
}

fn pendulum_point() -> Tensor {
    tensor([3.0, 1.0, 0.2, 0.1, 0.43, 1.57])
}

#[test]
fn every_method_passes_gradcheck() {
    for method in ADAPTIVE {
        assert_gradcheck(|x| pendulum(x, within(1e-10).method(method)), &pendulum_point(), 1);
    }
    for method in [OdeMethod::RungeKutta4, OdeMethod::Verlet] {
        assert_gradcheck(|x| pendulum(x, OdeOptions::new().method(method).fixed_step(0.1)), &pendulum_point(), 1);
    }
}

#[test]
fn second_derivatives_pass_gradcheck_with_an_event() {
    let options = || within(1e-12).event(|t, (q, _): &Pair| q - 0.1 * t);
    assert!(pendulum(&pendulum_point(), options()).i(-1).item() < 1.5);
    assert_gradcheck(|x| pendulum(x, options()), &pendulum_point(), 2);
}

#[test]
fn the_adjoint_passes_gradcheck() {
    assert_gradcheck(|x| pendulum(x, within(1e-12).gradient(OdeGradient::Adjoint)), &pendulum_point(), 2);
}

#[test]
fn a_state_at_rest_has_the_right_derivatives() {
    // y″ = -y + force * sin 2t from y = 0, y′ = speed gives speed * sin t + force * (2 sin t - sin 2t) / 3.
    let position = |x: &Tensor| {
        let slope = |t: &Tensor, (q, p): &Pair| (p.clone(), x.i(1) * (2 * t).sin() - q);
        solve::ode(slope, &(tensor(0.0), x.i(0)), &tensor([0.0, 20.0])).end.0
    };
    let expected = tensor([20f64.sin(), (2.0 * 20f64.sin() - 40f64.sin()) / 3.0]);
    assert_near(&grad(position, &tensor([0.0, 0.0])), &expected, 1e-6);
}

#[test]
fn all_ways_to_a_gradient_agree() {
    // Too wide for a native loop, with weights that the examples share.
    let (weights, starts) = (wave(1.0, &[70, 70]) / 8, wave(2.0, &[3, 70]));
    let gradient = |gradient, checkpointing| {
        let loss = |(w, starts): &Pair| {
            let options = || within(1e-10).gradient(gradient).checkpointing(checkpointing);
            let one = |y: &Tensor| {
                solve::ode_with(|_, y: &Tensor| w.matmul(y).tanh(), y, &tensor([0.0, 0.3, 1.0]), options())
            };
            vmap(one, starts).values.square().sum()
        };
        tree::to_vector(&grad(loss, &(&weights, &starts)))
    };
    let plain = gradient(OdeGradient::Steps, Checkpointing::Off);
    assert_near(&gradient(OdeGradient::Steps, Checkpointing::SquareRoot), &plain, 1e-13);
    let adjoint = gradient(OdeGradient::Adjoint, Checkpointing::Off);
    assert_near(&adjoint, &plain, 1e-6);
    // It did solve the adjoint equation, and did not fall back on the steps.
    assert!((adjoint - plain).abs().max().item() > 1e-12);
}

#[test]
fn each_example_takes_its_own_steps_and_fails_by_itself() {
    // y′ = w y² gives 1 / (1/y₀ - w t), which blows up for the second start.
    let starts = tensor([0.1, 2.0, f64::NAN, 0.9]);
    for gradient in [OdeGradient::Steps, OdeGradient::Adjoint] {
        let one = |w: &Tensor, y: &Tensor| {
            solve::ode_with(|_, y: &Tensor| w * y.square(), y, &tensor([0.0, 1.0]), within(1e-10).gradient(gradient))
        };
        let all = |w: &Tensor| vmap(|y| one(w, y), &starts);
        let (w, found) = (tensor(1.0), all(&tensor(1.0)));
        assert_eq!(
            found.report.statuses(),
            [Status::Success, Status::StepTooSmall, Status::NotFinite, Status::Success]
        );
        assert_near(&found.end, &tensor([1.0 / 9.0, f64::NAN, f64::NAN, 9.0]), 1e-7);
        assert_near(&found.end_time, &tensor([1.0, 0.5, 0.0, 1.0]), 1e-7);
        assert_eq!(found.report.steps.i(0), one(&w, &starts.i(0)).report.steps);
        assert!(found.report.steps.i(0).item() < found.report.steps.i(3).item());

        let good_ones = |w: &Tensor| {
            let found = all(w);
            where_(&found.report.succeeded(), found.end, 0).sum()
        };
        assert_near(&grad(good_ones, &w), &tensor(81.0 + 1.0 / 81.0), 1e-6);
        assert!(grad(|w| all(w).end.i(..2).sum(), &w).item().is_nan());
    }
}

#[test]
fn events_have_a_direction_and_end_the_outputs() {
    use std::f64::consts::PI;
    let run = |crossing, end: f64| {
        let options = within(1e-11).event(|_, (q, _): &Pair| q.clone()).crossing(crossing);
        solve::ode_with(
            |_, (q, p): &Pair| (p.clone(), -q),
            &(tensor(0.0), tensor(1.0)),
            &tensor([0.0, 1.0, 3.15, end]),
            options,
        )
    };
    for (crossing, time) in [(Crossing::Either, PI), (Crossing::Falling, PI), (Crossing::Rising, 2.0 * PI)] {
        let solution = run(crossing, f64::INFINITY);
        assert_eq!(solution.report.status(), Status::Event);
        assert_near(&solution.end_time, &tensor(time), 1e-9);
        let third = if time > 3.15 { 3.15f64.sin() } else { f64::NAN };
        assert_near(&solution.values.0, &tensor([0.0, 1f64.sin(), third, f64::NAN]), 1e-9);
    }
    let missed = run(Crossing::Rising, 4.0);
    assert_eq!((missed.report.status(), missed.end_time.item()), (Status::Success, 4.0));
}

#[test]
fn a_long_step_does_not_pass_over_two_events() {
    type Event<'a> = &'a dyn Fn(&Tensor, &Pair) -> Tensor;
    // A stone rises to a height of 20 at the time 2. One step of any length is exact.
    let cases: [(Event, f64); 6] = [
        (&|_, (height, _)| height - 19.8, 1.8),
        (&|_, (height, _)| height.clone(), 4.0),
        (&|t, _| (t - 7).abs() - 0.05, 6.95),
        (&|t, _| (t * 30).sin() * t / 3 - 1, 3.182_606_116),
        (&|_, (height, _)| height.sign(), 4.0),
        (&|_, (height, _)| height - 20.1, 50.0),
    ];
    for (dtype, tolerance) in [(DType::F64, 1e-6), (DType::F32, 1e-4)] {
        let number = |value: f64| tensor(value).to(dtype);
        let flight = |_: &Tensor, (_, speed): &Pair| (speed.clone(), number(-10.0));
        for (event, time) in cases {
            let (start, options) = ((number(0.0), number(20.0)), OdeOptions::new().event(event));
            let solution = solve::ode_with(flight, &start, &tensor([0.0, 50.0]), options);
            assert_near(&solution.end_time, &number(time), tolerance);
            assert!(solution.report.steps.item() < 1000.0, "{} steps to {time}", solution.report.steps);
        }
    }
}

#[test]
fn an_event_on_a_stiff_state_costs_few_steps() {
    // The state clings to `1 / (1 + t)`.
    let slope = |t: &Tensor, y: &Tensor| 1e9 * ((t + 1).reciprocal() - y);
    let run = |options: OdeOptions<Tensor>| {
        solve::ode_with(slope, &tensor(1.0), &tensor([0.0, 1e4]), options.method(OdeMethod::Rosenbrock))
    };
    let (plain, watched) = (run(OdeOptions::new()), run(OdeOptions::new().event(|_, y: &Tensor| y - 1e-3)));
    assert_near(&watched.end_time, &tensor(999.0), 1e-2);
    assert!(watched.report.steps.item() < 2.0 * plain.report.steps.item());
}

#[test]
fn an_event_that_stays_within_rounding_of_zero_does_not_stall_the_steps() {
    let options = OdeOptions::new().event(|_, y: &Tensor| 1000.0 - y).crossing(Crossing::Rising).max_steps(1000);
    let solution = solve::ode_with(|_, y: &Tensor| 1000.0 - y, &tensor(0f32), &tensor([0.0, 100.0]), options);
    assert!(solution.report.succeeded().item_as::<bool>() && (solution.end.item() - 1000.0).abs() < 0.5);
}

#[test]
fn a_slope_that_turns_nan_is_reported() {
    let slope = |t: &Tensor, _: &Tensor| (1 - t).sqrt();
    for options in [OdeOptions::new(), OdeOptions::new().fixed_step(0.25)] {
        let solution = solve::ode_with(slope, &tensor(0.0), &tensor([0.0, 2.0]), options);
        assert!(!solution.report.succeeded().item_as::<bool>() && solution.end.item().is_nan());
        assert_near(&solution.end_time, &tensor(1.0), 1e-6);
    }
}

#[test]
fn mistakes_are_named() {
    let (y, times) = (tensor([1.0, 2.0]), tensor([0.0, 1.0]));
    let run = |times: &Tensor, options| solve::ode_with(|_, y: &Tensor| -y, &y, times, options);
    assert_fails(|| solve::ode(|t, _: &Tensor| t.clone(), &y, &times), "ode: the slope has shape []");
    assert_fails(|| run(&tensor([1.0]), OdeOptions::new()), "give a vector of the start time and at least one more");
    assert_fails(|| run(&tensor([0.0, 2.0, 1.0]), OdeOptions::new()), "the times both rise and fall");
    assert_fails(|| run(&times, OdeOptions::new().method(OdeMethod::RungeKutta4)), "set `fixed_step`");
    assert_fails(|| run(&times, OdeOptions::new().method(OdeMethod::Verlet).fixed_step(0.1)), "make the state a pair");
    assert_fails(|| run(&times, OdeOptions::new().event(|_, y: &Tensor| y.clone())), "the event has shape [2]");
}
