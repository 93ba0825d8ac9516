//! Packs: neighbouring elements that a thread moves with one instruction.

/// The widest access that a thread can make. Narrower ones do not keep enough bytes in flight to keep memory busy.
pub(crate) const PACK_BYTES: usize = 16;
/// With fewer elements than this, more threads are of more use than wider accesses.
pub(crate) const WORTH_PACKING: usize = 1024;
/// A kernel's code is repeated for each lane.
const MOST_LANES: usize = 8;

/// The elements in a pack, if the largest of a kernel's has this many bytes.
#[inline]
pub(crate) fn full_width(element_size: usize) -> usize {
    (PACK_BYTES >> element_size.ilog2()).min(MOST_LANES)
}

/// The largest power of two, up to `width`, that divides `count`. For several counts, give their bitwise or.
#[inline]
pub(crate) fn width_dividing(count: usize, width: usize) -> usize {
    1 << (count | width).trailing_zeros()
}
