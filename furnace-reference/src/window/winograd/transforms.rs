//! The changes of basis of Winograd's F(2 × 2, 3 × 3), on vectors of channels. Each is one rule, applied along both axes.

use crate::simd::Vector;

/// Four pixels of the image.
#[inline(always)]
pub(super) fn from_pixels<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 4] {
    [a - c, b + c, c - b, b - d]
}

/// Three taps of the kernel.
#[inline(always)]
pub(super) fn from_taps<V: Vector>([a, b, c]: [V; 3]) -> [V; 4] {
    [a, (a + c + b) * V::of(0.5), (a + c - b) * V::of(0.5), c]
}

/// The two results, from the products of the pixels and the taps.
#[inline(always)]
pub(super) fn to_results<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 2] {
    [a + b + c, b - c - d]
}

/// The transpose of [`to_results`], for the kernel's gradient.
#[inline(always)]
pub(super) fn from_results<V: Vector>([a, b]: [V; 2]) -> [V; 4] {
    [a, a + b, a - b, -b]
}

/// The transpose of [`from_taps`].
#[inline(always)]
pub(super) fn to_taps<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 3] {
    let mean = (b + c) * V::of(0.5);
    [a + mean, (b - c) * V::of(0.5), mean + d]
}

/// Applies a rule to the rows and then the columns of a square, whose elements are numbered row by row.
#[inline(always)]
pub(super) fn both_ways<V: Vector, const FROM: usize, const TO: usize>(
    rule: impl Fn([V; FROM]) -> [V; TO],
    load: impl Fn(usize) -> V,
    mut store: impl FnMut(usize, V),
) {
    let (mut rows, mut line) = ([[V::zero(); TO]; FROM], [V::zero(); FROM]);
    for (row, changed) in rows.iter_mut().enumerate() {
        for (col, element) in line.iter_mut().enumerate() {
            *element = load(row * FROM + col);
        }
        *changed = rule(line);
    }
    for col in 0..TO {
        for (element, changed) in line.iter_mut().zip(&rows) {
            *element = changed[col];
        }
        for (row, element) in rule(line).into_iter().enumerate() {
            store(row * TO + col, element);
        }
    }
}
