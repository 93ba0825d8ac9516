//! Dense factorisations, each over a batch of `f32` or `f64` matrices.

mod band;
mod basis;
mod by_lanes;
mod householder;
mod reduction;
mod spectral;
mod tiny;
mod triangular;

use std::ops::Range;

use furnace_core::backend::{Call, Solve, Structure};
use furnace_core::{Error, ErrorKind, Result};

use crate::lanes::{Lanes, WIDTH};
use crate::matmul::{copy, task_count};
use crate::matrix::{Mat, MatMut, blocks};
use crate::operand::{Operand, Temp};
use crate::parallel;
use crate::simd::Real;
use crate::view::with_real;
pub(crate) use by_lanes::cofactors;
use triangular::Triangle;

pub(crate) fn solve(op: &Solve, call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call, op: &Solve) -> Result<()> {
        let b = Operand::<T>::new(call.tensor(1))?;
        let by_lanes = ByLanes {
            sides: b.shape[b.shape.len() - 1],
            run: &|[x, ..], scratch, a, first| by_lanes::solve(x, scratch, a, &b, first),
        };
        for_each_block_or_matrix(
            call,
            1,
            (op.structure == Structure::General).then_some(by_lanes),
            &|matrix, [x, ..]| {
                let (a, n) = (matrix.a, matrix.a.rows());
                let (mut x, b) = (MatMut::new(x, n, b.shape[b.shape.len() - 1]), b.matrix(matrix.index));
                let check = |pivots: Mat<T>| match (op.caller, (0..n).find(|&k| pivots.at(k, k).is_zero())) {
                    (Some(caller), Some(k)) => {
                        Err(matrix.error(caller, format_args!("is singular: pivot {k} is zero")))
                    }
                    _ => Ok(()),
                };
                if let Structure::Triangular { upper, unit, .. } = op.structure {
                    if !unit {
                        check(a)?;
                    }
                    copy(x.reborrow(), b);
                    triangular::solve(a, Triangle { upper, unit_diagonal: unit }, x);
                    Ok(())
                } else {
                    with_lu(a, Some((x, b)), |factors, _| check(factors))?
                }
            },
        )
    }
    with_real!(call.tensor(0).dtype(), run(call, op))
}

pub(crate) fn det(call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call) -> Result<()> {
        for_each_block_or_matrix::<T>(
            call,
            3,
            Some(ByLanes { sides: 0, run: &by_lanes::determinants }),
            &|matrix, outputs| {
                let [det, sign, log] = with_lu(matrix.a, None, determinant)?;
                outputs.into_iter().zip([det, sign, log]).for_each(|(output, value)| output[0] = T::of(value));
                Ok(())
            },
        )
    }
    with_real!(call.tensor(0).dtype(), run(call))
}

/// The determinant, its sign and the logarithm of its size, from LU factors.
fn determinant<T: Real>(factors: Mat<T>, pivots: &[usize]) -> [f64; 3] {
    let (mut det, mut sign, mut log) = (1.0, 1.0, 0.0);
    for (k, &swapped_with) in pivots.iter().enumerate() {
        let pivot = factors.at(k, k).widen() * if swapped_with == k { 1.0 } else { -1.0 };
        (det, sign, log) = (det * pivot, sign * pivot.signum(), log + pivot.abs().ln());
    }
    if log == f64::NEG_INFINITY {
        (det, sign) = (0.0, 0.0);
    } else if !det.is_normal() {
        // The running product may have left the range of floats on its way to a result inside it.
        det = sign * log.exp();
    }
    [det, sign, log]
}

pub(crate) fn cholesky(lenient: bool, call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call, lenient: bool) -> Result<()> {
        for_each_matrix::<T>(call, 1, &|matrix, [lower, ..]| {
            let n = matrix.a.rows();
            let mut buffer = Temp::new(n * n)?;
            let mut upper = MatMut::new(&mut buffer, n, n);
            copy(upper.reborrow(), matrix.a.t());
            match triangular::cholesky(upper.reborrow()) {
                Ok(()) => {}
                Err(order) if lenient => upper.block(order - 1.., ..).fill(T::nan()),
                Err(order) => {
                    let mend = "add a small multiple of the identity if rounding is to blame";
                    let problem = format_args!(
                        "is not positive definite: its leading minor of order {order} is not positive; {mend}"
                    );
                    return Err(matrix.error("cholesky", problem));
                }
            }
            (0..n).for_each(|row| upper.row(row)[..row].fill(T::zero()));
            copy(MatMut::new(lower, n, n), upper.view().t());
            Ok(())
        })
    }
    with_real!(call.tensor(0).dtype(), run(call, lenient))
}

