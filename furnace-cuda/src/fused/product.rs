//! The matrix product that comes before a fused kernel. Where that only adds a bias, perhaps with a GELU, cuBLASLt does it all.

use furnace_core::backend::{Elementwise, Input};
use furnace_core::internal::backends::{Kernel, Producer, Register};
use furnace_core::{DType, Result};

use crate::driver::blas_lt::Epilogue;
use crate::kernels::{linear, matmul};
use crate::queue::Queue;
use crate::view::View;

/// Computes the product, and gives true if it has done the kernel's work as well.
pub(super) fn run(
    queue: &Queue,
    kernel: &Kernel,
    producer: &Producer,
    inputs: &[Input],
    outputs: &[View],
) -> Result<bool> {
    let output = &outputs[producer.output];
    let input = |position: usize| queue.input(inputs[position], output.dtype, outputs);
    let (a, b) = (input(kernel.loads.len())?, input(kernel.loads.len() + 1)?);
    let (mut shape, last) = (a.shape.clone(), a.rank() - 1);
    shape[last] = b.shape[last];
    let product = output.reshape(&shape);
    if let Some((epilogue, bias)) = as_epilogue(kernel, inputs, product.dtype, shape[last])
        && linear(queue, epilogue, &product, [&a, &b, &input(bias)?])?
    {
        return Ok(true);
    }
    matmul(queue, false, &product, &a, &b).map(|()| false)
}

/// The epilogue that does what the kernel does, and which of its loads is the bias.
fn as_epilogue(kernel: &Kernel, inputs: &[Input], dtype: DType, columns: usize) -> Option<(Epilogue, usize)> {
    let [store] = kernel.stores[..] else { return None };
    // The kernel computes in `f32`, and rounds to `dtype` after each step.
    let uncast = |mut register: Register| {
        while let Register::Result(position) = register
            && let instruction = &kernel.instructions[position]
            && instruction.function.is_none()
            && [dtype, DType::F32].contains(&instruction.result)
        {
            register = instruction.operands[0];
        }
        register
    };
    let operands_of = |register: Register, function: Elementwise| match uncast(register) {
        Register::Result(position) if kernel.instructions[position].function == Some(function) => {
            Some(&kernel.instructions[position].operands[..])
        }
        _ => None,
    };
    let result = Register::Result(store.instruction);
    let (epilogue, sum) = match operands_of(result, Elementwise::GeluTanh) {
        Some(operands) => (Epilogue::BiasAndTanhGelu, operands[0]),
        None => (Epilogue::Bias, result),
    };
    let &[left, right] = operands_of(sum, Elementwise::Add)? else { return None };
    let (Register::Load(left), Register::Load(right)) = (uncast(left), uncast(right)) else { return None };
    let bias = match (inputs[left], inputs[right]) {
        (Input::Output(_), Input::Tensor(_)) => right,
        (Input::Tensor(_), Input::Output(_)) => left,
        _ => return None,
    };
    let (&along_row, others) = kernel.loads[bias].axes.split_last()?;
    let is_row = along_row == (columns, 1) && others.iter().all(|&(_, stride)| stride == 0);
    (is_row && kernel.loads[bias].dtype == dtype).then_some((epilogue, bias))
}
