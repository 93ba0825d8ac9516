//! What a kernel must do at the least, counted from its operands.

use crate::backend::fuser::Kernel;
use crate::backend::{ConvPart, Input, Layout, Op, RawTensor, Support};
use crate::dispatch::origin::Origin;
use crate::{DType, Device};

/// A smaller tensor fits the first cache in any order, so how it is read or copied does not matter.
const WORTH_A_REMARK: usize = 4096;

/// The work of one launch.
#[derive(Clone, Copy)]
pub(crate) enum Task<'a> {
    Primitive(&'a Op),
    /// With the name of its machine code, if it has any.
    Fused(&'a Kernel, Option<&'a str>),
    /// A whole loop.
    Routine {
        name: &'a str,
        is_native: bool,
    },
}

fn tensors<'a>(inputs: &[Input<'a>]) -> impl Iterator<Item = RawTensor<'a>> {
    inputs.iter().filter_map(|input| if let Input::Tensor(tensor) = input { Some(*tensor) } else { None })
}

/// Each distinct element read, and each written, once.
pub(super) fn bytes_moved(inputs: &[Input], outputs: &[(DType, &Layout)]) -> usize {
    let written: usize = outputs.iter().map(|(dtype, layout)| layout.numel() * dtype.size()).sum();
    let in_place =
        inputs.iter().filter(|input| matches!(input, Input::Output(_))).count() * written / outputs.len().max(1);
    written + in_place + tensors(inputs).map(|tensor| tensor.layout.distinct() * tensor.dtype.size()).sum::<usize>()
}

impl Task<'_> {
    pub(crate) fn name(self) -> String {
        match self {
            Task::Primitive(Op::Map(map)) => map.function.name().to_owned(),
            Task::Primitive(Op::Reduce(reduce)) => format!("{:?}", reduce.reduction).to_lowercase(),
            Task::Primitive(op) => op.name().to_lowercase(),
            Task::Fused(kernel, code_name) => {
                let product =
                    kernel.producer.as_ref().map(|producer| format!(" {}", producer.op.name().to_lowercase()));
                let code = code_name.map(|name| format!(" [native {name}]"));
                format!("fused{}{}", product.unwrap_or_default(), code.unwrap_or_default())
            }
            Task::Routine { name, is_native } => {
                format!("{name} [{}]", if is_native { "native" } else { "interpreted" })
            }
        }
    }

    /// A multiply-add counts as two, and any elementwise function as one.
    pub(super) fn flops(self, inputs: &[Input], outputs: &[(DType, &Layout)]) -> usize {
        if let Task::Routine { .. } = self {
            return 0;
        }
        let operand = |position: usize| tensors(inputs).nth(position).map_or(outputs[0].1, |tensor| tensor.layout);
        let last = |layout: &Layout| layout.shape().last().copied().unwrap_or(1);
        let per_feature = |kernel: &Layout| kernel.shape()[1..].iter().product::<usize>();
        let attention = |first: usize| {
            (operand(first).numel() / last(operand(first)).max(1))
                * operand(first + 1).shape()[2]
                * (last(operand(first)) + last(operand(first + 2)))
        };
        let written = outputs[0].1.numel();
        match self {
            Task::Fused(kernel, _) => {
                let product = |producer: &crate::backend::fuser::Producer| {
                    Task::Primitive(&producer.op).flops(&inputs[kernel.loads.len()..], &outputs[producer.output..])
                };
                kernel.len * kernel.instructions.len() + kernel.producer.as_ref().map_or(0, product)
            }
            Task::Primitive(Op::Matmul(_) | Op::MixedMatmul(_)) => 2 * written * last(operand(0)),
            Task::Primitive(Op::Conv(conv)) => match conv.solve_for {
                ConvPart::Features => 2 * written * per_feature(operand(1)),
                ConvPart::Image => 2 * operand(0).numel() * per_feature(operand(1)),
                ConvPart::Kernel => 2 * operand(1).numel() * per_feature(outputs[0].1),
            },
            Task::Primitive(Op::Attention(_)) => 2 * attention(0),
            Task::Primitive(Op::AttentionBackward(_)) => 5 * attention(1),
            Task::Primitive(Op::Lstm(_)) => 2 * operand(0).numel() * last(operand(1)),
            Task::Primitive(Op::LstmBackward(_)) => 2 * written * last(operand(3)),
            Task::Primitive(Op::Fourier(op)) => 5 * written * op.len.ilog2() as usize,
            Task::Primitive(Op::Map(_)) => written,
            Task::Primitive(Op::Reduce(_) | Op::Scan(_)) => operand(0).numel(),
            Task::Primitive(_) | Task::Routine { .. } => 0,
        }
    }

    pub(super) fn remark(
        self,
        device: Device,
        origin: Origin,
        inputs: &[Input],
        outputs: &[(DType, &Layout)],
    ) -> Option<String> {
        let mut large = tensors(inputs).map(|tensor| tensor.layout).filter(|layout| layout.distinct() > WORTH_A_REMARK);
        let innermost = |layout: &Layout| {
            layout.memory_order().into_iter().rfind(|&dim| layout.shape()[dim] > 1 && layout.strides()[dim] > 0)
        };
        let strided = |layout: &Layout| {
            Some(format!("strided access: reads {:?} with strides {:?}", layout.shape(), layout.strides()))
        };
        let gapped = |layout: &&Layout| innermost(layout).is_some_and(|dim| layout.strides()[dim] > 1);
        match self {
            Task::Primitive(op) if device.backend().support(op, outputs[0].0) == Support::OnHost => {
                Some(format!("runs on the host: its operands are copied from {device} and back"))
            }
            Task::Primitive(op @ Op::Conv(_)) => {
                let advice = device.backend().recorder().and_then(|recorder| recorder.advice(op));
                advice.or_else(|| strided(large.find(gapped)?))
            }
            Task::Primitive(Op::Convert(_)) if !["to", "contiguous"].contains(&origin.operation) => large
                .next()
                .map(|layout| format!("hidden copy: {:?} with strides {:?}", layout.shape(), layout.strides())),
            Task::Primitive(Op::Map(_)) => {
                let crosses = |layout: &Layout| {
                    layout.shape() == outputs[0].1.shape()
                        && layout.distinct() == layout.numel()
                        && innermost(layout) != innermost(outputs[0].1)
                };
                strided(large.find(|layout| gapped(layout) || crosses(layout))?)
            }
            _ => strided(large.find(gapped)?),
        }
    }
}
