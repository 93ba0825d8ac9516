//! Quantised tensors in formats that have no place for them: the file has their blocks as bytes, and a value that says so.

use furnace_core::{DType, Quantization, Tensor};

use super::contents::{Contents, Stored};
use super::problem::{Outcome, excerpt, malformed};
use super::values::Values;

const MARK: &str = "#quantized";

fn mark(path: &str) -> String {
    if path.is_empty() { MARK.to_owned() } else { format!("{path}.{MARK}") }
}

/// Replaces each quantised tensor with its blocks, and adds a value such as `q4_0 f32` for it.
pub(super) fn mark_blocks(tensors: &mut [(String, Tensor)], values: &mut Values) {
    for (path, tensor) in tensors {
        if let (Some(format), Some(blocks)) = (tensor.quantization(), tensor.blocks()) {
            values.insert(mark(path), format!("{format} {}", tensor.dtype()));
            *tensor = blocks;
        }
    }
}

/// Undoes [`mark_blocks`].
pub(super) fn read_marks(contents: &mut Contents) -> Outcome<()> {
    if contents.values.is_empty() {
        return Ok(());
    }
    for (path, stored) in &mut contents.tensors {
        let Some(text) = contents.values.remove(&mark(path)) else { continue };
        let parse = || {
            let (format, dtype) = text.split_once(' ')?;
            let dtype = DType::ALL.iter().find(|known| known.is_floating_point() && known.name() == dtype)?;
            Some((format.parse::<Quantization>().ok()?, *dtype))
        };
        let unknown =
            || malformed!("{} is quantised as {}, which is unknown; update Furnace", excerpt(path), excerpt(&text));
        let (format, dtype) = parse().ok_or_else(unknown)?;
        *stored = Stored::Blocks(Box::new(stored.clone()), format, dtype);
    }
    Ok(())
}
