//! Moves a chain's nodes into a graph of their own, for one part of the batch.

use std::collections::HashMap;
use std::sync::Arc;

use super::chain::{Chain, Place};
use super::rules::{Cut, Cuts};
use crate::Result;
use crate::backend::{Layout, Op};
use crate::compile::executable::Executable;
use crate::compile::graph::{Access, BufferId, BufferInfo, Formula, Graph, Node, Number, Source, Value, Work};
use crate::compile::host::{HostWork, Task};
use crate::compile::objective::Objective;
use crate::compile::optimize::optimize;
use crate::compile::part_runner::{Parts, first_part};
use crate::dispatch::Effects;

struct Outliner<'a> {
    outer: &'a Graph,
    count: usize,
    /// What the chain reads from outside. Those that are cut come first.
    inputs: Vec<(Value, Cut)>,
    body: Graph,
    /// What each of the inputs is in the body.
    arguments: HashMap<(Value, Cut), Value>,
    /// What each buffer that the chain writes is in the body.
    buffers: HashMap<BufferId, BufferId>,
}

pub(super) fn replace(graph: &mut Graph, chain: &Chain, count: usize) -> Result<()> {
    let mut outliner = Outliner::new(graph, chain, count);
    let (mut outputs, mut is_summed) = (Vec::new(), Vec::new());
    for (node, cuts) in chain.nodes(graph) {
        outliner.add(node, cuts);
        for (output, cut) in
            node.outputs.iter().zip(&cuts.outputs).filter(|(output, _)| chain.leaving.contains(&output.buffer))
        {
            let buffer = outliner.buffers[&output.buffer];
            let layout = Layout::contiguous(&[outliner.body.buffers[buffer].numel]);
            outliner.body.results.push(Value::Tensor(Access { buffer, layout }));
            outputs.push(output.clone());
            is_summed.push(cut.is_none());
        }
    }
    let Outliner { inputs, mut body, .. } = outliner;
    optimize(&mut body, Objective::Speed, &mut |_, _| {})?;

    let (first, _) = chain.nodes(graph).next().expect("a chain has nodes");
    let parts = Parts {
        body: Executable::from_graph(body),
        device: graph.buffers[first.outputs[0].buffer].device,
        count,
        widest_bytes: chain.widest_bytes / count,
        cuts: inputs.iter().filter_map(|(_, cut)| *cut).collect(),
        is_summed,
    };
    let work = HostWork {
        // It allocates its results, and so must come before the state is overwritten.
        effects: Effects::MayFail,
        outputs: outputs.iter().cloned().map(Value::Tensor).collect(),
        takeovers: Vec::new(),
        task: Task::Parts(Box::new(parts)),
    };
    let node = Node {
        work: Work::Host(Arc::new(work)),
        inputs: inputs.into_iter().map(|(input, _)| input).collect(),
        outputs: outputs.into(),
        donors: Default::default(),
        joins_previous: false,
        origin: first.origin,
    };
    let (mut nodes, mut after) = (Vec::new(), vec![node]);
    for (node, place) in std::mem::take(&mut graph.nodes).into_iter().zip(&chain.places) {
        match place {
            Place::Before => nodes.push(node),
            Place::Inside(_) => {}
            Place::After => after.push(node),
        }
    }
    nodes.append(&mut after);
    graph.nodes = nodes;
    Ok(())
}

impl<'a> Outliner<'a> {
    fn new(outer: &'a Graph, chain: &Chain, count: usize) -> Self {
        let (mut inputs, mut is_written) = (Vec::new(), vec![false; outer.buffers.len()]);
        for (node, cuts) in chain.nodes(outer) {
            let is_outside = |(input, _): &(Value, Cut)| match input {
                Value::Tensor(read) => !is_written[read.buffer],
                other => matches!(other, Value::Number(Number::Symbol(_))),
            };
            inputs.extend(node.inputs.iter().cloned().zip(cuts.inputs.iter().copied()).filter(is_outside));
            node.outputs.iter().for_each(|output| is_written[output.buffer] = true);
        }
        inputs.sort_by_key(|(_, cut)| cut.is_none());
        let (body, arguments, buffers) = Default::default();
        let mut outliner = Outliner { outer, count, inputs: Vec::new(), body, arguments, buffers };
        inputs.into_iter().for_each(|input| outliner.add_argument(input));
        outliner.body.steady_from = Some(outliner.inputs.partition_point(|(_, cut)| cut.is_some()));
        outliner
    }

    fn add_argument(&mut self, input: (Value, Cut)) {
        if self.arguments.contains_key(&input) {
            return;
        }
        let position = self.inputs.len();
        let argument = match &input {
            (Value::Tensor(read), cut) => {
                let layout = self.part_of(&read.layout, *cut).at_start();
                let source = Source::Argument { position, spare: false };
                let info = BufferInfo { numel: layout.extent(), source, ..self.outer.buffers[read.buffer] };
                Value::Tensor(Access { buffer: self.body.add_buffer(info), layout })
            }
            _ => {
                self.body.symbols.push(Formula::Argument(position));
                Value::Number(Number::Symbol(self.body.symbols.len() - 1))
            }
        };
        self.inputs.push(input.clone());
        self.arguments.insert(input, argument);
    }

    fn part_of(&self, layout: &Layout, cut: Cut) -> Layout {
        cut.map_or_else(|| layout.clone(), |dim| first_part(layout, dim, self.count))
    }

    fn add(&mut self, node: &Node, cuts: &Cuts) {
        let mut node = node.clone();
        for (input, &cut) in node.inputs.iter_mut().zip(&cuts.inputs) {
            if let Some(argument) = self.arguments.get(&(input.clone(), cut)) {
                *input = argument.clone();
            } else if let Value::Tensor(read) = input {
                *read = Access { buffer: self.buffers[&read.buffer], layout: self.part_of(&read.layout, cut) };
            }
        }
        for (output, &cut) in node.outputs.iter_mut().zip(&cuts.outputs) {
            let layout = self.part_of(&output.layout, cut);
            let buffer =
                self.body.add_buffer(BufferInfo { numel: layout.numel(), ..self.outer.buffers[output.buffer].clone() });
            self.buffers.insert(output.buffer, buffer);
            *output = Access { buffer, layout };
        }
        if let Work::Primitive(op) = &mut node.work
            && let Op::Place(place) = Arc::make_mut(op)
        {
            place.region = self.part_of(&place.region, cuts.inputs[1]);
        }
        self.body.nodes.push(node);
    }
}
