//! Raw blocks of memory in size classes, and lists of idle ones.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

/// Blocks are aligned to a cache line, which is also the widest vector.
pub(super) const ALIGN: usize = 64;

/// Objects never share a class with buffers: an object's padding is uninitialised, and a buffer's bytes must not be.
const OBJECT_CLASSES: usize = 16;

/// A block size. Buffers have four to a doubling, so at most a fifth of a block goes unused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Class(usize);

impl Class {
    pub(super) const COUNT: usize = Self::for_buffer(isize::MAX as usize).0 + 1;
    /// Classes below this index are small enough for a thread to keep to itself.
    pub(super) const SMALL: usize = Self::for_buffer(64 << 10).0 + 1;

    pub(super) const fn for_object(bytes: usize) -> Class {
        assert!(bytes > 0 && bytes <= OBJECT_CLASSES * ALIGN);
        Class((bytes - 1) / ALIGN)
    }

    /// The class with room for one line of header and then `bytes`.
    #[inline]
    pub(super) const fn for_buffer(bytes: usize) -> Class {
        let lines = bytes.saturating_sub(1) / ALIGN;
        // The logarithm is a slow instruction on some processors, and the smallest buffers can least afford it.
        let shift = if lines < 8 { 0 } else { lines.ilog2() as usize - 2 };
        Class(OBJECT_CLASSES + shift * 4 + (lines >> shift))
    }

    pub(super) fn all() -> impl Iterator<Item = Class> {
        (0..Self::COUNT).map(Class)
    }

    #[inline]
    pub(super) const fn index(self) -> usize {
        self.0
    }

    #[inline]
    pub(super) fn bytes(self) -> usize {
        static BYTES: [usize; Class::COUNT] = {
            let (mut table, mut class) = ([0; Class::COUNT], 0);
            while class < Class::COUNT {
                table[class] = Class(class).size();
                class += 1;
            }
            table
        };
        BYTES.get(self.0).copied().unwrap_or(usize::MAX)
    }

    const fn size(self) -> usize {
        let lines = match self.0.checked_sub(OBJECT_CLASSES) {
            None => self.0 + 1,
            Some(step @ 0..4) => step + 2,
            Some(step) => ((step % 4 + 5) << (step / 4 - 1)) + 1,
        };
        lines.saturating_mul(ALIGN)
    }

    /// Asking for no alignment, and aligning by hand, lets the system give zeroed pages without touching them.
    fn system_layout(self) -> Option<Layout> {
        Layout::from_size_align(self.bytes().checked_add(ALIGN)?, 1).ok()
    }
}

/// Sole ownership of one block. Dropping it leaks the block.
pub(super) struct Block {
    start: NonNull<u8>,
    class: Class,
}

impl Block {
    /// Takes a zeroed block from the system.
    pub(super) fn allocate(class: Class) -> Option<Block> {
        // SAFETY: the layout's size is not zero.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(class.system_layout()?) })?;
        let padding = ALIGN - base.addr().get() % ALIGN;
        // SAFETY: `padding` is in 1..=ALIGN, and the allocation has ALIGN bytes to spare.
        let start = unsafe {
            base.add(padding - 1).write(padding as u8);
            base.add(padding)
        };
        advise_huge_pages(start, class.bytes());
        Some(Block { start, class })
    }

    /// Gives the block back to the system.
    pub(super) fn free(self) {
        let layout = self.class.system_layout().expect("the block was allocated with this layout");
        // SAFETY: `allocate` wrote the distance to the allocation's base just before the block.
        unsafe { alloc::dealloc(self.start.sub(self.start.sub(1).read().into()).as_ptr(), layout) }
    }

    #[inline]
    pub(super) fn class(&self) -> Class {
        self.class
    }

    #[inline]
    pub(super) fn into_raw(self) -> NonNull<u8> {
        self.start
    }

    /// # Safety
    /// `start` came from `into_raw` of a block of this class, and nothing uses that memory any more.
    #[inline]
    pub(super) unsafe fn from_raw(start: NonNull<u8>, class: Class) -> Block {
        Block { start, class }
    }
}

/// Asks for large pages, which make the first touch of a large block, and every pass over it, cheaper. It is only a hint.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn advise_huge_pages(start: NonNull<u8>, bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let skipped = start.addr().get().wrapping_neg() % HUGE_PAGE;
        if bytes >= 2 * HUGE_PAGE {
            // SAFETY: the range lies in the block, and this advice changes none of its contents.
            unsafe {
                libc::madvise(
                    start.add(skipped).as_ptr().cast(),
                    (bytes - skipped) / HUGE_PAGE * HUGE_PAGE,
                    libc::MADV_HUGEPAGE,
                )
            };
        }
    }
}

type Link = Option<NonNull<u8>>;

/// A stack of idle blocks for each of the first `N` classes, linked through the blocks' first words.
pub(super) struct FreeLists<const N: usize>([Cell<Link>; N]);

// SAFETY: the lists own their blocks, which are plain memory.
unsafe impl<const N: usize> Send for FreeLists<N> {}

impl<const N: usize> FreeLists<N> {
    pub(super) const fn new() -> Self {
        Self([const { Cell::new(None) }; N])
    }

    #[inline]
    pub(super) fn push(&self, block: Block) {
        let next = self.0[block.class.0].replace(Some(block.start));
        // SAFETY: we own the block, and it is aligned and large enough for a link.
        unsafe { block.start.cast::<Link>().write(next) };
    }

    #[inline]
    pub(super) fn pop(&self, class: Class) -> Option<Block> {
        let head = self.0.get(class.0)?;
        let start = head.get()?;
        // SAFETY: `push` wrote a link there, and the list has owned the block since.
        head.set(unsafe { start.cast::<Link>().read() });
        Some(Block { start, class })
    }
}
