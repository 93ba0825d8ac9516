//! Initial value problems.
//!
//! `methods.rs` takes one step, and `integrate.rs` strings steps together and controls their size. `event.rs` finds an event and
//! differentiates its time. `adjoint.rs` is the alternative to differentiating the steps.

mod adjoint;
mod event;
mod integrate;
mod methods;
pub(crate) mod options;
mod tableaux;

use furnace_core::internal::errors::{ensure, expect_all};
use furnace_core::internal::solvers::{Closure, full_precision};
use furnace_core::{Point, Tensor, Tree, vmap};

use self::integrate::{Path, integrate};
use self::options::{OdeGradient, OdeMethod, OdeOptions, Settings};
use crate::report::{Report, Status, nan_unless};
use crate::unknowns::Unknowns;

const NAME: &str = "ode";

/// What [`ode`] found.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
#[must_use]
pub struct OdeSolution<Y> {
    /// The state at each of the times, stacked along a new dimension 0. It is NaN at those after an event or a failure.
    pub values: Y,
    /// The state at `end_time`. It is NaN if the solve failed.
    pub end: Y,
    /// The last of the times, the time of the event, or the time that a failed solve reached.
    pub end_time: Tensor,
    /// How it ended.
    pub report: Report,
}

/// Solves `dy/dt = slope(t, y)` from `start`, which is the state at `times[0]`, and gives the state at all the times.
///
/// The times are a vector that rises or falls, and may repeat. They do not shorten the steps: the outputs are interpolated. The
/// results have derivatives by the start, by the times and by whatever the closures capture. Under `vmap`, each example takes its
/// own steps.
///
/// ```
/// use furnace::{Tensor, grad, solve, tensor};
///
/// let decayed = |rate: &Tensor| solve::ode(|_, y: &Tensor| -rate * y, &tensor(1.0), &tensor([0.0, 2.0])).end;
/// assert!(grad(decayed, &tensor(0.5)).allclose(-2.0 * (-1f64).exp()));
/// ```
///
/// # Panics
/// If the slope differs from the state in structure or a shape, or if the times change direction.
#[track_caller]
pub fn ode<Y: Tree>(slope: impl Fn(&Tensor, &Y) -> Y, start: &impl Point<Y>, times: &Tensor) -> OdeSolution<Y> {
    ode_with(slope, start, times, OdeOptions::new())
}

/// [`ode`] with options.
#[track_caller]
pub fn ode_with<Y: Tree>(
    slope: impl Fn(&Tensor, &Y) -> Y,
    start: &impl Point<Y>,
    times: &Tensor,
    options: OdeOptions<Y>,
) -> OdeSolution<Y> {
    let (start, OdeOptions { settings, event }) = (Unknowns::new(NAME, start), options);
    let times = checked_times(times).to(start.vector.dtype());
    let like = [&times.i(0), &start.vector];
    let slope = Closure::trace(NAME, &like, |at| {
        let parts = start.parts("slope", &slope(&at[0], &start.tree(&at[1])));
        expect_fits(&settings, &parts);
        parts
    });
    let event = event.map(|event| {
        Closure::trace(NAME, &like, |at| {
            let value = event(&at[0], &start.tree(&at[1]));
            ensure!(value.numel() == 1, Shape, NAME, "the event has shape {:?}; give it one element", value.shape());
            ensure!(
                value.is_floating_point(),
                DType,
                NAME,
                "the event must be a float that changes sign, as `y - 1` does"
            );
            vec![value.reshape(()).to(times.dtype())]
        })
    });
    let OdeSolution { values, end, end_time, report } = solve(&slope, event.as_ref(), &start.vector, &times, &settings);
    OdeSolution { values: vmap(|row| start.tree(row), &values), end: start.tree(&end), end_time, report }
}

#[track_caller]
fn checked_times(times: &Tensor) -> &Tensor {
    let shape = times.shape();
    ensure!(
        matches!(shape, [count] if *count >= 2),
        Shape,
        NAME,
        "the times have shape {shape:?}; give a vector of the start time and at least one more"
    );
    let (earlier, later) = (times.narrow(0, 0, shape[0] - 1), times.narrow(0, 1, shape[0] - 1));
    let turns = later.gt(&earlier).any() & later.lt(&earlier).any();
    expect_all(&!turns, NAME, "the times both rise and fall; sort them");
    times
}

fn expect_fits(settings: &Settings, slope: &[Tensor]) {
    let method = settings.method;
    let is_adaptive = !matches!(method, OdeMethod::RungeKutta4 | OdeMethod::Verlet);
    ensure!(
        is_adaptive || settings.fixed_step.is_some(),
        Value,
        NAME,
        "`{method:?}` does not estimate its error; set `fixed_step`"
    );
    let (positions, momenta) = slope.split_at(slope.len() / 2);
    ensure!(
        method != OdeMethod::Verlet || positions.iter().map(Tensor::numel).eq(momenta.iter().map(Tensor::numel)),
        Shape,
        NAME,
        "for `Verlet`, make the state a pair `(positions, momenta)` of two trees that are alike"
    );
}

fn solve(
    slope: &Closure,
    event: Option<&Closure>,
    start: &Tensor,
    times: &Tensor,
    settings: &Settings,
) -> OdeSolution<Tensor> {
    let _precision = full_precision();
    let Path { rows, is_reached, mut end, mut end_time, report } = match settings.gradient {
        OdeGradient::Steps => integrate(slope, event, start, times, settings),
        OdeGradient::Adjoint => adjoint::integrate_with_adjoint(slope, event, start, times, settings),
    };
    if let Some(event) = event {
        (end_time, end) = event::follow(slope, event, &report.is(Status::Event), &end_time, &end);
    }
    let values = nan_unless(&is_reached.unsqueeze(1), &rows);
    OdeSolution { values, end: nan_unless(&report.succeeded(), &end), end_time, report }
}
