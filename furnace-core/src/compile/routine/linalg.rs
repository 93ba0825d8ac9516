//! Small linear systems and factorisations, element by element.
//!
//! These are the textbook algorithms. A row swap becomes a choice between elements, so there are no branches.

use super::Writer;
use super::tensors::Item;
use crate::DType;
use crate::backend::routine::{Statement, Variable};
use crate::backend::{Cholesky, Elementwise as E, Op, Solve, Structure};
use crate::dispatch::Spec;

/// Above this size, the choices of a row swap cost more than a call to the backend's kernel.
const LARGEST: usize = 6;

type Rows = Vec<Vec<Variable>>;
/// Leaves the primitive to the backend's kernel.
type OnHost<'a> = &'a dyn Fn(&mut Writer) -> Option<Vec<Item>>;

impl Writer {
    /// Whether [`factorization`](Self::factorization) knows the primitive for these inputs: one matrix that is small enough.
    pub(super) fn has_factorization(op: &Op, inputs: &[Item]) -> bool {
        let is_one_matrix = || {
            inputs[0]
                .layout
                .shape()
                .last()
                .is_some_and(|&n| (1..=LARGEST).contains(&n) && n * n == inputs[0].layout.numel())
        };
        matches!(op, Op::Solve(_) | Op::Det(_) | Op::Cholesky(Cholesky { lenient: false })) && is_one_matrix()
    }

    pub(super) fn factorization(
        &mut self,
        op: &Op,
        inputs: &[Item],
        outputs: &[Spec],
        on_host: OnHost,
    ) -> Option<Vec<Item>> {
        let matrix = self.rows(&inputs[0])?;
        let results = match op {
            Op::Solve(solve) => {
                let sides = self.rows(&inputs[1])?;
                vec![self.solve(solve, matrix, sides).concat()]
            }
            Op::Cholesky(_) => vec![self.cholesky(&matrix).concat()],
            _ => self.determinant(matrix, on_host)?.into_iter().map(|result| vec![result]).collect(),
        };
        Some(
            outputs
                .iter()
                .zip(results)
                .map(|(spec, elements)| Item::new(spec.dtype, &spec.layout, &elements))
                .collect(),
        )
    }

    fn rows(&mut self, matrix: &Item) -> Option<Rows> {
        let columns = *matrix.layout.shape().last()?;
        Some(self.elements(matrix)?.chunks(columns).map(<[Variable]>::to_vec).collect())
    }

    fn compare_with(&mut self, function: E, value: Variable, number: f64) -> Variable {
        let number = self.builder.constant(number, self.builder.dtype(value));
        self.builder.apply(function, [number, value])
    }

    /// `target -= factor * source`.
    fn subtract_multiple(&mut self, target: &mut [Variable], factor: Variable, source: &[Variable]) {
        for (target, &source) in target.iter_mut().zip(source) {
            let product = self.builder.apply(E::Mul, [factor, source]);
            *target = self.builder.apply(E::Sub, [*target, product]);
        }
    }

    /// Gaussian elimination with partial pivoting. It leaves the first columns upper triangular, but for what is below the
    /// diagonal, and gives whether the number of swaps is odd.
    fn eliminate(&mut self, rows: &mut Rows) -> Variable {
        let mut is_odd = self.builder.constant(false, DType::Bool);
        for column in 0..rows.len() {
            let (pivot, below) = rows[column..].split_first_mut().expect("there is a row for each column");
            for row in below.iter_mut() {
                let sizes = [pivot[column], row[column]].map(|element| self.builder.apply(E::Abs, [element]));
                let swaps = self.builder.apply(E::Lt, sizes);
                is_odd = self.builder.apply(E::Xor, [is_odd, swaps]);
                for (upper, lower) in pivot[column..].iter_mut().zip(&mut row[column..]) {
                    let choices = [[swaps, *lower, *upper], [swaps, *upper, *lower]];
                    [*upper, *lower] = choices.map(|choice| self.builder.apply(E::Where, choice));
                }
            }
            // Under a pivot of 0 there are only zeros, which need no clearing.
            let is_zero = self.compare_with(E::Eq, pivot[column], 0.0);
            for row in below {
                let ratio = self.builder.apply(E::Div, [row[column], pivot[column]]);
                let factor = self.builder.apply(E::Where, [is_zero, row[column], ratio]);
                self.subtract_multiple(&mut row[column + 1..], factor, &pivot[column + 1..]);
            }
        }
        is_odd
    }

