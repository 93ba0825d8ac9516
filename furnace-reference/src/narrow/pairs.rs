//! Rows of `bf16` times a weight of `bf16`, by the instructions that multiply pairs of those: AMX, or else AVX-512 BF16.
//!
//! Both add up in `f32`, and take subnormal numbers for 0.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::arch::{asm, is_x86_feature_detected as has};
use std::sync::LazyLock;

use bytemuck::{cast, cast_slice, cast_slice_mut};
use furnace_core::backend::RawTensor;
use furnace_core::{DType, Result};
use half::bf16;

use super::trial;
use super::weight::{Rows, Weight};
use crate::matmul::{copy, task_count};
use crate::matrix::{Mat, MatMut, blocks};
use crate::operand::{Operand, Temp};
use crate::simd::instruction_set;

/// The rows and columns of a tile. The inner size is padded to a multiple of it too.
const SIDE: usize = 32;

type Tile = [[f32; SIDE]; SIDE];
/// Two neighbouring terms of each column of a tile.
type Pairs = [[bf16; 2]; SIDE];
/// Multiplies `SIDE` rows, which lie one after another, with a tile's columns. Those have a positive multiple of `SIDE` terms.
type Kernel = unsafe fn(&mut Tile, &[bf16], &[Pairs]);

/// Sets `out` to the product, if the dtypes and the processor allow it. It says whether it has.
pub(super) fn multiply(out: MatMut<f32>, rows: RawTensor, weight: Weight) -> Result<bool> {
    static KERNEL: LazyLock<Option<Kernel>> = LazyLock::new(best_kernel);
    let (DType::BF16, Rows::BF16(matrix)) = (rows.dtype(), weight.rows) else { return Ok(false) };
    let Some(kernel) = *KERNEL else { return Ok(false) };
    let matrix = if weight.is_transposed { matrix.t() } else { matrix };
    multiply_with(kernel, out, Operand::new(rows)?.matrix(0), matrix).map(|()| true)
}

/// It is called only with a kernel that the processor can run.
fn multiply_with(kernel: Kernel, out: MatMut<f32>, a: Mat<bf16>, b: Mat<bf16>) -> Result<()> {
    let (m, k, n, depth) = (a.rows(), a.cols(), b.cols(), a.cols().next_multiple_of(SIDE));
    let mut padded = Temp::new(m.next_multiple_of(SIDE) * depth)?;
    padded.fill(bf16::ZERO);
    copy(MatMut::new(&mut padded, m, depth).block(.., ..k), a);
    let padded = &padded[..m.next_multiple_of(SIDE) * depth];
    let width = n.div_ceil(task_count(1, m, k, n)).next_multiple_of(SIDE);
    out.try_for_each_tile(m, width, |mut out, _, own| {
        let (mut panel, mut tile) = (Temp::<Pairs>::new(depth / 2)?, [[0.0; SIDE]; SIDE]);
        cast_slice_mut::<_, u8>(&mut panel).fill(0);
        for cols in blocks(own.len(), SIDE) {
            for (col, source) in cols.clone().enumerate() {
                for term in 0..k {
                    panel[term / 2][col][term % 2] = b.at(term, own.start + source);
                }
            }
            for (rows, left) in blocks(m, SIDE).zip(padded.chunks_exact(SIDE * depth)) {
                // SAFETY: the processor can run the kernel.
                unsafe { kernel(&mut tile, left, &panel[..depth / 2]) };
                for (row, sums) in rows.zip(&tile) {
                    out.row(row)[cols.clone()].copy_from_slice(&sums[..cols.len()]);
                }
            }
        }
        Ok(())
    })
}

fn best_kernel() -> Option<Kernel> {
    if instruction_set() != "avx512" {
        None
    } else if enable_amx() && passes_trial("AMX", with_amx) {
        Some(with_amx)
    } else {
        (has!("avx512bf16") && passes_trial("AVX-512 BF16", with_avx512)).then_some(with_avx512 as Kernel)
    }
}

/// The operands are small integers, so every order of adding gives the same sums.
fn passes_trial(instructions: &str, kernel: Kernel) -> bool {
    let (m, k, n) = (SIDE + 5, 2 * SIDE + 3, SIDE + 7);
    let values: Vec<bf16> = trial::bytes().take((m + n) * k).map(|byte| bf16::from(byte.cast_signed())).collect();
    let (a, b) = (Mat::new(&values, m, k), Mat::new(&values[m * k..], k, n));
    let element = |at: usize| (0..k).map(|term| a.at(at / n, term).to_f32() * b.at(term, at % n).to_f32()).sum();
    let (plain, mut results) = ((0..m * n).map(element).collect::<Vec<f32>>(), vec![0.0; m * n]);
    multiply_with(kernel, MatMut::new(&mut results, m, n), a, b).is_ok()
        && trial::passes(instructions, &results, &plain)
}

