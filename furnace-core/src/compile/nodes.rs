//! Running the nodes of a graph, one by one.

use std::ops::Range;

use smallvec::SmallVec;

use super::executable::Replay;
use super::graph::{Access, Node, Number, Value, Work};
use super::host::HostWork;
use crate::backend::fuser::Operands;
use crate::backend::{
    Call, Convert, Gather, Input, Layout, Op, Outcome, Output, Place, RawTensor, Scatter, Storage, unsupported,
};
use crate::dispatch::context::ORIGIN;
use crate::dispatch::{Arg, Args, apply_one};
use crate::primitives::as_fused;
use crate::{Result, Tensor, profile};

/// What an update in place has overwritten.
pub(super) struct Undo {
    target: Access,
    /// A write of `old`, at `index` if it is a scatter.
    op: Op,
    index: Option<Tensor>,
    old: Tensor,
}

impl Replay<'_> {
    pub(super) fn run_nodes(&mut self, range: Range<usize>) -> Result<()> {
        let mut position =
            if self.frame.is_primed { self.graph.steady_nodes.clamp(range.start, range.end) } else { range.start };
        for pass in self.graph.nodes[position..range.end].chunk_by(|_, next| next.joins_previous) {
            self.run_pass(position, pass).map_err(|error| error.at(pass[0].origin.location))?;
            position += pass.len();
        }
        Ok(())
    }

    /// Runs the node at `position`, with any that are joined to it.
    fn run_pass(&mut self, position: usize, nodes: &[Node]) -> Result<()> {
        let node = &nodes[0];
        if let Work::Host(work) = &node.work {
            return self.run_on_host(position, node, work);
        }
        if position < self.plan.point_of_no_return && self.plan.undoable.binary_search(&position).is_ok() {
            let undo = crate::catch(|| self.save_overwritten(node))?;
            self.undo.push(undo);
        }
        match self.launch(nodes)? {
            Outcome::Done => Ok(()),
            Outcome::Unsupported => self.run_definition(node),
        }
    }

    fn slot_of(&self, access: &Access) -> usize {
        self.plan.slot_of[access.buffer]
    }

    fn launch(&mut self, nodes: &[Node]) -> Result<Outcome> {
        // The outputs leave their slots for the call, since it borrows the others.
        let written = || nodes.iter().flat_map(|node| &node.outputs);
        let mut targets = SmallVec::<[Storage; 4]>::with_capacity(nodes.len() * nodes[0].outputs.len());
        for output in written() {
            targets
                .push(self.frame.slots[self.plan.slot_of[output.buffer]].storage.take().expect("an output has memory"));
        }
        let outcome = self.launch_into(nodes, &mut targets);
        for (output, storage) in written().zip(targets) {
            self.frame.slots[self.plan.slot_of[output.buffer]].storage = Some(storage);
        }
        outcome
    }

    fn launch_into(&self, nodes: &[Node], targets: &mut [Storage]) -> Result<Outcome> {
        let buffers = &self.graph.buffers;
        let written = || nodes.iter().flat_map(|node| &node.outputs);
        let shifted = self.shifted_layouts(nodes);
        let inputs = self.inputs(nodes, &shifted);
        let mut outputs = written().zip(targets).map(|(output, storage)| Output {
            dtype: buffers[output.buffer].dtype,
            layout: &output.layout,
            storage,
        });

        let device = buffers[nodes[0].outputs[0].buffer].device;
        let measurement = profile::start(device);
        let outcome = match &nodes[0].work {
            Work::Fused(fused) => {
                fused.runnable.run(Operands { inputs: &inputs, outputs: outputs.collect() })?;
                Outcome::Done
            }
            Work::Primitive(op) if nodes.len() == 1 => {
                device.backend().run(&mut Call::new(op, &inputs).with_outputs(outputs))?
            }
            _ => {
                let mut rest = &inputs[..];
                let mut calls = Vec::with_capacity(nodes.len());
                for node in nodes {
                    let own = rest.split_off(..node.inputs.len()).expect("each node's inputs were gathered");
                    let op = node.op().expect("only primitives are joined");
                    calls.push(Call::new(op, own).with_outputs(outputs.by_ref().take(node.outputs.len())));
                }
                device.backend().fuser().expect("only a fuser's nodes are joined").run_together(&mut calls)?;
                Outcome::Done
            }
        };
        if let Some(measurement) = measurement {
            let outputs: Vec<_> = written().map(|output| (buffers[output.buffer].dtype, &output.layout)).collect();
            measurement.finish(nodes[0].origin, nodes[0].task().expect("a launch has a kernel"), &inputs, &outputs);
        }
        Ok(outcome)
    }

    /// The layouts of those reads whose buffers start later than their memory, in order.
    fn shifted_layouts(&self, nodes: &[Node]) -> SmallVec<[Layout; 2]> {
        let mut shifted = SmallVec::new();
        for read in nodes.iter().flat_map(Node::reads) {
            let offset = self.frame.slots[self.slot_of(read)].offset;
            if offset != 0 {
                shifted.push(read.layout.shifted(offset));
            }
        }
        shifted
    }

    fn inputs<'b>(&'b self, nodes: &'b [Node], shifted: &'b [Layout]) -> SmallVec<[Input<'b>; 10]> {
        let mut shifted = shifted.iter();
        let mut inputs = SmallVec::with_capacity(nodes.len() * nodes[0].inputs.len());
        for value in nodes.iter().flat_map(|node| &node.inputs) {
            inputs.push(match value {
                Value::Tensor(read) => {
                    let slot = &self.frame.slots[self.slot_of(read)];
                    Input::Tensor(RawTensor {
                        dtype: self.graph.buffers[read.buffer].dtype,
                        layout: if slot.offset == 0 {
                            &read.layout
                        } else {
                            shifted.next().expect("each view was shifted")
                        },
                        storage: slot.storage.as_ref().expect("no output shares a slot with an input"),
                    })
                }
                &Value::Number(Number::Symbol(symbol)) if self.is_recording => {
                    Input::Symbol(symbol as u32, self.frame.numbers[symbol])
                }
                Value::Number(number) => Input::Scalar(number.value(&self.frame.numbers)),
                Value::Output(output) => Input::Output(*output),
                Value::Vacant => unreachable!("no kernel reads a vacant leaf"),
            });
        }
        inputs
    }

    /// Runs a fused primitive that the backend declined, as eager mode would, and copies the results to where the plan has them.
    #[cold]
    fn run_definition(&mut self, node: &Node) -> Result<()> {
        let op = node.op().expect("only primitives are declined");
        let info = &self.graph.buffers[node.outputs[0].buffer];
        let fused = as_fused(op).ok_or_else(|| unsupported(op, info.device, info.dtype))?;
        let operand = |value: &Value| match value {
            Value::Output(output) => self.tensor(&Value::Tensor(node.outputs[*output].clone())),
            other => self.tensor(other),
        };
        let copies: Vec<Tensor> = crate::catch(|| {
            let _origin = ORIGIN.set(Some(node.origin));
            let operands: Vec<Tensor> = node.inputs.iter().map(operand).collect();
            let results = fused.expand(&mut operands.iter().map(Arg::Kept).collect::<Args>());
            results
                .iter()
                .zip(&node.outputs)
                .map(|(result, output)| result.copy_as(result.dtype(), output.layout.clone()))
                .collect()
        })?;
        for (copy, output) in copies.iter().zip(&node.outputs) {
            self.write_into(output, &Convert {}.into(), &[Input::Tensor(copy.raw())])?;
        }
        Ok(())
    }

    /// Runs a primitive that is not in the graph, with one of its buffers as the output.
    fn write_into(&mut self, output: &Access, op: &Op, inputs: &[Input]) -> Result<()> {
        let info = &self.graph.buffers[output.buffer];
        let storage =
            self.frame.slots[self.plan.slot_of[output.buffer]].storage.as_mut().expect("an output has memory");
        let target = Output { dtype: info.dtype, layout: &output.layout, storage };
        match info.device.backend().run(&mut Call::new(op, inputs).with_outputs([target]))? {
            Outcome::Done => Ok(()),
            Outcome::Unsupported => Err(unsupported(op, info.device, info.dtype)),
        }
    }

    fn run_on_host(&mut self, position: usize, node: &Node, work: &HostWork) -> Result<()> {
        let mut inputs = Vec::with_capacity(node.inputs.len());
        for input in &node.inputs {
            inputs.push(match input {
                // The work gets the only handle to this buffer, and so may overwrite it.
                Value::Output(output) => {
                    let output = &node.outputs[*output];
                    let storage = self.frame.slots[self.plan.slot_of[output.buffer]].storage.take();
                    self.wrap(output, storage.expect("a buffer that is taken over has memory"))
                }
                other => self.tensor(other),
            });
        }
        if self.frame.inner.len() <= position {
            self.frame.inner.resize_with(position + 1, Vec::new);
        }
        let results = work.task.run(node.origin, inputs, &mut self.frame.inner[position])?;
        let mut has_numbers = false;
        for (place, result) in work.outputs.iter().zip(results) {
            match place {
                Value::Tensor(output) => {
                    self.frame.slots[self.plan.slot_of[output.buffer]].storage = Some(into_own_buffer(result)?)
                }
                &Value::Number(Number::Symbol(symbol)) => {
                    self.frame.numbers[symbol] = result.as_number().expect("the output is a number");
                    has_numbers = true;
                }
                _ => {}
            }
        }
        if has_numbers {
            self.fold_numbers();
        }
        Ok(())
    }

    /// Reads the elements that an update is about to overwrite. For a scatter, that also checks the index.
    fn save_overwritten(&self, node: &Node) -> Undo {
        let target = node.outputs[0].clone();
        let base = self.tensor(&Value::Tensor(target.clone()));
        match node.op() {
            Some(Op::Place(Place { region, .. })) => {
                let op = Place { region: region.clone(), add: false }.into();
                Undo { target, op, index: None, old: base.with_layout(region.clone()).copied() }
            }
            Some(&Op::Scatter(Scatter { dim, caller, caller_dim, .. })) => {
                let index = self.tensor(&node.inputs[1]).copied();
                let gather = Gather { caller_dim, ..Gather::new(caller, dim) };
                Undo {
                    target,
                    op: gather.scatter(false).into(),
                    old: apply_one(&gather, [&base, &index]),
                    index: Some(index),
                }
            }
            _ => unreachable!("only updates are undone"),
        }
    }

    /// Writes back what the updates so far have overwritten, the last first.
    pub(super) fn undo_updates(&mut self) -> Result<()> {
        while let Some(Undo { target, op, index, old }) = self.undo.pop() {
            let operands = index.iter().chain([&old]).map(|operand| Input::Tensor(operand.raw()));
            self.write_into(&target, &op, &[Input::Output(0)].into_iter().chain(operands).collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

/// The elements of a tensor in row-major order, in a buffer that later nodes may overwrite.
fn into_own_buffer(tensor: Tensor) -> Result<Storage> {
    if tensor.layout().is_packed() && tensor.is_unique() && tensor.raw().storage.is_unique() {
        return Ok(tensor.raw().storage.clone());
    }
    crate::catch(|| tensor.copied().raw().storage.clone())
}
