//! The elementwise driver, casts and copies, on every mix of strides, broadcasts and dtypes.

use furnace::prelude::*;
use furnace::{ErrorKind, catch};

use crate::naive::{Array, Cases, check, for_each_index};

/// Sizes on both sides of a vector, a short row, a tile and a thread's share.
pub fn shape(cases: &mut Cases, round: usize) -> Vec<usize> {
    let (least, most) = if round.is_multiple_of(8) { (33_000, 45_000) } else { (1, 3000) };
    loop {
        let sizes = [1, 2, 3, 7, 10, 16, 33, 130, 257, 1030, 2500, 35_000];
        let shape: Vec<usize> = (0..=cases.below(4)).map(|_| cases.pick(&sizes)).collect();
        if (least..most).contains(&shape.iter().product::<usize>()) {
            return shape;
        }
    }
}

/// Whole numbers below `limit` that broadcast to `shape`: as a tensor, and spread out.
fn operand(cases: &mut Cases, shape: &[usize], limit: usize, dtype: DType) -> (Tensor, Array) {
    let own: Vec<usize> = shape.iter().map(|&size| cases.pick(&[1, size, size])).collect();
    let array = cases.integers(&own, limit);
    let mut at = own.clone();
    let spread = Array::from_fn(shape, |index| {
        (0..own.len()).for_each(|dim| at[dim] = index[dim] % own[dim]);
        array[&at[..]]
    });
    (cases.tensor(&array, dtype), spread)
}

fn zip(a: &Array, b: &Array, f: impl Fn(f64, f64) -> f64) -> Array {
    Array { shape: a.shape.clone(), values: a.values.iter().zip(&b.values).map(|(&a, &b)| f(a, b)).collect() }
}

#[test]
fn operands_broadcast_in_every_layout_and_dtype() {
    let mut cases = Cases(1);
    for round in 0..144 {
        let (shape, dtype) = (shape(&mut cases, round), DType::REAL[1 + round % 9]);
        let ((a, x), (b, y)) = (operand(&mut cases, &shape, 11, dtype), operand(&mut cases, &shape, 11, dtype));
        let (a, case) =
            (a.expand(&shape[..]), format!("{shape:?} with strides {:?} and {:?}", a.strides(), b.strides()));
        check(&(&a * &b), &zip(&x, &y, |x, y| x * y), &case);
        check(&a.lt(&b), &zip(&x, &y, |x, y| f64::from(x < y)), &case);
        check(&a.masked_fill(&b.le(4), 7), &zip(&x, &y, |x, y| if y <= 4.0 { 7.0 } else { x }), &case);
        // An owned operand is overwritten, on either side.
        check(&(&b + ((&a + 10) - &b) * 2), &zip(&x, &y, |x, y| y + (x + 10.0 - y) * 2.0), &case);
    }
}

#[test]
fn casts_and_joins_keep_every_value() {
    let mut cases = Cases(2);
    for round in 0..DType::REAL.len().pow(2) {
        let (from, to, shape) = (DType::REAL[round / 10], DType::REAL[round % 10], shape(&mut cases, round));
        let (tensor, values) = operand(&mut cases, &shape, if from == DType::Bool { 2 } else { 100 }, from);
        let (tensor, case) = (tensor.expand(&shape[..]), format!("{shape:?} from {from}"));
        let expected = zip(&values, &values, |x, _| if to == DType::Bool { x.min(1.0) } else { x });
        assert_eq!(Array::of(&tensor.to(to)).values, expected.values, "{case} to {to}");

        let dim = cases.below(shape.len());
        let cut = cases.below(shape[dim] + 1);
        let pieces = [tensor.narrow(dim, 0, cut), tensor.narrow(dim, cut, shape[dim] - cut)];
        assert_eq!(Array::of(&cat(&pieces, dim)).values, values.values, "{case}, joined along {dim}");
    }
}

