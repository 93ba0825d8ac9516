//! Loops over slices, a vector at a time.

use super::{Real, Vector};

/// The positions that one vector covers: `V::LANES` of them, or fewer at the end of a slice.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    start: usize,
    len: usize,
}

impl Span {
    /// Lanes past the end hold 0.
    #[inline(always)]
    pub(crate) fn load<V: Vector>(self, values: &[V::Elem]) -> V {
        self.load_or(values, Real::of(0.0))
    }

    #[inline(always)]
    pub(crate) fn load_or<V: Vector>(self, values: &[V::Elem], fill: V::Elem) -> V {
        V::load_or(&values[self.start..][..self.len], fill)
    }

    #[inline(always)]
    pub(crate) fn store<V: Vector>(self, vector: V, values: &mut [V::Elem]) {
        vector.store_some(&mut values[self.start..][..self.len]);
    }
}

/// Covers `0..len`. `visit` is inlined twice, so that the copy for whole vectors has no test for the end.
#[inline(always)]
pub(crate) fn for_each_span<V: Vector>(len: usize, mut visit: impl FnMut(Span)) {
    let mut start = 0;
    while len - start >= V::LANES {
        visit(Span { start, len: V::LANES });
        start += V::LANES;
    }
    if start < len {
        visit(Span { start, len: len - start });
    }
}

/// Adds up each of the `N` vectors that `terms` gives, over `0..len`. Lanes past the end do not count.
///
/// Short runs are summed in lanes and their totals in `f64`, so that the error does not grow with the length.
#[inline(always)]
pub(crate) fn sum_spans<V: Vector, const N: usize>(len: usize, mut terms: impl FnMut(Span) -> [V; N]) -> [V::Elem; N] {
    let (run, mut totals, mut base) = (64 * V::LANES, [0.0; N], 0);
    while base < len {
        let mut sums = [V::zero(); N];
        for_each_span::<V>(
            run.min(len - base),
            #[inline(always)]
            |Span { start, len }| {
                for (sum, term) in sums.iter_mut().zip(terms(Span { start: base + start, len })) {
                    *sum += if len == V::LANES { term } else { V::select(V::first_lanes(len), term, V::zero()) };
                }
            },
        );
        for (total, sum) in totals.iter_mut().zip(sums) {
            *total += sum.sum().widen();
        }
        base += run;
    }
    totals.map(Real::of)
}
