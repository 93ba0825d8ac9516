//! Elementwise kernels, and the copies that are made of them.

use furnace_core::backend::{Cat, Elementwise as E, Map, Place};
use furnace_core::{DType, Result};

use super::walk::{Axes, MAX_AXES, Walk};
use crate::fault::Reporter;
use crate::launch::{Argument, Kernel, Parameter, arguments, kernels};
use crate::queue::Queue;
use crate::view::{Operand, View};

/// How many neighbours a thread takes at once.
pub(crate) const PACK_WIDTH: usize = 4;
/// With fewer elements than this, more threads are of more use than wider loads.
pub(crate) const WORTH_PACKING: usize = 1024;

arguments! {
    pub(crate) struct Elementwise<N> { operands: [Operand; N], walk: Axes<N>, reporter: Reporter, eps: f64 }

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

/// Launches an elementwise kernel whose operand 0 is the output. `finish` sets any other arguments.
#[inline]
pub(super) fn launch<const N: usize, const P: usize>(
    queue: &Queue,
    kernel: &'static Kernel<Elementwise<N>>,
    own_parameters: [Parameter; P],
    views: [&View; N],
    finish: impl FnOnce(&mut Elementwise<N>),
) -> Result<()> {
    let mut walk = Walk::new(&views[0].shape, views, 0, |_| true);
    let mut parameters = [queue.index_type(walk.largest()); 8];
    let packs =
        walk.count() >= WORTH_PACKING && !std::ptr::addr_eq(kernel, &ADD_ATOMICALLY) && walk.take_in_packs(PACK_WIDTH);
    parameters[1] = Parameter::Number(if packs { PACK_WIDTH as u8 } else { 1 });
    parameters[2..P + 2].copy_from_slice(&own_parameters);
    let mut arguments = Elementwise::ZERO;
    walk.pack_into(&mut arguments.walk);
    finish(&mut arguments);
    let grid = queue.grid(arguments.walk.count as usize);
    for operands in walk.pieces(views) {
        arguments.operands = operands;
        queue.launch(kernel, &parameters[..P + 2], grid, &arguments)?;
    }
    Ok(())
}

#[inline]
pub(super) fn map(queue: &Queue, op: &Map, output: &View, inputs: &[&View]) -> Result<()> {
    let (result, dtype, function) =
        (Parameter::Type(output.dtype), Parameter::Type(op.dtype), Parameter::Function(op.function));
    let divides = || matches!(op.function, E::FloorDiv | E::TruncDiv | E::Remainder | E::Fmod);
    match *inputs {
        [x] => launch(queue, &UNARY, [result, dtype, function], [output, x], |_| {}),
        [a, b] if divides() && !op.dtype.is_floating_point() => queue.reporting(op.function.name(), |reporter| {
            launch(queue, &DIVIDE, [result, dtype, function], [output, a, b], |arguments| arguments.reporter = reporter)
        }),
        [a, b] => launch(queue, &BINARY, [result, dtype, function], [output, a, b], |_| {}),
        [a, b, c] => {
            let first = if op.function == E::Where { Parameter::Type(DType::Bool) } else { dtype };
            launch(queue, &TERNARY, [result, dtype, function, first], [output, a, b, c], |_| {})
        }
        _ => Err(super::no_kernel(op)),
    }
}

/// Casts a tensor, or fills with a number of the output's dtype. A tensor that is the output already stays as it is.
pub(crate) fn copy(queue: &Queue, output: &View, source: &View) -> Result<()> {
    let cast = |output: &View, source: &View| {
        launch(queue, &CAST, [output.dtype, source.dtype].map(Parameter::Type), [output, source], |_| {})
    };
    match output.dtype == source.dtype {
        true if !source.is_number() && source.address() == output.address() => Ok(()),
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
            launch(queue, &BINARY, [dtype, dtype, Parameter::Function(E::Add)], [&target, &target, source], |_| {})
        }
        None => with_atomics(queue, output, |wide| {
            launch(queue, &ADD_ATOMICALLY, [Parameter::Type(wide.dtype), dtype], [&region(wide), source], |_| {})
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
