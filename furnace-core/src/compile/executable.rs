//! A graph that is ready to run, and a replay of it.

use std::mem;
use std::sync::Arc;

use super::graph::{Access, Formula, Graph, Value};
use super::lower::{lower, specialize, strided_inputs, types_for};
use super::nodes::Undo;
use super::objective::Objective;
use super::plan::{Plan, SlotKind, plan};
use super::segment::{History, Segment, segments};
use crate::backend::Storage;
use crate::dispatch::{Content, Spec, Type};
use crate::program::Program;
use crate::{Result, Scalar, Tensor};

/// How a program is to be compiled.
#[derive(Clone, PartialEq)]
pub(super) struct Options {
    /// The positions of the inputs that it may overwrite, in rising order.
    pub(super) spare: Vec<usize>,
    /// Whether those are the user's state, which a failure must leave as it was.
    pub(super) is_state: bool,
    /// Whether its results must be contiguous.
    pub(super) contiguous: bool,
    /// See [`Graph::steady_from`].
    pub(super) steady_from: Option<usize>,
    pub(super) objective: Objective,
}

impl Options {
    pub(super) fn keeping_inputs(objective: Objective) -> Options {
        Options { spare: Vec::new(), is_state: false, contiguous: false, steady_from: None, objective }
    }

    pub(super) fn lower(&self, specialized: &Program) -> Graph {
        let mut graph = lower(specialized, &|input| self.spare.binary_search(&input).is_ok(), self.objective);
        (graph.has_state, graph.steady_from) = (self.is_state, self.steady_from);
        graph
    }
}

pub(crate) struct Executable {
    pub(super) graph: Graph,
    pub(super) plan: Plan,
    segments: Vec<Segment>,
}

/// The memory of a replay. Using it again saves allocating the scratch buffers, and lets a GPU use what it has recorded.
#[derive(Default)]
pub(super) struct Frame {
    pub(super) slots: Vec<Slot>,
    /// The values of the graph's symbols.
    pub(super) numbers: Vec<Scalar>,
    /// Whether the slots hold the results of the graph's steady nodes. Whoever changes a steady argument must clear it.
    pub(super) is_primed: bool,
    /// One for each segment.
    histories: Vec<History>,
    /// For each node up to the last that has graphs inside it, their frames.
    pub(super) inner: Vec<Vec<Frame>>,
}

/// Memory that holds one buffer after another.
#[derive(Default)]
pub(super) struct Slot {
    pub(super) storage: Option<Storage>,
    /// Where the buffer starts. Only an argument that is a view starts later than 0.
    pub(super) offset: usize,
    /// The argument that has lent its buffer, and is poisoned until it gets one back.
    lender: Option<usize>,
}

/// One run of an executable.
pub(super) struct Replay<'a> {
    pub(super) graph: &'a Graph,
    pub(super) plan: &'a Plan,
    pub(super) frame: &'a mut Frame,
    /// Whether a device records the launches instead of running them.
    pub(super) is_recording: bool,
    /// What has been overwritten in the state before the point of no return.
    pub(super) undo: Vec<Undo>,
}

impl Executable {
    pub(super) fn from_graph(mut graph: Graph) -> Executable {
        let plan = plan(&mut graph);
        Executable { segments: segments(&graph, &plan), graph, plan }
    }

    /// The program compiled for inputs with the strides that these have. That is done only once.
    pub(super) fn for_inputs(program: &Program, inputs: &[Tensor], options: &Arc<Options>) -> Arc<Executable> {
        let strided = strided_inputs(program, inputs);
        let compile =
            || Executable::new(&specialize(program, &types_for(program, &strided), options.contiguous), options);
        program.derived((strided.clone(), options.clone()), compile)
    }

    /// As [`for_inputs`](Self::for_inputs), from their types.
    pub(super) fn for_types(program: &Program, types: &[Type], options: &Options) -> Arc<Executable> {
        let compile = || Executable::new(&specialize(program, types, options.contiguous), options);
        program.derived((types.to_vec(), options.clone()), compile)
    }

