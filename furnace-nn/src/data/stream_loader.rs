//! Dealing a stream of examples out in batches.

use std::collections::VecDeque;
use std::iter::Fuse;
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{fmt, panic};

use furnace_core::internal::arguments::at_least;
use furnace_core::{Int, Result, Tree};

use super::batching::{Draws, Shard};
use super::collate::stack_examples;
use super::position::{Order, Position};
use super::stream::{IterableDataset, Pending, Reader};

/// Makes a batch of the examples that have these places in their epoch.
type Collate<T, B> = Arc<dyn Fn(Range<usize>, Vec<T>) -> Result<B> + Send + Sync>;

#[derive(Clone, Copy, Debug)]
struct Settings {
    batch_size: usize,
    seed: Option<u64>,
    buffer_size: usize,
    drop_last: bool,
    threads: usize,
    shard: Shard,
}

/// Gives an [`IterableDataset`] of `T` in batches of `B`, epoch after epoch, as a [`DataLoader`](super::DataLoader) gives a numbered one.
///
/// ```
/// use furnace::data::{IterableDataset, StreamLoader};
///
/// let numbers = IterableDataset::new(|_epoch| Ok((0..100i64).map(Ok))).map(furnace::tensor);
/// let mut loader = StreamLoader::new(numbers, 10).shuffle(30, 0);
/// let mut sum = 0.0;
/// for batch in &mut loader {
///     sum += batch?.sum().item();
/// }
/// assert_eq!((sum, loader.epoch()), (4950.0, 1));
/// # furnace::Result::<()>::Ok(())
/// ```
pub struct StreamLoader<T, B = T> {
    dataset: IterableDataset<T>,
    collate: Collate<T, B>,
    settings: Settings,
    epoch: usize,
    batch: usize,
    /// Made when the first batch is asked for.
    reading: Option<Reading<T>>,
    /// The batches that have been read but not given, in order.
    ahead: VecDeque<Job<B>>,
}

enum Job<B> {
    Running(JoinHandle<Result<B>>),
    Waiting(Arc<dyn Fn() -> Result<B> + Send + Sync>),
}

/// The rest of one epoch's examples.
struct Reading<T> {
    examples: Fuse<Reader<T>>,
    buffer: Vec<Pending<T>>,
    draws: Draws,
    /// The place in the epoch of the next example.
    place: usize,
}

impl<T> Reading<T> {
    /// Fills the buffer, and takes an example from it at random.
    fn next_example(&mut self, buffer_size: usize) -> Option<Pending<T>> {
        self.buffer.extend(self.examples.by_ref().take(buffer_size - self.buffer.len()));
        let chosen = self.draws.choice(self.place).checked_rem(self.buffer.len() as u64)?;
        self.place += 1;
        Some(self.buffer.swap_remove(chosen as usize))
    }

    /// This rank's part of the next batch, and the places of that.
    fn next_part(&mut self, settings: Settings) -> Option<(Range<usize>, Vec<Pending<T>>)> {
        let Settings { batch_size, buffer_size, drop_last, shard, .. } = settings;
        let start = self.place;
        let mut examples: Vec<_> = std::iter::from_fn(|| self.next_example(buffer_size)).take(batch_size).collect();
        let count = examples.len();
        if count == 0 || (drop_last && count < batch_size) {
            return None;
        }
        for filler in 0..count.next_multiple_of(shard.ranks) - count {
            examples.push(examples[filler].clone());
        }
        let places = shard.part_of(start..start + examples.len());
        let part = examples[places.start - start..places.end - start].to_vec();
        Some((places, part))
    }
}

impl<T: Tree + 'static> StreamLoader<T> {
    /// Makes a loader that stacks the examples in order. The last batch of an epoch may be smaller.
    ///
    /// # Panics
    /// If `batch_size` is less than 1.
    #[track_caller]
    pub fn new(dataset: IterableDataset<T>, batch_size: impl Int) -> StreamLoader<T> {
        let batch_size = at_least("StreamLoader", "batch size", 1, batch_size);
        let settings =
            Settings { batch_size, seed: None, buffer_size: 1, drop_last: false, threads: 0, shard: Shard::WHOLE };
        let collate = Arc::new(|places: Range<usize>, examples| stack_examples(&places.collect::<Vec<_>>(), examples));
        StreamLoader { dataset, collate, settings, epoch: 0, batch: 0, reading: None, ahead: VecDeque::new() }
    }
}

impl<T: 'static, B: Send + 'static> StreamLoader<T, B> {
    /// Keeps `buffer_size` examples in memory, and takes each next one from those at random. Each epoch has an order of its own.
    #[must_use]
    #[track_caller]
    pub fn shuffle(self, buffer_size: impl Int, seed: u64) -> Self {
        let buffer_size = at_least("shuffle", "buffer size", 1, buffer_size);
        self.with(|settings| (settings.buffer_size, settings.seed) = (buffer_size, Some(seed)))
    }

    /// Sets whether to leave out a last batch that is smaller than the others. The default is `false`.
    #[must_use]
    pub fn drop_last(self, drop_last: bool) -> Self {
        self.with(|settings| settings.drop_last = drop_last)
    }

    /// Has this many threads run `map` and make batches ahead of time. The default is 0. The caller's thread does the reading.
    #[must_use]
    #[track_caller]
    pub fn num_workers(self, threads: impl Int) -> Self {
        let threads = at_least("num_workers", "number of threads", 0, threads);
        self.with(|settings| settings.threads = threads)
    }

    /// Gives only part `rank` of `ranks` equal parts of each batch, as [`DataLoader::shard`](super::DataLoader::shard) does.
    ///
    /// Every rank reads the whole stream, and maps only its own examples. A last batch that does not divide is filled up with
    /// its own first examples.
    #[must_use]
    #[track_caller]
    pub fn shard(self, rank: impl Int, ranks: impl Int) -> Self {
        let shard = Shard::new(rank, ranks, self.settings.batch_size);
        self.with(|settings| settings.shard = shard)
    }

