//! What the integer and bit instructions compute.

use super::mnemonic::Mnemonic;
use super::{Formula, formula};
use crate::error::Result;
use crate::number::{Integer, Type};

/// The formula of an instruction, and the number of its operands.
pub(super) fn operation(mnemonic: &mut Mnemonic, int: Integer) -> Result<(usize, Formula)> {
    Ok(match mnemonic.opcode {
        "add" => (2, formula(|[a, b, ..]| a.wrapping_add(b))),
        "sub" => (2, formula(|[a, b, ..]| a.wrapping_sub(b))),
        "mul" | "mad" => {
            // Multiplying the addend by zero spares a second set of formulas.
            let adds = u64::from(mnemonic.opcode == "mad");
            let product = match mnemonic.one_of(&["lo", "hi", "wide"]) {
                Some("lo") => formula(move |[a, b, c, _]| a.wrapping_mul(b).wrapping_add(c * adds)),
                Some("hi") => formula(move |[a, b, c, _]| high_product(int, a, b).wrapping_add(c * adds)),
                Some(_) => {
                    formula(move |[a, b, c, _]| int.extend(a).wrapping_mul(int.extend(b)).wrapping_add(c * adds))
                }
                None => return mnemonic.unsupported(),
            };
            (2 + adds as usize, product)
        }
        "div" => (2, formula(move |[a, b, ..]| divide(int, a, b).0)),
        "rem" => (2, formula(move |[a, b, ..]| divide(int, a, b).1)),
        "neg" => (1, formula(|[a, ..]| a.wrapping_neg())),
        "abs" => (1, formula(move |[a, ..]| (int.extend(a) as i64).unsigned_abs())),
        "min" => (2, formula(move |[a, b, ..]| if int.rank(a) < int.rank(b) { a } else { b })),
        "max" => (2, formula(move |[a, b, ..]| if int.rank(a) > int.rank(b) { a } else { b })),
        "setp" => {
            let Some(wanted) = mnemonic.pick(outcomes) else { return mnemonic.unsupported() };
            comparison(mnemonic, move |a, b| {
                let (a, b) = (int.rank(a), int.rank(b));
                wanted >> (u32::from(a >= b) + u32::from(a > b))
            })
        }
        _ => return bit_operation(mnemonic, int),
    })
}

fn bit_operation(mnemonic: &mut Mnemonic, int: Integer) -> Result<(usize, Formula)> {
    let (bits, mask) = (int.bits, int.mask());
    Ok(match mnemonic.opcode {
        "and" => (2, formula(|[a, b, ..]| a & b)),
        "or" => (2, formula(|[a, b, ..]| a | b)),
        "xor" => (2, formula(|[a, b, ..]| a ^ b)),
        "not" => (1, formula(|[a, ..]| !a)),
        "cnot" => (1, formula(move |[a, ..]| u64::from(a & mask == 0))),
        "lop3" => (4, formula(look_up_bits)),
        "shl" => (2, formula(|[a, b, ..]| a.unbounded_shl(b as u32))),
        "shr" => (2, formula(move |[a, b, ..]| shift_right(int, a, b as u32))),
        "shf" => {
            let (Some(side), Some(mode)) = (mnemonic.one_of(&["l", "r"]), mnemonic.one_of(&["wrap", "clamp"])) else {
                return mnemonic.unsupported();
            };
            let (is_left, wraps) = (side == "l", mode == "wrap");
            let funnel = move |[a, b, c, _]: [u64; 4]| {
                let (both, amount) = (b << 32 | a & mask, if wraps { c & 31 } else { (c & mask).min(32) });
                both >> if is_left { 32 - amount } else { amount }
            };
            (3, formula(funnel))
        }
        "popc" => (1, formula(move |[a, ..]| (a & mask).count_ones().into())),
        "clz" => (1, formula(move |[a, ..]| ((a & mask).leading_zeros() - (64 - bits)).into())),
        "brev" => (1, formula(move |[a, ..]| a.reverse_bits() >> (64 - bits))),
        "bfind" => {
            let from_top = mnemonic.take("shiftamt");
            let find = move |[a, ..]: [u64; 4]| {
                let highest = (if int.value(a) < 0 { !a } else { a } & mask).checked_ilog2();
                highest.map_or(u32::MAX, |bit| if from_top { bits - 1 - bit } else { bit }).into()
            };
            (1, formula(find))
        }
        "bfe" => {
            let extract = move |[a, start, length, _]: [u64; 4]| match length as u32 & 0xff {
                0 => 0,
                length => Integer { bits: length.min(64), ..int }.extend(shift_right(int, a, start as u32 & 0xff)),
            };
            (3, formula(extract))
        }
        "bfi" => {
            let insert = |[field, into, start, length]: [u64; 4]| {
                let (start, length) = (start as u32 & 0xff, length as u32 & 0xff);
                let hole = (!u64::MAX.unbounded_shl(length)).unbounded_shl(start);
                into & !hole | field.unbounded_shl(start) & hole
            };
            (4, formula(insert))
        }
        "prmt" => (3, formula(permute_bytes)),
        _ => return mnemonic.unsupported(),
    })
}

