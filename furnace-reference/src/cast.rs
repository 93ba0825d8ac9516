//! Conversions between dtypes, on contiguous elements.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use furnace_core::{DType, Scalar};
use half::{bf16, f16};
use num_traits::AsPrimitive;

use crate::parallel;
use crate::simd::{narrow_to_f16, vectorized, widen_f16};

/// Converts every element of the source. The target has room for exactly those.
pub(crate) type Cast = fn(target: &mut [u8], source: &[u8]);

macro_rules! casts_from {
    ($source:ty) => {
        [
            to_bool::<$source>,
            plain::<$source, u8>,
            plain::<$source, i8>,
            plain::<$source, i16>,
            plain::<$source, i32>,
            plain::<$source, i64>,
            through_f32::<{ <$source as furnace_core::Element>::DTYPE as usize }, F16>,
            through_f32::<{ <$source as furnace_core::Element>::DTYPE as usize }, BF16>,
            plain::<$source, f32>,
            plain::<$source, f64>,
        ]
    };
    (half $source:ident: $($target:literal)+) => { [$(through_f32::<$source, $target>),+] };
}

const F16: usize = DType::F16 as usize;
const BF16: usize = DType::BF16 as usize;
const F32: usize = DType::F32 as usize;

/// Indexed by the source's dtype, then the target's.
static CASTS: [[Cast; DType::REAL.len()]; DType::REAL.len()] = {
    let mut table: [[Cast; _]; _] = [
        casts_from!(u8),
        casts_from!(u8),
        casts_from!(i8),
        casts_from!(i16),
        casts_from!(i32),
        casts_from!(i64),
        casts_from!(half F16: 0 1 2 3 4 5 6 7 8 9),
        casts_from!(half BF16: 0 1 2 3 4 5 6 7 8 9),
        casts_from!(f32),
        casts_from!(f64),
    ];
    table[F32][DType::I32 as usize] = truncate_singles;
    table[F16][F32] = |target, source| widen_f16(cast_slice_mut(target), cast_slice(source));
    table[F32][F16] = |target, source| narrow_to_f16(cast_slice_mut(target), cast_slice(source));
    table[BF16][F32] = widen_bf16;
    table[F32][BF16] = narrow_to_bf16;
    table
};

pub(crate) fn caster(from: DType, to: DType) -> Cast {
    CASTS[from as usize][to as usize]
}

/// Converts every element of `source`, on all threads if there are many.
pub(crate) fn cast(target: &mut [u8], to: DType, source: &[u8], from: DType) {
    const TASK: usize = 1 << 15;
    parallel::for_each_chunk(target, TASK * to.size(), |task, target| {
        caster(from, to)(target, &source[task * TASK * from.size()..][..target.len() / to.size() * from.size()]);
    });
}

/// One element of any dtype, in the first of its bytes.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub(crate) struct Element(pub(crate) [u8; 8]);

impl Element {
    #[inline(always)]
    pub(crate) fn new(number: Scalar, dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::of(number.to::<f32>()),
            DType::F64 => Self::of(number.to::<f64>()),
            _ => Self::new_of_rarer(number, dtype),
        }
    }

    fn new_of_rarer(number: Scalar, dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::of(u8::from(number.to::<bool>())),
            DType::U8 => Self::of(number.to::<u8>()),
            DType::I8 => Self::of(number.to::<i8>()),
            DType::I16 => Self::of(number.to::<i16>()),
            DType::I32 => Self::of(number.to::<i32>()),
            DType::F16 => Self::of(number.to::<f16>()),
            DType::BF16 => Self::of(number.to::<bf16>()),
            DType::I64 => Self::of(number.to::<i64>()),
            _ => unreachable!("the CPU has no elements of {dtype}"),
        }
    }

    #[inline(always)]
    fn of<T: Pod>(value: T) -> Self {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Self(bytes)
    }
}

fn plain<From: Pod + AsPrimitive<To>, To: Pod>(target: &mut [u8], source: &[u8]) {
    cast_slice_mut::<_, To>(target)
        .iter_mut()
        .zip(cast_slice::<_, From>(source))
        .for_each(|(to, from)| *to = from.as_());
}

/// The compiler does not vectorise a cast that saturates.
fn truncate_singles(target: &mut [u8], source: &[u8]) {
    let (target, source) = (target.as_chunks_mut::<16>(), source.as_chunks::<16>());
    for (to, &from) in target.0.iter_mut().zip(source.0) {
        *to = bytemuck::cast(bytemuck::cast::<_, wide::f32x4>(from).trunc_int());
    }
    plain::<f32, i32>(target.1, source.1);
}

fn to_bool<From: Pod + PartialEq>(target: &mut [u8], source: &[u8]) {
    target.iter_mut().zip(cast_slice::<_, From>(source)).for_each(|(to, from)| *to = (*from != From::zeroed()).into());
}

fn through_f32<const FROM: usize, const TO: usize>(target: &mut [u8], source: &[u8]) {
    #[inline(never)]
    fn in_two_steps(target: &mut [u8], to: DType, source: &[u8], from: DType) {
        let mut singles = [0f32; 256];
        for (target, source) in target.chunks_mut(256 * to.size()).zip(source.chunks(256 * from.size())) {
            let singles = cast_slice_mut(&mut singles[..target.len() / to.size()]);
            caster(from, DType::F32)(singles, source);
            caster(DType::F32, to)(target, singles);
        }
    }
    in_two_steps(target, DType::REAL[TO], source, DType::REAL[FROM]);
}

// The `half` crate converts these one at a time.
vectorized!(
    fn widen_bf16(target: &mut [u8], source: &[u8]) {
        for (to, &from) in cast_slice_mut::<_, u32>(target).iter_mut().zip(cast_slice::<_, u16>(source)) {
            *to = u32::from(from) << 16;
        }
    }
);

vectorized!(
    fn narrow_to_bf16(target: &mut [u8], source: &[u8]) {
        for (to, from) in cast_slice_mut::<_, u16>(target).iter_mut().zip(cast_slice::<_, f32>(source)) {
            let bits = from.to_bits();
            let to_nearest_even = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
            *to = (if from.is_nan() { bits | 0x40_0000 } else { to_nearest_even } >> 16) as u16;
        }
    }
);
