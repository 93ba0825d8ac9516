//! Running a compiled graph on real arguments.

use std::mem;
use std::ops::Range;
use std::sync::Mutex;

use smallvec::SmallVec;

use super::graph::{Access, Formula, Graph, Node, Number, Value, Work};
use super::plan::{Home, Plan, plan};
use super::stretch::{History, Stretch, stretches};
use crate::backend::fuser::Operands;
use crate::lock;

use crate::backend::unsupported;
use crate::backend::{Call, Input, Layout, Op, Outcome, Output, RawTensor, Storage};
use crate::dispatch::{Arg, Args, Primitive, single};
use crate::primitives::effect;
use crate::primitives::map::fold_numbers;
use crate::tensor::{Content, Spec};
use crate::{Result, Scalar, Tensor, profile};

pub(super) struct Program {
    pub(super) graph: Graph,
    pub(super) plan: Plan,
    stretches: Vec<Stretch>,
    workspace: Mutex<Workspace>,
}

/// What one replay leaves for the next.
#[derive(Default)]
struct Workspace {
    /// The scratch memory, by home.
    memory: Vec<Option<Storage>>,
    /// By stretch.
    histories: Vec<History>,
}

/// The memory and the numbers of one replay.
pub(super) struct Run<'a> {
    program: &'a Program,
    pub(super) symbols: &'a [Scalar],
    pub(super) is_recording: bool,
    pub(super) memory: Vec<Option<Storage>>,
    /// For each home, where its buffer starts. Only an argument that is a view starts later than 0.
    pub(super) offsets: Vec<usize>,
    has_offsets: bool,
    /// For each home, the argument that has lent its buffer, and is poisoned until it gets one back.
    lenders: Vec<Option<usize>>,
}

impl Program {
    pub(super) fn new(mut graph: Graph) -> Program {
        let plan = plan(&mut graph);
        Program { stretches: stretches(&graph, &plan), graph, plan, workspace: Mutex::default() }
    }

    /// The run-time numbers for these arguments, or `None` if one that the trace looked at has changed.
    pub(super) fn symbols(&self, arguments: &[Tensor]) -> Option<Vec<Scalar>> {
        let mut symbols = Vec::with_capacity(self.graph.symbols.len());
        for formula in &self.graph.symbols {
            symbols.push(match formula {
                Formula::Argument(position) => arguments[*position].as_number()?,
                Formula::Function(function, operands) => {
                    fold_numbers(*function, operands[0].value(&symbols), operands[operands.len() - 1].value(&symbols))?
                }
            });
        }
        let holds = |&(symbol, value): &(usize, Scalar)| Number::Constant(symbols[symbol]) == Number::Constant(value);
        self.graph.guards.iter().all(holds).then_some(symbols)
    }

    /// Gives the scratch memory back to the pool, where other programs can use it.
    pub(super) fn release_workspace(&self) {
        *lock(&self.workspace) = Workspace::default();
    }

    /// Computes the results. Spare arguments are used up if that succeeds, and are as they were, or poisoned, if it fails.
    pub(super) fn replay(&self, arguments: &mut [Tensor], symbols: &[Scalar]) -> Result<Vec<Tensor>> {
        let Workspace { mut memory, mut histories } = mem::take(&mut *lock(&self.workspace));
        memory.resize(self.plan.homes.len(), None);
        histories.resize_with(self.stretches.len(), History::default);
        let homes = memory.len();
        let mut run = Run {
            program: self,
            symbols,
            is_recording: false,
            memory,
            offsets: vec![0; homes],
            has_offsets: false,
            lenders: vec![None; homes],
        };
        let mut stretches = self.stretches.iter().zip(&mut histories);
        let safe = self.stretches.partition_point(|stretch| stretch.nodes.end <= self.plan.point_of_no_return);
        let mut replay = |run: &mut Run, count| {
            stretches.by_ref().take(count).try_for_each(|(stretch, history)| stretch.replay(run, history))
        };
        if let Err(error) = crate::catch(|| run.allocate(arguments).and_then(|()| replay(&mut run, safe))).flatten() {
            for (memory, lender) in run.memory.iter_mut().zip(run.lenders) {
                lender.into_iter().for_each(|position| give_back(&mut arguments[position], memory));
            }
            return Err(error);
        }
        replay(&mut run, usize::MAX)?;
        // State that was updated in place gets its buffer back, which saves making a tensor for it.
        let (mut results, mut returns) = (Vec::with_capacity(self.graph.results.len()), Vec::with_capacity(homes));
        for result in &self.graph.results {
            let lender = result
                .access()
                .and_then(|access| Some((access, run.lenders[self.plan.home_of[access.buffer]].take()?)));
            let own = lender.filter(|&(access, position)| {
                arguments[position].layout().same_steps(&access.layout) && access.layout.offset() == 0
            });
            returns.extend(own.map(|(access, _)| (results.len(), run.home(access))));
            results.push(own.map_or_else(
                || run.tensor(result),
                |(_, position)| mem::replace(&mut arguments[position], Tensor::VACANT),
            ));
        }
        returns.into_iter().for_each(|(result, home)| give_back(&mut results[result], &mut run.memory[home]));
        for (memory, _) in
            run.memory.iter_mut().zip(&self.plan.homes).filter(|(_, home)| !matches!(home, Home::Scratch(..)))
        {
            *memory = None;
        }
        *lock(&self.workspace) = Workspace { memory: run.memory, histories };
        Ok(results)
    }
}

