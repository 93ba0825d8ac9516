//! Quantising a model.

use furnace_core::internal::errors::ensure;
use furnace_core::internal::{numbers, trees};
use furnace_core::{Quantization, Selector, Tensor, Tree};

/// [Quantises](Tensor::quantize) the matrices that a [`Selector`] chooses, and gives their paths. The empty path is the whole model.
///
/// It leaves whatever else is chosen as it is: vectors, kernels of convolutions, `Buffer`s, [adapters](super::lora), and
/// matrices whose rows are not whole blocks. A quantised matrix is never trained.
///
/// ```
/// use furnace::prelude::*;
///
/// let mut model = nn::Sequential::new().layer(nn::Linear::new(10, 64)).layer(nn::Linear::new(64, 10));
/// assert_eq!(nn::quantize(&mut model, "", Quantization::Q4_0), ["1.weight"]);
/// ```
///
/// # Panics
/// If no chosen tensor can be quantised, or where `Tensor::quantize` does. The model is then as it was.
#[track_caller]
pub fn quantize(model: &mut impl Tree, selector: impl Into<Selector>, format: Quantization) -> Vec<String> {
    let (selector, mut paths) = (selector.into(), Vec::new());
    // This reports a pattern that matches nothing.
    selector.select(model);
    let fits = |matrix: &Tensor| {
        !numbers::is_number(matrix)
            && matrix.is_floating_point()
            && matches!(*matrix.shape(), [_, columns] if columns > 0 && columns.is_multiple_of(format.block_len()))
    };
    let mut quantized = model.mirror();
    trees::update(&mut quantized, &mut |leaf, tensor| {
        if fits(tensor)
            && !leaf.is_buffer()
            && !super::adapter::is_adapter(leaf.path())
            && selector.matches(leaf.path())
        {
            *tensor = tensor.quantize(format);
            paths.push(leaf.path().to_owned());
        }
    });
    let len = format.block_len();
    ensure!(
        !paths.is_empty(),
        Value,
        "quantize",
        "{selector} chooses no matrix of floats whose rows are a multiple of {len}; `nn::summary` lists the paths and shapes"
    );
    *model = quantized;
    paths
}
