//! What the backend tells the compiler, and how it prepares what that makes.

use std::sync::OnceLock;

use furnace_core::backend::{Backend, Call, Conv};
use furnace_core::internal::backends::{Fuser, Kernel, Runnable};
use furnace_core::internal::routine::{Routine, RunnableRoutine};
use furnace_core::{DType, Result};

use crate::{Cpu, fused, matmul, parallel, routine};

impl Fuser for Cpu {
    fn prepare(&self, kernel: &Kernel) -> Result<Box<dyn Runnable>> {
        fused::prepare(kernel)
    }

    fn panel_width(&self, dtype: DType, sizes: [usize; 3]) -> Option<usize> {
        match dtype {
            DType::F32 => matmul::panel_width_for::<f32>(sizes),
            DType::F64 => matmul::panel_width_for::<f64>(sizes),
            _ => None,
        }
    }

    fn kernel_strides(&self, dtype: DType, conv: &Conv, first: &[usize], kernel: &[usize]) -> Option<Vec<usize>> {
        let order = crate::window::kernel_order(conv, first, kernel).filter(|_| dtype == dtype.accumulator())?;
        Some(crate::view::dense_strides(kernel, order.into_iter()).to_vec())
    }

    fn threads(&self) -> Option<usize> {
        Some(parallel::num_threads())
    }

    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        parallel::for_each(tasks, task);
    }

    fn takes_rotations(&self) -> bool {
        true
    }

    fn takes_routines(&self) -> bool {
        true
    }

    fn prepare_routine(&self, routine: Routine, name: &str) -> Option<Box<dyn RunnableRoutine>> {
        routine::prepare(routine, name)
    }

    fn run_together(&self, calls: &mut [Call<'_>]) -> Result<()> {
        const CALLS_PER_TASK: usize = 16;
        // Another core has to fetch each call and its operands, which takes longer than a tiny call does.
        const LEAST_MEAN_ELEMENTS: usize = 1024;
        let elements: usize = calls.iter_mut().map(|call| call.outputs::<1>()[0].layout().numel()).sum();
        let per_task = if elements < LEAST_MEAN_ELEMENTS * calls.len() { calls.len() } else { CALLS_PER_TASK };
        let failure = OnceLock::new();
        parallel::for_each_chunk(calls, per_task, |_, calls| {
            if let Err(error) = calls.iter_mut().try_for_each(|call| self.run(call).map(drop)) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
