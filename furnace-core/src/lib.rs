//! Tensors, operations and differentiation for Furnace.
#![expect(dead_code, unused_imports)]

pub mod backend;
mod dtype;
mod error;
mod layout;
pub mod memory;
mod primitives;
mod scalar;

pub use dtype::DType;
pub use error::{Error, ErrorKind, Result, catch};
pub use scalar::{Element, Scalar};

#[derive(Clone)]
enum Tensor {
    Number(Scalar),
    Data(DType, layout::Layout, backend::Storage),
}

impl Tensor {
    fn as_number(&self) -> Option<Scalar> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    fn raw(&self) -> backend::RawTensor<'_> {
        let Self::Data(dtype, layout, storage) = self else { panic!("a number is not a tensor") };
        backend::RawTensor { dtype: *dtype, layout, storage }
    }

    fn raw_mut(&mut self) -> backend::Output<'_> {
        let Self::Data(dtype, layout, storage) = self else { panic!("a number is not a tensor") };
        backend::Output { dtype: *dtype, layout, storage }
    }
}
