//! Tied parameters: one `requires_grad` variable in several fields of a model.

use std::collections::{BTreeMap, BTreeSet};

use furnace_core::internal::{is_unused, to_dense, update_unnamed, variable_id};
use furnace_core::{Tensor, Tree};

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
