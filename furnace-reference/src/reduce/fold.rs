//! The inner loops of reductions: along rows, and down columns.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use furnace_core::DType;
use furnace_core::backend::Reduction;

use crate::math::{maximum, minimum};
use crate::simd::{Mask, Real, Vector, vectorized};

/// One reduction on one dtype.
#[derive(Clone, Copy)]
pub(super) struct Folder {
    /// The size of an element.
    pub(super) size: usize,
    /// Reduces each run of `len` values to one result.
    pub(super) rows: fn(results: &mut [u8], values: &[u8], len: usize),
    /// Reduces the first columns of `rows` rows, which start `stride` elements apart.
    pub(super) columns: fn(results: &mut [u8], values: &[u8], rows: usize, stride: usize),
}

impl Folder {
    /// `ArgMax` and `ArgMin` get the folder that finds the extreme value.
    pub(super) fn new(reduction: Reduction, dtype: DType) -> Option<Self> {
        macro_rules! integers {
            ($type:ty, $combine:expr) => {
                Self {
                    size: size_of::<$type>(),
                    rows: |results, values, len| integer_rows::<$type>(results, values, len, $combine),
                    columns: |results, values, rows, stride| {
                        integer_columns::<$type>(results, values, rows, stride, $combine)
                    },
                }
            };
        }
        macro_rules! extreme {
            ($fold:ty, $combine:expr) => {
                match dtype {
                    DType::Bool | DType::U8 => integers!(u8, $combine),
                    DType::I8 => integers!(i8, $combine),
                    DType::I16 => integers!(i16, $combine),
                    DType::I32 => integers!(i32, $combine),
                    DType::I64 => integers!(i64, $combine),
                    _ => Self::floats::<$fold>(dtype)?,
                }
            };
        }
        Some(match reduction {
            Reduction::Sum if dtype == DType::I64 => integers!(i64, i64::wrapping_add),
            Reduction::Prod if dtype == DType::I64 => integers!(i64, i64::wrapping_mul),
            Reduction::Sum => Self::floats::<Sum>(dtype)?,
            Reduction::Prod => Self::floats::<Product>(dtype)?,
            Reduction::Max | Reduction::ArgMax => extreme!(Largest, Ord::max),
            Reduction::Min | Reduction::ArgMin => extreme!(Smallest, Ord::min),
            _ => return None,
        })
    }

    fn floats<F: Fold>(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F32 => Some(Self { size: 4, rows: float_rows::<f32, F>, columns: float_columns::<f32, F> }),
            DType::F64 => Some(Self { size: 8, rows: float_rows::<f64, F>, columns: float_columns::<f64, F> }),
            _ => None,
        }
    }
}

/// A way to combine floats.
trait Fold {
    const IDENTITY: f64;
    fn combine<V: Vector>(a: V, b: V) -> V;
    fn across_lanes<V: Vector>(vector: V) -> V::Elem;
}

macro_rules! folds {
    ($($name:ident: $identity:expr, |$a:ident, $b:ident| $combine:expr, |$vector:ident| $across:expr;)+) => {$(
        struct $name;
        impl Fold for $name {
            const IDENTITY: f64 = $identity;
            #[inline(always)]
            fn combine<V: Vector>($a: V, $b: V) -> V { $combine }
            #[inline(always)]
            fn across_lanes<V: Vector>($vector: V) -> V::Elem { $across }
        }
    )+};
}

folds! {
    Sum: 0.0, |a, b| a + b, |v| v.sum();
    Product: 1.0, |a, b| a * b, |v| v.to_array().as_ref().iter().fold(V::Elem::of(1.0), |product, &lane| product * lane);
    Largest: f64::NEG_INFINITY, |a, b| maximum(a, b), |v| if v.is_nan().any() { Real::of(f64::NAN) } else { v.largest() };
    Smallest: f64::INFINITY, |a, b| minimum(a, b), |v| -Largest::across_lanes(-v);
}

/// Combines `count` vectors, in four independent chains.
#[inline(always)]
fn fold_vectors<V: Vector, F: Fold>(count: usize, vector: impl Fn(usize) -> V) -> V {
    let mut total = V::of(F::IDENTITY);
    if count >= 4 {
        let mut chains = [total; 4];
        for group in 0..count / 4 {
            for (index, chain) in chains.iter_mut().enumerate() {
                *chain = F::combine(*chain, vector(4 * group + index));
            }
        }
        total = F::combine(F::combine(chains[0], chains[1]), F::combine(chains[2], chains[3]));
    }
    for index in count / 4 * 4..count {
        total = F::combine(total, vector(index));
    }
    total
}

vectorized!(
    fn float_rows<T: Real, F: Fold>(results: &mut [u8], values: &[u8], len: usize)
    where
        V: Vector<Elem = T>,
    {
        let whole = len / V::LANES * V::LANES;
        for (result, row) in cast_slice_mut::<_, T>(results).iter_mut().zip(cast_slice::<_, T>(values).chunks(len)) {
            let (vectors, rest) = row.split_at(whole);
            let vectors = cast_slice::<_, V::Array>(vectors);
            let total = fold_vectors::<V, F>(
                vectors.len(),
                #[inline(always)]
                |index| V::from_array(vectors[index]),
            );
            *result = F::across_lanes(F::combine(total, V::load_partial(rest, T::of(F::IDENTITY))));
        }
    }
);

vectorized!(
    fn float_columns<T: Real, F: Fold>(results: &mut [u8], values: &[u8], rows: usize, stride: usize)
    where
        V: Vector<Elem = T>,
    {
        let (results, values) = (cast_slice_mut::<_, T>(results), cast_slice::<_, T>(values));
        // The processor prefetches only a few distant rows at once.
        let band = if stride <= 128 { rows } else { 8 };
        for top in (0..rows).step_by(band) {
            for (index, results) in results.chunks_mut(V::LANES).enumerate() {
                // Lanes past the last column read on into the next row, and are not stored.
                let values = &values[top * stride + index * V::LANES..];
                let total = fold_vectors::<V, F>(
                    band.min(rows - top),
                    #[inline(always)]
                    |row| V::load_or(&values[row * stride..], T::zero()),
                );
                if top == 0 { total } else { F::combine(V::load_or(results, T::zero()), total) }.store_some(results);
            }
        }
    }
);

fn integer_rows<T: Pod>(results: &mut [u8], values: &[u8], len: usize, combine: impl Fn(T, T) -> T) {
    for (result, row) in cast_slice_mut::<_, T>(results).iter_mut().zip(cast_slice::<_, T>(values).chunks(len)) {
        *result = row[1..].iter().fold(row[0], |total, &value| combine(total, value));
    }
}

fn integer_columns<T: Pod>(results: &mut [u8], values: &[u8], rows: usize, stride: usize, combine: impl Fn(T, T) -> T) {
    let (results, values) = (cast_slice_mut::<_, T>(results), cast_slice::<_, T>(values));
    results.copy_from_slice(&values[..results.len()]);
    for row in 1..rows {
        results.iter_mut().zip(&values[row * stride..]).for_each(|(result, &value)| *result = combine(*result, value));
    }
}
