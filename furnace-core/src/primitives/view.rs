//! Views, which only change a layout, and writing through one.

use smallvec::SmallVec;

use super::{moves_elements, one_tangent, tangent};
use crate::backend::{Layout, Place};
use crate::dispatch::batch::prepend;
use crate::dispatch::{
    Arg, Backward, Batch, Boxed, KeptPrimitive, Level, Outputs, Plan, Primitive, Rewrites, Spec, Tangents, Transform,
    apply, apply_one, device_of, launch, only, single,
};
use crate::layout::{Dims, Span};
use crate::{DType, Tensor};

pub(crate) type Spans = SmallVec<[Span; 4]>;

/// Spans that keep all of `shape`.
pub(crate) fn whole(shape: &[usize]) -> Spans {
    shape.iter().map(|&size| Span::new(0, size)).collect()
}

#[derive(Clone, Debug)]
pub(crate) enum View {
    /// The one view that may have to copy.
    Reshape(Dims),
    Permute(Dims),
    /// To a shape of the same rank.
    Expand(Dims),
    Slice(Spans),
    /// The last two dimensions become one that runs along their diagonal, `offset` above the main one.
    Diagonal {
        offset: i64,
    },
    /// `dim` counts windows, and a new last dimension runs through each.
    Unfold {
        dim: usize,
        size: usize,
        step: usize,
    },
}

impl View {
    pub(crate) const NAMES: [&str; 6] = ["reshape", "permute", "expand", "slice", "diagonal", "unfold"];

    /// The view's layout in the same buffer, if there is one.
    #[track_caller]
    pub(crate) fn of(&self, layout: &Layout) -> Option<Layout> {
        if let View::Reshape(new) = self
            && layout.is_contiguous()
        {
            return Some(Layout::contiguous(new).shifted(layout.offset()));
        }
        let (mut shape, mut strides) = (Dims::from_slice(layout.shape()), Dims::from_slice(layout.strides()));
        // Wrapping only ever touches the stride of a single element or the offset of none, and neither is used.
        let mut offset = layout.offset();
        let mut skip = |count: usize, stride: usize| offset = offset.wrapping_add(count.wrapping_mul(stride));
        match self {
            View::Reshape(new) => (strides, shape) = (reshaped_strides(layout, new)?, new.clone()),
            View::Permute(order) => {
                for (position, &dim) in order.iter().enumerate() {
                    (shape[position], strides[position]) = (layout.shape()[dim], layout.strides()[dim]);
                }
            }
            View::Expand(new) => {
                (0..new.len()).filter(|&dim| new[dim] != shape[dim]).for_each(|dim| strides[dim] = 0);
                shape.clone_from(new);
            }
            View::Slice(spans) => {
                for (dim, span) in spans.iter().enumerate() {
                    skip(span.start, strides[dim]);
                    shape[dim] = span.len;
                    strides[dim] *= if span.len > 1 { span.step } else { 1 };
                }
            }
            View::Diagonal { offset } => {
                let rows = shape.len() - 2;
                let (dim, distance) = (rows + usize::from(*offset > 0), offset.unsigned_abs() as usize);
                skip(distance, strides[dim]);
                shape[dim] = shape[dim].saturating_sub(distance);
                shape[rows] = shape[rows].min(shape.pop()?);
                let step = strides.pop()?;
                strides[rows] += step;
            }
            &View::Unfold { dim, size, step } => {
                shape.push(size);
                strides.push(strides[dim]);
                shape[dim] = (shape[dim] - size) / step + 1;
                strides[dim] *= if shape[dim] > 1 { step } else { 1 };
            }
        }
        Some(Layout::new(&shape, &strides, offset))
    }

    /// The dimension and the span, if this slices a tensor of `shape` along one dimension alone.
    fn only_slice(&self, shape: &[usize]) -> Option<(usize, Span)> {
        let View::Slice(spans) = self else { return None };
        let mut partial = spans.iter().copied().enumerate().filter(|&(dim, span)| span.len != shape[dim]);
        partial.next().filter(|_| partial.next().is_none())
    }

    /// The same view of each example in a batch.
    fn batched(&self, size: usize) -> View {
        match self {
            View::Reshape(shape) => View::Reshape(prepend(size, shape)),
            View::Permute(order) => View::Permute([0].into_iter().chain(order.iter().map(|dim| dim + 1)).collect()),
            View::Expand(shape) => View::Expand(prepend(size, shape)),
            View::Slice(spans) => View::Slice([Span::new(0, size)].iter().chain(spans).copied().collect()),
            View::Diagonal { .. } => self.clone(),
            &View::Unfold { dim, size, step } => View::Unfold { dim: dim + 1, size, step },
        }
    }
}

