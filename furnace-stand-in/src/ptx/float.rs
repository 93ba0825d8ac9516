//! What the floating-point instructions compute. The approximate ones are rounded correctly here.

use super::integer::{comparison, outcomes};
use super::mnemonic::Mnemonic;
use super::{Formula, formula};
use crate::address::Space;
use crate::error::Result;
use crate::number::{Float, Rounding};

/// How an instruction reads its operands and finishes its result.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub float: Float,
    pub flushes: bool,
    /// Whether results are clamped to the range from zero to one.
    pub saturates: bool,
}

impl Format {
    #[inline]
    pub fn read(self, bits: u64) -> f64 {
        self.float.value(if self.flushes { self.float.flush(bits) } else { bits })
    }

    #[inline]
    pub fn finish(self, bits: u64) -> u64 {
        let bits = if self.flushes { self.float.flush(bits) } else { bits };
        if !self.saturates {
            return bits;
        }
        let value = self.float.value(bits);
        self.float.nearest(if value > 0.0 { value.min(1.0) } else { 0.0 })
    }
}

/// The formula of an instruction, and the number of its operands.
pub(super) fn operation(mnemonic: &mut Mnemonic, float: Float) -> Result<(usize, Formula)> {
    let format = Format { float, flushes: mnemonic.take("ftz"), saturates: mnemonic.take("sat") };
    let sign = float.sign_bit();
    Ok(match mnemonic.opcode {
        "neg" => (1, formula(move |[a, ..]| format.finish(a ^ sign))),
        "abs" => (1, formula(move |[a, ..]| format.finish(a & !sign))),
        "copysign" => (2, formula(move |[a, b, ..]| a & sign | b & !sign)),
        "min" | "max" => {
            let (is_min, keeps_nan) = (mnemonic.opcode == "min", mnemonic.take("NaN"));
            let pick = move |a: f64, b: f64| match (a.is_nan(), b.is_nan()) {
                (false, false) if a.total_cmp(&b).is_lt() == is_min => a,
                (true, _) if keeps_nan => a,
                (false, true) if !keeps_nan => a,
                _ => b,
            };
            (2, formula(move |[a, b, ..]| float.nearest(pick(format.read(a), format.read(b)))))
        }
        "setp" => {
            const UNORDERED: u64 = 0b1000;
            let wanted = mnemonic.pick(|name| match name {
                "num" => Some(!UNORDERED),
                "nan" => Some(UNORDERED),
                _ => outcomes(name).or_else(|| Some(outcomes(name.strip_suffix('u')?)? | UNORDERED)),
            });
            let Some(wanted) = wanted else { return mnemonic.unsupported() };
            comparison(mnemonic, move |a, b| {
                wanted >> format.read(a).partial_cmp(&format.read(b)).map_or(3, |order| order as i32 + 1)
            })
        }
        "testp" => {
            let test: fn(f64) -> bool = match mnemonic.one_of(&["finite", "infinite", "number", "notanumber"]) {
                Some("finite") => f64::is_finite,
                Some("infinite") => f64::is_infinite,
                Some("number") => |value| !value.is_nan(),
                Some(_) => f64::is_nan,
                None => return mnemonic.unsupported(),
            };
            (1, formula(move |[a, ..]| test(float.value(a)).into()))
        }
        _ => {
            if mnemonic.take("approx") {
                return approximate(mnemonic, format);
            }
            mnemonic.take("full");
            let rounding = mnemonic.rounding("").unwrap_or(Rounding::Nearest);
            let is_plain = rounding == Rounding::Nearest && !format.flushes && !format.saturates;
            match native(mnemonic.opcode, float).filter(|_| is_plain) {
                Some(found) => found,
                None => rounded(mnemonic, format, rounding)?,
            }
        }
    })
}

pub(super) fn atomic(mnemonic: &mut Mnemonic, float: Float, space: Option<Space>) -> Result<Formula> {
    mnemonic.take("noftz");
    if !mnemonic.take("add") {
        return mnemonic.unsupported();
    }
    // In global memory the device flushes the subnormal numbers of an atomic `f32` sum.
    let format = Format { float, flushes: float == Float::F32 && space != Some(Space::Shared), saturates: false };
    Ok(rounded(&Mnemonic::new("add"), format, Rounding::Nearest)?.1)
}

