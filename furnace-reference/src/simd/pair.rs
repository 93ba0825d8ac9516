//! Two vectors that act as one.

use super::lanewise::Lanewise;
use super::portable::inline_methods;
use super::vector::{Mask, Vector, branching_methods};

/// A long formula is a chain in which each step waits for the last. Run on a pair, it is two chains side by side, which
/// the processor overlaps.
#[derive(Clone, Copy)]
pub(crate) struct Pair<V>(V, V);

/// The lanes of a pair.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(crate) struct Halves<A>([A; 2]);

impl<A: bytemuck::Pod, T: bytemuck::Pod> AsRef<[T]> for Halves<A> {
    inline_methods! { fn as_ref(&self) -> &[T] { bytemuck::cast_slice(&self.0) } }
}

impl<A: bytemuck::Pod, T: bytemuck::Pod> AsMut<[T]> for Halves<A> {
    inline_methods! { fn as_mut(&mut self) -> &mut [T] { bytemuck::cast_slice_mut(&mut self.0) } }
}

pub(crate) struct Masks<V: Vector>(V::Mask, V::Mask);

impl<V: Vector> Copy for Masks<V> {}

impl<V: Vector> Clone for Masks<V> {
    fn clone(&self) -> Self {
        *self
    }
}

macro_rules! operators {
    ($pair:ident: $unary_trait:ident $unary:ident, $($trait:ident $method:ident),+) => {
        impl<V: Vector> std::ops::$unary_trait for $pair<V> {
            type Output = Self;
            inline_methods! { fn $unary(self) -> Self { Self(self.0.$unary(), self.1.$unary()) } }
        }
        $(impl<V: Vector> std::ops::$trait for $pair<V> {
            type Output = Self;
            inline_methods! { fn $method(self, other: Self) -> Self { Self(self.0.$method(other.0), self.1.$method(other.1)) } }
        })+
    };
    (@assigning $($trait:ident $method:ident),+) => {$(
        impl<V: Vector> std::ops::$trait for Pair<V> {
            inline_methods! { fn $method(&mut self, other: Self) { self.0.$method(other.0); self.1.$method(other.1) } }
        }
    )+};
}
operators!(Pair: Neg neg, Add add, Sub sub, Mul mul, Div div);
operators!(Masks: Not not, BitAnd bitand, BitOr bitor);
operators!(@assigning AddAssign add_assign, SubAssign sub_assign, MulAssign mul_assign);

impl<V: Vector> Mask for Masks<V> {
    inline_methods! {
        fn bits(self) -> u32 { self.0.bits() | self.1.bits() << V::LANES }
        fn any(self) -> bool { (self.0 | self.1).any() }
    }
}

/// Methods that take pairs, and apply to each half.
macro_rules! on_both {
    ($result:ident: $($method:ident($($operand:ident),*))+) => {
        inline_methods! {$(
            fn $method(self $(, $operand: Self)*) -> $result<V> {
                $result(self.0.$method($($operand.0),*), self.1.$method($($operand.1),*))
            }
        )+}
    };
}

impl<V: Vector> Vector for Pair<V> {
    type Array = Halves<V::Array>;
    const REGISTERS: usize = V::REGISTERS / 2;

    on_both!(Pair: mul_low_words(other));
    inline_methods! {
        fn from_array(lanes: Self::Array) -> Self { Self(V::from_array(lanes.0[0]), V::from_array(lanes.0[1])) }
        fn to_array(self) -> Self::Array { Halves([self.0.to_array(), self.1.to_array()]) }
        fn load_partial(values: &[V::Elem], fill: V::Elem) -> Self {
            match values.split_at_checked(V::LANES) {
                Some((first, second)) => Self(V::load(first), V::load_partial(second, fill)),
                None => Self(V::load_partial(values, fill), V::splat(fill)),
            }
        }
        fn store_partial(self, values: &mut [V::Elem]) {
            if values.len() < V::LANES {
                return self.0.store_partial(values);
            }
            self.0.store(values);
            self.1.store_partial(&mut values[V::LANES..]);
        }
        fn sum(self) -> V::Elem { (self.0 + self.1).sum() }
        fn largest(self) -> V::Elem { self.0.max(self.1).largest() }
    }
}

impl<V: Vector> Lanewise for Pair<V> {
    type Elem = V::Elem;
    type Mask = Masks<V>;
    const FUSED: bool = V::FUSED;

    branching_methods!();
    on_both!(Pair: mul_add(factor, addend) sqrt() min(other) max(other) floor() ceil() trunc() round());
    on_both!(Pair: and(other) or(other) xor(other) add_bits(other) sub_bits(other));
    on_both!(Masks: lt(other) le(other) eq(other));

    inline_methods! {
        fn splat(value: V::Elem) -> Self { Self(V::splat(value), V::splat(value)) }
        fn select(mask: Masks<V>, if_true: Self, if_false: Self) -> Self {
            Self(V::select(mask.0, if_true.0, if_false.0), V::select(mask.1, if_true.1, if_false.1))
        }
        fn shift_bits_left(self, count: u32) -> Self { Self(self.0.shift_bits_left(count), self.1.shift_bits_left(count)) }
        fn shift_bits_right(self, count: u32) -> Self { Self(self.0.shift_bits_right(count), self.1.shift_bits_right(count)) }
    }
}
