//! Elementwise kernels, and the copies that are made of them.

use furnace_core::backend::{Cat, Elementwise as E, Layout, Map, Place};
use furnace_core::{DType, Result};

use super::pack::{PACK_BYTES, WORTH_PACKING, full_width, width_dividing};
use super::transpose;
use super::walk::{Axes, MAX_AXES, Walk};
use crate::fault::Reporter;
use crate::launch::{Argument, Kernel, Parameter, arguments, kernels};
use crate::queue::Queue;
use crate::view::{Operand, Sizes, View};

arguments! {
    pub(crate) struct Elementwise<N> {
        operands: [Operand; N],
        walk: Axes<N>,
        /// The elements after the last pack, in a walk with one axis.
        tail: u64,
        reporter: Reporter,
    }

    struct Sequence { output: u64, count: u64, start: Operand, step: Operand }
}

// The parameters begin with the index type and the width.
kernels! {
    "functions.cu", "map.cu";
    CAST: Elementwise<2> = "map<$0, $1, $2, $3>(a, [](auto x) { return x; })";
    UNARY: Elementwise<2> = "map<$0, $1, $2, $3>(a, [](auto x) { return $4(x); })";
    BINARY: Elementwise<3> = "map<$0, $1, $2, $3, $3>(a, [](auto x, auto y) { return $4(x, y); })";
    DIVIDE: Elementwise<3> =
        "map<$0, $1, $2, $3, $3>(a, [&](auto x, auto y) { if (y == 0) report(a.reporter, 0, -1); return $4(x, y); })";
    TERNARY: Elementwise<4> = "map<$0, $1, $2, $5, $3, $3>(a, [](auto x, auto y, auto z) { return $4(x, y, z); })";
    ADD_ATOMICALLY: Elementwise<2> = "add_atomically<$0, $2, $3>(a)";
    ARANGE: Sequence = "arange<$0, $1, $2>(a)";
}

/// The operands of an elementwise kernel, the output first.
pub(super) trait Operands {
    /// The walk over the first `N`.
    fn walk<const N: usize>(&self) -> Walk<N>;

    /// Where one starts, and the size of its elements.
    fn start(&self, position: usize) -> (Operand, usize);
}

impl<D: Sizes, const M: usize> Operands for [&View<D>; M] {
    #[inline(always)]
    fn walk<const N: usize>(&self) -> Walk<N> {
        Walk::new(&self[0].shape, std::array::from_fn(|position| self[position]), 0, |_| true)
    }

    #[inline(always)]
    fn start(&self, position: usize) -> (Operand, usize) {
        (self[position].start, self[position].dtype.size())
    }
}

/// Numbers, contiguous tensors of one size, and contiguous rows that repeat, such as a bias. Most launches have these, and a walk
/// over them is known beforehand.
pub(super) struct Flat {
    pub(super) count: usize,
    /// The length of the rows, or `count` if there are none.
    pub(super) row_len: usize,
    pub(super) is_row: [bool; 4],
    pub(super) starts: [Operand; 4],
}

impl Flat {
    /// Notes the layout of the operand at `position`, and says whether it is of a kind that can be walked so.
    #[inline(always)]
    pub(super) fn admits(&mut self, position: usize, layout: &Layout, output: &[usize]) -> bool {
        let len = layout.numel();
        if len != self.count {
            let is_row = len > 1 && layout.shape().iter().rev().zip(output.iter().rev()).all(|(own, size)| own == size);
            if !is_row || ![self.count, len].contains(&self.row_len) {
                return false;
            }
            (self.row_len, self.is_row[position]) = (len, true);
        }
        layout.is_contiguous()
    }
}

impl Operands for Flat {
    #[inline(always)]
    fn walk<const N: usize>(&self) -> Walk<N> {
        let steps = std::array::from_fn(|position| usize::from(self.starts[position].is_tensor()));
        let mut walk = Walk::single(self.row_len, steps);
        if self.row_len != self.count {
            let strides =
                std::array::from_fn(|position| if self.is_row[position] { 0 } else { steps[position] * self.row_len });
            walk.0.push((self.count / self.row_len, strides));
        }
        walk
    }

    #[inline(always)]
    fn start(&self, position: usize) -> (Operand, usize) {
        (self.starts[position], 0)
    }
}

/// How many neighbours a thread can take at once, if the kernel's largest element has `element_size` bytes.
#[inline(always)]
fn pack_width<const N: usize>(walk: &Walk<N>, operands: &impl Operands, element_size: usize) -> usize {
    let ((size, steps), outer) = (walk.0[0], &walk.0[1..]);
    let mut multiples = if outer.is_empty() { 0 } else { size };
    for (k, step) in steps.into_iter().enumerate() {
        match step {
            0 if k > 0 => {}
            1 if operands.start(k).0.value.is_multiple_of(PACK_BYTES as u64) => {
                outer.iter().for_each(|(_, strides)| multiples |= strides[k]);
            }
            _ => return 1,
        }
    }
    width_dividing(multiples, full_width(element_size))
}

