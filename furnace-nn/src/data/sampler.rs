//! Choosing the examples of an epoch, and their order.

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Generator, Int, Tensor};
use furnace_device::cpu;

use super::dataset::permutation;

/// Chooses the examples of each epoch, for [`DataLoader::sampler`](super::DataLoader::sampler).
///
/// ```
/// use furnace::data::{DataLoader, Sampler, TensorDataset};
///
/// /// Starts with the first two examples, and takes two more in each epoch, round and round.
/// struct Curriculum;
///
/// impl Sampler for Curriculum {
///     fn num_samples(&self) -> usize {
///         6
///     }
///
///     fn indices(&self, epoch: usize, _batch_size: usize) -> Vec<usize> {
///         (0..6).map(|place| place % (2 * epoch + 2)).collect()
///     }
/// }
///
/// let mut loader = DataLoader::new(TensorDataset::new(furnace::arange(0, 6, 1)), 3).sampler(Curriculum, 0);
/// assert_eq!(loader.next_batch().unwrap()?, furnace::tensor([0, 1, 0]));
/// # furnace::Result::<()>::Ok(())
/// ```
pub trait Sampler: Send + Sync {
    /// The number of examples in every epoch.
    fn num_samples(&self) -> usize;

    /// The indices of an epoch's examples, which the loader cuts into batches of `batch_size`.
    ///
    /// They must depend only on the arguments and on the thread's default generator, which the loader seeds for each epoch.
    fn indices(&self, epoch: usize, batch_size: usize) -> Vec<usize>;
}

/// Draws examples with probabilities in proportion to their weights, to balance classes, say.
#[derive(Clone, Debug)]
pub struct WeightedRandomSampler {
    weights: Tensor,
    num_samples: usize,
    replacement: bool,
}

impl WeightedRandomSampler {
    /// Makes a sampler from a vector with a weight for each example, and the number of draws in an epoch.
    ///
    /// # Panics
    /// If a weight is negative or not finite, or all are 0.
    #[track_caller]
    pub fn new(weights: &Tensor, num_samples: impl Int) -> WeightedRandomSampler {
        let (name, shape) = ("WeightedRandomSampler", weights.shape());
        ensure!(shape.len() == 1, Shape, name, "needs a vector with a weight for each example, but got {shape:?}");
        let weights = weights.detach().to(cpu()).to(DType::F64);
        let are_valid = (weights.isfinite() & weights.ge(0)).all() & weights.gt(0).any();
        ensure!(are_valid.item_as(), Value, name, "the weights must be finite and at least 0, and not all 0");
        WeightedRandomSampler {
            weights,
            num_samples: at_least(name, "number of samples", 1, num_samples),
            replacement: true,
        }
    }

    /// Sets whether an example may be drawn again within an epoch. The default is `true`.
    ///
    /// # Panics
    /// If it may not, and fewer examples have a weight than are drawn.
    #[must_use]
    #[track_caller]
    pub fn replacement(self, replacement: bool) -> WeightedRandomSampler {
        let (wanted, possible) = (self.num_samples, self.weights.gt(0).sum().item_as::<i64>() as usize);
        ensure!(
            replacement || wanted <= possible,
            Value,
            "WeightedRandomSampler",
            "cannot draw {wanted} different examples from the {possible} that have a weight; draw fewer, or with replacement"
        );
        WeightedRandomSampler { replacement, ..self }
    }
}

impl Sampler for WeightedRandomSampler {
    fn num_samples(&self) -> usize {
        self.num_samples
    }

    fn indices(&self, _: usize, _: usize) -> Vec<usize> {
        let drawn = self.weights.multinomial(self.num_samples, self.replacement);
        drawn.to_vec::<i64>().into_iter().map(|index| index as usize).collect()
    }
}

/// Gives every example once, in a random order in which those of a batch have about one length, so that little is padding.
#[derive(Clone, Debug)]
pub struct LengthBucketSampler {
    lengths: Vec<usize>,
    bucket_batches: usize,
}

impl LengthBucketSampler {
    /// Makes a sampler from the length of each example.
    pub fn new(lengths: impl IntoIterator<Item = usize>) -> LengthBucketSampler {
        LengthBucketSampler { lengths: lengths.into_iter().collect(), bucket_batches: 50 }
    }

    /// Sets how many batches of examples are sorted together. More gives less padding, and less variety. The default is 50.
    #[must_use]
    #[track_caller]
    pub fn bucket_batches(self, batches: impl Int) -> LengthBucketSampler {
        LengthBucketSampler { bucket_batches: at_least("LengthBucketSampler", "number of batches", 1, batches), ..self }
    }
}

impl Sampler for LengthBucketSampler {
    fn num_samples(&self) -> usize {
        self.lengths.len()
    }

    fn indices(&self, _: usize, batch_size: usize) -> Vec<usize> {
        let batch_size = batch_size.max(1);
        let mut shuffled = permutation(self.lengths.len(), Generator::split());
        // A short last batch is set aside before sorting, or `drop_last` would always drop long examples.
        let short_batch = shuffled.split_off(shuffled.len() / batch_size * batch_size);
        for bucket in shuffled.chunks_mut(batch_size.saturating_mul(self.bucket_batches)) {
            bucket.sort_by_key(|&index| self.lengths[index]);
        }
        let batches: Vec<&[usize]> = shuffled.chunks(batch_size).collect();
        let order = permutation(batches.len(), Generator::split());
        order.into_iter().flat_map(|batch| batches[batch]).copied().chain(short_batch).collect()
    }
}
