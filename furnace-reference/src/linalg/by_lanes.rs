//! Determinants, cofactors and solutions of many tiny matrices, with one in each lane.

use furnace_core::Result;
use furnace_core::backend::Call;

use crate::lanes::{LEAST_BATCH, Lanes, WIDTH, for_each_block, load, store};
use crate::math::log;
use crate::operand::Operand;
use crate::simd::{Real, vectorized};
use crate::view::{Widened, with_real};

const LARGEST_SYSTEM: usize = 8;
/// Whether systems of `n` equations with so many right sides go across the lanes.
pub(super) fn suits_systems(batch: usize, n: usize, sides: usize) -> bool {
    batch >= LEAST_BATCH && (1..=LARGEST_SYSTEM).contains(&n) && sides <= LARGEST_SYSTEM
}

pub(crate) fn cofactors(call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call) -> Result<()> {
        let (a, [out]) = (Operand::<T>::new(call.tensor(0))?, call.outputs());
        let mut out = Widened::blank(out)?;
        for_each_block(out.get_mut(), 9, 18, &|out, scratch, first| {
            let (matrices, cofactors) = scratch.split_at_mut(9);
            load(matrices, 3, &a, first, out.len() / 9);
            cross_rows(cofactors, matrices);
            store(out, cofactors);
        })?;
        out.finish();
        Ok(())
    }
    with_real!(call.tensor(0).dtype(), run(call))
}

vectorized!(
    /// Each row becomes the cross product of the next two.
    fn cross_rows<T: Real>(cofactors: &mut [Lanes<T>], a: &[Lanes<T>]) {
        for (position, cofactor) in cofactors.iter_mut().enumerate() {
            let at = |down: usize, right: usize| &a[(position / 3 + down) % 3 * 3 + (position + right) % 3];
            let (a, b, c, d) = (at(1, 1), at(2, 2), at(1, 2), at(2, 1));
            for (lane, cofactor) in cofactor.iter_mut().enumerate() {
                *cofactor = a[lane] * b[lane] - c[lane] * d[lane];
            }
        }
    }
);

/// The room that [`solve`] and [`determinants`] need.
pub(super) fn scratch_len(n: usize, sides: usize) -> usize {
    n * (n + 2 * sides)
}

/// Solves the systems from number `first` on, and says whether it has. It has not if one is singular, or not finite.
pub(super) fn solve<T: Real>(
    x: &mut [T],
    scratch: &mut [Lanes<T>],
    a: &Operand<T>,
    b: &Operand<T>,
    first: usize,
) -> bool {
    let &[.., n, sides] = b.shape else { unreachable!("the right sides are matrices") };
    let (count, (system, solution)) = (x.len() / (n * sides), scratch.split_at_mut(n * (n + sides)));
    load(system, n + sides, a, first, count);
    load(&mut system[n..], n + sides, b, first, count);
    if eliminate(system, n).is_none() {
        return false;
    }
    substitute(solution, system, n);
    store(x, solution);
    true
}

/// Writes determinants, their signs and their logarithms, and says whether it has. It has not if one is near the end of the range.
pub(super) fn determinants<T: Real>(
    outputs: [&mut [T]; 3],
    scratch: &mut [Lanes<T>],
    a: &Operand<T>,
    first: usize,
) -> bool {
    let (n, [dets, signs, logs]) = (a.shape[a.shape.len() - 1], outputs);
    load(scratch, n, a, first, dets.len());
    let Some(products) = eliminate(scratch, n) else { return false };
    dets.copy_from_slice(&products[..dets.len()]);
    signs_and_logarithms(signs, logs, &products);
    true
}

vectorized!(
    fn signs_and_logarithms<T: Real>(signs: &mut [T], logs: &mut [T], dets: &Lanes<T>)
    where
        V: Vector<Elem = T>,
    {
        for ((signs, logs), dets) in
            signs.chunks_mut(V::LANES).zip(logs.chunks_mut(V::LANES)).zip(dets.chunks(V::LANES))
        {
            let dets = V::load(dets);
            dets.sign_bit().or(V::of(1.0)).store_some(signs);
            log(dets.abs()).store_some(logs);
        }
    }
);

vectorized!(
    /// Makes the first `n` columns of `n` rows upper triangular, with partial pivoting, and gives the determinants. It gives
    /// `None` if the product of some of a matrix's pivots is not a normal number.
    fn eliminate<T: Real>(system: &mut [Lanes<T>], n: usize) -> Option<Lanes<T>> {
        let width = system.len() / n;
        let mut dets = [T::one(); WIDTH];
        for col in 0..n {
            let (above, below) = system.split_at_mut((col + 1) * width);
            let pivot = &mut above[col * width + col..];
            // Each row that beats the pivot's row changes places with it, which leaves the largest there.
            for row in below.chunks_exact_mut(width) {
                let (ours, theirs) = (pivot[0], row[col]);
                for (pivot, other) in pivot.iter_mut().zip(&mut row[col..]) {
                    for lane in 0..WIDTH {
                        let (swaps, old) = (theirs[lane].abs() > ours[lane].abs(), (pivot[lane], other[lane]));
                        (pivot[lane], other[lane]) = if swaps { (old.1, old.0) } else { old };
                    }
                }
                for lane in 0..WIDTH {
                    dets[lane] *= if theirs[lane].abs() > ours[lane].abs() { -T::one() } else { T::one() };
                }
            }
            let mut are_normal = true;
            for (det, &pivot) in dets.iter_mut().zip(&pivot[0]) {
                *det *= pivot;
                are_normal &= (det.abs() >= T::min_positive_value()) & (det.abs() <= T::max_value());
            }
            if !are_normal {
                return None;
            }
            for row in below.chunks_exact_mut(width) {
                let (factors, rest) = row[col..].split_first_mut().expect("the row has this column");
                divide(factors, &pivot[0]);
                for (target, known) in rest.iter_mut().zip(&pivot[1..]) {
                    subtract_products(target, factors, known);
                }
            }
        }
        Some(dets)
    }
);

vectorized!(
    /// Solves the upper triangular systems that [`eliminate`] has left.
    fn substitute<T: Real>(x: &mut [Lanes<T>], system: &[Lanes<T>], n: usize) {
        let sides = x.len() / n;
        for (row, equation) in system.chunks_exact(n + sides).enumerate().rev() {
            let (open, known) = x.split_at_mut((row + 1) * sides);
            for (side, value) in open[row * sides..].iter_mut().enumerate() {
                *value = equation[n + side];
                for (factors, known) in equation[row + 1..n].iter().zip(known.chunks_exact(sides)) {
                    subtract_products(value, factors, &known[side]);
                }
                divide(value, &equation[row]);
            }
        }
    }
);

#[inline(always)]
fn subtract_products<T: Real>(target: &mut Lanes<T>, a: &Lanes<T>, b: &Lanes<T>) {
    for ((target, &a), &b) in target.iter_mut().zip(a).zip(b) {
        *target -= a * b;
    }
}

#[inline(always)]
fn divide<T: Real>(target: &mut Lanes<T>, divisors: &Lanes<T>) {
    for (target, &divisor) in target.iter_mut().zip(divisors) {
        *target /= divisor;
    }
}