/// Launches an elementwise kernel, whose own parameters begin with two dtypes. `finish` sets any other arguments.
#[inline(always)]
fn launch<const N: usize, const P: usize>(
    queue: &Queue,
    kernel: &'static Kernel<Elementwise<N>>,
    own_parameters: [Parameter; P],
    operands: &impl Operands,
    finish: impl FnOnce(&mut Elementwise<N>),
) -> Result<()> {
    let mut walk = operands.walk::<N>();
    let mut parameters = [queue.index_type(walk.largest()); 8];
    let mut arguments = Elementwise::ZERO;
    let mut width = 1;
    if let [Parameter::Type(result), Parameter::Type(dtype), ..] = own_parameters[..]
        && walk.count() >= WORTH_PACKING
        && !std::ptr::addr_eq(kernel, &ADD_ATOMICALLY)
    {
        width = pack_width(&walk, operands, result.size().max(dtype.size()));
        arguments.tail = walk.take_in_packs(width) as u64;
    }
    parameters[1] = Parameter::Number(width as u8);
    parameters[2..P + 2].copy_from_slice(&own_parameters);
    walk.pack_into(&mut arguments.walk);
    finish(&mut arguments);
    let grid = queue.grid(arguments.walk.count as usize);
    for piece in 0..walk.pieces() {
        walk.start_piece(piece, |position| operands.start(position), &mut arguments.operands);
        queue.launch(kernel, &parameters[..P + 2], grid, &arguments)?;
    }
    Ok(())
}

#[inline(always)]
pub(super) fn map(queue: &Queue, op: &Map, result: DType, arity: usize, operands: &impl Operands) -> Result<()> {
    let (result, dtype, function) =
        (Parameter::Type(result), Parameter::Type(op.dtype), Parameter::Function(op.function));
    let divides = || matches!(op.function, E::FloorDiv | E::TruncDiv | E::Remainder | E::Fmod);
    match arity {
        1 => launch(queue, &UNARY, [result, dtype, function], operands, |_| {}),
        2 if divides() && !op.dtype.is_floating_point() => queue.reporting(op.function.name(), |reporter| {
            launch(queue, &DIVIDE, [result, dtype, function], operands, |arguments| arguments.reporter = reporter)
        }),
        2 => launch(queue, &BINARY, [result, dtype, function], operands, |_| {}),
        _ => {
            let first = if op.function == E::Where { Parameter::Type(DType::Bool) } else { dtype };
            launch(queue, &TERNARY, [result, dtype, function, first], operands, |_| {})
        }
    }
}

/// Casts a tensor, or fills with a number of the output's dtype. A tensor that is the output already stays as it is.
pub(crate) fn copy(queue: &Queue, output: &View, source: &View) -> Result<()> {
    let cast = |output: &View, source: &View| {
        launch(queue, &CAST, [output.dtype, source.dtype].map(Parameter::Type), &[output, source], |_| {})
    };
    match output.dtype == source.dtype {
        true if !source.is_number() && source.address() == output.address() => Ok(()),
        true if output.numel() >= WORTH_PACKING
            && transpose::try_copy(queue, &output.as_bits(), &source.as_bits())? =>
        {
            Ok(())
        }
        true => cast(&output.as_bits(), &source.as_bits()),
        false => cast(output, source),
    }
}

/// The view itself if it is contiguous and has this dtype, and otherwise such a copy.
pub(super) fn contiguous(queue: &Queue, view: &View, dtype: DType) -> Result<View> {
    if view.dtype == dtype && view.is_contiguous() {
        return Ok(view.clone());
    }
    let packed = queue.scratch(dtype, &view.shape)?;
    copy(queue, &packed, view).map(|()| packed)
}

/// A view whose dimensions collapse to no more axes than a kernel takes.
pub(super) fn with_few_axes(queue: &Queue, view: &View) -> Result<View> {
    if view.rank() > MAX_AXES { contiguous(queue, view, view.dtype) } else { Ok(view.clone()) }
}

/// Lets `add` add to a dense `output` through a view of the same layout whose dtype has atomic addition.
pub(super) fn with_atomics(queue: &Queue, output: &View, add: impl FnOnce(&View) -> Result<()>) -> Result<()> {
    let dtype = if output.dtype.is_floating_point() { output.dtype.accumulator() } else { DType::I64 };
    if dtype == output.dtype {
        return add(output);
    }
    let wide = View { start: queue.scratch(dtype, &output.shape)?.start, dtype, ..output.clone() };
    copy(queue, &wide, output)?;
    add(&wide)?;
    copy(queue, output, &wide)
}

pub(super) fn place(queue: &Queue, op: &Place, output: &View, base: &View, source: &View) -> Result<()> {
    let region = |whole: &View| {
        View::new(whole.address() + (op.region.offset() * whole.dtype.size()) as u64, whole.dtype, &op.region)
    };
    copy(queue, output, base)?;
    if !op.add {
        return copy(queue, &region(output), source);
    }
    let target = region(output);
    let axes = Walk::new(&target.shape, [&target], 0, |_| true).0;
    let apart = axes.iter().try_fold(0, |extent, &(size, [stride])| {
        (size <= 1 || stride > extent).then(|| extent + size.saturating_sub(1) * stride)
    });
    let dtype = Parameter::Type(output.dtype);
    match apart {
        Some(_) => {
            launch(queue, &BINARY, [dtype, dtype, Parameter::Function(E::Add)], &[&target, &target, source], |_| {})
        }
        None => with_atomics(queue, output, |wide| {
            launch(queue, &ADD_ATOMICALLY, [Parameter::Type(wide.dtype), dtype], &[&region(wide), source], |_| {})
        }),
    }
}

pub(super) fn cat(queue: &Queue, op: &Cat, output: &View, pieces: impl Iterator<Item = Result<View>>) -> Result<()> {
    let mut first = 0;
    for piece in pieces {
        let piece = piece?;
        copy(queue, &output.narrow(op.dim, first, piece.shape[op.dim]), &piece)?;
        first += piece.shape[op.dim];
    }
    Ok(())
}

pub(super) fn arange(queue: &Queue, output: &View, start: &View, step: &View) -> Result<()> {
    let count = output.numel();
    let arguments = Sequence { output: output.address(), count: count as u64, start: start.start, step: step.start };
    let parameters = [queue.index_type(count), Parameter::Type(output.dtype), Parameter::Type(step.dtype)];
    queue.launch(&ARANGE, &parameters, queue.grid(count), &arguments)
}
