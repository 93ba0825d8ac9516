//! Each factorisation must multiply back to its input, with factors of the promised form.

use furnace::prelude::*;
use furnace::{ErrorKind, catch};

use crate::naive::{Array, Cases, tolerance};

const BATCH: usize = 2;

fn identity(n: usize) -> Array {
    Array::from_fn(&[BATCH, n, n], |at| f64::from(at[1] == at[2]))
}

/// `vectors` with each column multiplied by its value.
fn scaled(vectors: &Array, values: &Array) -> Array {
    Array::from_fn(&vectors.shape, |at| vectors[at] * values[&[at[0], at[2]][..]])
}

/// A general matrix, and the kinds that break careless algorithms.
fn awkward_matrices(cases: &mut Cases, m: usize, n: usize) -> [(&'static str, Array); 7] {
    let (shape, general) = ([BATCH, m, n], cases.floats(&[BATCH, m, n]));
    let times = |factor: &dyn Fn(usize) -> f64| Array::from_fn(&shape, |at| general[at] * factor(at[2]));
    [
        ("rank two", cases.floats(&[BATCH, m, 2]).times(&cases.floats(&[BATCH, 2, n]))),
        ("zero", Array::zeros(&shape)),
        ("shift", Array::from_fn(&shape, |at| f64::from(at[1] == at[2] + 1))),
        ("graded", times(&|col| 0.25f64.powi(col as i32))),
        ("huge", times(&|_| 2f64.powi(100))),
        ("tiny", times(&|_| 2f64.powi(-100))),
        ("general", general.clone()),
    ]
}

#[test]
fn qr_and_svd_have_orthonormal_factors_at_any_rank() {
    let mut cases = Cases(12);
    for (m, n) in [(1, 1), (1, 5), (5, 1), (3, 3), (9, 17), (50, 27), (26, 40)] {
        for (kind, a) in awkward_matrices(&mut cases, m, n) {
            let dtype = cases.float_dtype();
            let (input, tolerance, case) =
                (cases.tensor(&a, dtype), tolerance(dtype), format!("{kind} {m}x{n} {dtype}"));
            let (q, r) = linalg::qr(&input);
            let (q, r) = (Array::of(&q), Array::of(&r));
            q.times(&r).assert_near(&a, tolerance, &case);
            q.t().times(&q).assert_near(&identity(m.min(n)), tolerance, &case);
            r.assert_near(&Array::from_fn(&r.shape, |at| if at[1] > at[2] { 0.0 } else { r[at] }), 0.0, &case);

            let (u, s, vh) = linalg::svd(&input);
            let [u, s, vh] = [&u, &s, &vh].map(Array::of);
            scaled(&u, &s).times(&vh).assert_near(&a, tolerance, &case);
            u.t().times(&u).assert_near(&identity(m.min(n)), tolerance, &case);
            vh.times(&vh.t()).assert_near(&identity(m.min(n)), tolerance, &case);
            assert!(
                s.values.chunks(m.min(n)).all(|s| s.is_sorted_by(|a, b| a >= b) && s[s.len() - 1] >= 0.0),
                "{case}"
            );
            Array::of(&linalg::svdvals(&input)).assert_near(&s, tolerance, &case);
        }
    }
}

#[test]
fn eigh_diagonalises_any_symmetric_matrix() {
    let mut cases = Cases(13);
    for n in [1, 2, 3, 10, 51] {
        for (kind, a) in awkward_matrices(&mut cases, n, n) {
            let a = Array::from_fn(&a.shape, |at| a[&[at[0], at[1].max(at[2]), at[1].min(at[2])][..]]);
            let dtype = cases.float_dtype();
            let (input, tolerance, case) = (cases.tensor(&a, dtype), tolerance(dtype), format!("{kind} {n} {dtype}"));
            let (values, vectors) = linalg::eigh(&input);
            let (values, vectors) = (Array::of(&values), Array::of(&vectors));
            scaled(&vectors, &values).times(&vectors.t()).assert_near(&a, tolerance, &case);
            vectors.t().times(&vectors).assert_near(&identity(n), tolerance, &case);
            assert!(values.values.chunks(n).all(<[f64]>::is_sorted), "{case}");
            Array::of(&linalg::eigvalsh(&input)).assert_near(&values, tolerance, &case);
        }
    }
}

#[test]
fn triangular_factors_are_recovered_and_solved_with() {
    let mut cases = Cases(14);
    for n in [1, 2, 8, 9, 23, 70] {
        let (dtype, random) = (cases.float_dtype(), cases.floats(&[BATCH, n, n]));
        let (tolerance, case) = (tolerance(dtype), format!("{n} {dtype}"));
        // The small elements below the diagonal keep it well conditioned.
        let lower = Array::from_fn(&random.shape, |at| match at[1].cmp(&at[2]) {
            std::cmp::Ordering::Less => 0.0,
            std::cmp::Ordering::Equal => 1.0 + random[at] / 4.0,
            std::cmp::Ordering::Greater => random[at] / 32.0,
        });
        let square = lower.times(&lower.t());
        Array::of(&linalg::cholesky(&cases.tensor(&square, dtype))).assert_near(&lower, tolerance, &case);

        let columns = cases.pick(&[1, 5, 20]);
        let x = cases.floats(&[BATCH, n, columns]);
        for (triangle, upper) in [(lower.clone(), false), (lower.t(), true)] {
            let (a, b) = (cases.tensor(&triangle, dtype), cases.tensor(&triangle.times(&x), dtype));
            Array::of(&linalg::solve_triangular(&a, &b, linalg::TriangularOptions::new().upper(upper)))
                .assert_near(&x, tolerance, &case);
        }

        // With its rows reversed, the matrix needs pivoting.
        let reversed = Array::from_fn(&square.shape, |at| square[&[at[0], n - 1 - at[1], at[2]][..]]);
        let a = cases.tensor(&reversed, dtype);
        Array::of(&linalg::solve(&a, &cases.tensor(&reversed.times(&x), dtype))).assert_near(
            &x,
            10.0 * tolerance,
            &case,
        );
        let sign = if n / 2 % 2 == 0 { 1.0 } else { -1.0 };
        let det =
            Array::from_fn(&[BATCH], |at| sign * (0..n).map(|k| lower[&[at[0], k, k][..]].powi(2)).product::<f64>());
        Array::of(&linalg::det(&a)).assert_near(&det, 10.0 * tolerance, &case);
    }
}

#[test]
fn a_determinant_survives_pivots_that_would_overflow_it() {
    let a = from_fn([4, 4], |at| if at[0] == at[1] { [1e200, 1e200, 1e-200, -1e-200][at[0]] } else { 0.0 });
    assert!((linalg::det(&a).item() + 1.0).abs() < 1e-12);
}

#[test]
fn a_bad_matrix_in_a_batch_is_named() {
    let batch = tensor([[[2.0, 0.0], [0.0, 2.0]], [[1.0, 2.0], [2.0, 4.0]]]);
    let error = catch(|| linalg::solve(&batch, &batch)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Numerical);
    assert_eq!(error.to_string(), "solve: matrix 1 of the batch is singular: pivot 1 is zero");
    let error = catch(|| linalg::cholesky(&batch)).unwrap_err().to_string();
    assert!(error.starts_with("cholesky: matrix 1 of the batch is not positive definite"), "{error}");
    assert_eq!(linalg::det(&batch).to_vec::<f64>(), [4.0, 0.0]);
}

#[test]
fn a_matrix_that_is_not_finite_gives_nan() {
    for bad in [f64::NAN, f64::INFINITY] {
        let a = from_fn([12, 12], |at| if at == [7, 7] { bad } else { (at[0] * at[1]) as f64 });
        for result in [linalg::svd(&a).0, linalg::svdvals(&a), linalg::eigh(&a).1, linalg::eigvalsh(&a)] {
            assert!(result.to_vec::<f64>().iter().all(|value| value.is_nan()));
        }
    }
}
