//! Gradients that know where they are zero: that of a parameter which the loss did not use, and that of a sparse embedding.
//!
//! Either is a tensor like any other. Scaling, adding and converting keep what it knows (see `sparse_rules`), and every
//! other operation works on its [dense](Tensor::dense) form.

use std::sync::OnceLock;

use crate::backend::Gather;
use crate::dispatch::content::{Rows, Sparse};
use crate::dispatch::{Content, Spec, untraced, without_finished};
use crate::memory::Shared;
use crate::ops::runs::Runs;
use crate::primitives::index::Put;
use crate::{Tensor, cat, where_};

impl Rows {
    fn len(&self) -> usize {
        self.indices.numel()
    }

    fn is_plain(&self) -> bool {
        self.indices.is_plain() && self.values.is_plain()
    }

    /// The matrix of `shape` that has these rows. It is dense if a transformation tracks them.
    #[track_caller]
    pub(crate) fn into_matrix(self, shape: &[usize]) -> Tensor {
        let is_tracked = self.indices.tracked().is_some() || self.values.tracked().is_some();
        let matrix = Tensor::from_rows(shape, [self]);
        if is_tracked { matrix.to_dense() } else { matrix }
    }

    pub(crate) fn joined(pieces: &[Rows]) -> Rows {
        if let [only] = pieces {
            return only.clone();
        }
        Rows {
            indices: cat(pieces.iter().map(|piece| &piece.indices), 0),
            values: cat(pieces.iter().map(|piece| &piece.values), 0),
        }
    }
}

impl Tensor {
    /// The gradient of a table of `shape` from which the rows at `index` were picked, or `None` if it has to be dense.
    #[track_caller]
    pub(crate) fn gradient_of_rows(shape: &[usize], index: &Tensor, values: &Tensor) -> Option<Tensor> {
        let (index, values) = (without_finished(index), without_finished(values));
        let is_tracked = index.tracked().is_some() || values.tracked().is_some();
        if is_tracked || shape.len() != 2 || shape[1] == 0 {
            return None;
        }
        // A compiled function leaves out a look-up whose result it does not need, and with it the check of the indices.
        let indices = index.select(1, 0).within("embedding", 0, shape[0]);
        Some(Tensor::from_rows(shape, [Rows { indices, values: values.to_dense() }]))
    }

    /// The gradient of a parameter that the loss did not use: zeros that take no memory, and that optimizers pass by.
    #[track_caller]
    pub(crate) fn unused(spec: &Spec) -> Tensor {
        let zeros = spec.constant(0);
        let spec = zeros.spec().clone();
        let sparse = Sparse { pieces: Vec::new(), dense: OnceLock::from(zeros) };
        Tensor::from_parts(spec, Content::Sparse(Shared::new(sparse)))
    }

    /// The sum of these pieces of a matrix of `shape`. There must be one or more.
    #[track_caller]
    pub(crate) fn from_rows(shape: &[usize], given: impl IntoIterator<Item = Rows>) -> Tensor {
        // Each piece is kept longer than the next, so that a loop of look-ups leaves few, and copies each row few times.
        let mut pieces: Vec<Rows> = Vec::new();
        for mut piece in given {
            while let Some(earlier) = pieces.pop_if(|earlier| earlier.len() <= piece.len()) {
                piece = Rows::joined(&[earlier, piece]);
            }
            pieces.push(piece);
        }
        let spec = pieces[0].values.spec().with_shape(shape);
        Tensor::from_parts(spec, Content::Sparse(Shared::new(Sparse { pieces, dense: OnceLock::new() })))
    }

    /// The pieces of a sparse tensor.
    #[inline]
    pub(crate) fn pieces(&self) -> Option<&[Rows]> {
        self.sparse().map(|sparse| &sparse.pieces[..])
    }

