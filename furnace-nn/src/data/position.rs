//! Where a loader is, in a form that a checkpoint keeps.

use std::fmt;

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::numbers;
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{Int, Tensor, Tree};

/// Where a [`DataLoader`](super::DataLoader) is. It is a [`Tree`], to be saved in a checkpoint beside the model.
#[derive(Clone, Debug)]
pub struct Position {
    epoch: Tensor,
    batch: Tensor,
    order: SavedOrder,
}

/// What decides which examples are in which batch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Order {
    pub(super) examples: usize,
    pub(super) batch_size: usize,
    pub(super) shuffle: Option<u64>,
    /// A hash of what a sampler chose, or the size of a stream's buffer. It is 0 for other loaders.
    pub(super) fingerprint: u64,
    /// The number in a whole epoch.
    pub(super) batches: usize,
}

/// The number of batches of a stream, which is not known.
const ENDLESS: usize = isize::MAX.cast_unsigned();

impl Order {
    pub(super) fn of_stream(batch_size: usize, shuffle: Option<u64>, buffer_size: usize) -> Order {
        Order { examples: 0, batch_size, shuffle, fingerprint: buffer_size as u64, batches: ENDLESS }
    }

    fn gives_batches_of(&self, other: &Order) -> bool {
        let deciding = |order: &Order| (order.examples, order.batch_size, order.shuffle, order.fingerprint);
        deciding(self) == deciding(other)
    }
}

/// An [`Order`] as number leaves, which are broadcast and are inputs of compiled code. A batch size of 0 says that it is not known.
#[derive(Clone, Debug, Tree)]
struct SavedOrder {
    examples: Tensor,
    batch_size: Tensor,
    shuffled: Tensor,
    seed: Tensor,
    fingerprint: Tensor,
    batches: Tensor,
}

impl SavedOrder {
    fn new(order: Order) -> SavedOrder {
        SavedOrder {
            examples: numbers::operand(order.examples),
            batch_size: numbers::operand(order.batch_size),
            shuffled: numbers::operand(i64::from(order.shuffle.is_some())),
            seed: numbers::operand(order.shuffle.unwrap_or(0) as i64),
            fingerprint: numbers::operand(order.fingerprint.cast_signed()),
            batches: numbers::operand(order.batches),
        }
    }

    fn get(&self) -> Option<Order> {
        let order = Order {
            examples: count(&self.examples),
            batch_size: count(&self.batch_size),
            shuffle: (count(&self.shuffled) > 0).then(|| self.seed.item_as::<i64>() as u64),
            fingerprint: self.fingerprint.item_as::<i64>().cast_unsigned(),
            batches: count(&self.batches),
        };
        (order.batch_size > 0).then_some(order)
    }
}

fn count(number: &Tensor) -> usize {
    number.item_as::<i64>().try_into().unwrap_or(0)
}

impl Position {
    /// The position before batch `batch` of epoch `epoch`, both counted from 0. Any loader takes it.
    #[track_caller]
    pub fn new(epoch: impl Int, batch: impl Int) -> Position {
        let (epoch, batch) = (at_least("Position", "epoch", 0, epoch), at_least("Position", "batch", 0, batch));
        let order = SavedOrder::new(Order::default());
        Position { epoch: numbers::operand(epoch), batch: numbers::operand(batch), order }
    }

    /// The number of finished epochs.
    pub fn epoch(&self) -> usize {
        count(&self.epoch)
    }

    /// The number of batches that have been given in the present epoch.
    pub fn batch(&self) -> usize {
        count(&self.batch)
    }

    pub(super) fn in_order(self, order: Order) -> Position {
        Position { order: SavedOrder::new(order), ..self }
    }

    /// The batch at which a loader with this order goes on. The start and the end of an epoch mean the same to all.
    #[track_caller]
    pub(super) fn batch_in(&self, order: impl FnOnce() -> Order) -> usize {
        let batch = self.batch();
        let Some(saved) = self.order.get().filter(|_| batch > 0) else { return batch };
        let order = order();
        if saved.gives_batches_of(&order) {
            return batch;
        }
        ensure!(
            batch >= saved.batches,
            Value,
            "seek",
            "the position is in the middle of an epoch of {saved}, but this loader has {order}, so examples would be \
             repeated or left out; use the old settings, or start the next epoch with `Position::new({}, 0)`",
            self.epoch() + 1
        );
        order.batches
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Order { examples, batch_size, shuffle, fingerprint, batches } = *self;
        if batches == ENDLESS {
            write!(f, "a stream with batch size {batch_size} and buffer size {fingerprint}")?;
        } else {
            write!(f, "{examples} examples with batch size {batch_size}")?;
        }
        match shuffle {
            Some(seed) if batches != ENDLESS && fingerprint != 0 => {
                write!(f, ", sampled by seed {seed} in the order {fingerprint:x}")
            }
            Some(seed) => write!(f, ", shuffled by seed {seed}"),
            None => write!(f, ", not shuffled"),
        }
    }
}

/// The start.
impl Default for Position {
    fn default() -> Position {
        Position::new(0, 0)
    }
}

impl Tree for Position {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.field("epoch", &self.epoch);
        visitor.field("batch", &self.batch);
        visitor.optional_field("order", &self.order);
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        visitor.field("epoch", &mut self.epoch);
        visitor.field("batch", &mut self.batch);
        visitor.optional_field("order", &mut self.order);
    }

    fn mirror(&self) -> Position {
        self.clone()
    }

    fn same_structure(&self, _: &Position) -> bool {
        true
    }
}
