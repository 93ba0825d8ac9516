//! Sorting, and finding the true elements of a mask.

use bytemuck::Pod;
use furnace_core::backend::{ArgSort, Call, Output};
use furnace_core::{DType, Result};
use half::{bf16, f16};
use num_traits::Bounded;

use crate::operand::{Operand, Temp};
use crate::parallel;
use crate::view::{Buffer, View};

/// Each element becomes one integer, with its rank above its index. Those are all different, so a fast unstable sort of
/// them is a stable sort of the elements.
pub(crate) fn argsort(op: &ArgSort, call: &mut Call) -> Result<()> {
    let ranks = Ranks::of(call.tensor(0).dtype());
    match call.tensor(0).dtype().size() {
        1 => sort_rows::<u8>(call, op, ranks),
        2 => sort_rows::<u16>(call, op, ranks),
        4 => sort_rows::<u32>(call, op, ranks),
        _ => sort_rows::<u64>(call, op, ranks),
    }
}

/// Maps the bits of an element to an unsigned integer of the same width, in the order of the values.
#[derive(Clone, Copy)]
struct Ranks {
    /// 0 for an unsigned type.
    sign_bit: u64,
    /// `None` for an integer type.
    infinity: Option<u64>,
}

impl Ranks {
    fn of(dtype: DType) -> Self {
        let infinity = match dtype {
            DType::F16 => Some(f16::INFINITY.to_bits().into()),
            DType::BF16 => Some(bf16::INFINITY.to_bits().into()),
            DType::F32 => Some(f32::INFINITY.to_bits().into()),
            DType::F64 => Some(f64::INFINITY.to_bits()),
            _ => None,
        };
        let signed = !matches!(dtype, DType::Bool | DType::U8);
        Ranks { sign_bit: u64::from(signed) << (8 * dtype.size() - 1), infinity }
    }

    #[inline(always)]
    fn rank(self, bits: u64) -> u64 {
        let Some(infinity) = self.infinity else { return bits ^ self.sign_bit };
        // Both zeros get one rank, and so do all NaNs.
        let magnitude = (bits & !self.sign_bit).min(infinity + 1);
        let negative = (bits & self.sign_bit != 0) & (magnitude <= infinity);
        std::hint::select_unpredictable(negative, self.sign_bit - magnitude, self.sign_bit + magnitude)
    }
}

fn sort_rows<Bits: Pod + Send + Sync + Into<u64>>(call: &mut Call, op: &ArgSort, ranks: Ranks) -> Result<()> {
    let x = Operand::<Bits>::new(call.tensor(0))?;
    let dim = x.shape.len() - 1;
    let (len, step, flip) = (x.shape[dim], x.strides[dim], if op.descending { u64::MAX } else { 0 });
    let [out] = call.outputs();
    let per_task = 2048usize.div_ceil(len);
    parallel::try_for_each_item(out.into_slice::<i64>().chunks_mut(per_task * op.count).enumerate(), |(task, rows)| {
        for (row, order) in (task * per_task..).zip(rows.chunks_mut(op.count)) {
            let elements = &x.data()[x.start_of(row, dim)..];
            let keys = (0..len).map(|index| (ranks.rank(elements[index * step].into()) ^ flip, index as u64));
            // Wide integers often lie close together, and their distances from the least then fit in the short keys too.
            let span = |(least, most): (u64, u64), (rank, _)| (least.min(rank), most.max(rank));
            let is_float = ranks.infinity.is_some();
            let (least, most) = if size_of::<Bits>() <= 4 && is_float {
                (0, u32::MAX.into())
            } else {
                keys.clone().fold((u64::MAX, 0), span)
            };
            if most - least < len as u64 && order.len() == len {
                count_into_places(order, keys.map(|(rank, _)| (rank - least) as usize), (most - least) as usize + 1)?;
            } else if most - least <= u32::MAX.into() && u32::try_from(len).is_ok() {
                write_least(order, keys.map(|(rank, index)| (rank - least) << 32 | index), |key| {
                    i64::from(key as u32)
                })?;
            } else {
                write_least(order, keys.map(|(rank, index)| u128::from(rank) << 64 | u128::from(index)), |key| {
                    key as i64
                })?;
            }
        }
        Ok(())
    })
}

/// Sorts without comparing, where there are only so many different ranks.
fn count_into_places(order: &mut [i64], ranks: impl Iterator<Item = usize> + Clone, different: usize) -> Result<()> {
    let mut places = Temp::<usize>::new(different)?;
    let places = &mut *places;
    places.fill(0);
    ranks.clone().for_each(|rank| places[rank] += 1);
    let mut before = 0;
    for place in places.iter_mut() {
        before += std::mem::replace(place, before);
    }
    for (index, rank) in (0..).zip(ranks) {
        order[places[rank]] = index;
        places[rank] += 1;
    }
    Ok(())
}

/// Fills `order` with the indices in the least keys.
fn write_least<Key: Pod + Ord + Bounded>(
    order: &mut [i64],
    keys: impl ExactSizeIterator<Item = Key>,
    index: fn(Key) -> i64,
) -> Result<()> {
    let wanted = order.len();
    let mut candidates = Temp::new(keys.len().min(4 * wanted + 64))?;
    // When the buffer is full, all but the least are dropped. Only keys below the first dropped one can matter after that.
    let (buffer, mut len, mut limit) = (&mut *candidates, 0, Key::max_value());
    for key in keys {
        if key <= limit {
            if len == buffer.len() {
                (limit, len) = (*buffer.select_nth_unstable(wanted).1, wanted);
            }
            buffer[len] = key;
            len += 1;
        }
    }
    if wanted < len {
        buffer[..len].select_nth_unstable(wanted);
    }
    buffer[..wanted].sort_unstable();
    order.iter_mut().zip(&*buffer).for_each(|(slot, &key)| *slot = index(key));
    Ok(())
}

pub(crate) fn nonzero(call: &mut Call) -> Result<()> {
    let (mask, [out]) = (View::from(call.tensor(0)).contiguous(DType::Bool)?, call.outputs());
    keep_chosen(out.into_slice::<i64>(), 0.., mask.get());
    Ok(())
}

pub(crate) fn compress(call: &mut Call) -> Result<()> {
    fn run<Bits: Pod>(out: Output, values: &Buffer, mask: &[u8]) {
        keep_chosen(out.into_slice::<Bits>(), values.get().iter().copied(), mask);
    }
    let (x, mask) = (View::from(call.tensor(0)), View::from(call.tensor(1)).contiguous(DType::Bool)?);
    let (values, [out]) = (x.contiguous(x.dtype)?, call.outputs());
    match x.dtype.size() {
        1 => run::<u8>(out, &values, mask.get()),
        2 => run::<u16>(out, &values, mask.get()),
        4 => run::<u32>(out, &values, mask.get()),
        _ => run::<u64>(out, &values, mask.get()),
    }
    Ok(())
}

/// Fills `out` with the values whose byte of the mask is set.
fn keep_chosen<T>(out: &mut [T], values: impl Iterator<Item = T>, mask: &[u8]) {
    // Every value is written and only chosen ones are kept, because a branch on the mask is often mispredicted.
    let mut found = 0;
    for (value, &is_chosen) in values.zip(mask) {
        let Some(slot) = out.get_mut(found) else { break };
        *slot = value;
        found += usize::from(is_chosen != 0);
    }
}
