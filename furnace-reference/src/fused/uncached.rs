//! Writing past the caches, which spares reading each line of a result in before it is overwritten.
#![allow(unsafe_code)]

#[cfg(x86_kernels)]
use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

/// Copies between slices of one length.
///
/// # Safety
/// This thread must call [`finish_writing_through`] before anything else touches the target.
#[inline]
pub(super) unsafe fn write_through(target: &mut [u8], source: &[u8]) {
    #[cfg(x86_kernels)]
    {
        let (head, vectors, tail) = bytemuck::pod_align_to_mut::<u8, __m128i>(target);
        let (first, rest) = source.split_at(head.len());
        let (middle, last) = rest.split_at(size_of_val(vectors));
        head.copy_from_slice(first);
        tail.copy_from_slice(last);
        for (vector, &bytes) in vectors.iter_mut().zip(middle.as_chunks::<16>().0) {
            // SAFETY: every x86-64 processor has the instruction, the place is aligned, and the caller will fence it.
            unsafe { _mm_stream_si128(vector, bytemuck::cast(bytes)) };
        }
    }
    #[cfg(not(x86_kernels))]
    target.copy_from_slice(source);
}

pub(super) fn finish_writing_through() {
    #[cfg(x86_kernels)]
    // SAFETY: every x86-64 processor has the instruction.
    unsafe {
        _mm_sfence();
    }
}
