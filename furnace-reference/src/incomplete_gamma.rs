//! The incomplete gamma function, by its series below the peak and by Legendre's continued fraction above it.
//!
//! Each lane stops adding at its own last term, so that a result does not depend on its neighbours.

use furnace_core::Result;
use furnace_core::backend::Call;

use crate::parallel;
use crate::simd::{Lanewise, Mask, Pair, Vector, vectorized};
use crate::view::widened;

/// Several times what the largest `a` needs.
const MOST_TERMS: u32 = 4000;
const NEGLIGIBLE: f64 = 0.25 * f64::EPSILON;
const TASK_SIZE: usize = 512;

pub(crate) fn scaled_mass(call: &mut Call) -> Result<()> {
    let (a, x) = (widened(call.tensor(0))?, widened(call.tensor(1))?);
    let (a, x, [out]) = (a.get::<f64>(), x.get::<f64>(), call.outputs());
    parallel::for_each_chunk(out.into_slice::<f64>(), TASK_SIZE, |task, out| {
        masses(out, &a[task * TASK_SIZE..][..out.len()], &x[task * TASK_SIZE..][..out.len()]);
    });
    Ok(())
}

vectorized!(
    fn masses(out: &mut [f64], a: &[f64], x: &[f64])
    where
        V: Vector<Elem = f64>,
    {
        let lanes = Pair::<V>::LANES;
        for ((out, a), x) in out.chunks_mut(lanes).zip(a.chunks(lanes)).zip(x.chunks(lanes)) {
            let (a, x) = (Pair::<V>::load_or(a, 1.0), Pair::load_or(x, 1.0));
            let is_below = x.lt(a + Pair::of(1.0));
            Pair::select(is_below, series(a, x, is_below), -continued_fraction(a, x, !is_below)).store_some(out);
        }
    }
);

/// `1 / a + x / (a (a + 1)) + ..`, in the lanes that are `open`.
#[inline(always)]
fn series<V: Vector>(a: V, x: V, mut open: V::Mask) -> V {
    let (mut term, mut sum, mut k) = (V::of(1.0), V::of(1.0), 1);
    while open.any() && k < MOST_TERMS {
        term = V::select(open, term * (x / (a + V::of(k.into()))), V::zero());
        sum += term;
        open = term.gt(V::of(NEGLIGIBLE) * sum);
        k += 1;
    }
    sum / a
}

/// `1 / (x + 1 - a - 1 (1 - a) / (x + 3 - a - 2 (2 - a) / ..))`, as a sum of the differences between its convergents (Steed).
#[inline(always)]
fn continued_fraction<V: Vector>(a: V, x: V, mut open: V::Mask) -> V {
    let one = V::of(1.0);
    let mut ratio = one / (x + one - a);
    let (mut change, mut sum, mut terms) = (ratio, ratio, 1);
    while open.any() && terms < MOST_TERMS {
        let k = V::of(terms.into());
        let carried = k * (k - a) * ratio;
        ratio = one / (x - a + k + k + one - carried);
        change = V::select(open, change * carried * ratio, V::zero());
        sum += change;
        open = open & change.abs().gt(V::of(NEGLIGIBLE) * sum);
        terms += 1;
    }
    sum
}
