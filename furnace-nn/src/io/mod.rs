//! Files in and out: checkpoints, PyTorch's and NumPy's files, and tables.
//!
//! | Format | Read | Written |
//! |---|---|---|
//! | safetensors, whole or in shards | [`load`], [`load_map`] | [`save`] |
//! | NumPy's `.npy` and `.npz` | the same, and [`load_tensor`] | [`save`] |
//! | PyTorch's `.pt` and `.pth` | the same | no |
//! | GGUF | the same, and [`read_gguf_metadata`] | no |
//! | CSV and TSV | [`read_csv`] | no |
//!
//! ```
//! use furnace::prelude::*;
//!
//! let path = std::env::temp_dir().join("furnace-linear.safetensors");
//! let (trained, mut fresh) = (nn::Linear::new(4, 2), nn::Linear::new(4, 2));
//! save(&path, &trained)?;
//! load(&path, &mut fresh)?;
//! assert_eq!(fresh.weight, trained.weight);
//! # std::fs::remove_file(path).unwrap();
//! # furnace::Result::<()>::Ok(())
//! ```

mod archive;
mod contents;
mod csv;
mod deferred;
mod elements;
mod float8;
mod formats;
mod gguf;
pub(crate) mod limits;
mod load_options;
mod loading;
mod matching;
pub(crate) mod memory;
mod numpy;
pub(crate) mod problem;
mod pytorch;
mod quantized;
mod safetensors;
mod saving;
pub(crate) mod text;
mod values;

pub use csv::{CsvOptions, Table, read_csv, read_csv_with};
pub use gguf::{GgufValue, read_gguf_metadata};
pub use load_options::{LoadOptions, LoadReport};
pub use loading::{load, load_map, load_map_with, load_tensor, load_with};
pub use saving::{SaveOptions, save, save_with};