/// The common instructions, which the host computes just as the device does.
fn native(opcode: &str, float: Float) -> Option<(usize, Formula)> {
    macro_rules! formulas {
        ($read:expr, $write:expr) => {
            match opcode {
                "add" => Some((2, formula(|[a, b, ..]| $write($read(a) + $read(b))))),
                "sub" => Some((2, formula(|[a, b, ..]| $write($read(a) - $read(b))))),
                "mul" => Some((2, formula(|[a, b, ..]| $write($read(a) * $read(b))))),
                "div" => Some((2, formula(|[a, b, ..]| $write($read(a) / $read(b))))),
                "fma" | "mad" => Some((3, formula(|[a, b, c, _]| $write($read(a).mul_add($read(b), $read(c)))))),
                _ => None,
            }
        };
    }
    fn read_f32(bits: u64) -> f32 {
        f32::from_bits(bits as u32)
    }
    fn write_f32(value: f32) -> u64 {
        if value.is_nan() { 0x7fff_ffff } else { value.to_bits() }.into()
    }
    match float {
        Float::F32 => formulas!(read_f32, write_f32),
        Float::F64 => formulas!(f64::from_bits, f64::to_bits),
        Float::F16 | Float::Bf16 => None,
    }
}

/// The nearest `f64` to a result, and a number with the sign of what that leaves out.
type Exact = (f64, f64);

fn rounded(mnemonic: &Mnemonic, format: Format, rounding: Rounding) -> Result<(usize, Formula)> {
    let (operands, exact): (_, fn(f64, f64, f64) -> Exact) = match mnemonic.opcode {
        "add" => (2, |a, b, _| multiply_add(a, 1.0, b)),
        "sub" => (2, |a, b, _| multiply_add(a, 1.0, -b)),
        "mul" => (2, |a, b, _| multiply_add(a, b, -0.0)),
        "fma" | "mad" => (3, multiply_add),
        "div" => (2, |a, b, _| quotient(a, b)),
        "rcp" => (1, |a, _, _| quotient(1.0, a)),
        "sqrt" => (1, |a, _, _| (a.sqrt(), a.sqrt().mul_add(-a.sqrt(), a))),
        _ => return mnemonic.unsupported(),
    };
    let compute = move |[a, b, c, _]: [u64; 4]| {
        let (value, remainder) = exact(format.read(a), format.read(b), format.read(c));
        format.finish(format.float.round(value, remainder, rounding))
    };
    Ok((operands, formula(compute)))
}

fn sum(a: f64, b: f64) -> Exact {
    let total = a + b;
    let from_b = total - a;
    (total, (a - (total - from_b)) + (b - from_b))
}

/// Finds the error of a fused multiply-add as Boldo and Muller do.
fn multiply_add(a: f64, b: f64, c: f64) -> Exact {
    let (value, product) = (a.mul_add(b, c), a * b);
    if value.is_infinite() && [a, b, c].iter().all(|operand| operand.is_finite()) {
        return (value, -value);
    }
    let (low, lowest) = sum(c, a.mul_add(b, -product));
    let (high, middle) = sum(product, low);
    (value, (high - value) + middle + lowest)
}

fn quotient(a: f64, b: f64) -> Exact {
    (a / b, (a / b).mul_add(-b, a) * b.signum())
}

fn approximate(mnemonic: &Mnemonic, format: Format) -> Result<(usize, Formula)> {
    let (operands, function): (_, fn(f64, f64) -> f64) = match mnemonic.opcode {
        "rcp" => (1, |a, _| a.recip()),
        "sqrt" => (1, |a, _| a.sqrt()),
        "rsqrt" => (1, |a, _| a.sqrt().recip()),
        "ex2" => (1, |a, _| a.exp2()),
        "lg2" => (1, |a, _| a.log2()),
        "sin" => (1, |a, _| a.sin()),
        "cos" => (1, |a, _| a.cos()),
        "tanh" => (1, |a, _| a.tanh()),
        // The device multiplies by a reciprocal, which it flushes to zero for a huge divisor.
        "div" => (2, |a, b| if b.abs() > 2_f64.powi(126) { a * 0_f64.copysign(b) } else { a / b }),
        _ => return mnemonic.unsupported(),
    };
    // The coarse `f64` forms, which start an iteration, read and write only the upper word.
    let kept = if format.float == Float::F64 && format.flushes { u64::MAX << 32 } else { u64::MAX };
    let compute = move |[a, b, ..]: [u64; 4]| {
        format.finish(format.float.nearest(function(format.read(a & kept), format.read(b)))) & kept
    };
    Ok((operands, formula(compute)))
}
