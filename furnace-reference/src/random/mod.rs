//! Random draws.
//!
//! The output is cut into sections of a fixed length, and each has a section of the generator's stream to itself. So a
//! draw that rejects some candidates still does not depend on the number of threads.

mod philox;

use bytemuck::cast_slice;
use furnace_core::backend::{Call, Draw, Output, Random};
use furnace_core::{DType, Result};

use self::philox::{GROUP, Philox};
use crate::math::log_of_normal;
use crate::missing::no_kernel;
use crate::parallel;
use crate::simd::{Mask, Pair, Real, Vector, vectorized};
use crate::view::{Widened, number, with_real};

const SECTION: usize = 4096;
/// How many words are made at once.
const BATCH: usize = 4 * GROUP;
/// How many points the polar method tries at once.
const POINTS: usize = BATCH / 2;

pub(crate) fn random(op: &Random, call: &mut Call<'_>) -> Result<()> {
    let [key, stream] = [0, 1].map(|position| number(call.input(position)).to::<i64>() as u64);
    let section = |index| Philox::new(key, stream, index);
    let [output] = call.outputs();
    match op.draw {
        Draw::Uniform | Draw::Normal => with_real!(output.dtype(), floats(op.draw, &section, output))?,
        Draw::Integer { low, high, .. } => {
            parallel::for_each_chunk(output.into_slice::<i64>(), SECTION, |index, values| {
                let mut integers = Integers::new(section(index), values.len());
                values.fill_with(|| low.wrapping_add_unsigned(integers.below(high.abs_diff(low))));
            })
        }
        Draw::Permutation => {
            let len = output.layout().shape().last().copied().unwrap_or(1);
            parallel::for_each_chunk(output.into_slice::<i64>(), SECTION.next_multiple_of(len), |index, rows| {
                let mut integers = Integers::new(section(index), rows.len());
                for row in rows.chunks_mut(len) {
                    // Fisher and Yates's shuffle, filling the row as it goes.
                    for next in 0..len {
                        row[next] = next as i64;
                        row.swap(next, integers.below(next as u64 + 1) as usize);
                    }
                }
            });
        }
        _ => return Err(no_kernel(op)),
    }
    Ok(())
}

fn floats<T: Real>(draw: Draw, section: &(dyn Fn(usize) -> Philox + Sync), output: Output<'_>) -> Result<()> {
    // A uniform value has no more bits than its dtype holds, so that it cannot round up to 1.
    let bits = match output.dtype() {
        DType::F16 => half::f16::MANTISSA_DIGITS,
        DType::BF16 => half::bf16::MANTISSA_DIGITS,
        _ => T::FRACTION_BITS + 1,
    };
    let mut output = Widened::blank(output)?;
    parallel::for_each_chunk(output.get_mut::<T>(), SECTION, |index, values| match draw {
        Draw::Normal => normal(section(index), values),
        _ => uniform(section(index), values, bits),
    });
    output.finish();
    Ok(())
}

/// Makes a float of each word for `f64`, and of each half of a word for `f32`.
#[inline(always)]
fn convert<T: Real>(values: &mut [T], words: &[u64], single: impl Fn(u32) -> f32, double: impl Fn(u64) -> f64) {
    if T::IS_DOUBLE {
        values.iter_mut().zip(words).for_each(|(value, &word)| *value = T::of(double(word)));
    } else {
        values.iter_mut().zip(cast_slice(words)).for_each(|(value, &word)| *value = T::of(single(word).into()));
    }
}

/// How many floats one word makes.
const fn per_word<T>() -> usize {
    size_of::<u64>() / size_of::<T>()
}

vectorized!(
    fn uniform<T: Real>(generator: Philox, values: &mut [T], bits: u32) {
        let (mut generator, mut buffer, step) = (generator, [0; BATCH], 1.0 / (1u64 << bits) as f64);
        for values in values.chunks_mut(BATCH * per_word::<T>()) {
            let words = generator.words(values.len().div_ceil(per_word::<T>()), &mut buffer);
            let single = |word: u32| (word >> (32 - bits)) as i32 as f32 * step as f32;
            convert(values, words, single, |word| (word >> (64 - bits)) as i64 as f64 * step);
        }
    }
);

