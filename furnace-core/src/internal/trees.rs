//! Walking over the leaves of trees, by their paths.

pub use crate::tree::definition::{flatten, matching_leaves};
pub use crate::tree::selector::{Matcher, first_paths, hint_for, nested_selector};
pub use crate::tree::visit::{Leaf, Saved, inspect, inspect_whole, strip_path, update, update_from, update_unnamed};
pub use crate::tree::visit::{Plain, SavedValues, VARIANT, inspect_values, update_layers};
