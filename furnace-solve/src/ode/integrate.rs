//! From the first time to the last: a scan over the output times, each of which takes steps until it has been passed.

use furnace_core::internal::solvers::{Closure, epsilon};
use furnace_core::{LoopOptions, Tensor, Tree, cat, scan, where_, while_loop_with};

use super::event::Watch;
use super::methods::{Step, slope_at};
use super::options::Settings;
use super::{NAME, event};
use crate::report::{Report, Status};
use crate::unknowns::all_finite;

/// The next step aims at this share of the size that would just meet the tolerance.
const SAFETY: f64 = 0.9;
const LEAST_FACTOR: f64 = 0.2;
const GREATEST_FACTOR: f64 = 10.0;
/// A step is stretched by up to this much to reach the end, so that rounding leaves no sliver.
const STRETCH: f64 = 1.0 + 1e-6;

/// While the state is at rest, steps are at most this share of the whole interval.
const RESTING_SHARE: f64 = 1.0 / 256.0;

/// Near the time 0, an event's function makes no step shorter than this.
const SHORTEST_FOR_EVENTS: f64 = 1e-18;

/// The results of a solve, to whose derivatives the time of an event is a constant.
pub(super) struct Path {
    /// The state at each time, or `end` at a time that was not reached.
    pub(super) rows: Tensor,
    pub(super) is_reached: Tensor,
    pub(super) end: Tensor,
    pub(super) end_time: Tensor,
    pub(super) report: Report,
}

#[derive(Tree)]
pub(super) struct State {
    pub(super) t: Tensor,
    /// The last step and its signed size. A rejected one counts as a step of size 0.
    pub(super) step: Step,
    pub(super) h: Tensor,
    next_size: Tensor,
    has_stepped: Tensor,
    /// The sign of the event's function, before any event.
    pub(super) side: Tensor,
    pub(super) report: Report,
}

impl State {
    /// The state at a time within the last step.
    pub(super) fn interpolate(&self, time: &Tensor) -> Tensor {
        self.step.interpolate(&(time - &self.t), &self.h)
    }
}

struct Solver<'a> {
    settings: &'a Settings,
    /// From `t`, `y`, the slope and `h` to a [`Step`], with derivatives and without.
    step: Closure,
    trial: Closure,
    event: Option<Watch>,
    last_time: Tensor,
    resting_size: Tensor,
    /// 1 or -1.
    direction: Tensor,
}

pub(super) fn integrate(f: &Closure, event: Option<&Closure>, y: &Tensor, times: &Tensor, settings: &Settings) -> Path {
    let (t, last_time) = (times.i(0), times.i(-1));
    let direction = where_(&last_time.lt(&t), -1, t.ones_like());
    let step =
        Closure::trace(NAME, &[&t, y, y, &t], |at| settings.method.step(f, &at[0], &at[1], &at[2], &at[3]).into_list());
    let resting_size = (RESTING_SHARE * (&last_time - &t).abs())
        .maximum(shortest_size(&last_time).maximum(shortest_size(&t)))
        .detach();
    let solver = Solver {
        settings,
        trial: step.detached(),
        step,
        event: event.map(|event| Watch::new(event, &t, y)),
        last_time,
        resting_size,
        direction,
    };

    let to_output = |before: &State, time: &Tensor| {
        let goes_on = |now: &State| {
            now.report.goes_on(settings.max_steps()) & (!solver.has_reached(&now.t, time) | !&now.has_stepped)
        };
        let options = LoopOptions::new().checkpointing(settings.checkpointing);
        let after = while_loop_with(goes_on, |now| solver.attempt(now), before, options);
        let row = after.interpolate(&where_(&solver.has_reached(&after.t, time), time, &after.t));
        (after, row)
    };
    let (last, rows) = scan(to_output, &solver.start(f, t, y, times), &times.i(1..));

    let (end_time, end) = match &solver.event {
        Some(event) => {
            let time = where_(&last.report.is(Status::Event), event::locate(&event.level, &last.detach()), &last.t);
            (time.clone(), last.interpolate(&time))
        }
        None => (last.t, last.step.y),
    };
    let is_reached = solver.has_reached(&end_time, times);
    let rows = where_(&is_reached.unsqueeze(1), cat([y.unsqueeze(0), rows], 0), &end);
    Path { rows, is_reached, end, end_time, report: last.report }
}

/// The shortest step that the solver chooses without being forced to by an error.
fn shortest_size(t: &Tensor) -> Tensor {
    100.0 * epsilon(t.dtype()) * t.abs()
}

fn mean_square(x: Tensor) -> Tensor {
    x.square().mean()
}

