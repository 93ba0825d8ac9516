//! The AVX2 and AVX-512 tiers. One macro writes all four vector types from tables of intrinsics.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::lanewise::Lanewise;
use super::portable::inline_methods;
use super::vector::{Mask, Vector, branching_methods, derived_operators};

/// Calls an intrinsic that touches no memory.
macro_rules! call {
    ($call:expr) => {
        // SAFETY: the vector types of this module reach a kernel only through `dispatch`, after it has found that the
        // processor has their instructions.
        unsafe { $call }
    };
}

macro_rules! x86_vector {
    (
        $name:ident($register:ty) = [$elem:ty; $lanes:literal], registers: $registers:literal, pieces: $piece:ty,
        operators: [$($trait:ident $operator:ident $operator_intrinsic:ident),+],
        lanewise: [$($method:ident $intrinsic:ident),+],
        on_bits: [$($bits_method:ident $bits_intrinsic:ident),+], mul_low_words: $mul_low_words:ident,
        shifts: [$($shift_method:ident $shift_intrinsic:ident),+],
        splat: $splat:ident, mul_add: $mul_add:ident, sqrt: $sqrt:ident, round: $round:ident,
        mask: $mask:ident($mask_register:ty), compare: $compare:ident,
        bits: |$bits_mask:ident| $bits:expr,
        select: |$select_mask:ident, $if_true:ident, $if_false:ident| $select:expr,
        load: |$load_mask:ident, $source:ident| $load:expr,
        store: |$stored:ident, $target:ident| $store:expr,
    ) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name($register);

        #[derive(Clone, Copy)]
        pub(crate) struct $mask($mask_register);

        $(impl std::ops::$trait for $name {
            type Output = Self;
            #[inline(always)]
            fn $operator(self, other: Self) -> Self {
                Self(call!($operator_intrinsic(self.0, other.0)))
            }
        })+
        derived_operators!($name);

        impl Mask for $mask {
            #[inline(always)]
            fn bits(self) -> u32 {
                let $bits_mask = self.0;
                $bits
            }
        }

        impl Vector for $name {
            type Array = [$elem; $lanes];
            const REGISTERS: usize = $registers;
            const IS_X86: bool = true;

            inline_methods! {
                fn from_array(lanes: Self::Array) -> Self { Self(cast(lanes)) }
                fn to_array(self) -> Self::Array { cast(self.0) }
                fn load_partial(values: &[$elem], fill: $elem) -> Self {
                    if values.is_empty() {
                        // A masked access at a dangling address is legal, but takes hundreds of cycles.
                        return Self::splat(fill);
                    }
                    let mask = Self::first_lanes(values.len());
                    let ($load_mask, $source) = (mask.0, values.as_ptr());
                    // SAFETY: as for `call!`, and the mask leaves out every lane past the end of `values`.
                    Self::select(mask, Self(unsafe { $load }), Self::splat(fill))
                }
                fn store_partial(self, values: &mut [$elem]) {
                    let ($stored, $target) = (self, values);
                    $store
                }
                fn mul_low_words(self, other: Self) -> Self { Self(cast(call!($mul_low_words(cast(self.0), cast(other.0))))) }
                fn sum(self) -> $elem {
                    let [first, rest @ ..] = cast::<_, [$piece; size_of::<$register>() / 16]>(self.0);
                    rest.into_iter().fold(first, |total, piece| total + piece).reduce_add()
                }
                fn largest(self) -> $elem {
                    let [first, rest @ ..] = cast::<_, [$piece; size_of::<$register>() / 16]>(self.0);
                    // Not `wide`'s own reduction: its inline SSE shuffles cost hundreds of cycles among AVX instructions.
                    let [first, rest @ ..] = rest.into_iter().fold(first, <$piece>::fast_max).to_array();
                    rest.into_iter().fold(first, |largest, lane| if lane > largest { lane } else { largest })
                }
            }
        }

        impl Lanewise for $name {
            type Elem = $elem;
            type Mask = $mask;
            const FUSED: bool = true;

            branching_methods!();
            inline_methods! {
                $(fn $method(self, other: Self) -> Self { Self(call!($intrinsic(self.0, other.0))) })+
                $(fn $bits_method(self, other: Self) -> Self {
                    Self(cast(call!($bits_intrinsic(cast(self.0), cast(other.0)))))
                })+
                $(fn $shift_method(self, count: u32) -> Self {
                    Self(cast(call!($shift_intrinsic(cast(self.0), _mm_cvtsi32_si128(count as i32)))))
                })+
                fn splat(value: $elem) -> Self { Self(call!($splat(value))) }
                fn mul_add(self, factor: Self, addend: Self) -> Self { Self(call!($mul_add(self.0, factor.0, addend.0))) }
                fn sqrt(self) -> Self { Self(call!($sqrt(self.0))) }
                fn floor(self) -> Self { Self(call!($round::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0))) }
                fn ceil(self) -> Self { Self(call!($round::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0))) }
                fn trunc(self) -> Self { Self(call!($round::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self.0))) }
                fn round(self) -> Self { Self(call!($round::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))) }
                fn lt(self, other: Self) -> $mask { $mask(call!($compare::<_CMP_LT_OQ>(self.0, other.0))) }
                fn le(self, other: Self) -> $mask { $mask(call!($compare::<_CMP_LE_OQ>(self.0, other.0))) }
                fn eq(self, other: Self) -> $mask { $mask(call!($compare::<_CMP_EQ_OQ>(self.0, other.0))) }
                fn select(mask: $mask, if_true: Self, if_false: Self) -> Self {
                    let ($select_mask, $if_true, $if_false) = (mask.0, if_true.0, if_false.0);
                    Self(call!($select))
                }
            }
        }
    };
}

