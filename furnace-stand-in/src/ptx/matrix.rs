//! Decodes the instructions that feed and drive tensor cores: `cp.async`, `ldmatrix` and `mma`.

use super::decode::{Operand, register, values};
use super::mnemonic::Mnemonic;
use super::{Place, Register, Source};
use crate::address::Space;
use crate::error::Result;
use crate::number::{Float, Integer, Type};

/// An instruction in which the lanes of a whole warp each hold a fragment of some matrices.
pub(crate) enum Matrix {
    /// `ldmatrix`: an 8 x 8 matrix of 16-bit elements for each register. Lane `8 * i + r` names row `r` of matrix `i`.
    Load { to: Vec<Register>, rows: Place, transposed: bool },
    /// `mma.m16n8k16`: `to = a b + c`, with `f32` sums.
    Multiply { to: Vec<Register>, a: Vec<Source>, b: Vec<Source>, c: Vec<Source>, element: Float },
}

/// `cp.async`: a copy from global to shared memory that is complete only once its thread has waited for it.
pub(crate) enum AsyncCopy {
    /// Of `bytes` bytes, the first `read` come from the source and the rest are zeros.
    Start {
        to: Place,
        from: Place,
        bytes: usize,
        read: Option<Source>,
    },
    /// Closes a group of copies.
    Commit,
    /// Completes all groups but the latest `left`.
    Wait {
        left: Source,
    },
    WaitAll,
}

fn words_at(space: Space, base: Source, offset: u64) -> Place {
    Place { space: Some(space), base, offset, element: Type::Integer(Integer::unsigned(32)) }
}

fn takes_all(mnemonic: &mut Mnemonic, modifiers: &[&str]) -> bool {
    modifiers.iter().all(|modifier| mnemonic.take(modifier))
}

fn takes_shared(mnemonic: &mut Mnemonic) -> bool {
    mnemonic.one_of(&["shared", "shared::cta"]).is_some()
}

fn registers(sources: &[Source]) -> Result<Vec<Register>> {
    sources.iter().map(register).collect()
}

pub(super) fn load(mnemonic: &mut Mnemonic, operands: &[Operand]) -> Result<Matrix> {
    let [Operand::Vector(to), Operand::Address(base, offset)] = operands else { return mnemonic.unsupported() };
    let has_count = mnemonic.one_of(&["x1", "x2", "x4"]).is_some_and(|count| count[1..].parse() == Ok(to.len()));
    if !(has_count && takes_shared(mnemonic) && takes_all(mnemonic, &["sync", "aligned", "m8n8", "b16"])) {
        return mnemonic.unsupported();
    }
    let rows = words_at(Space::Shared, *base, *offset);
    Ok(Matrix::Load { to: registers(to)?, rows, transposed: mnemonic.take("trans") })
}

pub(super) fn multiply(mnemonic: &mut Mnemonic, operands: &[Operand]) -> Result<Matrix> {
    use Operand::Vector;
    let [Vector(to), Vector(a), Vector(b), Vector(c)] = operands else { return mnemonic.unsupported() };
    let has_shape = takes_all(mnemonic, &["sync", "aligned", "m16n8k16", "row", "col"])
        && [to.len(), a.len(), b.len(), c.len()] == [4, 4, 2, 4];
    let types = [mnemonic.next_type()?, mnemonic.next_type()?, mnemonic.next_type()?, mnemonic.next_type()?];
    match types {
        [Type::Float(Float::F32), Type::Float(element), Type::Float(other), Type::Float(Float::F32)]
            if has_shape && element == other && element.bytes() == 2 =>
        {
            Ok(Matrix::Multiply { to: registers(to)?, a: a.clone(), b: b.clone(), c: c.clone(), element })
        }
        _ => mnemonic.unsupported(),
    }
}

/// `constant` gives the value of an operand that is a number.
pub(super) fn async_copy(
    mnemonic: &mut Mnemonic,
    operands: &[Operand],
    constant: impl Fn(Source) -> Option<u64>,
) -> Result<AsyncCopy> {
    use Operand::{Address, Value};
    match (mnemonic.one_of(&["commit_group", "wait_group", "wait_all", "ca", "cg"]), operands) {
        (Some("commit_group"), []) => Ok(AsyncCopy::Commit),
        (Some("wait_group"), [Value(left)]) if constant(*left).is_some() => Ok(AsyncCopy::Wait { left: *left }),
        (Some("wait_all"), []) => Ok(AsyncCopy::WaitAll),
        (Some(cache @ ("ca" | "cg")), [Address(to, to_offset), Address(from, from_offset), Value(size), read @ ..])
            if read.len() <= 1 && takes_shared(mnemonic) && mnemonic.take("global") =>
        {
            mnemonic.one_of(&["L2::64B", "L2::128B", "L2::256B"]);
            let (("ca", Some(bytes @ (4 | 8))) | (_, Some(bytes @ 16))) = (cache, constant(*size)) else {
                return mnemonic.unsupported();
            };
            Ok(AsyncCopy::Start {
                to: words_at(Space::Shared, *to, *to_offset),
                from: words_at(Space::Global, *from, *from_offset),
                bytes: bytes as usize,
                read: values(read)?.pop(),
            })
        }
        _ => mnemonic.unsupported(),
    }
}
