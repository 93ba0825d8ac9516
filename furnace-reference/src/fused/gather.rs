//! Copying a run of positions out of a strided or broadcast load.

use furnace_core::internal::backends::Rotation;
use smallvec::SmallVec;

use crate::strided::{Axis, Route};

/// Fills `target` with the elements at the positions from `start` on. `axes` are lengths and strides, outermost first.
pub(super) fn gather(axes: &[(usize, usize)], size: usize, mut start: usize, mut target: &mut [u8], source: &[u8]) {
    while !target.is_empty() {
        // The largest box that begins at `start` and fits: whole inner axes, and some steps along one more.
        let (wanted, mut inner, mut offset, mut rest) = (target.len() / size, 1, 0, start);
        let (mut route, mut growing) = (SmallVec::<[Axis; 6]>::new(), true);
        for &(len, stride) in axes.iter().rev() {
            let index = rest % len;
            (offset, rest) = (offset + index * stride, rest / len);
            if growing {
                let steps = (len - index).min(wanted / inner);
                route.push(Axis { len: steps, to: inner, from: stride });
                (inner, growing) = (inner * steps, steps == len);
            }
        }
        let part;
        (part, target) = target.split_at_mut(inner * size);
        Route::new(route.into_iter()).copy(size, part, &source[offset * size..]);
        start += inner;
    }
}

/// The element of a rolled load at a position, and how many follow it in order, itself included.
pub(super) fn rotated_run(Rotation { period, shift }: Rotation, position: usize) -> (usize, usize) {
    let (place, element) = (position % period, (position + shift) % period);
    (position - place + element, period - place.max(element))
}

/// As [`gather`], for a rolled load.
pub(super) fn gather_rotated(rotation: Rotation, size: usize, mut start: usize, mut target: &mut [u8], source: &[u8]) {
    while !target.is_empty() {
        let (first, len) = rotated_run(rotation, start);
        let part;
        (part, target) = target.split_at_mut(target.len().min(len * size));
        part.copy_from_slice(&source[first * size..][..part.len()]);
        start += len;
    }
}