/// The outcomes that satisfy a comparison: bit 0 for less, 1 for equal and 2 for greater.
pub(super) fn outcomes(name: &str) -> Option<u64> {
    match name {
        "lt" | "lo" => Some(0b001),
        "eq" => Some(0b010),
        "le" | "ls" => Some(0b011),
        "gt" | "hi" => Some(0b100),
        "ne" => Some(0b101),
        "ge" | "hs" => Some(0b110),
        _ => None,
    }
}

/// A `setp`, which may combine its test with another predicate.
pub(super) fn comparison(
    mnemonic: &mut Mnemonic,
    test: impl Fn(u64, u64) -> u64 + Copy + Send + Sync + 'static,
) -> (usize, Formula) {
    let truth_table: u64 = match mnemonic.one_of(&["and", "or", "xor"]) {
        None => return (2, formula(move |[a, b, ..]| test(a, b))),
        Some("and") => 0b1000,
        Some("or") => 0b1110,
        Some(_) => 0b0110,
    };
    (3, formula(move |[a, b, c, _]| truth_table >> (2 * (test(a, b) & 1) + (c & 1))))
}

/// The formulas for the result and for the carry out. The carry in is their fourth operand.
pub(super) fn with_carry(mnemonic: &mut Mnemonic) -> Result<(usize, [Formula; 2])> {
    type Terms = fn(Integer, [u64; 4]) -> [u64; 2];
    let Type::Integer(int) = mnemonic.next_type()? else { return mnemonic.unsupported() };
    let wide = move |bits: u64| u128::from(bits & int.mask());
    let (operands, terms): (_, Terms) = match (mnemonic.opcode, mnemonic.one_of(&["lo", "hi"])) {
        ("add" | "addc" | "sub" | "subc", None) => (2, |_, [a, b, ..]| [a, b]),
        ("mad" | "madc", Some("lo")) => (3, |_, [a, b, c, _]| [a.wrapping_mul(b), c]),
        ("mad" | "madc", Some(_)) => (3, |int, [a, b, c, _]| [high_product(int, a, b), c]),
        _ => return mnemonic.unsupported(),
    };
    let subtracts = mnemonic.opcode.starts_with("sub");
    let total = move |operands: [u64; 4]| {
        let ([a, b], carry) = (terms(int, operands).map(wide), u128::from(operands[3] & 1));
        if subtracts { a.wrapping_sub(b + carry) } else { a + b + carry }
    };
    Ok((operands, [0, int.bits].map(|shift| formula(move |operands| (total(operands) >> shift) as u64))))
}

/// The formula of an atomic update, and the number of its operands besides the old value.
pub(super) fn atomic(mnemonic: &mut Mnemonic, int: Integer) -> Result<(usize, Formula)> {
    let mask = int.mask();
    Ok(match mnemonic.one_of(&["add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"]) {
        Some("exch") => (1, formula(|[_, new, ..]| new)),
        Some("cas") => {
            (2, formula(move |[old, expected, new, _]| if (old ^ expected) & mask == 0 { new } else { old }))
        }
        Some("inc") => (1, formula(move |[old, top, ..]| if old >= top & mask { 0 } else { old + 1 })),
        Some("dec") => (1, formula(move |[old, top, ..]| if old == 0 || old > top & mask { top } else { old - 1 })),
        Some(name) => (1, operation(&mut Mnemonic::new(name), int)?.1),
        None => return mnemonic.unsupported(),
    })
}

fn high_product(int: Integer, a: u64, b: u64) -> u64 {
    (int.value(a).wrapping_mul(int.value(b)) >> int.bits) as u64
}

/// The quotient and the remainder. The device does not trap on a zero divisor, and promises no result.
fn divide(int: Integer, a: u64, b: u64) -> (u64, u64) {
    match (int.extend(a), int.extend(b)) {
        (_, 0) => (u64::MAX, u64::MAX),
        (a, b) if int.signed => ((a as i64).wrapping_div(b as i64) as u64, (a as i64).wrapping_rem(b as i64) as u64),
        (a, b) => (a / b, a % b),
    }
}

fn shift_right(int: Integer, a: u64, amount: u32) -> u64 {
    if int.signed { (int.extend(a) as i64).unbounded_shr(amount) as u64 } else { int.extend(a).unbounded_shr(amount) }
}

fn look_up_bits([a, b, c, table]: [u64; 4]) -> u64 {
    let rows = (0..8).filter(|row| table >> row & 1 == 1);
    let matching = |bits: u64, wanted: u32| if wanted == 0 { !bits } else { bits };
    rows.fold(0, |result, row: u32| result | matching(a, row & 4) & matching(b, row & 2) & matching(c, row & 1))
}

fn permute_bytes([a, b, selectors, _]: [u64; 4]) -> u64 {
    let bytes = (b << 32 | a & 0xffff_ffff).to_le_bytes();
    let picked = std::array::from_fn(|index| {
        let selector = (selectors >> (4 * index)) as usize;
        let byte = bytes[selector & 7];
        if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
    });
    u32::from_le_bytes(picked).into()
}
