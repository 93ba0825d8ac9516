//! Matrix products against a triple loop.

use furnace::prelude::*;

use crate::naive::{Array, Cases, check};

#[test]
fn every_edge_of_a_tile_is_right() {
    let mut cases = Cases(1);
    for m in 1..=15 {
        for n in [1, 2, 3, 4, 7, 8, 9, 16, 17, 24, 31, 32, 33, 48, 49, 64, 65, 81] {
            let (k, dtype) = (cases.pick(&[0, 1, 2, 5, 16, 37]), cases.float_dtype());
            let (a, b) = (cases.floats(&[m, k]), cases.floats(&[k, n]));
            check(&cases.tensor(&a, dtype).matmul(&cases.tensor(&b, dtype)), &a.times(&b), &format!("{m}x{k}x{n}"));
        }
    }
}

/// The tensor stored by rows, and stored by columns.
fn both_orders(array: &Array, dtype: DType) -> [Tensor; 2] {
    let stored = |array: &Array| from_slice(&array.values, &array.shape[..]).to(dtype);
    [stored(array), stored(&array.t()).t()]
}

#[test]
fn products_that_span_blocks_and_threads_are_right() {
    let mut cases = Cases(2);
    let few_rows = [[2, 64, 1], [3, 5000, 7], [4, 65, 66], [5, 400, 530], [6, 79, 13]];
    for [m, k, n] in
        [[128, 33, 150], [13, 1024, 300], [1, 700, 390], [390, 700, 1], [1, 5000, 1]].into_iter().chain(few_rows)
    {
        let (a, b) = (cases.floats(&[m, k]), cases.floats(&[k, n]));
        let expected = a.times(&b);
        for dtype in [DType::F32, DType::F64] {
            let rights = both_orders(&b, dtype);
            for left in both_orders(&a, dtype) {
                rights.iter().for_each(|right| check(&left.matmul(right), &expected, &format!("{m}x{k}x{n}")));
            }
        }
    }
}

#[test]
fn a_large_product_maps_vectors_as_its_factors_do() {
    let mut cases = Cases(3);
    let (a, b, vectors) = (cases.floats(&[530, 520]), cases.floats(&[520, 540]), cases.floats(&[540, 2]));
    let expected = a.times(&b.times(&vectors));
    for dtype in [DType::F32, DType::F64] {
        let right = cases.tensor(&b, dtype);
        for left in both_orders(&a, dtype) {
            // These sums are exact in either dtype.
            Array::of(&left.matmul(&right)).times(&vectors).assert_near(&expected, 0.0, dtype.name());
        }
    }
}

#[test]
fn batches_are_right_in_every_dtype() {
    let mut cases = Cases(4);
    for &dtype in DType::REAL.iter().filter(|&&dtype| dtype != DType::Bool) {
        for [batch, m, k, n] in [[2, 3, 4, 5], [3, 9, 30, 19], [2, 1, 50, 20], [2, 20, 50, 1], [12, 30, 24, 33]] {
            let shared = cases.below(2) == 0;
            let right = if shared { vec![k, n] } else { vec![2, batch, k, n] };
            let (a, b) = (cases.integers(&[2, batch, m, k], 12), cases.integers(&right, 12));
            let mut expected = a.times(&b);
            expected.values.iter_mut().for_each(|sum| match dtype {
                DType::U8 => *sum = f64::from(*sum as i64 as u8),
                DType::I8 => *sum = f64::from(*sum as i64 as i8),
                _ => {}
            });
            check(&cases.tensor(&a, dtype).matmul(&cases.tensor(&b, dtype)), &expected, &format!("{m}x{k}x{n}"));
        }
    }
}

#[test]
fn half_precision_sums_are_kept_in_single_precision() {
    for dtype in [DType::F16, DType::BF16] {
        let row = ones([1, 1]).to(dtype).expand([2, 4096]);
        assert_eq!(Array::of(&row.matmul(&row.t())).values, [4096.0; 4]);
    }
}
