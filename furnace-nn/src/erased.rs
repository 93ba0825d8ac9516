//! Trees whose type is known only at run time, and closures as fields of trees.

use std::any::{Any, type_name};
use std::fmt;
use std::sync::Arc;

use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{Tensor, Tree};

/// `Tree`, in a form that can be a trait object. [`boxed_tree`] makes a tree of a box of a trait that extends it.
pub(crate) trait AnyTree: Any + Send + Sync {
    fn walk(&self, visitor: &mut Visitor<'_>);
    fn walk_mut(&mut self, visitor: &mut VisitorMut<'_>);
    fn is_like(&self, other: &dyn Any) -> bool;
    fn type_name(&self) -> &'static str;
}

impl<T: Tree + Send + Sync + 'static> AnyTree for T {
    fn walk(&self, visitor: &mut Visitor<'_>) {
        self.visit(visitor);
    }

    fn walk_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        self.visit_mut(visitor);
    }

    fn is_like(&self, other: &dyn Any) -> bool {
        other.downcast_ref().is_some_and(|other| self.same_structure(other))
    }

    fn type_name(&self) -> &'static str {
        type_name::<T>()
    }
}

/// Implements `Tree` and `Debug` for a struct around a box of an [`AnyTree`] that also has the method `boxed_mirror`.
macro_rules! boxed_tree {
    ($name:ident) => {
        impl furnace_core::Tree for $name {
            fn visit(&self, visitor: &mut furnace_core::tree::Visitor<'_>) {
                self.0.walk(visitor);
            }

            fn visit_mut(&mut self, visitor: &mut furnace_core::tree::VisitorMut<'_>) {
                self.0.walk_mut(visitor);
            }

            fn mirror(&self) -> $name {
                $name(self.0.boxed_mirror())
            }

            fn same_structure(&self, other: &$name) -> bool {
                self.0.is_like(&*other.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(self.0.type_name(), f)
            }
        }
    };
}
pub(crate) use boxed_tree;

/// A closure, which equals only its own copies.
#[derive(Clone)]
pub(crate) struct Closure(pub(crate) Arc<dyn Fn(&Tensor) -> Tensor + Send + Sync>);

impl PartialEq for Closure {
    fn eq(&self, other: &Closure) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Closure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("closure")
    }
}
