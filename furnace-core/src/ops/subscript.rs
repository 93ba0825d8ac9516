//! Python's subscripts: `x.i(index)` reads and `x.set(index, value)` writes.

use std::borrow::Cow;
use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use smallvec::SmallVec;

use super::shape::spliced;
use crate::args::{Int, at_least, broadcast_shapes};
use crate::backend::{Gather, Layout};
use crate::dispatch::{Arg, apply_one};
use crate::error::ensure;
use crate::layout::{Dims, Span};
use crate::primitives::index::{Put, unravel};
use crate::primitives::view::{Spans, View, Write, inverse, whole};
use crate::{DType, Operand, Tensor, where_};

/// One entry of a subscript. Integers, ranges, tensors, and slices or `Vec`s of positions convert into it.
#[derive(Clone, Debug)]
pub struct Index(Entry);

#[derive(Clone, Debug)]
enum Entry {
    At(i64),
    Range {
        start: Option<i64>,
        end: Bound<i64>,
        step: i64,
    },
    Tensor(Tensor),
    Window {
        start: Tensor,
        len: usize,
    },
    /// It becomes a tensor once the device is known.
    List(Vec<i64>),
    NewAxis,
    Ellipsis,
}

impl Index {
    /// Inserts a dimension of size 1, as Python's `None` does.
    pub const NEW_AXIS: Index = Index(Entry::NewAxis);
    /// Stands for as many `..` as are needed, as Python's `...` does.
    pub const ELLIPSIS: Index = Index(Entry::Ellipsis);

    /// Every `step`th place of a range: `Index::step(1.., 2)` is Python's `1::2`.
    ///
    /// A negative step goes backwards from the start, as in Python: `Index::step(.., -1)` reverses. That gives a copy, not a view.
    #[track_caller]
    pub fn step(range: impl Into<Index>, step: impl Int) -> Index {
        match range.into().0 {
            Entry::Range { start, end, .. } => {
                ensure!(step.to_i64() != 0, Value, "Index::step", "the step must not be 0");
                Index(Entry::Range { start, end, step: step.to_i64() })
            }
            other => crate::error::fail!(Index, "Index::step", "needs a range, but got {other:?}"),
        }
    }

    /// `len` places from `start`, which is a tensor of one integer: Python's `start:start + len`, with a shape that does not depend on
    /// the position. So it works inside `compile`, loops and `vmap`. The window must lie inside the dimension.
    ///
    /// ```
    /// use furnace::{Index, tensor};
    ///
    /// let mut x = tensor([1, 2, 3, 4]);
    /// x.set(Index::window(&tensor(2), 2), x.i(Index::window(&tensor(0), 2)));
    /// assert_eq!(x, tensor([1, 2, 1, 2]));
    /// ```
    #[track_caller]
    pub fn window(start: &Tensor, len: impl Int) -> Index {
        let (name, shape) = ("Index::window", start.shape());
        ensure!(
            start.numel() == 1,
            Shape,
            name,
            "the start has shape {shape:?}; give it one element, and use `vmap` for many"
        );
        Index(Entry::Window { start: start.as_indices(name).reshaped(&[]), len: at_least(name, "length", 0, len) })
    }

    fn range<I: Int>(range: &impl RangeBounds<I>) -> Index {
        let start = if let Bound::Included(start) = range.start_bound() { Some(start.to_i64()) } else { None };
        Index(Entry::Range { start, end: range.end_bound().map(|end| end.to_i64()), step: 1 })
    }
}

/// The places of a dimension that a range selects, in ascending order.
fn span_of(size: usize, start: Option<i64>, end: Bound<i64>, step: i64) -> Span {
    let (size, stride) = (size as i64, step.unsigned_abs() as usize);
    let from_start = |bound: i64| if bound < 0 { bound + size } else { bound };
    let (first, last) = if step > 0 { (0, size) } else { (size - 1, -1) };
    let resolve = |place: i64| place.clamp(first.min(last), first.max(last));
    let start = start.map_or(first, |start| resolve(from_start(start)));
    let end = match end {
        Bound::Included(end) => resolve(from_start(end).saturating_add(step.signum())),
        Bound::Excluded(end) => resolve(from_start(end)),
        Bound::Unbounded => last,
    };
    let len = (((end - start) * step.signum()).max(0) as usize).div_ceil(stride);
    let lowest = if step > 0 { start } else { (start + len.saturating_sub(1) as i64 * step).max(0) };
    Span { start: lowest as usize, len, step: stride }
}

