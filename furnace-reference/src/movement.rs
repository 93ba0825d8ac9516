//! The primitives that only move, cast or fill elements.

use bytemuck::cast_slice_mut;
use furnace_core::backend::{Call, Cat, Input, Place};
use furnace_core::{DType, Result, Scalar};

use crate::cast::{Element, caster};
use crate::parallel;
use crate::simd::Real;
use crate::strided::Route;
use crate::view::{Buffer, Dims, View, Widened, dense_strides, fill, number, widened, with_real};

/// Writes the first input to the output, unless it is there already.
pub(crate) fn convert(call: &mut Call<'_>) -> Result<()> {
    let source = call.input(0);
    let [output] = call.outputs();
    let (dtype, strides) = (output.dtype(), output.layout().strides());
    match source {
        Input::Tensor(tensor) => View::from(tensor).write(output.into_slice(), dtype, strides)?,
        Input::Scalar(number) => fill(output.into_slice(), dtype, number),
        _ => {}
    }
    Ok(())
}

pub(crate) fn place(op: &Place, call: &mut Call<'_>) -> Result<()> {
    if op.add {
        return with_real!(call.outputs::<1>()[0].dtype(), add_to_region(op, call));
    }
    convert(call)?;
    let (source, region) = (call.input(1), &op.region);
    let [output] = call.outputs();
    let dtype = output.dtype();
    let target = &mut output.into_slice()[region.offset() * dtype.size()..];
    if let Input::Tensor(tensor) = source {
        return View::from(tensor).write(target, dtype, region.strides());
    }
    spread_over(op).copy(dtype.size(), target, &Element::new(number(source), dtype).0);
    Ok(())
}

/// The route from one element to the whole region.
fn spread_over(Place { region, .. }: &Place) -> Route {
    Route::between(region.shape(), region.strides(), &Dims::from_elem(0, region.shape().len()))
}

fn add_to_region<T: Real>(op: &Place, call: &mut Call<'_>) -> Result<()> {
    let (base, source, region) = (call.input(0), call.input(1), &op.region);
    let [output] = call.outputs();
    let mut output = Widened::starting_as(base, output)?;
    let (target, shape) = (&mut output.get_mut::<T>()[region.offset()..], region.shape());
    if let Input::Tensor(tensor) = source {
        let view = View::from(tensor);
        let (values, strides) = if view.dtype == view.dtype.accumulator() {
            (Buffer::Borrowed(view.bytes), Dims::from_slice(view.strides))
        } else {
            (widened(tensor)?, dense_strides(shape, 0..shape.len()))
        };
        Route::between(shape, region.strides(), &strides).add(target, values.get());
    } else {
        spread_over(op).add(target, &[T::of(number(source).to())]);
    }
    output.finish();
    Ok(())
}

pub(crate) fn cat(op: &Cat, call: &mut Call<'_>) -> Result<()> {
    let mut filled = 0;
    for position in 0..call.input_count() {
        let piece = View::from(call.tensor(position));
        let [output] = call.outputs();
        let strides = output.layout().strides();
        if piece.shape[op.dim] > 0 {
            let start = filled * strides[op.dim] * piece.dtype.size();
            piece.write(&mut output.into_slice()[start..], piece.dtype, strides)?;
        }
        filled += piece.shape[op.dim];
    }
    Ok(())
}

pub(crate) fn arange(call: &mut Call<'_>) -> Result<()> {
    const RUN: usize = 256;
    const TASK: usize = 64 * RUN;
    let (start, step) = (number(call.input(0)), number(call.input(1)));
    let whole = !matches!(start, Scalar::Float(_)) && !matches!(step, Scalar::Float(_));
    let [output] = call.outputs();
    let size = output.dtype().size();
    let cast = caster(if whole { DType::I64 } else { DType::F64 }, output.dtype());
    parallel::for_each_chunk(output.into_slice::<u8>(), TASK * size, |task, target| {
        let mut values = [0i64; RUN];
        for (run, target) in target.chunks_mut(RUN * size).enumerate() {
            let (values, first) = (&mut values[..target.len() / size], task * TASK + run * RUN);
            if whole {
                let (start, step) = (start.to::<i64>(), step.to::<i64>());
                values
                    .iter_mut()
                    .zip(first as i64..)
                    .for_each(|(value, i)| *value = start.wrapping_add(i.wrapping_mul(step)));
            } else {
                let (start, step) = (start.to::<f64>(), step.to::<f64>());
                for (i, value) in cast_slice_mut::<_, f64>(values).iter_mut().enumerate() {
                    *value = start + (first as f64 + f64::from(i as i32)) * step;
                }
            }
            cast(target, bytemuck::cast_slice(values));
        }
    });
    Ok(())
}

pub(crate) fn triangle(op: &furnace_core::backend::Triangle, call: &mut Call<'_>) -> Result<()> {
    const TASK_BYTES: usize = 64 << 10;
    let (x, size) = (call.tensor(0), call.tensor(0).dtype().size());
    let &[.., rows, columns] = x.layout().shape() else { unreachable!("the input holds matrices") };
    let source = View::from(x).contiguous(x.dtype())?;
    let (source, width, [out]) = (source.get::<u8>(), columns * size, call.outputs());
    let per_task = TASK_BYTES.div_ceil(width);
    crate::parallel::for_each_chunk(out.into_slice::<u8>(), per_task * width, |task, out| {
        for (row, out) in (task * per_task..).zip(out.chunks_exact_mut(width)) {
            let edge =
                ((row % rows) as i64 + op.diagonal + i64::from(!op.upper)).clamp(0, columns as i64) as usize * size;
            let (kept, cleared) = if op.upper { (edge..width, 0..edge) } else { (0..edge, edge..width) };
            out[kept.clone()].copy_from_slice(&source[row * width..][kept]);
            out[cleared].fill(0);
        }
    });
    Ok(())
}
