//! Reducing the values that share an index, as a graph network does over each node's edges.

use crate::args::{Int, at_least, options};
use crate::backend::Gather;
use crate::{DType, Operand, Tensor, where_};

/// How [`Tensor::scatter_reduce`] combines the values that meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScatterReduce {
    /// Their sum.
    Sum,
    /// Their mean, which for integers is rounded down.
    Mean,
    /// The largest, or NaN if there is one. Ties share the derivative equally.
    Amax,
    /// The smallest, or NaN if there is one. Ties share the derivative equally.
    Amin,
}

options! {
    /// Options of [`Tensor::scatter_reduce_with`] and [`Tensor::index_reduce_with`].
    ScatterOptions {
        /// Whether the tensor's own value counts where a source value lands. The default is `true`.
        include_self: bool = true, |include: bool| include;
    }
}

impl Tensor {
    /// Counts how often each of `0, 1, ..` occurs in a vector of integers, up to the largest or to `minlength - 1`.
    ///
    /// The length depends on the values, so inside `vmap` and `compile` add 1 to zeros with [`index_add`](Self::index_add) instead.
    #[track_caller]
    pub fn bincount(&self, minlength: impl Int) -> Tensor {
        let (caller, least) = ("bincount", at_least("bincount", "least length", 0, minlength));
        self.expect_readable(caller, "so the result would have no one shape; use `index_add` instead");
        let index = self.expect_rank(caller, 1..=1, "a vector of integers").as_indices(caller);
        let needed =
            if index.numel() == 0 { 0 } else { index.max().item_as::<i64>().saturating_add(1).max(1) as usize };
        let counts = index.like().zeros([needed.max(least)]);
        counts.scattered(Gather::new(caller, 0).scatter(true), &index, &index.spec().constant(1))
    }

    /// As [`scatter_add`](Self::scatter_add), with a choice of how values that meet are combined.
    #[must_use]
    #[track_caller]
    pub fn scatter_reduce(&self, dim: impl Int, index: &Tensor, src: impl Operand, reduce: ScatterReduce) -> Tensor {
        self.scatter_reduce_with(dim, index, src, reduce, ScatterOptions::new())
    }

    /// [`scatter_reduce`](Self::scatter_reduce) with options.
    #[must_use]
    #[track_caller]
    pub fn scatter_reduce_with(
        &self,
        dim: impl Int,
        index: &Tensor,
        src: impl Operand,
        reduce: ScatterReduce,
        options: ScatterOptions,
    ) -> Tensor {
        let (caller, source) = ("scatter_reduce", self.source_like("scatter_reduce", index, src));
        let (dim, index) = (self.axis(caller, dim), index.as_indices(caller));
        let source = source.part(source.covered(caller, "source", None, &index));
        Segments { caller, dim, index }.reduce(self, &source, reduce, options)
    }

    /// As [`index_add`](Self::index_add), with a choice of how slices that meet are combined.
    ///
    /// ```
    /// use furnace::{ScatterReduce, tensor};
    ///
    /// let (nodes, messages) = (tensor([0.0, 0.0, 7.0]), tensor([3.0, 5.0, 2.0]));
    /// assert_eq!(nodes.index_reduce(0, &tensor([0, 0, 2]), &messages, ScatterReduce::Amax), tensor([5.0, 0.0, 7.0]));
    /// ```
    #[must_use]
    #[track_caller]
    pub fn index_reduce(&self, dim: impl Int, index: &Tensor, source: impl Operand, reduce: ScatterReduce) -> Tensor {
        self.index_reduce_with(dim, index, source, reduce, ScatterOptions::new())
    }

    /// [`index_reduce`](Self::index_reduce) with options.
    #[must_use]
    #[track_caller]
    pub fn index_reduce_with(
        &self,
        dim: impl Int,
        index: &Tensor,
        source: impl Operand,
        reduce: ScatterReduce,
        options: ScatterOptions,
    ) -> Tensor {
        let (caller, dim) = ("index_reduce", self.axis("index_reduce", dim));
        let (index, source) = self.by_slices(caller, dim, index, source);
        Segments { caller, dim, index }.reduce(self, &source, reduce, options)
    }
}

/// Where each element of a source goes.
struct Segments {
    caller: &'static str,
    dim: usize,
    index: Tensor,
}

impl Segments {
    #[track_caller]
    fn scatter(&self, base: &Tensor, index: &Tensor, source: &Tensor, add: bool) -> Tensor {
        base.scattered(Gather::new(self.caller, self.dim).scatter(add), index, source)
    }

    #[track_caller]
    fn add(&self, base: &Tensor, source: &Tensor) -> Tensor {
        self.scatter(base, &self.index, source, true)
    }

    #[track_caller]
    fn reduce(&self, base: &Tensor, source: &Tensor, reduce: ScatterReduce, options: ScatterOptions) -> Tensor {
        let (dtype, counter) = (base.dtype(), base.device().with_dtype(DType::I64));
        let (base, source) = (base.cast(dtype.accumulator()), source.cast(dtype).cast(dtype.accumulator()));
        let arrivals = self.add(&counter.zeros(base.shape()), &self.index.spec().constant(1));
        let own_counts = arrivals.eq(0) | options.include_self;
        let own = where_(&own_counts, &base, false);
        let result = match reduce {
            ScatterReduce::Sum => self.add(&own, &source),
            ScatterReduce::Mean if dtype.is_floating_point() => self.add(&own, &source) / (arrivals + own_counts),
            ScatterReduce::Mean => self.add(&own.cast(DType::I64), &source).floor_divide(arrivals + own_counts),
            ScatterReduce::Amax => self.extreme(&base, &own_counts, &source, false),
            ScatterReduce::Amin => self.extreme(&base, &own_counts, &source, true),
        };
        result.cast(dtype)
    }

    #[track_caller]
    fn extreme(&self, base: &Tensor, own_counts: &Tensor, source: &Tensor, least: bool) -> Tensor {
        let (own, values, dim) = (base.detach(), source.detach(), self.dim);
        // Of two writes to one place the later wins, so the extreme goes last. NaN sorts as the largest, and must win.
        let order = if least && values.is_floating_point() {
            (-&values).argsort(dim, false)
        } else {
            values.argsort(dim, least)
        };
        let landed = self.scatter(&own, &self.index.gather(dim, &order), &values.gather(dim, &order), false);
        let extreme = where_(own_counts, if least { own.minimum(&landed) } else { own.maximum(&landed) }, landed);
        if !base.is_floating_point() {
            return extreme;
        }
        // The winners less their own values are zeros that carry the derivative. An infinite one would be NaN instead.
        let own_wins = own_counts & own.eq(&extreme) & own.isfinite();
        let wins = values.eq(extreme.gather(dim, &self.index)) & values.isfinite();
        let zeros = self.add(&where_(&own_wins, base - own, 0), &where_(&wins, source - values, 0));
        extreme + zeros / self.add(&own_wins.cast(DType::I64), &wins).clamp_min(1)
    }
}
