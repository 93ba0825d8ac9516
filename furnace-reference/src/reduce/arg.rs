//! `argmax` and `argmin`: finds the extreme values with vectors, and then where each first occurs.

use bytemuck::Pod;
use furnace_core::backend::RawTensor;
use furnace_core::{DType, Result};

use super::fold::Folder;
use super::{Around, reduce_middle};
use crate::parallel;
use crate::view::{Buffer, Scratch, widened};

pub(super) fn locate_extremes(folder: Folder, input: RawTensor<'_>, dim: usize, indices: &mut [i64]) -> Result<()> {
    let (values, around) = (widened(input)?, Around::dim(input.layout().shape(), dim));
    let mut extremes = Scratch::new(indices.len() * folder.size)?;
    reduce_middle(folder, values.get(), around, extremes.get_mut())?;
    let locate = match (input.dtype().accumulator(), folder.size) {
        (DType::F32, _) => locate::<f32>,
        (DType::F64, _) => locate::<f64>,
        (_, 1) => locate::<u8>,
        (_, 2) => locate::<u16>,
        (_, 4) => locate::<u32>,
        _ => locate::<u64>,
    };
    locate(&values, &extremes, around, indices);
    Ok(())
}

fn locate<T: Pod + PartialOrd + Sync>(values: &Buffer<'_>, extremes: &Scratch, around: Around, indices: &mut [i64]) {
    let (values, extremes, Around { len, inner, .. }) = (values.get::<T>(), extremes.get::<T>(), around);
    // A value that has no order is NaN, and then so is the extreme.
    let is_extreme = |value: T, extreme: T| (value == extreme) | value.partial_cmp(&value).is_none();
    let slabs = (1usize << 15).div_ceil(len * inner);
    parallel::for_each_chunk(indices, slabs * inner, |task, indices| {
        for (slab, indices) in (task * slabs..).zip(indices.chunks_mut(inner)) {
            let (values, extremes) = (&values[slab * len * inner..][..len * inner], &extremes[slab * inner..][..inner]);
            if let ([index], &[extreme]) = (&mut *indices, extremes) {
                // Testing a block without branches lets the compiler use vectors.
                let misses =
                    |block: &&[T; 32]| !block.iter().fold(false, |found, &value| found | is_extreme(value, extreme));
                let skipped = 32 * values.as_chunks().0.iter().take_while(misses).count();
                *index = (skipped + values[skipped..].iter().take_while(|&&value| !is_extreme(value, extreme)).count())
                    as i64;
                continue;
            }
            for (step, row) in values.chunks(inner).enumerate().rev() {
                for ((index, &value), &extreme) in indices.iter_mut().zip(row).zip(extremes) {
                    *index = std::hint::select_unpredictable(is_extreme(value, extreme), step as i64, *index);
                }
            }
        }
    });
}
