//! The forms that a Llama's weights can be kept in.

use furnace::prelude::*;

use super::Llama;

pub const FORMATS: [&str; 5] = ["f32", "bf16", "f16", "q8_0", "q4_0"];

/// Converts a model of `f32` to one of the [`FORMATS`].
pub fn convert(mut model: Llama, format: &str) -> Llama {
    match format {
        "f32" => {}
        "bf16" => model = model.cast_floats(DType::BF16),
        "f16" => model = model.cast_floats(DType::F16),
        _ => {
            // The output's weight suffers most from rounding, so llama.cpp too gives it more bits.
            let output = if model.config.is_tied { "model.embed_tokens" } else { "lm_head" };
            nn::quantize(&mut model, !Selector::from(output), format.parse().expect("the format is known"));
            nn::quantize(&mut model, output, Quantization::Q8_0);
        }
    }
    model
}
