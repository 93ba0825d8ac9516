//! Llama, for the examples `chat` and `lora`. Read `model.rs` first: the other files load its weights.

mod files;
mod format;
mod gguf;
mod model;

pub use files::{NAME, Pretrained, template};
pub use format::FORMATS;
pub use model::{Config, Llama};

use super::heads;
