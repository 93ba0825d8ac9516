//! A hint to the caches.
#![allow(unsafe_code)]

/// Asks for a cache line now, so that it arrives during other work.
#[inline(always)]
#[cfg_attr(not(x86_kernels), expect(unused_variables))]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(x86_kernels)]
    // SAFETY: every x86-64 processor has the instruction, and it faults at no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}
