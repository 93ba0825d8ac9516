//! The Rust types that a tensor's elements can be read as.

use crate::error::ensure;
use crate::{DType, Element, Tensor};

/// What [`Tensor::to_vec`] and [`Tensor::item_as`] give: any [`Element`], or `u32` or `usize`, which token ids and positions often are.
pub trait Readable: sealed::Readable {}

impl<T: sealed::Readable> Readable for T {}

pub(super) mod sealed {
    pub trait Readable: Sized {
        /// Appends all elements to a vector that has room for them.
        #[track_caller]
        fn read_all(tensor: &crate::Tensor, elements: &mut Vec<Self>);

        #[track_caller]
        fn read_one(tensor: &crate::Tensor) -> Self;
    }
}

impl<T: Element> sealed::Readable for T {
    fn read_all(tensor: &Tensor, elements: &mut Vec<T>) {
        tensor.read("to_vec", T::DTYPE, |bytes| {
            elements.extend(bytemuck::cast_slice(bytes).iter().map(|&stored| T::from_stored(stored)));
        });
    }

    fn read_one(tensor: &Tensor) -> T {
        tensor.only_element()
    }
}

macro_rules! unsigned {
    ($($integer:ident)*) => {$(
        impl sealed::Readable for $integer {
            fn read_all(tensor: &Tensor, elements: &mut Vec<$integer>) {
                tensor.read("to_vec", DType::I64, |bytes| {
                    let values = bytemuck::cast_slice::<_, i64>(bytes).iter();
                    elements.extend(values.map_while(|&value| $integer::try_from(value).ok()));
                });
                let (place, name) = (elements.len(), stringify!($integer));
                ensure!(place == tensor.numel(), Value, "to_vec", "{name} cannot hold element {place}; read them as `i64`");
            }

            fn read_one(tensor: &Tensor) -> $integer {
                let (value, name) = (tensor.only_element::<i64>(), stringify!($integer));
                ensure!($integer::try_from(value).is_ok(), Value, "item", "{name} cannot hold {value}; read it as `i64`");
                value as $integer
            }
        }
    )*};
}
unsigned!(u32 usize);