vectorized!(
    /// Marsaglia's polar method: a uniform point in the unit disc, at a squared radius `s`, gives two independent normal
    /// samples when it is scaled by `sqrt(-2 ln(s) / s)`.
    fn normal<T: Real>(generator: Philox, values: &mut [T])
    where
        V: Vector<Elem = T>,
    {
        let (mut generator, mut buffer) = (generator, [0; BATCH]);
        let ([mut all_points, mut spare], mut factors) = ([[[T::zero(); 2]; POINTS]; 2], [T::zero(); POINTS]);
        let ((pairs, odd), mut filled) = (values.as_chunks_mut::<2>(), 0);
        loop {
            let missing = pairs.len() + odd.len() - filled;
            if missing == 0 {
                return;
            }
            // About 79% of the square is inside the disc, so a third more than is needed is usually enough.
            let wanted = 2 * (missing + missing / 3 + 1).min(POINTS);
            let words = generator.words(wanted.div_ceil(per_word::<T>()), &mut buffer);
            let points = &mut all_points[..words.len() * per_word::<T>() / 2];
            // Odd numerators are symmetric about 0, and never make a radius of 0.
            let single = |word: u32| (word | 1) as i32 as f32 / 2f32.powi(31);
            convert(points.as_flattened_mut(), words, single, |word| (word | 1) as i64 as f64 / 2f64.powi(63));
            for (factor, &[u, v]) in factors.iter_mut().zip(&*points) {
                *factor = u * u + v * v;
            }

            // Scaling the rejected points too costs less than sorting them out first.
            let inside = radii_to_factors::<Pair<V>>(&mut factors[..points.len()]);
            for (point, &factor) in points.iter_mut().zip(&factors) {
                *point = [point[0] * factor, point[1] * factor];
            }

            // Before the last batch there is room for every point, so the loop needs no other test.
            let kept = if missing >= POINTS + odd.len() { &mut pairs[filled..][..POINTS] } else { &mut spare[..] };
            let mut count = 0;
            for (points, mut inside) in all_points.as_chunks::<64>().0.iter().zip(inside) {
                while inside != 0 {
                    kept[count % POINTS].copy_from_slice(&points[inside.trailing_zeros() as usize % 64]);
                    (count, inside) = (count + 1, inside & (inside - 1));
                }
            }
            if missing < POINTS + odd.len() {
                let whole = count.min(pairs.len() - filled);
                pairs[filled..][..whole].copy_from_slice(&spare[..whole]);
                if count > whole {
                    return odd.fill(spare[whole][0]);
                }
            }
            filled += count;
        }
    }
);

/// Replaces each squared radius by the polar method's factor. Gives one bit for each, set if it is below 1.
#[inline(always)]
fn radii_to_factors<V: Vector>(squares: &mut [V::Elem]) -> [u64; POINTS / 64] {
    let mut inside = [0; POINTS / 64];
    for (index, lanes) in squares.chunks_exact_mut(V::LANES).enumerate() {
        let (square, first) = (V::load(lanes), index * V::LANES);
        inside[first / 64] |= u64::from(square.lt(V::of(1.0)).bits()) << (first % 64);
        (V::of(-2.0) / square * log_of_normal(square)).sqrt().store(lanes);
    }
    inside
}

/// Uniform integers, one at a time.
struct Integers {
    generator: Philox,
    buffer: [u64; BATCH],
    unused: std::ops::Range<usize>,
    /// How many words to make at once.
    expected: usize,
}

impl Integers {
    fn new(generator: Philox, expected: usize) -> Self {
        Self { generator, buffer: [0; BATCH], unused: 0..0, expected }
    }

    /// Lemire's method: the high half of `word * bound`, skipping the few words that would favour some results.
    #[inline]
    fn below(&mut self, bound: u64) -> u64 {
        loop {
            let Some(next) = self.unused.next() else {
                self.unused = 0..self.generator.words(self.expected, &mut self.buffer).len();
                continue;
            };
            let product = u128::from(self.buffer[next]) * u128::from(bound);
            if product as u64 >= bound || product as u64 >= bound.wrapping_neg() % bound {
                return (product >> 64) as u64;
            }
        }
    }
}
