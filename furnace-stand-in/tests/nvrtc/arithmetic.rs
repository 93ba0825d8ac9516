//! CUDA's mathematical library, integer arithmetic and conversions, against the host's.

use std::f64::consts::PI;

use bytemuck::Pod;
use half::{bf16, f16};

use crate::harness::*;

/// Evaluates each expression of `a` and `b`, of the C type `from`, on every pair, in one module.
fn evaluate<From: Pod, To: Pod>(from: &str, to: &str, expressions: &[&str], pairs: &[[From; 2]]) -> Vec<Vec<To>> {
    let mut source = String::from(
        r#"
        #define PTX(type, out, text, ...) [&] { type r; asm(text ";" : out(r) : __VA_ARGS__); return r; }()
        typedef unsigned short uint16;
        template <class T> __device__ T sine_plus_cosine_of_turns(T a) { T s, c; sincospi(a, &s, &c); return 4 + s + 2 * c; }
        "#,
    );
    for (index, expression) in expressions.iter().enumerate() {
        source += &format!(
            "KERNEL k{index}(const {from}* in, {to}* out, long long n) {{
                int i = blockIdx.x * blockDim.x + threadIdx.x;
                if (i < n) {{ {from} a = in[2 * i], b = in[2 * i + 1]; out[i] = {expression}; }}
            }}\n"
        );
    }
    let gpu = Gpu::new();
    let (module, input, count) = (gpu.module(&source), gpu.upload(pairs), pairs.len());
    let run = |index| {
        let out = gpu.allocate(count * size_of::<To>());
        gpu.launch(function(module, &format!("k{index}")), count.div_ceil(96) as u32, 96, &[input, out, count as u64]);
        gpu.download(out, count)
    };
    (0..expressions.len()).map(run).collect()
}

fn all_pairs<T: Copy>(values: &[T]) -> Vec<[T; 2]> {
    values.iter().flat_map(|&a| values.iter().map(move |&b| [a, b])).collect()
}

fn floats() -> Vec<f64> {
    let special =
        [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 1e-40, 1e-310, 87.3, 705.1, 65519.0, 65520.0, 3e9, 1e19, 3e38, 1e300];
    let spread = (-24..24).map(|step| 1.37_f64.powi(step)).chain((1..8).map(|step| f64::from(step) * 0.141));
    special.into_iter().chain(spread).chain([f64::INFINITY]).flat_map(|x| [x, -x]).chain([f64::NAN]).collect()
}

fn inverse_erf(y: f64) -> f64 {
    let newton = |x: f64, _| x - (libm::erf(x) - y) * PI.sqrt() / 2.0 * (x * x).exp();
    if y.abs() < 1.0 { (0..60).fold(0.0, newton) } else { y / (1.0 - y.abs()).sqrt() }
}

