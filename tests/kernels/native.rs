//! Generated machine code against the interpreters, and both against eager mode, on seeded random kernels and loops.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use furnace::prelude::*;
use furnace::{CloseOptions, instruction_set};
use rand::RngExt;

type Unary = fn(&Tensor) -> Tensor;
type Binary = fn(&Tensor, &Tensor) -> Tensor;

#[rustfmt::skip]
const UNARY: &[Unary] = &[
    |x| -x, Tensor::abs, Tensor::sign, Tensor::square, Tensor::relu, Tensor::floor, Tensor::ceil, Tensor::trunc, Tensor::round,
    Tensor::exp, Tensor::exp2, Tensor::expm1, Tensor::log, Tensor::log2, Tensor::log10, Tensor::log1p, Tensor::sqrt, Tensor::rsqrt,
    Tensor::sin, Tensor::cos, Tensor::tan, Tensor::asin, Tensor::acos, Tensor::atan, Tensor::sinh, Tensor::cosh, Tensor::tanh,
    Tensor::asinh, Tensor::acosh, Tensor::atanh, Tensor::erf, Tensor::erfc, Tensor::erfinv, Tensor::sigmoid, Tensor::lgamma,
    Tensor::digamma, Tensor::gelu, Tensor::gelu_tanh, Tensor::silu, Tensor::nan_to_num,
    |x| x.polygamma(2), |x| x.clamp(-0.5, 2), |x| x.pow(3), |x| x.pow(-0.5), |x| x.pow(1.7), |x| x * 1e6, |x| x * 1e15 + 0.25,
    |x| grad(|x| (x.tanh() + x.sigmoid() + x.relu()).sum(), x), |x| grad(|x| (x.gelu() + x.gelu_tanh() + x.silu()).sum(), x),
    |x| x.to(DType::F32).to(x.dtype()), |x| x.to(DType::F64).exp().to(x.dtype()), |x| x.to(DType::Bool).to(x.dtype()),
    |x| (x.to(DType::I32) * 70_000 * 70_000 - 3).maximum(-9).to(x.dtype()),
    |x| ((x * 9).to(DType::I64).remainder(5).minimum(3) ^ 1).to(x.dtype()),
];

/// No routine has these dtypes.
const NARROWING: &[Unary] = &[|x| (x.to(DType::BF16) * 3).to(x.dtype()), |x| x.to(DType::F16).tanh().to(x.dtype())];

#[rustfmt::skip]
const BINARY: &[Binary] = &[
    |a, b| a + b, |a, b| a - b, |a, b| a * b, |a, b| a / b, |a, b| a * b + a, |a, b| a.pow(b), |a, b| a.maximum(b),
    |a, b| a.minimum(b), |a, b| a.atan2(b), |a, b| a.hypot(b), |a, b| a.logaddexp(b), |a, b| a.fmod(b), |a, b| a.remainder(b),
    |a, b| a.floor_divide(b), |a, b| a.trunc_divide(b), |a, b| where_(&a.lt(b), a, b + 1), |a, b| a.ne(b) * b,
    |a, b| where_(&(a.le(b) & !a.eq(0) | b.isnan() ^ a.gt(1)), b, 2), |a, b| where_(&a.gt(0), b.lt(0), a.lt(b).eq(b.gt(1))) + a,
    |a, b| where_(&a.lt(b), a.to(DType::I64), b.to(DType::I64)).lt(1) * a,
];

/// Elementwise work in which each step reads any earlier values.
struct Formula(Vec<Step>);

enum Step {
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
}

impl Formula {
    fn random(random: &mut Generator, inputs: usize, unary: &[Unary]) -> Formula {
        let len = [2, 5, 12, 50][random.random_range(0..4)];
        let step = |known: usize| {
            let (a, b) = (random.random_range(0..known), random.random_range(0..known));
            match random.random() {
                true => Step::Unary(unary[random.random_range(0..unary.len())], a),
                false => Step::Binary(BINARY[random.random_range(0..BINARY.len())], a, b),
            }
        };
        Formula((inputs..inputs + len).map(step).collect())
    }

