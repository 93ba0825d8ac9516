//! The kernels of the `gemm` project, for the products in which they beat ours.
//!
//! Its crates for `f32` and `f64` are called directly: the umbrella crate would more than double their build time, with
//! complex types that Furnace does not have.
#![allow(unsafe_code)]

use gemm_common::Parallelism;

use super::Update;
use crate::matrix::{Mat, MatMut};
use crate::simd::{Real, instruction_set};

/// The side of a thread's tile. `gemm` orders its sums by the shape that it is given, so tiles are cut by size alone.
const TILE: usize = 512;

/// Measured on AVX2, the two tie on most shapes, ours wins on small ones and where `b` is stored by columns, and `gemm`
/// wins where `a` is large and stored by columns. Its kernels for AVX-512 are left out, since they take long to build.
pub(super) fn is_faster<T: Real>(a: Mat<T>, b: Mat<T>) -> bool {
    a.row_stride() == 1 && a.rows().min(a.cols()).min(b.cols()) > TILE && instruction_set() != "avx512"
}

pub(super) fn multiply<T: Real>(out: MatMut<T>, a: Mat<T>, b: Mat<T>, update: Update) {
    assert!(out.rows() == a.rows() && a.cols() == b.rows() && b.cols() == out.cols());
    out.for_each_tile(TILE / 2, TILE, |mut out, rows, cols| {
        let (a, b) = (a.block(rows, ..), b.block(.., cols));
        // `gemm` stores results by columns, so it is asked for the transpose, `bᵀ aᵀ`.
        macro_rules! run {
            ($kernel:expr) => {
                $kernel(
                    out.cols(),
                    out.rows(),
                    a.cols(),
                    out.address(0, 0).cast(),
                    out.view().row_stride() as isize,
                    1,
                    update != Update::Set,
                    b.address(0, 0).cast(),
                    b.row_stride() as isize,
                    b.col_stride() as isize,
                    a.address(0, 0).cast(),
                    a.row_stride() as isize,
                    a.col_stride() as isize,
                    1.0,
                    if update == Update::Subtract { -1.0 } else { 1.0 },
                    false,
                    false,
                    false,
                    Parallelism::None,
                )
            };
        }
        // SAFETY: the shapes agree, each matrix lies inside its buffer, `out` overlaps neither operand, and the kernel
        // is the one for `T`.
        unsafe {
            if T::IS_DOUBLE {
                run!(gemm_f64::gemm::f64::get_gemm_fn())
            } else {
                run!(gemm_f32::gemm::f32::get_gemm_fn())
            }
        }
    });
}
