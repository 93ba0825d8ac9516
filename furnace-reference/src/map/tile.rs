//! The loops that turn a function of elements into a function of a contiguous tile.
//!
//! An operand may be a run of elements, one repeated element, or the output itself. One loop serves every mix of them,
//! because each operand is read through a pointer and a mask that pins a repeated element's position to 0.
#![allow(unsafe_code)]

use std::{array, slice};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::cast::Element;
use crate::simd::{Real, Vector};

/// An operand of a tile function.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// At least as many elements as the output has.
    Run(&'a [u8]),
    /// One element, at the start of these bytes.
    Repeated(&'a [u8]),
    /// What the output holds before the call.
    Output,
}

/// The operands of a tile function. Those past its arity are not looked at.
pub(crate) type Sources<'a> = [Source<'a>; 3];

impl Source<'_> {
    pub(crate) const UNUSED: Self = Self::Repeated(&Element([0; 8]).0);
}

/// An integer was divided by zero.
pub(crate) struct ZeroDivisor;

/// Computes every element of the output. Panics if a source is too short.
pub(crate) type Tile = fn(output: &mut [u8], sources: &Sources<'_>) -> Result<(), ZeroDivisor>;

/// Where an operand's elements are: element `i` is at `start + (i & mask)`.
#[derive(Clone, Copy)]
struct Cursor<T> {
    start: *const T,
    mask: usize,
}

impl<T: Pod> Cursor<T> {
    /// While `source`, `copies` and `output` live, up to `copies.len()` elements can be read from any position, provided
    /// that they end by `len`.
    #[inline(always)]
    fn new<Out>(source: Source<'_>, copies: &mut [T], output: *const Out, len: usize) -> Self {
        match source {
            Source::Run(bytes) => Self { start: cast_slice::<_, T>(&bytes[..len * size_of::<T>()]).as_ptr(), mask: !0 },
            Source::Repeated(bytes) => {
                copies.fill(bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()]));
                Self { start: copies.as_ptr(), mask: 0 }
            }
            Source::Output => {
                assert!(size_of::<T>() == size_of::<Out>() && align_of::<T>() <= align_of::<Out>());
                Self { start: output.cast(), mask: !0 }
            }
        }
    }

    #[inline(always)]
    fn at(self, position: usize) -> *const T {
        self.start.wrapping_add(position & self.mask)
    }
}

/// Applies a function of the first `ARITY` operands, a vector at a time.
#[inline(always)]
pub(super) fn map_vectors<V: Vector, const ARITY: usize>(
    output: &mut [u8],
    sources: &Sources<'_>,
    function: impl Fn([V; ARITY]) -> V,
) {
    let output = cast_slice_mut::<_, V::Elem>(output);
    let (len, output) = (output.len(), output.as_mut_ptr());
    let mut copies = [V::zero().to_array(); ARITY];
    let mut cursors = [Cursor { start: output.cast_const(), mask: 0 }; ARITY];
    for ((cursor, &source), copies) in cursors.iter_mut().zip(sources).zip(&mut copies) {
        *cursor = Cursor::new(source, copies.as_mut(), output, len);
    }

    // The loop runs on the whole vectors, and then once more on a padded copy of the rest. Going round twice, instead of
    // calling `function` in two places, halves the code to compile.
    let whole = len / V::LANES * V::LANES;
    let (mut padded, mut last) = ([V::zero().to_array(); ARITY], V::zero().to_array());
    let (mut target, mut end, mut on_rest) = (output, whole, false);
    loop {
        let mut position = 0;
        while position < end {
            let mut operands = [V::zero(); ARITY];
            for (operand, cursor) in operands.iter_mut().zip(cursors) {
                // SAFETY: the vector ends by `whole`, or is the one in `padded`.
                *operand = V::from_array(unsafe { cursor.at(position).cast::<V::Array>().read() });
            }
            // SAFETY: the vector lies in the output, or is `last`. No reference to either is live.
            unsafe { target.add(position).cast::<V::Array>().write(function(operands).to_array()) };
            position += V::LANES;
        }
        if on_rest {
            // SAFETY: these are the output's last elements, which nothing reads any more.
            return V::from_array(last)
                .store_partial(unsafe { slice::from_raw_parts_mut(output.add(whole), len - whole) });
        }
        if whole == len {
            return;
        }
        for (cursor, padded) in cursors.iter_mut().zip(&mut padded) {
            // SAFETY: these are fewer elements than a vector has, and they end at `len`.
            let rest = unsafe { slice::from_raw_parts(cursor.at(whole), len - whole) };
            // Ones keep every function off its slow path.
            *padded = V::load_partial(rest, Real::of(1.0)).to_array();
            cursor.start = padded.as_ref().as_ptr();
        }
        (target, end, on_rest) = (last.as_mut().as_mut_ptr(), V::LANES, true);
    }
}

/// Applies a function of single elements, in blocks of `BLOCK` for the compiler to vectorise.
#[inline(always)]
pub(super) fn map_elements<First: Pod, T: Pod, Out: Pod, const BLOCK: usize>(
    output: &mut [u8],
    [first, second, third]: Sources<'_>,
    mut function: impl FnMut(First, T, T) -> Out,
) {
    let output = cast_slice_mut::<_, Out>(output);
    let (len, output) = (output.len(), output.as_mut_ptr());
    let mut copies = ([First::zeroed(); BLOCK], [T::zeroed(); BLOCK], [T::zeroed(); BLOCK]);
    let a = Cursor::new(first, &mut copies.0, output, len);
    let b = Cursor::new(second, &mut copies.1, output, len);
    let c = Cursor::new(third, &mut copies.2, output, len);

    let whole = len / BLOCK * BLOCK;
    for position in (0..whole).step_by(BLOCK) {
        // SAFETY: the block ends by `len`, and it is read before it is written.
        unsafe {
            let a = a.at(position).cast::<[First; BLOCK]>().read();
            let b = b.at(position).cast::<[T; BLOCK]>().read();
            let c = c.at(position).cast::<[T; BLOCK]>().read();
            output.add(position).cast::<[Out; BLOCK]>().write(array::from_fn(|i| function(a[i], b[i], c[i])));
        }
    }
    for position in whole..len {
        // SAFETY: the position is below `len`.
        unsafe { output.add(position).write(function(*a.at(position), *b.at(position), *c.at(position))) };
    }
}
