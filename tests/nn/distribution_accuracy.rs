//! The distributions' formulas and their first two derivatives at huge, tiny and mixed scales: the narrow dtypes against `f64`
//! in a seeded sweep, and `f64` against mpmath where the textbook formulas cancel or overflow.

use furnace::prelude::*;
use rand::RngExt;

use crate::distribution_formulas::{Derivatives, Draws, FORMULAS, Formula};

const POINTS: usize = 120;
/// What computing in `f32` may lose. The logarithm of a number near the end of its range is off by 4e-6.
const WORKING_ERROR: f64 = 5e-5;

struct Range {
    dtype: DType,
    epsilon: f64,
    least_normal: f64,
    largest: f64,
}

const F16: Range = Range { dtype: DType::F16, epsilon: 9.8e-4, least_normal: 6.1e-5, largest: 65_504.0 };
const BF16: Range = Range { dtype: DType::BF16, epsilon: 7.9e-3, least_normal: 1.2e-38, largest: 3.38e38 };
const F32: Range = Range { dtype: DType::F32, epsilon: 1.2e-7, least_normal: 1.2e-38, largest: 3.4e38 };

/// Valid points that `dtype` holds exactly.
fn draw_points(formula: &Formula, dtype: DType, decades: f64) -> Vec<Vec<f64>> {
    let mut draws = Draws { generator: Generator::new(1), decades, common_decade: 0.0 };
    let mut points = Vec::new();
    while points.len() < POINTS {
        let anywhere = draws.generator.random_range(-decades..decades);
        draws.common_decade = [anywhere, anywhere, anywhere / 4.0, decades, -decades][points.len() % 5];
        let drawn = (formula.draw)(&mut draws);
        let point = tensor(drawn.clone()).to(dtype);
        let rounded: Vec<f64> = point.to_vec();
        let fits = drawn.iter().zip(&rounded).all(|(x, y)| x == y || (x / y - 1.0).abs() < 0.01);
        if fits && catch(|| (formula.compute)(&point.split(1, 0))).is_ok() {
            points.push(rounded);
        }
    }
    points
}

/// The size below which a result is judged by its absolute error. Sums of logarithms have their zeros in no special place.
fn floor_of(formula: &Formula) -> f64 {
    let is_discrete = formula.name.starts_with("Bernoulli") || formula.name.starts_with("Categorical");
    let is_logarithm = ["log_prob", "entropy", "kl("].iter().any(|part| formula.name.contains(part));
    if is_logarithm && !is_discrete { 1.0 } else { 0.0 }
}

/// The first result, up to the derivatives of `highest_order`, that fits the dtype and is wrong.
fn first_fault(
    formula: &Formula,
    range: &Range,
    point: &[f64],
    [got, exact]: [&Derivatives; 2],
    highest_order: usize,
) -> Option<String> {
    let size = exact[0][0].abs() + floor_of(formula);
    // A derivative near a zero of its own is judged by how much the formula changes, as any argument changes by its own size.
    let changes = point
        .iter()
        .zip(exact.get(1).into_iter().flatten())
        .filter(|(x, _)| x.is_finite())
        .map(|(x, slope)| (x * slope).abs());
    let change = size + changes.sum::<f64>();
    for order in 0..=highest_order {
        if !exact[order].iter().all(|exact| exact.abs() < 0.99 * range.largest) {
            return None;
        }
        for (argument, (got, exact)) in got[order].iter().zip(&exact[order]).enumerate() {
            let scale = if order == 0 { size } else { exact.abs() + change / point[argument].abs().powi(order as i32) };
            let least = if range.dtype == DType::F16 { range.least_normal * range.epsilon } else { range.least_normal };
            let allowed = range.epsilon * exact.abs() + WORKING_ERROR * scale + least;
            if !got.is_finite() || (got - exact).abs() > allowed {
                let (name, dtype) = (formula.name, range.dtype);
                return Some(format!(
                    "{name} in {dtype} at {point:?}, order {order} by {argument}: {got:e}, not {exact:e}"
                ));
            }
        }
    }
    None
}

