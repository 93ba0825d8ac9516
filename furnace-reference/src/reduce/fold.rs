//! The inner loops of reductions: along rows, and down columns.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use furnace_core::DType;
use furnace_core::backend::ReduceKind;

use crate::math::{maximum, minimum};
use crate::simd::{Mask, Real, Vector, vectorized};

/// One reduction on one dtype.
#[derive(Clone, Copy)]
pub(crate) struct Folder {
    /// The size of an element.
    pub(crate) size: usize,
    /// Reduces each run of `len` values to one result.
    pub(crate) rows: fn(results: &mut [u8], values: &[u8], len: usize),
    /// Reduces the first columns of `rows` rows, which start `stride` elements apart.
    pub(crate) columns: fn(results: &mut [u8], values: &[u8], rows: usize, stride: usize),
}

impl Folder {
    /// `ArgMax` and `ArgMin` get the folder that finds the extreme value.
    pub(crate) fn new(reduction: ReduceKind, dtype: DType) -> Option<Self> {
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
            ReduceKind::Sum if dtype == DType::I64 => integers!(i64, i64::wrapping_add),
            ReduceKind::Prod if dtype == DType::I64 => integers!(i64, i64::wrapping_mul),
            ReduceKind::Sum => Self::floats::<Sum>(dtype)?,
            ReduceKind::Prod => Self::floats::<Product>(dtype)?,
            ReduceKind::Max | ReduceKind::ArgMax => extreme!(Largest, Ord::max),
            ReduceKind::Min | ReduceKind::ArgMin => extreme!(Smallest, Ord::min),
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

#[inline(always)]
fn combine_four<V: Vector, F: Fold>([a, b, c, d]: [V; 4]) -> V {
    F::combine(F::combine(a, b), F::combine(c, d))
}

vectorized!(
    fn float_rows<T: Real, F: Fold>(results: &mut [u8], values: &[u8], len: usize)
    where
        V: Vector<Elem = T>,
    {
        let (whole, values) = (len / V::LANES * V::LANES, cast_slice::<_, T>(values));
        for (index, result) in cast_slice_mut::<_, T>(results).iter_mut().enumerate() {
            let (vectors, rest) = values[index * len..][..len].split_at(whole);
            let (groups, singles) = cast_slice::<_, V::Array>(vectors).as_chunks::<4>();
            let mut total = V::load_partial(rest, T::of(F::IDENTITY));
            if !groups.is_empty() {
                let mut chains = [V::of(F::IDENTITY); 4];
                for group in groups {
                    chains
                        .iter_mut()
                        .zip(group)
                        .for_each(|(chain, &lanes)| *chain = F::combine(*chain, V::from_array(lanes)));
                }
                total = F::combine(total, combine_four::<V, F>(chains));
            }
            for &lanes in singles {
                total = F::combine(total, V::from_array(lanes));
            }
            *result = F::across_lanes(total);
        }
    }
);

vectorized!(
    fn float_columns<T: Real, F: Fold>(results: &mut [u8], values: &[u8], rows: usize, stride: usize)
    where
        V: Vector<Elem = T>,
    {
        let (results, values) = (cast_slice_mut::<_, T>(results), cast_slice::<_, T>(values));
        // Wide rows are streamed, four at a time, into results that stay in the first cache.
        let streamed = if results.len() >= 8 * V::LANES { results.len() / V::LANES * V::LANES } else { 0 };
        let (wide, narrow) = results.split_at_mut(streamed);
        if streamed > 0 {
            wide.fill(T::of(F::IDENTITY));
            let totals = cast_slice_mut::<_, V::Array>(wide);
            let row = |row: usize| cast_slice::<_, V::Array>(&values[row * stride..][..streamed]);
            for top in (0..rows / 4 * 4).step_by(4) {
                let band = row(top).iter().zip(row(top + 1)).zip(row(top + 2)).zip(row(top + 3));
                for (total, (((&a, &b), &c), &d)) in totals.iter_mut().zip(band) {
                    let band =
                        combine_four::<V, F>([V::from_array(a), V::from_array(b), V::from_array(c), V::from_array(d)]);
                    *total = F::combine(V::from_array(*total), band).to_array();
                }
            }
            for last in rows / 4 * 4..rows {
                for (total, &lanes) in totals.iter_mut().zip(row(last)) {
                    *total = F::combine(V::from_array(*total), V::from_array(lanes)).to_array();
                }
            }
        }
        for (index, results) in narrow.chunks_mut(V::LANES).enumerate() {
            // Lanes past the last column read on into the next row, and are not stored.
            let (values, mut total) = (&values[streamed + index * V::LANES..], V::of(F::IDENTITY));
            for top in (0..rows).step_by(4) {
                let mut band = [V::of(F::IDENTITY); 4];
                for (row, vector) in (top..).zip(&mut band) {
                    if row < rows {
                        *vector = V::load_or(&values[row * stride..], T::zero());
                    }
                }
                total = F::combine(total, combine_four::<V, F>(band));
            }
            total.store_some(results);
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
