//! Every operation and its first two derivatives, in `f16`, `bf16` and `f32`, at the values that break formulas.
//!
//! The reference is `f64` at the same inputs. An error is allowed if moving the inputs by a few roundings would explain it, so
//! what is found is a fault of the formula and not of the problem. A result that does not fit the dtype is not judged.

mod operations;

use std::collections::BTreeSet;

use furnace::prelude::*;
use rand::RngExt;

use self::operations::{KNOWN_LIMITS, Kind, Operation, operations};

/// How many times the effect of one rounding an error may be.
const SLACK: f64 = 24.0;
const PERTURBATIONS: u64 = 4;
const ORDERS: [&str; 4] = ["value", "gradient", "tangent", "curvature"];

#[derive(Clone, Copy)]
struct Format {
    dtype: DType,
    epsilon: f64,
    least: f64,
    largest: f64,
    /// A magnitude whose square is far outside the range.
    huge: f64,
}

const FORMATS: [Format; 3] = [
    Format { dtype: DType::F16, epsilon: 1.0 / 2048.0, least: 6.2e-5, largest: 6e4, huge: 3e3 },
    Format { dtype: DType::BF16, epsilon: 1.0 / 256.0, least: 1.2e-38, largest: 3e38, huge: 1e25 },
    Format { dtype: DType::F32, epsilon: 6e-8, least: 1.2e-38, largest: 3e38, huge: 1e25 },
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Values {
    Ordinary,
    /// Where sigmoids and softmaxes saturate.
    Saturated,
    Huge,
    Tiny,
    Mixed,
    /// A third of the first input is `-inf`.
    Masked,
    Tied,
    /// Along a last dimension of 70,000, which 16 bits cannot count.
    Long,
}

impl Values {
    fn for_kind(kind: Kind) -> Vec<Values> {
        use Values::*;
        let extra: &[Values] = match kind {
            Kind::Pointwise | Kind::Mixing => &[],
            Kind::Reducing => &[Long],
            Kind::Logits => &[Masked, Long],
        };
        [&[Ordinary, Saturated, Huge, Tiny, Mixed, Tied], extra].concat()
    }

    fn draw(self, format: Format, mut shape: Vec<usize>, is_first: bool, generator: &mut Generator) -> Tensor {
        if self == Values::Long {
            shape.iter_mut().for_each(|size| *size = if *size == operations::ROW { 70_000 } else { 1 });
            // Most are 1, so they tie too.
            return (generator.scope(|| randn(shape)).floor().clamp(-2, 0) / 2 + 1).to(format.dtype);
        }
        let values = from_fn(shape, |index| {
            let normal = generator.normal();
            match self {
                Values::Ordinary | Values::Long => normal,
                Values::Saturated => 15.0 * normal,
                Values::Huge => format.huge * normal,
                Values::Tiny => normal / format.huge,
                Values::Mixed => normal * format.huge.powf(generator.random_range(-1.0..1.0)),
                Values::Masked if is_first && index[index.len() - 1] % 3 == 1 => f64::NEG_INFINITY,
                Values::Masked => normal,
                Values::Tied => [-1.5, 0.5, 2.0][generator.random_range(0..3)],
            }
        });
        values.to(format.dtype)
    }
}

/// The inputs, and the directions in which derivatives are taken.
#[derive(Tree)]
struct Probe {
    inputs: Vec<Tensor>,
    tangents: Vec<Tensor>,
    cotangent: Tensor,
}

impl Probe {
    /// A result for each of the [`ORDERS`].
    fn evaluate(&self, operation: &Operation) -> [Vec<f64>; 4] {
        let f = |inputs: &Vec<Tensor>| (operation.function)(inputs);
        let gradient = |inputs: &Vec<Tensor>| vjp(f, inputs).1.call(&self.cotangent);
        let (value, tangent) = jvp(f, &self.inputs, &self.tangents);
        let (gradient, pullback) = vjp(gradient, &self.inputs);
        [vec![value], gradient, vec![tangent], pullback.call(&self.tangents)]
            .map(|results| results.iter().flat_map(sample).collect())
    }

    /// In `f64`, with every number moved by up to one rounding. Inputs that are equal stay equal.
    fn perturbed(&self, epsilon: f64, seed: u64) -> Probe {
        let Probe { inputs, tangents, cotangent } = self.cast_floats(DType::F64);
        let by_value = |x: &Tensor| x * (1 + (x.abs().log() * 1e5 + x.sign() + seed).sin().nan_to_num() * epsilon);
        let by_place = |x: &Tensor| x * (1 + (x.rand_like() * 2 - 1) * epsilon);
        Generator::new(seed).scope(|| Probe {
            inputs: inputs.map_tensors(by_value),
            tangents: tangents.map_tensors(by_place),
            cotangent: by_place(&cotangent),
        })
    }
}

/// The elements of a result, or an even sample of a long one.
fn sample(result: &Tensor) -> Vec<f64> {
    result.ravel().i(furnace::Index::step(.., result.numel() / 200 + 1)).to_vec()
}

/// The first element of each order that is wrong, in words.
fn faults(operation: &Operation, format: Format, values: Values, generator: &mut Generator) -> Vec<(usize, String)> {
    let draw = |(position, shape): (usize, &Vec<usize>)| values.draw(format, shape.clone(), position == 0, generator);
    let inputs = (operation.prepare)(&operation.shapes.iter().enumerate().map(draw).collect::<Vec<_>>());
    let mut direction = |like: &Tensor| generator.scope(|| like.rand_like() + 0.5);
    let tangents = inputs.iter().map(&mut direction).collect();
    let probe = Probe { cotangent: direction(&(operation.function)(&inputs)), inputs, tangents };

    let (actual, exact) = (probe.evaluate(operation), probe.cast_floats(DType::F64).evaluate(operation));
    let perturbations = if values == Values::Long { 1 } else { PERTURBATIONS };
    let moved: Vec<_> =
        (0..perturbations).map(|seed| probe.perturbed(format.epsilon, seed).evaluate(operation)).collect();
    let fits = |value: f64| value.abs() <= format.largest;
    let mut found = Vec::new();
    for order in 0..ORDERS.len() {
        // A derivative is built from the value and from the lower derivative, so those must fit too.
        let needed = if order == 3 { &exact[..2] } else { &exact[..1] };
        let is_pointwise = operation.kind == Kind::Pointwise;
        let count = exact[0].len();
        let is_judged = |at: usize| match is_pointwise {
            true => needed.iter().all(|lower| lower.iter().skip(at % count).step_by(count).all(|&value| fits(value))),
            false => true,
        };
        let is_mask = |value: f64| values == Values::Masked && value == f64::NEG_INFINITY;
        let overflows = |value: &f64| !fits(*value) && !is_mask(*value);
        if order > 0 && !is_pointwise && needed.iter().flatten().any(overflows) {
            continue;
        }
        let spread =
            |at: usize| moved.iter().map(|moved| (moved[order][at] - exact[order][at]).abs()).fold(0.0, f64::max);
        let finite = (0..exact[order].len()).filter(|&at| exact[order][at].is_finite());
        // Where elements mix, each may carry the rounding of the largest.
        let shared = match is_pointwise {
            true => 0.0,
            false => finite.map(|at| spread(at) + format.epsilon * exact[order][at].abs()).fold(0.0, f64::max),
        };
        let is_wrong = |&at: &usize| {
            let (actual, exact) = (actual[order][at], exact[order][at]);
            let allowed = SLACK * (spread(at) + format.epsilon * exact.abs() + shared) + format.least;
            let is_judged = is_judged(at) && fits(exact.abs() + allowed);
            // With no NaN and no infinity going in but masks, the reference itself must have no NaN.
            (values == Values::Masked && exact.is_nan())
                || (is_judged && (actual.is_nan() || (actual - exact).abs() > allowed))
        };
        if let Some(at) = (0..exact[order].len()).find(is_wrong) {
            let inputs = || probe.inputs.iter().map(|x| x.i(at % count).item()).collect::<Vec<_>>();
            let place = if is_pointwise { format!(" at {:?}", inputs()) } else { String::new() };
            found.push((order, format!("{:e} instead of {:e}{place}", actual[order][at], exact[order][at])));
        }
    }
    found
}

#[test]
fn operations_and_their_derivatives_survive_extreme_values() {
    let (mut unexpected, mut limits_met) = (Vec::new(), BTreeSet::new());
    for operation in operations() {
        let mut generator = Generator::new(0);
        for format in FORMATS {
            for values in Values::for_kind(operation.kind) {
                for (order, fault) in faults(&operation, format, values, &mut generator) {
                    let is_known =
                        |limit: &operations::Limit| limit.covers(operation.name, format.dtype, values, order);
                    match KNOWN_LIMITS.iter().position(is_known) {
                        Some(limit) => drop(limits_met.insert(limit)),
                        None => unexpected.push(format!(
                            "{}, {}, {values:?}, {}: {fault}",
                            operation.name, format.dtype, ORDERS[order]
                        )),
                    }
                }
            }
        }
    }
    assert!(unexpected.is_empty(), "{} faults:\n{}", unexpected.len(), unexpected.join("\n"));
    let manual = include_str!("../../../docs/accuracy.md");
    for (position, limit) in KNOWN_LIMITS.iter().enumerate() {
        assert!(
            limits_met.contains(&position),
            "the limit of {:?} is gone; remove it here and in the manual",
            limit.names
        );
        for name in limit.names {
            assert!(manual.contains(&format!("`{name}`")), "the manual does not list the limit of `{name}`");
        }
    }
}
