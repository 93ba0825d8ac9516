//! Events: noticing one, finding its time, and differentiating that.

use furnace_core::internal::solvers::{Closure, epsilon};
use furnace_core::{ScanOptions, Tensor, scan_with, where_};

use super::NAME;
use super::integrate::State;
use super::methods::slope_at;
use super::options::{Crossing, OdeMethod};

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
