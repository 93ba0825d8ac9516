//! The trait of data sets, and the data sets that are made from others.

use std::fmt;
use std::sync::Arc;

use furnace_core::internal::errors::ensure;
use furnace_core::{Error, ErrorKind, Generator, Result, Tree};
use furnace_device::cpu;

use super::fetch::{self, Fetched};

/// A numbered collection of examples.
///
/// ```
/// use furnace::data::Dataset;
/// use furnace::{Result, Tensor, tensor};
///
/// struct Squares;
///
/// impl Dataset for Squares {
///     type Item = (Tensor, Tensor);
///
///     fn len(&self) -> usize {
///         100
///     }
///
///     fn get(&self, index: usize) -> Result<Self::Item> {
///         Ok((tensor(index as f32), tensor(index as f32).square()))
///     }
/// }
///
/// assert_eq!(Squares.batch(&[2, 5]).unwrap().1, tensor([4.0f32, 25.0]));
/// ```
pub trait Dataset: Send + Sync {
    /// One example. A batch has the same type, with one more dimension in front of each tensor.
    type Item: Tree + Send;

    /// The number of examples.
    fn len(&self) -> usize;

    /// Whether there are no examples.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Gives one example.
    fn get(&self, index: usize) -> Result<Self::Item>;

    /// Gives several examples as a batch. By default it stacks what [`get`](Self::get) gives; override it to pad examples,
    /// or to fetch them together.
    fn batch(&self, indices: &[usize]) -> Result<Self::Item> {
        fetch::stack_each(self, indices)
    }

    /// Gives the examples of a batch. What is done to each draws from its own generator.
    #[doc(hidden)]
    fn fetch(&self, indices: &[usize], generators: &mut [Generator]) -> Result<Fetched<Self::Item>> {
        fetch::fetch(self, indices, generators)
    }

    /// Gives the examples at `indices`, in that order.
    ///
    /// # Panics
    /// If an index is out of range.
    #[track_caller]
    fn subset(self, indices: impl IntoIterator<Item = usize>) -> Subset<Self>
    where
        Self: Sized,
    {
        let (indices, len): (Arc<[usize]>, _) = (indices.into_iter().collect(), self.len());
        if let Err(error) = check_indices("subset", &indices, len) {
            error.raise();
        }
        Subset { whole: Arc::new(self), indices }
    }

    /// Deals every example at random into one of `N` parts, which get the given fractions of them.
    ///
    /// # Panics
    /// If the fractions are negative or do not add up to 1.
    #[track_caller]
    fn random_split<const N: usize>(self, fractions: [f64; N], seed: u64) -> [Subset<Self>; N]
    where
        Self: Sized,
    {
        let valid = fractions.iter().all(|&part| part >= 0.0) && (fractions.iter().sum::<f64>() - 1.0).abs() < 1e-6;
        ensure!(valid, Value, "random_split", "the fractions {fractions:?} must be at least 0 and add up to 1");
        let order = permutation(self.len(), Generator::new(seed));
        let (whole, len) = (Arc::new(self), order.len());
        let boundary = |part: usize| {
            let share: f64 = fractions[..part].iter().sum();
            if part == N { len } else { len.min((share * len as f64).round() as usize) }
        };
        std::array::from_fn(|part| Subset {
            whole: whole.clone(),
            indices: order[boundary(part)..boundary(part + 1)].into(),
        })
    }

    /// Applies `f` to each example as it is fetched. Under a [`DataLoader`](super::DataLoader), what `f` draws at random
    /// depends only on the loader's seed, the epoch and the example's place in that.
    ///
    /// The results are stacked. If this data set has a `batch` of its own, `f` gets the rows of what that gives, padding and all.
    fn map<T: Tree + Send, F: Fn(Self::Item) -> T + Send + Sync>(self, f: F) -> Mapped<Self, F>
    where
        Self: Sized,
    {
        Mapped { source: self, f }
    }
}