    /// Every fifth value, and then one that needs them all. That one reads the last first, so all are alive at once.
    fn apply(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        let mut values = inputs.to_vec();
        for step in &self.0 {
            values.push(match *step {
                Step::Unary(f, a) => f(&values[a]),
                Step::Binary(f, a, b) => f(&values[a], &values[b]),
            });
        }
        let bounded = values.iter().rev().map(|value| value.nan_to_num().clamp(-2, 2));
        let total = bounded.reduce(|total, value| total * 0.5 + value).unwrap();
        values.into_iter().skip(inputs.len()).step_by(5).chain([total]).collect()
    }
}

/// Ordinary numbers, with every kind of extreme one among them.
fn values(random: &mut Generator, shape: &[usize], dtype: DType) -> Tensor {
    const EXTREMES: [f64; 12] =
        [0.0, -0.0, 1.0, -1.0, 2.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30, -800.0, 1e-40, 1e-310];
    let mut value = || match random.random_range(0..16) {
        0 => EXTREMES[random.random_range(0..EXTREMES.len())],
        _ => random.random_range(-3.0..3.0),
    };
    tensor((0..shape.iter().product()).map(|_: usize| value()).collect::<Vec<f64>>()).reshape(shape).to(dtype)
}

/// The elements' bits, with all NaNs alike.
fn bits(tensor: &Tensor) -> Vec<u64> {
    tensor.to_vec::<f64>().into_iter().map(|value| if value.is_nan() { 1 } else { value.to_bits() }).collect()
}

fn random_kernel(seed: u64) -> Vec<Tensor> {
    let random = &mut Generator::new(seed);
    let dtype = [DType::F32, DType::F64][random.random_range(0..2)];
    let rows = [1, 2, 7, 40, 300][random.random_range(0..5)];
    let columns = [1, 3, 16, 17, 48, 64, 128, 250][random.random_range(0..8)];
    let shapes = [&[rows, columns][..], &[rows, 2 * columns + 1], &[columns], &[rows, 1], &[], &[columns, rows]];
    let inputs: Vec<Tensor> = shapes.iter().map(|shape| values(random, shape, dtype)).collect();
    let formula = Formula::random(random, inputs.len(), &[UNARY, NARROWING].concat());
    let reduction: Unary = [
        Tensor::sum,
        Tensor::max,
        |x: &Tensor| x.sum_dim(1),
        |x: &Tensor| x.amin_dim(1),
        |x: &Tensor| x.sum_dim(0),
        |x: &Tensor| (x * 1e-3 + 1).prod_dim(1),
    ][random.random_range(0..6)];
    let f = |inputs: &Vec<Tensor>| {
        let mut inputs = inputs.clone();
        (inputs[1], inputs[5]) = (inputs[1].i((.., 1..=columns)), inputs[5].t());
        inputs[0] = inputs[0].roll(seed % 3, 0) + inputs[0].roll(-5, 1) * &inputs[0];
        let mut results = formula.apply(&inputs);
        let total = results[results.len() - 1].clone();
        results.extend([total.gt(0), total.to(DType::BF16), total.to(DType::F16), reduction(&total)]);
        results
    };
    let (compiled, eager) = (compile(f).call(&inputs), f(&inputs));
    let (reduced, elementwise) = compiled.split_last().unwrap();
    for (output, (compiled, eager)) in elementwise.iter().zip(&eager).enumerate() {
        assert!(bits(compiled) == bits(eager), "kernel {seed}, output {output}: {compiled} is not {eager}");
    }
    assert!(reduced.allclose_with(&eager[eager.len() - 1], CloseOptions::new().rtol(1e-4).atol(1e-2)), "kernel {seed}");
    compiled
}

/// A small product, with elementwise work after it.
fn random_product(seed: u64) -> Vec<Tensor> {
    let random = &mut Generator::new(seed);
    let dtype = [DType::F32, DType::F64][random.random_range(0..2)];
    let [m, k, n] =
        [[7, 12, 16, 53, 700], [1, 2, 7, 32, 100], [4, 8, 16, 32, 128]].map(|sizes| sizes[random.random_range(0..5)]);
    let shapes = [&[m, n][..], &[n], &[m, 1], &[], &[m, k + 3], &[k, n], &[n, k]];
    let inputs: Vec<Tensor> = shapes.iter().map(|shape| values(random, shape, dtype).clamp(-9, 9)).collect();
    let (first, second) = (BINARY[random.random_range(0..BINARY.len())], UNARY[random.random_range(0..UNARY.len())]);
    let f = |inputs: &Vec<Tensor>| {
        let right = if seed.is_multiple_of(2) { inputs[5].clone() } else { inputs[6].t() };
        let product = inputs[4].nan_to_num().i((.., 1..=k)).matmul(&right.nan_to_num());
        let joined = first(&product, &inputs[seed as usize / 2 % 4]);
        vec![second(&joined), joined.gt(0), joined]
    };
    let (compiled, eager) = (compile(f).call(&inputs), f(&inputs));
    assert!(compiled.iter().map(bits).eq(eager.iter().map(bits)), "product {seed}: {compiled:?} is not {eager:?}");
    compiled
}

