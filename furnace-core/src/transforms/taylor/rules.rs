//! The Taylor rule of each family of primitives (Griewank and Walther, *Evaluating Derivatives*, chapter 13).

use std::f64::consts::LN_2;

use super::jets::{Jet, Operands, Term};
use crate::Tensor;
use crate::backend::{Conv, Elementwise as E, Map, Matmul, Solve};
use crate::dispatch::{Arg, Level, Linearity, Outputs, Primitive, Tangents, apply_all, apply_one, kept, only};
use crate::primitives::map::unary;

impl dyn Primitive {
    /// Applies a primitive to inputs of which `level` tracks some, and pushes their derivatives through it.
    #[track_caller]
    pub(crate) fn push_series(&self, level: &Level, inputs: &[Arg]) -> Outputs {
        let varied: Vec<bool> = inputs.iter().map(|input| input.tracked_at(level).is_some()).collect();
        if let Linearity::Linear | Linearity::Affine = self.linearity(&varied) {
            return linear(self, &Operands::as_they_are(inputs, level));
        }
        let operands = Operands::of(inputs, level);
        let Some(mut jet) = by_recurrence(self, &operands) else { return by_forward_rule(self, &operands) };
        let shape = jet.value().shape().to_vec();
        for term in jet.0.iter_mut().flatten() {
            *term = term.broadcast(&shape);
        }
        operands.wrap([jet])
    }
}

/// Each derivative goes through the forward rule by itself, and so does a sum of them.
#[track_caller]
fn linear(primitive: &dyn Primitive, operands: &Operands) -> Outputs {
    let values = operands.values();
    let outputs = apply_all(primitive, &values);
    if !outputs.iter().any(Tensor::is_differentiable) {
        return outputs;
    }
    let mut jets: Vec<Jet> = outputs.iter().map(|output| Jet::of(output, operands.level, operands.order)).collect();
    for order in 1..=operands.order {
        let mut tangents: Tangents = operands.jets.iter().map(|jet| jet.0[order].clone()).collect();
        if tangents.iter().any(Option::is_some) {
            for (jet, term) in jets.iter_mut().zip(primitive.jvp(&kept(&values), &outputs, &mut tangents)) {
                jet.0[order] = term;
            }
        }
    }
    jets.into_iter().map(|jet| jet.wrap_summed(operands.level, operands.directions.clone())).collect()
}

/// The rule that serves every primitive. The forward rule gives `y′` from `x` and `x′`. It is written in tensor operations, so on
/// their jets of one order less it gives the jet of `y′`.
#[track_caller]
pub(crate) fn by_forward_rule(primitive: &dyn Primitive, operands: &Operands) -> Outputs {
    let (level, order) = (operands.level, operands.order - 1);
    let x: Vec<Tensor> = operands.jets.iter().map(|jet| jet.truncated().wrap(level)).collect();
    let mut dx: Tangents = operands.jets.iter().map(|jet| Some(jet.derivative()?.wrap(level))).collect();
    // Most elementwise rules do not read the output, whose lower derivatives then need not be computed first.
    let reads_output = |input: usize| dx[input].is_some() && primitive.saves(input).outputs != 0;
    let y = match primitive.downcast::<Map>() {
        Some(_) if !(0..x.len()).any(reads_output) => apply_all(primitive, &operands.values()),
        _ => apply_all(primitive, &x),
    };
    let mut dy = Tangents::new();
    if y.iter().any(Tensor::is_differentiable) {
        dy = primitive.jvp(&kept(&x), &y, &mut dx);
    }
    dy.resize(y.len(), None);
    operands.wrap(y.iter().zip(dy).map(|(y, dy)| {
        let derivatives = match dy.filter(|_| y.is_differentiable()) {
            Some(dy) => Jet::of(&dy, level, order).0,
            None => vec![None; order + 1],
        };
        Jet([Jet::of(y, level, 0).0, derivatives].concat())
    }))
}

/// The primitives whose derivative of order `k` is a sum of about `k` products of lower ones.
#[track_caller]
fn by_recurrence(primitive: &dyn Primitive, operands: &Operands) -> Option<Jet> {
    let values = operands.values();
    let (a, b) = (&operands.jets[0].0[..], &operands.jets[operands.jets.len() - 1].0[..]);
    // `next` gets the derivatives so far, and gives that of order `k`.
    let unroll = |next: &dyn Fn(&[Term], usize) -> Term| {
        let mut y = vec![Some(only(apply_all(primitive, &values)))];
        for k in 1..=operands.order {
            y.push(next(&y, k));
        }
        Jet(y)
    };
    if primitive.downcast::<Matmul>().is_some() || primitive.downcast::<Conv>().is_some() {
        return Some(unroll(&|_, k| leibniz_with(a, b, k, |a, b| only(apply_all(primitive, &[a.clone(), b.clone()])))));
    }
    if let Some(solve) = primitive.downcast::<Solve>() {
        return Some(unroll(&|x, k| {
            let rest = minus(b[k].clone(), leibniz_with(a, x, k, |a, x| solve.read_part(a).matmul(x)))?;
            Some(apply_one(&solve.lenient(false), [&values[0], &rest]))
        }));
    }
    Some(match primitive.downcast::<Map>()?.function {
        E::Mul => unroll(&|_, k| leibniz(a, b, k)),
        E::Square => unroll(&|_, k| square(a, k)),
        E::Div => unroll(&|y, k| Some(minus(a[k].clone(), leibniz(y, b, k))? / &values[1])),
        E::Sqrt => unroll(&|y, k| Some(minus(a[k].clone(), square(y, k))? / (y[0].as_ref()? * 2))),
        E::TanhSlope => slope_of(E::Tanh, a)?,
        E::SigmoidSlope => slope_of(E::Sigmoid, a)?,
        function => Jet(Elementary::of(function)?.integrate(function, a).0),
    })
}

