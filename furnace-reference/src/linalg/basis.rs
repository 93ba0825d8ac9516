//! The vectors that the QR iteration turns.
//!
//! Applying each rotation at once would pass over the whole matrix in every sweep. Here they are collected, and then each narrow strip
//! of columns takes all of them while it is in the cache, on any thread.

use furnace_core::Result;

use crate::matmul::copy;
use crate::matrix::MatMut;
use crate::operand::Temp;
use crate::parallel;
use crate::simd::{Real, vectorized};

/// The vectors of a strip's row. One row stays in registers from one rotation to the next.
const VECTORS: usize = 4;
/// A multiple of the columns in so many vectors, in every tier.
const STRIP: usize = 64;
const MOST_WAITING: usize = 1 << 15;

/// Turns each point `(x, y)` of the two rows clockwise, by the angle with this cosine and sine.
#[derive(Clone, Copy)]
struct Turn<T> {
    first: u32,
    second: u32,
    cos: T,
    sin: T,
}

/// A matrix whose rows are rotated, lazily. It may have no columns, and then costs nothing.
pub(super) struct Basis<'a, T> {
    rows: MatMut<'a, T>,
    waiting: Vec<Turn<T>>,
    /// The strips, one after the other, each with its rows side by side.
    strips: Temp<T>,
}

impl<'a, T: Real> Basis<'a, T> {
    pub(super) fn new(rows: MatMut<'a, T>) -> Result<Self> {
        let mut strips = Temp::new(rows.rows() * rows.cols().next_multiple_of(STRIP))?;
        strips.fill(T::zero());
        for (strip, first) in strips.chunks_mut(rows.rows() * STRIP).zip((0..).step_by(STRIP)) {
            let columns = rows.view().block(.., first..rows.cols().min(first + STRIP));
            copy(MatMut::new(strip, rows.rows(), STRIP).block(.., ..columns.cols()), columns);
        }
        Ok(Basis { rows, waiting: Vec::new(), strips })
    }

    pub(super) fn rotate(&mut self, first: usize, second: usize, cos: f64, sin: f64) {
        if self.rows.cols() == 0 {
            return;
        }
        self.waiting.push(Turn { first: first as u32, second: second as u32, cos: T::of(cos), sin: T::of(sin) });
        if self.waiting.len() == MOST_WAITING {
            self.catch_up();
        }
    }

    fn catch_up(&mut self) {
        let (waiting, cols) = (&self.waiting, self.rows.cols());
        parallel::for_each_chunk(&mut self.strips, self.rows.rows() * STRIP, |number, strip| {
            turn_strip(strip.as_chunks_mut().0, STRIP.min(cols - number * STRIP), waiting);
        });
        self.waiting.clear();
    }

    /// Makes row `k` of the matrix the rotated row `order[k]`, times `signs[order[k]]`.
    pub(super) fn finish(mut self, order: &[usize], signs: &dyn Fn(usize) -> T) {
        self.catch_up();
        for (place, &source) in order.iter().enumerate() {
            let (sign, strips) = (signs(source), self.strips.chunks(order.len() * STRIP));
            for (piece, strip) in self.rows.row(place).chunks_mut(STRIP).zip(strips) {
                piece.iter_mut().zip(&strip[source * STRIP..]).for_each(|(target, &value)| *target = sign * value);
            }
        }
    }
}

vectorized!(
    /// Applies the turns to the first `cols` columns.
    fn turn_strip<T: Real>(rows: &mut [[T; STRIP]], cols: usize, turns: &[Turn<T>])
    where
        V: Vector<Elem = T>,
    {
        for left in (0..cols.min(STRIP)).step_by(VECTORS * V::LANES) {
            let place = |vector: usize| left + vector * V::LANES..;
            let (mut held, mut x) = (0, [V::zero(); VECTORS]);
            for (vector, x) in x.iter_mut().enumerate() {
                *x = V::load(&rows[held][place(vector)]);
            }
            for turn in turns {
                let (first, second) = (turn.first as usize, turn.second as usize);
                if first != held {
                    for (vector, x) in x.iter_mut().enumerate() {
                        x.store(&mut rows[held][place(vector)]);
                        *x = V::load(&rows[first][place(vector)]);
                    }
                }
                let (cos, sin, minus_sin) = (V::splat(turn.cos), V::splat(turn.sin), V::splat(-turn.sin));
                for (vector, x) in x.iter_mut().enumerate() {
                    let y = V::load(&rows[second][place(vector)]);
                    cos.mul_add(*x, sin * y).store(&mut rows[first][place(vector)]);
                    *x = minus_sin.mul_add(*x, cos * y);
                }
                held = second;
            }
            for (vector, x) in x.iter().enumerate() {
                x.store(&mut rows[held][place(vector)]);
            }
        }
    }
);
