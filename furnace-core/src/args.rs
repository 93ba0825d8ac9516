//! The forms that arguments may take: any integer for a size, a list or tuple for a shape, a tensor or a number.

use std::borrow::Cow;

use smallvec::{SmallVec, smallvec};

use crate::error::{ensure, fail};
use crate::layout::Dims;
use crate::promotion::result_type;
use crate::{Device, Scalar, Tensor};

pub(crate) type IntList = SmallVec<[i64; 6]>;

/// A value of any integer type.
pub trait Int: sealed::Int {}

/// A shape or a list of dimensions: one integer, or an array, slice, `Vec` or tuple of them. `[]` and `()` are empty.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape or a list of dimensions",
    label = "use integers, as in `[2, 3]` or `(n, -1)`"
)]
pub trait Ints: sealed::Ints {}

/// A tensor, a reference to one, or a number of any type.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a tensor or a number")]
pub trait Operand: sealed::Operand {
    /// A tensor as it is, or a number as a tensor without dimensions, which `device` makes as [`Device::full`] does.
    #[track_caller]
    fn into_tensor(self, device: &Device) -> Tensor
    where
        Self: Sized,
    {
        let operand = self.into_operand();
        if operand.is_number() {
            let dtype = device.dtype().unwrap_or(result_type([&*operand]));
            operand.as_tensor(device.without_dtype(), dtype)
        } else {
            operand.into_owned()
        }
    }
}

pub(crate) mod sealed {
    pub trait Int: Copy {
        /// Saturates, since a value that large is out of range for everything anyway.
        fn to_i64(self) -> i64;
    }

    pub trait Ints {
        fn to_list(&self) -> super::IntList;
    }

    pub trait Operand {
        fn into_operand<'a>(self) -> std::borrow::Cow<'a, crate::Tensor>
        where
            Self: 'a;
    }
}

impl<T: sealed::Int> Int for T {}
impl<T: sealed::Ints + ?Sized> Ints for T {}
impl<T: sealed::Operand> Operand for T {}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl sealed::Int for $integer {
            #[inline]
            fn to_i64(self) -> i64 {
                i64::try_from(self).unwrap_or(if self > 0 { i64::MAX } else { i64::MIN })
            }
        }

        impl sealed::Ints for $integer {
            #[inline]
            fn to_list(&self) -> IntList {
                smallvec![sealed::Int::to_i64(*self)]
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

impl<I: Int> sealed::Ints for [I] {
    #[inline]
    fn to_list(&self) -> IntList {
        self.iter().map(|value| value.to_i64()).collect()
    }
}

impl<I: Int> sealed::Ints for Vec<I> {
    fn to_list(&self) -> IntList {
        self[..].to_list()
    }
}

impl<T: Ints + ?Sized> sealed::Ints for &T {
    #[inline]
    fn to_list(&self) -> IntList {
        (**self).to_list()
    }
}

// Arrays go by length, and the empty one has one element type, so that `zeros([])` needs no annotation.
macro_rules! arrays {
    ($([$($generics:tt)*] $array:ty),*) => {$(
        impl<$($generics)*> sealed::Ints for $array {
            #[inline]
            fn to_list(&self) -> IntList {
                self[..].to_list()
            }
        }
    )*};
    ($($len:literal)*) => { arrays!([] [usize; 0] $(, [I: Int] [I; $len])*); };
}
arrays!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);

macro_rules! tuples {
    ($(($($name:ident $position:tt),*))*) => {$(
        impl<$($name: Int),*> sealed::Ints for ($($name,)*) {
            #[inline]
            fn to_list(&self) -> IntList {
                smallvec![$(self.$position.to_i64()),*]
            }
        }
    )*};
}

/// Calls a macro with the type parameters and positions of each size of tuple.
macro_rules! for_tuples {
    ($declare:ident) => {
        $declare! {
            (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5)
            (A 0, B 1, C 2, D 3, E 4, F 5, G 6) (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
        }
    };
}
pub(crate) use for_tuples;

tuples!(());
for_tuples!(tuples);

impl sealed::Operand for Tensor {
    #[inline]
    fn into_operand<'a>(self) -> Cow<'a, Tensor> {
        Cow::Owned(self)
    }
}

macro_rules! references {
    ($($reference:ty),*) => {$(
        impl sealed::Operand for $reference {
            #[inline]
            fn into_operand<'a>(self) -> Cow<'a, Tensor>
            where
                Self: 'a,
            {
                Cow::Borrowed(self)
            }
        }
    )*};
}
references!(&Tensor, &&Tensor, &mut Tensor);

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl sealed::Operand for $number {
            #[inline]
            fn into_operand<'a>(self) -> Cow<'a, Tensor> {
                Cow::Owned(Tensor::number(self))
            }
        }

        impl sealed::Operand for &$number {
            #[inline]
            fn into_operand<'a>(self) -> Cow<'a, Tensor>
            where
                Self: 'a,
            {
                Cow::Owned(Tensor::number(*self))
            }
        }
    )*};
}
numbers!(bool, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, half::f16, half::bf16, f32, f64, Scalar);
numbers!(crate::Complex<f32>, crate::Complex<f64>);

