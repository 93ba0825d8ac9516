//! A tensor with its derivatives, and how a tracked tensor holds those.

use std::sync::Arc;

use crate::Tensor;
use crate::dispatch::content::{Directions, Series};
use crate::dispatch::{Arg, Level, Mark, Outputs, Scope, without_finished};
use crate::transforms::zero_like;

/// A derivative. `None` is zero.
pub(super) type Term = Option<Tensor>;

impl Series {
    pub(crate) fn map(&self, f: impl Fn(&Tensor) -> Tensor) -> Arc<Series> {
        let terms = self.terms.iter().map(|term| term.as_ref().map(&f)).collect();
        Arc::new(Series { terms, directions: self.directions.clone() })
    }
}

impl Directions {
    fn sum(&self, term: &Tensor) -> Tensor {
        match without_finished(term).tracked_at(&self.level) {
            Some(batch) => batch.inner.sum_dim(0),
            None => term * self.count,
        }
    }
}

/// Entry `k` is the derivative of order `k`. The first is the value, which is always there.
#[derive(Clone)]
pub(crate) struct Jet(pub(super) Vec<Term>);

impl Jet {
    /// What `level` knows of a tensor, up to this order.
    pub(crate) fn of(tensor: &Tensor, level: &Level, order: usize) -> Jet {
        let tensor = without_finished(tensor);
        let mut terms = match tensor.tracked_at(level) {
            None => vec![Some(tensor.clone())],
            Some(tracked) => match &tracked.mark {
                Mark::Tangent(tangent) => vec![Some(tracked.inner.clone()), Some(tangent.clone())],
                Mark::Series(series) => [&[Some(tracked.inner.clone())], &series.terms[..]].concat(),
                Mark::Edge(_) | Mark::Batch => unreachable!("the level is one of forward mode"),
            },
        };
        terms.resize(order + 1, None);
        Jet(terms)
    }

    pub(super) fn value(&self) -> &Tensor {
        self.0[0].as_ref().expect("a jet has a value")
    }

    pub(crate) fn varies(&self) -> bool {
        self.0[1..].iter().any(Option::is_some)
    }

    pub(crate) fn term_or_zeros(&self, order: usize) -> Tensor {
        self.0[order].clone().unwrap_or_else(|| zero_like(self.value()))
    }

    /// The same without its highest order.
    pub(super) fn truncated(&self) -> Jet {
        Jet(self.0[..self.0.len() - 1].to_vec())
    }

    /// The jet of the first derivative, which has one order less.
    pub(super) fn derivative(&self) -> Option<Jet> {
        self.varies().then(|| Jet([&[Some(self.term_or_zeros(1))], &self.0[2..]].concat()))
    }

    pub(crate) fn wrap(self, level: &Level) -> Tensor {
        self.wrap_summed(level, None)
    }

    pub(super) fn wrap_summed(mut self, level: &Level, directions: Option<Directions>) -> Tensor {
        let value = self.value().clone();
        if !self.varies() || !value.is_differentiable() {
            return value;
        }
        let mark = match self.0.len() {
            2 => Mark::Tangent(self.term_or_zeros(1)),
            _ => Mark::Series(Arc::new(Series { terms: self.0.split_off(1), directions })),
        };
        Tensor::track(level.clone(), value, mark)
    }

    /// Lists each value, followed by its derivatives if it is `tracked`. A missing one becomes zeros.
    pub(crate) fn interleave(jets: &[Jet], tracked: &[bool]) -> Vec<Tensor> {
        let mut list = Vec::new();
        for (jet, &is_tracked) in jets.iter().zip(tracked) {
            let count = if is_tracked { jet.0.len() } else { 1 };
            list.extend((0..count).map(|order| jet.term_or_zeros(order)));
        }
        list
    }

    /// Undoes [`interleave`](Self::interleave).
    pub(crate) fn gather(list: impl IntoIterator<Item = Tensor>, tracked: &[bool], order: usize) -> Vec<Jet> {
        let mut list = list.into_iter();
        let mut jets = Vec::new();
        for &is_tracked in tracked {
            jets.push(Jet((0..=order).map(|term| if term == 0 || is_tracked { list.next() } else { None }).collect()));
        }
        jets
    }
}

/// Forward mode of this order, on a plain list of tensors.
pub(crate) fn push_jets(inputs: Vec<Jet>, order: usize, f: impl FnOnce(Vec<Tensor>) -> Vec<Tensor>) -> Vec<Jet> {
    let scope = Scope::enter("jvp");
    let outputs = f(inputs.into_iter().map(|input| input.wrap(scope.level())).collect());
    outputs.iter().map(|output| Jet::of(output, scope.level(), order)).collect()
}

/// The inputs of a primitive, as forward mode of any order sees them.
pub(crate) struct Operands<'a> {
    pub(super) level: &'a Level,
    pub(crate) order: usize,
    pub(super) jets: Vec<Jet>,
    pub(super) directions: Option<Directions>,
}

impl<'a> Operands<'a> {
    /// A Laplacian's summed second derivative is shared out among its directions here, and [`wrap`](Self::wrap) sums the results'
    /// again. That is right because a result's second derivative is affine in those of the inputs.
    pub(crate) fn of(inputs: &[Arg], level: &'a Level) -> Operands<'a> {
        let mut operands = Operands::as_they_are(inputs, level);
        if let Some(directions) = &operands.directions {
            for jet in &mut operands.jets {
                jet.0[2] = jet.0[2].take().map(|sum| sum / directions.count.max(1));
            }
        }
        operands
    }

    pub(super) fn as_they_are(inputs: &[Arg], level: &'a Level) -> Operands<'a> {
        let first = inputs.iter().find_map(|input| input.tracked_at(level)).expect("the level is an input's");
        let (order, directions) = match &first.mark {
            Mark::Series(series) => (series.terms.len(), series.directions.clone()),
            _ => (1, None),
        };
        Operands { level, order, jets: inputs.iter().map(|input| Jet::of(input, level, order)).collect(), directions }
    }

    pub(crate) fn values(&self) -> Vec<Tensor> {
        self.jets.iter().map(|jet| jet.value().clone()).collect()
    }

    pub(super) fn wrap(&self, outputs: impl IntoIterator<Item = Jet>) -> Outputs {
        let wrap = |mut jet: Jet| {
            if let Some(directions) = &self.directions {
                jet.0[2] = jet.0[2].take().map(|each| directions.sum(&each));
            }
            jet.wrap_summed(self.level, self.directions.clone())
        };
        outputs.into_iter().map(wrap).collect()
    }

    /// The inputs of a program that has been given derivatives for those that are `tracked`.
    pub(crate) fn interleaved(&self, tracked: &[bool]) -> Vec<Tensor> {
        Jet::interleave(&self.jets, tracked)
    }

    /// Wraps the outputs of such a program, which has derivatives for those that are `reached`.
    pub(crate) fn wrap_interleaved(&self, outputs: impl IntoIterator<Item = Tensor>, reached: &[bool]) -> Outputs {
        self.wrap(Jet::gather(outputs, reached, self.order))
    }
}
