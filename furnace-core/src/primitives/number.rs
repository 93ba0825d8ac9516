//! Arithmetic on numbers alone, as rules and optimizers do on exponents, step counts and rates, and generators on their counters.

use crate::backend::Elementwise as E;
use crate::dispatch::{Arg, NumberType, Outputs, Plan, Primitive, apply, only, single};
use crate::error::fail;
use crate::{Scalar, Tensor};

/// A function of one or two numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fold {
    Function(E),
    /// The counter of a generator after one more draw.
    NextStream,
    /// 64 random bits, from a seed and a stream.
    Philox,
}

impl Fold {
    #[inline]
    #[track_caller]
    pub(crate) fn apply(self, inputs: &mut [Arg]) -> Tensor {
        if inputs.iter().any(|input| input.symbol().is_some()) { only(apply(&self, inputs)) } else { self.now(inputs) }
    }

    #[inline]
    #[track_caller]
    fn now(self, inputs: &[Arg]) -> Tensor {
        let value = |input: &Arg| input.as_number().expect("all operands are numbers");
        Tensor::number(self.compute(value(&inputs[0]), value(&inputs[inputs.len() - 1])))
    }

    /// A function of one operand ignores `second`.
    #[track_caller]
    pub(crate) fn compute(self, first: Scalar, second: Scalar) -> Scalar {
        match self {
            Fold::Function(function) => compute_function(function, first, second),
            Fold::NextStream => first.to::<i64>().wrapping_add(1).into(),
            Fold::Philox => {
                philox(first.to::<i64>().cast_unsigned(), second.to::<i64>().cast_unsigned()).cast_signed().into()
            }
        }
    }
}

#[track_caller]
fn compute_function(function: E, first: Scalar, second: Scalar) -> Scalar {
    let (a, b) = (first.to::<f64>(), second.to::<f64>());
    match function {
        E::Add => match (first, second) {
            (Scalar::Int(a), Scalar::Int(b)) => a.wrapping_add(b).into(),
            _ => (a + b).into(),
        },
        E::Neg => (-a).into(),
        E::Square => (a * a).into(),
        E::Sqrt => a.sqrt().into(),
        E::Cos => a.cos().into(),
        E::Exp => a.exp().into(),
        E::Log => a.ln().into(),
        E::Floor => a.floor().into(),
        E::Sub => (a - b).into(),
        E::Mul => (a * b).into(),
        E::Div => (a / b).into(),
        E::Pow => a.powf(b).into(),
        E::Maximum => match (first, second) {
            (Scalar::Int(a), Scalar::Int(b)) => a.max(b).into(),
            _ => a.max(b).into(),
        },
        E::Minimum => a.min(b).into(),
        E::Eq => (a == b).into(),
        E::Ne => (a != b).into(),
        E::Lt => (a < b).into(),
        E::Le => (a <= b).into(),
        _ => fail!(Value, function.name(), "needs a tensor among its operands"),
    }
}

/// Philox 2x64 with ten rounds (Salmon and others, 2011).
fn philox(mut key: u64, counter: u64) -> u64 {
    let (mut left, mut right) = (counter, 0);
    for _ in 0..10 {
        let product = u128::from(left) * 0xD2B7_4407_B1CE_6E93;
        (left, right) = ((product >> 64) as u64 ^ key ^ right, product as u64);
        key = key.wrapping_add(0x9E37_79B9_7F4A_7C15);
    }
    left
}

impl Primitive for Fold {
    fn name(&self) -> &'static str {
        match self {
            Fold::Function(function) => function.name(),
            Fold::NextStream | Fold::Philox => "random",
        }
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let [first, second] = [&inputs[0], &inputs[inputs.len() - 1]];
        let some_value = |input: &Arg| input.example().unwrap_or_else(|| Scalar::read(input.dtype(), &[0; 8]));
        let result = self.compute(some_value(first), some_value(second));
        // Streams are skipped by taking the larger of two counters.
        let is_counter = |input: &Arg| input.symbol().is_some_and(|symbol| symbol.kind.counts_streams);
        let counts_streams = match self {
            Fold::NextStream => true,
            Fold::Function(E::Maximum) => inputs.iter().any(is_counter),
            Fold::Function(_) | Fold::Philox => false,
        };
        let is_known = first.example().is_some() && second.example().is_some();
        Plan::Number { kind: NumberType { dtype: result.dtype(), counts_streams }, example: is_known.then_some(result) }
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        single(self.now(inputs))
    }
}
