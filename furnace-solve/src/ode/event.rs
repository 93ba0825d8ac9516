//! Events: noticing one, finding its time, and differentiating that.

use furnace_core::internal::solvers::{Closure, epsilon};
use furnace_core::{ScanOptions, Tensor, scan_with, value_and_grad, where_};

use super::NAME;
use super::integrate::State;
use super::methods::{Step, slope_at};
use super::options::{Crossing, OdeMethod};

/// Where in a step, back from its end, the event's function is looked at once more. Off the middle, a symmetry cannot hide a bend.
const INNER_PLACE: f64 = -0.4;

/// The event's function, as the choice of steps needs it. No derivative passes through it.
///
/// An event shows as a change of sign from one step's end to the next, so two changes within a step would cancel. The state's error
/// does not prevent that: a stone's flight is a parabola, which one step of any length follows exactly.
pub(super) struct Watch {
    pub(super) level: Closure,
    /// From `t` and `y` to the level and its derivatives by both.
    with_slopes: Closure,
}

impl Watch {
    pub(super) fn new(event: &Closure, t: &Tensor, y: &Tensor) -> Watch {
        let level = event.detached();
        let with_slopes = Closure::trace(NAME, &[t, y], |at| {
            let (value, (by_time, by_state)) =
                value_and_grad(|(t, y)| level.call(&[t, y]).remove(0), &(&at[0], &at[1]));
            vec![value, by_time, by_state]
        });
        Watch { level, with_slopes }
    }

    /// How far the function bends away from its chord within a step, as a multiple of what is safe. That is little beside its rise,
    /// so that it cannot turn back, or little beside its distance from zero. `tolerance` is the error that the state may have.
    pub(super) fn bend(&self, t: &Tensor, y: &Tensor, h: &Tensor, step: &Step, tolerance: &Tensor) -> Tensor {
        let at_end = |t: &Tensor, y: &Tensor, slope: Tensor| {
            let [level, by_time, by_state]: [Tensor; 3] =
                self.with_slopes.call(&[t, y]).try_into().expect("it has three results");
            let doubt = (by_state.abs() * tolerance).sum() + 4.0 * epsilon(t.dtype()) * (&by_time * t).abs();
            (level, h * (by_time + (by_state * slope).sum()), doubt)
        };
        let later = t + h;
        let [slope_before, slope_after] = step.interpolated_slopes();
        let (first, first_slope, first_doubt) = at_end(t, y, slope_before);
        let (last, last_slope, last_doubt) = at_end(&later, &step.y, slope_after);
        let offset = INNER_PLACE * h;
        let inner = self.level.call(&[&(later + &offset), &step.interpolate(&offset, h)]).remove(0);

        // A parabola whose slope at an end differs from its chord's by `d` strays `d / 4` from that.
        let rise = &last - &first;
        let at_ends = (first_slope - &rise).abs().maximum((last_slope - &rise).abs()) / 4;
        let bend = at_ends.maximum((inner - &last - INNER_PLACE * &rise).abs());
        let distance = where_(&(first.sign() * last.sign()).gt(0), first.abs().minimum(last.abs()), 0);
        let safe = (rise.abs() / 8).maximum(distance / 4).maximum(first_doubt.maximum(last_doubt));
        let multiple = &bend / safe;
        where_(&(bend.isfinite() & !multiple.isnan()), multiple, 0)
    }
}

/// Whether the event's function, whose sign was `side`, has reached zero at this `level`.
pub(super) fn crosses(crossing: Crossing, side: &Tensor, level: &Tensor) -> Tensor {
    let counts = match crossing {
        Crossing::Either => side.ne(0),
        Crossing::Rising => side.lt(0),
        Crossing::Falling => side.gt(0),
    };
    counts & (side * level).le(0)
}

/// The time of the event within the last step, by bisection on the interpolant.
pub(super) fn locate(event: &Closure, last: &State) -> Tensor {
    let halve = |(before, after): &(Tensor, Tensor), (): &()| {
        let middle = (before + after) / 2;
        let is_before = (event.call(&[&middle, &last.interpolate(&middle)]).remove(0) * &last.side).gt(0);
        ((where_(&is_before, &middle, before), where_(&is_before, after, &middle)), ())
    };
    let halvings = 8 - epsilon(last.t.dtype()).log2() as i64;
    scan_with(halve, &(&last.t - &last.h, last.t.clone()), &(), ScanOptions::new().length(halvings)).0.1
}

/// Lets the end of a solve move with its event. `y` is the state at the time `t`, to whose derivatives that is a constant.
///
/// The time is a root of the event's function along the solution. A step of size 0 from `t` follows the solution in its first five
/// derivatives.
pub(super) fn follow(f: &Closure, event: &Closure, has_crossed: &Tensor, t: &Tensor, y: &Tensor) -> (Tensor, Tensor) {
    let state_at = Closure::trace(NAME, &[t], |time| {
        vec![OdeMethod::DormandPrince.step(f, t, y, &slope_at(f, t, y), &(&time[0] - t)).y]
    });
    let found = t.unsqueeze(0);
    let level = Closure::trace(NAME, &[&found], |time| {
        let time = time[0].squeeze(0);
        let level = event.call(&[&time, &state_at.call_one(&time)]).remove(0);
        vec![where_(has_crossed, level, time - t).unsqueeze(0)]
    });
    let time = level.root(NAME, &found).squeeze(0);
    let end = state_at.known(NAME, &[&time], &[y.detach()]).remove(0);
    (time, end)
}