    /// Makes each batch from its examples with `collate`, instead of stacking them.
    #[must_use]
    pub fn collate_fn<C>(self, collate: impl Fn(Vec<T>) -> C + Send + Sync + 'static) -> StreamLoader<T, C> {
        let StreamLoader { ref dataset, settings, epoch, batch, .. } = self;
        let collate = Arc::new(move |_, examples| Ok(collate(examples)));
        StreamLoader {
            dataset: dataset.clone(),
            collate,
            settings,
            epoch,
            batch,
            reading: None,
            ahead: VecDeque::new(),
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        self.stop();
        change(&mut self.settings);
        self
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
        let Settings { batch_size, seed, buffer_size, .. } = self.settings;
        Order::of_stream(batch_size, seed, buffer_size)
    }

    /// Goes to a position. The next batch reads the epoch again up to there, but does not `map` what it passes.
    ///
    /// # Panics
    /// If the position is in the middle of an epoch of a loader with another batch size, buffer size or seed.
    #[track_caller]
    pub fn seek(&mut self, position: &Position) {
        let batch = position.batch_in(|| self.order());
        self.stop();
        (self.epoch, self.batch) = (position.epoch(), batch);
    }

    /// Gives the rest of the present epoch, as `for batch in &mut loader` does.
    pub fn batches(&mut self) -> StreamBatches<'_, T, B> {
        StreamBatches { loader: Some(self) }
    }

    /// Gives the next batch, or `None` at the end of an epoch, whereupon the next one starts.
    ///
    /// An example that cannot be read makes its batch an error, and the epoch goes on. If the stream cannot be opened, that
    /// is the error, and the next call tries again.
    pub fn next_batch(&mut self) -> Option<Result<B>> {
        if let Err(error) = self.read_ahead() {
            return Some(Err(error));
        }
        let Some(job) = self.ahead.pop_front() else {
            self.seek(&Position::new(self.epoch + 1, 0));
            return None;
        };
        self.batch += 1;
        Some(match job {
            Job::Running(thread) => thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
            Job::Waiting(make) => make(),
        })
    }

    fn read_ahead(&mut self) -> Result<()> {
        let settings = self.settings;
        let reading = match &mut self.reading {
            Some(reading) => reading,
            None => self.reading.insert(open_at(&self.dataset, settings, self.epoch, self.batch)?),
        };
        while self.ahead.len() <= settings.threads
            && let Some((places, examples)) = reading.next_part(settings)
        {
            let (draws, collate) = (reading.draws, self.collate.clone());
            let number = self.batch + self.ahead.len();
            let make = Arc::new(move || make_batch(draws, number, places.clone(), &examples, &collate));
            let on_thread = make.clone();
            // If the system has no more threads, the batch is made when it is asked for.
            let thread = (settings.threads > 0).then(|| thread::Builder::new().spawn(move || on_thread()));
            self.ahead.push_back(thread.and_then(|thread| thread.ok()).map_or(Job::Waiting(make), Job::Running));
        }
        Ok(())
    }
}

fn open_at<T: 'static>(
    dataset: &IterableDataset<T>,
    settings: Settings,
    epoch: usize,
    batch: usize,
) -> Result<Reading<T>> {
    let draws = Draws::of_epoch(settings.seed, epoch, settings.shard);
    let mut reading = Reading { examples: dataset.open(epoch)?.fuse(), buffer: Vec::new(), draws, place: 0 };
    for _ in 0..batch {
        if reading.next_part(settings).is_none() {
            break;
        }
    }
    Ok(reading)
}

fn make_batch<T, B>(
    draws: Draws,
    number: usize,
    places: Range<usize>,
    examples: &[Pending<T>],
    collate: &Collate<T, B>,
) -> Result<B> {
    draws.make_batch(number, places.clone(), |generators| {
        let made = examples.iter().zip(generators).map(|(example, generator)| generator.scope(&**example));
        collate(places, made.collect::<Result<_>>()?)
    })
}

impl<T, B> StreamLoader<T, B> {
    fn stop(&mut self) {
        self.reading = None;
        for job in self.ahead.drain(..) {
            // Batches that nobody asked for may fail unnoticed.
            if let Job::Running(thread) = job {
                drop(thread.join());
            }
        }
    }
}

/// The rest of one epoch of a [`StreamLoader`]. The next epoch starts when this has found the end.
#[must_use]
pub struct StreamBatches<'a, T, B> {
    /// `None` after the end, and after the stream could not be opened.
    loader: Option<&'a mut StreamLoader<T, B>>,
}

impl<T: 'static, B: Send + 'static> Iterator for StreamBatches<'_, T, B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        let batch = self.loader.as_mut()?.next_batch();
        self.loader.take_if(|loader| loader.reading.is_none());
        batch
    }
}

impl<'a, T: 'static, B: Send + 'static> IntoIterator for &'a mut StreamLoader<T, B> {
    type Item = Result<B>;
    type IntoIter = StreamBatches<'a, T, B>;

    fn into_iter(self) -> StreamBatches<'a, T, B> {
        self.batches()
    }
}

impl<T, B> Drop for StreamLoader<T, B> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<T, B> fmt::Debug for StreamLoader<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StreamLoader { settings, epoch, batch, .. } = self;
        f.debug_struct("StreamLoader").field("settings", settings).field("epoch", epoch).field("batch", batch).finish()
    }
}

impl<T, B> fmt::Debug for StreamBatches<'_, T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StreamBatches").field(&self.loader).finish()
    }
}