/// Strides that give `layout`'s elements the shape `new`, if no new dimension straddles a jump in memory.
fn reshaped_strides(layout: &Layout, new: &[usize]) -> Option<Dims> {
    let mut strides = Dims::from_elem(1, new.len());
    if layout.numel() == 0 {
        return Some(strides);
    }
    let mut old = layout.shape().iter().zip(layout.strides()).rev().filter(|(size, _)| **size > 1);
    // The evenly spaced run of old elements that the next new dimensions divide among themselves.
    let (mut run, mut step) = (1, 1);
    for (&size, stride) in new.iter().zip(&mut strides).rev() {
        while run % size != 0 {
            let (&old_size, &old_stride) = old.next()?;
            if run == 1 {
                step = old_stride;
            } else if old_stride != step * run {
                return None;
            }
            run *= old_size;
        }
        *stride = step;
        (run, step) = (run / size, step * size);
    }
    Some(strides)
}

impl Primitive for View {
    fn name(&self) -> &'static str {
        Self::NAMES[match self {
            View::Reshape(_) => 0,
            View::Permute(_) => 1,
            View::Expand(_) => 2,
            View::Slice(_) => 3,
            View::Diagonal { .. } => 4,
            View::Unfold { .. } => 5,
        }]
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        self.of(inputs[0].layout()).map_or(Plan::Expansion, Plan::View)
    }

    /// Views are frequent, and building a plan would be a fair part of their time.
    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        match self.of(inputs[0].layout()) {
            Some(layout) => single(inputs[0].with_layout(layout)),
            None => self.expand(inputs),
        }
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        single(inputs[0].copied().view(self))
    }

    fn jvp(&self, _: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        one_tangent(apply_one(self, [tangent(tangents, 0)]))
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, wants_mask) = (backward.take_masked(0), backward.wants_mask(0));
        let Some(shape) = backward.wanted(0).map(Spec::shape) else { return };
        match self {
            View::Reshape(_) => backward.give(0, |_| cotangent.rearranged(|d| d.reshaped(shape))),
            View::Permute(order) => {
                backward.give(0, |_| cotangent.rearranged(|d| d.view(&View::Permute(inverse(order)))))
            }
            View::Expand(_) => backward.give(0, |_| cotangent.sum_to(shape, wants_mask)),
            // Adding into the sum so far keeps a loop over `x.i(t)` linear in time.
            _ => {
                let write = Write { view: self.clone(), shape: shape.into(), add: true };
                backward.give_part(0, cotangent, self.only_slice(shape), &|sum, part| write.add_to(sum, part));
            }
        }
    }

    moves_elements!();

    fn batch(&self, batch: &Batch) -> Outputs {
        single(batch.input(0).view(&self.batched(batch.size)))
    }
}

/// `[x] -> [y]`: any layout in the buffer of an untracked tensor, counted from its offset. The caller makes sure that it fits.
#[derive(Clone, Debug)]
pub(crate) struct Restride(pub(crate) Layout);

impl Primitive for Restride {
    fn name(&self) -> &'static str {
        "view"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        Plan::View(self.0.shifted(inputs[0].layout().offset()))
    }
}

/// `[x] -> [x]`, through which no derivative passes. Only a program needs it: a tensor that has values is simply unwrapped.
#[derive(Clone, Debug)]
pub(crate) struct StopGradient;

impl Primitive for StopGradient {
    fn name(&self) -> &'static str {
        "detach"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        Plan::View(inputs[0].layout().clone())
    }

    fn has_rule(&self, transform: Transform) -> bool {
        transform == Transform::Batch
    }

    fn transform(&self, _: Transform, level: &Level, inputs: &mut [Arg]) -> Outputs {
        single(inputs[0].unwrapped(level, false).detach())
    }
}

pub(crate) fn inverse(order: &[usize]) -> Dims {
    let mut inverse = Dims::from_elem(0, order.len());
    order.iter().enumerate().for_each(|(position, &dim)| inverse[dim] = position);
    inverse
}

/// `[base, source] -> [result]`: the base, of `shape`, with the source written or added to a view of it.
/// One of the two may be a number.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub(crate) view: View,
    pub(crate) shape: Dims,
    pub(crate) add: bool,
}

