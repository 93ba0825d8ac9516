//! A routine's operations on single numbers, which are held as bits.

use furnace_core::DType;
use furnace_core::backend::Elementwise;
use furnace_core::internal::routine::{from_bits, read_bits, to_bits, write_bits};

use crate::cast::Element;
use crate::map::{Source, kernel};
use crate::simd::Real;

/// An elementwise function, by way of its tile function. `None` for a division by zero.
pub(super) fn map(function: Elementwise, dtype: DType, operands: [u64; 3], result_dtype: DType) -> Option<u64> {
    let mut elements = [Element([0; 8]); 3];
    for (position, (element, bits)) in elements.iter_mut().zip(operands).enumerate() {
        let is_condition = function == Elementwise::Where && position == 0;
        write_bits(&mut element.0, if is_condition { DType::Bool } else { dtype }, 0, bits);
    }
    let mut result = Element([0; 8]);
    let sources = elements.each_ref().map(|element| Source::Repeated(&element.0));
    (kernel(function, dtype)?.tile)(&mut result.0[..result_dtype.size()], &sources).ok()?;
    Some(read_bits(&result.0, result_dtype, 0))
}

/// The functions that take less time than a call of their tile function would.
#[inline(always)]
pub(super) fn quick_map<T: Real>(function: Elementwise, [a, b, c]: [u64; 3]) -> Option<u64> {
    let (x, y) = (T::with_bits(a), T::with_bits(b));
    Some(match function {
        Elementwise::Add => (x + y).bits(),
        Elementwise::Sub => (x - y).bits(),
        Elementwise::Mul => (x * y).bits(),
        Elementwise::Div => (x / y).bits(),
        Elementwise::Neg => (-x).bits(),
        Elementwise::Abs => x.abs().bits(),
        Elementwise::Square => (x * x).bits(),
        Elementwise::Lt => (x < y).into(),
        Elementwise::Le => (x <= y).into(),
        Elementwise::Where if a != 0 => b,
        Elementwise::Where => c,
        _ => return None,
    })
}

pub(super) fn mul_add<T: Real>(operands: [u64; 3]) -> u64 {
    let [a, b, c] = operands.map(T::with_bits);
    a.mul_add(b, c).bits()
}

pub(super) fn cast(bits: u64, from: DType, to: DType) -> u64 {
    to_bits(from_bits(bits, from), to)
}
