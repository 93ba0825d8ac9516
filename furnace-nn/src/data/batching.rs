//! What both loaders share: their shards, and the seeds of their random draws, which follow from a seed and a position alone.

use std::ops::Range;

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{Device, Generator, Int, Result, catch};
use furnace_device::{default_device, with_default_device};

/// Which of the equal parts of each batch a loader gives.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shard {
    pub(super) rank: usize,
    pub(super) ranks: usize,
}

impl Shard {
    pub(super) const WHOLE: Shard = Shard { rank: 0, ranks: 1 };

    #[track_caller]
    pub(super) fn new(rank: impl Int, ranks: impl Int, batch_size: usize) -> Shard {
        let (rank, ranks) = (at_least("shard", "rank", 0, rank), at_least("shard", "number of ranks", 1, ranks));
        ensure!(rank < ranks, Value, "shard", "there is no rank {rank} among {ranks}");
        ensure!(
            batch_size.is_multiple_of(ranks),
            Value,
            "shard",
            "a batch of {batch_size} does not divide among {ranks} ranks; use a batch size such as {}",
            batch_size.next_multiple_of(ranks)
        );
        Shard { rank, ranks }
    }

    /// This rank's part of a batch that has these places in its epoch.
    pub(super) fn part_of(self, batch: Range<usize>) -> Range<usize> {
        let share = batch.len() / self.ranks;
        batch.start + self.rank * share..batch.start + (self.rank + 1) * share
    }
}

/// What the batches of one epoch are made with, on whichever thread.
#[derive(Clone, Copy)]
pub(super) struct Draws {
    /// Seeds the epoch's order too.
    pub(super) key: u64,
    pub(super) shard: Shard,
    device: Device,
}

/// These tell the seeds of examples and of a stream's buffer from those of the batches, which have smaller numbers.
const OF_EXAMPLES: usize = usize::MAX - 1;
const OF_BUFFER: usize = usize::MAX - 2;

impl Draws {
    pub(super) fn of_epoch(seed: Option<u64>, epoch: usize, shard: Shard) -> Draws {
        Draws { key: mix(seed.unwrap_or(0), epoch), shard, device: default_device() }
    }

    /// Random bits that choose, from a stream's buffer, the example for this place in the epoch.
    pub(super) fn choice(&self, place: usize) -> u64 {
        mix(mix(self.key, OF_BUFFER), place)
    }

    /// Makes the batch of this number, whose examples have these places in the epoch. `make` gets a generator for each of them,
    /// and the thread's default one is the batch's own.
    pub(super) fn make_batch<T>(
        &self,
        number: usize,
        places: Range<usize>,
        make: impl FnOnce(&mut [Generator]) -> Result<T>,
    ) -> Result<T> {
        let (Shard { rank, ranks }, seed) = (self.shard, mix(self.key, number));
        let mut of_batch = Generator::new(if ranks == 1 { seed } else { mix(seed, rank) });
        let mut of_examples: Vec<_> =
            places.map(|place| Generator::new(mix(mix(self.key, OF_EXAMPLES), place))).collect();
        catch(|| with_default_device(&self.device, || of_batch.scope(|| make(&mut of_examples))))?
    }
}

/// Makes a new seed from a seed and a number, by the finaliser of SplitMix64. Saved positions rely on it staying as it is.
pub(super) fn mix(seed: u64, number: usize) -> u64 {
    let mut word = seed.wrapping_add((number as u64).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    word = (word ^ (word >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    word ^ (word >> 31)
}
