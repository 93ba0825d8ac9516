//! Calling the native code of a stage on a tile.
#![allow(unsafe_code)]

use furnace_core::internal::backends::Kernel;
use furnace_core::{DType, Result};
use smallvec::SmallVec;

use super::pass::{FIRST_OPERAND, Operand, Pass, Role};
use crate::native::{Function, Target};

pub(super) struct NativePass {
    pub(super) pass: Pass,
    pub(super) target: Target,
    function: Function,
    granule: usize,
    writes_uncached: bool,
}

/// Room for one granule of an operand.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Padded([u8; 256]);

pub(super) type Arguments = SmallVec<[u64; 16]>;

impl NativePass {
    /// `None` if the system refuses executable memory.
    pub(super) fn new(pass: Pass, kernel: &Kernel, target: Target) -> Option<NativePass> {
        let function = Function::new(&pass.code(kernel, target), &pass.name(kernel))?;
        let writes_uncached = pass.operands.iter().any(|operand| operand.role == Role::WriteUncached);
        let granule = pass.granule();
        assert!(granule * pass.shape.lane_bytes() <= size_of::<Padded>());
        assert!(pass.row.is_none_or(|row| row.is_multiple_of(granule)));
        Some(NativePass { pass, target, function, granule, writes_uncached })
    }

    /// Runs the `len` positions from `start` on.
    ///
    /// # Safety
    /// The place of an operand that goes by rows is its start, and is valid for all positions of the kernel. Each other is valid
    /// for `len` elements, or for one if it is repeated. Those that are written may be.
    pub(super) unsafe fn run(&self, places: &[*mut u8], start: usize, len: usize) -> Result<()> {
        let mut done = 0;
        while done < len {
            let (rows, columns) = self.next_block(start + done, len - done);
            let whole = columns & !(self.granule - 1);
            // SAFETY: the block lies within the positions. If it has several rows, they are whole granules.
            unsafe {
                if whole > 0 {
                    self.function.call(&self.arguments(places, start, done, [rows, whole]))?;
                }
                if whole < columns {
                    self.run_padded(self.arguments(places, start, done + whole, [1, self.granule]), columns - whole)?;
                }
            }
            done += rows * columns;
        }
        if self.writes_uncached {
            finish_uncached_writes();
        }
        Ok(())
    }

    /// The rows and columns of the largest block that begins at a position, and has at most `len` of them.
    fn next_block(&self, position: usize, len: usize) -> (usize, usize) {
        match self.pass.row {
            Some(row) if position.is_multiple_of(row) && len >= row => (len / row, row),
            Some(row) => (1, len.min(row - position % row)),
            None => (1, len),
        }
    }

    /// The arguments for a block that begins `skipped` positions after `start`.
    ///
    /// # Safety
    /// The places of repeated operands can be read.
    unsafe fn arguments(&self, places: &[*mut u8], start: usize, skipped: usize, block: [usize; 2]) -> Arguments {
        let (row, column) = self.pass.row.map_or((0, 0), |row| ((start + skipped) / row, (start + skipped) % row));
        let mut arguments = Arguments::from_slice(&block.map(|size| size as u64));
        for operand in &self.pass.operands {
            let elements = match operand.role {
                Role::Repeated => {
                    // SAFETY: promised by the caller.
                    arguments.push(unsafe { lane_bits(places[operand.place], operand.dtype) });
                    continue;
                }
                Role::Read | Role::Write | Role::WriteUncached => skipped,
                Role::Rows { stride } => row * stride + column,
                Role::PerRow { stride } => row * stride,
                Role::Reduce(_) => {
                    assert!(skipped == 0, "a tile that is reduced is whole rows of whole granules");
                    0
                }
            };
            let address = places[operand.place].wrapping_add(elements * operand.dtype.size());
            assert!(operand.role != Role::WriteUncached || address.addr().is_multiple_of(self.pass.shape.bytes()));
            arguments.push(address.expose_provenance() as u64);
        }
        arguments
    }

    /// Runs fewer positions than a granule has, on copies of the operands that are long enough.
    ///
    /// # Safety
    /// The addresses among the arguments are valid for `len` elements.
    unsafe fn run_padded(&self, mut arguments: Arguments, len: usize) -> Result<()> {
        let is_copied = |operand: &Operand| !matches!(operand.role, Role::Repeated | Role::PerRow { .. });
        let originals = arguments.clone();
        let original =
            |position: usize| std::ptr::with_exposed_provenance_mut::<u8>(originals[FIRST_OPERAND + position] as usize);
        let mut copies = SmallVec::<[Padded; 8]>::from_elem(Padded([0; _]), self.pass.operands.len());
        let copies = copies.as_mut_ptr();
        let copy = |position: usize| copies.wrapping_add(position).cast::<u8>();
        for (position, operand) in self.pass.operands.iter().enumerate().filter(|(_, operand)| is_copied(operand)) {
            assert!(!matches!(operand.role, Role::Reduce(_)), "what is reduced is whole granules");
            if matches!(operand.role, Role::Read | Role::Rows { .. }) {
                // SAFETY: the original has `len` elements, and the copy has room for a granule.
                unsafe { copy(position).copy_from_nonoverlapping(original(position), len * operand.dtype.size()) };
            }
            arguments[FIRST_OPERAND + position] = copy(position).expose_provenance() as u64;
        }
        // SAFETY: each operand now has a granule of elements.
        unsafe { self.function.call(&arguments)? };
        for (position, operand) in self.pass.operands.iter().enumerate() {
            if matches!(operand.role, Role::Write | Role::WriteUncached) {
                // SAFETY: as for the copy above.
                unsafe { original(position).copy_from_nonoverlapping(copy(position), len * operand.dtype.size()) };
            }
        }
        Ok(())
    }
}

/// An `f32`, an `f64` or a bool, as a lane holds it.
///
/// # Safety
/// The element can be read.
pub(super) unsafe fn lane_bits(element: *const u8, dtype: DType) -> u64 {
    // SAFETY: promised by the caller.
    unsafe {
        match dtype.size() {
            1 => u64::from(*element != 0).wrapping_neg(),
            4 => element.cast::<u32>().read_unaligned().into(),
            8 => element.cast::<u64>().read_unaligned(),
            _ => unreachable!("a 16-bit float is cast first, and what is cast is not repeated"),
        }
    }
}

/// Other threads may not see what has been written past the caches until this is called.
fn finish_uncached_writes() {
    #[cfg(x86_kernels)]
    // SAFETY: every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
