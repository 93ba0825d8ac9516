//! The primitives that leave a [quantised](crate::tensor::quantized) tensor quantised: transposing and converting.

use crate::Tensor;
use crate::dispatch::content::{Packing, Quantized};
use crate::dispatch::{Arg, Primitive, apply_one};
use crate::primitives::copy::{Cast, Order, Transfer};
use crate::primitives::view::View;

#[track_caller]
pub(super) fn keeping_blocks(primitive: &dyn Primitive, inputs: &[Arg]) -> Option<Tensor> {
    let [x] = inputs else { return None };
    let Quantized { packing, blocks, .. } = x.quantized()?;
    if let Some(transfer) = primitive.downcast::<Transfer>() {
        return Some(packing.around(&apply_one(transfer, [blocks])));
    }
    let packing = match (primitive.downcast(), primitive.downcast()) {
        (Some(&Cast { dtype, order: Order::AsInput }), _) if dtype.is_floating_point() => Packing { dtype, ..*packing },
        (_, Some(View::Permute(order))) if order[..] == [1, 0] => {
            Packing { is_transposed: !packing.is_transposed, ..*packing }
        }
        _ => return None,
    };
    Some(packing.around(blocks))
}
