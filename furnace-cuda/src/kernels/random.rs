//! Random draws, from a counter-based generator, so that no thread waits for another.

use furnace_core::backend::Draw;
use furnace_core::{DType, Result, bf16, f16};

use super::sort::argsort;
use crate::launch::{Argument, Parameter, arguments, kernels};
use crate::queue::Queue;
use crate::view::{Operand, View};

arguments! {
    struct Draws {
        output: u64,
        count: u64,
        seed: Operand,
        stream: Operand,
        low: u64,
        range: u64,
        /// 2⁶⁴ modulo the range.
        rejected: u64,
    }
}

kernels! {
    "random.cu";
    UNIFORM: Draws = "uniform<$0, $1>(a)";
    NORMAL: Draws = "normal<$0>(a)";
    INTEGERS: Draws = "integers(a)";
}

pub(super) fn random(queue: &Queue, draw: Draw, output: &View, seed: &View, stream: &View) -> Result<()> {
    let (count, dtype) = (output.numel(), Parameter::Type(output.dtype));
    let draws =
        Draws { output: output.address(), count: count as u64, seed: seed.start, stream: stream.start, ..Draws::ZERO };
    let integers = |output: &View, low: i64, range: u64| {
        let draws =
            Draws { output: output.address(), low: low as u64, range, rejected: range.wrapping_neg() % range, ..draws };
        queue.launch(&INTEGERS, &[], queue.grid(count), &draws)
    };
    match draw {
        Draw::Uniform => {
            let bits = match output.dtype {
                DType::F16 => f16::MANTISSA_DIGITS,
                DType::BF16 => bf16::MANTISSA_DIGITS,
                DType::F32 => f32::MANTISSA_DIGITS,
                _ => f64::MANTISSA_DIGITS,
            };
            let per_counter = 16 / output.dtype.accumulator().size();
            queue.launch(
                &UNIFORM,
                &[dtype, Parameter::Number(bits as u8)],
                queue.grid(count.div_ceil(per_counter)),
                &draws,
            )
        }
        Draw::Normal => queue.launch(&NORMAL, &[dtype], queue.grid(count.div_ceil(2)), &draws),
        Draw::Integer { low, high, .. } => integers(output, low, high.abs_diff(low)),
        Draw::Permutation => {
            // Keys of 64 bits tie too seldom to matter.
            let keys = queue.scratch(DType::I64, &output.shape)?;
            integers(&keys, 0, u64::MAX)?;
            argsort(queue, false, output, &keys)
        }
        _ => Err(crate::no_kernel(&draw)),
    }
}
