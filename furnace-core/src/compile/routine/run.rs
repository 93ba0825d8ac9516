//! Running a routine: its arrays, its tasks for the host, and its outputs.

use std::sync::atomic::Ordering::Relaxed;

use super::tensors::{dtype_of, numel_of};
use super::{ArraySource, CompiledRoutine, HostTask};
use crate::backend::routine::{Array, Count, Ending, RoutineCall, from_bits, read_bits, to_bits, write_bits};
use crate::backend::{Input, Storage};
use crate::compile::room::{BYTES_PER_TENSOR, expect_room, out_of_memory};
use crate::dispatch::{Arg, Args, Content, Origin, Type};
use crate::profile::{self, Task};
use crate::{DType, Result, Tensor};

/// How many steps of a `while_loop` there is room for at first. A loop that takes more starts again, with `GROWTH` times as much.
pub(super) const FIRST_ROOM: usize = 1 << 10;
const GROWTH: usize = 8;
/// Later runs start with the room that an earlier one has needed, up to this.
const MOST_KEPT_ROOM: usize = 1 << 16;

/// Copying this much takes as long as a step that launches kernels.
const BYTES_PER_STEP: usize = 2048;

/// The memory of one array.
enum Memory<'a> {
    Borrowed(&'a [u8]),
    Own(Storage),
}

impl CompiledRoutine {
    /// Gives the outputs, or `None` if the loop must be run step by step. `steps` is `None` for a `while_loop`.
    pub(in crate::compile) fn run(
        &self,
        origin: Origin,
        name: &str,
        inputs: &[Tensor],
        steps: Option<usize>,
    ) -> Result<Option<Vec<Tensor>>> {
        let measurement = profile::start(self.device);
        let outputs = self.try_run(name, inputs, steps)?;
        if let (Some(measurement), Some(outputs)) = (measurement, &outputs) {
            let inputs: Vec<_> =
                inputs.iter().filter(|input| !input.is_number()).map(|input| Input::Tensor(input.raw())).collect();
            let outputs =
                outputs.iter().filter(|output| !output.is_number()).map(|output| (output.dtype(), output.layout()));
            measurement.finish(origin, self.task(name), &inputs, &outputs.collect::<Vec<_>>());
        }
        Ok(outputs)
    }

