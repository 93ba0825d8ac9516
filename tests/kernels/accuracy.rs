//! The worst error of each mathematical function, in units in the last place. `docs/accuracy.md` has the method.

use furnace::prelude::*;

use crate::naive::{Array, Cases};

struct Function {
    name: &'static str,
    apply: fn(&Tensor, &Tensor) -> Tensor,
    /// The most ulps allowed.
    bound: f64,
    /// Results below this size are measured in the ulps of this size.
    floor: f64,
    /// The standard library's function, where it has one.
    standard: Option<fn(f64, f64) -> f64>,
}

macro_rules! functions {
    ($($name:ident($($y:ident)?) $(as $standard:ident)? within $bound:literal $(above $floor:literal)?,)+) => {
        [$(Function {
            name: stringify!($name),
            apply: functions!(@call $name $($y)?),
            bound: $bound as f64,
            floor: 0.0 $(+ $floor as f64)?,
            standard: functions!(@standard [$($standard)?] $($y)?),
        }),+]
    };
    (@call polygamma $y:ident) => { polygamma };
    (@call $name:ident $y:ident) => { |x, y| x.$name(y) };
    (@call $name:ident) => { |x, _| x.$name() };
    (@standard [] $($y:ident)?) => { None };
    (@standard [$name:ident] $y:ident) => { Some(f64::$name) };
    (@standard [$name:ident]) => { Some(|x, _| x.$name()) };
}

/// Takes the order, from 1 to 4, of each element from `n`.
fn polygamma(x: &Tensor, n: &Tensor) -> Tensor {
    (1..=4).fold(x.zeros_like(), |sum, order| sum + x.polygamma(order).masked_fill(&n.ne(order), 0))
}

const FUNCTIONS: &[Function] = &functions! {
    exp() as exp within 2,
    exp2() as exp2 within 2,
    expm1() as exp_m1 within 3,
    log() as ln within 2,
    log2() as log2 within 3,
    log10() as log10 within 3,
    log1p() as ln_1p within 2,
    rsqrt() within 2,
    sin() as sin within 3,
    cos() as cos within 3,
    tan() as tan within 4,
    asin() as asin within 3,
    acos() as acos within 2,
    atan() as atan within 3,
    sinh() as sinh within 3,
    cosh() as cosh within 2,
    tanh() as tanh within 3,
    asinh() within 3,
    acosh() within 3,
    atanh() as atanh within 3,
    erf() within 2,
    erfc() within 6,
    erfinv() within 6,
    sigmoid() within 4,
    silu() within 4 above 1e-30,
    gelu() within 8 above 1e-30,
    gelu_tanh() within 3 above 1,
    lgamma() within 8 above 1,
    digamma() within 10 above 1,
    polygamma(n) within 12,
    pow(y) as powf within 2,
    atan2(y) as atan2 within 3,
    hypot(y) as hypot within 2,
    logaddexp(y) within 2 above 1,
};

/// For each point: two arguments, the nearest `f64` to the result, and the result's relative distance from that.
fn recorded(name: &str) -> Vec<[f64; 4]> {
    let file = std::env::var_os("FURNACE_ACCURACY_FILE").map(|path| std::fs::read(path).unwrap());
    let mut words = file.as_deref().unwrap_or(include_bytes!("accuracy.bin")).as_chunks::<8>().0;
    loop {
        let points;
        let found = words[..2].as_flattened().split(|&byte| byte == 0).next() == Some(name.as_bytes());
        (points, words) = words[3..].split_at(4 * u64::from_le_bytes(words[2]) as usize);
        if found {
            return points.as_chunks().0.iter().map(|point| point.map(f64::from_le_bytes)).collect();
        }
    }
}

impl Function {
    fn at(&self, points: &[[f64; 4]], dtype: DType) -> Vec<f64> {
        let [x, y] = [0, 1].map(|column| from_fn([points.len()], |index| points[index[0]][column]).to(dtype));
        Array::of(&(self.apply)(&x, &y)).values
    }

    fn worst_error(&self, points: &[[f64; 4]], dtype: DType) -> (f64, [f64; 2]) {
        let (epsilon, smallest) = match dtype {
            DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
            _ => (f64::EPSILON, f64::MIN_POSITIVE),
        };
        let errors = points.iter().zip(self.at(points, dtype)).map(|(&[x, y, nearest, rest], got)| {
            let mut size = nearest.abs().max(self.floor).max(smallest);
            if self.name == "polygamma" && x < 0.0 {
                // The poles on either side cancel, and each is at least `n! 2^(n + 1)`.
                size = size.max([4.0, 16.0, 96.0, 768.0][y as usize - 1]);
            }
            let ulp = f64::from_bits(size.to_bits() >> 52 << 52) * epsilon;
            let same = got == nearest && rest == 0.0 || got.is_nan() && nearest.is_nan();
            let overflowed = got.is_infinite() && got == f64::from(nearest as f32) && dtype == DType::F32;
            (if same || overflowed { 0.0 } else { ((got - nearest - nearest * rest) / ulp).abs() }, [x, y])
        });
        errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
    }
}

#[test]
fn every_function_keeps_its_bound() {
    let (mut cases, mut failures) = (Cases(7), Vec::new());
    for function in FUNCTIONS {
        let doubles = recorded(function.name);
        // The f64 function, which those points check, is the reference at many more f32 points around them.
        let mut singles: Vec<[f64; 4]> = (doubles.iter().cycle().take(40 * doubles.len()).enumerate())
            .map(|(count, &[x, y, ..])| {
                let nudge = if count < doubles.len() { 1.0 } else { 1.0 - cases.below(1 << 20) as f64 / 1e7 };
                [f64::from((x * nudge) as f32), f64::from(y as f32), 0.0, 0.0]
            })
            .collect();
        function.at(&singles, DType::F64).into_iter().zip(&mut singles).for_each(|(value, point)| point[2] = value);

        let worst = [function.worst_error(&singles, DType::F32), function.worst_error(&doubles, DType::F64)];
        println!("| `{}` | {:.1} | {:.1} | {} |", function.name, worst[0].0, worst[1].0, function.bound);
        if !worst.iter().all(|(error, _)| *error <= function.bound) {
            failures.push(format!("{}: {worst:?}", function.name));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn special_values_agree_with_the_standard_library() {
    let sizes =
        [0.0, 1e-320, 1e-42, 0.5, 1.0, 2.0, 3.0, 88.5, 100.0, 709.5, 800.0, 1e30, 1e300, f64::INFINITY, f64::NAN];
    for (dtype, tolerance) in [(DType::F32, 1e-6), (DType::F64, 1e-14)] {
        let round = |value: f64| if dtype == DType::F32 { f64::from(value as f32) } else { value };
        let values: Vec<f64> = sizes.iter().flat_map(|&size| [round(size), round(-size)]).collect();
        let points: Vec<_> = values.iter().flat_map(|&x| values.iter().map(move |&y| [x, y, 0.0, 0.0])).collect();
        for (function, standard) in FUNCTIONS.iter().filter_map(|function| Some((function, function.standard?))) {
            for ([x, y, ..], got) in points.iter().zip(function.at(&points, dtype)) {
                let want = round(standard(*x, *y));
                let allowed = tolerance * want.abs() + if dtype == DType::F32 { 3e-45 } else { 1e-323 };
                let near = got == want || want.is_finite() && (got - want).abs() <= allowed;
                let right = near && got.is_sign_negative() == want.is_sign_negative() || got.is_nan() && want.is_nan();
                assert!(right, "{}({x:?}, {y:?}) in {dtype} is {got:?}, not {want:?}", function.name);
            }
        }
    }
}
