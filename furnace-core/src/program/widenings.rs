//! Keeps widened copies of weights out of a compiled function's constants.
//!
//! Work on constants is done while tracing, so the traced code can read its results. But a 16-bit or quantised weight that is
//! widened there would stay in the program, beside the original. So the trace remembers how each such copy was made, and
//! where one meets a value of the program, records the widening instead.

use crate::backend::Dequantize;
use crate::dispatch::{Arg, KeptPrimitive, Primitive};
use crate::primitives::copy::{Cast, Order};
use crate::{DType, Tensor};

#[derive(Default)]
pub(super) struct Widenings(Vec<Widening>);

struct Widening {
    primitive: KeptPrimitive,
    source: Tensor,
    /// A view of the copy, which keeps its address from being used again.
    copy: Tensor,
}

impl Widenings {
    /// Notes what a primitive has made of constants, if that is a widened copy.
    pub(super) fn note(&mut self, primitive: &dyn Primitive, inputs: &[Arg], outputs: &[Tensor]) {
        let ([source], [copy]) = (inputs, outputs) else { return };
        let is_cast_of_halves = matches!(source.dtype(), DType::F16 | DType::BF16)
            && primitive.downcast::<Cast>().is_some_and(|cast| cast.order == Order::AsInput && cast.dtype.size() > 2);
        let is_of_widened = || primitive.downcast::<Cast>().is_some() && self.find(source).is_some();
        if is_cast_of_halves || primitive.downcast::<Dequantize>().is_some() || is_of_widened() {
            let copy = copy.with_layout(copy.layout().clone());
            self.0.retain(|earlier| !earlier.copy.raw().storage.is_unique());
            self.0.push(Widening { primitive: primitive.boxed(), source: Tensor::clone(source), copy });
        }
    }

    /// If the constant is a view of a widened copy, the primitive that made that, and its input.
    pub(super) fn find(&self, constant: &Tensor) -> Option<(KeptPrimitive, Tensor)> {
        let found = self.0.iter().find(|widening| !constant.is_number() && widening.copy.shares_buffer(constant))?;
        Some((found.primitive.boxed(), found.source.clone()))
    }
}
