//! The kernel for each primitive. A family has its CUDA source in `NAME.cu`, beside the `NAME.rs` that launches it.

mod attention;
mod batch_norm;
mod conv;
mod factor;
mod index;
mod layer_norm;
mod linear;
mod lines;
mod lstm;
mod map;
mod matmul;
mod optimizer;
mod pack;
mod random;
mod reduce;
mod rows;
mod scan;
mod softmax;
mod sort;
mod squares;
mod sweep;
mod team;
mod transpose;
mod trial;
mod walk;
mod window;

use furnace_core::backend::{Call, Elementwise, Input, Map, Op};
use furnace_core::{DType, Result, Scalar};

pub(crate) use self::conv::advice as advice_on_convolution;
pub(crate) use self::factor::try_on_device;
pub(crate) use self::linear::linear;
use self::map::Flat;
pub(crate) use self::matmul::matmul;
pub(crate) use self::optimizer::update_all;
pub(crate) use self::pack::{WORTH_PACKING, full_width, width_dividing};
pub(crate) use self::reduce::{LONGEST_RUN, fold_of, reduce};
use crate::no_kernel;
use crate::queue::Queue;
use crate::view::{Borrowed, View};

/// `std::array::from_fn` for a function that can fail.
#[inline]
fn try_views<const N: usize>(mut view: impl FnMut(usize) -> Result<View>) -> Result<[View; N]> {
    let mut failure = Ok(());
    let views = std::array::from_fn(|position| {
        view(position).unwrap_or_else(|error| {
            failure = Err(error);
            View::zero(DType::Bool)
        })
    });
    failure.map(|()| views)
}

#[inline]
fn outputs<const N: usize>(queue: &Queue, call: &mut Call<'_>) -> Result<[View; N]> {
    let outputs = call.outputs::<N>();
    try_views(|position| queue.output(&outputs[position]))
}

/// The first `O` outputs and `I` inputs. Numbers get the dtype that `number_dtype` makes of the first output's.
fn operands<const O: usize, const I: usize>(
    queue: &Queue,
    call: &mut Call<'_>,
    number_dtype: impl Fn(DType) -> DType,
) -> Result<([View; O], [View; I])> {
    let outputs = outputs::<O>(queue, call)?;
    let inputs = try_views(|position| queue.input(call.input(position), number_dtype(outputs[0].dtype), &outputs))?;
    Ok((outputs, inputs))
}

#[inline]
pub(crate) fn run(queue: &Queue, call: &mut Call<'_>) -> Result<()> {
    // Elementwise calls are the most common, and should not pay for the other kernels' stack frame.
    if let Op::Map(op) = call.op() { elementwise(queue, op, call) } else { run_other(queue, call) }
}

/// The dtype that a number gets as input `position` of an elementwise function.
#[inline(always)]
fn number_dtype(op: &Map, position: usize) -> DType {
    if op.function == Elementwise::Where && position == 0 { DType::Bool } else { op.dtype.accumulator() }
}

fn elementwise(queue: &Queue, op: &Map, call: &mut Call<'_>) -> Result<()> {
    let (arity, mut inputs) = (call.input_count(), [Input::Output(0); 3]);
    (0..arity).for_each(|position| inputs[position] = call.input(position));
    let [output] = call.outputs();
    let layout = output.layout();
    let (count, mut is_flat) = (layout.numel(), layout.is_contiguous());
    let output = queue.borrow_output(&output)?;
    let mut flat = Flat { count, row_len: count, is_row: [false; 4], starts: [output.start; 4] };
    for (position, &input) in inputs[..arity].iter().enumerate() {
        match input {
            Input::Output(_) => continue,
            Input::Tensor(tensor) => is_flat &= flat.admits(position + 1, tensor.layout(), layout.shape()),
            _ => {}
        }
        flat.starts[position + 1] = queue.borrow_input(input, number_dtype(op, position))?.start;
    }
    if is_flat {
        map::map(queue, op, output.dtype, arity, &flat)
    } else {
        strided_elementwise(queue, op, &output, &inputs, arity)
    }
}

#[inline(never)]
fn strided_elementwise(queue: &Queue, op: &Map, output: &Borrowed, inputs: &[Input; 3], arity: usize) -> Result<()> {
    let input = |position: usize| match inputs[position] {
        Input::Output(_) => Ok(output.clone()),
        input => queue.borrow_input(input, number_dtype(op, position)),
    };
    map::map(queue, op, output.dtype, arity, &[output, &input(0)?, &input(1)?, &input(2)?])
}

