//! Dealing a data set out in batches.

use std::iter::FusedIterator;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};
use std::{fmt, panic};

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{Error, ErrorKind, Generator, Int, Result, Tree};

use super::batching::{Draws, Shard, mix};
use super::collate::Collated;
use super::dataset::{Dataset, check_indices, permutation};
use super::position::{Order, Position};
use super::sampler::Sampler;

const BOTH_ORDERS: &str = "a sampler decides the order, so leave out `shuffle`";

#[derive(Clone, Copy, Debug)]
struct Settings {
    batch_size: usize,
    shuffle: Option<u64>,
    drop_last: bool,
    threads: usize,
    shard: Shard,
}

/// Everything that decides one epoch's batches, so that any thread makes the same ones.
struct Epoch<D> {
    dataset: Arc<D>,
    /// Its length is a multiple of the number of ranks, as the batch size is.
    order: Vec<usize>,
    batch_size: usize,
    draws: Draws,
    /// See [`Order::fingerprint`].
    fingerprint: u64,
}

impl<D: Dataset> Epoch<D> {
    fn batch(&self, number: usize) -> Result<D::Item> {
        let start = number * self.batch_size;
        let places = self.draws.shard.part_of(start..start + self.batch_size.min(self.order.len() - start));
        let indices = &self.order[places.clone()];
        check_indices("DataLoader", indices, self.dataset.len())?;
        self.draws.make_batch(number, places, |generators| self.dataset.fetch(indices, generators)?.into_batch(indices))
    }
}

/// A thread that makes every `n`th batch ahead of time.
struct Worker<T> {
    batches: Receiver<Result<T>>,
    thread: JoinHandle<()>,
}

/// Gives a data set in batches, epoch after epoch.
///
/// Each `for batch in &mut loader` gives the rest of the present epoch. The batches depend only on the seed and the
/// [`Position`], however many threads make them, and the loader leaves the thread's random generator alone.
///
/// ```
/// use furnace::data::{DataLoader, TensorDataset};
///
/// let make = || DataLoader::new(TensorDataset::new(furnace::arange(0, 10, 1)), 2).shuffle(7);
/// let (mut first, mut resumed) = (make(), make());
/// first.next_batch();
/// resumed.seek(&first.position());
/// assert_eq!(resumed.next_batch().unwrap()?, first.next_batch().unwrap()?);
/// # furnace::Result::<()>::Ok(())
/// ```
pub struct DataLoader<D: Dataset> {
    dataset: Arc<D>,
    sampler: Option<Arc<dyn Sampler>>,
    settings: Settings,
    epoch: usize,
    batch: usize,
    /// Made when the first batch is asked for, as the workers are.
    running: Option<Arc<Epoch<D>>>,
    /// The first has the next batch.
    workers: Vec<Worker<D::Item>>,
}

impl<D: Dataset> DataLoader<D> {
    /// Makes a loader that gives the examples in order. The last batch of an epoch may be smaller.
    ///
    /// # Panics
    /// If `batch_size` is less than 1.
    #[track_caller]
    pub fn new(dataset: D, batch_size: impl Int) -> Self {
        let batch_size = at_least("DataLoader", "batch size", 1, batch_size);
        let settings = Settings { batch_size, shuffle: None, drop_last: false, threads: 0, shard: Shard::WHOLE };
        let dataset = Arc::new(dataset);
        DataLoader { dataset, sampler: None, settings, epoch: 0, batch: 0, running: None, workers: Vec::new() }
    }

    /// Gives each epoch a random order of its own, which the seed decides.
    ///
    /// # Panics
    /// If the loader has a sampler.
    #[must_use]
    #[track_caller]
    pub fn shuffle(self, seed: u64) -> Self {
        ensure!(self.sampler.is_none(), Value, "shuffle", "{BOTH_ORDERS}");
        self.with(|settings| settings.shuffle = Some(seed))
    }

    /// Lets a sampler choose the examples of each epoch. The seed decides what it draws.
    ///
    /// # Panics
    /// If the loader shuffles.
    #[must_use]
    #[track_caller]
    pub fn sampler(mut self, sampler: impl Sampler + 'static, seed: u64) -> Self {
        ensure!(self.settings.shuffle.is_none() || self.sampler.is_some(), Value, "sampler", "{BOTH_ORDERS}");
        self.sampler = Some(Arc::new(sampler));
        self.with(|settings| settings.shuffle = Some(seed))
    }

