//! Small labelled images that are held in memory as bytes.

use furnace_core::{Result, Tensor};
use furnace_device::default_device;

use super::dataset::{Dataset, check_indices};
use super::images::from_bytes;
use super::tensors::rows;

/// Which part of a published data set to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// The examples to train on.
    Train,
    /// The examples that are held out.
    Test,
}

/// The images and labels of a data set in MNIST's or CIFAR's format.
///
/// An example is an image of `[channels, height, width]` floats from 0 to 1 and an `i64` label, on the default device.
///
/// ```no_run
/// use furnace::data::{DataLoader, LabeledImages, Split};
///
/// let training = LabeledImages::mnist("data/fashion-mnist", Split::Train)?;
/// for batch in DataLoader::new(training, 64).shuffle(0) {
///     let (images, labels) = batch?;
/// }
/// # furnace::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct LabeledImages {
    pub(super) pixels: Tensor,
    pub(super) labels: Tensor,
}

impl LabeledImages {
    /// All the images, as `[examples, channels, height, width]` of `u8` on the CPU.
    pub fn pixels(&self) -> &Tensor {
        &self.pixels
    }

    /// All the labels, as `i64` on the CPU.
    pub fn labels(&self) -> &Tensor {
        &self.labels
    }
}

impl Dataset for LabeledImages {
    type Item = (Tensor, Tensor);

    fn len(&self) -> usize {
        self.labels.numel()
    }

    fn get(&self, index: usize) -> Result<Self::Item> {
        self.batch(&[index]).map(|(image, label)| (image.squeeze(0), label.squeeze(0)))
    }

    fn batch(&self, indices: &[usize]) -> Result<Self::Item> {
        check_indices("LabeledImages", indices, self.len())?;
        Ok((from_bytes(&rows(&self.pixels, indices)), rows(&self.labels, indices).to(default_device())))
    }
}
