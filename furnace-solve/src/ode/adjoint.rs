//! Reverse mode by the adjoint equation.
//!
//! The cotangent `λ` of the state obeys `λ′ = -λ ∂f/∂y`, and that of the parameters `μ′ = -λ ∂f/∂θ`. Both are solved backward in
//! time, together with the state itself.

use furnace_core::internal::solvers::{Closure, full_precision};
use furnace_core::{ScanOptions, Tensor, cat, cond, scan_with, stack, vjp, where_};

use super::NAME;
use super::integrate::{Path, integrate};
use super::methods::slope_at;
use super::options::{OdeMethod, Settings};
use crate::report::nan_unless;
use crate::unknowns::join;

/// How far the state that is solved backward may land from the earlier output, in units of one step's tolerance.
const GREATEST_DRIFT: f64 = 100.0;

pub(super) fn integrate_with_adjoint(
    f: &Closure,
    event: Option<&Closure>,
    y: &Tensor,
    times: &Tensor,
    settings: &Settings,
) -> Path {
    let path = integrate(&f.detached(), event, &y.detach(), &times.detach(), settings);
    // The derivatives are those of a solve without an event, whose later times are all that of the end.
    let times = where_(&path.is_reached, times, &path.end_time);
    let inputs: Vec<&Tensor> = [y, &times].into_iter().chain(&f.captures).collect();
    let by_steps = Closure::trace(NAME, &inputs, |inputs| {
        vec![integrate(&f.function.with_captures(&inputs[2..]), None, &inputs[0], &inputs[1], settings).rows]
    });

    let (function, count, kept) = (f.function.clone(), f.captures.len(), settings.clone());
    let pullback = move |rows: &[Tensor], inputs: &[Tensor], cotangents: &[Tensor], wanted: &[bool]| {
        let _precision = full_precision();
        let adjoint =
            Adjoint { f: function.with_captures(&inputs[2..][..count]), wanted: &wanted[2..], settings: &kept };
        let (by_start, by_times, by_parameters) = adjoint.pull(&inputs[1], &rows[0], &cotangents[0]);
        let own = [by_start, by_times].into_iter().zip(wanted).filter(|(_, is_wanted)| **is_wanted);
        own.map(|(cotangent, _)| cotangent).chain(by_parameters).collect()
    };
    let rows = by_steps.known_with_pullback(NAME, &inputs, &[path.rows], format!("{settings:?}"), pullback).remove(0);
    Path { end: rows.i(-1), end_time: times.i(-1), rows, ..path }
}

struct Adjoint<'a> {
    f: Closure,
    /// Which of the slope's captures are parameters that want a cotangent.
    wanted: &'a [bool],
    settings: &'a Settings,
}

/// The time and the state at one output.
type Output = (Tensor, Tensor);
/// The cotangents of the state and of the parameters.
type Cotangents = (Tensor, Vec<Tensor>);

/// Zero where an example that has failed is given no cotangent, so that it spoils no parameter that it shares with the others.
fn unless_idle(is_used: &Tensor, x: &Tensor) -> Tensor {
    where_(&(is_used | x.isfinite()), x, 0)
}

