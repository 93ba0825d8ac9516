//! Recording a function instead of running it.
//!
//! A trace lies under all transformations. The arguments get buffers that hold nothing, and a launch that reads one adds a
//! node to the graph. A launch that reads none just runs, which is all the constant folding there is.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use smallvec::SmallVec;

use super::graph::{Access, BufferId, BufferInfo, Formula, Graph, Node, Number, Source, Value, Work};
use crate::backend::{Elementwise, Storage};
use crate::defer::Defer;
use crate::dispatch::{Arg, Level, Origin, Outputs, unpack};
use crate::error::{OrRaise, ensure};
use crate::lock;
use crate::tensor::{Content, Spec};
use crate::tree::buffer::Cell;
use crate::{Scalar, Tensor};

pub(crate) struct Trace {
    pub(crate) level: Level,
    recording: Mutex<Recording>,
}

#[derive(Default)]
struct Recording {
    graph: Graph,
    /// The number of arguments so far. Captured `Buffer`s come after the function's own.
    arguments: usize,
    captured: Vec<Captured>,
    /// The position among those of each cell, by its address.
    captured_at: HashMap<usize, usize>,
    /// The buffer of each constant, by its address.
    constants: HashMap<usize, BufferId>,
}

/// A `Buffer` from outside the function, which is read and written on every call.
pub(super) struct Captured {
    pub(super) cell: Arc<Cell>,
    pub(super) before: Tensor,
    pub(super) now: Tensor,
}

/// What a traced buffer holds in place of elements.
struct Traced(Arc<Trace>, BufferId);

/// A number that may differ from call to call, with its value in the traced call.
pub(crate) struct Symbol {
    trace: Arc<Trace>,
    id: usize,
    pub(crate) value: Scalar,
}

thread_local! {
    static ACTIVE: RefCell<Option<Arc<Trace>>> = const { RefCell::new(None) };
}

impl Trace {
    pub(super) fn new(level: &Level) -> Arc<Trace> {
        Arc::new(Trace { level: level.clone(), recording: Mutex::default() })
    }

    /// The trace that this thread is recording.
    pub(crate) fn active() -> Option<Arc<Trace>> {
        ACTIVE.with_borrow(Option::clone)
    }

    pub(super) fn run<R>(self: &Arc<Self>, f: impl FnOnce() -> R) -> R {
        let mut outer = ACTIVE.replace(Some(self.clone()));
        let _leave = (Defer(|| ACTIVE.set(outer.take())), crate::dispatch::observe());
        f()
    }