#[test]
fn sixteen_bit_floats_round_to_nearest_even() {
    use furnace::{bf16, f16};
    let singles: Vec<f32> = (0..1u32 << 16)
        .flat_map(|high| [0, 0x1000, 0x8000, 0x8001].map(|low| f32::from_bits(high << 16 | low)))
        .collect();
    let narrowed = |dtype| from_slice(&singles, [singles.len()]).to(dtype).to(DType::F32).to_vec::<f32>();
    for ((&single, half), brain) in singles.iter().zip(narrowed(DType::F16)).zip(narrowed(DType::BF16)) {
        for (got, want) in
            [(half, f16::from_f32_const(single).to_f32_const()), (brain, bf16::from_f32(single).to_f32())]
        {
            assert!(
                got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(),
                "{single} gave {got}, not {want}"
            );
        }
    }
}

#[test]
fn integers_wrap_and_divide_as_in_python() {
    let all: Vec<i8> = (i8::MIN..=i8::MAX).collect();
    let divisors: Vec<i8> = all.iter().copied().filter(|&value| value != 0).collect();
    let (a, b) = (from_slice(&all, [256, 1]), from_slice(&divisors, [255]));
    let expect = |got: Tensor, f: fn(f64, f64) -> f64| {
        let pairs = all.iter().flat_map(|&a| divisors.iter().map(move |&b| f(a.into(), b.into()) as i64 as i8));
        assert_eq!(got.to_vec::<i8>(), pairs.collect::<Vec<_>>());
    };
    expect(&a * &b, |a, b| a * b);
    expect(&a - &b, |a, b| a - b);
    expect(a.floor_divide(&b), |a, b| (a / b).floor());
    expect(a.remainder(&b), |a, b| a - (a / b).floor() * b);
    expect(a.fmod(&b), |a, b| a % b);
    assert_eq!(catch(|| b.remainder(&a)).unwrap_err().kind(), ErrorKind::Value);
}

#[test]
fn the_gradient_of_a_view_lands_in_its_region() {
    let mut cases = Cases(8);
    for round in 0..48 {
        let (shape, dtype) = (shape(&mut cases, round), DType::REAL[6 + round % 4]);
        // Windows overlap where the step is less than their width, and leave gaps where it is more.
        let (dim, step) = (cases.below(shape.len()), 1 + cases.below(4));
        let width = shape[dim].min(1 + cases.below(3));
        let (windows, pullback) = vjp(|x| x.unfold(dim, width, step), &zeros(&shape[..]).to(dtype));
        let (cotangent, mut expected) = (cases.integers(windows.shape(), 10), Array::zeros(&shape));
        for_each_index(windows.shape(), |index| {
            let mut at = index[..shape.len()].to_vec();
            at[dim] = at[dim] * step + index[shape.len()];
            expected[&at[..]] += cotangent[index];
        });
        let got = Array::of(&pullback.call(&cases.tensor(&cotangent, dtype)));
        assert_eq!(got.values, expected.values, "{shape:?} along {dim}, {width} wide by {step}, in {dtype}");
    }
}

#[test]
fn long_rows_are_read_where_they_lie() {
    let (rows, len) = (300, 131);
    let number = |row: usize, col: usize| (row * 1000 + col) as f64;
    let wide = from_fn([rows, len + 2], |at| number(at[0], at[1]));
    let (x, row, column) = (wide.i((.., 1..=len)), wide.i((7, ..len)), wide.i((.., 2..3)));
    let expected = |f: &dyn Fn(usize, usize) -> f64| from_fn([rows, len], |at| f(at[0], at[1]));
    assert_eq!(&x - &row, expected(&|i, j| number(i, j + 1) - number(7, j)));
    assert_eq!(&column * &row, expected(&|i, j| number(i, 2) * number(7, j)));
    assert_eq!(x.contiguous() - &column, expected(&|i, j| number(i, j + 1) - number(i, 2)));
    assert_eq!(
        where_(&(column.remainder(2000)).lt(1000), &x, -1),
        expected(&|i, j| if i % 2 == 0 { number(i, j + 1) } else { -1.0 })
    );
}