/// Takes all points in one batch. Some are then extreme, so the careful form of a formula runs.
fn sweep(range: &Range, decades: f64, highest_order: usize) {
    let mut faults = Vec::new();
    for formula in FORMULAS {
        let points = draw_points(formula, range.dtype, decades);
        let [got, exact] = [range.dtype, DType::F64].map(|dtype| formula.derivatives(&points, dtype, highest_order));
        let fitting = exact.iter().filter(|exact| exact[0][0].abs() < range.largest).count();
        assert!(fitting >= POINTS / 5, "{} fits {} at only {fitting} points", formula.name, range.dtype);
        assert!(!exact.iter().any(|exact| exact[0][0].is_nan()), "{} is NaN in f64", formula.name);
        let fault = |at: usize| first_fault(formula, range, &points[at], [&got[at], &exact[at]], highest_order);
        faults.extend((0..POINTS).find_map(fault));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn values_are_accurate_over_the_whole_range() {
    sweep(&F32, 37.0, 0);
    sweep(&BF16, 37.0, 0);
}

#[test]
fn derivatives_are_accurate_over_the_whole_range_of_f16() {
    sweep(&F16, 4.8, 2);
}

// A derivative of order `n` passes through the powers up to `n + 1` of a scale, which must fit `f32`.

#[test]
fn first_derivatives_are_accurate_at_huge_and_tiny_scales() {
    sweep(&F32, 18.0, 1);
    sweep(&BF16, 18.0, 1);
}

#[test]
fn second_derivatives_are_accurate_at_huge_and_tiny_scales() {
    sweep(&F32, 9.0, 2);
    sweep(&BF16, 9.0, 2);
}

/// A batch of ordinary values takes a formula's plain form, while compiled code cannot see values and takes the careful one.
#[test]
fn plain_and_careful_forms_agree() {
    let mut faults = Vec::new();
    for formula in FORMULAS {
        let points = [0.9, 2.0, 9.0].map(|decades| draw_points(formula, DType::F32, decades)[..20].to_vec()).concat();
        let exact = formula.derivatives(&points, DType::F64, 2);
        let careful = compile(|at: &Vec<Tensor>| (formula.compute)(at));
        for (point, exact) in points.iter().zip(&exact) {
            let alone = &formula.derivatives(std::slice::from_ref(point), DType::F32, 2)[0];
            let compiled = vec![careful.call(&tensor(point.clone()).to(DType::F32).split(1, 0)).to_vec()];
            faults.extend(first_fault(formula, &F32, point, [alone, exact], 2));
            faults.extend(first_fault(formula, &F32, point, [alone, &compiled], 0));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// A formula, its arguments, and from mpmath its value and its first two derivatives by the first argument.
const RECORDED: &[(&str, &[f64], [f64; 3])] = &[
    ("Poisson.log_prob", &[1e15, 1.00000003e15], [-1.8638326741e1, 3e-8, -1.00000003e-15]),
    ("Poisson.log_prob", &[1e300, 1e300], [-3.4630670248e2, 0e0, 0e0]),
    ("Poisson.log_prob", &[150.0, 140.0], [-3.7313529734e0, -6.6666666667e-2, -6.2222222222e-3]),
    ("Poisson.log_prob", &[1e-100, 1e10], [-2.5228436023e12, 1e110, -1e210]),
    ("Gamma.log_prob", &[1e14, 2.0, 5.000001e13], [-1.8343886937e1, 1.99999985e-7, -1e-14]),
    ("Gamma.log_prob", &[1e200, 1e200, 1.0], [2.2933957077e2, 5e-201, -1e-200]),
    ("Gamma.log_prob", &[1000.0, 1e-200, 1e-200], [-9.264787406e5, -9.2794129239e2, -1.0005001667e-3]),
    ("Gamma.log_prob", &[1.0, 2.0, 1e-30], [6.9314718056e-1, -6.7807189944e1, -1.6449340668e0]),
    ("Gamma.entropy", &[1e18, 3.0], [2.1043592081e1, 5e-19, -5e-37]),
    ("Gamma.entropy", &[101.0, 1.0], [3.7231902818e0, 4.9833336666e-3, -4.9666679999e-5]),
    ("Gamma.entropy", &[1e-12, 1.0], [-9.9999999997e11, 1e24, -2e36]),
    ("Gamma.cdf", &[1e9, 1.0, 9.9996e8], [1.0295047159e-1, -5.6685750529e-6, 2.2674753711e-10]),
    ("Gamma.cdf", &[1e12, 1.0, 9.99995e11], [2.8663967833e-7, -1.4866612858e-12, 7.4333250124e-18]),
    ("Gamma.cdf", &[1e20, 1.0, 1.0000000000858993e20], [8.0482793768e-1, -2.7585679277e-11, -2.3695918065e-21]),
    ("Gamma.cdf", &[0.001, 1e-200, 1e-200], [3.9833670312e-1, -3.6665239041e2, 3.3748764229e5]),
    ("Beta.log_prob", &[1e14, 3e14, 0.2500000298023224], [1.5781902171e1, 1.192092862e-7, -7.5e-15]),
    ("Beta.log_prob", &[2.0, 1e20, 3e-20], [4.4150314149e1, 6.7582795357e-1, -6.4493406685e-1]),
    ("Beta.entropy", &[1e15, 5e15], [-1.7733369912e1, 2.5e-16, -4.5833333333e-31]),
    ("Beta.entropy", &[0.5, 1e20], [-4.596109193e1, 3.4674011003e0, -1.3349200523e1]),
    ("Beta.variance", &[1e140, 3e140], [4.6875e-142, 1.171875e-282, 0e0]),
    ("Beta.mean", &[1e20, 3.0], [1e0, 3e-40, -6e-60]),
    (
        "Dirichlet.log_prob",
        &[1e14, 1.0000002e14, 2e14, 0.25, 0.25, 0.5],
        [3.2017476748e1, 5.00000025e-8, -7.500000125e-15],
    ),
    ("Dirichlet.entropy", &[1e16, 0.5, 3e15], [-5.5010390832e1, -1.4230769231e-16, 9.7928994083e-33]),
    ("Dirichlet.variance", &[1e20, 1.0, 2.0], [3e-40, -6e-60, 1.8e-79]),
    ("kl(Poisson, Poisson)", &[1e13, 1.0000003e13], [4.4999991e-1, -2.99999955e-7, 1e-13]),
    ("kl(Gamma, Gamma)", &[1e15, 1e15, 2e15, 2e15], [1.5342640972e-1, -5e-16, 2e-15]),
    ("kl(Gamma, Gamma)", &[2.0, 1e140, 3.0, 1e-140], [1.932441841e3, -1.6449340668e0, 1.0490478732e0]),
    ("kl(Gamma, Exponential)", &[1e16, 1e16, 1.0], [1.8001742211e1, 5e-17, 5e-33]),
    ("kl(Beta, Beta)", &[1e15, 3e15, 2e15, 6e15], [1.5342640972e-1, -3.75e-16, 1.5e-15]),
    ("kl(Beta, Beta)", &[1e20, 2.0, 3e20, 5.0], [4.1663938171e-1, -1e-20, 7e-40]),
    ("kl(Dirichlet, Dirichlet)", &[1e14, 2e14, 3e14, 3e14, 6e14, 9e14], [9.0138771133e-1, -8.3333333333e-15, 2.5e-14]),
    ("kl(Normal, Normal)", &[0.0, 1e200, 1e200, 2e200], [4.4314718056e-1, -2.5e-201, 0e0]),
    ("kl(Normal, Normal)", &[1e140, 1e-140, 0.0, 1e140], [6.4472382604e2, 1e-140, 1e-280]),
    ("kl(Uniform, Normal)", &[-1e308, 1e308, 0.0, 1e308], [3.9245801931e-1, 0e0, 0e0]),
    ("Normal.log_prob", &[-1e308, 1e308, 1e308], [-7.1211514718e2, 0e0, 0e0]),
    ("Uniform.cdf", &[-1e308, 1e308, 5e307], [7.5e-1, 0e0, 0e0]),
    ("Uniform.entropy", &[-1e308, 1e308], [7.0988935582e2, 0e0, 0e0]),
    ("LogNormal.variance", &[-900.0, 30.0], [1e0, 2e0, 4e0]),
    ("Categorical.log_prob", &[1.0, 1e-30, 3e-30], [-4e-30, 4e-30, -8e-30]),
    ("Categorical.entropy", &[1e308, 1e308, 5e307], [1.054920168e0, 0e0, 0e0]),
    ("Categorical(logits).entropy", &[50.0, 0.0, 1.0], [3.6051052541e-20, -3.533388899e-20, 3.4616725439e-20]),
    ("Categorical(logits).log_prob", &[50.0, 0.0, 1.0], [-7.1716355113e-22, 7.1716355113e-22, -7.1716355113e-22]),
];

#[test]
fn f64_matches_mpmath_at_large_parameters() {
    let mut faults = Vec::new();
    for &(name, point, expected) in RECORDED {
        let got = &Formula::named(name).derivatives(&[point.to_vec()], DType::F64, 2)[0];
        for (order, tolerance) in [2e-9, 1e-7, 1e-6].into_iter().enumerate() {
            let (got, expected) = (got[order][0], expected[order]);
            if got.is_nan() || (got - expected).abs() > tolerance * expected.abs() + 1e-300 {
                faults.push(format!("{name} at {point:?}, order {order}: {got:e}, not {expected:e}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
