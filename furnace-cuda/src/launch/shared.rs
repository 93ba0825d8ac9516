//! The parts of arguments that `prelude.cu` works with, and so every kernel knows.

use super::arguments;

arguments! {
    /// A divisor, with the multiplier and shift that divide a number below 2³¹ by it. GPUs have no instruction for division.
    pub(crate) struct Divisor { value: u64, multiplier: u32, shift: u32 }

    /// The members of a team are the threads whose numbers differ only in these bits, which are the lowest or the highest.
    pub(crate) struct Team { first_bit: u32, bits: u32 }
}

impl Divisor {
    pub(crate) fn new(value: usize) -> Divisor {
        // A larger divisor comes only with 64-bit indices, which use the value itself.
        let small = value.clamp(1, 1 << 31) as u64;
        let shift = small.next_power_of_two().ilog2();
        // Most sizes are powers of two, and a launch would notice the division.
        let multiplier = if small.is_power_of_two() { 1 } else { (((1 << shift) - small) << 32) / small + 1 };
        Divisor { value: value as u64, multiplier: multiplier as u32, shift }
    }
}
