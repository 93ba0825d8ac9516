//! Philox4x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3", 2011).
//!
//! It scrambles a 128-bit counter under a 64-bit key, so any part of a sequence can be made without what comes before.

use crate::simd::vectorized;

/// Words are made in groups, from half as many counters: first each counter's low 64 bits of output, then each one's high.
pub(super) const GROUP: usize = 32;

/// A place in a sequence of random words, which is the same in every tier.
pub(super) struct Philox {
    key: u64,
    /// The counter's high half.
    stream: u64,
    /// The counter's low half.
    position: u64,
}

impl Philox {
    /// Starts one of the 2³² sections of a stream.
    pub(super) fn new(key: u64, stream: u64, section: usize) -> Self {
        Self { key, stream, position: (section as u64) << 32 }
    }

    /// Makes at least `count` words if `buffer`, a whole number of groups, has room, and otherwise fills it.
    pub(super) fn words<'a>(&mut self, count: usize, buffer: &'a mut [u64]) -> &'a [u64] {
        let len = count.next_multiple_of(GROUP).min(buffer.len());
        scramble(self, bytemuck::cast_slice_mut(&mut buffer[..len]));
        &buffer[..len]
    }
}

vectorized!(
    // Each 32-bit word of a counter lies in the low half of a lane. What is in the high half is never used.
    fn scramble(generator: &mut Philox, words: &mut [f64])
    where
        V: Vector<Elem = f64>,
    {
        let Philox { key, stream, .. } = *generator;
        let mut round_keys = [[V::zero(); 2]; 10];
        for (round, keys) in (0..).zip(&mut round_keys) {
            *keys =
                [V::with_bits(key.wrapping_add(round * 0x9E37_79B9)), V::with_bits((key >> 32) + round * 0xBB67_AE85)];
        }
        let offsets: [f64; GROUP / 2] = std::array::from_fn(|offset| f64::from_bits(offset as u64));
        for group in words.chunks_exact_mut(GROUP) {
            // Two vectors of counters at a time hide the latency of the multiplications.
            for first in (0..GROUP / 2 / (2 * V::LANES)).map(|step| step * 2 * V::LANES) {
                let mut states = [[V::zero(); 4]; 2];
                for (half, state) in states.iter_mut().enumerate() {
                    let low = V::with_bits(generator.position).add_bits(V::load(&offsets[first + half * V::LANES..]));
                    *state = [low, low.shift_bits_right(32), V::with_bits(stream), V::with_bits(stream >> 32)];
                }
                for keys in &round_keys {
                    for state in &mut states {
                        let left = state[0].mul_low_words(V::with_bits(0xD251_1F53));
                        let right = state[2].mul_low_words(V::with_bits(0xCD9E_8D57));
                        let mixed = (
                            right.shift_bits_right(32).xor(state[1].xor(keys[0])),
                            left.shift_bits_right(32).xor(state[3].xor(keys[1])),
                        );
                        *state = [mixed.0, right, mixed.1, left];
                    }
                }
                for (half, [a, b, c, d]) in states.into_iter().enumerate() {
                    let (at, low_half) = (first + half * V::LANES, V::with_bits(u32::MAX.into()));
                    a.and(low_half).or(b.shift_bits_left(32)).store(&mut group[at..]);
                    c.and(low_half).or(d.shift_bits_left(32)).store(&mut group[GROUP / 2 + at..]);
                }
            }
            generator.position = generator.position.wrapping_add(GROUP as u64 / 2);
        }
    }
);

#[cfg(test)]
mod tests {
    use super::{GROUP, Philox};

    /// The known answers that the authors publish with Random123.
    #[test]
    fn gives_the_published_words() {
        let first_output = |key, stream, position| {
            let mut buffer = [0; GROUP];
            let words = Philox { key, stream, position }.words(1, &mut buffer);
            [words[0], words[GROUP / 2]]
        };
        assert_eq!(first_output(0, 0, 0), [0xe169c58d_6627e8d5, 0x9b00dbd8_bc57ac4c]);
        assert_eq!(first_output(u64::MAX, u64::MAX, u64::MAX), [0x41c83b0e_408f276d, 0x6d5451fd_a20bc7c6]);
        assert_eq!(
            first_output(0x299f31d0_a4093822, 0x03707344_13198a2e, 0x85a308d3_243f6a88),
            [0x94fdcceb_d16cfe09, 0x24126ea1_5001e420]
        );
    }
}