impl Write {
    #[track_caller]
    pub(crate) fn apply(&self, base: Arg, source: &Tensor) -> Tensor {
        match base {
            Arg::Kept(base) => apply_one(self, [base, source]),
            Arg::Spare(base) => only(apply(self, &mut [Arg::Spare(base), Arg::Kept(source)])),
        }
    }

    /// Adds in place. Backends add only floats, so the sum of bools is made here.
    fn add_to(&self, base: &mut Tensor, source: &Tensor) -> Tensor {
        if source.dtype() != DType::Bool {
            self.apply(Arg::Spare(base), source)
        } else if let View::Unfold { .. } = self.view {
            // Windows overlap, so they cannot be written one over another.
            self.apply(Arg::Kept(&base.cast(DType::F32)), &source.cast(DType::F32)).ne(0)
        } else {
            let either = if base.is_number() { source.clone() } else { base.view(&self.view) | source };
            Write { add: false, ..self.clone() }.apply(Arg::Spare(base), &either)
        }
    }
}

/// Runs a primitive that changes a part of its first input, in place if that is spare.
#[track_caller]
pub(super) fn run_update(primitive: &dyn Primitive, inputs: &mut [Arg]) -> Outputs {
    let is_held_by_views = match &inputs[0] {
        Arg::Spare(base) if base.is_unique() => !base.raw().storage.is_unique(),
        _ => false,
    };
    let mut outputs = launch::run(primitive, &primitive.plan(inputs), inputs);
    if is_held_by_views && let Some(node) = outputs[0].unique_node() {
        node.rewrites = Rewrites::Whole;
    }
    outputs
}

impl Primitive for Write {
    fn name(&self) -> &'static str {
        "set"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let dtype = inputs[usize::from(inputs[0].is_number())].dtype();
        let spec = Spec { dtype, device: device_of(self.name(), inputs), layout: Layout::contiguous(&self.shape) };
        let region = self.view.of(&spec.layout).expect("every view of a contiguous layout exists");
        Plan::kernel(self.name(), Place { region, add: self.add }, inputs, [spec]).in_place_of(&[0])
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        run_update(self, inputs)
    }

    fn as_update(&self, size: usize) -> Option<KeptPrimitive> {
        Some(Write { view: self.view.batched(size), shape: prepend(size, &self.shape), add: self.add }.boxed())
    }

    fn jvp(&self, _: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let [mut base, source] = [0, 1].map(|input| tangents[input].take().unwrap_or(Tensor::number(0)));
        one_tangent(self.apply(Arg::Spare(&mut base), &source))
    }

    fn vjp(&self, backward: &mut Backward) {
        let cotangent = backward.take_masked(0);
        if backward.wanted(0).is_none() {
            return backward.give(1, |_| cotangent.rearranged(|d| d.view(&self.view)));
        }
        // A view would keep the rest of the cotangent alive, and from being changed in place.
        let (cotangent, wants_mask) = (cotangent.simplified(), backward.wants_mask(0));
        backward.give(1, |_| cotangent.clone().rearranged(|d| d.view(&self.view).copied()));
        backward.give(0, |_| match self.add {
            true => cotangent,
            false => cotangent.without_part(wants_mask, &|d, zero| self.apply(Arg::Spare(d), &zero)),
        });
    }

    moves_elements!();
}

/// Views without argument checks, for rules and for operations that have made their own.
impl Tensor {
    #[track_caller]
    pub(crate) fn view(&self, view: &View) -> Tensor {
        apply_one(view, [self])
    }

    #[track_caller]
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Tensor {
        Layout::check_shape(shape);
        if self.shape() == shape { self.unchanged() } else { self.view(&View::Reshape(shape.into())) }
    }

    /// Inserts `count` dimensions of size 1 before `dim`.
    #[track_caller]
    pub(crate) fn with_ones_at(&self, dim: usize, count: usize) -> Tensor {
        if count == 0 {
            return self.unchanged();
        }
        let mut shape = Dims::from_slice(self.shape());
        (0..count).for_each(|_| shape.insert(dim, 1));
        self.reshaped(&shape)
    }

    #[track_caller]
    pub(crate) fn broadcast(&self, shape: &[usize]) -> Tensor {
        if self.shape() == shape {
            return self.unchanged();
        }
        self.with_ones_at(0, shape.len() - self.ndim()).view(&View::Expand(shape.into()))
    }

    #[track_caller]
    pub(crate) fn sliced(&self, dim: usize, span: Span) -> Tensor {
        let mut spans = whole(self.shape());
        if std::mem::replace(&mut spans[dim], span) == span { self.unchanged() } else { self.view(&View::Slice(spans)) }
    }
}
