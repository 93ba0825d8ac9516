//! Data sets, and the loader that deals them out in batches.
//!
//! ```
//! use furnace::data::{DataLoader, Dataset, TensorDataset};
//! use furnace::prelude::*;
//!
//! let examples = TensorDataset::new((randn([100, 4]), randint(0..3, [100])));
//! let [training, test] = examples.random_split([0.8, 0.2], 0);
//! let mut loader = DataLoader::new(training, 16).shuffle(0);
//! while loader.epoch() < 2 {
//!     for batch in &mut loader {
//!         let (inputs, labels) = batch?;
//!         assert_eq!((inputs.shape(), labels.shape()), (&[16, 4][..], &[16][..]));
//!     }
//! }
//! assert_eq!(test.len(), 20);
//! # furnace::Result::<()>::Ok(())
//! ```

mod batching;
mod cifar;
mod collate;
mod dataset;
#[cfg(feature = "download")]
mod download;
mod fetch;
pub(crate) mod image_file;
mod image_folder;
mod images;
mod labeled;
mod loader;
mod mnist;
mod position;
mod sampler;
mod stream;
mod stream_loader;
mod tensors;
mod text;
pub mod transforms;

pub use collate::{Collated, PadSequenceOptions, PaddingSide, pad_sequence, pad_sequence_with};
pub use dataset::{Dataset, Mapped, Subset};
#[cfg(feature = "download")]
pub use download::Download;
pub use image_file::{load_image, save_image};
pub use image_folder::ImageFolder;
pub use images::{make_grid, resize_image};
pub use labeled::{LabeledImages, Split};
pub use loader::{Batches, DataLoader};
pub use position::Position;
pub use sampler::{LengthBucketSampler, Sampler, WeightedRandomSampler};
pub use stream::IterableDataset;
pub use stream_loader::{StreamBatches, StreamLoader};
pub use tensors::TensorDataset;
pub use text::{TextDataset, read_text};