impl Solver<'_> {
    fn has_reached(&self, now: &Tensor, time: &Tensor) -> Tensor {
        (&self.direction * time).le(&self.direction * now)
    }

    fn start(&self, f: &Closure, t: Tensor, y: &Tensor, times: &Tensor) -> State {
        let slope = slope_at(f, &t, y);
        let level =
            self.event.as_ref().map_or_else(|| t.zeros_like(), |event| event.level.call(&[&t, y]).remove(0).detach());
        let is_finite = all_finite(y) & all_finite(&slope) & t.isfinite() & level.isfinite() & !times.isnan().any();
        let next_size = match self.settings.fixed_step.or(self.settings.first_step) {
            Some(size) => t.full_like(size),
            None => self.first_size(&f.detached(), &t.detach(), &y.detach(), &slope.detach()),
        };
        State {
            step: Step::at_rest(y, &slope),
            h: t.zeros_like(),
            next_size: self.bounded(next_size),
            has_stepped: is_finite.zeros_like(),
            side: level.sign(),
            report: Report::running(y).end_if(&!is_finite, Status::NotFinite),
            t,
        }
    }

    /// A guess from the first two derivatives (Hairer, Nørsett and Wanner, *Solving Ordinary Differential Equations I*, II.4).
    fn first_size(&self, f: &Closure, t: &Tensor, y: &Tensor, slope: &Tensor) -> Tensor {
        let tolerance = self.settings.tolerance(&y.abs());
        let norm = |x: &Tensor| mean_square(x / &tolerance).sqrt();
        let (size, speed) = (norm(y), norm(slope));
        let probe =
            where_(&(size.gt(1e-5) & speed.gt(1e-5) & speed.isfinite()), 0.01 * size / speed.clamp_min(1e-5), 1e-6);
        let reach = probe.minimum((self.last_time.detach() - t).abs()) * &self.direction;
        let curvature = norm(&(slope_at(f, &(t + &reach), &(y + reach * slope)) - slope)) / &probe;
        let guess =
            (0.01 / speed.maximum(curvature)).pow(1.0 / self.settings.method.error_power()).minimum(100 * &probe);
        // The guess is cautious, and must not be so small that it cannot change the time.
        where_(&guess.gt(0), guess, probe).maximum(shortest_size(t))
    }

    fn bounded(&self, size: Tensor) -> Tensor {
        match self.settings.largest_step {
            Some(largest) if self.settings.fixed_step.is_none() => size.clamp_max(largest),
            _ => size,
        }
    }

    /// Tries a step without derivatives, and then gives the outcome those of the step that was accepted. For a rejected one that
    /// is the step of size 0, so a NaN in the trial reaches no derivative.
    fn attempt(&self, now: &State) -> State {
        let is_last = (&self.last_time - &now.t).abs().le(STRETCH * &now.next_size);
        let later = where_(&is_last, &self.last_time, &now.t + &self.direction * &now.next_size);
        let h = &later - &now.t;
        let [t, y, slope, size] = [&now.t, &now.step.y, &now.step.slope, &h].map(Tensor::detach);
        let trial = Step::from_list(self.trial.call(&[&t, &y, &slope, &size]));

        let level = self.event.as_ref().map(|event| event.level.call(&[&later.detach(), &trial.y]).remove(0));
        let mut is_finite = all_finite(&trial.y) & all_finite(&trial.slope);
        if let Some(level) = &level {
            is_finite &= level.isfinite();
        }
        let (accepts, next_size) = match self.settings.fixed_step {
            Some(_) => (is_finite.clone(), now.next_size.clone()),
            None => self.control(&t, &y, &size, &trial, &is_finite),
        };

        let outcome = trial.zip_tensors(&Step::at_rest(&y, &slope), |trial, rest| where_(&accepts, trial, rest));
        let (t, h) = (where_(&accepts, later, &now.t), where_(&accepts, h, 0));
        let step =
            Step::from_list(self.step.known(NAME, &[&now.t, &now.step.y, &now.step.slope, &h], &outcome.into_list()));

        let (mut report, mut side) = (now.report.after(1), now.side.clone());
        if let Some(level) = level {
            let has_crossed = &accepts & event::crosses(self.settings.crossing, &side, &level);
            side = where_(&(&accepts & !&has_crossed), level.sign(), side);
            report = report.end_if(&has_crossed, Status::Event);
        }
        let is_stuck = next_size.le(4.0 * epsilon(t.dtype()) * t.abs());
        let cannot_shrink = if self.settings.fixed_step.is_some() { is_stuck.ones_like() } else { is_stuck.clone() };
        let report = report
            .end_if(&(&accepts & is_last), Status::Success)
            .end_if(&(!is_finite & cannot_shrink), Status::NotFinite)
            .end_if(&is_stuck, Status::StepTooSmall);
        State { t, step, h, next_size, has_stepped: &now.has_stepped | accepts, side, report }
    }

    /// Whether a trial is accurate enough and can hide no event, and the size of the next.
    fn control(&self, t: &Tensor, y: &Tensor, h: &Tensor, trial: &Step, is_finite: &Tensor) -> (Tensor, Tensor) {
        let tolerance = self.settings.tolerance(&y.abs().maximum(trial.y.abs()));
        let squared_error = mean_square(&trial.error / &tolerance);
        let squared_error = where_(&(is_finite & !squared_error.isnan()), squared_error, f64::INFINITY);
        let mut accepts = squared_error.le(1);
        let mut factor = SAFETY * (squared_error.log() * (-0.5 / self.settings.method.error_power())).exp();
        if let Some(event) = &self.event {
            // A function that jumps is bent however short the step.
            let can_shrink = h.abs().gt(shortest_size(t).clamp_min(SHORTEST_FOR_EVENTS));
            let bend = where_(&can_shrink, event.bend(t, y, h, trial, &tolerance), 0);
            accepts &= bend.le(1);
            factor = factor.minimum(SAFETY * bend.rsqrt());
        }
        // A state at rest has no error, however long the step. Its derivatives do, and a force that starts later would be missed.
        let is_at_rest = (&trial.y - y).abs().le(tolerance).all();
        let longest = where_(&is_at_rest, &self.resting_size, f64::INFINITY);
        (accepts, self.bounded((h.abs() * factor.clamp(LEAST_FACTOR, GREATEST_FACTOR)).minimum(longest)))
    }
}
