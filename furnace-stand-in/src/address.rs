//! Device addresses. Each names the object it points into, so an overrun never lands in a neighbour.
//!
//! The top four bits give the space, the middle ones the object's number and the low ones the offset.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Space {
    Global = 0,
    Shared = 1,
    /// A thread's arrays, and the parameters of device functions.
    Local = 2,
    /// The kernel's parameters.
    Parameter = 3,
    /// A module's `.const` and `.global` variables, which are read-only here.
    Table = 4,
}

const SPACE_SHIFT: u32 = 60;

impl Space {
    /// Shared addresses must fit in 32 bits.
    const fn offset_bits(self) -> u32 {
        if matches!(self, Self::Shared) { 20 } else { 34 }
    }

    pub const fn address(self, object: usize) -> u64 {
        (self as u64) << SPACE_SHIFT | (object as u64 + 1) << self.offset_bits()
    }

    /// The generic address of a 32-bit shared address.
    pub fn widen_shared(address: u64) -> u64 {
        (Self::Shared as u64) << SPACE_SHIFT | address & 0xffff_ffff
    }

    /// The space, the object and the offset. An address just before an object has a negative offset.
    #[inline]
    pub fn split(address: u64) -> Option<(Self, usize, i64)> {
        let spaces = [Self::Global, Self::Shared, Self::Local, Self::Parameter, Self::Table];
        let space = *spaces.get((address >> SPACE_SHIFT) as usize)?;
        let (within, bits) = (address & ((1 << SPACE_SHIFT) - 1), space.offset_bits());
        let number = (within + (1 << (bits - 1))) >> bits;
        Some((space, (number as usize).checked_sub(1)?, within as i64 - (number << bits) as i64))
    }
}
