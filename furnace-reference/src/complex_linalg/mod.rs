//! Factorisations of complex matrices, and the eigenvectors of any square ones. All are computed in double precision.

mod bulge;
mod dense;
mod eigenvectors;
mod reflections;
mod schur;

use furnace_core::backend::{Call, ComplexFactor, Factors};
use furnace_core::{DType, Error, ErrorKind, Result};

use self::dense::{C, Dense};
use crate::cast::cast;
use crate::missing::no_kernel;
use crate::operand::Temp;
use crate::parallel;
use crate::view::View;

pub(crate) fn factor(op: &ComplexFactor, call: &mut Call) -> Result<()> {
    let (input, dtype) = (call.tensor(0), call.tensor(0).dtype());
    let &[ref batch @ .., rows, cols, _] = input.layout().shape() else { unreachable!("the input holds matrices") };
    let (count, elements) = (batch.iter().product::<usize>(), View::from(input).contiguous(DType::F64)?);
    let outputs: Vec<&mut [u8]> = match call.output_count() {
        1 => call.outputs::<1>().map(|output| output.into_slice()).into(),
        2 => call.outputs::<2>().map(|output| output.into_slice()).into(),
        _ => call.outputs::<3>().map(|output| output.into_slice()).into(),
    };
    let mut outputs: Vec<_> = outputs.into_iter().map(|all| all.chunks_mut((all.len() / count).max(1))).collect();
    let members = (0..count).map(|index| (index, outputs.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>()));
    parallel::try_for_each_item(members, |(index, targets)| {
        let a = Dense::from_rows(rows, cols, &elements.get::<C>()[index * rows * cols..])?;
        let results = factors_of(op, a)?.ok_or_else(|| no_convergence(index, count))?;
        for (target, result) in targets.into_iter().zip(results) {
            cast(target, dtype, bytemuck::cast_slice(&result), DType::F64);
        }
        Ok(())
    })
}

/// The elements of each output, or `None` if an iteration did not converge.
fn factors_of(op: &ComplexFactor, mut a: Dense<C>) -> Result<Option<Vec<Temp<f64>>>> {
    let (m, n) = (a.rows(), a.cols());
    let pairs = |numbers: &[C]| Temp::copy_of(bytemuck::cast_slice(numbers));
    Ok(Some(match op.factors {
        Factors::Det => {
            let (det, sign, log) = determinant(a);
            vec![pairs(&[det])?, pairs(&[sign])?, Temp::copy_of(&[log])?]
        }
        Factors::Qr => {
            let q = reflections::triangularize(&mut a).product(m, m.min(n))?;
            vec![q.to_rows(m)?, a.to_rows(m.min(n))?]
        }
        Factors::Tridiagonal => {
            a.mirror_lower_triangle();
            let q = reflections::to_hessenberg(&mut a).product(n, n)?;
            vec![a.map(|element| element.re)?.to_rows(n)?, q.to_rows(n)?]
        }
        Factors::Bidiagonal => {
            let (left, right) = reflections::bidiagonalize(&mut a);
            let b = a.map(|element| element.re)?.to_rows(n)?;
            vec![b, left.product(m, n)?.to_rows(m)?, right.product(n, n)?.to_rows(n)?]
        }
        Factors::Eig { vectors, .. } => match eigenvectors::eig(a, vectors)? {
            Some((values, vectors)) => vec![pairs(&values)?, vectors.to_rows(vectors.rows())?],
            None => return Ok(None),
        },
        _ => return Err(no_kernel(op)),
    }))
}

fn no_convergence(index: usize, count: usize) -> Error {
    let matrix = if count == 1 { "the matrix".to_owned() } else { format!("matrix {index} of the batch") };
    Error::new(ErrorKind::Numerical, "eig", format_args!("{matrix} does not converge; check it for NaN and infinities"))
}

/// The determinant, its direction and the logarithm of its magnitude, by elimination with partial pivoting.
fn determinant(mut a: Dense<C>) -> (C, C, f64) {
    let (n, mut det, mut sign, mut log) = (a.rows(), C::ONE, C::ONE, 0.0);
    for k in 0..n {
        let largest = (k..n).max_by(|&i, &j| a[(i, k)].l1_norm().total_cmp(&a[(j, k)].l1_norm())).unwrap_or(k);
        (k..n).for_each(|col| a.column(col).swap(k, largest));
        let pivot = a[(k, k)];
        if pivot == C::ZERO {
            return (C::ZERO, C::ZERO, f64::NEG_INFINITY);
        }
        let signed = if largest == k { pivot } else { -pivot };
        (det, sign, log) = (det * signed, sign * (signed / pivot.norm()), log + pivot.norm().ln());
        for col in k + 1..n {
            let [multipliers, column] = a.columns([k, col]);
            let factor = column[k].fdiv(pivot);
            dense::add_multiple(&mut column[k + 1..], -factor, &multipliers[k + 1..]);
        }
    }
    // The running product may have left the range of floats on its way to a result inside it.
    (if det.norm().is_normal() { det } else { sign * log.exp() }, sign, log)
}
