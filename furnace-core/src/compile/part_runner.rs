//! Runs the graph that `parts` has made for one part of a batch, on each of them.

use std::sync::{Mutex, OnceLock};

use super::executable::{Executable, Frame};
use crate::backend::Layout;
use crate::{Device, Result, Tensor, cat, lock, profile};

/// Threads do not share a kernel on less than this to any effect.
const WORTH_SHARING: usize = 64 << 10;

/// The work of the node that runs the parts.
pub(super) struct Parts {
    pub(super) body: Executable,
    pub(super) device: Device,
    pub(super) count: usize,
    /// The size of the largest value in one part.
    pub(super) widest_bytes: usize,
    /// For each of the first inputs, the dimension that is cut. The others are whole.
    pub(super) cuts: Vec<usize>,
    /// For each output, whether the parts' results are added up, and not joined.
    pub(super) is_summed: Vec<bool>,
}

impl Parts {
    /// Each output is a vector with the elements of its whole buffer.
    pub(super) fn run(&self, inputs: &[Tensor], frames: &mut Vec<Frame>) -> Result<Vec<Tensor>> {
        frames.iter_mut().for_each(|frame| frame.is_primed = false);
        let idle = Mutex::new(frames);
        let results: Vec<OnceLock<Result<Vec<Tensor>>>> = (0..self.count).map(|_| OnceLock::new()).collect();
        let run_part = |part: usize| {
            let mut frame = lock(&idle).pop().unwrap_or_default();
            results[part].get_or_init(|| self.body.run(&mut frame, &mut self.arguments(inputs, part)));
            lock(&idle).push(frame);
        };
        let fuser = self.device.backend().fuser().expect("only a fuser's nodes are split");
        if self.occupies(fuser.threads().unwrap_or(1)) && !profile::is_running() {
            fuser.for_each(self.count, &run_part);
        } else {
            (0..self.count).for_each(run_part);
        }
        let results = results.into_iter().map(|result| result.into_inner().expect("each part has run"));
        let mut results = results.map(|result| result.map(Vec::into_iter)).collect::<Result<Vec<_>>>()?;
        let combine = |&is_summed: &bool| {
            let parts = results.iter_mut().map(|results| results.next().expect("each part gives every output"));
            if is_summed { parts.reduce(|sum, part| sum + part).expect("there are parts") } else { cat(parts, 0) }
        };
        crate::catch(|| self.is_summed.iter().map(combine).collect())
    }

    /// Whether a part for each thread keeps them busier than sharing each kernel would.
    fn occupies(&self, threads: usize) -> bool {
        self.widest_bytes < WORTH_SHARING * threads / self.count
            || 4 * self.count >= 3 * self.count.next_multiple_of(threads)
    }

    fn arguments(&self, inputs: &[Tensor], part: usize) -> Vec<Tensor> {
        let (cut, whole) = inputs.split_at(self.cuts.len());
        let narrow = |(input, &dim): (&Tensor, &usize)| {
            let first = first_part(input.layout(), dim, self.count);
            input.with_layout(first.shifted(part * first.shape()[dim] * first.strides()[dim]))
        };
        cut.iter().zip(&self.cuts).map(narrow).chain(whole.iter().cloned()).collect()
    }
}

pub(super) fn first_part(layout: &Layout, dim: usize, count: usize) -> Layout {
    let mut shape = crate::layout::Dims::from_slice(layout.shape());
    shape[dim] /= count;
    Layout::new(&shape, layout.strides(), layout.offset())
}
