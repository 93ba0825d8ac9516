//! Trees as vectors, maps that know each tensor's path and role, and what an implementation of [`Tree`] by hand needs.
//!
//! As a vector, a tree has the elements of its trained tensors. Frozen tensors, `Buffer`s and integers take no part, and
//! a result has them as the first argument does. A variable that lies in several fields counts once for each.

pub(crate) mod buffer;
mod containers;
pub(crate) mod definition;
pub(crate) mod leading;
pub(crate) mod markers;
pub(crate) mod selector;
pub(crate) mod ties;
mod vector;
pub(crate) mod visit;

pub(crate) use definition::{Point, Skeleton, Tree, flatten, matching_leaves, sealed};
pub use definition::{map_with_leaf, zip_with_leaf};
pub use vector::{add, add_, dot, from_vector, norm, scale, scale_, to_vector, zeros_like};
pub use visit::{Leaf, Visitor, VisitorMut};
pub(crate) use visit::{flatten_into, inspect, inspect_unnamed, update, update_unnamed};