macro_rules! into_index {
    ($([$($generics:tt)*] $type:ty, |$value:ident| $index:expr;)*) => {$(
        impl<$($generics)*> From<$type> for Index {
            fn from($value: $type) -> Index {
                $index
            }
        }

        impl<$($generics)*> sealed::Subscript for $type {
            fn entries(self) -> Entries {
                smallvec::smallvec![self.into()]
            }
        }
    )*};
    (integers $($integer:ty)*) => {
        into_index!($([] $integer, |at| Index(Entry::At(crate::args::sealed::Int::to_i64(at)));)*);
    };
}
into_index!(integers u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);
into_index! {
    [I: Int] Range<I>, |range| Index::range(&range);
    [I: Int] RangeFrom<I>, |range| Index::range(&range);
    [I: Int] RangeTo<I>, |range| Index::range(&range);
    [I: Int] RangeInclusive<I>, |range| Index::range(&range);
    [I: Int] RangeToInclusive<I>, |range| Index::range(&range);
    [] RangeFull, |range| Index::range::<i64>(&range);
    [I: Int] &[I], |list| Index(Entry::List(list.iter().map(|at| at.to_i64()).collect()));
    [I: Int] &Vec<I>, |list| Index::from(&list[..]);
    [I: Int] Vec<I>, |list| Index::from(&list[..]);
    [] Tensor, |tensor| Index(Entry::Tensor(tensor));
    [] &Tensor, |tensor| Index(Entry::Tensor(tensor.clone()));
}

type Entries = SmallVec<[Index; 4]>;

/// A whole subscript: one [`Index`], or a tuple or `Vec` of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a subscript",
    label = "use an integer, a range, a tensor, a `Vec` of integers, or a tuple of them"
)]
pub trait Subscript: sealed::Subscript {}

impl<T: sealed::Subscript> Subscript for T {}

mod sealed {
    pub trait Subscript {
        fn entries(self) -> super::Entries;
    }
}

impl sealed::Subscript for Index {
    fn entries(self) -> Entries {
        smallvec::smallvec![self]
    }
}

impl sealed::Subscript for Vec<Index> {
    fn entries(self) -> Entries {
        self.into()
    }
}

macro_rules! tuples {
    ($(($($name:ident $position:tt),*))*) => {$(
        impl<$($name: Into<Index>),*> sealed::Subscript for ($($name,)*) {
            fn entries(self) -> Entries {
                smallvec::smallvec![$(self.$position.into()),*]
            }
        }
    )*};
}
crate::args::for_tuples!(tuples);

/// A subscript resolved against a shape: a slice, a reshape, and then perhaps a look-up by tensors.
struct Selection {
    spans: Spans,
    /// The shape after the slice, without the dimensions that integers chose and with the new ones.
    shape: Dims,
    /// Each index tensor, with its dimension in `shape`.
    tensors: Vec<(usize, Tensor)>,
    /// The dimension of the result that each window has. The windows are among the index tensors, and span their dimensions.
    windows: Dims,
    /// The dimensions of `shape` that a negative step runs through backwards.
    reversed: Dims,
}

/// Index tensors merged into one, over one merged dimension.
struct Lookup {
    /// The order that brings the indexed dimensions together, and the shape once they are merged into `dim`.
    order: Dims,
    merged: Dims,
    dim: usize,
    index: Tensor,
}

impl Lookup {
    /// The shape of what it selects.
    fn shape(&self) -> Dims {
        spliced(&self.merged, self.dim..self.dim + 1, self.index.shape())
    }

    /// An index for each selected element, along the merged dimension.
    #[track_caller]
    fn spread_index(&self) -> Tensor {
        let column = self.index.ravel().with_ones_at(1, self.merged.len() - self.dim - 1);
        column.broadcast(&spliced(&self.merged, self.dim..self.dim + 1, &[self.index.numel()]))
    }
}

