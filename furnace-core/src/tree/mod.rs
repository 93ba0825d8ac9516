//! Maps that know each tensor's path and role, and what an implementation of [`Tree`] by hand needs.

pub(crate) mod buffer;
mod containers;
pub(crate) mod definition;
pub(crate) mod markers;
pub(crate) mod ties;
pub(crate) mod visit;

pub(crate) use definition::{Point, Skeleton, Tree, flatten, matching_leaves, sealed};
pub use definition::{map_with_leaf, zip_with_leaf};
pub use visit::{Leaf, Visitor, VisitorMut};
pub(crate) use visit::{flatten_into, inspect, inspect_unnamed, update, update_unnamed};
