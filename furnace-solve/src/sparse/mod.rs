//! Sparse Jacobians and Hessians, from one derivative for each colour instead of one for each column.

mod colouring;
mod probe;

use std::fmt;
use std::sync::Arc;

use furnace_core::internal::arguments;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::solvers::{Closure, directions};
use furnace_core::{DType, Device, Int, Ints, Point, Tensor, Tree, cat, grad, jvp, tree, vjp};

use self::colouring::{Colouring, Mode, Rows};
use self::probe::Probe;
use crate::unknowns::to_vector;

/// Where a Jacobian or a Hessian can be other than zero, and a colouring for that. It is cheap to clone.
///
/// Rows and columns count the elements of the trained tensors, as [`tree::to_vector`] orders them. Entries go row by row, with
/// ascending columns. Find it once, and use it at every point.
#[derive(Clone, PartialEq, Eq)]
pub struct Sparsity(Arc<Pattern>);

#[derive(Eq)]
struct Pattern {
    rows: Rows,
    colouring: Colouring,
    /// Whether it came from the user, and so may lack entries.
    is_given: bool,
}

/// Where a pattern came from does not make it another.
impl PartialEq for Pattern {
    fn eq(&self, other: &Pattern) -> bool {
        self.rows == other.rows && self.colouring == other.colouring
    }
}

impl Sparsity {
    /// Finds the pattern of a Jacobian from the function's program. Only the shapes of the point matter.
    ///
    /// No float's value is looked at, so the pattern holds at every point, for both sides of every choice, and whatever floats the
    /// function captures. It therefore takes a captured matrix to be dense. Captured integers, such as indices, must stay the same.
    #[track_caller]
    pub fn of_jacobian<T: Tree, O: Tree>(f: impl FnOnce(&T) -> O, at: &impl Point<T>) -> Sparsity {
        let rows = detect("Sparsity::of_jacobian", f, at);
        Sparsity(Arc::new(Pattern { colouring: Colouring::of_jacobian(&rows), rows, is_given: false }))
    }

    /// As [`of_jacobian`](Self::of_jacobian), for the Hessian of a function whose result has one element.
    #[track_caller]
    pub fn of_hessian<T: Tree>(f: impl FnOnce(&T) -> Tensor, at: &impl Point<T>) -> Sparsity {
        let rows = detect("Sparsity::of_hessian", |x: &T| grad(f, x), at);
        let rows = Rows::mirrored(rows.width, rows.coordinates());
        Sparsity(Arc::new(Pattern { colouring: Colouring::of_hessian(&rows), rows, is_given: false }))
    }

    /// A pattern with entries at these rows and columns, which may come in any order and repeat.
    ///
    /// It must have every entry that is not zero. Each use checks that, at the cost of one more directional derivative.
    #[track_caller]
    pub fn new(shape: impl Ints, coordinates: impl IntoIterator<Item = (usize, usize)>) -> Sparsity {
        let shape = arguments::sizes("Sparsity::new", shape);
        ensure!(shape.len() == 2, Shape, "Sparsity::new", "needs the shape [rows, columns], but got {shape:?}");
        let rows = Rows::new([shape[0], shape[1]], coordinates);
        Sparsity(Arc::new(Pattern { colouring: Colouring::of_jacobian(&rows), rows, is_given: true }))
    }

    /// As [`new`](Self::new), for a Hessian. Each entry stands for its mirror image too, and the symmetry saves colours.
    #[track_caller]
    pub fn symmetric(size: impl Int, coordinates: impl IntoIterator<Item = (usize, usize)>) -> Sparsity {
        let size = arguments::at_least("Sparsity::symmetric", "size", 0, size);
        let rows = Rows::mirrored(size, coordinates);
        Sparsity(Arc::new(Pattern { colouring: Colouring::of_hessian(&rows), rows, is_given: true }))
    }

    /// The numbers of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        [self.0.rows.height(), self.0.rows.width]
    }

    /// The row and the column of each entry.
    pub fn coordinates(&self) -> impl Iterator<Item = (usize, usize)> {
        self.0.rows.coordinates()
    }

    /// Where each row's entries start, and then their number: the row pointers of the compressed sparse row format.
    pub fn row_starts(&self) -> &[usize] {
        &self.0.rows.starts
    }

    /// The column of each entry.
    pub fn columns(&self) -> &[usize] {
        &self.0.rows.columns
    }

    /// The number of colours, which is how many directional derivatives the matrix costs.
    pub fn colors(&self) -> usize {
        self.0.colouring.count
    }
}

impl fmt::Debug for Sparsity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([rows, columns], entries) = (self.shape(), self.columns().len());
        write!(f, "Sparsity({rows} by {columns}, {entries} entries, {} colours)", self.colors())
    }
}

#[track_caller]
fn detect<T: Tree, O: Tree>(name: &'static str, f: impl FnOnce(&T) -> O, at: &impl Point<T>) -> Rows {
    let like = arguments::point(at);
    let x = to_vector(name, "point", &like);
    let of_vector = |x: &Tensor| to_vector(name, "result", &f(&tree::from_vector(&like, x)));
    let rows = Closure::trace(name, &[&x, &x], |at| vec![jvp(of_vector, &at[0], &at[1]).1]).jacobian_pattern();
    let entries = rows.iter().enumerate().flat_map(|(row, columns)| columns.iter().map(move |&column| (row, column)));
    Rows::new([rows.len(), x.numel()], entries)
}

