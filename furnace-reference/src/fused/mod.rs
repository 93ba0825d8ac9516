//! Fused kernels for `compile`.
//!
//! No machine code is generated. A kernel runs the tile functions of eager mode one after another on a tile that stays in the
//! first cache, so it gives the same elements and reads and writes memory once.

mod gather;
mod machine;
mod program;
mod uncached;

use std::sync::OnceLock;

use furnace_core::backend::{Backend, Call, Input, Op, RawTensor};
use furnace_core::internal::{Across, Fuser, Kernel, Operands, Runnable};
use furnace_core::{DType, Result};
use smallvec::SmallVec;

use self::machine::Machine;
use self::program::Program;
use crate::matmul::Epilogue;
use crate::reduce::{Around, reduce_middle};
use crate::view::{Scratch, with_real};
use crate::{Cpu, matmul, parallel, window};

impl Fuser for Cpu {
    fn prepare(&self, kernel: &Kernel) -> Result<Box<dyn Runnable>> {
        Ok(Box::new(Program::new(kernel)?))
    }

    fn run_together(&self, calls: &mut [Call<'_>]) -> Result<()> {
        const CALLS_PER_TASK: usize = 16;
        let failure = OnceLock::new();
        parallel::for_each_chunk(calls, CALLS_PER_TASK, |_, calls| {
            if let Err(error) = calls.iter_mut().try_for_each(|call| self.run(call).map(drop)) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

impl Runnable for Program {
    fn run(&self, operands: Operands<'_>) -> Result<()> {
        let (inputs, outputs) = operands.into_parts();
        let (loads, factors) = inputs.split_at(self.loads.len());
        let produced = self.producer.as_ref().map(|producer| (producer, outputs[producer.output].dtype()));
        let mut targets: SmallVec<[&mut [u8]; 4]> = outputs.into_iter().map(|output| output.into_slice()).collect();

        if let (Some((producer, dtype)), &[Input::Tensor(a), Input::Tensor(b)]) = (produced, factors) {
            let result = std::mem::take(&mut targets[producer.output]);
            let machine = Machine::following(self, loads, &mut targets, producer.output, result);
            // The partial results of a reduction go by whole tiles, which the product's parts are not.
            let run_part: Epilogue = &|part| machine.run_part(part);
            let epilogue = self.reductions.is_empty().then_some(run_part);
            if produce(&producer.op, dtype, [a, b], result, epilogue)? {
                return Ok(());
            }
            drop(machine);
            targets[producer.output] = result;
        }

        // Each tile reduces to partial results of its own, so the sums do not depend on the threads.
        let mut partials = SmallVec::<[_; 2]>::new();
        for reduction in self.reductions.iter().filter(|reduction| reduction.across != Across::Row) {
            let target = std::mem::take(&mut targets[reduction.output]);
            partials.push((reduction, Scratch::new(self.tile_count() * target.len())?, target));
        }
        let mut targets: SmallVec<[&mut [u8]; 4]> = targets.iter_mut().map(|target| &mut **target).collect();
        partials.iter_mut().for_each(|(reduction, partial, _)| targets[reduction.output] = partial.get_mut());
        Machine::new(self, loads, &mut targets).run_all()?;
        drop(targets);
        partials.into_iter().try_for_each(|(reduction, partial, target)| {
            let around = Around { outer: 1, len: self.tile_count(), inner: target.len() / reduction.folder.size };
            reduce_middle(reduction.folder, partial.get(), around, target)
        })
    }
}

/// Computes a product, and says whether the epilogue has had all of it.
fn produce(
    op: &Op,
    dtype: DType,
    [a, b]: [RawTensor; 2],
    result: &mut [u8],
    epilogue: Option<Epilogue>,
) -> Result<bool> {
    use bytemuck::cast_slice_mut;
    use matmul::multiply_then;
    use window::convolve_then;
    match op {
        Op::Conv(conv) => with_real!(dtype, convolve_then(conv, a, b, cast_slice_mut(result), epilogue)),
        _ => with_real!(dtype, multiply_then(a, b, cast_slice_mut(result), epilogue)),
    }
}
