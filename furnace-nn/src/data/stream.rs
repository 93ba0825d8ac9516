//! Examples that can only be read in order.

use std::fmt;
use std::sync::Arc;

use furnace_core::Result;

/// An example that has been read, and makes itself when it is called. Until then it costs no work of `map`'s.
pub(super) type Pending<T> = Arc<dyn Fn() -> Result<T> + Send + Sync>;
pub(super) type Reader<T> = Box<dyn Iterator<Item = Pending<T>> + Send>;

/// Examples that are read in order, such as the lines of a file that is too large for memory. There may be no end to them.
///
/// A [`StreamLoader`](super::StreamLoader) shuffles and batches them.
pub struct IterableDataset<T> {
    open: Arc<dyn Fn(usize) -> Result<Reader<T>> + Send + Sync>,
}

impl<T: 'static> IterableDataset<T> {
    /// Makes a data set from a function that starts reading, given the number of the epoch.
    ///
    /// For one epoch it must always give the same examples, or a run could not be resumed.
    pub fn new<I>(open: impl Fn(usize) -> Result<I> + Send + Sync + 'static) -> IterableDataset<T>
    where
        I: IntoIterator<Item = Result<T>, IntoIter: Send + 'static>,
        T: Clone + Send + Sync,
    {
        let pending = |example: Result<T>| -> Pending<T> { Arc::new(move || example.clone()) };
        IterableDataset { open: Arc::new(move |epoch| Ok(Box::new(open(epoch)?.into_iter().map(pending)))) }
    }

    /// Applies `f` to each example as its batch is made, so after shuffling, and on the loader's threads. What `f` draws at
    /// random depends only on the loader's seed and the example's place in the epoch.
    #[must_use]
    pub fn map<U: 'static>(self, f: impl Fn(T) -> U + Send + Sync + 'static) -> IterableDataset<U> {
        let f = Arc::new(f);
        let open = move |epoch| -> Result<Reader<U>> {
            let f = f.clone();
            let mapped = move |example: Pending<T>| -> Pending<U> {
                let f = f.clone();
                Arc::new(move || example().map(&*f))
            };
            Ok(Box::new(self.open(epoch)?.map(mapped)))
        };
        IterableDataset { open: Arc::new(open) }
    }

    pub(super) fn open(&self, epoch: usize) -> Result<Reader<T>> {
        (self.open)(epoch)
    }
}

impl<T> Clone for IterableDataset<T> {
    fn clone(&self) -> Self {
        IterableDataset { open: self.open.clone() }
    }
}

impl<T> fmt::Debug for IterableDataset<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IterableDataset").finish_non_exhaustive()
    }
}