impl Adjoint<'_> {
    fn parameters(&self) -> Vec<Tensor> {
        self.f.captures.iter().zip(self.wanted).filter(|(_, is_wanted)| **is_wanted).map(|(x, _)| x.clone()).collect()
    }

    fn with_parameters(&self, parameters: &[Tensor]) -> Closure {
        let mut f = self.f.clone();
        let places = f.captures.iter_mut().zip(self.wanted).filter(|(_, is_wanted)| **is_wanted);
        for ((place, _), parameter) in places.zip(parameters) {
            place.clone_from(parameter);
        }
        f
    }

    /// The cotangents of the start, of the times and of the parameters, from those of the rows.
    fn pull(&self, times: &Tensor, rows: &Tensor, cotangents: &Tensor) -> (Tensor, Tensor, Vec<Tensor>) {
        let along_slope = |cotangent: &Tensor, (t, y): &Output| {
            unless_idle(&cotangent.ne(0).any(), &(cotangent * slope_at(&self.f, t, y)).sum())
        };
        let interval = |(lambda, sums): &Cotangents, (earlier, later, given): &(Output, Output, Tensor)| {
            let (lambda, terms) = self.across(earlier, later, &(lambda + given));
            ((lambda, sums.iter().zip(terms).map(|(sum, term)| sum + term).collect()), along_slope(given, later))
        };
        let nothing = (rows.i(0).zeros_like(), self.parameters().iter().map(Tensor::zeros_like).collect());
        let intervals = ((times.i(..-1), rows.i(..-1)), (times.i(1..), rows.i(1..)), cotangents.i(1..));
        let ((lambda, by_parameters), by_later_times) =
            scan_with(interval, &nothing, &intervals, ScanOptions::new().reverse(true));
        let by_first_time = -along_slope(&lambda, &(times.i(0), rows.i(0)));
        (lambda + cotangents.i(0), cat([by_first_time.unsqueeze(0), by_later_times], 0), by_parameters)
    }

    /// Carries the state's cotangent from one output back to the one before.
    fn across(&self, earlier: &Output, later: &Output, lambda: &Tensor) -> Cotangents {
        // The equation is linear in `λ`, and the absolute tolerance is meant for a size of about 1.
        let largest = lambda.detach().abs().max();
        let scale = largest.masked_fill(&largest.eq(0), 1);
        let lambda = lambda / &scale;
        let (has_arrived, backward) = self.solve_backward(earlier, later, &lambda);
        let (lambda, terms) =
            cond(&has_arrived, Cotangents::clone, |_| self.by_steps(earlier, later, &lambda), &backward);
        let rescale = |x: &Tensor| unless_idle(&largest.ne(0), &(x * &scale).to(x.dtype()));
        (rescale(&lambda), terms.iter().map(rescale).collect())
    }

    /// Also says whether the state has arrived where the forward solve had it.
    fn solve_backward(&self, earlier: &Output, (t, y): &Output, lambda: &Tensor) -> (Tensor, Cotangents) {
        let parameters = self.parameters();
        let sizes: Vec<usize> = [y, lambda].into_iter().chain(&parameters).map(Tensor::numel).collect();
        let start = cat([y, lambda], 0).pad([0, sizes[2..].iter().sum()], 0);
        let augmented = Closure::trace(NAME, &[t, &start], |at| {
            let parts = at[1].split_with_sizes(&sizes, 0);
            let f = |(y, parameters): &Cotangents| slope_at(&self.with_parameters(parameters), &at[0], y);
            let (slope, pullback) = vjp(f, &(&parts[0], &parameters));
            let (by_state, by_parameters) = pullback.call(&-&parts[1]);
            let by_parameters = by_parameters.iter().map(|cotangent| cotangent.ravel().to(y.dtype()));
            vec![join([slope, by_state].into_iter().chain(by_parameters).collect())]
        });
        let mut settings = self.settings.clone();
        if settings.method == OdeMethod::Verlet {
            // The augmented state is no pair of positions and momenta.
            settings.method = OdeMethod::RungeKutta4;
        }
        let path = integrate(&augmented, None, &start, &stack([t, &earlier.0], 0), &settings);

        let parts = path.end.split_with_sizes(&sizes, 0);
        // An element that passes through 0 is judged by its later size, but growth in between excuses no drift.
        let tolerance = settings.tolerance(&earlier.1.abs().maximum(y.abs()).minimum(earlier.1.abs().max()));
        let has_arrived = (&parts[0] - &earlier.1).abs().le(GREATEST_DRIFT * tolerance).all() & path.report.succeeded();
        let terms = parts[2..].iter().zip(&parameters).map(|(part, like)| part.reshape(like.shape()).to(like.dtype()));
        (has_arrived, (parts[1].clone(), terms.collect()))
    }

    fn by_steps(&self, (t, y): &Output, later: &Output, lambda: &Tensor) -> Cotangents {
        let times = stack([t, &later.0], 0);
        let solve = |(y, parameters): &Cotangents| {
            let path = integrate(&self.with_parameters(parameters), None, y, &times, self.settings);
            nan_unless(&path.report.succeeded(), &path.end)
        };
        vjp(solve, &(y, &self.parameters())).1.call(lambda)
    }
}
