//! The integer arithmetic of each format.

use std::arch::x86_64::*;

use bytemuck::{Pod, Zeroable, cast};

use crate::narrow::weight::BLOCK;

/// The instructions that a kernel multiplies and adds with, as a constant parameter.
pub(super) const AVX2: u8 = 0;
pub(super) const AVX_VNNI: u8 = 1;
pub(super) const AVX512_VNNI: u8 = 2;

/// A format of weights, and the form of the rows that are multiplied with it.
///
/// In a packed weight, each of a vector's 8 lanes belongs to one column of the result. A *step* multiplies the few integers in
/// a lane with those in one word of a row.
///
/// # Safety
/// The unsafe methods need AVX2, and the instructions that `WITH` names.
pub(super) trait Format: 'static {
    /// A block of a row.
    type Rounded: Pod + Send + Sync;
    /// The bytes of a block of the weight: an `f16` scale, and then the integers.
    const BYTES: usize;
    /// The steps in a block. That is twice its words of 32 bits.
    const STEPS: usize = (Self::BYTES - 2) / 2;

    fn round(values: &[f32; BLOCK]) -> Self::Rounded;
    fn scale(row: &Self::Rounded) -> f32;
    fn words(row: &Self::Rounded) -> &[i32];

    /// Eight integers that add up to the product of the weight's `integers` and those of a row.
    unsafe fn dot(integers: &[u8], row: &Self::Rounded) -> __m256i;

    /// Splits word `w` of each column into what the steps `w` and `w + STEPS / 2` read.
    unsafe fn split(words: __m256i) -> [__m256i; 2];
    unsafe fn start<const WITH: u8>(row: &Self::Rounded) -> __m256i;
    unsafe fn step<const WITH: u8>(sums: __m256i, weights: __m256i, words: __m256i) -> __m256i;
    /// The sums, as `i32`.
    unsafe fn finish<const WITH: u8>(sums: __m256i) -> __m256i;
}

/// Integers up to `limit` in magnitude, and their scale. That is not finite if a value is not.
#[inline(always)]
fn to_integers(values: &[f32; BLOCK], limit: f32) -> ([i16; BLOCK], f32) {
    // Adding this leaves the nearest integer in the low bits. Unlike a cast, it is vectorised.
    const ROUNDER: f32 = (3 << 22) as f32;
    let largest = f32::from_bits(values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits())));
    let factor = (limit / largest).min(f32::MAX);
    let mut integers = [0; BLOCK];
    for (integer, value) in integers.iter_mut().zip(values) {
        *integer = value.mul_add(factor, ROUNDER).to_bits() as i16;
    }
    (integers, largest / limit)
}

/// `q4_0`, with rows of 8 bits. The weight's integers are stored with 8 added.
pub(super) struct FourBits;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Bytes {
    words: [i32; BLOCK / 4],
    /// What takes the 8 off again, for the first two bytes of all words and for the last two.
    offsets: [i16; 2],
    scale: f32,
}

impl Format for FourBits {
    type Rounded = Bytes;
    const BYTES: usize = 18;

    #[inline(always)]
    fn round(values: &[f32; BLOCK]) -> Bytes {
        let (integers, scale) = to_integers(values, 127.0);
        let (mut bytes, mut sums) = ([0; BLOCK], [0i16; 4]);
        for (byte, integer) in bytes.iter_mut().zip(integers) {
            *byte = integer as i8;
        }
        for word in integers.as_chunks::<4>().0 {
            for (sum, integer) in sums.iter_mut().zip(word) {
                *sum = sum.wrapping_sub(integer.wrapping_mul(8));
            }
        }
        Bytes { words: cast(bytes), offsets: [sums[0].wrapping_add(sums[1]), sums[2].wrapping_add(sums[3])], scale }
    }

    #[inline(always)]
    fn scale(row: &Bytes) -> f32 {
        row.scale
    }

    #[inline(always)]
    fn words(row: &Bytes) -> &[i32] {
        &row.words
    }

    #[inline(always)]
    unsafe fn dot(integers: &[u8], row: &Bytes) -> __m256i {
        // SAFETY: the caller promises AVX2.
        unsafe {
            let twice = _mm256_broadcastsi128_si256(bytemuck::pod_read_unaligned(integers));
            let shifted = _mm256_srlv_epi32(twice, _mm256_setr_epi32(0, 0, 0, 0, 4, 4, 4, 4));
            let products = _mm256_maddubs_epi16(_mm256_and_si256(shifted, _mm256_set1_epi8(15)), cast(row.words));
            let excess = _mm256_maddubs_epi16(_mm256_set1_epi8(8), cast(row.words));
            _mm256_madd_epi16(_mm256_sub_epi16(products, excess), _mm256_set1_epi16(1))
        }
    }

