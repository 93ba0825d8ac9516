//! Copies or adds elements from one strided arrangement to another.

use std::array;
use std::cmp::Reverse;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use furnace_core::internal::backends::merge_axes;
use smallvec::SmallVec;
use wide::f32x4;

use crate::parallel;
use crate::simd::Real;

/// One dimension of a copy, with the strides of the target and of the source.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub(crate) len: usize,
    pub(crate) to: usize,
    pub(crate) from: usize,
}

const UNIT: Axis = Axis { len: 1, to: 1, from: 1 };

/// The dimensions of a copy in the target's memory order, with those merged that can be walked as one.
#[derive(Clone)]
pub(crate) struct Route(SmallVec<[Axis; 6]>);

impl Route {
    pub(crate) fn new(axes: impl Iterator<Item = Axis>) -> Self {
        let mut axes: SmallVec<[Axis; 6]> = axes.collect();
        axes.sort_unstable_by_key(|axis| Reverse(axis.to));
        let merged = merge_axes(axes.iter().map(|axis| (axis.len, [axis.to, axis.from])));
        Self(merged.iter().map(|&(len, [to, from])| Axis { len, to, from }).collect())
    }

    pub(crate) fn between(shape: &[usize], to: &[usize], from: &[usize]) -> Self {
        Self::new(shape.iter().zip(to).zip(from).map(|((&len, &to), &from)| Axis { len, to, from }))
    }

    pub(crate) fn numel(&self) -> usize {
        self.0.iter().map(|axis| axis.len).product()
    }

    /// Whether both sides are one run of elements, in the same order.
    pub(crate) fn is_straight(&self) -> bool {
        matches!(self.0[..], [Axis { to: 1, from: 1, .. }])
    }

    /// Whether the source's elements are adjacent along another dimension than the target's.
    pub(crate) fn transposes(&self) -> bool {
        crossing(&self.0).is_some()
    }

    /// Copies elements of `size` bytes.
    pub(crate) fn copy(&self, size: usize, target: &mut [u8], source: &[u8]) {
        match size {
            1 => self.run::<u8, Assign>(target, source),
            2 => self.run::<u16, Assign>(cast_slice_mut(target), cast_slice(source)),
            4 => self.run::<u32, Assign>(cast_slice_mut(target), cast_slice(source)),
            _ => self.run::<u64, Assign>(cast_slice_mut(target), cast_slice(source)),
        }
    }

    /// Adds the source to the target, where several elements may share a place.
    pub(crate) fn add<T: Real>(&self, target: &mut [T], source: &[T]) {
        self.run::<T, Accumulate>(target, source);
    }

    fn run<T: Pod + Send + Sync, W: Write<T>>(&self, target: &mut [T], source: &[T]) {
        const TASK_BYTES: usize = 64 << 10;
        let (numel, outer) = (self.numel(), self.0[0]);
        if numel == 0 {
            return;
        }
        let reach: usize = self.0[1..].iter().map(|axis| (axis.len - 1) * axis.to).sum();
        if numel * size_of::<T>() < 2 * TASK_BYTES || reach >= outer.to {
            return walk::<T, W>(target, source, &self.0);
        }
        let mut rows = (TASK_BYTES / size_of::<T>()).div_ceil(numel / outer.len);
        if crossing(&self.0) == Some(0) {
            rows = rows.next_multiple_of(BLOCK);
        }
        let target = &mut target[..=(outer.len - 1) * outer.to + reach];
        parallel::for_each_chunk(target, rows * outer.to, |task, target| {
            let mut axes = self.0.clone();
            axes[0].len = rows.min(outer.len - task * rows);
            walk::<T, W>(target, &source[task * rows * outer.from..], &axes);
        });
    }
}

/// The dimension along which the source is contiguous, if that is not so for the last.
fn crossing(axes: &[Axis]) -> Option<usize> {
    let (last, others) = axes.split_last()?;
    others.iter().position(|axis| axis.from == 1).filter(|_| last.from > 1)
}

trait Write<T> {
    /// Whether writing a value twice is the same as writing it once.
    const REPEATABLE: bool = false;

    fn write(place: &mut T, value: T);
}

struct Assign;
impl<T> Write<T> for Assign {
    const REPEATABLE: bool = true;

    #[inline(always)]
    fn write(place: &mut T, value: T) {
        *place = value;
    }
}

struct Accumulate;
impl<T: Real> Write<T> for Accumulate {
    #[inline(always)]
    fn write(place: &mut T, value: T) {
        *place += value;
    }
}

