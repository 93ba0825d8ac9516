//! From a loop over tiny tensors to a [`Routine`], and running that.
//!
//! The loop's program is evaluated once on tensors whose elements are variables, and the arithmetic on those is written down. Inner
//! loops and branches stay loops and branches. A routine that fails says only so: the loop is then run again step by step, which
//! meets the same failure and explains it.

mod builder;
mod control;
mod equations;
mod kernels;
mod linalg;
mod prune;
mod run;
mod tensors;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use self::builder::Builder;
use self::tensors::{ArrayInfo, Item, SMALL, dtype_of, numel_of, shape_of};
use crate::backend::routine::{Count, Routine, RunnableRoutine};
use crate::backend::{Layout, Storage};
use crate::dispatch::{KeptPrimitive, Type};
use crate::program::nested::{Loop, Nested, Steps};
use crate::{DType, Device};

/// A longer routine would take long to write, and gain little.
const MOST_VARIABLES: usize = 1 << 15;

pub(crate) struct CompiledRoutine {
    pub(super) runnable: Box<dyn RunnableRoutine>,
    device: Device,
    arrays: Vec<(DType, ArraySource)>,
    tasks: Vec<HostTask>,
    /// For one of the `ys`, the type of a row.
    output_types: Vec<Type>,
    /// The `room` that earlier runs have needed.
    room: AtomicUsize,
}

/// Where the memory of a routine's array comes from.
enum ArraySource {
    Input(usize),
    Constant(Storage),
    /// It becomes an output. It starts as a copy of an input, or with any contents.
    Output {
        output: usize,
        rows: Option<Count>,
        copied_from: Option<usize>,
    },
    Scratch {
        rows: Count,
        row: usize,
    },
}

/// A primitive that the routine leaves to its caller.
struct HostTask {
    primitive: KeptPrimitive,
    input_types: Vec<Type>,
    has_effect: bool,
}

/// A routine that is being written. Its methods give `None` when they meet something that a routine cannot do.
struct Writer {
    builder: Builder,
    device: Device,
    arrays: Vec<ArrayInfo>,
    /// The arrays that may be updated in place here, with their lengths: those of the innermost loop's large carries.
    owned: Vec<(usize, usize)>,
    versions: usize,
    tasks: Vec<HostTask>,
    kernels: usize,
}

impl CompiledRoutine {
    /// The routine of a loop or a sweep for inputs of these types, if it can be one and the backend wants it. That is worked out
    /// once, for all numbers of steps.
    pub(super) fn of(nested: Nested, types: &[Type]) -> Option<Arc<CompiledRoutine>> {
        let (repeat, backward) = match nested {
            Nested::Loop(repeat) => (repeat, None),
            Nested::Sweep(sweep) => (&sweep.forward, Some(sweep.backward.body.id())),
            Nested::Switch(_) => return None,
        };
        let device = types.iter().find_map(Type::spec)?.device;
        device.backend().fuser().filter(|fuser| fuser.takes_routines())?;

        let mut types = types.to_vec();
        for kind in &mut types[repeat.carries..repeat.first_constant()] {
            let spec = kind.spec()?;
            *kind = Type::Tensor(spec.with_layout(Layout::new(
                &[&[1], &spec.shape()[1..]].concat(),
                spec.layout.strides(),
                0,
            )));
        }
        let steps = match repeat.steps {
            Steps::Count { reverse, .. } => Steps::Count { length: 1, reverse },
            Steps::While { kept_bytes } => Steps::While { kept_bytes },
        };
        let key = (types.clone(), repeat.carries, repeat.xs, steps, backward);
        Option::clone(&repeat.body.derived(key, || Writer::new(device).write(nested, repeat, &types).map(Arc::new)))
    }
}

impl Writer {
    fn new(device: Device) -> Writer {
        Writer {
            builder: Builder::new(),
            device,
            arrays: Vec::new(),
            owned: Vec::new(),
            versions: 0,
            tasks: Vec::new(),
            kernels: 0,
        }
    }

    fn write(mut self, nested: Nested, repeat: &Loop, types: &[Type]) -> Option<CompiledRoutine> {
        // The inputs that the outputs take the place of.
        let carries = match nested {
            Nested::Sweep(_) => repeat.body.inputs.len()..types.len(),
            _ => 0..repeat.carries,
        };
        let mut inputs = Vec::new();
        for (position, kind) in types.iter().enumerate() {
            let output = carries.contains(&position).then(|| position - carries.start);
            inputs.push(self.input(position, kind, output)?);
        }
        let outputs = match (nested, repeat.steps) {
            (Nested::Loop(_), Steps::Count { reverse, .. }) => {
                let stack = |output, _| ArraySource::Output { output, rows: Some(Count::Steps), copied_from: None };
                self.scan(repeat, &inputs, (Count::Steps, reverse), stack)?
            }
            _ => self.nested(nested, &inputs)?,
        };
        for (output, item) in outputs[..carries.len()].iter().enumerate().filter(|(_, item)| item.is_small()) {
            let elements = self.elements(item)?;
            let source = ArraySource::Output { output, rows: None, copied_from: None };
            let array = self.new_array(item.dtype, Layout::contiguous(item.layout.shape()), source);
            self.store_all(&array, &elements);
        }
        let rows = repeat.body.output_types().into_iter().skip(repeat.carries).take(outputs.len() - carries.len());
        self.finish(repeat.name, types[carries].iter().cloned().chain(rows).map(|kind| kind.packed()).collect())
    }

    /// A large input that becomes an output is copied there first, and then updated in place.
    fn input(&mut self, position: usize, kind: &Type, output: Option<usize>) -> Option<Item> {
        let (dtype, packed) = (dtype_of(kind), Layout::contiguous(shape_of(kind)));
        self.can_hold(kind).then(|| match output.filter(|_| numel_of(kind) > SMALL) {
            Some(output) => {
                self.owned.push((self.arrays.len(), packed.numel()));
                self.new_array(dtype, packed, ArraySource::Output { output, rows: None, copied_from: Some(position) })
            }
            None => self.new_array(
                dtype,
                kind.spec().map_or(packed, |spec| spec.layout.clone()),
                ArraySource::Input(position),
            ),
        })
    }

    fn finish(mut self, name: &'static str, output_types: Vec<Type>) -> Option<CompiledRoutine> {
        let mut body = self.builder.close();
        prune::prune(&mut body, self.builder.dtypes.len(), &|task| self.tasks[task].has_effect);
        let arrays = self.arrays.iter().map(|array| array.dtype).collect();
        let routine = Routine { variables: self.builder.dtypes, arrays, body, kernels: self.kernels };
        Some(CompiledRoutine {
            runnable: self.device.backend().fuser()?.prepare_routine(routine, name)?,
            device: self.device,
            arrays: self.arrays.into_iter().map(|array| (array.dtype, array.source)).collect(),
            tasks: self.tasks,
            output_types,
            room: AtomicUsize::new(run::FIRST_ROOM),
        })
    }
}
