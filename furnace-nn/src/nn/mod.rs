//! Layers, with PyTorch's names, defaults, initialisation and parameter layouts.
//!
//! Weights are drawn on the CPU and then moved to the default device, so one seed gives one model on every device.
//! Options are builder methods. One that changes the shape of a weight, such as `groups`, draws that weight again.
//!
//! ```
//! use furnace::prelude::*;
//!
//! let model = nn::Sequential::new()
//!     .layer(nn::Conv2d::new(1, 8, 3).padding(1))
//!     .func(Tensor::relu)
//!     .layer(nn::MaxPool2d::new(2))
//!     .layer(nn::Flatten::new())
//!     .layer(nn::Linear::new(8 * 4 * 4, 10));
//! assert_eq!(model.forward(&randn([5, 1, 8, 8])).shape(), [5, 10]);
//! ```

mod activation;
mod adapter;
mod attention;
mod batch_norm;
mod cell;
mod conv;
mod dropout;
mod embedding;
mod embedding_bag;
pub mod init;
mod instance_norm;
mod kv_cache;
mod linear;
pub mod lora;
mod norm;
mod padded;
pub(crate) mod parameter;
mod pool;
mod prelu;
mod quantize;
mod recurrent;
mod resample;
mod rotary;
mod sampling;
mod sequential;
mod summary;
mod transformer;
mod weight_norm;

pub use activation::Activation;
pub use attention::{AttentionMasks, MultiheadAttention};
pub use batch_norm::{BatchNorm1d, BatchNorm2d, BatchNorm3d};
pub use cell::{GruCell, LstmCell, RnnCell};
pub use conv::{Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub use dropout::{Dropout, Dropout2d, Dropout3d};
pub use embedding::Embedding;
pub use embedding_bag::EmbeddingBag;
pub use instance_norm::{InstanceNorm1d, InstanceNorm2d, InstanceNorm3d};
pub use kv_cache::KvCache;
pub use linear::Linear;
pub use norm::{GroupNorm, LayerNorm, RmsNorm};
pub use parameter::without_init;
pub use pool::{
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AdaptiveMaxPool3d,
    AvgPool1d, AvgPool2d, AvgPool3d, MaxPool1d, MaxPool2d, MaxPool3d,
};
pub use prelu::PRelu;
pub use quantize::quantize;
pub use recurrent::{Gru, Lstm, Rnn};
pub use resample::{Fold, PixelShuffle, PixelUnshuffle, Unfold, Upsample};
pub use rotary::{RotaryEmbedding, Rotation};
pub use sampling::Sampling;
pub use sequential::{Flatten, Identity, Sequential};
pub use summary::{Summary, summary};
pub use transformer::{TransformerDecoderLayer, TransformerEncoderLayer};
pub use weight_norm::WeightNorm;
