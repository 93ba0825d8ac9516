//! Fetching the examples of one batch, each with random draws of its own.
//!
//! `map` must use a data set's own `batch` if it has one, since that may pad the examples or read them together. If it has
//! none, `map` must not stack them first, since it may be what gives them one size. Rust cannot tell whether a method is
//! overridden, so [`fetch`] calls `batch`, and the default one declines when it sees that it is being asked.

use std::any::type_name;
use std::cell::Cell;

use furnace_core::{Generator, Result, Tree};

use super::Dataset;
use super::collate::{split_batch, stack_examples};

/// The examples of one batch, in the form in which the data set had them.
pub enum Fetched<T> {
    Examples(Vec<T>),
    Batch(T),
}

impl<T: Tree> Fetched<T> {
    pub(super) fn into_batch(self, indices: &[usize]) -> Result<T> {
        match self {
            Fetched::Examples(examples) => stack_examples(indices, examples),
            Fetched::Batch(batch) => Ok(batch),
        }
    }

    pub(super) fn into_examples(self, count: usize) -> Result<Vec<T>> {
        match self {
            Fetched::Examples(examples) => Ok(examples),
            Fetched::Batch(batch) => split_batch(&batch, count),
        }
    }
}

/// A data set's address and type. One that wraps another may have the same address.
type Identity = (usize, &'static str);

fn identity<D: ?Sized>(dataset: &D) -> Identity {
    (std::ptr::from_ref(dataset).addr(), type_name::<D>())
}

thread_local! {
    /// The data set whose `batch` [`fetch`] is calling. The default `batch` takes it.
    static ASKED: Cell<Option<Identity>> = const { Cell::new(None) };
}

/// Puts the outer question back, after a panic too.
struct Question(Option<Identity>);

impl Drop for Question {
    fn drop(&mut self) {
        ASKED.set(self.0);
    }
}

pub(super) fn fetch<D: Dataset + ?Sized>(
    dataset: &D,
    indices: &[usize],
    generators: &mut [Generator],
) -> Result<Fetched<D::Item>> {
    let question = Question(ASKED.replace(Some(identity(dataset))));
    let batch = dataset.batch(indices);
    let has_declined = ASKED.get().is_none();
    drop(question);
    if has_declined { get_each(dataset, indices, generators).map(Fetched::Examples) } else { batch.map(Fetched::Batch) }
}

/// The default `batch`.
pub(super) fn stack_each<D: Dataset + ?Sized>(dataset: &D, indices: &[usize]) -> Result<D::Item> {
    if ASKED.get() == Some(identity(dataset)) {
        ASKED.set(None);
        // A batch of nothing is an error, which `fetch` does not look at.
        return stack_examples(&[], Vec::new());
    }
    stack_examples(indices, indices.iter().map(|&index| dataset.get(index)).collect::<Result<_>>()?)
}

pub(super) fn get_each<D: Dataset + ?Sized>(
    dataset: &D,
    indices: &[usize],
    generators: &mut [Generator],
) -> Result<Vec<D::Item>> {
    indices.iter().zip(generators).map(|(&index, generator)| generator.scope(|| dataset.get(index))).collect()
}

/// The generators for a batch that no loader has asked for.
pub(super) fn own_generators(count: usize) -> Vec<Generator> {
    (0..count).map(|_| Generator::split()).collect()
}
