//! Turns a group of nodes into one kernel.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::fuse::{as_reduction, as_rotation};
use crate::backend::fuser::{Instruction, Kernel, Load, Register, Store};
use crate::backend::{Elementwise, Layout, Op};
use crate::compile::graph::{BufferId, Graph, Node, Value, Work};
use crate::compile::kernel;
use crate::{DType, Result};

/// What a load begins with.
#[derive(PartialEq, Eq, Hash)]
enum Start {
    Element { buffer: BufferId, offset: usize },
    Number(Value),
}

struct Builder<'a> {
    graph: &'a Graph,
    kernel: Kernel,
    inputs: SmallVec<[Value; 2]>,
    loaded: HashMap<(Start, Load), usize>,
    /// The instruction that gives each buffer of the group.
    made: HashMap<BufferId, usize>,
}

impl Builder<'_> {
    /// An operand as it is stored, with its dtype. A number gets `number_dtype`.
    fn operand(&mut self, value: &Value, written: &Layout, number_dtype: DType) -> (Register, DType) {
        let key = match value {
            Value::Tensor(read) => {
                let dtype = self.graph.buffers[read.buffer].dtype;
                if let Some(&instruction) = self.made.get(&read.buffer) {
                    return (Register::Result(instruction), dtype);
                }
                (
                    Start::Element { buffer: read.buffer, offset: read.layout.offset() },
                    Load::of(dtype, &read.layout, written),
                )
            }
            _ => (Start::Number(value.clone()), Load::repeated(number_dtype, self.kernel.len)),
        };
        let dtype = key.1.dtype;
        (self.load(value, key), dtype)
    }

    fn load(&mut self, value: &Value, key: (Start, Load)) -> Register {
        let load = *self.loaded.entry(key).or_insert_with_key(|(.., load)| {
            self.kernel.loads.push(load.clone());
            self.inputs.push(value.clone());
            self.inputs.len() - 1
        });
        Register::Load(load)
    }

    fn push(&mut self, function: Option<Elementwise>, dtype: DType, result: DType, operands: &[Register]) -> Register {
        self.kernel.instructions.push(Instruction { function, dtype, result, operands: operands.into() });
        Register::Result(self.kernel.instructions.len() - 1)
    }

    fn cast(&mut self, (register, from): (Register, DType), to: DType) -> Register {
        if from == to { register } else { self.push(None, from, to, &[register]) }
    }

    /// Adds an elementwise node. 16-bit floats are widened and rounded around each, as they are without fusion.
    fn add(&mut self, node: &Node) {
        let output = &node.outputs[0];
        let dtype = self.graph.buffers[output.buffer].dtype;
        if let Some(Op::Map(map)) = node.op() {
            let mut operands = SmallVec::<[Register; 3]>::new();
            for (position, input) in node.inputs.iter().enumerate() {
                let wanted = if map.function == Elementwise::Where && position == 0 {
                    DType::Bool
                } else {
                    map.dtype.accumulator()
                };
                let operand = self.operand(input, &output.layout, wanted);
                operands.push(self.cast(operand, wanted));
            }
            let wide = self.push(Some(map.function), map.dtype.accumulator(), dtype.accumulator(), &operands);
            self.cast((wide, dtype.accumulator()), dtype);
        } else if let Some((whole, rotation)) = as_rotation(self.graph, node) {
            let start = Start::Element { buffer: whole.buffer, offset: whole.layout.offset() };
            let load = Load { rotation: Some(rotation), ..Load::contiguous(dtype, self.kernel.len) };
            let source = self.load(&Value::Tensor(whole), (start, load));
            self.push(None, dtype, dtype, &[source]);
        } else {
            let (source, from) = self.operand(&node.inputs[0], &output.layout, dtype);
            self.push(None, from, dtype, &[source]);
        }
        self.made.insert(output.buffer, self.kernel.instructions.len() - 1);
    }

    /// Pairs each output with a load that it could overwrite: one that it is in step with, and that no later instruction reads.
    fn donors(&self) -> SmallVec<[(u32, u32); 3]> {
        let Kernel { len, loads, instructions, stores, .. } = &self.kernel;
        let mut last_reader = vec![0; loads.len()];
        for (position, instruction) in instructions.iter().enumerate() {
            for &operand in &instruction.operands {
                if let Register::Load(load) = operand {
                    last_reader[load] = position;
                }
            }
        }
        let whole =
            |load: usize| self.inputs[load].access().is_some_and(|read| self.graph.buffers[read.buffer].numel == *len);
        let is_in_step = |load: &Load| *load == Load::contiguous(load.dtype, *len);
        let mut free: Vec<usize> = (0..loads.len()).filter(|&load| is_in_step(&loads[load]) && whole(load)).collect();
        free.sort_by_key(|&load| last_reader[load]);
        let mut donors = SmallVec::new();
        for (output, store) in stores.iter().enumerate().filter(|(_, store)| store.reduce.is_none()) {
            let maker = &instructions[store.instruction];
            // A cast cannot work in place. The few nearest loads are enough to try, which keeps this linear.
            let done = free.partition_point(|&load| {
                last_reader[load] + usize::from(maker.function.is_none()) <= store.instruction
            });
            let fitting = free[..done].iter().rev().take(8).filter(|&&load| loads[load].dtype == maker.result);
            donors.extend(fitting.map(|&load| (output as u32, load as u32)));
        }
        donors
    }
}

/// The node that does the work of `members`. It stores the buffers that are `needed` outside.
pub(super) fn fuse(graph: &Graph, members: &[usize], needed: &dyn Fn(BufferId) -> bool) -> Result<Node> {
    let first = &graph.nodes[members[0]];
    let len = first.outputs[0].layout.numel();
    let kernel =
        Kernel { len, producer: None, loads: Vec::new(), instructions: Vec::new(), stores: Vec::new(), row: 1 };
    let mut builder = Builder { graph, kernel, inputs: SmallVec::new(), loaded: HashMap::new(), made: HashMap::new() };
    let mut outputs = SmallVec::new();
    for node in members.iter().map(|&member| &graph.nodes[member]) {
        let output = &node.outputs[0];
        let store = if let Some((reduction, across, row)) = as_reduction(graph, node) {
            builder.kernel.row = row.unwrap_or(builder.kernel.row);
            let read = node.reads().next().expect("a reduction has an input");
            Store { instruction: builder.made[&read.buffer], reduce: Some((reduction, across)) }
        } else {
            builder.add(node);
            Store { instruction: builder.made[&output.buffer], reduce: None }
        };
        if needed(output.buffer) {
            builder.kernel.stores.push(store);
            outputs.push(output.clone());
        }
    }
    let (donors, device) = (builder.donors(), graph.buffers[first.outputs[0].buffer].device);
    let work = Work::Fused(kernel::prepare(device, builder.kernel)?);
    Ok(Node { work, inputs: builder.inputs, outputs, donors, joins_previous: false, origin: first.origin })
}