/// Checks that the argument called `role` is at least `least`.
#[track_caller]
pub fn at_least(operation: &str, role: &str, least: usize, value: impl Int) -> usize {
    let value = value.to_i64();
    match usize::try_from(value) {
        Ok(value) if value >= least => value,
        _ => fail!(Value, operation, "the {role} must be at least {least}, but is {value}"),
    }
}

/// Reads a shape in which every size is given.
#[inline]
#[track_caller]
pub fn sizes(operation: &str, shape: impl Ints) -> Dims {
    let shape = shape.to_list();
    ensure!(shape.iter().all(|&size| size >= 0), Shape, operation, "the shape {shape:?} has a negative size");
    let mut sizes = Dims::new();
    shape.iter().for_each(|&size| sizes.push(usize::try_from(size).unwrap_or(usize::MAX)));
    sizes
}

/// Reads a shape with as many elements as `from`, in which one size may be -1.
#[track_caller]
pub(crate) fn infer_shape(operation: &str, from: &[usize], wanted: &[i64]) -> Dims {
    let numel: usize = from.iter().product();
    let unknown = wanted.iter().filter(|&&size| size == -1).count();
    let valid = unknown <= 1 && wanted.iter().all(|&size| size >= -1);
    ensure!(valid, Shape, operation, "the shape {wanted:?} is not valid; sizes are not negative, but for one -1");
    let known =
        wanted.iter().filter(|&&size| size >= 0).fold(1usize, |known, &size| known.saturating_mul(size as usize));
    ensure!(unknown == 0 || known > 0, Shape, operation, "the -1 in {wanted:?} could be any size; give the size");
    ensure!(
        if unknown == 0 { known == numel } else { numel.is_multiple_of(known) },
        Shape,
        operation,
        "cannot make {from:?}, of {numel} elements, into {wanted:?}; give sizes whose product is {numel}"
    );
    wanted.iter().map(|&size| if size < 0 { numel / known } else { size as usize }).collect()
}

/// The shape that both broadcast to.
#[track_caller]
pub fn broadcast_shapes(operation: &str, a: &[usize], b: &[usize]) -> Dims {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Dims::from_slice(long);
    for (back, (size, &other)) in shape.iter_mut().rev().zip(short.iter().rev()).enumerate() {
        ensure!(
            *size == other || *size == 1 || other == 1,
            Shape,
            operation,
            "cannot broadcast {a:?} with {b:?}: sizes {} and {} differ in dimension -{}; make them equal, or one of them 1",
            a[a.len() - 1 - back],
            b[b.len() - 1 - back],
            back + 1
        );
        if *size == 1 {
            *size = other;
        }
    }
    shape
}

/// Declares a builder of options: a struct with private fields, `new`, `Default`, and a method to set each field.
#[doc(hidden)]
#[macro_export]
macro_rules! __options {
    (
        $(#[doc = $doc:literal])+
        $name:ident {
            $($(#[doc = $meaning:literal])+ $field:ident: $type:ty = $default:expr, |$value:ident: $given:ty| $convert:expr;)*
        }
    ) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug, PartialEq)]
        #[must_use]
        pub struct $name { $(pub(crate) $field: $type,)* }

        impl $name {
            /// The default options.
            pub fn new() -> Self {
                Self { $($field: $default,)* }
            }

            $(
                $(#[doc = $meaning])+
                #[track_caller]
                pub fn $field(mut self, $value: $given) -> Self {
                    self.$field = $convert;
                    self
                }
            )*
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }
    };
}
pub use __options as options;
