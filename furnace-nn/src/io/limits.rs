//! The limits on what a file may claim. Each is checked before memory is taken for it.

use super::problem::{Outcome, require};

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