#[target_feature(enable = "avx512f,avx512bf16")]
fn with_avx512(tile: &mut Tile, left: &[bf16], right: &[Pairs]) {
    const ROWS: usize = 8;
    let words: &[[bf16; 2]] = cast_slice(left);
    for (tile, words) in tile.as_chunks_mut::<ROWS>().0.iter_mut().zip(words.chunks_exact(ROWS * right.len())) {
        let mut sums = [[_mm512_setzero_ps(); 2]; ROWS];
        for (term, pairs) in right.iter().enumerate() {
            for (row, sums) in sums.iter_mut().enumerate() {
                let word = _mm512_set1_epi32(cast(words[row * right.len() + term]));
                for (sum, pairs) in sums.iter_mut().zip(cast::<_, [__m512i; 2]>(*pairs)) {
                    // SAFETY: any 512 bits are a vector of `bf16`.
                    let [a, b] = unsafe { std::mem::transmute::<[__m512i; 2], [__m512bh; 2]>([word, pairs]) };
                    *sum = _mm512_dpbf16_ps(*sum, a, b);
                }
            }
        }
        *tile = cast(sums);
    }
}

/// Whether the processor has AMX for `bf16`, and the system lets this process use its registers. Linux must be asked.
fn enable_amx() -> bool {
    const AMX_BF16_AND_TILES: u32 = 1 << 22 | 1 << 24;
    const ARCH_PRCTL: i64 = 158;
    const REQUEST_PERMISSION: u64 = 0x1023;
    const TILE_DATA: u64 = 18;
    #[allow(unused_unsafe, reason = "the function is safe only in recent versions of Rust")]
    // SAFETY: every x86-64 processor has the instruction, and one with AVX-512 has this leaf.
    let features = unsafe { __cpuid_count(7, 0) }.edx;
    if !cfg!(target_os = "linux") || features & AMX_BF16_AND_TILES != AMX_BF16_AND_TILES {
        return false;
    }
    let status: i64;
    // SAFETY: this call of Linux touches no memory, and changes only the registers that are named.
    unsafe {
        asm!(
            "syscall",
            inout("rax") ARCH_PRCTL => status, in("rdi") REQUEST_PERMISSION, in("rsi") TILE_DATA,
            out("rcx") _, out("r11") _, options(nostack),
        );
    }
    status == 0
}

/// Four registers of 16 by 16 sums hold the tile, two its rows, and two its columns.
///
/// # Safety
/// [`enable_amx`] must have succeeded.
unsafe fn with_amx(tile: &mut Tile, left: &[bf16], right: &[Pairs]) {
    /// Palette 1, in which all eight registers get 16 rows of 64 bytes.
    static SHAPES: [u8; 64] = {
        let (mut shapes, mut register) = ([0; 64], 0);
        shapes[0] = 1;
        while register < 8 {
            (shapes[16 + 2 * register], shapes[48 + register]) = (64, 16);
            register += 1;
        }
        shapes
    };
    let depth = 2 * right.len();
    assert!(depth > 0 && depth.is_multiple_of(SIDE) && left.len() == SIDE * depth);
    let (top, bottom) = tile.split_at_mut(SIDE / 2);
    // SAFETY: the caller promises AMX. Each pass reads the next 32 terms of every row and column, which the assertion covers.
    unsafe {
        asm!(
            "ldtilecfg [{shapes}]",
            "2:",
            "tileloadd tmm4, [{upper} + {stride}]",
            "tileloadd tmm5, [{lower} + {stride}]",
            "tileloadd tmm6, [{right} + {line}]",
            "tileloadd tmm7, [{right} + {line} + 64]",
            "tdpbf16ps tmm0, tmm4, tmm6",
            "tdpbf16ps tmm1, tmm4, tmm7",
            "tdpbf16ps tmm2, tmm5, tmm6",
            "tdpbf16ps tmm3, tmm5, tmm7",
            "add {upper}, 64",
            "add {lower}, 64",
            "add {right}, 2048",
            "dec {passes}",
            "jnz 2b",
            "tilestored [{top} + {line}], tmm0",
            "tilestored [{top} + {line} + 64], tmm1",
            "tilestored [{bottom} + {line}], tmm2",
            "tilestored [{bottom} + {line} + 64], tmm3",
            "tilerelease",
            // Loading the shapes also sets every register to zeros.
            shapes = in(reg) SHAPES.as_ptr(),
            upper = inout(reg) left.as_ptr() => _,
            lower = inout(reg) left[SIDE / 2 * depth..].as_ptr() => _,
            stride = in(reg) depth * size_of::<bf16>(),
            right = inout(reg) right.as_ptr() => _,
            line = in(reg) size_of::<Pairs>(),
            passes = inout(reg) depth / SIDE => _,
            top = in(reg) top.as_mut_ptr(),
            bottom = in(reg) bottom.as_mut_ptr(),
            out("tmm0") _, out("tmm1") _, out("tmm2") _, out("tmm3") _,
            out("tmm4") _, out("tmm5") _, out("tmm6") _, out("tmm7") _,
            options(nostack),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the instructions do, for the processors that lack them.
    fn by_hand(tile: &mut Tile, left: &[bf16], right: &[Pairs]) {
        for (sums, row) in tile.iter_mut().zip(left.chunks(2 * right.len())) {
            let term = |col: usize, at: usize| row[at].to_f32() * right[at / 2][col][at % 2].to_f32();
            *sums = std::array::from_fn(|col| (0..row.len()).map(|at| term(col, at)).sum());
        }
    }

    #[test]
    fn the_trial_passes_a_right_kernel_and_no_other() {
        assert!(passes_trial("plain", by_hand));
        assert!(!passes_trial("deliberately wrong", |tile, left, right| {
            by_hand(tile, left, right);
            tile[31][31] += 1.0;
        }));
    }
}