/// A function `y(x)` whose slope `g` follows from `y`, so that `y′ = g x′` gives one derivative after another.
struct Elementary {
    /// From `x` and `y`.
    slope: fn(&Tensor, &Tensor) -> Tensor,
    /// The slope's derivative of order `k`, from the derivatives of `x`, and those of `y` up to `k`.
    slope_term: fn(&[Term], &[Term], usize) -> Term,
}

impl Elementary {
    fn of(function: E) -> Option<Elementary> {
        let rule = |slope, slope_term| Some(Elementary { slope, slope_term });
        match function {
            E::Exp => rule(|_, y| y.clone(), |_, y, k| y[k].clone()),
            E::Exp2 => rule(|_, y| y * LN_2, |_, y, k| Some(y[k].as_ref()? * LN_2)),
            E::Sin => rule(|x, _| x.cos(), |x, y, k| Some(-chain(y, x, k)?)),
            E::Cos => rule(|x, _| -x.sin(), |x, y, k| Some(-chain(y, x, k)?)),
            E::Sinh => rule(|x, _| x.cosh(), |x, y, k| chain(y, x, k)),
            E::Cosh => rule(|x, _| x.sinh(), |x, y, k| chain(y, x, k)),
            E::Tan => rule(|_, y| y.square() + 1, |_, y, k| square(y, k)),
            E::Tanh => rule(|x, _| unary(E::TanhSlope, x), |_, y, k| Some(-square(y, k)?)),
            E::Sigmoid => rule(|x, _| unary(E::SigmoidSlope, x), |_, y, k| minus(y[k].clone(), square(y, k))),
            _ => None,
        }
    }

    /// The derivatives of `y`, and all but the last of its slope's.
    fn integrate(&self, function: E, x: &[Term]) -> (Vec<Term>, Vec<Term>) {
        let at = x[0].as_ref().expect("a jet has a value");
        let value = unary(function, at);
        let mut slope = vec![Some((self.slope)(at, &value))];
        let mut y = vec![Some(value), chain(&slope, x, 1)];
        for k in 2..x.len() {
            slope.push((self.slope_term)(x, &y, k - 1));
            y.push(chain(&slope, x, k));
        }
        (y, slope)
    }
}

fn slope_of(function: E, x: &[Term]) -> Option<Jet> {
    let rule = Elementary::of(function)?;
    let (y, mut slope) = rule.integrate(function, x);
    slope.push((rule.slope_term)(x, &y, x.len() - 1));
    Some(Jet(slope))
}

/// Derivative `k` of the function whose first derivative is `slope * x′`.
fn chain(slope: &[Term], x: &[Term], k: usize) -> Term {
    leibniz(slope, &x[1..], k - 1)
}

fn leibniz(a: &[Term], b: &[Term], k: usize) -> Term {
    leibniz_with(a, b, k, |a, b| a * b)
}

/// Derivative `k` of a product. Terms beyond the end of a list are left out, which is how a recurrence solves for them.
fn leibniz_with(a: &[Term], b: &[Term], k: usize, times: impl Fn(&Tensor, &Tensor) -> Tensor) -> Term {
    let term = |j: usize| Some(scaled(times(a.get(j)?.as_ref()?, b.get(k - j)?.as_ref()?), binomial(k, j)));
    (0..=k).filter_map(term).reduce(|sum, term| sum + term)
}

/// As `leibniz(a, a, k)`, with half the products.
fn square(a: &[Term], k: usize) -> Term {
    let term = |j: usize| {
        let copies = if 2 * j == k { 1.0 } else { 2.0 };
        Some(scaled(a.get(j)?.as_ref()? * a.get(k - j)?.as_ref()?, copies * binomial(k, j)))
    };
    (0..=k / 2).filter_map(term).reduce(|sum, term| sum + term)
}

fn minus(a: Term, b: Term) -> Term {
    match (a, b) {
        (a, None) => a,
        (None, Some(b)) => Some(-b),
        (Some(a), Some(b)) => Some(a - b),
    }
}

fn scaled(x: Tensor, factor: f64) -> Tensor {
    if factor == 1.0 { x } else { x * factor }
}

fn binomial(n: usize, k: usize) -> f64 {
    (0..k as u128).fold(1, |count, taken| count * (n as u128 - taken) / (taken + 1)) as f64
}
