//! Low-rank adapters (Hu and others, 2021): fine-tuning that trains two thin matrices beside each frozen weight.
//!
//! A [`Linear`] with an adapter adds `x Aᵀ Bᵀ · alpha / rank` to its result. The weight may be 16-bit or quantised. The adapter
//! has `f32` leaves `lora_A.weight` and `lora_B.weight` under the layer's path, as in `peft`.
//!
//! ```
//! use furnace::nn::lora::{self, LoraOptions};
//! use furnace::prelude::*;
//!
//! let mut model = nn::Sequential::new().layer(nn::Linear::new(32, 32)).layer(nn::Linear::new(32, 2));
//! lora::add(&mut model, "0", LoraOptions::new().rank(4));
//! let x = randn([8, 32]);
//! let gradients = grad(|model| model.forward(&x).square().mean(), &model);
//! optim::Adam::new(1e-3).step(&mut model, &gradients);
//!
//! let adapted = model.forward(&x);
//! lora::merge(&mut model);
//! assert!((model.forward(&x) - adapted).abs().max().item() < 1e-5);
//! ```

mod files;

pub use files::{load, save};
use furnace_core::internal::errors::ensure;
use furnace_core::internal::trees;
use furnace_core::{Selector, Tree};

use super::adapter::Adapter;
pub use super::adapter::LoraOptions;
use super::adapter::is_adapter;
use super::linear::Linear;

fn for_each_linear(model: &mut impl Tree, mut f: impl FnMut(&str, &mut Linear)) {
    trees::update_layers(model, &mut |path, layer| layer.downcast_mut().into_iter().for_each(|layer| f(path, layer)));
}

/// Gives an adapter to each [`Linear`] whose weight a [`Selector`] chooses, freezes all that is no adapter, and gives the
/// layers' paths. The model computes what it did until it is trained.
///
/// # Panics
/// If a pattern matches nothing, no `Linear` is chosen, or one of them has an adapter already. The model is then unchanged.
#[track_caller]
pub fn add(model: &mut impl Tree, selector: impl Into<Selector>, options: LoraOptions) -> Vec<String> {
    let selector = selector.into();
    // This reports a pattern that matches nothing.
    selector.select(model);
    let (mut paths, mut taken) = (Vec::new(), None);
    for_each_linear(model, |path, layer| {
        if selector.matches(&under(path, "weight")) {
            paths.push(path.to_owned());
            taken = taken.take().or(layer.adapter.as_ref().map(|_| path.to_owned()));
        }
    });
    ensure!(
        !paths.is_empty(),
        Value,
        "lora::add",
        "{selector} chooses no `Linear`; give the path of a layer, such as \"*.q_proj\""
    );
    ensure!(taken.is_none(), Value, "lora::add", "`{}` has an adapter already; merge that first", taken.unwrap());
    attach(model, &paths, &options, true);
    paths
}

fn under(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

#[track_caller]
fn attach(model: &mut impl Tree, paths: &[String], options: &LoraOptions, is_training: bool) {
    model.freeze(Selector::from_fn(model, |path, _| !is_adapter(path)));
    for_each_linear(model, |path, layer| {
        if paths.iter().any(|chosen| chosen == path) {
            layer.adapter.insert(Box::new(Adapter::new(&layer.weight, options))).train(is_training);
        }
    });
}

/// Adds each adapter to its layer's weight and removes it, so that the model is as fast as before. What is frozen stays so.
///
/// A quantised weight becomes an ordinary one, because rounding it again would undo much of a small change. To do that all the
/// same, call [`quantize`](super::quantize) afterwards.
#[track_caller]
pub fn merge(model: &mut impl Tree) {
    for_each_linear(model, |_, layer| {
        let Some(adapter) = &layer.adapter else { return };
        let change = adapter.up.detach().matmul(&adapter.down.detach()) * adapter.scale();
        trees::update_unnamed(&mut layer.weight, &mut |_, weight| *weight = (&*weight + &change).to(weight.dtype()));
        layer.adapter = None;
    });
}