    /// How the profiler sees it.
    pub(in crate::compile) fn task<'a>(&self, name: &'a str) -> Task<'a> {
        Task::Routine { name, is_native: self.runnable.is_native() }
    }

    fn try_run(&self, name: &str, inputs: &[Tensor], steps: Option<usize>) -> Result<Option<Vec<Tensor>>> {
        // A routine copies its large carries, since it must be able to start again. A few steps would not make up for that.
        let copied = self.arrays.iter().filter_map(|(_, source)| match source {
            ArraySource::Output { copied_from, .. } => {
                copied_from.map(|input| Type::of(&inputs[input]).packed().bytes())
            }
            _ => None,
        });
        if steps == Some(0) || copied.sum::<usize>() / BYTES_PER_STEP > steps.unwrap_or(32) {
            return Ok(None);
        }
        let (steps, mut room) = (steps.unwrap_or(1), self.room.load(Relaxed));
        loop {
            let memory = self.arrays.iter().map(|(dtype, source)| self.memory(*dtype, source, inputs, steps, room));
            let mut memory = match memory.collect::<Result<Vec<Memory>>>() {
                Err(_) if room > MOST_KEPT_ROOM => return Err(out_of_memory(name, room / GROWTH)),
                memory => memory?,
            };
            let arrays = memory.iter_mut().map(Memory::array).collect();
            let host =
                &mut |task: usize, operands: &[u64], results: &mut [u64]| self.tasks[task].run(operands, results);
            match self.runnable.run(RoutineCall { arrays, steps, room, host })? {
                Ending::Done => return Ok(Some(self.outputs(memory, steps))),
                Ending::Failed => return Ok(None),
                Ending::OutOfRoom => room *= GROWTH,
            }
            drop(memory);
            expect_room(name, room / GROWTH, BYTES_PER_TENSOR.max(2 * GROWTH * self.bytes_per_kept_step()))?;
            self.room.store(room.min(MOST_KEPT_ROOM), Relaxed);
        }
    }

    fn bytes_per_kept_step(&self) -> usize {
        let bytes = |(dtype, source): &(DType, ArraySource)| match source {
            ArraySource::Scratch { rows: Count::Room, row } => row * dtype.size(),
            _ => 0,
        };
        self.arrays.iter().map(bytes).sum()
    }

    fn memory<'a>(
        &'a self,
        dtype: DType,
        source: &'a ArraySource,
        inputs: &'a [Tensor],
        steps: usize,
        room: usize,
    ) -> Result<Memory<'a>> {
        let allocate = |rows: Count, row: usize| {
            let rows = match rows {
                Count::Fixed(rows) => rows,
                Count::Steps => steps,
                Count::Room => room,
            };
            Storage::host(rows.saturating_mul(row * dtype.size())).map(Memory::Own)
        };
        match *source {
            ArraySource::Constant(ref storage) => Ok(Memory::Borrowed(storage.as_slice())),
            ArraySource::Scratch { rows, row } => allocate(rows, row),
            ArraySource::Output { copied_from: Some(input), .. } => {
                crate::catch(|| Memory::Own(inputs[input].copied().raw().storage.clone()))
            }
            ArraySource::Output { output, rows, .. } => {
                allocate(rows.unwrap_or(Count::Fixed(1)), numel_of(&self.output_types[output]))
            }
            ArraySource::Input(input) if inputs[input].is_vacant() => Ok(Memory::Borrowed(&[])),
            ArraySource::Input(input) => match inputs[input].as_number() {
                Some(number) => Ok(Memory::Own(storage_of(dtype, &[to_bits(number, dtype)])?)),
                None => {
                    let tensor = inputs[input].raw();
                    Ok(Memory::Borrowed(
                        tensor.storage.as_slice().get(tensor.layout.offset() * dtype.size()..).unwrap_or_default(),
                    ))
                }
            },
        }
    }

    fn outputs(&self, memory: Vec<Memory>, steps: usize) -> Vec<Tensor> {
        let mut outputs = vec![Tensor::VACANT; self.output_types.len()];
        for ((_, source), memory) in self.arrays.iter().zip(memory) {
            if let (&ArraySource::Output { output, rows, .. }, Memory::Own(storage)) = (source, memory) {
                let kind = &self.output_types[output];
                outputs[output] = value_in(&if rows.is_some() { kind.stacked(steps) } else { kind.clone() }, storage);
            }
        }
        outputs
    }
}

impl Memory<'_> {
    fn array(&mut self) -> Array<'_> {
        match self {
            Memory::Borrowed(bytes) => Array::Read(bytes),
            Memory::Own(storage) => Array::Written(storage.as_mut_slice().expect("a new buffer has one owner")),
        }
    }
}

fn storage_of(dtype: DType, elements: &[u64]) -> Result<Storage> {
    let mut storage = Storage::host(elements.len() * dtype.size())?;
    let bytes = storage.as_mut_slice().expect("a new buffer has one owner");
    for (position, &bits) in elements.iter().enumerate() {
        write_bits(bytes, dtype, position, bits);
    }
    Ok(storage)
}

/// The value of a contiguous type that has these elements.
fn value_in(kind: &Type, storage: Storage) -> Tensor {
    match kind {
        Type::Tensor(spec) => Tensor::from_parts(spec.clone(), Content::Data(storage)),
        Type::Number(number) => Tensor::number(from_bits(read_bits(storage.as_slice(), number.dtype, 0), number.dtype)),
        Type::Vacant => Tensor::VACANT,
    }
}

impl HostTask {
    fn run(&self, mut operands: &[u64], results: &mut [u64]) -> bool {
        let mut input = |kind: &Type| {
            let elements = operands.split_off(..numel_of(kind)).expect("there is an operand for each element");
            Ok(value_in(&kind.packed(), storage_of(dtype_of(kind), elements)?))
        };
        let Ok(inputs) = self.input_types.iter().map(&mut input).collect::<Result<Vec<Tensor>>>() else { return false };
        let evaluate = || {
            let mut results = results.iter_mut();
            for output in self.primitive.evaluate(&mut inputs.iter().map(Arg::Kept).collect::<Args>()) {
                let mut put = |bits: u64| *results.next().expect("there is a result for each element") = bits;
                match output.as_number() {
                    Some(number) => put(to_bits(number, number.dtype())),
                    None => output.read("compile", output.dtype(), |bytes| {
                        (0..output.numel()).for_each(|position| put(read_bits(bytes, output.dtype(), position)));
                    }),
                }
            }
        };
        crate::catch(evaluate).is_ok()
    }
}
