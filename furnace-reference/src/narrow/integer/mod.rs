//! Quantised weights times rows that are rounded to blocks too, so that each block's sum is one of integers.
#![allow(unsafe_code)]

mod formats;
mod kernels;

use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::__m256i;
use std::sync::LazyLock;

use furnace_core::backend::RawTensor;
use furnace_core::{Quantization, Result};

use self::formats::{EightBits, Format, FourBits};
use self::kernels::{PANEL, PanelKernel};
use super::trial;
use super::weight::{BLOCK, Rows, Weight};
use crate::matmul::task_count;
use crate::matrix::{Mat, MatMut, blocks};
use crate::operand::Temp;
use crate::parallel;
use crate::simd::has_avx2;
use crate::view::widened;

/// Up to this many rows read the weight as it lies. For more, it is packed.
const FEW_ROWS: usize = 4;
/// The rows that share one packing of the weight. They are read again for each panel, so they should stay in a cache.
const MOST_ROWS: usize = 512;

/// Sets `out` to the product, if this weight and this processor allow it. It says whether it has.
pub(super) fn multiply(out: MatMut<f32>, rows: RawTensor, weight: Weight) -> Result<bool> {
    static EIGHT_BITS: LazyLock<PanelKernel<EightBits>> = LazyLock::new(best_kernel::<EightBits>);
    static FOUR_BITS: LazyLock<PanelKernel<FourBits>> = LazyLock::new(best_kernel::<FourBits>);
    let (Rows::Blocks(format, bytes), true) = (weight.rows, weight.is_transposed && has_avx2()) else {
        return Ok(false);
    };
    match format {
        Quantization::Q8_0 => multiply_in::<EightBits>(out, widened(rows)?.get(), bytes, *EIGHT_BITS)?,
        _ => multiply_in::<FourBits>(out, widened(rows)?.get(), bytes, *FOUR_BITS)?,
    }
    Ok(true)
}

/// It is called only where the processor has AVX2, with a kernel that it can run.
fn multiply_in<F: Format>(out: MatMut<f32>, rows: &[f32], weight: Mat<u8>, kernel: PanelKernel<F>) -> Result<()> {
    const BLOCKS_IN_TASK: usize = 1024;
    let (m, n, count) = (out.rows(), out.cols(), weight.cols() / F::BYTES);
    let mut rounded = Temp::<F::Rounded>::new(m * count)?;
    parallel::for_each_chunk(&mut rounded, BLOCKS_IN_TASK, |task, rounded| {
        // SAFETY: the processor has AVX2.
        unsafe { kernels::round::<F>(rounded, &rows[task * BLOCKS_IN_TASK * BLOCK..]) }
    });
    let rounded = Mat::new(&rounded, m, count);
    let width = n.div_ceil(task_count(1, m, count * BLOCK, n)).next_multiple_of(PANEL);
    out.try_for_each_tile(m.div_ceil(m.div_ceil(MOST_ROWS)), width, |mut out, rows, cols| {
        let (rounded, weight) = (rounded.block(rows, ..), weight.block(cols, ..));
        if m <= FEW_ROWS {
            // SAFETY: the processor has AVX2.
            unsafe { kernels::stream::<F>(out, rounded, weight) };
            return Ok(());
        }
        let mut panel = Temp::<[__m256i; 2]>::new(count * (F::STEPS + 1))?;
        for cols in blocks(weight.rows(), PANEL) {
            // SAFETY: the processor has AVX2, and the kernel's instructions.
            unsafe {
                kernels::pack::<F>(&mut panel, weight.block(cols.clone(), ..));
                kernel(out.block(.., cols), rounded, &panel);
            }
        }
        Ok(())
    })
}

/// The kernel with VNNI, if the processor has that and the kernel passes its trial. It is called only where there is AVX2.
fn best_kernel<F: Format>() -> PanelKernel<F> {
    let (name, kernel): (_, PanelKernel<F>) = if has!("avxvnni") {
        ("AVX-VNNI", kernels::with_avx_vnni::<F>)
    } else if has!("avx512vnni") && has!("avx512vl") {
        ("AVX-512 VNNI", kernels::with_avx512_vnni::<F>)
    } else {
        return kernels::with_avx2::<F>;
    };
    let (m, count, n) = (11, 3, PANEL + 3);
    let rows: Vec<f32> = trial::bytes().take(m * count * BLOCK).map(|byte| f32::from(byte) - 128.0).collect();
    let mut weight: Vec<u8> = trial::bytes().skip(rows.len()).take(n * count * F::BYTES).collect();
    // The scales lie near 1.
    weight.chunks_mut(F::BYTES).for_each(|block| block[1] = 0x3c);
    let run = |kernel| {
        let mut out = vec![0.0; m * n];
        multiply_in::<F>(MatMut::new(&mut out, m, n), &rows, Mat::new(&weight, n, count * F::BYTES), kernel)
            .map(|()| out)
    };
    match (run(kernel), run(kernels::with_avx2::<F>)) {
        (Ok(results), Ok(plain)) if trial::passes(name, &results, &plain) => kernel,
        _ => kernels::with_avx2::<F>,
    }
}
