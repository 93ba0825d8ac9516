//! Tensors from and to `ndarray`'s arrays.

use furnace::prelude::*;

#[test]
fn conversions_from_and_to_ndarray() {
    let array = ndarray::array![[1.0, 2.0], [3.0, 4.0]];
    assert_eq!(from_ndarray(&array.t()), tensor([[1, 3], [2, 4]]));
    assert_eq!(from_ndarray(&array).t().to_ndarray::<f64>(), array.t().into_dyn());
}
