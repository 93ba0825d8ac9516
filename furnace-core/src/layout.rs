//! Where each element of a tensor lies in its buffer.

use std::fmt;

use smallvec::SmallVec;

/// The most dimensions that a tensor can have, so that a set of them fits in a `u64`.
pub const MAX_RANK: usize = 64;

const INLINE_RANK: usize = 4;

/// One number for each dimension.
pub type Dims = SmallVec<[usize; 6]>;

/// A shape with strides and an offset, all counted in elements.
///
/// Element `[i, j, ..]` lies at `offset + i * strides[0] + j * strides[1] + ..`. A stride of 0 repeats an element,
/// and the stride of a dimension of size 1 means nothing.
#[derive(PartialEq, Eq, Hash)]
pub struct Layout {
    rank: usize,
    /// Padded with zeros. Plain arrays, unlike a `SmallVec` or an enum, are cloned by a few moves straight to their place.
    shape: [usize; INLINE_RANK],
    strides: [usize; INLINE_RANK],
    /// The shape and then the strides, in their stead, for a higher rank.
    spilled: Option<Box<[usize]>>,
    offset: usize,
    numel: usize,
    contiguous: bool,
}

impl Clone for Layout {
    #[inline(always)]
    fn clone(&self) -> Layout {
        #[cold]
        fn clone_spilled(both: &[usize]) -> Box<[usize]> {
            both.into()
        }
        let spilled = self.spilled.as_deref().map(clone_spilled);
        Layout { spilled, ..*self }
    }
}

impl Layout {
    pub(crate) const SCALAR: Layout = Layout {
        rank: 0,
        shape: [0; INLINE_RANK],
        strides: [0; INLINE_RANK],
        spilled: None,
        offset: 0,
        numel: 1,
        contiguous: true,
    };

    /// Raises an error for a shape that no tensor can have, so that no arithmetic on a layout overflows.
    #[track_caller]
    pub(crate) fn check_shape(shape: &[usize]) {
        let rank = shape.len();
        crate::error::ensure!(
            rank <= MAX_RANK,
            Shape,
            "tensor",
            "{rank} dimensions are more than the limit of {MAX_RANK}"
        );
        let bytes = shape.iter().try_fold(size_of::<f64>(), |bytes, &size| bytes.checked_mul(size.max(1)));
        let fits = bytes.is_some_and(|bytes| isize::try_from(bytes).is_ok());
        crate::error::ensure!(fits, Shape, "tensor", "the size of shape {shape:?} overflows; use smaller sizes");
    }

    #[track_caller]
    pub(crate) fn new(shape: &[usize], strides: &[usize], offset: usize) -> Layout {
        Self::check_shape(shape);
        let rank = shape.len();
        let pad = |values: &[usize]| std::array::from_fn(|dim| values.get(dim).copied().unwrap_or(0));
        let spilled = (rank > INLINE_RANK).then(|| [shape, strides].concat().into());
        let (mut numel, mut contiguous) = (1, true);
        for (&size, &stride) in shape.iter().zip(strides).rev() {
            contiguous &= size == 1 || stride == numel;
            numel *= size;
        }
        Layout {
            rank,
            shape: pad(shape),
            strides: pad(strides),
            spilled,
            offset: if numel == 0 { 0 } else { offset },
            numel,
            contiguous: contiguous || numel == 0,
        }
    }

    /// The row-major layout of `shape`.
    #[track_caller]
    #[inline]
    pub(crate) fn contiguous(shape: &[usize]) -> Layout {
        if shape.len() > INLINE_RANK {
            return Self::dense(shape, 0..shape.len());
        }
        Self::check_shape(shape);
        let (mut sizes, mut strides, mut numel) = ([0; INLINE_RANK], [0; INLINE_RANK], 1);
        for dim in (0..INLINE_RANK).rev().filter(|&dim| dim < shape.len()) {
            (sizes[dim], strides[dim]) = (shape[dim], numel);
            numel *= shape[dim];
        }
        Layout { rank: shape.len(), shape: sizes, strides, spilled: None, offset: 0, numel, contiguous: true }
    }

    /// Whether this is the layout of a new row-major tensor.
    #[inline]
    pub(crate) fn is_packed(&self) -> bool {
        self.contiguous && self.offset == 0
    }

    /// The layout without gaps whose dimensions lie in memory in `order`, outermost first.
    #[track_caller]
    pub(crate) fn dense(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Layout {
        let mut strides = Dims::from_elem(0, shape.len());
        let mut step = 1usize;
        for dim in order.rev() {
            strides[dim] = step;
            step = step.saturating_mul(shape[dim].max(1));
        }
        Self::new(shape, &strides, 0)
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.shape.get(..self.rank).unwrap_or_else(|| &self.spilled()[..self.rank])
    }

    fn spilled(&self) -> &[usize] {
        self.spilled.as_deref().unwrap_or_default()
    }

    /// The step along each dimension.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        self.strides.get(..self.rank).unwrap_or_else(|| &self.spilled()[self.rank..])
    }

