//! What `cvt` computes.

use super::float::Format;
use super::mnemonic::Mnemonic;
use super::{Formula, formula};
use crate::error::Result;
use crate::number::{Float, Rounding, Type};

/// The formula of a conversion, and the number of its operands.
pub(super) fn conversion(mnemonic: &mut Mnemonic) -> Result<(usize, Formula)> {
    if let Some(pair) = mnemonic.one_of(&["f16x2", "bf16x2"]) {
        let half = if pair == "f16x2" { Float::F16 } else { Float::Bf16 };
        let (true, Some(rounding)) = (mnemonic.take("f32"), mnemonic.rounding("")) else {
            return mnemonic.unsupported();
        };
        let narrow = move |bits| half.round(Float::F32.value(bits), 0.0, rounding);
        return Ok((2, formula(move |[high, low, ..]| narrow(high) << 16 | narrow(low))));
    }
    let (to, from) = (mnemonic.next_type()?, mnemonic.next_type()?);
    let (flushes, saturates) = (mnemonic.take("ftz"), mnemonic.take("sat"));
    let format = |float| Format { float, flushes: flushes && float == Float::F32, saturates };
    let formula = match (to, from, mnemonic.rounding(""), mnemonic.rounding("i")) {
        (Type::Integer(to), Type::Integer(from), None, None) if saturates => {
            formula(move |[a, ..]| to.saturate(from.value(a)))
        }
        (Type::Integer(to), Type::Integer(from), None, None) => formula(move |[a, ..]| to.extend(from.extend(a))),
        (Type::Integer(to), Type::Float(from), None, Some(rounding)) => {
            // A NaN becomes zero, unless either type is 64 bits wide.
            let nan = if from == Float::F64 || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
            let from = format(from);
            formula(move |[a, ..]| match from.read(a) {
                value if value.is_nan() => nan,
                value => to.saturate(rounding.to_whole(value) as i128),
            })
        }
        (Type::Float(to), Type::Integer(from), Some(rounding), None) => {
            let to = format(to);
            formula(move |[a, ..]| {
                let exact = from.value(a);
                let (value, remainder) = match i32::try_from(exact) {
                    Ok(small) => (small.into(), 0.0),
                    Err(_) => (exact as f64, (exact - exact as f64 as i128) as f64),
                };
                to.finish(to.float.round(value, remainder, rounding))
            })
        }
        (Type::Float(to), Type::Float(from), None, Some(rounding)) => {
            let (to, from) = (format(to), format(from));
            formula(move |[a, ..]| to.finish(to.float.nearest(rounding.to_whole(from.read(a)))))
        }
        (Type::Float(to), Type::Float(from), rounding, None) => {
            let (to, from) = (format(to), format(from));
            match rounding {
                None | Some(Rounding::Nearest) => formula(move |[a, ..]| to.finish(to.float.nearest(from.read(a)))),
                Some(rounding) => formula(move |[a, ..]| to.finish(to.float.round(from.read(a), 0.0, rounding))),
            }
        }
        _ => return mnemonic.unsupported(),
    };
    Ok((1, formula))
}
