//! Which nodes can work on one part of the batch, and what of each operand they then need.

use smallvec::{SmallVec, smallvec};

use crate::DType;
use crate::backend::{ConvPart, Layout, Op, ReduceKind};
use crate::compile::graph::{Graph, Node};

/// The dimension along which an operand is cut. Without one, an input is needed whole, and an output is a sum over the parts.
pub(super) type Cut = Option<usize>;

pub(super) struct Cuts {
    pub(super) inputs: SmallVec<[Cut; 3]>,
    pub(super) outputs: SmallVec<[Cut; 3]>,
}

/// The dimension of a view that steps through its whole buffer, so that the same part of each holds the same elements.
pub(super) fn outermost(layout: &Layout, buffer_len: usize) -> Cut {
    let (shape, strides) = (layout.shape(), layout.strides());
    let dim = (0..shape.len()).find(|&dim| shape[dim] > 1 && shape[dim] * strides[dim] == buffer_len)?;
    (layout.numel() > 0 && layout.offset() + layout.extent() <= buffer_len).then_some(dim)
}

/// The cuts of all a node's operands, if it can work with input number `input` cut along `dim`.
pub(super) fn cuts(graph: &Graph, node: &Node, input: usize, dim: usize) -> Option<Cuts> {
    let shape = |input: usize| node.inputs[input].access().map_or(&[][..], |read| read.layout.shape());
    let (result, rank) = (&node.outputs.first()?.layout, shape(input).len());
    let with = |inputs: &[Cut], outputs: &[Cut]| Cuts { inputs: inputs.into(), outputs: outputs.into() };
    let cut = Some(dim);
    let all = || Cuts { inputs: smallvec![cut; node.inputs.len()], outputs: smallvec![cut; node.outputs.len()] };
    let mut cuts = match *node.op()? {
        Op::Map(_) | Op::Convert(_) => {
            let (dim, inner) = (result.shape().len().checked_sub(rank - dim)?, rank - dim);
            let aligned = |input| shape(input).len().checked_sub(inner).filter(|&own| shape(input)[own] > 1);
            let is_broadcast =
                shape(input).iter().rev().zip(result.shape().iter().rev()).all(|(&a, &b)| a == b || a == 1);
            is_broadcast.then(|| Cuts {
                inputs: (0..node.inputs.len()).map(aligned).collect(),
                outputs: smallvec![Some(dim)],
            })?
        }
        Op::Matmul(_) => match (input, rank - dim) {
            (_, 3..) => all(),
            (0, 2) => with(&[cut, None], &[cut]),
            (0, 1) | (1, 2) => with(&[Some(rank - 1), Some(rank - 2)], &[None]),
            _ => return None,
        },
        Op::Conv(ref conv) if dim == 0 && conv.solve_for == ConvPart::Kernel => with(&[cut, cut], &[None]),
        Op::Conv(_) if dim == 0 => with(&[cut, None], &[cut]),
        Op::MaxPool(_) | Op::MaxPoolBackward(_) | Op::SumPool(_) | Op::Attention(_) | Op::AttentionBackward(_)
            if dim == 0 =>
        {
            all()
        }
        Op::LayerNorm(_) if dim + 1 < rank => with(&[cut, None, None], &[cut; 3]),
        Op::LayerNormBackward(_) if dim + 1 < rank => with(&[cut, cut, None, cut, cut], &[cut, None, None]),
        Op::Reduce(ref reduce) if reduce.dims >> dim & 1 == 1 => {
            (reduce.reduction == ReduceKind::Sum).then(|| with(&[cut], &[None]))?
        }
        Op::Reduce(ref reduce) if (0..dim).all(|outer| reduce.dims >> outer & 1 == 1 || shape(0)[outer] == 1) => {
            with(&[cut], &[Some(outermost(result, result.numel())?)])
        }
        Op::Place(ref place)
            if input == 1 && shape(1) == place.region.shape() && outermost(&place.region, result.numel()) == cut =>
        {
            let own = Some(outermost(result, result.numel())?);
            (node.inputs[0].access().is_none() || shape(0) == result.shape()).then(|| with(&[own, cut], &[own]))?
        }
        ref op if working_dim(op).is_some_and(|own| own != dim) => all(),
        _ => return None,
    };
    for (cut, input) in cuts.inputs.iter_mut().zip(&node.inputs) {
        *cut = cut.filter(|_| input.access().is_some());
    }
    let is_possible = |(cut, output): (&Cut, &crate::compile::graph::Access)| match cut {
        Some(_) => *cut == outermost(&output.layout, graph.buffers[output.buffer].numel),
        // In 16 bits, each part's sum would be rounded.
        None => matches!(graph.buffers[output.buffer].dtype, DType::F32 | DType::F64),
    };
    cuts.outputs.iter().zip(&node.outputs).all(is_possible).then_some(cuts)
}

/// The one dimension along which a primitive relates elements, if its operands agree in all others.
fn working_dim(op: &Op) -> Option<usize> {
    match op {
        Op::Softmax(op) => Some(op.dim),
        Op::SoftmaxBackward(op) => Some(op.dim),
        Op::Scan(op) => Some(op.dim),
        Op::Cat(op) => Some(op.dim),
        Op::Gather(op) => Some(op.dim),
        Op::Scatter(op) => Some(op.dim),
        _ => None,
    }
}