    /// Makes each batch with `collate`, from what the data set's `get` gives, instead of stacking that. A batch may be any tree.
    ///
    /// ```
    /// use furnace::data::{DataLoader, Dataset, TensorDataset, pad_sequence};
    /// use furnace::prelude::*;
    ///
    /// let sentences = TensorDataset::new(tensor([1, 3, 2])).map(|length| ones([length.item_as::<i64>()]));
    /// let mut loader = DataLoader::new(sentences, 3).collate_fn(|sentences| {
    ///     let lengths: Vec<i64> = sentences.iter().map(|sentence| sentence.size(0) as i64).collect();
    ///     (pad_sequence(sentences), tensor(lengths))
    /// });
    /// let (padded, lengths) = loader.next_batch().unwrap()?;
    /// assert_eq!((padded.shape(), lengths), (&[3, 3][..], tensor([1, 3, 2])));
    /// # furnace::Result::<()>::Ok(())
    /// ```
    #[must_use]
    pub fn collate_fn<B, F>(self, collate: F) -> DataLoader<Collated<D, F>>
    where
        B: Tree + Send,
        F: Fn(Vec<D::Item>) -> B + Send + Sync,
    {
        let DataLoader { settings, epoch, batch, .. } = self;
        let (dataset, sampler) = (Arc::new(Collated { source: self.dataset.clone(), collate }), self.sampler.clone());
        DataLoader { dataset, sampler, settings, epoch, batch, running: None, workers: Vec::new() }
    }

    /// Sets whether to leave out a last batch that is smaller than the others. The default is `false`.
    #[must_use]
    pub fn drop_last(self, drop_last: bool) -> Self {
        self.with(|settings| settings.drop_last = drop_last)
    }

    /// Has this many threads make batches ahead of time, two each. With 0, the default, each is made when it is asked for.
    #[must_use]
    #[track_caller]
    pub fn num_workers(self, threads: impl Int) -> Self {
        let threads = at_least("num_workers", "number of threads", 0, threads);
        self.with(|settings| settings.threads = threads)
    }

    /// Gives only part `rank` of `ranks` equal parts of each batch, for one of several processes with the same seed.
    ///
    /// The batch size stays that of the whole, so a [`Position`] means the same with any number of ranks. A last batch that
    /// does not divide is filled up with the epoch's first examples.
    ///
    /// # Panics
    /// If `rank` is not below `ranks`, or the batch size is not a multiple of `ranks`.
    #[must_use]
    #[track_caller]
    pub fn shard(self, rank: impl Int, ranks: impl Int) -> Self {
        let shard = Shard::new(rank, ranks, self.settings.batch_size);
        self.with(|settings| settings.shard = shard)
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        self.stop();
        change(&mut self.settings);
        self
    }

    /// The data set.
    pub fn dataset(&self) -> &D {
        &self.dataset
    }

    /// The number of examples in an epoch.
    fn examples(&self) -> usize {
        self.sampler.as_ref().map_or_else(|| self.dataset.len(), |sampler| sampler.num_samples())
    }

    /// The indices of an epoch's examples.
    #[track_caller]
    fn indices(&self, epoch: usize) -> Vec<usize> {
        let (len, Settings { batch_size, shuffle, shard, .. }) = (self.examples(), self.settings);
        let mut generator = Generator::new(Draws::of_epoch(shuffle, epoch, shard).key);
        let Some(sampler) = &self.sampler else {
            return if shuffle.is_some() { permutation(len, generator) } else { (0..len).collect() };
        };
        let indices = generator.scope(|| sampler.indices(epoch, batch_size));
        let given = indices.len();
        ensure!(given == len, Value, "DataLoader", "the sampler gave {given} indices, but its `num_samples` is {len}");
        indices
    }

    fn fingerprint(&self, indices: impl FnOnce() -> Vec<usize>) -> u64 {
        if self.sampler.is_some() { indices().into_iter().fold(1, mix) } else { 0 }
    }

    /// The number of batches in a whole epoch.
    pub fn batches_per_epoch(&self) -> usize {
        let (len, Settings { batch_size, drop_last, .. }) = (self.examples(), self.settings);
        if drop_last { len / batch_size } else { len.div_ceil(batch_size) }
    }

    /// The number of finished epochs.
    pub fn epoch(&self) -> usize {
        self.epoch
    }

    /// The position of the next batch. Batches that were prefetched but not yet given do not count.
    pub fn position(&self) -> Position {
        Position::new(self.epoch, self.batch).in_order(self.order(self.epoch))
    }

    fn order(&self, epoch: usize) -> Order {
        let Settings { batch_size, shuffle, .. } = self.settings;
        let fingerprint = match self.running.as_ref().filter(|_| epoch == self.epoch) {
            Some(running) => running.fingerprint,
            None => self.fingerprint(|| self.indices(epoch)),
        };
        Order { examples: self.examples(), batch_size, shuffle, fingerprint, batches: self.batches_per_epoch() }
    }

    /// Goes to a position. With the same data set, batch size and seed, the batches from there on are those that the loader
    /// that was there would have given.
    ///
    /// # Panics
    /// If the position is in the middle of an epoch of a loader with another batch size, seed, sampler or number of examples.
    #[track_caller]
    pub fn seek(&mut self, position: &Position) {
        let batch = position.batch_in(|| self.order(position.epoch()));
        self.stop();
        (self.epoch, self.batch) = (position.epoch(), batch);
    }

    fn remaining(&self) -> usize {
        self.batches_per_epoch().saturating_sub(self.batch)
    }

    fn start_next_epoch(&mut self) {
        self.seek(&Position::new(self.epoch + 1, 0));
    }

