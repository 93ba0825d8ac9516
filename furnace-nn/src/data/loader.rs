//! Dealing a data set out in batches.

use std::iter::FusedIterator;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};
use std::{fmt, panic};

use furnace_core::internal::{at_least, ensure};
use furnace_core::{Device, Error, ErrorKind, Generator, Int, Result, catch};
use furnace_device::{default_device, with_default_device};

use super::dataset::{Dataset, permutation};
use super::position::{Order, Position};

#[derive(Clone, Copy, Debug)]
struct Settings {
    batch_size: usize,
    shuffle: Option<u64>,
    drop_last: bool,
    threads: usize,
    shard: Shard,
}

/// Which of the equal parts of each batch a loader gives.
#[derive(Clone, Copy, Debug)]
struct Shard {
    rank: usize,
    ranks: usize,
}

/// Everything that decides one epoch's batches, so that any thread makes the same ones.
struct Epoch<D> {
    dataset: Arc<D>,
    /// Its length is a multiple of the number of ranks, as the batch size is.
    order: Vec<usize>,
    batch_size: usize,
    shard: Shard,
    /// Seeds what the data set draws at random.
    key: u64,
    device: Device,
}

impl<D: Dataset> Epoch<D> {
    fn batch(&self, number: usize) -> Result<D::Item> {
        let rest = &self.order[number * self.batch_size..];
        let (Shard { rank, ranks }, seed) = (self.shard, mix(self.key, number));
        let share = self.batch_size.min(rest.len()) / ranks;
        let fetch = || self.dataset.batch(&rest[rank * share..][..share]);
        let mut generator = Generator::new(if ranks == 1 { seed } else { mix(seed, rank) });
        catch(|| with_default_device(&self.device, || generator.scope(fetch)))?
    }
}

/// Makes a new seed from a seed and a number, by the finaliser of SplitMix64. Saved positions rely on it staying as it is.
fn mix(seed: u64, number: usize) -> u64 {
    let mut word = seed.wrapping_add((number as u64).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    word = (word ^ (word >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    word ^ (word >> 31)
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
        let shard = Shard { rank: 0, ranks: 1 };
        let settings = Settings { batch_size, shuffle: None, drop_last: false, threads: 0, shard };
        DataLoader { dataset: Arc::new(dataset), settings, epoch: 0, batch: 0, running: None, workers: Vec::new() }
    }

    /// Gives each epoch a random order of its own, which the seed decides.
    #[must_use]
    pub fn shuffle(self, seed: u64) -> Self {
        self.with(|settings| settings.shuffle = Some(seed))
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
    /// does not divide is filled up with the epoch's first examples. Each rank's data set gets random draws of its own.
    ///
    /// # Panics
    /// If `rank` is not below `ranks`, or the batch size is not a multiple of `ranks`.
    #[must_use]
    #[track_caller]
    pub fn shard(self, rank: impl Int, ranks: impl Int) -> Self {
        let (rank, ranks) = (at_least("shard", "rank", 0, rank), at_least("shard", "number of ranks", 1, ranks));
        let batch_size = self.settings.batch_size;
        ensure!(rank < ranks, Value, "shard", "there is no rank {rank} among {ranks}");
        ensure!(
            batch_size.is_multiple_of(ranks),
            Value,
            "shard",
            "a batch of {batch_size} does not divide among {ranks} ranks; use a batch size such as {}",
            batch_size.next_multiple_of(ranks)
        );
        self.with(|settings| settings.shard = Shard { rank, ranks })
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

    /// The number of batches in a whole epoch.
    pub fn batches_per_epoch(&self) -> usize {
        let (len, Settings { batch_size, drop_last, .. }) = (self.dataset.len(), self.settings);
        if drop_last { len / batch_size } else { len.div_ceil(batch_size) }
    }

    /// The number of finished epochs.
    pub fn epoch(&self) -> usize {
        self.epoch
    }

    /// The position of the next batch. Batches that were prefetched but not yet given do not count.
    pub fn position(&self) -> Position {
        Position::new(self.epoch, self.batch).in_order(self.order())
    }

    fn order(&self) -> Order {
        let Settings { batch_size, shuffle, .. } = self.settings;
        Order { examples: self.dataset.len(), batch_size, shuffle, batches: self.batches_per_epoch() }
    }

    /// Goes to a position. With the same data set, batch size and seed, the batches from there on are those that the loader
    /// that was there would have given.
    ///
    /// # Panics
    /// If the position is in the middle of an epoch of a loader with another batch size, seed or number of examples.
    #[track_caller]
    pub fn seek(&mut self, position: &Position) {
        let batch = position.batch_in(self.order());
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
        let (len, Settings { batch_size, shuffle, threads, shard, .. }) = (self.dataset.len(), self.settings);
        let key = mix(shuffle.unwrap_or(0), self.epoch);
        let mut order = if shuffle.is_some() { permutation(len, Generator::new(key)) } else { (0..len).collect() };
        (len..len.next_multiple_of(shard.ranks)).for_each(|position| order.push(order[position - len]));
        let epoch =
            Arc::new(Epoch { dataset: self.dataset.clone(), order, batch_size, shard, key, device: default_device() });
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
