//! Walking several strided operands in step, with as few divisions as their layouts allow.

use smallvec::SmallVec;

use crate::launch::{Argument, arguments};
use crate::view::{Operand, View};

/// The most axes that a kernel takes.
pub(super) const MAX_AXES: usize = 8;

arguments! {
    /// A divisor, with the multiplier and shift that divide a number below 2³¹ by it. GPUs have no instruction for division.
    pub(crate) struct Divisor { value: u64, multiplier: u32, shift: u32 }

    pub(crate) struct Axis<N> { size: Divisor, strides: [u64; N] }

    /// At least one axis, innermost first, and the product of their sizes.
    pub(crate) struct Axes<N> { rank: u64, count: u64, axes: [Axis<N>; MAX_AXES] }
}

impl Divisor {
    pub(crate) fn new(value: usize) -> Divisor {
        // A larger divisor comes only with 64-bit indices, which use the value itself.
        let small = value.clamp(1, 1 << 31) as u64;
        let shift = small.next_power_of_two().ilog2();
        Divisor { value: value as u64, multiplier: ((((1 << shift) - small) << 32) / small + 1) as u32, shift }
    }
}

/// Sizes and each operand's strides, innermost first.
pub(super) struct Walk<const N: usize>(pub(super) SmallVec<[(usize, [usize; N]); 4]>);

impl<const N: usize> Walk<N> {
    /// Walks those dimensions of `shape` that are `included`, in the memory order of operand `leader`.
    #[inline]
    pub(super) fn new(shape: &[usize], views: [&View; N], leader: usize, included: impl Fn(usize) -> bool) -> Walk<N> {
        let mut axes = SmallVec::<[(usize, [usize; N]); 4]>::new();
        for dim in (0..shape.len()).rev().filter(|&dim| shape[dim] != 1 && included(dim)) {
            axes.push((shape[dim], views.map(|view| view.broadcast_stride(shape.len(), dim))));
        }
        if axes.len() > 1 {
            // Dimensions along which the leader repeats go outside.
            axes.sort_by_key(|(_, strides)| strides[leader].wrapping_sub(1));
            axes.dedup_by(|outer, inner| {
                let continues = (0..N).all(|k| outer.1[k] == inner.1[k] * inner.0);
                inner.0 *= if continues { outer.0 } else { 1 };
                continues
            });
        } else if axes.is_empty() {
            axes.push((1, [0; N]));
        }
        Walk(axes)
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.0.iter().map(|axis| axis.0).product()
    }

    /// The count, or the farthest position in any operand if that is more.
    #[inline]
    pub(super) fn largest(&self) -> usize {
        let extent = |k: usize| self.0.iter().map(|(size, strides)| size.saturating_sub(1) * strides[k]).sum();
        (0..N).map(extent).fold(self.count(), usize::max)
    }

    /// Takes `width` neighbours as one item, if the innermost axis allows it for operand 0 and all that do not repeat.
    #[inline]
    pub(super) fn take_in_packs(&mut self, width: usize) -> bool {
        let (size, strides) = &mut self.0[0];
        let fits = size.is_multiple_of(width) && strides[0] == 1 && strides.iter().all(|&stride| stride <= 1);
        if fits {
            (*size, *strides) = (*size / width, strides.map(|stride| stride * width));
        }
        fits
    }

    /// Writes the first `MAX_AXES` axes into a kernel's arguments.
    #[inline]
    pub(super) fn pack_into(&self, packed: &mut Axes<N>) {
        let axes = &self.0[..self.0.len().min(MAX_AXES)];
        (packed.rank, packed.count) = (axes.len() as u64, axes.iter().map(|axis| axis.0 as u64).product());
        for (position, (axis, &(size, strides))) in packed.axes.iter_mut().zip(axes).enumerate() {
            axis.strides = strides.map(|stride| stride as u64);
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

    /// Where the operands start in each of the launches that the axes beyond `MAX_AXES` make necessary.
    #[inline]
    pub(super) fn pieces<'a>(&'a self, views: [&'a View; N]) -> impl Iterator<Item = [Operand; N]> {
        let outer = self.0.get(MAX_AXES..).unwrap_or_default();
        (0..outer.iter().map(|axis| axis.0).product()).map(move |mut piece: usize| {
            let mut operands = views.map(|view| view.start);
            for (size, strides) in outer {
                (0..N).for_each(|k| operands[k].value += (piece % size * strides[k] * views[k].dtype.size()) as u64);
                piece /= size;
            }
            operands
        })
    }
}
