//! The pretrained models, and the code that finds and reads their files.

#![allow(dead_code, unused_imports, reason = "each example uses one model")]

pub mod audio;
pub mod bert;
pub mod gpt2;
mod heads;
pub mod hub;
pub mod llama;
pub mod resnet;
pub mod template;
pub mod whisper;
