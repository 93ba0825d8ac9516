//! The `Map` primitive. Operands that are small and already in the output's order go straight to a tile function. All others run as
//! a kernel of one instruction.

use furnace_core::Result;
use furnace_core::backend::{Call, Input, Map};

use crate::cast::Element;
use crate::fused::{map_strided, operand_dtype};
use crate::map::{Source, kernel};
use crate::missing::no_kernel;
use crate::view::View;

#[inline]
pub(crate) fn map(op: &Map, call: &mut Call<'_>) -> Result<()> {
    let Some(kernel) = kernel(op.function, op.dtype) else { return Err(no_kernel(op)) };
    let layout = call.outputs::<1>()[0].layout();
    let len = layout.numel();
    if len >= 2 * kernel.grain || op.dtype.accumulator() != op.dtype || !layout.is_contiguous() {
        return map_strided(op, kernel, call);
    }
    let mut numbers = [Element([0; 8]); 3];
    let mut sources = [Source::UNUSED; 3];
    for (position, number) in numbers.iter_mut().enumerate().take(call.input_count()) {
        sources[position] = match call.input(position) {
            Input::Tensor(tensor) => match tensor.layout().numel() {
                numel if numel == len && tensor.layout().is_contiguous() => Source::Run(View::from(tensor).bytes),
                1 => Source::Repeated(View::from(tensor).bytes),
                _ => return map_strided(op, kernel, call),
            },
            Input::Scalar(value) => {
                *number = Element::new(value, operand_dtype(op, position));
                Source::Repeated(&number.0)
            }
            _ => Source::Output,
        };
    }
    let [output] = call.outputs();
    (kernel.tile)(output.into_slice(), &sources).map_err(|error| error.during(op.function))
}
