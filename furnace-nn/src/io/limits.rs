//! The limits on what a file may claim. Each is checked before memory is taken for it.

use furnace_core::internal::backends::MAX_RANK;

use super::problem::{Outcome, malformed, require};

/// The bytes of a safetensors, GGUF or NumPy header, of an index of shards, or of a pickle.
pub(crate) const HEADER_BYTES: u64 = 100_000_000;

/// How deep the containers in a pickle, or the arrays in a GGUF file, may lie.
pub(crate) const NESTING: usize = 64;

/// The values in a GGUF header, or the objects in a pickle, counting one that is referred to many times as many.
pub(crate) const OBJECTS: usize = 1 << 23;

/// The elements of a PyTorch view that has more of them than its storage, as an expanded tensor has.
pub(crate) const REPEATED_ELEMENTS: usize = 1 << 26;

/// What one file may decompress to, in bytes.
pub(crate) const DECOMPRESSED_BYTES: u64 = 1 << 40;

/// The pixels of one image.
pub(crate) const PIXELS: u64 = 1 << 28;

/// Deflate cannot do better: its longest match, of 258 bytes, costs at least two bits.
const DEFLATE_RATIO: u64 = 1032;

/// Checks a claim that `stored` deflated bytes hold `claimed` bytes.
pub(crate) fn check_inflation(stored: u64, claimed: u64) -> Outcome<()> {
    require!(claimed <= DECOMPRESSED_BYTES, "{claimed} decompressed bytes are over the limit of {DECOMPRESSED_BYTES}");
    require!(
        claimed <= stored.saturating_mul(DEFLATE_RATIO),
        "the file is damaged: {stored} compressed bytes cannot hold the {claimed} that it claims"
    );
    Ok(())
}

/// Checks the length of a header against the limit, and against the `available` bytes.
pub(crate) fn check_header(claimed: u64, available: u64) -> Outcome<()> {
    require!(claimed <= HEADER_BYTES, "a header of {claimed} bytes is over the limit of {HEADER_BYTES}");
    require!(claimed <= available, "the file is cut short: its header needs {claimed} bytes, but it has {available}");
    Ok(())
}

/// Checks a shape's rank, and gives its number of elements, whose bytes can be counted without overflow.
pub(crate) fn count_elements(shape: &[usize]) -> Outcome<usize> {
    require!(shape.len() <= MAX_RANK, "{} dimensions are over the limit of {MAX_RANK}", shape.len());
    let bytes = shape.iter().try_fold(size_of::<f64>(), |bytes, &size| bytes.checked_mul(size.max(1)));
    bytes.map(|_| shape.iter().product()).ok_or_else(|| malformed!("the shape {shape:?} is impossibly large"))
}
