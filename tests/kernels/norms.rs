//! Softmax and the normalisations, forward and backward, against their formulas.

use furnace::BatchNormOptions;
use furnace::prelude::*;

use crate::elementwise::shape;
use crate::naive::{Array, Cases, check};
use crate::reductions::fold;

/// The element of a folded array that belongs to `index`.
fn at(folded: &Array, index: &[usize]) -> f64 {
    folded.values[index.iter().zip(&folded.shape).fold(0, |position, (index, size)| position * size + index % size)]
}

fn sum(shape: &[usize], dims: &[usize], term: impl Fn(&[usize]) -> f64) -> Array {
    fold(&Array::zeros(shape), dims, 0.0, |sum, _, index| sum + term(index))
}

#[test]
fn softmax_and_its_gradient_are_right_along_any_dimension() {
    let mut cases = Cases(4);
    for round in 0..48 {
        let (shape, dtype) = (shape(&mut cases, round), cases.float_dtype());
        let (x, dy, dim) = (cases.floats(&shape), cases.floats(&shape), cases.below(shape.len()));
        let total = sum(&shape, &[dim], |i| x[i].exp());
        let y = Array::from_fn(&shape, |i| x[i].exp() / at(&total, i));
        let (input, cotangent, case) =
            (cases.tensor(&x, dtype), cases.tensor(&dy, dtype), format!("{shape:?} along {dim}"));

        let (got, pullback) = vjp(|x| x.softmax(dim), &input);
        let aligned = sum(&shape, &[dim], |i| dy[i] * y[i]);
        check(&got, &y, &case);
        check(&pullback.call(&cotangent), &Array::from_fn(&shape, |i| y[i] * (dy[i] - at(&aligned, i))), &case);

        let (got, pullback) = vjp(|x| x.log_softmax(dim), &input);
        let plain = sum(&shape, &[dim], |i| dy[i]);
        check(&got, &Array::from_fn(&shape, |i| y[i].ln()), &case);
        check(&pullback.call(&cotangent), &Array::from_fn(&shape, |i| dy[i] - y[i] * at(&plain, i)), &case);
    }
}

/// Checks a normalisation over `dims`, whose weight and bias run along `feature`.
fn check_norm(
    cases: &mut Cases,
    shape: &[usize],
    dims: &[usize],
    feature: usize,
    norm: fn(&Tensor, &Tensor, &Tensor) -> Tensor,
) {
    let (x, dy) = (cases.floats(shape), cases.floats(shape));
    let (weight, bias) = (cases.floats(&[shape[feature]]), cases.floats(&[shape[feature]]));
    let count = dims.iter().map(|&dim| shape[dim]).product::<usize>() as f64;
    let mean = sum(shape, dims, |i| x[i] / count);
    let variance = sum(shape, dims, |i| (x[i] - at(&mean, i)).powi(2) / count);
    let rstd = |i: &[usize]| (at(&variance, i) + 1e-5).powf(-0.5);
    let normal = Array::from_fn(shape, |i| (x[i] - at(&mean, i)) * rstd(i));
    let dnormal = Array::from_fn(shape, |i| dy[i] * weight.values[i[feature]]);
    let (shift, scaling) =
        (sum(shape, dims, |i| dnormal[i] / count), sum(shape, dims, |i| dnormal[i] * normal[i] / count));
    let others: Vec<usize> = (0..shape.len()).filter(|&dim| dim != feature).collect();
    let per_feature = |sums: Array| Array { shape: weight.shape.clone(), values: sums.values };

    let (dtype, case) = (cases.float_dtype(), format!("{shape:?} over {dims:?}"));
    let [input, w, b, cotangent] = [&x, &weight, &bias, &dy].map(|array| cases.tensor(array, dtype));
    let (y, pullback) = vjp(|(x, w, b)| norm(x, w, b), &(&input, &w, &b));
    let (dx, dweight, dbias) = pullback.call(&cotangent);
    check(&y, &Array::from_fn(shape, |i| normal[i] * weight.values[i[feature]] + bias.values[i[feature]]), &case);
    check(&dx, &Array::from_fn(shape, |i| (dnormal[i] - at(&shift, i) - normal[i] * at(&scaling, i)) * rstd(i)), &case);
    check(&dweight, &per_feature(sum(shape, &others, |i| dy[i] * normal[i])), &case);
    check(&dbias, &per_feature(sum(shape, &others, |i| dy[i])), &case);
}

#[test]
fn layer_norm_and_its_gradients_are_right() {
    let mut cases = Cases(5);
    for shape in [[1, 1, 5], [3, 50, 10], [2, 7, 64], [4, 40, 131], [1, 3, 2500], [30, 100, 7]] {
        check_norm(&mut cases, &shape, &[2], 2, |x, w, b| x.layer_norm(w.shape(), w, b, 1e-5));
    }
}

#[test]
fn batch_norm_and_its_gradients_are_right() {
    let mut cases = Cases(6);
    for shape in [[9, 1, 1], [4, 3, 5], [700, 33, 1], [5, 16, 260], [2, 3, 3000], [6, 70, 49]].repeat(3) {
        check_norm(&mut cases, &shape, &[0, 2], 1, |x, w, b| {
            x.batch_norm(None, w, b, BatchNormOptions::new().training(true))
        });
    }
}
