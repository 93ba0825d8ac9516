//! Reading and writing at indices, and finding indices.

use super::view::{Restride, View, run_update};
use super::{moves_elements, one_tangent, tangent};
use crate::backend::{ArgSort, Gather, Layout, Nonzero, Scatter};
use crate::dispatch::batch::prepend;
use crate::dispatch::{
    Arg, Backward, Batch, Boxed, KeptPrimitive, Outputs, Plan, Primitive, Saved, Tangents, apply, apply_all, apply_one,
    only, single,
};
use crate::error::OrRaise;
use crate::layout::Dims;
use crate::ops::shape::spliced;
use crate::{DType, Tensor};

/// The shape with as many dimensions from `dim` on merged as leaves `rank`.
///
/// A gather or a scatter indexes such a merged dimension when its index has a lower rank than the tensor. Reshaping first would
/// do the same, but the reshape's gradient is a whole tensor, however few elements are picked.
fn merged(shape: &[usize], dim: usize, rank: usize) -> Dims {
    let dims = dim..dim + 1 + shape.len() - rank;
    spliced(shape, dims.clone(), &[shape[dims].iter().product()])
}

impl Gather {
    pub(crate) fn new(caller: &'static str, dim: usize) -> Gather {
        Gather { dim, caller, caller_dim: dim, in_range: false, sparse_gradient: false }
    }

    /// The scatter to the same places.
    pub(crate) fn scatter(&self, add: bool) -> Scatter {
        Scatter { dim: self.dim, add, caller: self.caller, caller_dim: self.caller_dim, in_range: self.in_range }
    }

    /// A view of `x` with the rank of `index`, and the index into that.
    #[track_caller]
    fn merge(&self, x: &Tensor, index: &Tensor) -> [Tensor; 2] {
        let shape = merged(x.shape(), self.dim, index.ndim());
        if View::Reshape(shape.clone()).of(x.layout()).is_some() || 8 * index.numel() > x.numel() {
            return [x.reshaped(&shape), index.clone()];
        }
        // Rather than copy it all for a few elements, index the stretch of memory that those dimensions span.
        let dims = self.dim..self.dim + 1 + x.ndim() - index.ndim();
        let (sizes, strides) = (&x.shape()[dims.clone()], &x.strides()[dims.clone()]);
        let offsets = unravel(index, sizes).into_iter().zip(strides).map(|(place, stride)| place * stride).sum();
        let extent = 1 + sizes.iter().zip(strides).map(|(size, stride)| (size - 1) * stride).sum::<usize>();
        let stretch = Layout::new(&spliced(x.shape(), dims.clone(), &[extent]), &spliced(x.strides(), dims, &[1]), 0);
        [apply_one(&Restride(stretch), [x]), offsets]
    }

    /// Picks from `x` for an index with one more leading dimension, without repeating `x` along that.
    #[track_caller]
    pub(crate) fn pick_for_each(&self, x: &Tensor, indices: &Tensor) -> Tensor {
        let (dim, count, len) = (self.dim, indices.shape()[0], indices.shape()[self.dim + 1]);
        let index = indices.movedim(0, dim).flatten(dim, dim + 1);
        apply_one(self, [x, &index]).unflatten(dim, [count, len]).movedim(dim, 0)
    }
}

impl Primitive for Gather {
    fn name(&self) -> &'static str {
        self.caller
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        if inputs[0].ndim() > inputs[1].ndim() {
            return Plan::Expansion;
        }
        let spec = inputs[0].spec().with_shape(inputs[1].shape());
        Plan::kernel(self.caller, self.clone(), inputs, [spec])
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        apply_all(self, &self.merge(&inputs[0], &inputs[1]))
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        one_tangent(apply_one(self, [tangent(tangents, 0), &inputs[1]]))
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::input(1)
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, index) = (backward.take_masked(0), &backward.inputs()[1]);
        let Some(spec) = backward.wanted(0) else { return };
        if self.sparse_gradient
            && let Some(gradient) = Tensor::gradient_of_rows(spec.shape(), index, &cotangent.clone().into_zeroed())
        {
            return backward.give(0, |_| gradient);
        }
        let put = Put { scatter: self.scatter(true), shape: spec.shape().into() };
        backward.give_part(0, cotangent, None, &|sum, part| put.in_place(sum, index, part));
    }

    moves_elements!();

    fn batch(&self, batch: &Batch) -> Outputs {
        if !batch.is_batched(0) {
            return single(self.pick_for_each(batch.input(0), batch.input(1)));
        }
        apply_all(&Gather { dim: self.dim + 1, ..*self }, &batch.all())
    }
}