    /// The position of the first element.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.numel
    }

    /// Whether the elements lie in row-major order without gaps, from the offset on.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.contiguous
    }

    /// Whether the elements fill `offset..offset + numel` exactly, in any order of the dimensions.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.contiguous || self.same_steps(&Self::dense(self.shape(), self.memory_order().into_iter()))
    }

    /// The position of every element, in row-major order. This is the plain way to walk a layout, not a fast one.
    pub fn positions(&self) -> impl ExactSizeIterator<Item = usize> + '_ {
        (0..self.numel).map(move |mut flat| {
            self.shape().iter().zip(self.strides()).rev().fold(self.offset, |position, (&size, &stride)| {
                let index = flat % size;
                flat /= size;
                position + index * stride
            })
        })
    }

    /// Where each run of adjacent elements starts, and their length. What a stride of 0 repeats is there once.
    pub(crate) fn runs(&self) -> (Layout, usize) {
        let mut shape = Dims::from_slice(self.shape());
        let mut len = 1;
        for (size, &stride) in shape.iter_mut().zip(self.strides()).rev() {
            if stride == 0 {
                *size = (*size).min(1);
            } else if stride == len && *size > 0 {
                len *= std::mem::replace(size, 1);
            }
        }
        (Layout::new(&shape, self.strides(), self.offset), len)
    }

    /// The dimensions from outermost to innermost in memory. Those that repeat or have size 1 keep their place.
    pub(crate) fn memory_order(&self) -> Dims {
        let (shape, strides) = (self.shape(), self.strides());
        let moves = |dim: &usize| shape[*dim] > 1 && strides[*dim] > 0;
        let mut sorted: Dims = (0..shape.len()).filter(moves).collect();
        sorted.sort_by_key(|&dim| std::cmp::Reverse(strides[dim]));
        let mut order: Dims = (0..shape.len()).collect();
        order.iter_mut().filter(|dim| moves(dim)).zip(sorted).for_each(|(place, dim)| *place = dim);
        order
    }

    /// Whether both have one shape, and the same strides wherever a stride matters.
    #[inline]
    pub(crate) fn same_steps(&self, other: &Layout) -> bool {
        let strides = self.strides().iter().zip(other.strides());
        self.same_shape(other)
            && ((self.contiguous && other.contiguous)
                || strides.zip(self.shape()).all(|((a, b), &size)| size == 1 || a == b))
    }

    #[inline]
    pub(crate) fn same_shape(&self, other: &Layout) -> bool {
        self.rank == other.rank
            && self.shape == other.shape
            && (self.rank <= INLINE_RANK || self.shape() == other.shape())
    }

    /// The number of elements, counting those that a stride of 0 repeats once.
    pub(crate) fn distinct(&self) -> usize {
        self.shape()
            .iter()
            .zip(self.strides())
            .map(|(&size, &stride)| if stride == 0 { size.min(1) } else { size })
            .product()
    }

    /// The same layout, `distance` elements further into its buffer.
    #[inline]
    pub(crate) fn shifted(&self, distance: usize) -> Layout {
        Layout { offset: self.offset + distance, ..self.clone() }
    }

    /// The same steps from the start of a buffer.
    pub(crate) fn at_start(&self) -> Layout {
        Layout { offset: 0, ..self.clone() }
    }

    /// The number of elements from its first to its last in memory, with any gaps.
    pub(crate) fn extent(&self) -> usize {
        let spans = self.shape().iter().zip(self.strides()).map(|(&size, &stride)| size.saturating_sub(1) * stride);
        if self.numel == 0 { 0 } else { 1 + spans.sum::<usize>() }
    }

    /// The layout for a new tensor of this shape, with its dimensions in the same order in memory.
    #[inline]
    pub(crate) fn packed(&self) -> Layout {
        if self.contiguous { self.at_start() } else { Self::dense(self.shape(), self.memory_order().into_iter()) }
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} with strides {:?} from {}", self.shape(), self.strides(), self.offset)
    }
}

/// Joins neighbouring axes wherever all `N` tensors can walk them as one. An axis is a length and each tensor's stride, and they
/// come outermost first. At least one is left.
#[inline]
pub fn merge_axes<const N: usize>(
    axes: impl Iterator<Item = (usize, [usize; N])>,
) -> SmallVec<[(usize, [usize; N]); 6]> {
    let mut merged = SmallVec::<[(usize, [usize; N]); 6]>::new();
    for (len, strides) in axes.filter(|&(len, _)| len != 1) {
        match merged.last_mut() {
            Some(outer) if outer.1 == strides.map(|stride| stride * len) => *outer = (outer.0 * len, strides),
            _ => merged.push((len, strides)),
        }
    }
    if merged.is_empty() {
        merged.push((1, [1; N]));
    }
    merged
}

/// The part of one dimension that a slice keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub(crate) start: usize,
    pub(crate) len: usize,
    pub(crate) step: usize,
}

impl Span {
    pub(crate) fn new(start: usize, len: usize) -> Span {
        Span { start, len, step: 1 }
    }
}
