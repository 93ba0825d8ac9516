//! A table of a model's tensors.

use std::fmt;

use furnace_core::Tree;
use furnace_core::internal::numbers::as_number;
use furnace_core::internal::trees::inspect_whole;

/// The tensors of a model, which print as a table. [`summary`] makes it.
#[derive(Clone, Debug)]
pub struct Summary {
    rows: Vec<[String; 5]>,
    trained: usize,
    frozen: usize,
    bytes: usize,
}

/// Lists a model's tensors, with their shapes and whether they are trained.
///
/// ```
/// use furnace::prelude::*;
///
/// let mut layer = nn::Linear::new(4, 2);
/// layer.freeze("bias");
/// let table = "\
/// path    shape   dtype  elements  role
/// weight  [2, 4]  f32           8  trained
/// bias    [2]     f32           2  frozen
/// 10 parameters, 8 of them trained; 40 bytes";
/// assert_eq!(nn::summary(&layer).to_string(), table);
/// ```
pub fn summary(model: &impl Tree) -> Summary {
    let header = ["path", "shape", "dtype", "elements", "role"].map(str::to_owned);
    let mut summary = Summary { rows: vec![header], trained: 0, frozen: 0, bytes: 0 };
    inspect_whole(model, true, &mut |leaf, tensor| {
        if as_number(tensor).is_some() {
            return;
        }
        let role = if leaf.is_buffer() {
            "buffer"
        } else if leaf.is_trained() {
            summary.trained += tensor.numel();
            "trained"
        } else {
            summary.frozen += tensor.numel();
            "frozen"
        };
        summary.bytes += tensor.numel() * tensor.dtype().size();
        let (shape, dtype) = (format!("{:?}", tensor.shape()), tensor.dtype().to_string());
        summary.rows.push([leaf.path().into(), shape, dtype, tensor.numel().to_string(), role.into()]);
    });
    summary
}

impl Summary {
    /// The number of elements outside buffers.
    pub fn parameter_count(&self) -> usize {
        self.trained + self.frozen
    }

    /// The number of elements that an optimizer updates.
    pub fn trained_parameter_count(&self) -> usize {
        self.trained
    }

    /// The size of all the tensors, buffers included.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let [paths, shapes, dtypes, counts] = [0, 1, 2, 3].map(width);
        for [path, shape, dtype, count, role] in &self.rows {
            writeln!(f, "{path:paths$}  {shape:shapes$}  {dtype:dtypes$}  {count:>counts$}  {role}")?;
        }
        write!(f, "{} parameters, {} of them trained; {} bytes", self.parameter_count(), self.trained, self.bytes)
    }
}
