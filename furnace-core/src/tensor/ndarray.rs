//! Conversion to and from the arrays of the `ndarray` crate.

use ndarray::{ArrayBase, ArrayD, Data, Dimension};

use crate::{Device, Element, Tensor};

impl Device {
    /// Copies an `ndarray` array or view, of any memory order. Needs the feature `ndarray`.
    #[track_caller]
    pub fn from_ndarray<T: Element>(&self, array: &ArrayBase<impl Data<Elem = T>, impl Dimension>) -> Tensor {
        let standard = array.as_standard_layout();
        self.from_slice(standard.as_slice().expect("the standard layout is contiguous"), array.shape())
    }
}

impl Tensor {
    /// Copies the elements, cast to `T`, into an `ndarray` array. Needs the feature `ndarray`.
    #[track_caller]
    pub fn to_ndarray<T: Element>(&self) -> ArrayD<T> {
        ArrayD::from_shape_vec(self.shape(), self.to_vec()).expect("`to_vec` gives one element for each index")
    }
}