pub(crate) fn lu(call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call) -> Result<()> {
        for_each_matrix::<T>(call, 3, &|Member { a, .. }, [lower, upper, permutation]| {
            let (m, n, k) = (a.rows(), a.cols(), a.rows().min(a.cols()));
            // One of the two factors has the shape of the matrix, and so has room for both.
            let (whole, other) = if m >= n { (&mut *lower, &mut *upper) } else { (&mut *upper, &mut *lower) };
            let (mut factors, mut pivots) = (MatMut::new(whole, m, n), Temp::new(k)?);
            copy(factors.reborrow(), a);
            triangular::lu(&mut factors, &mut pivots);
            copy(MatMut::new(other, k, k), factors.view().block(..k, ..k));
            for (row, (lower, upper)) in lower.chunks_mut(k).zip(upper.chunks_mut(n)).enumerate() {
                lower[row] = T::one();
                lower[row + 1..].fill(T::zero());
                upper[..row].fill(T::zero());
            }
            let mut order: Vec<usize> = (0..m).collect();
            pivots.iter().enumerate().for_each(|(row, &pivot)| order.swap(row, pivot));
            permutation.fill(T::zero());
            order.iter().enumerate().for_each(|(place, &row)| permutation[row * m + place] = T::one());
            Ok(())
        })
    }
    with_real!(call.tensor(0).dtype(), run(call))
}

pub(crate) fn qr(call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call) -> Result<()> {
        for_each_matrix::<T>(call, 2, &|Member { a, .. }, [q, r, _]| {
            let k = a.rows().min(a.cols());
            householder::qr(a, MatMut::new(q, a.rows(), k), MatMut::new(r, k, a.cols()))
        })
    }
    with_real!(call.tensor(0).dtype(), run(call))
}

pub(crate) fn eigh(vectors: bool, call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call, vectors: bool) -> Result<()> {
        for_each_matrix::<T>(call, if vectors { 2 } else { 1 }, &|Member { a, .. }, [values, basis, _]| {
            spectral::eigh(a, values, vectors.then(|| MatMut::new(basis, a.rows(), a.rows())))
        })
    }
    with_real!(call.tensor(0).dtype(), run(call, vectors))
}

pub(crate) fn svd(vectors: bool, call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call, vectors: bool) -> Result<()> {
        for_each_matrix::<T>(call, if vectors { 3 } else { 1 }, &|Member { a, .. }, [values, u, vh]| {
            let k = values.len();
            spectral::svd(a, values, vectors.then(|| [MatMut::new(u, a.rows(), k), MatMut::new(vh, k, a.cols())]))
        })
    }
    with_real!(call.tensor(0).dtype(), run(call, vectors))
}

/// One matrix of a batch.
#[derive(Clone, Copy)]
struct Member<'a, T> {
    a: Mat<'a, T>,
    index: usize,
    batch: usize,
}

impl<T> Member<'_, T> {
    fn error(&self, operation: &str, problem: std::fmt::Arguments) -> Error {
        let subject =
            if self.batch == 1 { "the matrix".to_owned() } else { format!("matrix {} of the batch", self.index) };
        Error::new(ErrorKind::Numerical, operation, format_args!("{subject} {problem}"))
    }
}

/// Takes a matrix and its part of each output. Outputs that the primitive lacks are empty.
type Factorization<'a, T> = &'a (dyn Fn(Member<T>, [&mut [T]; 3]) -> Result<()> + Sync);

/// Takes the parts of the outputs for a block of tiny matrices, scratch memory, all matrices and the number of the block's first.
/// It says whether it has done the work.
type OnBlock<'a, T> = &'a (dyn Fn([&mut [T]; 3], &mut [Lanes<T>], &Operand<T>, usize) -> bool + Sync);

/// A way to eliminate in many square matrices at once, with so many right sides.
struct ByLanes<'a, T> {
    sides: usize,
    run: OnBlock<'a, T>,
}

/// Shares the matrices of the first input among the threads.
fn for_each_matrix<T: Real>(call: &mut Call, output_count: usize, factorization: Factorization<T>) -> Result<()> {
    for_each_block_or_matrix(call, output_count, None, factorization)
}

