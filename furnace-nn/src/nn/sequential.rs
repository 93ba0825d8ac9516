//! Layers applied one after another.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use furnace_core::internal::arguments::int;
use furnace_core::{Int, Tensor, Tree};

use crate::Module;
use crate::erased::{AnyTree, Closure, boxed_tree};

/// Layers and functions, applied in order. As in PyTorch, each one's position is its part of the path.
///
/// ```
/// use furnace::prelude::*;
///
/// let model = nn::Sequential::new().layer(nn::Linear::new(4, 8)).func(|x| x.tanh()).layer(nn::Linear::new(8, 1));
/// assert_eq!(model.named_tensors()[2].0, "2.weight");
/// assert_eq!(model.get::<nn::Linear>(2).unwrap().weight.shape(), [1, 8]);
/// ```
#[derive(Clone, Default, Tree)]
pub struct Sequential {
    #[tree(flatten)]
    layers: Vec<Entry>,
}

impl Sequential {
    /// Makes a model with no layers, which returns its input.
    pub fn new() -> Sequential {
        Sequential::default()
    }

    /// Appends a layer.
    #[must_use]
    pub fn layer(mut self, layer: impl Module + Tree + Clone + Send + Sync + 'static) -> Sequential {
        self.layers.push(Entry(Box::new(layer)));
        self
    }

    /// Appends a function. Tensors that it captures are neither trained nor saved.
    #[must_use]
    pub fn func(self, f: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Sequential {
        self.layer(Function(Closure(Arc::new(f))))
    }

    /// The number of layers and functions.
    pub fn len(&self) -> usize {
        self.layers.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    /// The layer at a position, if there is one and it has this type.
    pub fn get<L: 'static>(&self, position: usize) -> Option<&L> {
        (&*self.layers.get(position)?.0 as &dyn Any).downcast_ref()
    }

    /// [`get`](Self::get), for changing the layer.
    pub fn get_mut<L: 'static>(&mut self, position: usize) -> Option<&mut L> {
        (&mut *self.layers.get_mut(position)?.0 as &mut dyn Any).downcast_mut()
    }
}

impl Module for Sequential {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let mut x = x.clone();
        for Entry(layer) in &self.layers {
            x = layer.apply(&x);
        }
        x
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sequential ")?;
        f.debug_list().entries(&self.layers).finish()
    }
}

/// `Module + Tree + Clone`, in a form that can be a trait object.
trait Layer: AnyTree {
    #[track_caller]
    fn apply(&self, x: &Tensor) -> Tensor;
    fn boxed_clone(&self) -> Box<dyn Layer>;
    fn boxed_mirror(&self) -> Box<dyn Layer>;
}

impl<L: Module + Tree + Clone + Send + Sync + 'static> Layer for L {
    fn apply(&self, x: &Tensor) -> Tensor {
        self.forward(x)
    }

    fn boxed_clone(&self) -> Box<dyn Layer> {
        Box::new(self.clone())
    }

    fn boxed_mirror(&self) -> Box<dyn Layer> {
        Box::new(self.mirror())
    }
}

struct Entry(Box<dyn Layer>);

boxed_tree!(Entry);

impl Clone for Entry {
    fn clone(&self) -> Entry {
        Entry(self.0.boxed_clone())
    }
}

#[derive(Clone, Tree)]
struct Function(#[tree(static)] Closure);

impl Module for Function {
    fn forward(&self, x: &Tensor) -> Tensor {
        (self.0.0)(x)
    }
}

/// Merges a range of dimensions, by default all but the first.
#[derive(Clone, Debug, Tree)]
pub struct Flatten {
    #[tree(static)]
    start_dim: i64,
    #[tree(static)]
    end_dim: i64,
}

impl Flatten {
    /// Makes a layer that keeps only the batch dimension apart.
    pub fn new() -> Flatten {
        Flatten { start_dim: 1, end_dim: -1 }
    }

    /// Sets the first and the last dimension to merge. The defaults are 1 and -1.
    #[must_use]
    pub fn dims(self, start_dim: impl Int, end_dim: impl Int) -> Flatten {
        Flatten { start_dim: int(start_dim), end_dim: int(end_dim) }
    }
}

impl Default for Flatten {
    fn default() -> Flatten {
        Flatten::new()
    }
}

impl Module for Flatten {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.flatten(self.start_dim, self.end_dim)
    }
}

/// Gives its input. It takes the place of a layer that is left out, such as a classifier's head.
#[derive(Clone, Copy, Debug, Default, Tree)]
pub struct Identity;

impl Module for Identity {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.clone()
    }
}
