//! A collective that starts on another thread, some time before its results are needed.
//!
//! It is two effects, so that a compiled program keeps both in their places. To the transformations, the second is the whole
//! collective, and the first does nothing.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, PoisonError};

use furnace_core::internal::context::Effect;
use furnace_core::internal::{context, variables};
use furnace_core::{Result, Tensor};
use furnace_device::cpu;

use crate::collective::Collective;

/// The effect that waits for the results.
pub(crate) struct Early {
    collective: Collective,
    /// Set while an exchange has been started and not waited for.
    pending: Mutex<Option<Receiver<Result<Vec<Tensor>>>>>,
}

impl Early {
    pub(crate) fn new(collective: Collective) -> Early {
        Early { collective, pending: Mutex::new(None) }
    }

    /// Starts the exchange of the tensors that this effect will be given.
    #[track_caller]
    pub(crate) fn start(self: &Arc<Self>, inputs: &[Tensor]) {
        // A device has one queue, so nothing would overlap there. It may also be recording that queue.
        if inputs.iter().all(|input| input.device() == cpu()) {
            context::perform(Arc::new(Start(self.clone())), &inputs.iter().map(Tensor::detach).collect::<Vec<_>>());
        }
    }

    fn replace_pending(&self, new: Option<Receiver<Result<Vec<Tensor>>>>) -> Option<Receiver<Result<Vec<Tensor>>>> {
        std::mem::replace(&mut self.pending.lock().unwrap_or_else(PoisonError::into_inner), new)
    }
}

impl Effect for Early {
    fn name(&self) -> &'static str {
        self.collective.name()
    }

    fn output_shape(&self, input: &[usize]) -> Vec<usize> {
        self.collective.output_shape(input)
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        match self.replace_pending(None) {
            Some(results) => results.recv().expect("the thread sends, or its panic ends the job"),
            None => self.collective.run(inputs),
        }
    }

    fn derivative(&self, positions: &[usize], transposed: bool) -> Arc<dyn Effect> {
        self.collective.derivative(positions, transposed)
    }
}

/// The effect that starts the exchange. Its outputs are empty.
struct Start(Arc<Early>);

impl Effect for Start {
    fn name(&self) -> &'static str {
        "start of an exchange"
    }

    fn output_shape(&self, input: &[usize]) -> Vec<usize> {
        [&[0], input].concat()
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        // A compiled program goes on to use its buffers for other values.
        let mut copies = inputs.to_vec();
        for copy in &mut copies {
            variables::own_buffer(copy);
        }
        self.0.replace_pending(self.0.collective.run_in_background(copies));
        Ok(inputs.iter().map(|input| input.like().zeros(self.output_shape(input.shape()))).collect())
    }

    fn derivative(&self, _: &[usize], _: bool) -> Arc<dyn Effect> {
        unreachable!("the inputs are detached")
    }
}
