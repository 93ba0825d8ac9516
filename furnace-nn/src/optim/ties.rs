//! Tied parameters: one `requires_grad` variable in several fields of a model.

use std::collections::BTreeMap;

use furnace_core::Tensor;
use furnace_core::internal::variable_id;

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