/// A scatter that knows the shape of its result, so that the base can be a number.
#[derive(Clone, Debug)]
pub(crate) struct Put {
    pub(crate) scatter: Scatter,
    pub(crate) shape: Dims,
}

impl Put {
    /// An index out of range may spoil the base.
    #[track_caller]
    pub(crate) fn in_place(&self, base: &mut Tensor, index: &Tensor, source: &Tensor) -> Tensor {
        only(apply(self, &mut [Arg::Spare(base), Arg::Kept(index), Arg::Kept(source)]))
    }
}

impl Primitive for Put {
    fn name(&self) -> &'static str {
        self.scatter.caller
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        if self.shape.len() > inputs[1].ndim() {
            return Plan::Expansion;
        }
        let spec = inputs[2].spec().with_shape(&self.shape);
        Plan::kernel(self.name(), self.scatter.clone(), inputs, [spec]).in_place_of(&[0])
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        run_update(self, inputs)
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        let [base, index, source] = inputs else { unreachable!("a scatter has three inputs") };
        let put = Put { scatter: self.scatter.clone(), shape: merged(&self.shape, self.scatter.dim, index.ndim()) };
        if base.is_number() {
            return single(apply_one(&put, [base, index, source]).reshaped(&self.shape));
        }
        // The merged view must be the buffer's only owner, so a spare base lets go of it, and gets it back after a failure.
        let mut flat = base.reshaped(&put.shape);
        if let Arg::Spare(base) = base {
            **base = Tensor::VACANT;
        }
        let outcome = crate::catch(|| put.in_place(&mut flat, index, source));
        if let (Err(_), Arg::Spare(base)) = (&outcome, base) {
            **base = flat.reshaped(&self.shape);
        }
        single(outcome.or_raise().reshaped(&self.shape))
    }

    fn as_update(&self, size: usize) -> Option<KeptPrimitive> {
        let scatter = Scatter { dim: self.scatter.dim + 1, ..self.scatter };
        Some(Put { scatter, shape: prepend(size, &self.shape) }.boxed())
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let mut base = tangents[0].take().unwrap_or(Tensor::number(0));
        let source = tangents[2].take().unwrap_or_else(|| inputs[2].spec().constant(0));
        one_tangent(self.in_place(&mut base, &inputs[1], &source))
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::input(1)
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, index) = (backward.take_masked(0).simplified(), &backward.inputs()[1]);
        let Scatter { dim, add, caller, caller_dim, .. } = self.scatter;
        let pick = |d: &Tensor| apply_one(&Gather { caller_dim, ..Gather::new(caller, dim) }, [d, index]);
        backward.give(2, |_| cotangent.clone().rearranged(pick));
        let clear = |d: &mut Tensor, zero: Tensor| {
            let zeros = zero.as_tensor(d.device(), d.dtype()).broadcast(index.shape());
            self.in_place(d, index, &zeros)
        };
        let wants_mask = backward.wants_mask(0);
        backward.give(0, |_| if add { cotangent } else { cotangent.without_part(wants_mask, &clear) });
    }

    moves_elements!();
}

impl Primitive for ArgSort {
    fn name(&self) -> &'static str {
        "argsort"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let mut shape = Dims::from_slice(inputs[0].shape());
        *shape.last_mut().expect("there is a dimension to sort") = self.count;
        let spec = inputs[0].spec().with_shape(&shape).with_dtype(DType::I64);
        Plan::kernel(self.name(), self.clone(), inputs, [spec])
    }
}

impl Primitive for Nonzero {
    fn name(&self) -> &'static str {
        "nonzero"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = inputs[0].spec().with_shape(&[self.count]).with_dtype(DType::I64);
        Plan::kernel(self.name(), self.clone(), inputs, [spec])
    }
}

/// The index along each dimension of `shape`, for row-major positions.
#[track_caller]
pub(crate) fn unravel(positions: &Tensor, shape: &[usize]) -> Vec<Tensor> {
    let (mut indices, mut rest) = (Vec::new(), positions.clone());
    for &size in shape.iter().skip(1).rev() {
        let quotient = rest.trunc_divide(size.max(1));
        indices.push(rest - &quotient * size);
        rest = quotient;
    }
    indices.push(rest);
    indices.reverse();
    indices
}
