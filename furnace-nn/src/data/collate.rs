//! Making a batch of examples, and taking one apart.

use std::fmt;
use std::sync::Arc;

use furnace_core::internal::arguments::options;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::{numbers, trees};
use furnace_core::{Error, ErrorKind, Generator, Result, Scalar, Tensor, Tree, cat, catch, stack};

use super::Dataset;
use super::fetch::{Fetched, get_each, own_generators};

/// Stacks the examples' tensors, path by path.
pub(super) fn stack_examples<T: Tree>(indices: &[usize], examples: Vec<T>) -> Result<T> {
    let problem = |text: fmt::Arguments| Err(Error::new(ErrorKind::Shape, "batch", text));
    let Some(first) = examples.first() else { return problem(format_args!("a batch needs at least one example")) };
    let mut columns: Vec<Vec<Tensor>> = trees::flatten(first).into_iter().map(|leaf| vec![leaf]).collect();
    if columns.iter().any(|column| numbers::is_number(&column[0])) {
        return problem(format_args!("an example holds a generator or an optimizer, which cannot be stacked"));
    }
    for (index, example) in indices.iter().zip(&examples).skip(1) {
        if !example.same_structure(first) {
            return problem(format_args!(
                "examples {} and {index} differ in more than their tensors; hold labels and other numbers in tensors",
                indices[0]
            ));
        }
        for (column, leaf) in columns.iter_mut().zip(trees::flatten(example)) {
            if leaf.shape() != column[0].shape() {
                return problem(format_args!(
                    "example {} has a tensor of shape {:?} where example {index} has {:?}; resize them in `map`, or pad them in `collate_fn`",
                    indices[0],
                    column[0].shape(),
                    leaf.shape()
                ));
            }
            column.push(leaf);
        }
    }
    let (mut batch, mut columns) = (first.mirror(), columns.into_iter());
    catch(|| trees::update(&mut batch, &mut |_, leaf| *leaf = stack(columns.next().unwrap_or_default(), 0)))?;
    Ok(batch)
}

/// Undoes [`stack_examples`].
pub(super) fn split_batch<T: Tree>(batch: &T, count: usize) -> Result<Vec<T>> {
    if let Some((path, tensor)) =
        batch.named_tensors().iter().find(|(_, tensor)| tensor.shape().first() != Some(&count))
    {
        let problem = format!(
            "the data set's batch of {count} has the shape {:?} at `{path}`, so it cannot be mapped example by example; \
             put the examples along dimension 0, or batch them in the loader's `collate_fn`",
            tensor.shape()
        );
        return Err(Error::new(ErrorKind::Shape, "map", problem));
    }
    Ok((0..count).map(|row| batch.map_tensors(|tensor| tensor.select(0, row))).collect())
}

/// A data set whose batches a function makes. See [`DataLoader::collate_fn`](super::DataLoader::collate_fn).
///
/// One example of it is a batch of one.
pub struct Collated<D, F> {
    pub(super) source: Arc<D>,
    pub(super) collate: F,
}

impl<D, F> Collated<D, F> {
    /// The data set of the examples.
    pub fn dataset(&self) -> &D {
        &self.source
    }
}

impl<D: fmt::Debug, F> fmt::Debug for Collated<D, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Collated").field(&self.source).finish()
    }
}

impl<D: Dataset, B: Tree + Send, F: Fn(Vec<D::Item>) -> B + Send + Sync> Dataset for Collated<D, F> {
    type Item = B;

    fn len(&self) -> usize {
        self.source.len()
    }

    fn get(&self, index: usize) -> Result<B> {
        self.batch(&[index])
    }

    fn batch(&self, indices: &[usize]) -> Result<B> {
        self.fetch(indices, &mut own_generators(indices.len()))?.into_batch(indices)
    }

    fn fetch(&self, indices: &[usize], generators: &mut [Generator]) -> Result<Fetched<B>> {
        Ok(Fetched::Batch((self.collate)(get_each(&self.source, indices, generators)?)))
    }
}

/// The end of a sequence at which [`pad_sequence_with`] pads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PaddingSide {
    /// After its last element.
    #[default]
    Right,
    /// Before its first element.
    Left,
}

options! {
    /// Options of [`pad_sequence_with`].
    PadSequenceOptions {
        /// Whether the result is `[batch, time, ..]`. The default is `false`.
        batch_first: bool = false, |batch_first: bool| batch_first;
        /// What the padding holds. The default is 0.
        padding_value: Scalar = Scalar::Int(0), |value: impl Into<Scalar>| value.into();
        /// Where the padding goes. The default is [`PaddingSide::Right`].
        padding_side: PaddingSide = PaddingSide::Right, |side: PaddingSide| side;
    }
}

/// Pads sequences `[length, ..]` with zeros to the longest one's length, and stacks them as `[time, batch, ..]`.
///
/// ```
/// use furnace::data::pad_sequence;
/// use furnace::tensor;
///
/// assert_eq!(pad_sequence([tensor([1, 2]), tensor([3])]), tensor([[1, 3], [2, 0]]));
/// ```
#[track_caller]
pub fn pad_sequence(sequences: impl IntoIterator<Item = impl AsRef<Tensor>>) -> Tensor {
    pad_sequence_with(sequences, PadSequenceOptions::new())
}

/// [`pad_sequence`] with options.
#[track_caller]
pub fn pad_sequence_with(
    sequences: impl IntoIterator<Item = impl AsRef<Tensor>>,
    options: PadSequenceOptions,
) -> Tensor {
    let name = "pad_sequence";
    let sequences: Vec<Tensor> = sequences.into_iter().map(|sequence| sequence.as_ref().clone()).collect();
    ensure!(!sequences.is_empty(), Value, name, "needs at least one sequence");
    let first = sequences[0].shape();
    for shape in sequences.iter().map(Tensor::shape) {
        ensure!(!shape.is_empty(), Shape, name, "a sequence has no dimensions; add one with `.unsqueeze(0)`");
        ensure!(
            shape[1..] == first[1..],
            Shape,
            name,
            "the sequences {first:?} and {shape:?} differ in more than their lengths; the length must be dimension 0"
        );
    }
    let longest = sequences.iter().map(|sequence| sequence.size(0)).max().unwrap_or(0);
    let mut padded = Vec::with_capacity(sequences.len());
    for sequence in &sequences {
        let padding =
            sequence.like().full([&[longest - sequence.size(0)], &first[1..]].concat(), options.padding_value);
        padded.push(match options.padding_side {
            PaddingSide::Right => cat([sequence, &padding], 0),
            PaddingSide::Left => cat([&padding, sequence], 0),
        });
    }
    stack(padded, if options.batch_first { 0 } else { 1 })
}