impl Selection {
    #[track_caller]
    fn new(operation: &'static str, x: &Tensor, entries: Entries) -> Selection {
        let width = |Index(entry): &Index| match entry {
            Entry::Tensor(mask) if mask.dtype() == DType::Bool => mask.ndim(),
            Entry::NewAxis | Entry::Ellipsis => 0,
            _ => 1,
        };
        let (sizes, named) = (x.shape(), entries.iter().map(width).sum::<usize>());
        ensure!(named <= sizes.len(), Index, operation, "{named} indices are too many for shape {sizes:?}");
        let ellipses = entries.iter().filter(|Index(entry)| matches!(entry, Entry::Ellipsis)).count();
        ensure!(ellipses <= 1, Index, operation, "a subscript can have only one ellipsis");
        let (mut spans, mut shape, mut tensors, mut dim) = (whole(sizes), Dims::new(), Vec::new(), 0);
        let window_count = entries.iter().filter(|Index(entry)| matches!(entry, Entry::Window { .. })).count();
        let mut windows = Dims::new();
        let mut reversed = Dims::new();
        for index in entries {
            let covered =
                &sizes[dim..][..if let Entry::Ellipsis = index.0 { sizes.len() - named } else { width(&index) }];
            match index.0 {
                Entry::At(at) => spans[dim] = Span::new(x.position(operation, dim, at), 1),
                Entry::Range { start, end, step } => {
                    spans[dim] = span_of(sizes[dim], start, end, step);
                    if step < 0 {
                        reversed.push(shape.len());
                    }
                    shape.push(spans[dim].len);
                }
                Entry::Tensor(mask) if mask.dtype() == DType::Bool => {
                    let positions = mask.expect_shape(operation, "mask", covered).true_positions(operation);
                    tensors.extend((shape.len()..).zip(unravel(&positions, covered)));
                    shape.extend_from_slice(if covered.is_empty() { &[1] } else { covered });
                }
                Entry::Tensor(indices) => {
                    tensors.push((shape.len(), indices.resolved(operation, dim, sizes[dim])));
                    shape.push(sizes[dim]);
                }
                Entry::Window { start, len } => {
                    let size = sizes[dim];
                    ensure!(
                        len <= size,
                        Index,
                        operation,
                        "a window of {len} does not fit dimension {dim} of size {size}"
                    );
                    let start = where_(&start.lt(0), &start + size, &start).to(x.device());
                    let positions = (start + x.device().indices(len)).within(operation, dim, size);
                    windows.push(shape.len() + windows.len() - tensors.len());
                    tensors.push((shape.len(), positions.with_ones_at(1, window_count - windows.len())));
                    shape.push(size);
                }
                Entry::List(list) => {
                    tensors.push((shape.len(), x.device().tensor(list).resolved(operation, dim, sizes[dim])));
                    shape.push(sizes[dim]);
                }
                Entry::NewAxis => shape.push(1),
                Entry::Ellipsis => shape.extend_from_slice(covered),
            }
            dim += covered.len();
        }
        shape.extend_from_slice(&sizes[dim..]);
        let with_dimensions = tensors.iter().filter(|(_, index)| index.ndim() > 0).count();
        let problem =
            "a window goes with integers, ranges and single positions only; select with the other tensors afterwards";
        ensure!(windows.is_empty() || with_dimensions == windows.len(), Index, operation, "{problem}");
        Selection { spans, shape, tensors, windows, reversed }
    }

    /// As in NumPy, the indices' dimensions replace the indexed ones if those are adjacent, and otherwise come first.
    #[track_caller]
    fn lookup(&self, operation: &str) -> Option<Lookup> {
        let ((first, index), rest) = self.tensors.split_first()?;
        let (mut index, mut size) = (index.clone(), self.shape[*first]);
        for (dim, next) in rest {
            broadcast_shapes(operation, index.shape(), next.shape());
            index = index * self.shape[*dim] + next;
            size *= self.shape[*dim];
        }
        let indexed: Dims = self.tensors.iter().map(|(dim, _)| *dim).collect();
        let dim = if indexed[rest.len()] == first + rest.len() { *first } else { 0 };
        let others: Dims = (0..self.shape.len()).filter(|dim| !indexed.contains(dim)).collect();
        let other_sizes: Dims = others.iter().map(|&dim| self.shape[dim]).collect();
        Some(Lookup {
            order: spliced(&others, dim..dim, &indexed),
            merged: spliced(&other_sizes, dim..dim, &[size]),
            dim,
            index,
        })
    }

