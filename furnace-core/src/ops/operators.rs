//! Rust's operators, with tensors and numbers on either side.

use std::{iter, ops};

use crate::args::sealed::Operand as _;
use crate::backend::Elementwise as E;
use crate::dispatch::Arg;
use crate::dtype::Kind;
use crate::error::{ensure, fail};
use crate::primitives::map::{binary, map_two, unary};
use crate::promotion::result_type;
use crate::{Complex, Operand, Tensor};

macro_rules! operators {
    ($($(#[doc = $doc:literal])* $trait:ident $method:ident, $assign_trait:ident $assign:ident => $function:ident, $left:tt;)*) => {$(
        $(#[doc = $doc])*
        impl<R: Operand> ops::$trait<R> for Tensor {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self, other: R) -> Tensor {
                binary(E::$function, self, other)
            }
        }

        impl<R: Operand> ops::$trait<R> for &Tensor {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self, other: R) -> Tensor {
                binary(E::$function, self, other)
            }
        }

        impl<R: Operand> ops::$assign_trait<R> for Tensor {
            #[inline]
            #[track_caller]
            fn $assign(&mut self, other: R) {
                assign(E::$function, self, &other.into_operand());
            }
        }

        number_on_the_left!($trait $method $function $left);
    )*};
}

// Only one float and one integer type may stand on the left, or `(2.0 * &x).tanh()` would be ambiguous.
macro_rules! number_on_the_left {
    ($trait:ident $method:ident $function:ident [$($number:ty),*]) => {$(
        number_on_the_left!($trait $method $function $number, Tensor);
        number_on_the_left!($trait $method $function $number, &Tensor);
    )*};
    ($trait:ident $method:ident $function:ident $number:ty, $tensor:ty) => {
        impl ops::$trait<$tensor> for $number {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self, other: $tensor) -> Tensor {
                binary(E::$function, self, other)
            }
        }
    };
}

operators! {
    Add add, AddAssign add_assign => Add, [f64, i64, Complex<f64>];
    Sub sub, SubAssign sub_assign => Sub, [f64, i64, Complex<f64>];
    Mul mul, MulAssign mul_assign => Mul, [f64, i64, Complex<f64>];
    /// True division: integers give `f32`.
    Div div, DivAssign div_assign => Div, [f64, i64, Complex<f64>];
    /// As in PyTorch, and unlike Rust's numbers, the result has the sign of the divisor. See [`Tensor::fmod`].
    Rem rem, RemAssign rem_assign => Remainder, [f64, i64];
    BitAnd bitand, BitAndAssign bitand_assign => And, [i64];
    BitOr bitor, BitOrAssign bitor_assign => Or, [i64];
    BitXor bitxor, BitXorAssign bitxor_assign => Xor, [i64];
}

/// As in PyTorch, `x += y` keeps the shape and the dtype of `x`.
#[track_caller]
fn assign(function: E, target: &mut Tensor, other: &Tensor) {
    let (name, dtype) = (function.name(), target.dtype());
    if other.dtype().kind() > dtype.kind() || (function == E::Div && dtype.kind() < Kind::Float) {
        let result = if function == E::Div { other.dtype().or_float() } else { result_type([&*target, other]) };
        fail!(DType, name, "cannot store {result} in {dtype}; assign the result instead, as in `x = x + y`");
    }
    if !other.is_number() && !other.layout().same_shape(target.layout()) {
        let (ours, theirs) = (target.shape(), other.shape());
        let fits = crate::args::broadcast_shapes(name, ours, theirs)[..] == *ours;
        ensure!(
            fits,
            Shape,
            name,
            "cannot store the result with {theirs:?} in {ours:?}; assign it instead, as in `x = x + y`"
        );
    }
    let frozen = target.is_frozen();
    *target = map_two(function, &mut [Arg::Spare(target), Arg::Kept(other)]);
    if target.dtype() != dtype {
        *target = target.cast(dtype);
    }
    target.set_frozen(frozen);
}

macro_rules! prefix_operators {
    ($($trait:ident $method:ident for $tensor:ty;)*) => {$(
        impl ops::$trait for $tensor {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self) -> Tensor {
                unary(E::$trait, self)
            }
        }
    )*};
}
prefix_operators! {
    Neg neg for Tensor;
    Neg neg for &Tensor;
    Not not for Tensor;
    Not not for &Tensor;
}

/// The sum of no tensors is an error, because it would have no device.
macro_rules! folds {
    ($($trait:ident $method:ident $function:ident for $item:ty;)*) => {$(
        impl<'a> iter::$trait<$item> for Tensor {
            #[track_caller]
            fn $method<I: Iterator<Item = $item>>(mut tensors: I) -> Tensor {
                let Some(first) = tensors.next() else { fail!(Value, stringify!($method), "needs at least one tensor") };
                let mut total = first.into_operand().into_owned();
                for tensor in tensors {
                    total = binary(E::$function, total, tensor);
                }
                total
            }
        }
    )*};
}
folds! {
    Sum sum Add for Tensor;
    Sum sum Add for &'a Tensor;
    Product product Mul for Tensor;
    Product product Mul for &'a Tensor;
}
