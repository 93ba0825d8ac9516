//! The incomplete gamma function, by its series below the peak and by Legendre's continued fraction above it.

use furnace_core::Result;
use furnace_core::backend::Call;

use crate::parallel;
use crate::view::widened;

/// Several times what the largest `a` needs. Only NaN gets this far.
const MOST_TERMS: u32 = 4000;
const TASK_SIZE: usize = 512;

pub(crate) fn scaled_mass(call: &mut Call) -> Result<()> {
    let (a, x) = (widened(call.tensor(0))?, widened(call.tensor(1))?);
    let (a, x, [out]) = (a.get::<f64>(), x.get::<f64>(), call.outputs());
    parallel::for_each_chunk(out.into_slice::<f64>(), TASK_SIZE, |task, out| {
        for ((out, &a), &x) in out.iter_mut().zip(&a[task * TASK_SIZE..]).zip(&x[task * TASK_SIZE..]) {
            *out = if x < a + 1.0 { series(a, x) } else { -continued_fraction(a, x) };
        }
    });
    Ok(())
}

/// `1 / a + x / (a (a + 1)) + ..`
fn series(a: f64, x: f64) -> f64 {
    let (mut term, mut sum) = (1.0, 1.0);
    for k in 1..MOST_TERMS {
        term *= x / (a + f64::from(k));
        sum += term;
        if term <= 0.25 * f64::EPSILON * sum {
            break;
        }
    }
    sum / a
}

/// `1 / (x + 1 - a - 1 (1 - a) / (x + 3 - a - 2 (2 - a) / ..))`, as a sum of the differences between its convergents (Steed).
fn continued_fraction(a: f64, x: f64) -> f64 {
    let mut ratio = 1.0 / (x + 1.0 - a);
    let (mut change, mut sum) = (ratio, ratio);
    for k in (1..MOST_TERMS).map(f64::from) {
        let carried = k * (k - a) * ratio;
        ratio = 1.0 / (x - a + 2.0 * k + 1.0 - carried);
        change *= carried * ratio;
        sum += change;
        if change.abs() <= 0.25 * f64::EPSILON * sum {
            break;
        }
    }
    sum
}
