//! Walking several strided operands in step, with as few divisions as their layouts allow.

use smallvec::SmallVec;

use crate::launch::{Argument, Divisor, arguments};
use crate::view::{Operand, Sizes, View};

/// The most axes that a kernel takes.
pub(super) const MAX_AXES: usize = 8;

arguments! {
    pub(crate) struct Axis<N> { size: Divisor, strides: [u64; N] }

    /// At least one axis, innermost first, and the product of their sizes.
    pub(crate) struct Axes<N> { rank: u64, count: u64, axes: [Axis<N>; MAX_AXES] }
}

/// Sizes and each operand's strides, innermost first.
pub(super) struct Walk<const N: usize>(pub(super) SmallVec<[(usize, [usize; N]); 4]>);

impl<const N: usize> Walk<N> {
    /// Walks those dimensions of `shape` that are `included`, in the memory order of operand `leader`.
    #[inline(always)]
    pub(super) fn new(
        shape: &[usize],
        views: [&View<impl Sizes>; N],
        leader: usize,
        included: impl Fn(usize) -> bool,
    ) -> Walk<N> {
        let join = |(size, strides): &mut (usize, [usize; N]), inner: &mut (usize, [usize; N])| {
            let continues = (0..N).all(|k| strides[k] == inner.1[k] * inner.0);
            inner.0 *= if continues { *size } else { 1 };
            continues
        };
        let (mut axes, mut last) = (SmallVec::new(), (1, [0; N]));
        for dim in (0..shape.len()).rev().filter(|&dim| shape[dim] != 1 && included(dim)) {
            let mut axis = (shape[dim], [0; N]);
            (0..N).for_each(|k| axis.1[k] = views[k].broadcast_stride(shape.len(), dim));
            if last.0 == 1 {
                last = axis;
            } else if !join(&mut axis, &mut last) {
                axes.push(std::mem::replace(&mut last, axis));
            }
        }
        axes.push(last);
        if !axes.is_sorted_by_key(|axis| Self::place(axis, leader)) {
            Self::sort(&mut axes, leader);
            axes.dedup_by(join);
        }
        Walk(axes)
    }

    /// Dimensions along which the leader repeats go outside.
    #[inline(always)]
    fn place((_, strides): &(usize, [usize; N]), leader: usize) -> usize {
        strides[leader].wrapping_sub(1)
    }

    /// Apart from `new`, so that the sort is not compiled again for each caller's closure.
    fn sort(axes: &mut [(usize, [usize; N])], leader: usize) {
        axes.sort_by_key(|axis| Self::place(axis, leader));
    }

    #[inline(always)]
    pub(super) fn single(size: usize, strides: [usize; N]) -> Walk<N> {
        Walk(SmallVec::from_buf_and_len([(size, strides); 4], 1))
    }

    #[inline(always)]
    pub(super) fn count(&self) -> usize {
        self.0.iter().map(|axis| axis.0).product()
    }

    /// The count, or the farthest position in any operand if that is more.
    #[inline(always)]
    pub(super) fn largest(&self) -> usize {
        let extent = |k: usize| self.0.iter().map(|(size, strides)| size.saturating_sub(1) * strides[k]).sum();
        (0..N).map(extent).fold(self.count(), usize::max)
    }

    /// Takes `width` neighbours along the innermost axis as one item, and gives how many are left over. It is a power of two.
    #[inline(always)]
    pub(super) fn take_in_packs(&mut self, width: usize) -> usize {
        let (size, strides) = &mut self.0[0];
        let left_over = *size & (width - 1);
        *size >>= width.trailing_zeros();
        strides.iter_mut().for_each(|stride| *stride *= width);
        left_over
    }

    /// Writes the first `MAX_AXES` axes into a kernel's arguments.
    #[inline(always)]
    pub(super) fn pack_into(&self, packed: &mut Axes<N>) {
        let axes = &self.0[..self.0.len().min(MAX_AXES)];
        (packed.rank, packed.count) = (axes.len() as u64, axes.iter().map(|axis| axis.0 as u64).product());
        for (position, (axis, &(size, strides))) in packed.axes.iter_mut().zip(axes).enumerate() {
            (0..N).for_each(|k| axis.strides[k] = strides[k] as u64);
            // Nothing is divided by the outermost size.
            if position + 1 < axes.len() {
                axis.size = Divisor::new(size);
            }
        }
    }

    /// All the axes, for operands that have no more dimensions than a kernel takes.
    pub(super) fn packed(&self) -> Axes<N> {
        assert!(self.0.len() <= MAX_AXES, "operands with more dimensions are made contiguous first");
        let mut packed = Axes::ZERO;
        self.pack_into(&mut packed);
        packed
    }

    /// How many launches the axes beyond `MAX_AXES` make necessary.
    #[inline(always)]
    pub(super) fn pieces(&self) -> usize {
        self.0.iter().skip(MAX_AXES).map(|axis| axis.0).product()
    }

    /// Writes where the operands start in one of those, given where each starts in the first and the size of its elements.
    #[inline(always)]
    pub(super) fn start_piece(
        &self,
        mut piece: usize,
        first: impl Fn(usize) -> (Operand, usize),
        starts: &mut [Operand; N],
    ) {
        (0..N).for_each(|k| starts[k] = first(k).0);
        for (size, strides) in self.0.iter().skip(MAX_AXES) {
            (0..N).for_each(|k| starts[k].value += (piece % size * strides[k] * first(k).1) as u64);
            piece /= size;
        }
    }
}