fn random_loop(seed: u64) -> Vec<Tensor> {
    let random = &mut Generator::new(seed);
    let dtype = [DType::F32, DType::F64][random.random_range(0..2)];
    let (size, steps) = ([1, 2, 3, 5, 9][random.random_range(0..5)], random.random_range(1..5));
    let [first, weight, xs] = [&[size][..], &[size], &[steps, size]].map(|shape| values(random, shape, dtype));
    // A routine takes each exponent for a number, where a kernel takes a tensor of them the general way.
    let formula = loop {
        let formula = Formula::random(random, 3, UNARY);
        if !formula.0.iter().any(|step| matches!(step, Step::Binary(f, ..) if std::ptr::fn_addr_eq(*f, BINARY[5]))) {
            break formula;
        }
    };
    let step = |carry: &Tensor, x: &Tensor| {
        let mut results = formula.apply(&[carry.clone(), weight.clone(), x.clone()]);
        (results.pop().unwrap(), results)
    };
    let (last, stacks) = scan(step, &first, &xs);
    let mut carry = first;
    for position in 0..steps {
        let rows;
        (carry, rows) = step(&carry, &xs.i(position));
        for (output, (stack, row)) in stacks.iter().zip(&rows).enumerate() {
            // A derivative's zero may have either sign.
            let [actual, expected] = [&stack.i(position), row].map(|values| bits(&(values + 0.0)));
            assert!(
                actual == expected,
                "loop {seed}, step {position}, output {output}: {} is not {row}",
                stack.i(position)
            );
        }
    }
    [stacks, vec![last]].concat()
}

/// Work on small matrices, each piece of which a routine does in a way of its own.
fn matrix_work(a: &Tensor) -> Vec<Tensor> {
    let n = a.size(0);
    let (positive, column) = (a.matmul(&a.t()) + a.like().eye(n), a.i((.., ..1)));
    let (index, (sign, log)) = (a.argmax_dim(1), linalg::slogdet(a));
    let mut updated = a.clone();
    updated.set(index.i(0), a.i(0).cumsum(0));
    vec![
        linalg::solve(a, &column),
        linalg::inv(a),
        linalg::det(a),
        linalg::det(&(a * 0.0)),
        linalg::det(&(a.to(DType::F64) * 1e-200)) * 1e200,
        sign * log,
        linalg::cholesky(&positive),
        linalg::solve_triangular(&positive, a, linalg::TriangularOptions::new().upper(true)),
        linalg::eigvalsh(&positive),
        a.index_select(0, &index).softmax(1),
        a.index_add(1, &index, &positive),
        a.argmin(),
        a.sort(0, false).0,
        a.prod_dim(0) + a.amax_dim(1) + a.logsumexp_dim(1) + a.var(),
        a.layer_norm(n, None, None, 1e-5),
        cat([&updated, &a.tril(0).flip(1)], 1),
        cond(&a.sum().gt(0), |a| a.exp(), |a| while_loop(|a| a.sum().lt(3), |a| a.abs() * 1.5, a), a),
    ]
}

fn matrix_loop(seed: u64) -> Vec<Tensor> {
    let n = 2 + seed as usize % 3;
    let matrices = Generator::new(seed).scope(|| cpu().with_dtype(DType::F64).randn([3, n, n]));
    let mut results = Vec::new();
    for piece in 0..matrix_work(&matrices.i(0)).len() {
        let (_, stacked) = scan(|(), a| ((), matrix_work(a).swap_remove(piece)), &(), &matrices);
        let expected = stack(matrices.unbind(0).iter().map(|a| matrix_work(a).swap_remove(piece)), 0);
        let options = CloseOptions::new().rtol(1e-9).atol(1e-12);
        assert!(
            stacked.allclose_with(&expected, options),
            "matrices {seed}, piece {piece}: {stacked} is not {expected}"
        );
        results.push(stacked);
    }
    results
}