    fn lock(&self) -> MutexGuard<'_, Recording> {
        lock(&self.recording)
    }

    pub(super) fn take_captured(&self) -> Vec<Captured> {
        std::mem::take(&mut self.lock().captured)
    }

    /// Takes the graph. The captured values point back to the trace, so this is also what lets it be freed.
    pub(super) fn finish(&self) -> Graph {
        let recording = std::mem::take(&mut *self.lock());
        recording.graph
    }

    /// Adds an argument like `example`.
    pub(super) fn argument(self: &Arc<Self>, example: &Tensor, spare: bool) -> Tensor {
        let mut recording = self.lock();
        let position = recording.arguments;
        recording.arguments += 1;
        match example.as_number() {
            Some(value) => self.symbol(&mut recording.graph, Formula::Argument(position), value),
            None if example.is_unused() => example.unchanged(),
            None => {
                self.tensor(
                    &mut recording.graph,
                    example.spec().with_shape(example.shape()),
                    Source::Argument { position, spare },
                )
                .0
            }
        }
    }

    fn symbol(self: &Arc<Self>, graph: &mut Graph, formula: Formula, value: Scalar) -> Tensor {
        graph.symbols.push(formula);
        Tensor::symbolic(Symbol { trace: self.clone(), id: graph.symbols.len() - 1, value })
    }

    fn tensor(self: &Arc<Self>, graph: &mut Graph, spec: Spec, source: Source) -> (Tensor, Access) {
        let buffer =
            graph.add_buffer(BufferInfo { dtype: spec.dtype, device: spec.device, numel: spec.layout.numel(), source });
        let storage = Storage::foreign(Traced(self.clone(), buffer)).or_raise();
        let access = Access { buffer, layout: spec.layout.clone() };
        (Tensor::from_parts(spec, Content::Data(storage)), access)
    }

    /// An untracked tensor or number, as the graph refers to it.
    #[track_caller]
    pub(super) fn value_of(self: &Arc<Self>, operation: &str, tensor: &Tensor) -> Value {
        if let Some(other) = trace_of(operation, tensor) {
            ensure!(
                Arc::ptr_eq(self, other),
                Transform,
                operation,
                "the operands belong to two different calls of `compile`"
            );
        }
        if let Some(symbol) = tensor.symbol().filter(|symbol| symbol.trace.level.is_live()) {
            return Value::Number(Number::Symbol(symbol.id));
        } else if let Some(number) = tensor.as_number() {
            return Value::Number(Number::Constant(number));
        }
        let (spec, storage) = (tensor.spec(), tensor.raw().storage);
        let buffer = match storage.as_foreign() {
            Some(Traced(_, buffer)) => *buffer,
            _ => {
                let Recording { graph, constants, .. } = &mut *self.lock();
                // Its size is unknown. With 0, no pass takes a view of it for the whole.
                let info = || BufferInfo {
                    dtype: spec.dtype,
                    device: spec.device,
                    numel: 0,
                    source: Source::Constant(storage.clone()),
                };
                *constants.entry(storage.address()).or_insert_with(|| graph.add_buffer(info()))
            }
        };
        Value::Tensor(Access { buffer, layout: spec.layout.clone() })
    }

    /// Adds a node, and gives its outputs. Bit `i` of an output's `donors` says that it may take over input `i`.
    #[track_caller]
    pub(crate) fn record<const N: usize>(
        self: &Arc<Self>,
        work: Work,
        inputs: &[Arg],
        specs: [Spec; N],
        donors: [u8; N],
    ) -> [Tensor; N] {
        unpack(self.record_many(work, inputs, specs.into_iter().collect(), &donors))
    }

    /// [`record`](Self::record), for any number of outputs. Those past the end of `donors` take over nothing.
    #[track_caller]
    pub(crate) fn record_many(
        self: &Arc<Self>,
        work: Work,
        inputs: &[Arg],
        specs: SmallVec<[Spec; 1]>,
        donors: &[u8],
    ) -> Outputs {
        let origin = Origin::current().unwrap_or(Origin::here("create"));
        // Another thread has a generator of its own, and reads `Buffer`s directly. Both would become constants.
        let on_this_thread = Trace::active().is_some_and(|active| Arc::ptr_eq(&active, self));
        ensure!(
            on_this_thread,
            Transform,
            origin.operation,
            "a tensor inside `compile` was used on another thread; use `vmap` or a plain loop there"
        );
        let mut values = SmallVec::new();
        for input in inputs {
            values.push(self.value_of(origin.operation, input));
        }
        let pairs = (0..donors.len() as u32)
            .flat_map(|output| (0..inputs.len().min(8) as u32).map(move |input| (output, input)));
        let donors = pairs.filter(|&(output, input)| donors[output as usize] >> input & 1 == 1).collect();
        let (graph, mut outputs) = (&mut self.lock().graph, SmallVec::new());
        let tensors = specs.into_iter().map(|spec| {
            let (tensor, access) = self.tensor(graph, spec, Source::Computed);
            outputs.push(access);
            tensor
        });
        let tensors = tensors.collect();
        graph.nodes.push(Node { work, inputs: values, outputs, donors, joins_previous: false, origin });
        tensors
    }

    /// Adds arithmetic on numbers, which gives `value` in this call.
    #[track_caller]
    pub(crate) fn fold(self: &Arc<Self>, function: Elementwise, inputs: &[Arg], value: Scalar) -> Tensor {
        let number = |input: &Arg| match self.value_of(function.name(), input) {
            Value::Number(number) => number,
            _ => unreachable!("only numbers are folded"),
        };
        let formula = Formula::Function(function, inputs.iter().map(number).collect());
        self.symbol(&mut self.lock().graph, formula, value)
    }

    /// Reads a captured `Buffer`, whose real value is `outside`, and replaces what the trace sees in it if `new` is given.
    pub(crate) fn exchange(self: &Arc<Self>, cell: &Arc<Cell>, outside: &Tensor, new: Option<Tensor>) -> Tensor {
        let known = self.lock().captured_at.get(&Arc::as_ptr(cell).addr()).copied();
        let position = known.unwrap_or_else(|| {
            let before = self.argument(outside, false);
            let Recording { captured, captured_at, .. } = &mut *self.lock();
            captured_at.insert(Arc::as_ptr(cell).addr(), captured.len());
            captured.push(Captured { cell: cell.clone(), now: before.clone(), before });
            captured.len() - 1
        });
        let now = &mut self.lock().captured[position].now;
        if let Some(new) = new {
            *now = new;
        }
        now.clone()
    }
}

impl Symbol {
    /// The value, which the graph then depends on.
    #[cold]
    pub(crate) fn look(&self) -> Scalar {
        if self.trace.level.is_live() {
            self.trace.lock().graph.guards.push((self.id, self.value));
        }
        self.value
    }
}

/// Whether an untracked operand could belong to a trace. It is a quick test for the common answer, no.
#[inline]
pub(crate) fn may_be_traced(tensor: &Tensor) -> bool {
    match tensor.node() {
        Some(node) => matches!(&node.content, Content::Data(storage) if !storage.is_host()),
        None => tensor.symbol().is_some(),
    }
}

/// The running trace that an untracked operand belongs to.
#[track_caller]
pub(crate) fn trace_of<'a>(operation: &str, tensor: &'a Tensor) -> Option<&'a Arc<Trace>> {
    if tensor.is_number() {
        return tensor.symbol().map(|symbol| &symbol.trace).filter(|trace| trace.level.is_live());
    }
    let Traced(trace, _) = tensor.raw().storage.as_foreign()?;
    trace.level.expect_live(operation);
    Some(trace)
}

/// Whether a tensor has no values to show.
pub(crate) fn is_absent(tensor: &Tensor) -> bool {
    !matches!(tensor.base().node(), Some(crate::tensor::Node { content: Content::Data(storage), .. }) if storage.as_foreign::<Traced>().is_none())
}