    /// Computes the results. Spare arguments are used up if that succeeds. If it fails, state is as it was, or poisoned.
    pub(super) fn run(&self, frame: &mut Frame, arguments: &mut [Tensor]) -> Result<Vec<Tensor>> {
        frame.slots.resize_with(self.plan.slots.len(), Slot::default);
        let mut histories = mem::take(&mut frame.histories);
        histories.resize_with(self.segments.len(), History::default);
        let mut replay = Replay { graph: &self.graph, plan: &self.plan, frame, is_recording: false, undo: Vec::new() };
        let results = replay.all_steps(&self.segments, &mut histories, arguments);
        replay.let_go();
        (frame.histories, frame.is_primed) = (histories, results.is_ok());
        results
    }
}

impl Replay<'_> {
    fn all_steps(
        &mut self,
        segments: &[Segment],
        histories: &mut [History],
        arguments: &mut [Tensor],
    ) -> Result<Vec<Tensor>> {
        let safe = segments.partition_point(|segment| segment.nodes.end <= self.plan.point_of_no_return);
        let (safe_histories, other_histories) = histories.split_at_mut(safe);
        self.read_numbers(arguments);
        let begun = crate::catch(|| {
            self.fill_slots(arguments)?;
            self.run_segments(&segments[..safe], safe_histories)?;
            self.plan.late_reporters.iter().try_for_each(|recorder| recorder.check())
        });
        if let Err(error) = begun.flatten() {
            self.roll_back(arguments);
            return Err(error);
        }
        self.run_segments(&segments[safe..], other_histories)?;
        Ok(self.take_results(arguments))
    }

    fn run_segments(&mut self, segments: &[Segment], histories: &mut [History]) -> Result<()> {
        segments.iter().zip(histories).try_for_each(|(segment, history)| segment.replay(self, history))
    }

    fn read_numbers(&mut self, arguments: &[Tensor]) {
        self.frame.numbers.clear();
        for formula in &self.graph.symbols {
            self.frame.numbers.push(match *formula {
                Formula::Argument(position) => {
                    arguments[position].as_number().expect("the signature has a number here")
                }
                Formula::Fold(..) | Formula::FromHost => Scalar::Int(0),
            });
        }
        self.fold_numbers();
    }

    /// Works out the numbers that are functions of others.
    pub(super) fn fold_numbers(&mut self) {
        let numbers = &mut self.frame.numbers;
        for (symbol, formula) in self.graph.symbols.iter().enumerate() {
            if let Formula::Fold(fold, first, second) = *formula {
                numbers[symbol] = fold.compute(first.value(numbers), second.value(numbers));
            }
        }
    }

    /// Gives every slot its memory, so that none is missing once the state is being overwritten.
    fn fill_slots(&mut self, arguments: &mut [Tensor]) -> Result<()> {
        for (kind, slot) in self.plan.slots.iter().zip(&mut self.frame.slots) {
            match *kind {
                SlotKind::Argument { position, overwritten: true } => slot.own(arguments, position),
                SlotKind::Argument { position, overwritten: false } => {
                    slot.storage = Some(arguments[position].raw().storage.clone());
                    slot.offset = arguments[position].layout().offset();
                }
                SlotKind::Constant(ref storage) => slot.storage = Some(storage.clone()),
                SlotKind::Scratch(..) if slot.storage.is_some() => {}
                SlotKind::Scratch(device, bytes) | SlotKind::Fresh(device, bytes) => {
                    slot.storage = Some(device.backend().allocate(bytes)?);
                }
                SlotKind::FromHost => {}
            }
        }
        Ok(())
    }

    /// Gives the state back as it was.
    #[cold]
    fn roll_back(&mut self, arguments: &mut [Tensor]) {
        if !self.graph.has_state || self.undo_updates().is_err() {
            return;
        }
        for slot in &mut self.frame.slots {
            if let Some(lender) = slot.lender {
                give_back(&mut arguments[lender], slot);
            }
        }
    }

    fn take_results(&mut self, arguments: &mut [Tensor]) -> Vec<Tensor> {
        let mut results = Vec::with_capacity(self.graph.results.len());
        // An argument that was updated in place becomes its result, which saves making a tensor. It gets its buffer back only
        // at the end, since another result may be a view of that.
        let mut lenders = smallvec::SmallVec::<[(usize, usize); 16]>::new();
        for result in &self.graph.results {
            match result.access().and_then(|access| Some((access, self.take_lender(access, arguments)?))) {
                Some((access, lender)) => {
                    lenders.push((results.len(), self.plan.slot_of[access.buffer]));
                    results.push(lender);
                }
                None => results.push(self.tensor(result)),
            }
        }
        for (result, slot) in lenders {
            give_back(&mut results[result], &mut self.frame.slots[slot]);
        }
        results
    }

    /// The poisoned argument whose buffer a result is in, if the two have one layout.
    fn take_lender(&mut self, result: &Access, arguments: &mut [Tensor]) -> Option<Tensor> {
        let lender = &mut arguments[self.frame.slots[self.plan.slot_of[result.buffer]].lender.take()?];
        let fits = result.layout.offset() == 0 && lender.layout().same_steps(&result.layout);
        fits.then(|| mem::replace(lender, Tensor::VACANT))
    }

    /// Empties every slot but those for scratch, so that the frame keeps nobody's tensors alive.
    fn let_go(&mut self) {
        for (slot, kind) in self.frame.slots.iter_mut().zip(&self.plan.slots) {
            if !matches!(kind, SlotKind::Scratch(..)) {
                *slot = Slot::default();
            }
        }
    }

    /// A value as an ordinary tensor, which shares its slot's memory.
    pub(super) fn tensor(&self, value: &Value) -> Tensor {
        match value {
            Value::Tensor(access) => {
                let slot = &self.frame.slots[self.plan.slot_of[access.buffer]];
                self.wrap(access, slot.storage.clone().expect("a buffer that is read has memory"))
            }
            Value::Number(number) => Tensor::number(number.value(&self.frame.numbers)),
            Value::Vacant => Tensor::VACANT,
            Value::Output(_) => unreachable!("only a node reads an output in place"),
        }
    }

    pub(super) fn wrap(&self, access: &Access, storage: Storage) -> Tensor {
        let info = &self.graph.buffers[access.buffer];
        let layout = access.layout.shifted(self.frame.slots[self.plan.slot_of[access.buffer]].offset);
        Tensor::from_parts(Spec { dtype: info.dtype, device: info.device, layout }, Content::Data(storage))
    }
}

impl Slot {
    /// Takes the buffer of an argument that is to be overwritten, or a copy if someone else can see it.
    fn own(&mut self, arguments: &mut [Tensor], position: usize) {
        let argument = &mut arguments[position];
        self.storage = borrow_buffer(argument);
        if self.storage.is_some() {
            self.lender = Some(position);
        } else {
            self.storage = Some(argument.copy_as(argument.dtype(), argument.layout().packed()).raw().storage.clone());
        }
    }
}

/// Takes the buffer of a tensor that nobody else can see, which leaves that poisoned.
fn borrow_buffer(tensor: &mut Tensor) -> Option<Storage> {
    let node = tensor.unique_node().filter(|node| node.spec.layout.offset() == 0)?;
    match mem::replace(&mut node.content, Content::Poisoned) {
        Content::Data(storage) if storage.is_unique() => Some(storage),
        shared => {
            node.content = shared;
            None
        }
    }
}

fn give_back(tensor: &mut Tensor, slot: &mut Slot) {
    if let (Some(node), Some(storage)) = (tensor.unique_node(), slot.storage.take()) {
        node.content = Content::Data(storage);
    }
}