macro_rules! mask_operators {
    ($mask:ident, |$a:ident, $b:ident| and: $and:expr, or: $or:expr, not: $not:expr) => {
        impl std::ops::BitAnd for $mask {
            type Output = Self;
            inline_methods! { fn bitand(self, other: Self) -> Self { let ($a, $b) = (self.0, other.0); Self($and) } }
        }
        impl std::ops::BitOr for $mask {
            type Output = Self;
            inline_methods! { fn bitor(self, other: Self) -> Self { let ($a, $b) = (self.0, other.0); Self($or) } }
        }
        impl std::ops::Not for $mask {
            type Output = Self;
            inline_methods! { fn not(self) -> Self { let $a = self.0; Self($not) } }
        }
    };
}

pub(super) mod avx2 {
    use super::*;

    /// One move for each bit of the length. AVX2's masked store is far slower on AMD processors.
    #[inline(always)]
    fn store_in_pieces<V: Vector>(vector: V, target: &mut [V::Elem]) {
        let (lanes, len) = (vector.to_array(), target.len().min(V::LANES));
        for piece in [8, 4, 2, 1] {
            if len & piece != 0 {
                let at = len & !(2 * piece - 1);
                target[at..][..piece].copy_from_slice(&lanes.as_ref()[at..][..piece]);
            }
        }
    }

    x86_vector! {
        F32(__m256) = [f32; 8], registers: 16, pieces: wide::f32x4,
        operators: [Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps],
        lanewise: [min _mm256_min_ps, max _mm256_max_ps, and _mm256_and_ps, or _mm256_or_ps, xor _mm256_xor_ps],
        on_bits: [add_bits _mm256_add_epi32, sub_bits _mm256_sub_epi32], mul_low_words: _mm256_mul_epu32,
        shifts: [shift_bits_left _mm256_sll_epi32, shift_bits_right _mm256_srl_epi32],
        splat: _mm256_set1_ps, mul_add: _mm256_fmadd_ps, sqrt: _mm256_sqrt_ps, round: _mm256_round_ps,
        mask: Mask32(__m256), compare: _mm256_cmp_ps,
        bits: |mask| call!(_mm256_movemask_ps(mask)) as u32,
        select: |mask, if_true, if_false| _mm256_blendv_ps(if_false, if_true, mask),
        load: |mask, source| _mm256_maskload_ps(source, cast(mask)),
        store: |vector, target| store_in_pieces(vector, target),
    }
    mask_operators!(Mask32, |a, b| and: call!(_mm256_and_ps(a, b)), or: call!(_mm256_or_ps(a, b)),
        not: call!(_mm256_xor_ps(a, cast([u64::MAX; 4]))));

