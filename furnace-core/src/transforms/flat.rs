//! The three transformations on plain lists of tensors, for the rules of primitives that hold a function.
//!
//! Unlike the public ones, they act on chosen inputs only, and say which outputs they reached.

use std::sync::Arc;

use crate::Tensor;
use crate::dispatch::Tracking;
use crate::dispatch::batch::replicate;
use crate::dispatch::{Arg, Cotangent, Cotangents, Edge, Level, Mark, Outputs, ReleaseOnDrop, Scope, without_finished};

/// A function from leaves to leaves.
pub(crate) type Flat = Arc<dyn Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync>;

/// The tensor as the transformations outside `level` see it, and what `level` knows of it.
fn unwrap<'a>(tensor: &'a Tensor, level: &Level) -> (Tensor, Option<&'a Mark>) {
    match tensor.tracked_at(level) {
        Some(tracked) => (tracked.inner.clone(), Some(&tracked.mark)),
        None => (tensor.clone(), None),
    }
}

/// The inputs as the transformations outside `level` see them.
pub(crate) fn unwrap_all(inputs: &[Arg], level: &Level) -> Vec<Tensor> {
    inputs.iter().map(|input| unwrap(input, level).0).collect()
}

/// Which inputs `level` tracks or batches.
pub(crate) fn tracked_by(inputs: &[Arg], level: &Level) -> Vec<bool> {
    inputs.iter().map(|input| input.tracked_at(level).is_some()).collect()
}

/// A value with its tangent. `None` is zero.
#[derive(Clone)]
pub(crate) struct Dual {
    pub(crate) value: Tensor,
    pub(crate) tangent: Option<Tensor>,
}

impl Dual {
    pub(crate) fn of(tensor: &Tensor, level: &Level) -> Dual {
        match unwrap(tensor, level) {
            (value, Some(Mark::Tangent(tangent))) => Dual { value, tangent: Some(tangent.clone()) },
            (value, _) => Dual { value, tangent: None },
        }
    }

    pub(crate) fn wrap(self, level: &Level) -> Tensor {
        match self.tangent {
            Some(tangent) => Tensor::track(level.clone(), self.value, Mark::Tangent(tangent)),
            None => self.value,
        }
    }

    /// Lists each value, followed by its tangent if it is `tracked`. A missing tangent becomes zeros.
    pub(crate) fn interleave(duals: impl IntoIterator<Item = Dual>, tracked: &[bool]) -> Vec<Tensor> {
        let mut list = Vec::new();
        for (Dual { value, tangent }, &is_tracked) in duals.into_iter().zip(tracked) {
            let tangent = is_tracked.then(|| tangent.unwrap_or_else(|| value.spec().constant(0)));
            list.push(value);
            list.extend(tangent);
        }
        list
    }

    /// Undoes [`interleave`](Self::interleave).
    pub(crate) fn gather(list: impl IntoIterator<Item = Tensor>, tracked: &[bool]) -> Vec<Dual> {
        let mut list = list.into_iter();
        let mut next = || list.next().expect("each value and tangent is listed");
        tracked.iter().map(|&is_tracked| Dual { value: next(), tangent: is_tracked.then(&mut next) }).collect()
    }
}

/// `jvp`.
pub(crate) fn push_forward(inputs: Vec<Dual>, f: impl FnOnce(Vec<Tensor>) -> Vec<Tensor>) -> Vec<Dual> {
    let scope = Scope::enter("jvp");
    let outputs = f(inputs.into_iter().map(|input| input.wrap(scope.level())).collect());
    outputs.iter().map(|output| Dual::of(without_finished(output), scope.level())).collect()
}

/// Wraps the values that have the batch as their dimension 0.
pub(crate) fn wrap_batched(values: impl IntoIterator<Item = Tensor>, batched: &[bool], level: &Level) -> Outputs {
    let wrap = |(value, &is_batched)| if is_batched { Tensor::track(level.clone(), value, Mark::Batch) } else { value };
    values.into_iter().zip(batched).map(wrap).collect()
}

