//! A reference-counted pointer whose memory comes from the pool.
//!
//! An operation on a small tensor costs less than a trip to the system allocator and the two atomic instructions with
//! which `Arc` drops its last owner. This pointer has no weak count, so its last owner needs neither.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering, fence};

use super::block::{ALIGN, Block, Class};
use super::pool;
use crate::error::fail;

/// The number of owners of an allocation.
pub(super) struct Owners(AtomicUsize);

impl Owners {
    #[inline]
    pub(super) fn one() -> Self {
        Self(AtomicUsize::new(1))
    }

    #[inline]
    pub(super) fn add(&self) {
        // Only leaked clones can get this far, and wrapping around would free memory that is in use.
        if self.0.fetch_add(1, Ordering::Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
    }

    /// Acquiring makes everything that former owners did visible to the sole one.
    #[inline]
    pub(super) fn is_one(&self) -> bool {
        self.0.load(Ordering::Acquire) == 1
    }

    /// Removes an owner, and says whether it was the last.
    #[inline]
    pub(super) fn remove(&self) -> bool {
        if self.is_one() {
            return true;
        }
        let was_last = self.0.fetch_sub(1, Ordering::Release) == 1;
        fence(Ordering::Acquire);
        was_last
    }
}

struct Counted<T> {
    owners: Owners,
    value: T,
}

pub(crate) struct Shared<T>(NonNull<Counted<T>>, PhantomData<Counted<T>>);

// SAFETY: as for `Arc`: any owner may read the value or drop it, on any thread.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: as for `Send`, since a reference can be cloned into an owner.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    const CLASS: Class = {
        assert!(align_of::<Counted<T>>() <= ALIGN);
        Class::for_object(size_of::<Counted<T>>())
    };

    #[inline(always)]
    pub(crate) fn new(value: T) -> Self {
        Self::new_with(
            #[inline(always)]
            || value,
        )
    }

    /// Takes the memory first, so that a large value can be built in its place.
    #[inline(always)]
    pub(crate) fn new_with(make: impl FnOnce() -> T) -> Self {
        let Some(block) = pool::take(Self::CLASS) else { fail!(OutOfMemory, "allocate", "out of memory") };
        let counted = block.into_raw().cast::<Counted<T>>();
        // SAFETY: the block is ours, and `CLASS` makes it large and aligned enough.
        unsafe { counted.write(Counted { owners: Owners::one(), value: make() }) };
        Self(counted, PhantomData)
    }

    #[inline]
    fn counted(&self) -> &Counted<T> {
        // SAFETY: the allocation lives as long as it has an owner.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(crate) fn is_unique(&self) -> bool {
        self.counted().owners.is_one()
    }

    /// The value, if this is its only owner.
    #[inline]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        if !self.is_unique() {
            return None;
        }
        // SAFETY: no other owner exists, and none can be made while `self` is borrowed.
        Some(unsafe { &mut self.0.as_mut().value })
    }

    /// A number that no other live `Shared` value has.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.0.addr().get()
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.counted().owners.add();
        Self(self.0, PhantomData)
    }
}

impl<T> Drop for Shared<T> {
    #[inline]
    fn drop(&mut self) {
        if self.counted().owners.remove() {
            // SAFETY: that was the last owner, and `new` took the block from this class.
            unsafe {
                self.0.drop_in_place();
                pool::give(Block::from_raw(self.0.cast(), Self::CLASS));
            }
        }
    }
}
