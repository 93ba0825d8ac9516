//! The tier for every processor: 128-bit vectors from `wide` (SSE2, NEON, WebAssembly or plain arrays).

use bytemuck::cast;
use wide::{f32x4, f64x2, u32x4, u64x2};

use super::lanewise::Lanewise;
use super::vector::{Mask, Vector, branching_methods, derived_operators};

macro_rules! portable_vector {
    ($name:ident, $elem:ty, $lanes:literal, $wide:ty, $bits:ty) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name($wide);

        portable_vector!(@operators $name, Add add, Sub sub, Mul mul, Div div);
        derived_operators!($name);

        impl Mask for $wide {
            #[inline(always)]
            fn bits(self) -> u32 {
                self.to_bitmask()
            }
        }

        impl Vector for $name {
            type Array = [$elem; $lanes];
            const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 32 } else { 16 };

            inline_methods! {
                fn from_array(lanes: Self::Array) -> Self { Self(cast(lanes)) }
                fn to_array(self) -> Self::Array { cast(self.0) }
                fn load_partial(values: &[$elem], fill: $elem) -> Self {
                    Self::from_array(std::array::from_fn(|lane| values.get(lane).copied().unwrap_or(fill)))
                }
                fn store_partial(self, values: &mut [$elem]) {
                    for (lane, value) in self.to_array().into_iter().enumerate() {
                        if let Some(slot) = values.get_mut(lane) {
                            *slot = value;
                        }
                    }
                }
                fn mul_low_words(self, other: Self) -> Self {
                    let (a, b): ([u64; 2], [u64; 2]) = (cast(self.0), cast(other.0));
                    Self(cast([0, 1].map(|half| u64::from(a[half] as u32) * u64::from(b[half] as u32))))
                }
                fn sum(self) -> $elem { self.0.reduce_add() }
                fn largest(self) -> $elem { self.0.fast_reduce_max() }
            }
        }

        impl Lanewise for $name {
            type Elem = $elem;
            type Mask = $wide;
            const FUSED: bool = cfg!(any(target_feature = "fma", target_arch = "aarch64"));

            branching_methods!();
            inline_methods! {
                fn splat(value: $elem) -> Self { Self(<$wide>::splat(value)) }
                fn mul_add(self, factor: Self, addend: Self) -> Self { Self(self.0.mul_add(factor.0, addend.0)) }
                fn sqrt(self) -> Self { Self(self.0.sqrt()) }
                fn min(self, other: Self) -> Self { Self::select(self.lt(other), self, other) }
                fn max(self, other: Self) -> Self { Self::select(self.gt(other), self, other) }
                fn floor(self) -> Self { Self(self.0.floor()) }
                fn ceil(self) -> Self { Self(self.0.ceil()) }
                fn trunc(self) -> Self { Self(self.0.trunc()) }
                // Without SSE4.1, `wide` drops the sign of a result of zero.
                fn round(self) -> Self { Self(self.0.round_ties_even()).or(self.sign_bit()) }
                fn lt(self, other: Self) -> $wide { self.0.simd_lt(other.0) }
                fn le(self, other: Self) -> $wide { self.0.simd_le(other.0) }
                fn eq(self, other: Self) -> $wide { self.0.simd_eq(other.0) }
                fn select(mask: $wide, if_true: Self, if_false: Self) -> Self { Self(mask.select(if_true.0, if_false.0)) }
                fn and(self, other: Self) -> Self { Self(self.0 & other.0) }
                fn or(self, other: Self) -> Self { Self(self.0 | other.0) }
                fn xor(self, other: Self) -> Self { Self(self.0 ^ other.0) }
                fn add_bits(self, other: Self) -> Self { Self(cast(cast::<_, $bits>(self.0) + cast::<_, $bits>(other.0))) }
                fn sub_bits(self, other: Self) -> Self { Self(cast(cast::<_, $bits>(self.0) - cast::<_, $bits>(other.0))) }
                fn shift_bits_left(self, count: u32) -> Self { Self(cast(cast::<_, $bits>(self.0) << count)) }
                fn shift_bits_right(self, count: u32) -> Self { Self(cast(cast::<_, $bits>(self.0) >> count)) }
            }
        }
    };
    (@operators $name:ident, $($trait:ident $method:ident),+) => {$(
        impl std::ops::$trait for $name {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }
    )+};
}

/// Marks each method `#[inline(always)]`.
macro_rules! inline_methods {
    ($(fn $name:ident $args:tt $(-> $output:ty)? $body:block)+) => {$(
        #[inline(always)]
        fn $name $args $(-> $output)? $body
    )+};
}
pub(crate) use inline_methods;

portable_vector!(F32, f32, 4, f32x4, u32x4);
portable_vector!(F64, f64, 2, f64x2, u64x2);
