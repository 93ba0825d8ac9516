//! A layer's settings are the program's to choose, so files do not have them.

use furnace::io::{LoadOptions, load_with};
use furnace::prelude::*;

use crate::support::Scratch;

#[test]
fn layers_have_no_plain_values() {
    let layers = (
        (nn::BatchNorm1d::new(2), nn::LayerNorm::new(2), nn::RmsNorm::new(2).eps(0.1), nn::GroupNorm::new(1, 2)),
        (nn::Dropout::new(0.5), nn::Embedding::new(3, 2), nn::Flatten::new(), nn::MaxPool2d::new(2)),
        (nn::Activation::LeakyRelu(0.1), nn::Activation::Elu(1.0), nn::Conv1d::new(1, 1, 1), nn::Lstm::new(2, 2)),
        (nn::TransformerEncoderLayer::new(4, 2), nn::TransformerDecoderLayer::new(4, 2)),
    );
    let scratch = Scratch::new();
    save(scratch.path("file"), &layers).unwrap();
    let report = load_with(scratch.path("file"), &mut (), LoadOptions::new().allow_unexpected(true)).unwrap();
    assert_eq!(report.passed_over, [""; 0]);
}