/// A matrix as the values at the entries of a pattern.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
#[must_use]
pub struct SparseMatrix {
    /// Where the entries are.
    #[tree(static)]
    pub sparsity: Sparsity,
    /// A vector with the value of each. It can be differentiated in turn.
    pub values: Tensor,
}

impl SparseMatrix {
    /// The row, the column and the value of each entry.
    #[track_caller]
    pub fn triplets(&self) -> Vec<(usize, usize, f64)> {
        let (shape, count) = (self.values.shape(), self.sparsity.columns().len());
        ensure!(shape == [count], Shape, "triplets", "the values have shape {shape:?}; pick those of one matrix");
        let entries = self.sparsity.coordinates().zip(self.values.to_vec());
        entries.map(|((row, column), value)| (row, column, value)).collect()
    }

    /// The matrix with its zeros.
    #[track_caller]
    pub fn to_dense(&self) -> Tensor {
        let [rows, columns] = self.sparsity.shape();
        let places = self.sparsity.coordinates().map(|(row, column)| row * columns + column);
        let batch = &self.values.shape()[..self.values.ndim().saturating_sub(1)];
        let zeros = self.values.like().zeros([batch, &[rows * columns]].concat());
        zeros.index_add(-1, &indices(self.values.device(), places), &self.values).unflatten(-1, [rows, columns])
    }
}

fn indices(device: Device, values: impl Iterator<Item = usize>) -> Tensor {
    device.with_dtype(DType::I64).tensor(values.map(|value| value as i64).collect::<Vec<_>>())
}

/// Computes the entries of the Jacobian, as one batch with a direction for each colour.
///
/// ```
/// use furnace::solve::{Sparsity, sparse_jacobian};
/// use furnace::{Tensor, tensor};
///
/// let (f, x) = (|x: &Tensor| x.i(1..) * x.i(..-1), tensor([1.0, 2.0, 3.0]));
/// let jacobian = sparse_jacobian(f, &x, &Sparsity::of_jacobian(f, &x));
/// assert_eq!(jacobian.triplets(), [(0, 0, 2.0), (0, 1, 1.0), (1, 1, 3.0), (1, 2, 2.0)]);
/// ```
///
/// # Panics
/// If the pattern has another shape than the Jacobian, lacks one of its entries, or is that of a Hessian.
#[track_caller]
pub fn sparse_jacobian<T: Tree, O: Tree>(
    f: impl FnOnce(&T) -> O,
    at: &impl Point<T>,
    sparsity: &Sparsity,
) -> SparseMatrix {
    const NAME: &str = "sparse_jacobian";
    let is_general = sparsity.0.colouring.mode != Mode::Symmetric;
    ensure!(is_general, Value, NAME, "the pattern is coloured for a Hessian; make it with `of_jacobian` or `new`");
    evaluate(NAME, f, at, sparsity)
}

/// Computes the entries of the Hessian, in both triangles, from one product with it for each colour.
#[track_caller]
pub fn sparse_hessian<T: Tree>(f: impl FnOnce(&T) -> Tensor, at: &impl Point<T>, sparsity: &Sparsity) -> SparseMatrix {
    evaluate("sparse_hessian", |x: &T| grad(f, x), at, sparsity)
}

#[track_caller]
fn evaluate<T: Tree, O: Tree>(
    name: &'static str,
    f: impl FnOnce(&T) -> O,
    at: &impl Point<T>,
    sparsity: &Sparsity,
) -> SparseMatrix {
    let like = arguments::point(at);
    let x = to_vector(name, "point", &like);
    let of_vector = |x: &Tensor| {
        let y = to_vector(name, "result", &f(&tree::from_vector(&like, x)));
        let (found, expected) = ([y.numel(), x.numel()], sparsity.shape());
        ensure!(found == expected, Shape, name, "the matrix has shape {found:?}, but the pattern {expected:?}");
        y
    };
    let Colouring { mode, count, colours, sources } = &sparsity.0.colouring;
    let all = indices(x.device(), 0..*count).unsqueeze(1);
    let mut seeds = indices(x.device(), colours.iter().copied()).eq(all).to(x.dtype());
    let probe = sparsity.0.is_given.then(|| Probe::new(colours.len(), &x));
    if let Some(probe) = &probe {
        seeds = cat([seeds, probe.direction.unsqueeze(0)], 0);
    }
    let sums = if *mode == Mode::Rows {
        let (_, pullback) = vjp(of_vector, &x);
        directions(name, seeds.size(0), |seed: &Tensor| pullback.call(seed), seeds)
    } else {
        let (found, expected) = (x.numel(), colours.len());
        ensure!(found == expected, Shape, name, "the point has {found} elements, but the pattern {expected} columns");
        directions(name, seeds.size(0), |seed: &Tensor| jvp(of_vector, &x, seed).1, seeds)
    };
    let values = sums.ravel().gather(0, &indices(x.device(), sources.iter().copied()));
    if let Some(probe) = probe {
        probe.check(name, &sparsity.0.rows, *mode, &values, &sums.i(-1));
    }
    SparseMatrix { sparsity: sparsity.clone(), values }
}