    fn stop(&mut self) {
        self.running = None;
        // A worker ends when it finds that nobody listens. Batches that nobody asked for may fail unnoticed.
        let threads: Vec<_> = self.workers.drain(..).map(|worker| worker.thread).collect();
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl<D: Dataset + 'static> DataLoader<D> {
    /// Gives the rest of the present epoch, as `for batch in &mut loader` does.
    pub fn batches(&mut self) -> Batches<'_, D> {
        Batches(Held::Borrowed(self))
    }

    /// Gives the next batch, or `None` at the end of an epoch, whereupon the next one starts. Unlike a `for` loop, it leaves
    /// the loader free to tell its [`position`](Self::position) between batches. After an error it goes on with the next batch.
    pub fn next_batch(&mut self) -> Option<Result<D::Item>> {
        if self.remaining() == 0 {
            self.start_next_epoch();
            return None;
        }
        let epoch = self.running.clone().unwrap_or_else(|| self.start());
        self.batch += 1;
        Some(if self.workers.is_empty() { epoch.batch(self.batch - 1) } else { self.receive() })
    }

    fn start(&mut self) -> Arc<Epoch<D>> {
        let Settings { batch_size, shuffle, threads, shard, .. } = self.settings;
        let mut order = self.indices(self.epoch);
        let (len, fingerprint) = (order.len(), self.fingerprint(|| order.clone()));
        (len..len.next_multiple_of(shard.ranks)).for_each(|position| order.push(order[position - len]));
        let draws = Draws::of_epoch(shuffle, self.epoch, shard);
        let epoch = Arc::new(Epoch { dataset: self.dataset.clone(), order, batch_size, draws, fingerprint });
        let remaining = self.batch..self.batches_per_epoch();
        for first in remaining.clone().take(threads) {
            let (epoch, (sender, batches)) = (epoch.clone(), sync_channel(1));
            let numbers = (first..remaining.end).step_by(threads);
            let work = move || drop(numbers.map(|number| epoch.batch(number)).try_for_each(|batch| sender.send(batch)));
            // If the system has no more threads, each batch is made when it is asked for.
            let Ok(thread) = thread::Builder::new().spawn(work) else {
                self.stop();
                break;
            };
            self.workers.push(Worker { batches, thread });
        }
        self.running.insert(epoch).clone()
    }

    fn receive(&mut self) -> Result<D::Item> {
        if let Ok(batch) = self.workers[0].batches.recv() {
            self.workers.rotate_left(1);
            return batch;
        }
        // The data set panicked on that thread, so do here what it would have done without prefetching.
        let ended = self.workers.remove(0).thread.join();
        self.stop();
        ended.unwrap_or_else(|payload| panic::resume_unwind(payload));
        Err(Error::new(ErrorKind::Value, "DataLoader", "the data set's length changed during an epoch"))
    }
}

/// The rest of one epoch of a [`DataLoader`]. If it has given every batch when it is dropped, the next epoch starts.
#[derive(Debug)]
#[must_use]
pub struct Batches<'a, D: Dataset>(Held<'a, D>);

#[derive(Debug)]
enum Held<'a, D: Dataset> {
    Borrowed(&'a mut DataLoader<D>),
    Owned(DataLoader<D>),
}

impl<D: Dataset + 'static> Iterator for Batches<'_, D> {
    type Item = Result<D::Item>;

    fn next(&mut self) -> Option<Self::Item> {
        let loader = match &mut self.0 {
            Held::Borrowed(loader) => loader,
            Held::Owned(loader) => loader,
        };
        if loader.remaining() == 0 { None } else { loader.next_batch() }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let remaining = match &self.0 {
            Held::Borrowed(loader) => loader.remaining(),
            Held::Owned(loader) => loader.remaining(),
        };
        (remaining, Some(remaining))
    }
}

impl<D: Dataset + 'static> ExactSizeIterator for Batches<'_, D> {}

impl<D: Dataset + 'static> FusedIterator for Batches<'_, D> {}

/// Not `next`, because `zip` and `take` stop without asking for the `None`.
impl<D: Dataset> Drop for Batches<'_, D> {
    fn drop(&mut self) {
        if let Held::Borrowed(loader) = &mut self.0
            && loader.remaining() == 0
        {
            loader.start_next_epoch();
        }
    }
}

impl<'a, D: Dataset + 'static> IntoIterator for &'a mut DataLoader<D> {
    type Item = Result<D::Item>;
    type IntoIter = Batches<'a, D>;

    fn into_iter(self) -> Batches<'a, D> {
        self.batches()
    }
}

impl<D: Dataset + 'static> IntoIterator for DataLoader<D> {
    type Item = Result<D::Item>;
    type IntoIter = Batches<'static, D>;

    fn into_iter(self) -> Batches<'static, D> {
        Batches(Held::Owned(self))
    }
}

impl<D: Dataset> Drop for DataLoader<D> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<D: Dataset> fmt::Debug for DataLoader<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DataLoader { settings, epoch, batch, .. } = self;
        f.debug_struct("DataLoader").field("settings", settings).field("epoch", epoch).field("batch", batch).finish()
    }
}
