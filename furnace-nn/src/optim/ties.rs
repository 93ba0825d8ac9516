//! Tied parameters: one `requires_grad` variable in several fields of a model.

use std::collections::{BTreeMap, BTreeSet};

use furnace_core::internal::errors::expect_all;
use furnace_core::internal::gradients::{Share, Tie, is_unused, to_dense, unused_like};
use furnace_core::internal::trees::{inspect, update_unnamed};
use furnace_core::internal::variables::variable_id;
use furnace_core::{Tensor, Tree, where_};

/// Notices a variable that a walk over a model has met before.
#[derive(Default)]
pub(super) struct Ties(BTreeMap<usize, usize>);

impl Ties {
    /// The position that an earlier field with this variable was given. If there is none, this field's is noted.
    pub(super) fn earlier(&mut self, parameter: &Tensor, position: usize) -> Option<usize> {
        let id = variable_id(parameter)?;
        let earlier = self.0.get(&id).copied();
        self.0.entry(id).or_insert(position);
        earlier
    }
}

/// A variable is used if any of its fields is. This gives its other fields plain zeros, so that they are not passed by.
pub(super) fn share_use(model: &mut impl Tree, gradients: &mut [Tensor]) {
    if !gradients.iter().any(is_unused) {
        return;
    }
    let mut used = BTreeSet::new();
    let mut idle = Vec::new();
    let mut gradients = gradients.iter_mut();
    update_unnamed(model, &mut |_, parameter| match (gradients.next(), variable_id(parameter)) {
        (Some(gradient), Some(id)) if is_unused(gradient) => idle.push((id, gradient)),
        (_, id) => used.extend(id),
    });
    for (id, gradient) in idle {
        if used.contains(&id) {
            *gradient = to_dense(gradient);
        }
    }
}

/// A variable's gradient, from those of its fields. `tie` is that of the first.
pub(super) fn joined(first: &Tensor, others: &[Tensor], tie: Option<Tie>) -> Tensor {
    let sum = || others.iter().fold(first.clone(), |sum, other| sum + other);
    match tie.map(|tie| tie.share) {
        Some(Share::Whole) => first.clone(),
        Some(Share::Part) => sum(),
        // The tree was put together field by field. Whole gradients are always equal, and parts seldom are.
        None => where_(&are_equal(first, others), first, sum()),
    }
}

fn are_equal(first: &Tensor, others: &[Tensor]) -> Tensor {
    others.iter().map(|other| first.eq(other).all()).reduce(|all, this| all & this).expect("a tie has two fields")
}

/// Refuses gradients that [`joined`] would take as whole, for a variable whose latest gradient came in parts.
#[track_caller]
pub(super) fn expect_parts_to_differ(optimizer: &str, first: &Tensor, others: &[Tensor]) {
    let is_clear = first.eq(0).all() | !are_equal(first, others);
    let problem = "the gradients of a tied weight are equal and were put together by hand, so each could be its part or the \
                   whole; change them with `map_tensors`, or give one field the whole and the others zeros";
    expect_all(&is_clear, optimizer, problem);
}

/// The gradient of each trained parameter, in which tied fields count as one.
pub(super) fn by_parameter(gradients: &impl Tree) -> Vec<Tensor> {
    let mut parameters = Vec::new();
    let mut tied = BTreeMap::<Tie, Vec<Tensor>>::new();
    inspect(gradients, &mut |leaf, gradient| match Tie::of(gradient) {
        _ if !leaf.is_trained() => {}
        Some(tie) => tied.entry(tie).or_default().push(gradient.clone()),
        None => parameters.push(gradient.clone()),
    });
    parameters.extend(tied.iter().map(|(tie, fields)| joined(&fields[0], &fields[1..], Some(*tie))));
    parameters
}

/// Moves the whole gradient of each variable whose fields hold parts of it into the first of them, and zeroes the others.
pub(super) fn gather_parts(gradients: &mut impl Tree) {
    let mut sums = BTreeMap::<Tie, Tensor>::new();
    let part_of = |gradient: &Tensor| Tie::of(gradient).filter(|tie| tie.share == Share::Part);
    inspect(gradients, &mut |leaf, gradient| {
        if let Some(tie) = part_of(gradient).filter(|_| leaf.is_trained()) {
            sums.entry(tie).and_modify(|sum| *sum += gradient).or_insert_with(|| gradient.clone());
        }
    });
    update_unnamed(gradients, &mut |leaf, gradient| {
        if let Some(tie) = part_of(gradient).filter(|_| leaf.is_trained()) {
            *gradient = sums.remove(&tie).unwrap_or_else(|| unused_like(gradient));
        }
    });
}