#[inline(never)]
fn run_other(queue: &Queue, call: &mut Call<'_>) -> Result<()> {
    /// Names the operands, and runs a kernel on them. Numbers have the output's dtype, unless another is given.
    macro_rules! with {
        ($inputs:pat => $outputs:pat, $kernel:expr) => { with!($inputs => $outputs, |dtype| dtype, $kernel) };
        ($inputs:pat => $outputs:pat, $number_dtype:expr, $kernel:expr) => {{
            let ($outputs, $inputs) = &operands(queue, call, $number_dtype)?;
            $kernel
        }};
    }
    let wide = DType::accumulator;
    match call.op() {
        Op::Convert(_) => with!([source] => [copy], map::copy(queue, copy, source)),
        Op::Place(op) => with!([base] => [result], {
            let dtype = if op.add { result.dtype.accumulator() } else { result.dtype };
            map::place(queue, op, result, base, &queue.input(call.input(1), dtype, &[])?)
        }),
        Op::Cat(op) => with!([] => [whole], {
            map::cat(queue, op, whole, (0..call.input_count()).map(|piece| queue.input(call.input(piece), whole.dtype, &[])))
        }),
        Op::Arange(_) => {
            let is_float = |position| {
                matches!(call.input(position), Input::Scalar(Scalar::Float(_)) | Input::Symbol(_, Scalar::Float(_)))
            };
            let dtype = if is_float(0) || is_float(1) { DType::F64 } else { DType::I64 };
            with!([start, step] => [values], |_| dtype, map::arange(queue, values, start, step))
        }
        Op::Random(op) => {
            with!([seed, stream] => [values], |_| DType::I64, random::random(queue, op.draw, values, seed, stream))
        }
        Op::Reduce(op) => with!([x] => [result], reduce(queue, op.reduction, op.dims, result, x)),
        Op::SumOfSquares(_) => with!([] => [total], {
            let tensors = (0..call.input_count()).map(|position| queue.input(call.input(position), total.dtype, &[]));
            squares::sum_of_squares(queue, total, &tensors.collect::<Result<Vec<View>>>()?)
        }),
        Op::Scan(op) => with!([first] => [y], {
            scan::scan(queue, op, y, [first, &queue.input(call.input(call.input_count() - 1), y.dtype, &[])?])
        }),
        Op::Gather(op) => with!([x, index] => [picked], index::gather(queue, op, picked, x, index)),
        Op::Scatter(op) => {
            with!([base, index, source] => [result], index::scatter(queue, op, result, [base, index, source]))
        }
        Op::ArgSort(op) => with!([x] => [order], sort::argsort(queue, op.descending, order, x)),
        Op::Nonzero(_) => with!([mask] => [positions], scan::nonzero(queue, positions, mask)),
        Op::Matmul(op) => with!([a, b] => [product], matmul::matmul(queue, op.tf32, product, a, b)),
        Op::Conv(op) => with!([a, b] => [output], conv::conv(queue, op, output, a, b)),
        Op::MaxPool(op) => {
            with!([image] => [maxima, indices], window::max_pool(queue, &op.window, maxima, indices, image))
        }
        Op::MaxPoolBackward(op) => {
            with!([values, indices] => [image], window::unpool(queue, &op.window, image, values, Some(indices)))
        }
        Op::SumPool(op) if op.transposed => {
            with!([sums] => [image], window::unpool(queue, &op.window, image, sums, None))
        }
        Op::SumPool(op) => with!([image] => [sums], window::sum_pool(queue, &op.window, sums, image)),
        Op::Softmax(op) => with!([x] => [y], softmax::forward(queue, op.dim, op.log, y, x)),
        Op::SoftmaxBackward(op) => with!([dy, y] => [dx], softmax::backward(queue, op.dim, op.log, dx, dy, y)),
        Op::CrossEntropy(_) => with!([logits, index] => [losses, largest, log_total], {
            softmax::cross_entropy(queue, [logits, index, losses, largest, log_total])
        }),
        Op::CrossEntropyBackward(_) => with!([dlosses, logits, index, largest, log_total] => [dlogits], {
            softmax::cross_entropy_backward(queue, [dlogits, logits, index, dlosses, largest, log_total])
        }),
        Op::LayerNorm(op) => with!([x, weight, bias] => [y, mean, rstd], wide, {
            layer_norm::forward(queue, op.eps, op.center, [y, mean, rstd], [x, weight, bias])
        }),
        Op::LayerNormBackward(op) => with!([dy, x, weight, mean, rstd] => [dx, dweight, dbias], wide, {
            layer_norm::backward(queue, op.center, [dx, dweight, dbias], [dy, x, weight, mean, rstd])
        }),
        Op::BatchNorm(op) => with!([x, weight, bias] => [y, mean, variance], wide, {
            batch_norm::forward(queue, op.eps, [y, mean, variance], [x, weight, bias])
        }),
        Op::BatchNormBackward(op) => with!([dy, x, weight, mean, variance] => [dx, dweight, dbias], wide, {
            batch_norm::backward(queue, op.eps, [dx, dweight, dbias], [dy, x, weight, mean, variance])
        }),
        Op::Attention(op) => with!([query, key, value, mask] => [output, logsumexp], wide, {
            let seeds = if op.dropout > 0.0 { Some(queue.input(call.input(4), DType::I64, &[])?) } else { None };
            let dropout = seeds.as_ref().map(|seeds| (op.dropout, seeds));
            let inputs = attention::Inputs::new([query, key, value, mask], op.scale, op.causal, dropout);
            attention::forward(queue, &inputs, output, logsumexp)
        }),
        Op::AttentionBackward(op) => {
            with!([doutput, query, key, value, mask, output, logsumexp] => [dquery, dkey, dvalue], wide, {
                let seeds = if op.dropout > 0.0 { Some(queue.input(call.input(7), DType::I64, &[])?) } else { None };
                let dropout = seeds.as_ref().map(|seeds| (op.dropout, seeds));
                let inputs = attention::Inputs::new([query, key, value, mask], op.scale, op.causal, dropout);
                attention::backward(queue, &inputs, [doutput, output, logsumexp], [dquery, dkey, dvalue])
            })
        }
        Op::Lstm(op) => with!([projected, weight, hidden, cell] => [hiddens, last_cell, kept], {
            lstm::forward(queue, op.reverse, [hiddens, last_cell, kept], [projected, weight, hidden, cell])
        }),
        Op::LstmBackward(op) => {
            with!([dhiddens, dlast_cell, _, weight, _, cell, kept] => [dprojected, dhidden, dcell], {
                lstm::backward(queue, op.reverse, [dprojected, dhidden, dcell], [dhiddens, dlast_cell, weight, cell, kept])
            })
        }
        Op::SgdStep(_) | Op::AdamStep(_) | Op::Scale(_) => update_all(queue, std::slice::from_mut(call)),
        other => Err(no_kernel(other)),
    }
}
