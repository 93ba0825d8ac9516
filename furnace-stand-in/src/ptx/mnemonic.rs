//! An opcode and its modifiers. Decoding takes each modifier that it honours, and none may be left.

use crate::error::{Result, fail};
use crate::number::{Float, Integer, Rounding, Type};

/// The type with this name, which has no leading dot.
pub(super) fn type_named(name: &str) -> Option<Type> {
    Some(match name {
        "pred" => Type::Integer(Integer::unsigned(1)),
        "f16" => Type::Float(Float::F16),
        "bf16" => Type::Float(Float::Bf16),
        "f32" => Type::Float(Float::F32),
        "f64" => Type::Float(Float::F64),
        _ => {
            let (kind, bits) = name.split_at_checked(1)?;
            let bits = bits.parse().ok().filter(|bits| matches!(bits, 8 | 16 | 32 | 64))?;
            Type::Integer(matches!(kind, "b" | "u" | "s").then_some(Integer { bits, signed: kind == "s" })?)
        }
    })
}

pub(super) struct Mnemonic<'a> {
    pub opcode: &'a str,
    modifiers: Vec<&'a str>,
}

impl<'a> Mnemonic<'a> {
    pub fn new(word: &'a str) -> Self {
        let mut parts = word.split('.');
        Self { opcode: parts.next().unwrap_or_default(), modifiers: parts.collect() }
    }

    /// Takes the first modifier to which `meaning` gives one.
    pub fn pick<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, found) = self.modifiers.iter().enumerate().find_map(|(index, it)| Some((index, meaning(it)?)))?;
        self.modifiers.remove(index);
        Some(found)
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    pub fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.pick(|modifier| names.contains(&modifier).then_some(modifier))
    }

    pub fn next_type(&mut self) -> Result<Type> {
        let Some(found) = self.pick(type_named) else { fail!(InvalidPtx, "the type is missing or unsupported") };
        Ok(found)
    }

    /// Takes a rounding direction. Those that round to a whole number have the suffix `i`.
    pub fn rounding(&mut self, suffix: &str) -> Option<Rounding> {
        self.pick(|modifier| match modifier.strip_suffix(suffix)? {
            "rn" => Some(Rounding::Nearest),
            "rz" => Some(Rounding::TowardZero),
            "rm" => Some(Rounding::Down),
            "rp" => Some(Rounding::Up),
            _ => None,
        })
    }

    pub fn unsupported<T>(&self) -> Result<T> {
        fail!(InvalidPtx, "this form of the opcode `{}` is unsupported", self.opcode)
    }

    pub fn finish(self) -> Result {
        match self.modifiers.first() {
            Some(modifier) => fail!(InvalidPtx, "the modifier `.{modifier}` is unsupported"),
            None => Ok(()),
        }
    }
}