    fn solve(&mut self, solve: &Solve, mut matrix: Rows, mut sides: Rows) -> Rows {
        let n = matrix.len();
        let (is_upper, has_ones) = match solve.structure {
            Structure::Triangular { upper, unit } => (upper, unit),
            Structure::General => {
                matrix.iter_mut().zip(&mut sides).for_each(|(row, side)| row.append(side));
                self.eliminate(&mut matrix);
                sides = matrix.iter_mut().map(|row| row.split_off(n)).collect();
                (true, false)
            }
        };
        for step in 0..n {
            let (row, solved) = if is_upper { (n - 1 - step, n - step..n) } else { (step, 0..step) };
            for other in solved {
                let known = sides[other].clone();
                self.subtract_multiple(&mut sides[row], matrix[row][other], &known);
            }
            if has_ones {
                continue;
            }
            if solve.caller.is_some() {
                let is_regular = self.compare_with(E::Ne, matrix[row][row], 0.0);
                self.builder.push(Statement::Require(is_regular));
            }
            for element in &mut sides[row] {
                *element = self.builder.apply(E::Div, [*element, matrix[row][row]]);
            }
        }
        sides
    }

    fn cholesky(&mut self, matrix: &Rows) -> Rows {
        let zero = self.builder.constant(0, self.builder.dtype(matrix[0][0]));
        let mut lower = vec![vec![zero; matrix.len()]; matrix.len()];
        for row in 0..matrix.len() {
            for column in 0..=row {
                let mut rest = [matrix[row][column]];
                for (&ours, &theirs) in lower[row][..column].iter().zip(&lower[column]) {
                    self.subtract_multiple(&mut rest, ours, &[theirs]);
                }
                lower[row][column] = if column < row {
                    self.builder.apply(E::Div, [rest[0], lower[column][column]])
                } else {
                    let is_positive = self.compare_with(E::Lt, rest[0], 0.0);
                    self.builder.push(Statement::Require(is_positive));
                    self.builder.apply(E::Sqrt, rest)
                };
            }
        }
        lower
    }

    /// The determinant, its sign, and the logarithm of its size. The backend's kernel takes over if it is not a normal number.
    fn determinant(&mut self, mut matrix: Rows, on_host: OnHost) -> Option<Vec<Variable>> {
        let dtype = self.builder.dtype(matrix[0][0]);
        let is_odd = self.eliminate(&mut matrix);
        // In `f64`, and with each partial product checked, nothing is lost to underflow on the way.
        let mut product = self.builder.constant(1, DType::F64);
        let mut is_normal = self.builder.constant(true, DType::Bool);
        for (column, row) in matrix.iter().enumerate() {
            let pivot = self.builder.cast(row[column], DType::F64);
            product = self.builder.apply(E::Mul, [product, pivot]);
            let size = self.builder.apply(E::Abs, [product]);
            let is_large_enough = self.compare_with(E::Le, size, f64::MIN_POSITIVE);
            is_normal = self.builder.apply(E::And, [is_normal, is_large_enough]);
        }
        let size = self.builder.apply(E::Abs, [product]);
        let is_finite = self.compare_with(E::Ne, size, f64::INFINITY);
        let is_normal = self.builder.apply(E::And, [is_normal, is_finite]);

        let is_extreme = self.builder.apply(E::Not, [is_normal]);
        self.branch_on(is_extreme, |writer, is_extreme| {
            if is_extreme {
                let items = on_host(writer)?;
                return items.iter().map(|item| writer.element(item, 0)).collect();
            }
            let negated = writer.builder.apply(E::Neg, [product]);
            let det = writer.builder.apply(E::Where, [is_odd, negated, product]);
            let results = [det, writer.builder.apply(E::Sign, [det]), writer.builder.apply(E::Log, [size])];
            Some(results.map(|result| writer.builder.cast(result, dtype)).to_vec())
        })
    }
}
