//! Weight normalisation.

use furnace_core::internal::errors::{ensure, fail};
use furnace_core::internal::numbers::VACANT;
use furnace_core::internal::{numbers, trees, variables};
use furnace_core::{Tensor, Tree};

use crate::Module;

const NAME: &str = "WeightNorm";

/// A layer whose `weight` is `g * v / ‖v‖`, so that its size and its direction are trained apart.
///
/// It is PyTorch's `parametrizations.weight_norm`, and has the same keys.
///
/// ```
/// use furnace::prelude::*;
///
/// let (plain, x) = (nn::Conv1d::new(2, 4, 3), randn([1, 2, 9]));
/// let normed = nn::WeightNorm::new(plain.clone());
/// assert_eq!(normed.g.shape(), [4, 1, 1]);
/// assert!((normed.forward(&x) - plain.forward(&x)).abs().max().item() < 1e-5);
/// ```
#[derive(Clone, Debug, Tree)]
pub struct WeightNorm<L> {
    /// Its weight is vacant.
    #[tree(flatten)]
    layer: L,
    /// The norms. It has the weight's rank, or no dimensions if there is one norm for all.
    #[tree(rename = "parametrizations.weight.original0")]
    pub g: Tensor,
    /// The direction, in the weight's shape.
    #[tree(rename = "parametrizations.weight.original1")]
    pub v: Tensor,
}

impl<L: Tree> WeightNorm<L> {
    /// Splits the layer's weight into a norm for each index of dimension 0, and a direction.
    ///
    /// # Panics
    /// If the layer has no tensor called `weight`, or has a `Buffer`.
    #[track_caller]
    pub fn new(mut layer: L) -> WeightNorm<L> {
        let (mut weight, mut has_buffer) = (None, false);
        trees::update(&mut layer, &mut |leaf, tensor| {
            has_buffer |= leaf.is_buffer();
            if leaf.path() == "weight" && !numbers::is_number(tensor) {
                weight = Some(std::mem::replace(tensor, VACANT));
            }
        });
        let Some(v) = weight else { fail!(Value, NAME, "the layer has no `weight`; {}", trees::first_paths(&layer)) };
        ensure!(
            !has_buffer,
            Value,
            NAME,
            "the layer has a `Buffer`, whose updates would be lost; wrap a layer without one"
        );
        WeightNorm { layer, g: v.clone(), v }.dim(0)
    }

    /// Sets the dimension for each index of which there is a norm. With `None`, there is one. The default is 0.
    ///
    /// `g` becomes the norms of `v`, so set this before training or loading.
    #[must_use]
    #[track_caller]
    pub fn dim(self, dim: impl Into<Option<i64>>) -> WeightNorm<L> {
        let mut shape = Vec::new();
        if let Some(dim) = dim.into() {
            let size = self.v.size(dim);
            shape = vec![1; self.v.ndim()];
            shape[dim.rem_euclid(self.v.ndim() as i64) as usize] = size;
        }
        let g = norms(&self.v.detach(), &shape).to(self.v.dtype());
        WeightNorm { g: variables::with_outermost(&g, variables::has_outermost(&self.v)), ..self }
    }

    /// The plain layer with the present weight.
    #[track_caller]
    pub fn layer(&self) -> L {
        let weight = (&self.v * (&self.g / norms(&self.v, self.g.shape()))).to(self.v.dtype());
        let mut layer = self.layer.mirror();
        trees::update(&mut layer, &mut |leaf, tensor| {
            if leaf.path() == "weight" {
                tensor.clone_from(&weight);
            }
        });
        layer
    }
}

/// The norms of `v` over the dimensions in which `shape` has the size 1, or over all if it has none. They are in at least `f32`.
#[track_caller]
fn norms(v: &Tensor, shape: &[usize]) -> Tensor {
    let v = v.to(v.dtype().accumulator());
    let dims: Vec<usize> = (0..v.ndim()).filter(|&dim| shape.get(dim).is_none_or(|&size| size == 1)).collect();
    if dims.is_empty() { v.abs() } else { v.norm_keepdim(dims).reshape(shape) }
}

impl<L: Module + Tree> Module for WeightNorm<L> {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.layer().forward(x)
    }
}