/// `vmap` over the inputs that are `batched`. It gives the outputs, and which of them have the batch as dimension 0.
pub(crate) fn map_examples(
    inputs: Vec<Tensor>,
    batched: &[bool],
    f: impl FnOnce(Vec<Tensor>) -> Vec<Tensor>,
) -> (Vec<Tensor>, Vec<bool>) {
    let scope = Scope::enter("vmap");
    let outputs = f(wrap_batched(inputs, batched, scope.level()).into_vec());
    let unwrapped = outputs.iter().map(|output| unwrap(without_finished(output), scope.level()));
    unwrapped.map(|(value, mark)| (value, mark.is_some())).unzip()
}

/// `vmap` of `f`, with every output batched.
pub(crate) fn for_all_examples(f: &Flat, values: &[Tensor], batched: &[bool], size: usize) -> Vec<Tensor> {
    let batched: Vec<bool> =
        values.iter().zip(batched).map(|(value, &is_batched)| is_batched && !value.is_number()).collect();
    let (outputs, has_batch) = map_examples(values.to_vec(), &batched, |values| f(&values));
    outputs
        .into_iter()
        .zip(has_batch)
        .map(|(output, has_batch)| if has_batch { output } else { replicate(&output, size) })
        .collect()
}

/// From each example's cotangents to those of the inputs. One that is not `batched` gets the sum.
pub(crate) fn sum_shared(cotangents: Vec<Tensor>, batched: &[bool]) -> Vec<Tensor> {
    let total = |(dx, &is_batched): (Tensor, &bool)| {
        if is_batched || dx.is_number() { dx } else { dx.sum_dim(0).cast(dx.dtype()) }
    };
    cotangents.into_iter().zip(batched).map(total).collect()
}

/// `vjp`: the graph of one run of a function.
pub(crate) struct Recorded {
    leaves: Vec<Option<Edge>>,
    pub(crate) roots: Vec<Option<Edge>>,
    _graph: ReleaseOnDrop,
}

impl Recorded {
    pub(crate) fn run(
        mut inputs: Vec<Tensor>,
        tracking: &[Tracking],
        f: impl FnOnce(Vec<Tensor>) -> Vec<Tensor>,
    ) -> (Vec<Tensor>, Recorded) {
        let scope = Scope::enter("vjp");
        let level = scope.level();
        let graph = ReleaseOnDrop(level.clone());
        let mut leaves = Vec::with_capacity(inputs.len());
        for (input, &wanted) in inputs.iter_mut().zip(tracking) {
            let leaf = (wanted != Tracking::Nothing).then(|| Edge::leaf(input, wanted == Tracking::CotangentAndMask));
            if let Some(leaf) = &leaf {
                *input = Tensor::track(level.clone(), input.clone(), Mark::Edge(leaf.clone()));
            }
            leaves.push(leaf);
        }
        let outputs = f(inputs);
        let roots = outputs.iter().map(|output| Edge::of(without_finished(output), level).cloned()).collect();
        let values = outputs.iter().map(|output| unwrap(without_finished(output), level).0).collect();
        (values, Recorded { leaves, roots, _graph: graph })
    }

    /// What the graph wants of each output.
    pub(crate) fn output_tracking(&self) -> Vec<Tracking> {
        self.roots.iter().map(|root| Tracking::of(root.as_ref())).collect()
    }

    /// From the outputs' cotangents to the inputs'. `None` is zero.
    ///
    /// Each result starts from its entry in `sums`, if there is one, and is added to that in place. A sum of 16-bit floats may be
    /// in `f32`.
    pub(crate) fn pull(&self, given: Vec<Option<Cotangent>>, sums: Vec<Option<Cotangent>>) -> Vec<Option<Cotangent>> {
        let mut cotangents = Cotangents::default();
        for (edge, cotangent) in self.leaves.iter().zip(sums).chain(self.roots.iter().zip(given)) {
            if let (Some(edge), Some(cotangent)) = (edge, cotangent) {
                cotangents.add(edge, cotangent);
            }
        }
        cotangents.propagate(false);
        self.leaves.iter().map(|leaf| cotangents.take(leaf.as_ref()?)).collect()
    }
}