macro_rules! forward_dataset {
    ($($pointer:ty),*) => {$(
        impl<D: Dataset + ?Sized> Dataset for $pointer {
            type Item = D::Item;

            fn len(&self) -> usize {
                D::len(self)
            }

            fn get(&self, index: usize) -> Result<D::Item> {
                D::get(self, index)
            }

            fn batch(&self, indices: &[usize]) -> Result<D::Item> {
                D::batch(self, indices)
            }

            fn fetch(&self, indices: &[usize], generators: &mut [Generator]) -> Result<Fetched<D::Item>> {
                D::fetch(self, indices, generators)
            }
        }
    )*};
}
forward_dataset!(&D, Box<D>, Arc<D>);

pub(super) fn permutation(len: usize, mut generator: Generator) -> Vec<usize> {
    generator.scope(|| cpu().randperm(len)).to_vec::<i64>().into_iter().map(|index| index as usize).collect()
}

pub(super) fn check_indices(operation: &str, indices: &[usize], len: usize) -> Result<()> {
    let Some(index) = indices.iter().find(|&&index| index >= len) else { return Ok(()) };
    Err(Error::new(ErrorKind::Index, operation, format_args!("there is no example {index} in a data set of {len}")))
}

/// Some of the examples of another data set. See [`Dataset::subset`] and [`Dataset::random_split`].
#[derive(Debug)]
#[must_use]
pub struct Subset<D> {
    whole: Arc<D>,
    indices: Arc<[usize]>,
}

impl<D> Subset<D> {
    /// The data set that this is a part of.
    pub fn dataset(&self) -> &D {
        &self.whole
    }

    /// Each example's index in the whole data set.
    pub fn indices(&self) -> &[usize] {
        &self.indices
    }

    fn in_whole(&self, indices: &[usize]) -> Result<Vec<usize>> {
        check_indices("batch", indices, self.indices.len())?;
        Ok(indices.iter().map(|&index| self.indices[index]).collect())
    }
}

impl<D> Clone for Subset<D> {
    fn clone(&self) -> Self {
        Subset { whole: self.whole.clone(), indices: self.indices.clone() }
    }
}

impl<D: Dataset> Dataset for Subset<D> {
    type Item = D::Item;

    fn len(&self) -> usize {
        self.indices.len()
    }

    fn get(&self, index: usize) -> Result<D::Item> {
        check_indices("get", &[index], self.len())?;
        self.whole.get(self.indices[index])
    }

    fn batch(&self, indices: &[usize]) -> Result<D::Item> {
        self.whole.batch(&self.in_whole(indices)?)
    }

    fn fetch(&self, indices: &[usize], generators: &mut [Generator]) -> Result<Fetched<D::Item>> {
        self.whole.fetch(&self.in_whole(indices)?, generators)
    }
}

/// A data set with a function applied to each example. See [`Dataset::map`].
#[derive(Clone)]
#[must_use]
pub struct Mapped<D, F> {
    source: D,
    f: F,
}

impl<D: fmt::Debug, F> fmt::Debug for Mapped<D, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mapped").field(&self.source).finish()
    }
}

impl<D: Dataset, T: Tree + Send, F: Fn(D::Item) -> T + Send + Sync> Dataset for Mapped<D, F> {
    type Item = T;

    fn len(&self) -> usize {
        self.source.len()
    }

    fn get(&self, index: usize) -> Result<T> {
        self.source.get(index).map(&self.f)
    }

    fn batch(&self, indices: &[usize]) -> Result<T> {
        self.fetch(indices, &mut fetch::own_generators(indices.len()))?.into_batch(indices)
    }

    fn fetch(&self, indices: &[usize], generators: &mut [Generator]) -> Result<Fetched<T>> {
        let examples = self.source.fetch(indices, generators)?.into_examples(indices.len())?;
        let mapped =
            examples.into_iter().zip(generators).map(|(example, generator)| generator.scope(|| (self.f)(example)));
        Ok(Fetched::Examples(mapped.collect()))
    }
}