    #[inline(always)]
    unsafe fn split(words: __m256i) -> [__m256i; 2] {
        // SAFETY: the caller promises AVX2.
        unsafe {
            let mask = _mm256_set1_epi8(15);
            [_mm256_and_si256(words, mask), _mm256_and_si256(_mm256_srli_epi32::<4>(words), mask)]
        }
    }

    /// Without VNNI, each lane has two sums of 16 bits. Either has 16 terms of at most 8 × 127, so it ends in range.
    #[inline(always)]
    unsafe fn start<const WITH: u8>(row: &Bytes) -> __m256i {
        // SAFETY: the caller promises AVX2.
        unsafe {
            let offsets = _mm256_set1_epi32(cast(row.offsets));
            if WITH == AVX2 { offsets } else { _mm256_madd_epi16(offsets, _mm256_set1_epi16(1)) }
        }
    }

    #[inline(always)]
    unsafe fn step<const WITH: u8>(sums: __m256i, weights: __m256i, words: __m256i) -> __m256i {
        // SAFETY: the caller promises these instructions.
        unsafe {
            match WITH {
                AVX_VNNI => _mm256_dpbusd_avx_epi32(sums, weights, words),
                AVX512_VNNI => _mm256_dpbusd_epi32(sums, weights, words),
                _ => _mm256_add_epi16(sums, _mm256_maddubs_epi16(weights, words)),
            }
        }
    }

    #[inline(always)]
    unsafe fn finish<const WITH: u8>(sums: __m256i) -> __m256i {
        // SAFETY: the caller promises AVX2.
        if WITH == AVX2 { unsafe { _mm256_madd_epi16(sums, _mm256_set1_epi16(1)) } } else { sums }
    }
}

/// `q8_0`, with rows of 16 bits. Products of bytes would overflow AVX2's sums, and avoiding that makes them no faster.
pub(super) struct EightBits;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Shorts {
    /// The integers at even positions, and then those at odd ones.
    words: [i32; BLOCK / 2],
    scale: f32,
}

impl Format for EightBits {
    type Rounded = Shorts;
    const BYTES: usize = 34;

    #[inline(always)]
    fn round(values: &[f32; BLOCK]) -> Shorts {
        let (integers, scale) = to_integers(values, 32767.0);
        let mut halves = [[0; BLOCK / 2]; 2];
        for (at, pair) in integers.as_chunks::<2>().0.iter().enumerate() {
            [halves[0][at], halves[1][at]] = *pair;
        }
        Shorts { words: cast(halves), scale }
    }

    #[inline(always)]
    fn scale(row: &Shorts) -> f32 {
        row.scale
    }

    #[inline(always)]
    fn words(row: &Shorts) -> &[i32] {
        &row.words
    }

    #[inline(always)]
    unsafe fn dot(integers: &[u8], row: &Shorts) -> __m256i {
        let [left_even, left_odd]: [__m256i; 2] = cast(row.words);
        // SAFETY: the caller promises AVX2.
        unsafe {
            let [even, odd] = Self::split(bytemuck::pod_read_unaligned(integers));
            _mm256_add_epi32(_mm256_madd_epi16(even, left_even), _mm256_madd_epi16(odd, left_odd))
        }
    }

    #[inline(always)]
    unsafe fn split(words: __m256i) -> [__m256i; 2] {
        // SAFETY: the caller promises AVX2.
        unsafe { [_mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(words)), _mm256_srai_epi16::<8>(words)] }
    }

    #[inline(always)]
    unsafe fn start<const WITH: u8>(_: &Shorts) -> __m256i {
        Zeroable::zeroed()
    }

    #[inline(always)]
    unsafe fn step<const WITH: u8>(sums: __m256i, weights: __m256i, words: __m256i) -> __m256i {
        // SAFETY: the caller promises these instructions.
        unsafe {
            match WITH {
                AVX_VNNI => _mm256_dpwssd_avx_epi32(sums, weights, words),
                AVX512_VNNI => _mm256_dpwssd_epi32(sums, weights, words),
                _ => _mm256_add_epi32(sums, _mm256_madd_epi16(weights, words)),
            }
        }
    }

    #[inline(always)]
    unsafe fn finish<const WITH: u8>(sums: __m256i) -> __m256i {
        sums
    }
}
