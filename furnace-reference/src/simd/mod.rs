//! Float vectors, and the choice of instruction set at run time.
//!
//! A library cannot set its users' compiler flags, so each kernel is written once over [`Vector`] and compiled for
//! every tier by [`vectorized!`]. A kernel's code gets the tier's instructions only if it is inlined into that copy:
//! mark each function (and each large closure) that handles vectors `#[inline(always)]`.

mod half_floats;
mod lanewise;
mod pair;
mod portable;
mod prefetch;
mod span;
mod tier;
mod vector;
#[cfg(x86_kernels)]
mod x86;

pub(crate) use half_floats::{load_f16, narrow_to_f16, widen_f16};
pub(crate) use lanewise::{Exact, Lanewise, if_any};
pub(crate) use pair::Pair;
pub(crate) use portable::inline_methods;
pub(crate) use prefetch::prefetch;
pub(crate) use span::{Span, for_each_span, sum_spans};
#[cfg(x86_kernels)]
pub(crate) use tier::has_avx2;
pub use tier::instruction_set;
pub(crate) use tier::{choose_tier, dispatch, second_cache_bytes};
pub(crate) use vector::{Mask, Real, Vector, derived_operators, patch_lanes};

/// Defines a function that runs in the chosen tier. In its body, the name in the `where` clause is that tier's vector.
///
/// ```text
/// vectorized!(
///     fn double<T: Real>(values: &mut [T]) where V: Vector<Elem = T> {
///         for chunk in values.chunks_mut(V::LANES) {
///             (V::load_or(chunk, T::zero()) * V::of(2.0)).store_some(chunk);
///         }
///     }
/// );
/// ```
///
/// Without the clause the body is plain Rust, which the compiler vectorises for each tier. Every type parameter takes
/// exactly one bound.
macro_rules! vectorized {
    (
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident $(<$($param:ident: $bound:path),+>)? ($($arg:ident: $type:ty),* $(,)?)
        $(-> $output:ty)? where $vector:ident: Vector<Elem = $elem:ty> $(,)? $body:block
    ) => {
        $(#[$attribute])*
        $visibility fn $name $(<$($param: $bound),+>)? ($($arg: $type),*) $(-> $output)? {
            #[inline(always)]
            #[allow(clippy::too_many_arguments)]
            fn kernel<$vector: $crate::simd::Vector<Elem = $elem> $($(, $param: $bound)+)?>(
                _: std::marker::PhantomData<$vector>,
                ($($arg,)*): ($($type,)*),
            ) $(-> $output)? $body

            $crate::simd::dispatch::<$elem, _, _>(
                ($($arg,)*),
                #[inline(always)] |tier, args| kernel::<_ $($(, $param)+)?>(tier, args),
                #[inline(always)] |tier, args| kernel::<_ $($(, $param)+)?>(tier, args),
                #[inline(always)] |tier, args| kernel::<_ $($(, $param)+)?>(tier, args),
            )
        }
    };
    (
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident $(<$($param:ident: $bound:path),+>)? ($($arg:ident: $type:ty),* $(,)?)
        $(-> $output:ty)? $body:block
    ) => {
        $crate::simd::vectorized!(
            $(#[$attribute])*
            $visibility fn $name $(<$($param: $bound),+>)? ($($arg: $type),*) $(-> $output)?
            where Unused: Vector<Elem = f32> $body
        );
    };
}
pub(crate) use vectorized;

#[cfg(test)]
mod tests;