    #[inline]
    fn sparse(&self) -> Option<&Sparse> {
        match &self.node()?.content {
            Content::Sparse(sparse) => Some(sparse),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_unused(&self) -> bool {
        self.pieces().is_some_and(<[Rows]>::is_empty)
    }

    /// The same values in a buffer, which a sparse or quantised tensor then keeps. Any other tensor is its own dense form.
    pub(crate) fn dense(&self) -> &Tensor {
        match self.sparse() {
            // What is kept may outlive the trace that is recording.
            Some(sparse) if sparse.pieces.iter().all(Rows::is_plain) => {
                sparse.dense.get_or_init(|| untraced(|| self.to_dense()))
            }
            Some(sparse) => sparse.dense.get_or_init(|| self.to_dense()),
            None => self.quantized().map_or(self, |quantized| quantized.dense()),
        }
    }

    /// As [`dense`](Self::dense), without keeping it, so that an operation may overwrite it.
    #[track_caller]
    pub(crate) fn to_dense(&self) -> Tensor {
        let Some(sparse) = self.sparse() else {
            return self.quantized().map_or_else(|| self.clone(), |quantized| quantized.to_dense());
        };
        if let Some(dense) = sparse.dense.get() {
            return dense.clone();
        }
        let Rows { indices, values } = Rows::joined(&sparse.pieces);
        let put = Put { scatter: Gather::new("embedding", 0).scatter(true), shape: self.shape().into() };
        put.in_place(&mut Tensor::number(0), &indices.unsqueeze(1).broadcast(values.shape()), &values)
    }
}

/// Whether this is the gradient of a parameter that the loss did not use.
#[inline]
pub fn is_unused(gradient: &Tensor) -> bool {
    gradient.is_unused()
}

/// Whether this is a gradient that has only some rows, or none.
#[inline]
pub fn is_sparse(gradient: &Tensor) -> bool {
    gradient.pieces().is_some()
}

/// The gradient of a parameter like this one that the loss did not use. An integer's is plain zeros, and a number stays as it is.
#[track_caller]
pub fn unused_like(parameter: &Tensor) -> Tensor {
    match parameter.node() {
        Some(node) if node.spec.dtype.is_floating_point() => Tensor::unused(&node.spec),
        Some(node) => node.spec.constant(0),
        None => parameter.clone(),
    }
}

/// The rows that a sparse gradient has. Their number does not depend on the values, so a row may be listed several times.
pub struct TouchedRows {
    runs: Runs,
    /// For each listed row, its whole gradient.
    pub gradient: Tensor,
}

impl TouchedRows {
    /// `None` for a dense gradient, and for that of an unused parameter.
    #[inline]
    #[track_caller]
    pub fn of(gradient: &Tensor) -> Option<TouchedRows> {
        let pieces = gradient.pieces().filter(|pieces| !pieces.is_empty())?;
        Some(TouchedRows::new(Rows::joined(pieces)))
    }

    #[track_caller]
    fn new(Rows { indices, values }: Rows) -> TouchedRows {
        let runs = Runs::new("embedding", 0, &indices.unsqueeze(1));
        let gradient = runs.spread(&runs.sums(&values));
        TouchedRows { runs, gradient }
    }

    /// These rows of a matrix with the gradient's shape.
    #[track_caller]
    pub fn pick(&self, table: &Tensor) -> Tensor {
        self.runs.pick(table)
    }

    /// Undoes [`pick`](Self::pick), in place.
    #[track_caller]
    pub fn put_back(&self, table: &mut Tensor, rows: &Tensor) {
        self.runs.put_back(table, rows);
    }
}

/// A tensor with each element of the gradient that may not be 0, and perhaps more zeros. It has the same norms.
#[track_caller]
pub fn stored_values(gradient: &Tensor) -> Tensor {
    match TouchedRows::of(gradient) {
        Some(rows) => where_(rows.runs.is_last(), rows.gradient, 0),
        None if gradient.is_unused() => gradient.like().zeros([gradient.numel().min(1)]),
        None => gradient.clone(),
    }
}

/// Applies an elementwise function that takes 0 to 0, and leaves a sparse gradient sparse.
#[track_caller]
pub fn map_stored_values(gradient: &Tensor, f: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    match TouchedRows::of(gradient) {
        Some(rows) => {
            let values = where_(rows.runs.is_last(), f(&rows.gradient), 0);
            Tensor::from_rows(gradient.shape(), [Rows { indices: rows.runs.sorted().squeeze(1), values }])
        }
        None if gradient.is_unused() => gradient.clone(),
        None => f(gradient),
    }
}