/// Loops over all dimensions but two: the last, and the one that suits it best.
fn walk<T: Pod, W: Write<T>>(target: &mut [T], source: &[T], axes: &[Axis]) {
    match *axes {
        [columns] => plane::<T, W>(target, source, UNIT, columns),
        [rows, columns] => plane::<T, W>(target, source, rows, columns),
        _ => {
            let mut rest = SmallVec::<[Axis; 6]>::from_slice(axes);
            let outer = rest.remove(usize::from(crossing(axes) == Some(0)));
            for index in 0..outer.len {
                walk::<T, W>(&mut target[index * outer.to..], &source[index * outer.from..], &rest);
            }
        }
    }
}

/// The side of the squares in which a matrix is transposed, so that a cache line is used up before it is dropped.
const BLOCK: usize = 16;

fn plane<T: Pod, W: Write<T>>(target: &mut [T], source: &[T], rows: Axis, columns: Axis) {
    if rows.from == 1 && columns.to == 1 && columns.from > 1 && rows.len >= 4 && columns.len >= 4 {
        transpose::<T, W>(target, source, rows, columns);
    } else if columns.len < 4 && rows.len > columns.len {
        // Starting so short a row would cost more than copying it.
        for first in (0..rows.len).step_by(256) {
            let some_rows = Axis { len: 256.min(rows.len - first), ..rows };
            lines::<T, W>(&mut target[first * rows.to..], &source[first * rows.from..], columns, some_rows);
        }
    } else {
        lines::<T, W>(target, source, rows, columns);
    }
}

#[inline(never)]
fn lines<T: Pod, W: Write<T>>(target: &mut [T], source: &[T], rows: Axis, Axis { len, to, from }: Axis) {
    #[inline(always)]
    fn each_row<T>(target: &mut [T], source: &[T], rows: Axis, line: impl Fn(&mut [T], &[T])) {
        (0..rows.len).for_each(|row| line(&mut target[row * rows.to..], &source[row * rows.from..]));
    }
    let write = |(place, &value): (&mut T, &T)| W::write(place, value);
    match (to, from) {
        (1, 0) if W::REPEATABLE && len >= 8 => each_row(target, source, rows, |target, source| {
            let (target, piece) = (&mut target[..len], [source[0]; 8]);
            target.as_chunks_mut().0.fill(piece);
            target[len - 8..].copy_from_slice(&piece);
        }),
        (1, 0) => each_row(target, source, rows, |target, source| {
            target[..len].iter_mut().zip(std::iter::repeat(&source[0])).for_each(write)
        }),
        (1, 1) => each_row(target, source, rows, |target, source| {
            target[..len].iter_mut().zip(&source[..len]).for_each(write)
        }),
        // The last element stands apart because it has no whole step after it.
        (1, _) => each_row(target, source, rows, |target, source| {
            target[..len - 1].iter_mut().zip(source.chunks_exact(from).map(|step| &step[0])).for_each(write);
            W::write(&mut target[len - 1], source[(len - 1) * from]);
        }),
        _ => each_row(target, source, rows, |target, source| {
            (0..len).for_each(|column| W::write(&mut target[column * to], source[column * from]))
        }),
    }
}

fn transpose<T: Pod, W: Write<T>>(target: &mut [T], source: &[T], rows: Axis, columns: Axis) {
    let (whole_rows, whole_columns) = (rows.len & !3, columns.len & !3);
    for top in (0..whole_rows).step_by(BLOCK) {
        for left in (0..whole_columns).step_by(BLOCK) {
            for row in (top..whole_rows.min(top + BLOCK)).step_by(4) {
                for column in (left..whole_columns.min(left + BLOCK)).step_by(4) {
                    let read = |k| *source[(column + k) * columns.from + row..].first_chunk().expect("in the source");
                    for (k, values) in transposed([read(0), read(1), read(2), read(3)]).into_iter().enumerate() {
                        let places = &mut target[(row + k) * rows.to + column..][..4];
                        places.iter_mut().zip(values).for_each(|(place, value)| W::write(place, value));
                    }
                }
            }
        }
    }
    if whole_rows < rows.len {
        let rest = Axis { len: rows.len - whole_rows, ..rows };
        lines::<T, W>(&mut target[whole_rows * rows.to..], &source[whole_rows..], rest, columns);
    }
    if whole_columns < columns.len {
        let (rest, rows) = (Axis { len: columns.len - whole_columns, ..columns }, Axis { len: whole_rows, ..rows });
        lines::<T, W>(&mut target[whole_columns..], &source[whole_columns * columns.from..], rest, rows);
    }
}

#[inline(always)]
fn transposed<T: Pod>(square: [[T; 4]; 4]) -> [[T; 4]; 4] {
    match bytemuck::try_cast(square) {
        Ok(vectors) => bytemuck::cast(f32x4::transpose(vectors)),
        Err(_) => array::from_fn(|row| array::from_fn(|column| square[column][row])),
    }
}
