//! How each example of a `vmap` comes to get random draws of its own.
//!
//! A draw has no operand that a `vmap` could batch. So it is given one: the *marker*, a tensor without elements that every
//! running `vmap` batches. A program that draws takes the marker as an input, and so can be batched later like any other.

use std::sync::LazyLock;

use super::context::{LEVEL, MARKER};
use super::level::Level;
use super::{Content, Mark, Spec};
use crate::backend::{Backend, Call, Layout, Outcome, Storage};
use crate::error::OrRaise;
use crate::{DType, Device, Result, Tensor};

/// The device of markers, which never reach a kernel.
struct Nowhere;

impl Backend for Nowhere {
    fn name(&self) -> &str {
        "no device"
    }

    fn run(&self, _: &mut Call<'_>) -> Result<Outcome> {
        Ok(Outcome::Unsupported)
    }
}

fn empty(shape: &[usize]) -> Tensor {
    static NOWHERE: LazyLock<Device> = LazyLock::new(|| Device::new(Nowhere));
    let spec = Spec { dtype: DType::Bool, device: *NOWHERE, layout: Layout::contiguous(shape) };
    Tensor::from_parts(spec, Content::Data(Storage::host(0).or_raise()))
}

/// The thread's marker, or one that nothing batches.
pub(crate) fn marker() -> Tensor {
    static UNBATCHED: LazyLock<Tensor> = LazyLock::new(|| empty(&[0]));
    MARKER.get().unwrap_or_else(|| UNBATCHED.clone())
}

/// The marker for the inside of a `vmap`.
pub(crate) fn marker_inside(level: &Level, size: usize) -> Tensor {
    let all = MARKER.get().map_or_else(|| empty(&[size, 0]), |outer| outer.broadcast(&[size, 0]));
    Tensor::track(level.clone(), all, Mark::Batch)
}

/// Call this before drawing random numbers for some tensors, and keep the result meanwhile. If they belong to a `vmap` that
/// another thread runs, each of its examples then gets draws of its own here too.
pub fn batches_of(tensors: &[&Tensor]) -> Option<impl Drop + use<>> {
    let is_foreign = |level: &Level| {
        level.is_live() && LEVEL.with(|own| own.iter().flat_map(Level::outwards).all(|own| own != level))
    };
    let mut batches = Vec::new();
    for tracked in tensors.iter().flat_map(|tensor| tensor.layers()) {
        if !tracked.level.is_outermost() && is_foreign(&tracked.level) {
            batches.extend(tracked.level.outwards().filter_map(|level| Some((level.clone(), level.examples()?))));
        }
    }
    if batches.is_empty() {
        return None;
    }
    batches.extend(marker().layers().map(|tracked| (tracked.level.clone(), tracked.inner.shape()[0])));
    batches.sort_by_key(|(level, _)| level.id());
    batches.dedup();
    let shape: Vec<usize> = batches.iter().map(|(_, size)| *size).chain([0]).collect();
    let marker =
        batches.into_iter().fold(empty(&shape), |marker, (level, _)| Tensor::track(level, marker, Mark::Batch));
    Some(MARKER.set(Some(marker)))
}
