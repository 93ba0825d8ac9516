//! Matrix products: cuBLAS for floats, and a kernel of our own for integers.

use furnace_core::Result;

use super::map::{contiguous, copy};
use super::walk::Walk;
use crate::driver::Grid;
use crate::driver::blas::{Blas, Matrices, Product};
use crate::launch::{Parameter, arguments, kernels};
use crate::lock;
use crate::queue::Queue;
use crate::view::View;

/// As in `matmul.cu`.
const TILE: usize = 16;

arguments! {
    struct IntegerProduct { output: u64, left: u64, right: u64, batch: u64, rows: u64, inner: u64, columns: u64 }
}

kernels! {
    "functions.cu", "matmul.cu";
    INTEGER_PRODUCT: IntegerProduct = "integer_product<$0>(a)";
}

/// How a product goes into its output.
#[derive(Clone, Copy)]
pub(super) struct Blend {
    pub(super) scale: f64,
    pub(super) add: bool,
    /// Whether `f32` operands may be rounded to TF32.
    pub(super) tf32: bool,
}

impl Blend {
    pub(super) const REPLACE: Blend = Blend { scale: 1.0, add: false, tf32: false };
}

pub(crate) fn matmul(queue: &Queue, tf32: bool, output: &View, a: &View, b: &View) -> Result<()> {
    if output.dtype.is_floating_point() {
        return multiply(queue, output, a, b, Blend { tf32, ..Blend::REPLACE });
    }
    let ([batch, rows, columns], inner) = (sizes(output), sizes(a)[2]);
    let tiles = batch * rows.div_ceil(TILE) * columns.div_ceil(TILE);
    let grid = Grid { blocks: tiles.min(queue.most_blocks()) as u32, layers: 1, threads: (TILE * TILE) as u32 };
    let [batch, rows, inner, columns] = [batch, rows, inner, columns].map(|size| size as u64);
    let (left, right) = (contiguous(queue, a, a.dtype)?.address(), contiguous(queue, b, b.dtype)?.address());
    let arguments = IntegerProduct { output: output.address(), left, right, batch, rows, inner, columns };
    queue.launch(&INTEGER_PRODUCT, &[Parameter::Type(output.as_bits().dtype)], grid, &arguments)
}

/// These are the sizes that NVIDIA recommends.
pub(super) fn most_workspace(queue: &Queue) -> usize {
    if queue.gpu.context.architecture >= 90 { 32 << 20 } else { 4 << 20 }
}

/// The number of matrices, their rows and their columns.
fn sizes(view: &View) -> [usize; 3] {
    let (leading, matrix) = view.shape.split_at(view.rank() - 2);
    [leading.iter().product(), matrix[0], matrix[1]]
}

/// The view as cuBLAS takes it, if it has one stride between matrices, and rows or columns that are contiguous and apart.
pub(super) fn as_matrices(view: &View) -> Option<Matrices> {
    let ([batch, rows, columns], dim) = (sizes(view), view.rank() - 2);
    // The strides of dimensions of size 1 mean nothing, and cuBLAS checks them all the same.
    let leading = |[outer, inner]: [usize; 2], [outer_stride, inner_stride]: [usize; 2]| {
        let leading = if outer == 1 { inner } else { outer_stride };
        ((inner == 1 || inner_stride == 1) && leading >= inner).then_some(leading)
    };
    let (down, across) = (view.strides[dim], view.strides[dim + 1]);
    let row_major = leading([rows, columns], [down, across]);
    let leading = row_major.or(leading([columns, rows], [across, down]))?;
    let order = View::contiguous(0, view.dtype, &view.shape);
    let &[(_, [_, batch_stride])] = &Walk::new(&view.shape, [&order, view], 0, |other| other < dim).0[..] else {
        return None;
    };
    let batch_stride = if batch == 1 { rows.max(columns) * leading } else { batch_stride };
    Some(Matrices {
        address: view.address(),
        dtype: view.dtype,
        transposed: row_major.is_none(),
        leading,
        batch_stride,
    })
}

/// The product of float matrices with equal leading sizes. The output's rows are contiguous, and it may be `f32` where the
/// operands have 16 bits.
pub(super) fn multiply(
    queue: &Queue,
    output: &View,
    a: &View,
    b: &View,
    Blend { scale, add, tf32 }: Blend,
) -> Result<()> {
    let ([batch, rows, columns], inner) = (sizes(output), sizes(a)[2]);
    if output.numel() == 0 || inner == 0 {
        return if add { Ok(()) } else { copy(queue, output, &View::zero(output.dtype)) };
    }
    let operand = |view: &View| match as_matrices(view) {
        Some(matrices) => Ok(matrices),
        None => contiguous(queue, view, view.dtype).map(|copy| as_matrices(&copy).expect("it is contiguous")),
    };
    let output = as_matrices(output).filter(|output| !output.transposed).expect("an output's rows are contiguous");
    let product = Product { output, a: operand(a)?, b: operand(b)?, batch, rows, inner, columns, scale, add, tf32 };
    let gpu = queue.gpu;
    if lock(&gpu.blas).is_none() {
        // Allocating may wait for a capture, which may wait for the lock.
        let workspace = gpu.allocate(most_workspace(queue))?;
        let blas =
            gpu.with_room(|| Blas::new(queue.current, (workspace.address, workspace.bytes()), gpu.settings.wide))?;
        lock(&gpu.blas).get_or_insert((blas, workspace));
    }
    lock(&gpu.blas).as_mut().expect("it was just made").0.multiply(queue.current, queue.stream, &product)
}
