//! The loops over blocks, for either format.

use std::arch::x86_64::*;

use bytemuck::{Zeroable, cast, pod_read_unaligned};

use super::formats::{AVX_VNNI, AVX2, AVX512_VNNI, Format};
use crate::matrix::{Mat, MatMut, bands, blocks};

/// The columns of a packed part of the weight: two vectors.
pub(super) const PANEL: usize = 16;

/// Sets some columns of the result, at most a panel's, from the rows and that panel.
pub(super) type PanelKernel<F> = unsafe fn(MatMut<f32>, Mat<<F as Format>::Rounded>, &[[__m256i; 2]]);

/// Fills `rounded` from the first blocks of `values`.
#[target_feature(enable = "avx2,fma")]
pub(super) fn round<F: Format>(rounded: &mut [F::Rounded], values: &[f32]) {
    for (rounded, values) in rounded.iter_mut().zip(values.as_chunks().0) {
        *rounded = F::round(values);
    }
}

/// Sets `out` to `rows weightᵀ`, reading the weight as it lies.
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) fn stream<F: Format>(mut out: MatMut<f32>, rows: Mat<F::Rounded>, weight: Mat<u8>) {
    const COLS: usize = 4;
    for cols in bands::<COLS>(weight.rows()) {
        let column = |col: usize| weight.row(cols[col]).chunks_exact(F::BYTES);
        for row in 0..rows.rows() {
            let mut sums = [_mm256_setzero_ps(); COLS];
            let columns = column(0).zip(column(1)).zip(column(2).zip(column(3)));
            for (left, ((a, b), (c, d))) in rows.row(row).iter().zip(columns) {
                for (sum, block) in sums.iter_mut().zip([a, b, c, d]) {
                    let scale = _mm256_cvtph_ps(_mm_set1_epi16(pod_read_unaligned(&block[..2])));
                    // SAFETY: this function has AVX2.
                    let products = _mm256_cvtepi32_ps(unsafe { F::dot(&block[2..], left) });
                    *sum = _mm256_fmadd_ps(products, _mm256_mul_ps(scale, _mm256_set1_ps(F::scale(left))), *sum);
                }
            }
            let halves = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
            let [low, high]: [__m128; 2] = cast(halves);
            for (col, sum) in cols.into_iter().zip(cast::<_, [f32; COLS]>(_mm_add_ps(low, high))) {
                out.row(row)[col] = sum;
            }
        }
    }
}

/// Writes the values that there is room for. The whole ones need no call of `memcpy`.
#[inline(always)]
fn write_some(out: &mut [f32], values: [f32; PANEL]) {
    match out.first_chunk_mut() {
        Some(whole) => *whole = values,
        None => out.iter_mut().zip(values).for_each(|(out, value)| *out = value),
    }
}

/// Packs up to [`PANEL`] rows of the weight. For each block the panel has its steps, and then its scales as `f32`.
#[target_feature(enable = "avx2,f16c")]
pub(super) fn pack<F: Format>(panel: &mut [[__m256i; 2]], weight: Mat<u8>) {
    for (block, packed) in panel.chunks_exact_mut(F::STEPS + 1).enumerate() {
        let (mut scales, mut words) = ([0u16; PANEL], [[0u32; PANEL]; 8]);
        for col in 0..weight.rows().min(PANEL) {
            let bytes = &weight.row(col)[block * F::BYTES..][..F::BYTES];
            scales[col] = pod_read_unaligned(&bytes[..2]);
            for (words, word) in words.iter_mut().zip(bytes[2..].as_chunks().0) {
                words[col] = u32::from_le_bytes(*word);
            }
        }
        for (half, scales) in cast::<_, [__m128i; 2]>(scales).into_iter().enumerate() {
            for (word, words) in words.iter().enumerate().take(F::STEPS / 2) {
                // SAFETY: this function has AVX2.
                let steps = unsafe { F::split(cast::<_, [__m256i; 2]>(*words)[half]) };
                [packed[word][half], packed[word + F::STEPS / 2][half]] = steps;
            }
            packed[F::STEPS][half] = cast(_mm256_cvtph_ps(scales));
        }
    }
}

/// Declares a [`PanelKernel`] for each set of instructions.
macro_rules! panel_kernels {
    ($($name:ident $with:ident $features:literal,)*) => {$(
        #[target_feature(enable = $features)]
        pub(super) fn $name<F: Format>(mut out: MatMut<f32>, rows: Mat<F::Rounded>, panel: &[[__m256i; 2]]) {
            for strip in blocks(rows.rows(), TILE_ROWS) {
                // SAFETY: this function has the instructions.
                let sums = unsafe { tile::<F, $with>(rows.block(strip.clone(), ..), panel) };
                for (row, sums) in strip.zip(sums) {
                    write_some(out.row(row), cast(sums));
                }
            }
        }
    )*};
}
panel_kernels! {
    with_avx2 AVX2 "avx2,fma",
    with_avx_vnni AVX_VNNI "avx2,fma,avxvnni",
    with_avx512_vnni AVX512_VNNI "avx2,fma,avx512vnni,avx512vl",
}

const TILE_ROWS: usize = 4;

/// The products of a panel with some rows. If those are too few, the last is repeated.
///
/// # Safety
/// The processor must have AVX2, FMA and the instructions that `WITH` names.
#[inline(always)]
unsafe fn tile<F: Format, const WITH: u8>(rows: Mat<F::Rounded>, panel: &[[__m256i; 2]]) -> [[__m256; 2]; TILE_ROWS] {
    let count = rows.cols();
    let mut lefts: [&[F::Rounded]; TILE_ROWS] = [&[]; TILE_ROWS];
    for (row, left) in lefts.iter_mut().enumerate() {
        *left = &rows.row(row.min(rows.rows() - 1))[..count];
    }
    let mut totals: [[__m256; 2]; TILE_ROWS] = Zeroable::zeroed();
    for (block, packed) in (0..count).zip(panel.chunks_exact(F::STEPS + 1)) {
        // SAFETY: promised by the caller.
        unsafe {
            let mut sums: [[__m256i; 2]; TILE_ROWS] = Zeroable::zeroed();
            for (sums, left) in sums.iter_mut().zip(lefts) {
                *sums = [F::start::<WITH>(&left[block]); 2];
            }
            for (step, weights) in packed[..F::STEPS].iter().enumerate() {
                for (sums, left) in sums.iter_mut().zip(lefts) {
                    let words = _mm256_set1_epi32(F::words(&left[block])[step]);
                    for (sum, weights) in sums.iter_mut().zip(weights) {
                        *sum = in_register(F::step::<WITH>(*sum, *weights, words));
                    }
                }
            }
            for ((totals, sums), left) in totals.iter_mut().zip(sums).zip(lefts) {
                for ((total, sum), scales) in totals.iter_mut().zip(sums).zip(packed[F::STEPS]) {
                    let scales = _mm256_mul_ps(cast(scales), _mm256_set1_ps(F::scale(&left[block])));
                    *total = _mm256_fmadd_ps(_mm256_cvtepi32_ps(F::finish::<WITH>(sum)), scales, *total);
                }
            }
        }
    }
    totals
}

/// Keeps the compiler from regrouping a sum of integers, for which it would hold every term and run out of registers.
#[inline]
#[target_feature(enable = "avx2")]
fn in_register(mut sum: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}
