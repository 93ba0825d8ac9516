//! Converts between `f16` and `f32`. The `half` crate has the same instructions, but makes a call for every vector.

#![allow(unsafe_code)]

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::Vector;

/// Reads the first `V::LANES` values, inside a vectorised kernel.
#[inline(always)]
pub(crate) fn load_f16<V: Vector<Elem = f32>>(values: &[f16]) -> V {
    let values = &values[..V::LANES];
    #[cfg(x86_kernels)]
    if V::IS_X86 {
        use std::arch::x86_64::{_mm256_cvtph_ps, _mm512_cvtph_ps};

        use bytemuck::{cast, cast_slice, pod_read_unaligned as read};
        // SAFETY: a kernel gets such a vector only in the tier that has the instruction for its width.
        return V::from_array(unsafe {
            match V::LANES {
                8 => cast(_mm256_cvtph_ps(read(cast_slice(values)))),
                _ => cast(_mm512_cvtph_ps(read(cast_slice(values)))),
            }
        });
    }
    let mut lanes = V::zero().to_array();
    values.convert_to_f32_slice(lanes.as_mut());
    V::from_array(lanes)
}

pub(crate) fn widen_f16(target: &mut [f32], source: &[f16]) {
    #[cfg(x86_kernels)]
    if super::tier::has_avx2() {
        // SAFETY: that tier includes F16C.
        return unsafe { f16c::widen(target, source) };
    }
    source.convert_to_f32_slice(target);
}

pub(crate) fn narrow_to_f16(target: &mut [f16], source: &[f32]) {
    #[cfg(x86_kernels)]
    if super::tier::has_avx2() {
        // SAFETY: that tier includes F16C.
        return unsafe { f16c::narrow(target, source) };
    }
    target.convert_from_f32_slice(source);
}

#[cfg(x86_kernels)]
mod f16c {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;

    use super::{HalfFloatSliceExt, f16};

    #[target_feature(enable = "avx2,f16c")]
    pub(super) fn widen(target: &mut [f32], source: &[f16]) {
        let (target, source) = (target.as_chunks_mut::<8>(), source.as_chunks::<8>());
        for (to, &from) in target.0.iter_mut().zip(source.0) {
            *to = cast(_mm256_cvtph_ps(cast(from)));
        }
        source.1.convert_to_f32_slice(target.1);
    }

    #[target_feature(enable = "avx2,f16c")]
    pub(super) fn narrow(target: &mut [f16], source: &[f32]) {
        let (target, source) = (target.as_chunks_mut::<8>(), source.as_chunks::<8>());
        for (to, &from) in target.0.iter_mut().zip(source.0) {
            *to = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(from)));
        }
        target.1.convert_from_f32_slice(source.1);
    }
}
