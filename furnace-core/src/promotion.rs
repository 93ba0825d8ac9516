//! The dtype that operands of different dtypes give.

use crate::dtype::Kind;
use crate::{DType, Tensor};

/// PyTorch's result type: tensors with dimensions outrank those without, which outrank numbers, and an operand of a lower
/// rank counts only if its kind is higher.
pub(crate) fn result_type<'a>(operands: impl IntoIterator<Item = &'a Tensor>) -> DType {
    let mut by_rank: [Option<DType>; 3] = [None; 3];
    for operand in operands {
        let (rank, dtype) = match operand.dtype() {
            DType::F64 if operand.is_number() => (2, crate::default_dtype()),
            DType::C128 if operand.is_number() => (2, crate::default_dtype().to_complex()),
            dtype if operand.is_number() => (2, dtype),
            dtype => (usize::from(operand.ndim() == 0), dtype),
        };
        by_rank[rank] = Some(by_rank[rank].map_or(dtype, |other| other.promote(dtype)));
    }
    let combine = |high: DType, low: DType| match (high.kind(), low.kind()) {
        (Kind::Float, Kind::Complex) => high.to_complex(),
        (high_kind, low_kind) if low_kind > high_kind => low,
        _ => high,
    };
    by_rank.into_iter().flatten().reduce(combine).expect("there is an operand")
}
