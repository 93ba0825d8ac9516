//! The scatters that write in place, and so cost what their index names and not the whole tensor.

use super::runs::Runs;
use crate::args::Int;
use crate::backend::Gather;
use crate::dispatch::{Arg, apply_one};
use crate::primitives::index::Put;
use crate::primitives::view::{View, Write, whole};
use crate::{Operand, ScatterOptions, ScatterReduce, Tensor, where_};

impl Tensor {
    /// [`scatter`](Self::scatter) in place. Like [`set`](Self::set), it is differentiable, and copies a buffer that other
    /// tensors share. An index out of range is an error, and the tensor is then as it was.
    #[track_caller]
    pub fn scatter_(&mut self, dim: impl Int, index: &Tensor, src: impl Operand) {
        self.elements_at("scatter_", dim, index, src).write_to(self, false);
    }

    /// [`scatter_add`](Self::scatter_add) in place, as [`scatter_`](Self::scatter_) is.
    #[track_caller]
    pub fn scatter_add_(&mut self, dim: impl Int, index: &Tensor, src: impl Operand) {
        self.elements_at("scatter_add_", dim, index, src).write_to(self, true);
    }

    /// [`scatter_reduce`](Self::scatter_reduce) in place, as [`scatter_`](Self::scatter_) is.
    #[track_caller]
    pub fn scatter_reduce_(&mut self, dim: impl Int, index: &Tensor, src: impl Operand, reduce: ScatterReduce) {
        self.scatter_reduce_with_(dim, index, src, reduce, ScatterOptions::new());
    }

    /// [`scatter_reduce_with`](Self::scatter_reduce_with) in place, as [`scatter_`](Self::scatter_) is.
    #[track_caller]
    pub fn scatter_reduce_with_(
        &mut self,
        dim: impl Int,
        index: &Tensor,
        src: impl Operand,
        reduce: ScatterReduce,
        options: ScatterOptions,
    ) {
        self.elements_at("scatter_reduce_", dim, index, src).reduce_into(self, reduce, options);
    }

    /// [`index_add`](Self::index_add) in place, as [`scatter_`](Self::scatter_) is.
    ///
    /// ```
    /// let mut counts = furnace::zeros([3]);
    /// counts.index_add_(0, &furnace::tensor([2, 0, 2]), 1);
    /// assert_eq!(counts, furnace::tensor([1f32, 0.0, 2.0]));
    /// ```
    #[track_caller]
    pub fn index_add_(&mut self, dim: impl Int, index: &Tensor, source: impl Operand) {
        self.slices_at("index_add_", dim, index, source).write_to(self, true);
    }

    /// [`index_reduce`](Self::index_reduce) in place, as [`scatter_`](Self::scatter_) is.
    #[track_caller]
    pub fn index_reduce_(&mut self, dim: impl Int, index: &Tensor, source: impl Operand, reduce: ScatterReduce) {
        self.index_reduce_with_(dim, index, source, reduce, ScatterOptions::new());
    }

    /// [`index_reduce_with`](Self::index_reduce_with) in place, as [`scatter_`](Self::scatter_) is.
    #[track_caller]
    pub fn index_reduce_with_(
        &mut self,
        dim: impl Int,
        index: &Tensor,
        source: impl Operand,
        reduce: ScatterReduce,
        options: ScatterOptions,
    ) {
        self.slices_at("index_reduce_", dim, index, source).reduce_into(self, reduce, options);
    }

    #[track_caller]
    fn elements_at(&self, caller: &'static str, dim: impl Int, index: &Tensor, src: impl Operand) -> Places {
        let (dim, source) = (self.axis(caller, dim), self.source_like(caller, index, src));
        self.covered(caller, "input", Some(dim), index);
        let source = source.part(source.covered(caller, "source", None, index)).cast(self.dtype());
        Places { caller, dim, index: index.within(caller, dim, self.shape()[dim]), source }
    }

    #[track_caller]
    fn slices_at(&self, caller: &'static str, dim: impl Int, index: &Tensor, source: impl Operand) -> Places {
        let dim = self.axis(caller, dim);
        let (index, source) = self.by_slices(caller, dim, &index.within(caller, dim, self.shape()[dim]), source);
        Places { caller, dim, index, source: source.cast(self.dtype()) }
    }

    /// These indices as `i64`. It fails if one is outside `0..size`, which is the size of dimension `dim`.
    #[track_caller]
    pub(crate) fn within(&self, operation: &'static str, dim: usize, size: usize) -> Tensor {
        let indices = self.as_indices(operation);
        // Looking them up in zeros checks them on the device, and adding the result keeps that from being optimised away.
        let zeros = indices.spec().with_shape(&[size]).constant(0);
        let gather = Gather { caller_dim: dim, ..Gather::new(operation, 0) };
        apply_one(&gather, [&zeros, &indices.ravel()]).reshaped(indices.shape()) + indices
    }
}

/// The checked arguments of a scatter. The index and the source have one shape.
struct Places {
    caller: &'static str,
    dim: usize,
    index: Tensor,
    source: Tensor,
}

impl Places {
    #[track_caller]
    fn write_to(&self, target: &mut Tensor, add: bool) {
        let scatter = Gather { in_range: true, ..Gather::new(self.caller, self.dim) }.scatter(add);
        self.update(target, |part| {
            *part = Put { scatter, shape: part.shape().into() }.in_place(part, &self.index, &self.source);
        });
    }

    /// Reduces a tensor that has one element for each place that is named, and writes that back.
    #[track_caller]
    fn reduce_into(&self, target: &mut Tensor, reduce: ScatterReduce, options: ScatterOptions) {
        let runs = Runs::new(self.caller, self.dim, &self.index);
        self.update(target, |part| {
            let own = runs.add_up(&where_(runs.is_last(), runs.pick(part), false));
            let reduced =
                own.scatter_reduce_with(self.dim, &runs.numbers(&own), runs.sort(&self.source), reduce, options);
            runs.put_back(part, &runs.spread(&reduced));
        });
    }

    /// Lets `change` update the part of the target that the index covers.
    #[track_caller]
    fn update(&self, target: &mut Tensor, change: impl FnOnce(&mut Tensor)) {
        let frozen = target.is_frozen();
        let region = target.covered(self.caller, "input", Some(self.dim), &self.index);
        if region == whole(target.shape()) {
            change(target);
        } else {
            let mut part = target.part(region.clone()).copied();
            change(&mut part);
            let write = Write { view: View::Slice(region), shape: target.shape().into(), add: false };
            *target = write.apply(Arg::Spare(target), &part);
        }
        target.set_frozen(frozen);
    }
}
