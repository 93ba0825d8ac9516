//! What an optimizer must know of a parameter beyond its values: which variable it is, and who else has its buffer.

use crate::Tensor;
use crate::backend::Layout;
use crate::dispatch::{Content, Edge, Level, Mark, Node, is_tracing};

/// A number that two live tensors share exactly if they are the same `requires_grad` variable, whatever else tracks them.
#[inline]
pub fn variable_id(tensor: &Tensor) -> Option<usize> {
    variable_edge(tensor).map(Edge::id)
}

/// Whether the latest gradient of a variable was given in parts, one to each of several tied fields.
pub fn had_gradient_in_parts(variable: &Tensor) -> bool {
    variable_edge(variable).is_some_and(Edge::was_split)
}

#[inline]
pub(crate) fn variable_edge(tensor: &Tensor) -> Option<&Edge> {
    let outermost = tensor.layers().last().filter(|tracked| tracked.level.is_outermost())?;
    match &outermost.mark {
        Mark::Edge(edge) if edge.is_leaf() => Some(edge),
        _ => None,
    }
}

/// Copies the tensor unless it is the only owner of a row-major buffer, so that an update can then be in place. A
/// `requires_grad` variable stays the same variable.
///
/// It does nothing and gives `false` for a tensor that another transformation tracks, or inside a trace.
#[inline]
#[track_caller]
pub fn own_buffer(tensor: &mut Tensor) -> bool {
    match tensor.node() {
        Some(Node { content: Content::Data(storage), spec, .. }) if !is_tracing() => {
            if !(tensor.is_unique() && storage.is_unique() && spec.layout.is_packed()) {
                *tensor = packed_copy(tensor);
            }
            true
        }
        _ => own_buffer_of_variable(tensor),
    }
}

#[cold]
#[track_caller]
fn packed_copy(tensor: &Tensor) -> Tensor {
    tensor.copy_as(tensor.dtype(), Layout::contiguous(tensor.shape()))
}

#[track_caller]
fn own_buffer_of_variable(tensor: &mut Tensor) -> bool {
    let Some(tracked) = tensor.tracked_at(&Level::OUTERMOST) else { return false };
    let is_packed = tracked.inner.layout().is_packed();
    let mark = tracked.mark.clone();
    let mut inner = match tensor.unique_node() {
        Some(Node { content: Content::Tracked(tracked), .. }) if is_packed => return own_buffer(&mut tracked.inner),
        _ => tensor.base().clone(),
    };
    let is_owned = own_buffer(&mut inner);
    *tensor = Tensor::track(Level::OUTERMOST, inner, mark);
    is_owned
}