/// Takes the buffer of a tensor that nobody else can see, which leaves that poisoned.
fn borrow_buffer(tensor: &mut Tensor) -> Option<Storage> {
    let node = tensor.unique_node().filter(|node| node.spec.layout.is_packed())?;
    match mem::replace(&mut node.content, Content::Poisoned) {
        Content::Data(storage) if storage.is_unique() => Some(storage),
        shared => {
            node.content = shared;
            None
        }
    }
}

fn give_back(tensor: &mut Tensor, memory: &mut Option<Storage>) {
    if let (Some(node), Some(storage)) = (tensor.unique_node(), memory.take()) {
        node.content = Content::Data(storage);
    }
}

impl Run<'_> {
    fn allocate(&mut self, arguments: &mut [Tensor]) -> Result<()> {
        for (number, (home, memory)) in self.program.plan.homes.iter().zip(&mut self.memory).enumerate() {
            *memory = Some(match *home {
                Home::Argument { position, overwritten } => {
                    let argument = &mut arguments[position];
                    if overwritten && let Some(storage) = borrow_buffer(argument) {
                        self.lenders[number] = Some(position);
                        storage
                    } else if overwritten || !argument.is_contiguous() {
                        argument.copy_as(argument.dtype(), Layout::contiguous(argument.shape())).raw().storage.clone()
                    } else {
                        self.offsets[number] = argument.layout().offset();
                        self.has_offsets |= self.offsets[number] != 0;
                        argument.raw().storage.clone()
                    }
                }
                Home::Constant(ref storage) => storage.clone(),
                Home::Scratch(..) if memory.is_some() => continue,
                Home::Result(device, bytes) | Home::Scratch(device, bytes) => device.backend().allocate(bytes)?,
            });
        }
        Ok(())
    }

    pub(super) fn nodes(&mut self, nodes: Range<usize>) -> Result<()> {
        for pass in self.program.graph.nodes[nodes].chunk_by(|_, next| next.joins_previous) {
            self.pass(pass).map_err(|error| error.at(pass[0].origin.location))?;
        }
        Ok(())
    }

    fn home(&self, access: &Access) -> usize {
        self.program.plan.home_of[access.buffer]
    }

    fn tensor(&self, value: &Value) -> Tensor {
        match value {
            Value::Tensor(access) => {
                let (info, home) = (&self.program.graph.buffers[access.buffer], self.home(access));
                let spec =
                    Spec { dtype: info.dtype, device: info.device, layout: access.layout.shifted(self.offsets[home]) };
                Tensor::from_parts(spec, Content::Data(self.memory[home].clone().expect("every home has memory")))
            }
            Value::Number(number) => Tensor::number(number.value(self.symbols)),
            Value::Output(_) => unreachable!("only a backend reads an output in place"),
        }
    }

    /// Runs one node, or several that are joined.
    fn pass(&mut self, nodes: &[Node]) -> Result<()> {
        let node = &nodes[0];
        match &node.work {
            Work::Check(_) if self.tensor(&node.inputs[0]).item_as() => {}
            Work::Check(error) => return Err(crate::Error::clone(error)),
            Work::Transfer => {
                let (output, source) = (&node.outputs[0], self.tensor(&node.inputs[0]));
                let (home, device) = (self.home(output), self.program.graph.buffers[output.buffer].device);
                // The copy may share a host buffer with its source, and a later node may want to overwrite it.
                let moved = crate::catch(|| source.copy_as(source.dtype(), output.layout.clone()).to(device))?;
                self.memory[home] = Some(moved.raw().storage.clone());
            }
            Work::Effect(effect) => {
                let inputs: Vec<Tensor> = node.inputs.iter().map(|input| self.tensor(input)).collect();
                for (output, storage) in node.outputs.iter().zip(effect::replay(&**effect, &inputs)?) {
                    self.memory[self.program.plan.home_of[output.buffer]] = Some(storage);
                }
            }
            _ => {
                if self.launch(nodes)? != Outcome::Done {
                    self.by_definition(node)?;
                }
            }
        }
        Ok(())
    }

    fn launch<'a>(&mut self, nodes: &'a [Node]) -> Result<Outcome> {
        let (buffers, home_of) = (&self.program.graph.buffers, &self.program.plan.home_of);
        let written = || nodes.iter().flat_map(|node| &node.outputs);
        let mut targets: SmallVec<[Storage; 4]> =
            written().filter_map(|output| self.memory[home_of[output.buffer]].take()).collect();
        let mut outputs = written().zip(&mut targets).map(|(output, storage)| Output {
            dtype: buffers[output.buffer].dtype,
            layout: &output.layout,
            storage,
        });
        let views = nodes
            .iter()
            .take_while(|_| self.has_offsets)
            .flat_map(Node::reads)
            .filter(|read| self.offsets[home_of[read.buffer]] != 0);
        let shifted: SmallVec<[Layout; 1]> =
            views.map(|read| read.layout.shifted(self.offsets[home_of[read.buffer]])).collect();
        let mut shifted = shifted.iter();
        let mut input = |value: &'a Value| match *value {
            Value::Tensor(Access { buffer, ref layout }) => Input::Tensor(RawTensor {
                dtype: buffers[buffer].dtype,
                layout: if self.offsets[home_of[buffer]] == 0 {
                    layout
                } else {
                    shifted.next().expect("each view was shifted")
                },
                storage: self.memory[home_of[buffer]].as_ref().expect("no output shares a home with an input"),
            }),
            Value::Number(Number::Symbol(symbol)) if self.is_recording => {
                Input::Symbol(symbol as u32, self.symbols[symbol])
            }
            Value::Number(number) => Input::Scalar(number.value(self.symbols)),
            Value::Output(output) => Input::Output(output),
        };
        let mut inputs =
            SmallVec::<[Input; 10]>::from_elem(Input::Output(0), nodes.iter().map(|node| node.inputs.len()).sum());
        let mut slots = inputs.iter_mut();
        nodes.iter().for_each(|node| node.inputs.iter().zip(&mut slots).for_each(|(value, slot)| *slot = input(value)));

        let device = buffers[nodes[0].outputs[0].buffer].device;
        let measurement = profile::start(device);
        let mut rest = &inputs[..];
        let mut call = |node: &'a Node| {
            let own = rest.split_off(..node.inputs.len()).expect("each node's inputs were gathered");
            Call::new(node.op().expect("only primitives are called"), own)
                .with_outputs(outputs.by_ref().take(node.outputs.len()))
        };
        let outcome = match (&nodes[0].work, device.backend().fuser()) {
            (Work::Fused(fused), _) => {
                fused.runnable.run(Operands { inputs: &inputs, outputs: outputs.collect() }).map(|()| Outcome::Done)
            }
            (_, Some(fuser)) if nodes.len() > 1 => {
                fuser.run_together(&mut nodes.iter().map(call).collect::<Vec<_>>()).map(|()| Outcome::Done)
            }
            _ => device.backend().run(&mut call(&nodes[0])),
        };
        if let Some(measurement) = measurement {
            let task = match &nodes[0].work {
                Work::Fused(fused) => profile::Task::Fused(&fused.kernel),
                _ => profile::Task::Primitive(nodes[0].op().expect("only primitives are called")),
            };
            let outputs: Vec<_> = written().map(|output| (buffers[output.buffer].dtype, &output.layout)).collect();
            measurement.finish(nodes[0].origin, task, &inputs, &outputs);
        }
        drop(inputs);
        written().zip(targets).for_each(|(output, storage)| self.memory[home_of[output.buffer]] = Some(storage));
        outcome
    }

    /// Runs a fused primitive that the backend declined, as eager mode would, and copies the results to where the plan has them.
    fn by_definition(&mut self, node: &Node) -> Result<()> {
        let (op, info) =
            (node.op().expect("only primitives are declined"), &self.program.graph.buffers[node.outputs[0].buffer]);
        let tensor = |value: &Value| match value {
            Value::Output(output) => self.tensor(&Value::Tensor(node.outputs[*output].clone())),
            other => self.tensor(other),
        };
        let inputs: Vec<Tensor> = node.inputs.iter().map(tensor).collect();
        let copies: Vec<Tensor> = crate::catch(|| {
            let _origin = node.origin.enter();
            let operands: Args = inputs.iter().map(Arg::Kept).collect();
            let results = match (op, as_fused(op)) {
                (Op::Map(map), _) => single(map.declined(&operands)),
                (_, Some(fused)) => fused.definition(&operands),
                (_, None) => unsupported(op, info.device, info.dtype).raise(),
            };
            results
                .iter()
                .zip(&node.outputs)
                .map(|(result, output)| result.copy_as(result.dtype(), output.layout.clone()))
                .collect()
        })?;
        drop(inputs);
        for (copy, output) in copies.iter().zip(&node.outputs) {
            let (home, convert) = (self.home(output), crate::backend::Convert {}.into());
            let storage = self.memory[home].as_mut().expect("every home has memory");
            let target = Output { dtype: copy.dtype(), layout: &output.layout, storage };
            copy.device()
                .backend()
                .run(&mut Call::new(&convert, &[Input::Tensor(copy.raw())]).with_outputs([target]))?;
        }
        Ok(())
    }
}

fn as_fused(op: &Op) -> Option<&dyn Primitive> {
    macro_rules! fused {
        ($($name:ident)*) => {
            match op {
                $(Op::$name(primitive) => Some(primitive),)*
                _ => None,
            }
        };
    }
    fused!(MaxPoolBackward Softmax SoftmaxBackward LayerNorm LayerNormBackward BatchNorm BatchNormBackward Attention AttentionBackward Lstm LstmBackward SgdStep AdamStep)
}