/// As [`for_each_matrix`], where `factorization` gets only the matrices that `by_lanes` does not take.
fn for_each_block_or_matrix<T: Real>(
    call: &mut Call,
    output_count: usize,
    by_lanes: Option<ByLanes<T>>,
    factorization: Factorization<T>,
) -> Result<()> {
    let a = Operand::<T>::new(call.tensor(0))?;
    let outputs: [&mut [T]; 3] = match output_count {
        1 => {
            let [first] = call.outputs();
            [first.into_slice(), &mut [], &mut []]
        }
        2 => {
            let [first, second] = call.outputs();
            [first.into_slice(), second.into_slice(), &mut []]
        }
        _ => call.outputs().map(|output| output.into_slice()),
    };
    let batch: usize = a.shape[..a.shape.len() - 2].iter().product();
    let sizes = outputs.each_ref().map(|output| output.len() / batch);
    // A small factorisation takes as long as a much larger product.
    let (m, n) = (a.matrix(0).rows() + 16, a.matrix(0).cols() + 16);
    let per_task = batch.div_ceil(task_count(batch, m, m.min(n), n));
    let one_by_one = |outputs: [&mut [T]; 3], indices: Range<usize>| {
        let mut members = indices.zip(split(outputs, sizes));
        members.try_for_each(|(index, outputs)| factorization(Member { a: a.matrix(index), index, batch }, outputs))
    };
    let by_lanes = by_lanes.filter(|by_lanes| by_lanes::suits_systems(batch, a.matrix(0).rows(), by_lanes.sides));
    // Which matrices share a block must not depend on the number of threads.
    let per_task = if by_lanes.is_some() { per_task.next_multiple_of(WIDTH) } else { per_task };
    let tasks = split(outputs, sizes.map(|size| size * per_task)).zip(blocks(batch, per_task));
    parallel::try_for_each_item(tasks, |(outputs, indices)| {
        let Some(ByLanes { sides, run }) = by_lanes else { return one_by_one(outputs, indices) };
        let mut scratch = Temp::new(by_lanes::scratch_len(a.matrix(0).rows(), sides))?;
        for (first, mut outputs) in indices.step_by(WIDTH).zip(split(outputs, sizes.map(|size| size * WIDTH))) {
            if !run(outputs.each_mut().map(|output| &mut **output), &mut scratch, &a, first) {
                one_by_one(outputs, first..batch.min(first + WIDTH))?;
            }
        }
        Ok(())
    })
}

/// Chunks of three slices in step. It never ends, and gives empty chunks of what is used up.
fn split<T>(mut slices: [&mut [T]; 3], sizes: [usize; 3]) -> impl Iterator<Item = [&mut [T]; 3]> {
    std::iter::repeat_with(move || {
        std::array::from_fn(|at| {
            let len = sizes[at].min(slices[at].len());
            slices[at].split_off_mut(..len).expect("the length fits")
        })
    })
}

/// A place for the solution `x` of `a x = b`, and that `b`.
type System<'a, T> = (MatMut<'a, T>, Mat<'a, T>);

/// Factorises `a`, solves a system if there is one, and gives what `read` makes of the LU factors and their pivots.
fn with_lu<T: Real, R>(a: Mat<T>, system: Option<System<T>>, read: impl FnOnce(Mat<T>, &[usize]) -> R) -> Result<R> {
    let n = a.rows();
    match n {
        2 => return Ok(with_tiny_lu::<T, R, 2>(a, system, read)),
        3 => return Ok(with_tiny_lu::<T, R, 3>(a, system, read)),
        4 => return Ok(with_tiny_lu::<T, R, 4>(a, system, read)),
        _ => {}
    }
    let (mut factors, mut pivots) = (Temp::new(n * n)?, Temp::new(n)?);
    let mut matrix = MatMut::new(&mut factors, n, n);
    copy(matrix.reborrow(), a);
    triangular::lu(&mut matrix, &mut pivots);
    if let Some((mut x, b)) = system {
        copy(x.reborrow(), b);
        triangular::lu_solve(matrix.view(), &pivots, x);
    }
    Ok(read(matrix.view(), &pivots))
}

fn with_tiny_lu<T: Real, R, const N: usize>(
    a: Mat<T>,
    system: Option<System<T>>,
    read: impl FnOnce(Mat<T>, &[usize]) -> R,
) -> R {
    let lu = tiny::Lu::<T, N>::of(a);
    if let Some((x, b)) = system {
        lu.solve(x, b);
    }
    read(Mat::new(lu.factors.as_flattened(), N, N), &lu.pivots)
}

/// Writes ones on the diagonal of a matrix of zeros, at the start of `buffer`.
fn identity<T: Real>(buffer: &mut [T], rows: usize, cols: usize) -> MatMut<'_, T> {
    let mut matrix = MatMut::new(buffer, rows, cols);
    matrix.fill(T::zero());
    (0..rows.min(cols)).for_each(|k| matrix.row(k)[k] = T::one());
    matrix
}

fn no_convergence() -> Error {
    Error::new(ErrorKind::Numerical, "eigh or svd", "the iteration did not converge")
}