    x86_vector! {
        F64(__m256d) = [f64; 4], registers: 16, pieces: wide::f64x2,
        operators: [Add add _mm256_add_pd, Sub sub _mm256_sub_pd, Mul mul _mm256_mul_pd, Div div _mm256_div_pd],
        lanewise: [min _mm256_min_pd, max _mm256_max_pd, and _mm256_and_pd, or _mm256_or_pd, xor _mm256_xor_pd],
        on_bits: [add_bits _mm256_add_epi64, sub_bits _mm256_sub_epi64], mul_low_words: _mm256_mul_epu32,
        shifts: [shift_bits_left _mm256_sll_epi64, shift_bits_right _mm256_srl_epi64],
        splat: _mm256_set1_pd, mul_add: _mm256_fmadd_pd, sqrt: _mm256_sqrt_pd, round: _mm256_round_pd,
        mask: Mask64(__m256d), compare: _mm256_cmp_pd,
        bits: |mask| call!(_mm256_movemask_pd(mask)) as u32,
        select: |mask, if_true, if_false| _mm256_blendv_pd(if_false, if_true, mask),
        load: |mask, source| _mm256_maskload_pd(source, cast(mask)),
        store: |vector, target| store_in_pieces(vector, target),
    }
    mask_operators!(Mask64, |a, b| and: call!(_mm256_and_pd(a, b)), or: call!(_mm256_or_pd(a, b)),
        not: call!(_mm256_xor_pd(a, cast([u64::MAX; 4]))));
}

pub(super) mod avx512 {
    use super::*;

    x86_vector! {
        F32(__m512) = [f32; 16], registers: 32, pieces: wide::f32x4,
        operators: [Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps],
        lanewise: [min _mm512_min_ps, max _mm512_max_ps, and _mm512_and_ps, or _mm512_or_ps, xor _mm512_xor_ps],
        on_bits: [add_bits _mm512_add_epi32, sub_bits _mm512_sub_epi32], mul_low_words: _mm512_mul_epu32,
        shifts: [shift_bits_left _mm512_sll_epi32, shift_bits_right _mm512_srl_epi32],
        splat: _mm512_set1_ps, mul_add: _mm512_fmadd_ps, sqrt: _mm512_sqrt_ps, round: _mm512_roundscale_ps,
        mask: Mask32(__mmask16), compare: _mm512_cmp_ps_mask,
        bits: |mask| mask.into(),
        select: |mask, if_true, if_false| _mm512_mask_blend_ps(mask, if_false, if_true),
        load: |mask, source| _mm512_maskz_loadu_ps(mask, source),
        // SAFETY: as for `call!`, and the mask leaves out every lane past the end of `target`.
        store: |vector, target| unsafe {
            _mm512_mask_storeu_ps(target.as_mut_ptr(), Self::first_lanes(target.len()).0, vector.0)
        },
    }
    mask_operators!(Mask32, |a, b| and: a & b, or: a | b, not: !a);

    x86_vector! {
        F64(__m512d) = [f64; 8], registers: 32, pieces: wide::f64x2,
        operators: [Add add _mm512_add_pd, Sub sub _mm512_sub_pd, Mul mul _mm512_mul_pd, Div div _mm512_div_pd],
        lanewise: [min _mm512_min_pd, max _mm512_max_pd, and _mm512_and_pd, or _mm512_or_pd, xor _mm512_xor_pd],
        on_bits: [add_bits _mm512_add_epi64, sub_bits _mm512_sub_epi64], mul_low_words: _mm512_mul_epu32,
        shifts: [shift_bits_left _mm512_sll_epi64, shift_bits_right _mm512_srl_epi64],
        splat: _mm512_set1_pd, mul_add: _mm512_fmadd_pd, sqrt: _mm512_sqrt_pd, round: _mm512_roundscale_pd,
        mask: Mask64(__mmask8), compare: _mm512_cmp_pd_mask,
        bits: |mask| mask.into(),
        select: |mask, if_true, if_false| _mm512_mask_blend_pd(mask, if_false, if_true),
        load: |mask, source| _mm512_maskz_loadu_pd(mask, source),
        // SAFETY: as for `call!`, and the mask leaves out every lane past the end of `target`.
        store: |vector, target| unsafe {
            _mm512_mask_storeu_pd(target.as_mut_ptr(), Self::first_lanes(target.len()).0, vector.0)
        },
    }
    mask_operators!(Mask64, |a, b| and: a & b, or: a | b, not: !a);
}