/// Each function, the host's version and the ulps by which they may differ.
type Function = (&'static str, fn(f64, f64) -> f64, f64);

const FUNCTIONS: &[Function] = &[
    ("exp(a)", |a, _| a.exp(), 2.0),
    ("exp2(a)", |a, _| a.exp2(), 2.0),
    ("expm1(a)", |a, _| a.exp_m1(), 2.0),
    ("log(a)", |a, _| a.ln(), 2.0),
    ("log1p(a)", |a, _| a.ln_1p(), 2.0),
    ("log2(a)", |a, _| a.log2(), 2.0),
    ("log10(a)", |a, _| a.log10(), 2.0),
    ("pow(a, b)", f64::powf, 4.0),
    ("sin(a)", |a, _| a.sin(), 2.0),
    ("cos(a)", |a, _| a.cos(), 2.0),
    ("tan(a)", |a, _| a.tan(), 4.0),
    ("asin(a)", |a, _| a.asin(), 2.0),
    ("acos(a)", |a, _| a.acos(), 2.0),
    ("atan(a)", |a, _| a.atan(), 2.0),
    ("atan2(a, b)", f64::atan2, 3.0),
    ("sinh(a)", |a, _| a.sinh(), 3.0),
    ("cosh(a)", |a, _| a.cosh(), 2.0),
    ("tanh(a)", |a, _| a.tanh(), 2.0),
    ("asinh(a)", |a, _| libm::asinh(a), 3.0),
    ("acosh(a)", |a, _| if a < 1.0 { f64::NAN } else { libm::acosh(a) }, 4.0),
    ("atanh(a)", |a, _| libm::atanh(a), 3.0),
    ("erf(a)", |a, _| libm::erf(a), 2.0),
    ("erfc(a)", |a, _| libm::erfc(a), 5.0),
    ("erfinv(a)", |a, _| inverse_erf(a), 16.0),
    ("lgamma(fabs(a))", |a, _| libm::lgamma(a.abs()), 6.0),
    ("fmod(a, b)", libm::fmod, 0.0),
    ("remainder(a, b)", libm::remainder, 0.0),
    ("rint(a)", |a, _| a.round_ties_even(), 0.0),
    ("round(a)", |a, _| a.round(), 0.0),
    ("floor(a)", |a, _| a.floor(), 0.0),
    ("ceil(a)", |a, _| a.ceil(), 0.0),
    ("trunc(a)", |a, _| a.trunc(), 0.0),
    ("sqrt(a)", |a, _| a.sqrt(), 0.0),
    ("rsqrt(a)", |a, _| a.sqrt().recip(), 2.0),
    ("cbrt(a)", |a, _| a.cbrt(), 2.0),
    ("hypot(a, b)", f64::hypot, 3.0),
    ("a / b", |a, b| a / b, 0.0),
    ("1 / a", |a, _| 1.0 / a, 0.0),
    ("fmin(a, b)", f64::min, 0.0),
    ("fmax(a, b)", f64::max, 0.0),
    ("copysign(a, b)", f64::copysign, 0.0),
    ("(a < b) + 2 * !(a >= b) + 4 * (a != b)", |a, b| [4.0, 0.0, 7.0, 6.0][order(a, b)], 0.0),
    ("sine_plus_cosine_of_turns(a)", |a, _| 4.0 + (a % 2.0 * PI).sin() + 2.0 * (a % 2.0 * PI).cos(), 8.0),
];

fn order(a: f64, b: f64) -> usize {
    a.partial_cmp(&b).map_or(3, |order| (1 - order as i32) as usize)
}

/// `narrow` rounds to the type under test, and `ulp` gives its spacing.
fn check_functions<T: Pod + Into<f64>>(name: &str, narrow: fn(f64) -> T, ulp: fn(T) -> f64) {
    let pairs = all_pairs(&floats().into_iter().map(narrow).collect::<Vec<_>>());
    let expressions: Vec<_> = FUNCTIONS.iter().map(|function| function.0).collect();
    let mut failures = Vec::new();
    for ((text, host, ulps), results) in FUNCTIONS.iter().zip(evaluate::<T, T>(name, name, &expressions, &pairs)) {
        failures.extend(pairs.iter().zip(results).find_map(|(&[a, b], got)| {
            let (a, b, got) = (a.into(), b.into(), got.into());
            let (wanted, slack) = (narrow(host(a, b)).into(), ulps * ulp(narrow(host(a, b))));
            let agrees = got == wanted || got.is_nan() && wanted.is_nan() || (got - wanted).abs() <= slack;
            (!agrees).then(|| format!("{text} of {a:e}, {b:e}: {got:e}, not {wanted:e}"))
        }));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn single_precision_functions() {
    check_functions("float", |x| x as f32, |x| (x.abs().next_up() - x.abs()).into());
}

#[test]
fn double_precision_functions() {
    check_functions("double", |x| x, |x| x.abs().next_up() - x.abs());
}

/// Checks that each C expression gives exactly what the Rust one does, as an `i64`.
macro_rules! check_exactly {
    ($c_type:expr, $pairs:expr, |$a:ident, $b:ident| $($text:literal => $host:expr,)*) => {
        let (texts, pairs) = ([$($text),*], $pairs);
        let results = evaluate::<_, i64>($c_type, "long long", &texts, &pairs);
        for (index, &[$a, $b]) in pairs.iter().enumerate() {
            for ((text, wanted), got) in texts.iter().zip([$($host as i64),*]).zip(&results) {
                assert_eq!(got[index], wanted, "{text} of {} {:?}, {:?}", $c_type, $a, $b);
            }
        }
    };
}

fn integers() -> Vec<i64> {
    let edges =
        [0, 7, 15, 24, 31, 32, 53, 63].into_iter().flat_map(|bit| [-1, 0, 1].map(|by| (1_i64 << bit).wrapping_add(by)));
    let mixed = (1..12).map(|step: i64| step.wrapping_mul(0x9e37_79b9_7f4a_7c15_u64 as i64));
    edges.chain(mixed).flat_map(|x| [x, x.wrapping_neg()]).collect()
}

#[test]
#[allow(clippy::unnecessary_cast)]
fn integer_arithmetic_of_every_width() {
    macro_rules! check {
        ($($rust:ty, $c_type:literal;)*) => {$(
            let values: Vec<_> = integers().into_iter().map(|x| x as $rust).collect();
            check_exactly!($c_type, all_pairs(&values), |a, b|
                "decltype(a)(1ull * a * b + a - b)" => a.wrapping_mul(b).wrapping_add(a).wrapping_sub(b),
                "b == 0 || b == decltype(a)(-1) ? 0 : a / b" => if b == 0 || b == !0 { 0 } else { a / b },
                "b == 0 || b == decltype(a)(-1) ? 0 : a % b" => if b == 0 || b == !0 { 0 } else { a % b },
                "a / 7" => a / 7,
                "a >> (b & 7)" => a >> (b & 7),
                "a < b ? a : b" => a.min(b),
                "a > b ? a : b" => a.max(b),
                "(a >> 2) & 15" => (a >> 2) & 15,
                "(a <= b) + 2 * (a == b)" => i64::from(a <= b) + 2 * i64::from(a == b),
                "__float_as_uint(float(a))" => (a as f32).to_bits(),
                "__double_as_longlong(double(a))" => (a as f64).to_bits(),
            );
        )*};
    }
    check! {
        i8, "signed char"; u8, "unsigned char"; i16, "short"; u16, "unsigned short";
        i32, "int"; u32, "unsigned"; i64, "long long";
    }
    let values: Vec<_> = integers().into_iter().map(|x| x as u64).collect();
    check_exactly!("size_t", all_pairs(&values), |a, b|
        "b ? a / b + a % b : 0" => a.checked_div(b).map_or(0, |quotient| quotient + a % b),
        "__umul64hi(a, b)" => (u128::from(a) * u128::from(b)) >> 64,
        "__mul64hi(a, b)" => (i128::from(a as i64) * i128::from(b as i64)) >> 64,
        "__popcll(a) + 100 * __clzll(a)" => a.count_ones() + 100 * a.leading_zeros(),
        "__brevll(a)" => a.reverse_bits(),
        "llabs(a | 1)" => ((a | 1) as i64).abs(),
        "__float_as_uint(float(a))" => (a as f32).to_bits(),
    );
}

#[test]
fn bit_instructions() {
    let values: Vec<_> = integers().into_iter().map(|x| x as u32).collect();
    check_exactly!("unsigned", all_pairs(&values), |a, b|
        "__umulhi(a, b)" => (u64::from(a) * u64::from(b)) >> 32,
        "1ll * int(a) * int(b)" => i64::from(a as i32) * i64::from(b as i32),
        "__popc(a) + 100 * __clz(a)" => a.count_ones() + 100 * a.leading_zeros(),
        "__ffs(a)" => if a == 0 { 0 } else { a.trailing_zeros() + 1 },
        "__brev(a)" => a.reverse_bits(),
        "__byte_perm(a, b, 0x4703)" => a >> 24 | (a & 0xff) << 8 | (b >> 24) << 16 | b << 24,
        "__funnelshift_l(a, a, b)" => a.rotate_left(b),
        "__funnelshift_rc(a, 0, b)" => a.unbounded_shr(b),
        r#"PTX(int, "=r", "bfe.s32 %0, %1, 4, 9", "r"(a))"# => (a << 19) as i32 >> 23,
        r#"PTX(unsigned, "=r", "bfi.b32 %0, %1, %2, 8, 12", "r"(a), "r"(b))"# => b & !0xfff00 | (a & 0xfff) << 8,
        r#"PTX(unsigned, "=r", "lop3.b32 %0, %1, %2, 255, 0xca", "r"(a), "r"(b))"# => a & b | !a & 255,
    );
}

/// The `f32` numbers just below and above.
fn bracket(x: f64) -> [f32; 2] {
    let near = x as f32;
    [if f64::from(near) > x { near.next_down() } else { near }, if f64::from(near) < x { near.next_up() } else { near }]
}

#[test]
fn conversions_and_directed_rounding() {
    let values: Vec<_> = floats().into_iter().map(|x| x as f32).filter(|x| x.is_finite() && *x != 0.0).collect();
    check_exactly!("float", all_pairs(&values), |a, b|
        "int(a)" => a as i32,
        "unsigned(a)" => a as u32,
        "(long long)a" => a,
        "__float2int_rn(a)" => a.round_ties_even() as i32,
        "__float2ll_rd(a)" => a.floor(),
        "__float2ull_ru(a)" => a.ceil() as u64,
        r#"PTX(unsigned short, "=h", "cvt.rn.f16.f32 %0, %1", "f"(a * b))"# => f16::from_f32(a * b).to_bits(),
        r#"PTX(unsigned short, "=h", "cvt.rn.bf16.f32 %0, %1", "f"(a * b))"# => bf16::from_f32(a * b).to_bits(),
        r#"PTX(unsigned short, "=h", "cvt.rz.bf16.f32 %0, %1", "f"(a))"# => a.to_bits() >> 16,
        "__float_as_uint(__fmul_rd(a, b))" => bracket(f64::from(a) * f64::from(b))[0].to_bits(),
        "__float_as_uint(__fmul_ru(a, b))" => bracket(f64::from(a) * f64::from(b))[1].to_bits(),
        "__float_as_uint(__fdiv_ru(a, b))" => bracket(f64::from(a) / f64::from(b))[1].to_bits(),
        "__float_as_uint(__fadd_rz(a, -copysignf(1e-45f, a)))" => a.to_bits() - 1,
        "__double_as_longlong(__dadd_rd(a, -1e-300))" => f64::from(a).next_down().to_bits(),
    );
}

#[test]
fn every_half_precision_number_widens_exactly() {
    let pairs: Vec<_> = (0..=u16::MAX).filter(|&bits| !f16::from_bits(bits).is_nan()).map(|bits| [bits; 2]).collect();
    check_exactly!("uint16", pairs, |a, b|
        r#"__float_as_uint(PTX(float, "=f", "cvt.f32.f16 %0, %1", "h"(a)))"# => f16::from_bits(a).to_f32().to_bits(),
    );
}
