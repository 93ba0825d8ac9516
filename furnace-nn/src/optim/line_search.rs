//! A search along a line for a step that meets the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6).

/// The share of the first slope's promise that a step must deliver.
const DECREASE: f64 = 1e-4;
/// The share of the first slope that may be left after a step.
const CURVATURE: f64 = 0.9;
const MAX_TRIALS: usize = 25;

/// The function at one step along the line, with whatever else the caller worked out there.
#[derive(Clone)]
pub(super) struct Trial<T> {
    pub(super) step: f64,
    pub(super) value: f64,
    pub(super) slope: f64,
    pub(super) found: T,
}

/// The step at which the function is estimated to be least, clamped to a range, or the range's middle if there is none.
///
/// It is the minimum of the cubic with both trials' values and slopes. If rounding hides the difference of the values, it is
/// where the slope would reach 0.
fn interpolate<T>(a: &Trial<T>, b: &Trial<T>, noise: f64, least: f64, most: f64) -> f64 {
    let share = if (a.value - b.value).abs() <= noise {
        b.slope / (b.slope - a.slope)
    } else {
        let bend = a.slope + b.slope - 3.0 * (a.value - b.value) / (a.step - b.step);
        let root = (bend * bend - a.slope * b.slope).sqrt().copysign(b.step - a.step);
        (b.slope + root - bend) / (b.slope - a.slope + 2.0 * root)
    };
    let step = b.step - (b.step - a.step) * share;
    if step.is_finite() { step.max(least).min(most) } else { least.midpoint(most) }
}

/// Searches from `origin`, whose step is 0 and whose slope is negative, trying `step` first.
///
/// If the trials run out, or the bracket gets narrower than `resolution`, it gives the best so far, which may be `origin`.
/// Values within `noise` of each other cannot be told apart, and then the slope decides (Hager and Zhang, 2005).
pub(super) fn strong_wolfe<T: Clone>(
    origin: &Trial<T>,
    mut step: f64,
    resolution: f64,
    noise: f64,
    mut evaluate: impl FnMut(f64) -> Trial<T>,
) -> Trial<T> {
    // Once there is a `bound`, an acceptable step lies between it and `best`.
    let (mut best, mut bound) = (origin.clone(), None::<Trial<T>>);
    for _ in 0..MAX_TRIALS {
        let trial = evaluate(step);
        let is_lower = trial.value <= origin.value + DECREASE * step * origin.slope && trial.value < best.value;
        let is_level = (trial.value - origin.value).abs() <= noise && best.value >= origin.value - noise;
        let seems_lower = is_level && trial.slope <= -CURVATURE * origin.slope;
        if !((is_lower || seems_lower) && trial.value.is_finite() && trial.slope.is_finite()) {
            bound = Some(trial);
        } else if trial.slope.abs() <= -CURVATURE * origin.slope {
            return trial;
        } else {
            let previous = std::mem::replace(&mut best, trial);
            if best.slope * (best.step - previous.step) >= 0.0 {
                bound = Some(previous);
            } else if bound.is_none() {
                step = interpolate(&previous, &best, noise, 2.0 * step, 10.0 * step);
            }
        }
        if let Some(bound) = &bound {
            let (near, far) = (best.step.min(bound.step), best.step.max(bound.step));
            if far - near <= resolution {
                break;
            }
            // Keeping off the ends makes the bracket shrink at every trial.
            let margin = 0.1 * (far - near);
            step = interpolate(&best, bound, noise, near + margin, far - margin);
        }
    }
    best
}