    /// A dimension of `x` and an index along it, with which one gather or scatter on `x` itself reaches the selected elements.
    /// Its cost then follows from their number. It is `None` where going through a copy of the slice costs about as little.
    #[track_caller]
    fn direct(&self, x: &Tensor, lookup: &Lookup) -> Option<(usize, Tensor)> {
        if !self.reversed.is_empty() {
            return None;
        }
        if self.spans == whole(x.shape()) && x.shape() == &self.shape[..] && lookup.order.is_sorted() {
            return Some((lookup.dim, lookup.spread_index()));
        }
        let is_sparse = lookup.index.numel() < lookup.merged[lookup.dim] / 8;
        (is_sparse && x.ndim() > 0).then(|| (0, self.positions(x, lookup).ravel()))
    }

    /// The row-major position in `x` of each selected element.
    #[track_caller]
    fn positions(&self, x: &Tensor, lookup: &Lookup) -> Tensor {
        let sliced = View::Slice(self.spans.clone()).of(&Layout::contiguous(x.shape()));
        let layout = sliced.and_then(|sliced| View::Reshape(self.shape.clone()).of(&sliced));
        let layout = layout.expect("adding and removing dimensions of size 1 gives a view");
        let others = lookup.order.iter().filter(|dim| self.tensors.iter().all(|(indexed, _)| indexed != *dim));
        let (count, rank) = (lookup.merged.len() - 1, lookup.index.ndim());

        let by_tensors: Tensor = self.tensors.iter().map(|(dim, index)| index * layout.strides()[*dim]).sum();
        let mut positions = (by_tensors + layout.offset()).with_ones_at(rank, count - lookup.dim);
        for (place, &dim) in others.enumerate() {
            let later = count - place - 1 + if place < lookup.dim { rank } else { 0 };
            let offsets = (x.device().indices(self.shape[dim]) * layout.strides()[dim]).with_ones_at(1, later);
            positions = &positions + offsets;
        }
        positions
    }

    /// The order that moves the windows' dimensions from where a look-up puts them to where ranges would have them.
    fn result_order(&self, lookup: &Lookup) -> Dims {
        let looked_up = lookup.dim..lookup.dim + self.windows.len();
        let mut order: Dims = (0..lookup.shape().len()).filter(|dim| !looked_up.contains(dim)).collect();
        for (&place, dim) in self.windows.iter().zip(looked_up) {
            order.insert(place, dim);
        }
        order
    }

    #[track_caller]
    fn view(&self, x: &Tensor) -> Tensor {
        self.turned(x.part(self.spans.clone()).reshaped(&self.shape))
    }

    /// Goes between the order in memory and that of the subscript.
    #[track_caller]
    fn turned(&self, region: Tensor) -> Tensor {
        if self.reversed.is_empty() { region } else { region.flip(&self.reversed[..]) }
    }
}

impl Tensor {
    /// Resolves negative indices, and fails on any that is out of range, before anything is written.
    #[track_caller]
    pub(super) fn resolved(&self, operation: &'static str, dim: usize, size: usize) -> Tensor {
        let indices = self.as_indices(operation);
        let resolved = where_(&(indices.lt(0) & indices.ge(-(size as i64))), &indices + size, &indices);
        resolved.within(operation, dim, size)
    }

    /// Selects by Python's rules: integers, ranges, [`Index::NEW_AXIS`] and [`Index::ELLIPSIS`] give a view, and tensors
    /// of integers or bools a copy. Negative positions count from the end.
    ///
    /// ```
    /// use furnace::{Index, tensor};
    ///
    /// let x = tensor([[1, 2, 3], [4, 5, 6]]);
    /// assert_eq!(x.i((-1, 1..)), tensor([5, 6]));
    /// assert_eq!(x.i((.., Index::step(.., 2))), tensor([[1, 3], [4, 6]]));
    /// assert_eq!(x.i((tensor([0, 1]), tensor([2, 0]))), tensor([3, 4]));
    /// assert_eq!(x.i(x.gt(4)), tensor([5, 6]));
    /// ```
    #[track_caller]
    pub fn i(&self, index: impl Subscript) -> Tensor {
        self.subscript(index.entries())
    }

