//! Gather, scatter, sorting and masks, against loops and the standard library's stable sort.

use furnace::prelude::*;
use furnace::{ErrorKind, catch};

use crate::naive::{Array, Cases, check, for_each_index};

#[test]
fn gather_and_scatter_are_right_in_every_dtype() {
    let mut cases = Cases(9);
    for round in 0..100 {
        let dtype = DType::REAL[round % DType::REAL.len()];
        let shape =
            if round < 4 { vec![150, 130] } else { (0..=cases.below(3)).map(|_| cases.pick(&[1, 3, 12])).collect() };
        let (dim, mut picked_shape) = (cases.below(shape.len()), shape.clone());
        picked_shape[dim] += cases.below(5);
        // Broadcast indices are what whole rows arrive as.
        let distinct: Vec<usize> = picked_shape.iter().map(|&size| cases.pick(&[1, size, size])).collect();
        let index = cases.integers(&distinct, shape[dim]);
        let index = cases.tensor(&index, DType::I64).expand(&picked_shape[..]);
        let limit = if dtype == DType::Bool { 2 } else { 4 };
        let (x, source, places) =
            (cases.integers(&shape, limit), cases.integers(&picked_shape, limit), Array::of(&index));

        let (mut picked, mut written, mut added) = (Array::zeros(&picked_shape), x.clone(), x.clone());
        for_each_index(&picked_shape, |at| {
            let mut place = at.to_vec();
            place[dim] = places[at] as usize;
            picked[at] = x[&place[..]];
            written[&place[..]] = source[at];
            added[&place[..]] += source[at];
        });
        let (x, source, case) =
            (cases.tensor(&x, dtype), cases.tensor(&source, dtype), format!("{shape:?} along {dim}"));
        check(&x.gather(dim, &index), &picked, &format!("gather of {case}"));
        check(&x.scatter(dim, &index, &source), &written, &format!("scatter of {case}"));
        let added = from_slice(&added.values, &shape[..]).to(DType::I64).to(dtype);
        check(&x.scatter_add(dim, &index, &source), &Array::of(&added), &format!("scatter_add of {case}"));
    }
}

#[test]
fn the_first_bad_index_is_named() {
    let index = from_fn([40_000], |at| match at[0] {
        9_000 => 7,
        39_000 => 8,
        _ => 0i64,
    });
    let error = catch(|| zeros([5]).gather(0, &index)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Index);
    assert_eq!(error.to_string(), "gather: index 7 is out of range for dimension 0 of size 5");
    assert_eq!(catch(|| zeros([5]).scatter_add(0, &index, ones([40_000]))).unwrap_err().kind(), ErrorKind::Index);
}

#[test]
fn sorts_are_stable_and_put_nan_last() {
    let mut cases = Cases(10);
    for &dtype in DType::REAL {
        let options: &[f64] = match dtype {
            DType::Bool => &[0.0, 1.0],
            DType::U8 => &[0.0, 1.0, 127.0, 128.0, 255.0],
            _ if dtype.is_integer() => &[-128.0, -1.0, 0.0, 1.0, 127.0],
            _ => &[f64::NEG_INFINITY, -2.5, -1.0, -0.0, 0.0, 0.5, 3.0, f64::INFINITY, f64::NAN, -f64::NAN],
        };
        for (rows, len, descending) in [(3, 1, false), (5, 40, true), (4, 1500, false), (2, 700, true)] {
            let x = Array::from_fn(&[rows, len], |_| cases.pick(options));
            let order: Vec<Vec<usize>> = x.values.chunks(len).map(|row| stable_order(row, descending)).collect();
            let first = |count| Array::from_fn(&[rows, count], |at| order[at[0]][at[1]] as f64);
            let (x, count) = (cases.tensor(&x, dtype), len.min(7));
            check(&x.argsort(1, descending), &first(len), &format!("sort of {len} {dtype}"));
            let (_, top) = if descending { x.topk(count, 1) } else { x.topk_smallest(count, 1) };
            check(&top, &first(count), &format!("top {count} of {len} {dtype}"));
        }
    }
}

fn stable_order(row: &[f64], descending: bool) -> Vec<usize> {
    let mut order: Vec<usize> = (0..row.len()).collect();
    order.sort_by(|&a, &b| {
        let ascending = row[a].partial_cmp(&row[b]).unwrap_or(row[a].is_nan().cmp(&row[b].is_nan()));
        if descending { ascending.reverse() } else { ascending }
    });
    order
}

#[test]
fn nonzero_finds_every_true_element() {
    let mut cases = Cases(11);
    for len in [1, 2, 65, 3000] {
        let mask = cases.integers(&[len], 2);
        let expected: Vec<i64> = (0..len as i64).filter(|&at| mask.values[at as usize] == 1.0).collect();
        assert_eq!(cases.tensor(&mask, DType::Bool).nonzero().to_vec::<i64>(), expected);
    }
}

#[test]
fn long_rows_are_scattered_in_order_where_threads_share_the_table() {
    // The table has an odd number of rows, so that two threads' shares meet inside one.
    let (mut cases, rows, width, count) = (Cases(12), 11, 70, 2000);
    let (x, source) = (cases.integers(&[rows, width], 4), cases.integers(&[count, width], 4));
    let places = cases.integers(&[count, 1], rows);
    let (mut written, mut added) = (x.clone(), x.clone());
    for_each_index(&[count, width], |at| {
        let place = [places.values[at[0]] as usize, at[1]];
        written[&place[..]] = source[at];
        added[&place[..]] += source[at];
    });
    let [x, source] = [x, source].map(|array| from_slice(&array.values, &array.shape[..]));
    let index = cases.tensor(&places, DType::I64).expand([count, width]);
    check(&x.scatter(0, &index, &source), &written, "scatter");
    check(&x.scatter_add(0, &index, &source), &added, "scatter_add");
}

#[test]
fn scatters_along_inner_dimensions_keep_their_order_where_threads_share_the_rows() {
    manual_seed(3);
    let (index, source) = (randint(0..37, [70, 30, 20]), randint(-9..9, [70, 30, 20]));
    let (places, values) = (index.to_vec::<usize>(), source.to_vec::<i64>());
    let (mut last, mut sums) = (vec![0; 71 * 37 * 21], vec![0; 71 * 37 * 21]);
    for (at, (&place, &value)) in places.iter().zip(&values).enumerate() {
        let target = (at / 600 * 37 + place) * 21 + at % 20;
        last[target] = value;
        sums[target] += value;
    }
    let blank = source.like().zeros([71, 37, 21]);
    assert_eq!(blank.scatter(1, &index, &source).to_vec::<i64>(), last);
    assert_eq!(blank.scatter_add(1, &index, &source).to_vec::<i64>(), sums);
}

#[test]
fn integers_of_a_small_range_sort_stably() {
    manual_seed(4);
    for dtype in [DType::I8, DType::I32, DType::I64] {
        let x = randint(-20..20, [500]).to(dtype);
        for descending in [false, true] {
            assert_eq!(x.argsort(0, descending).to_vec::<usize>(), stable_order(&x.to_vec::<f64>(), descending));
        }
    }
}
