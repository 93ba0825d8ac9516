//! The number formats of the device, held as bits in a `u64`, and rounding in every direction.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Type {
    Integer(Integer),
    Float(Float),
}

impl Type {
    pub fn bytes(self) -> usize {
        match self {
            Self::Integer(integer) => integer.bits.div_ceil(8) as usize,
            Self::Float(float) => float.bytes(),
        }
    }

    /// What fills the rest of a register that is loaded with this type.
    pub fn extension(self) -> Integer {
        match self {
            Self::Integer(integer) => integer,
            Self::Float(float) => Integer::unsigned(8 * float.bytes() as u32),
        }
    }
}

/// Reads up to eight little-endian bytes.
#[inline]
pub(crate) fn read_bits(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)),
    }
}

/// Writes as many low bytes as there is room for.
#[inline]
pub(crate) fn write_bits(bytes: &mut [u8], bits: u64) {
    match bytes.len() {
        4 => bytes.copy_from_slice(&(bits as u32).to_le_bytes()),
        8 => bytes.copy_from_slice(&bits.to_le_bytes()),
        _ => bytes.iter_mut().zip(bits.to_le_bytes()).for_each(|(to, from)| *to = from),
    }
}

/// An integer type. A register may hold anything above the bits of its type, so readers extend it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Integer {
    pub bits: u32,
    pub signed: bool,
}

impl Integer {
    pub const fn unsigned(bits: u32) -> Self {
        Self { bits, signed: false }
    }

    #[inline]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    #[inline]
    pub fn extend(self, bits: u64) -> u64 {
        let sign = u64::from(self.signed) << (self.bits - 1);
        ((bits & self.mask()) ^ sign).wrapping_sub(sign)
    }

    /// A key whose unsigned order is the order of the values.
    #[inline]
    pub fn rank(self, bits: u64) -> u64 {
        (bits & self.mask()) ^ (u64::from(self.signed) << (self.bits - 1))
    }

    #[inline]
    pub fn value(self, bits: u64) -> i128 {
        if self.signed { (self.extend(bits) as i64).into() } else { self.extend(bits).into() }
    }

    pub fn saturate(self, value: i128) -> u64 {
        let lowest = if self.signed { -(1 << (self.bits - 1)) } else { 0 };
        value.clamp(lowest, lowest + i128::from(self.mask())) as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rounding {
    Nearest,
    TowardZero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_whole(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::TowardZero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Float {
    pub fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    pub fn sign_bit(self) -> u64 {
        1 << (8 * self.bytes() - 1)
    }

    /// The bits of the fraction, and the largest exponent.
    fn layout(self) -> (i32, i32) {
        match self {
            Self::F16 => (10, 15),
            Self::Bf16 => (7, 127),
            Self::F32 => (23, 127),
            Self::F64 => (52, 1023),
        }
    }

    /// Turns a subnormal number into a zero of the same sign.
    #[inline]
    pub fn flush(self, bits: u64) -> u64 {
        let is_subnormal = (bits & (self.sign_bit() - 1)) >> self.layout().0 == 0;
        if is_subnormal { bits & self.sign_bit() } else { bits }
    }

    #[inline]
    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::Bf16 => f32::from_bits((bits as u32) << 16).into(),
            Self::F16 => {
                let fraction = (bits & 0x3ff) as f64;
                let magnitude = match (bits >> 10 & 31) as i32 {
                    0 => fraction * power_of_two(-24),
                    31 if fraction == 0.0 => f64::INFINITY,
                    31 => f64::NAN,
                    exponent => (fraction + 1024.0) * power_of_two(exponent - 25),
                };
                if bits & 0x8000 == 0 { magnitude } else { -magnitude }
            }
        }
    }

    /// The nearest number of this format. Like the device, it gives the narrow formats a single NaN.
    #[inline]
    pub fn nearest(self, value: f64) -> u64 {
        match self {
            Self::F64 => value.to_bits(),
            Self::F32 if !value.is_nan() => (value as f32).to_bits().into(),
            _ => self.narrow(value, Rounding::Nearest),
        }
    }

    /// Rounds a real number, given as its nearest `f64` and a remainder of which only the sign matters.
    pub fn round(self, value: f64, remainder: f64, rounding: Rounding) -> u64 {
        let neighbour = match remainder {
            _ if remainder > 0.0 => value.next_up(),
            _ if remainder < 0.0 => value.next_down(),
            _ => value,
        };
        if self != Self::F64 {
            // An odd last bit stands for the remainder, so that rounding twice does no harm.
            return self.narrow(if value.to_bits() & 1 == 0 { neighbour } else { value }, rounding);
        }
        let takes_neighbour = match rounding {
            Rounding::Nearest => false,
            Rounding::TowardZero => neighbour.abs() < value.abs(),
            Rounding::Down => neighbour < value,
            Rounding::Up => neighbour > value,
        };
        if takes_neighbour { neighbour } else { value }.to_bits()
    }

    fn narrow(self, value: f64, rounding: Rounding) -> u64 {
        if value.is_nan() {
            return self.sign_bit() - 1;
        }
        let (fraction_bits, highest) = self.layout();
        let infinity = ((2 * highest + 1) as u64) << fraction_bits;
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(1 - highest);
        if exponent > highest {
            let rounds_outwards = rounding.to_whole(0.75_f64.copysign(value)) != 0.0;
            return sign | if rounds_outwards || value.is_infinite() { infinity } else { infinity - 1 };
        }
        // The leading one, and any carry out of the fraction, add themselves to the exponent.
        let significand = rounding.to_whole(value * power_of_two(fraction_bits - exponent)).abs() as u64;
        sign | ((((exponent + highest - 1) as u64) << fraction_bits) + significand)
    }
}