    #[track_caller]
    fn subscript(&self, entries: Entries) -> Tensor {
        let selection = Selection::new("index", self, entries);
        let Some(lookup) = selection.lookup("index") else { return selection.view(self) };
        let picked = match selection.direct(self, &lookup) {
            Some((dim, index)) => apply_one(&Gather::new("index", dim), [self, &index]),
            None => {
                let merged = selection.view(self).permuted(lookup.order.clone()).reshaped(&lookup.merged);
                apply_one(&Gather::new("index", lookup.dim), [&merged, &lookup.spread_index()])
            }
        };
        picked.reshaped(&lookup.shape()).permuted(selection.result_order(&lookup))
    }

    /// Writes `value`, broadcast and cast, to what [`i`](Self::i) would select. It is differentiable, and other tensors that
    /// share the buffer do not change.
    ///
    /// ```
    /// let mut x = furnace::zeros([2, 2]);
    /// x.set((.., 0), 7);
    /// assert_eq!(x, furnace::tensor([[7, 0], [7, 0]]));
    /// ```
    #[track_caller]
    pub fn set(&mut self, index: impl Subscript, value: impl Operand) {
        let frozen = self.is_frozen();
        let value = match value.into_operand() {
            // As in `x.set(1, x.i(0))`. The view would keep the buffer from being written in place.
            Cow::Owned(part) if !part.is_number() && part.numel() < self.numel() && part.shares_buffer(self) => {
                part.copied()
            }
            value => value.into_owned(),
        };
        let value = value.as_fill("set", self.dtype());
        *self = self.written("set", index.entries(), &value, false);
        self.set_frozen(frozen);
    }

    /// The tensor with `value` written to what the entries select. Only where they include a tensor may it be added instead.
    #[track_caller]
    pub(super) fn written(&mut self, operation: &'static str, entries: Entries, value: &Tensor, add: bool) -> Tensor {
        // One value for a mask needs no positions, so the shapes do not depend on the data.
        if let [Index(Entry::Tensor(mask))] = &entries[..]
            && mask.dtype() == DType::Bool
            && value.ndim() == 0
            && !add
            && self.shape().starts_with(mask.shape())
        {
            return self.masked_fill(&mask.with_ones_at(mask.ndim(), self.ndim() - mask.ndim()), value);
        }
        let selection = Selection::new(operation, self, entries);
        let fit = |shape: &[usize]| {
            let spare_dims =
                value.shape().iter().take(value.ndim().saturating_sub(shape.len())).take_while(|&&size| size == 1);
            value.reshaped(&value.shape()[spare_dims.count()..])
        };
        let region = match selection.lookup(operation) {
            None if value.is_number() => value.clone(),
            None => fit(&selection.shape).broadcast_to(operation, &selection.shape),
            Some(lookup) => {
                let (order, looked_up) = (selection.result_order(&lookup), lookup.shape());
                let selected: Dims = order.iter().map(|&dim| looked_up[dim]).collect();
                let value = fit(&selected).as_tensor(self.device(), self.dtype()).broadcast_to(operation, &selected);
                let value = value.permuted(inverse(&order));
                let put = |base: &mut Tensor, dim: usize, index: Tensor| {
                    let put = Put { scatter: Gather::new(operation, dim).scatter(add), shape: base.shape().into() };
                    put.in_place(base, &index, &value.reshaped(index.shape()))
                };
                if let Some((dim, index)) = selection.direct(self, &lookup) {
                    return put(self, dim, index);
                }
                let permuted = selection.view(self).permuted(lookup.order.clone());
                let written = put(&mut permuted.reshaped(&lookup.merged), lookup.dim, lookup.spread_index());
                written.reshaped(permuted.shape()).permuted(inverse(&lookup.order))
            }
        };
        let sizes: Dims = selection.spans.iter().map(|span| span.len).collect();
        let region = if region.is_number() { region } else { selection.turned(region).reshaped(&sizes) };
        Write { view: View::Slice(selection.spans), shape: self.shape().into(), add: false }
            .apply(Arg::Spare(self), &region)
    }
}