/// One line for each case, which depends on every bit of its results. `FURNACE_KERNELS` sets how many of each kind are tried.
fn digests() -> Vec<String> {
    let count: u64 = std::env::var("FURNACE_KERNELS").map_or(60, |count| count.parse().unwrap());
    type Program = fn(u64) -> Vec<Tensor>;
    let kinds: [(&str, Program, u64); 4] = [
        ("kernel", random_kernel, count),
        ("product", random_product, count),
        ("loop", random_loop, count),
        ("matrices", matrix_loop, count / 20),
    ];
    let mut lines = Vec::new();
    for (kind, case, count) in kinds {
        for seed in 0..count {
            let mut hasher = DefaultHasher::new();
            case(seed).iter().for_each(|result| bits(result).hash(&mut hasher));
            lines.push(format!("digest of {kind} {seed}: {:x}", hasher.finish()));
        }
    }
    lines
}

fn is_native() -> bool {
    instruction_set() != "portable" && std::env::var("FURNACE_JIT").as_deref() != Ok("0")
}

fn printed_with_jit(setting: &str, test: &str) -> (bool, String) {
    let arguments = [test, "--exact", "--include-ignored", "--nocapture"];
    let output =
        Command::new(std::env::current_exe().unwrap()).args(arguments).env("FURNACE_JIT", setting).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[test]
#[ignore = "run by the next test"]
fn print_digests() {
    println!("\n{}", digests().join("\n"));
}

#[test]
fn native_code_and_the_interpreters_give_the_same_bits() {
    let native = digests();
    if is_native() {
        let (has_passed, printed) = printed_with_jit("0", "native::print_digests");
        assert!(has_passed, "{printed}");
        let interpreted: Vec<&str> = printed.lines().filter(|line| line.starts_with("digest of")).collect();
        assert_eq!(native.len(), interpreted.len());
        native.iter().zip(interpreted).for_each(|(native, interpreted)| assert_eq!(native, interpreted));
    }
}

#[test]
fn generated_code_has_a_name_and_can_be_printed() {
    let f = compile(|x: &Tensor| (x * 2).tanh() + fori_loop(|_, y| y.sin(), &x.i(..2), 0..5).sum());
    let x = ones([100]);
    let names: Vec<String> = profile(|| f.call(&x)).by_operation().into_iter().map(|row| row.name).collect();
    let code = f.explain(&x).machine_code().to_owned();
    let expected = match is_native() {
        true => ["fused [native mul+tanh]", "fori_loop [native]"],
        false => ["fused", "fori_loop [interpreted]"],
    };
    assert!(expected.iter().all(|name| names.iter().any(|other| other == name)), "{names:?}");
    assert_eq!(code.contains("vdivps") && code.contains("vfmadd213ss"), is_native(), "{code}");
}

#[test]
fn a_small_product_has_code_for_its_shape() {
    let (layer, inputs) = (compile(|(x, w): &(Tensor, Tensor)| x.matmul(w).relu()), (ones([12, 5]), ones([5, 16])));
    assert_eq!(layer.call(&inputs), full([12, 16], 5));
    assert_eq!(layer.explain(&inputs).machine_code().contains("vfmadd"), is_native());
}

#[test]
fn the_setting_turns_native_code_off_or_is_a_clear_error() {
    let test = "native::generated_code_has_a_name_and_can_be_printed";
    let (has_passed, printed) = printed_with_jit("0", test);
    assert!(has_passed && printed.contains("1 passed"), "{printed}");
    let (has_passed, printed) = printed_with_jit("off", test);
    assert!(!has_passed && printed.contains("FURNACE_JIT is \"off\"; give 0"), "{printed}");
}

#[test]
fn a_result_larger_than_the_caches_is_whole() {
    let x = arange(0, (3 << 20) + 5, 1).to(DType::F32);
    assert_eq!(compile(|x: &Tensor| x * 2 + 1).call(&x), &x * 2 + 1);
}
