//! Recording a function instead of running it.
//!
//! The function gets inputs that have a type but no values. While it runs, `apply` hands each primitive to the trace, which adds
//! an equation and makes up outputs from the primitive's shape rule.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use smallvec::SmallVec;

use super::flow::{Flow, Parts};
use super::widenings::Widenings;
use super::{Atom, Equation, Program};
use crate::dispatch::context::{ORIGIN, SETTINGS, Settings, TRACER};
use crate::dispatch::{
    Arg, Args, Content, Effects, Level, Origin, Outputs, Plan, Primitive, Scope, Staged, Tracer, Type, ValueId,
    observe, only, untraced, without_finished,
};
use crate::error::fail;
use crate::primitives::view::Restride;
use crate::{Scalar, Tensor};

/// Lowering computes a constant at once only up to this many elements. Its graph may be cached for long.
const LARGEST_LOWERED_CONSTANT: usize = 4096;

/// What a trace is for, which decides what becomes of the tensors that come from outside it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A function for `compile`. Outside tensors are constants, and work on constants alone is done at once.
    Function { keeps_rules: bool },
    /// The body of a loop, or a branch. Outside tensors are captured as further inputs. All work is recorded, even on those
    /// alone, because it may only run if the body does.
    Body,
    /// A function with a rule of its own, or that rule, within another trace. It captures, but treats constants and
    /// transformations as that trace does.
    Part { is_rule: bool },
    /// The evaluation of another program under a transformation. Its only outside tensors are that program's constants.
    Derivation,
    /// As a derivation, but each primitive that has no kernel is replaced with its expansion.
    Lowering,
}

pub(crate) struct Trace {
    level: Level,
    purpose: Purpose,
    outer: Option<Rc<Trace>>,
    recording: RefCell<Recording>,
    uses_variables: Cell<bool>,
    takes_gradients: Cell<bool>,
    has_skipped_rules: Cell<bool>,
}

#[derive(Default)]
struct Recording {
    types: Vec<Type>,
    equations: Vec<Arc<Equation>>,
    /// The outside tensors that have become inputs, in order.
    captures: Vec<Tensor>,
    /// What stands for an outside tensor, by its address. Whoever adds an entry keeps that tensor alive.
    stand_ins: HashMap<usize, Tensor>,
    /// The numbers that have an example.
    symbols: Vec<Tensor>,
    /// The constants that the function has used but not computed, by address.
    sources: HashMap<usize, Tensor>,
    /// The addresses of those that it has computed.
    computed: HashSet<usize>,
    widenings: Widenings,
}

impl Trace {
    /// Runs `f` while a new trace records. `name` is the function that the user called.
    pub(crate) fn record<R>(name: &'static str, purpose: Purpose, f: impl FnOnce(&Rc<Trace>) -> R) -> (Rc<Trace>, R) {
        let scope = Scope::enter(name);
        let is_users = !matches!(purpose, Purpose::Derivation | Purpose::Lowering);
        let outer = TRACER.get().and_then(|outer| (outer as Rc<dyn std::any::Any>).downcast().ok());
        let trace = Rc::new(Trace {
            level: scope.level().clone(),
            purpose,
            outer: outer.filter(|_| matches!(purpose, Purpose::Body | Purpose::Part { .. })),
            recording: RefCell::default(),
            uses_variables: Cell::new(false),
            takes_gradients: Cell::new(false),
            has_skipped_rules: Cell::new(false),
        });
        let _observe = observe();
        let _settings = if is_users { SETTINGS.get() } else { Settings::NONE }.enter();
        // A loop that a rule makes belongs to the line that the rule works for.
        let _origin = (purpose != Purpose::Body).then(|| ORIGIN.set(None));
        let _tracer = TRACER.set(Some(trace.clone()));
        let result = f(&trace);
        (trace, result)
    }

    /// Traces a function that captures nothing but constants. Its inputs are those that it asks the trace for, in that order.
    pub(crate) fn derive(f: impl FnOnce(&mut Inputs) -> Vec<Tensor>) -> Arc<Program> {
        Trace::closed(Purpose::Derivation, f)
    }

    pub(crate) fn closed(purpose: Purpose, f: impl FnOnce(&mut Inputs) -> Vec<Tensor>) -> Arc<Program> {
        let (trace, (inputs, outputs)) = Trace::record("compile", purpose, |trace| {
            let mut inputs = Inputs { trace, list: Vec::new() };
            let outputs = dense_results(f(&mut inputs));
            (inputs.list, outputs)
        });
        trace.finish(&inputs, &outputs)
    }

    /// Makes a value that can be an input of the program.
    pub(crate) fn input(&self, kind: Type) -> Tensor {
        self.new_value(kind, None, None)
    }

    /// An input that stands for `value` in this call. If that is a number, the traced code may look at it.
    pub(crate) fn input_like(&self, value: &Tensor) -> Tensor {
        self.new_value(Type::of(value).packed(), value.example(), None)
    }

    fn new_value(&self, kind: Type, example: Option<Scalar>, view_of: Option<ValueId>) -> Tensor {
        let recording = &mut *self.recording.borrow_mut();
        let (level, id) = (self.level.clone(), ValueId(recording.types.len() as u32));
        let value = match &kind {
            Type::Tensor(spec) => {
                Tensor::from_parts(spec.clone(), Content::Staged(Staged { level, id, buffer: view_of.unwrap_or(id) }))
            }
            Type::Number(number) => Tensor::symbolic(level, id, *number, example),
            Type::Vacant => Tensor::VACANT,
        };
        if example.is_some() {
            recording.symbols.push(value.clone());
        }
        recording.types.push(kind);
        value
    }

    /// Whether this is an untracked value of this trace.
    pub(crate) fn owns(&self, value: &Tensor) -> bool {
        value.place_in_trace().is_some_and(|(level, _)| *level == self.level)
    }

    /// The value as this trace refers to it: one of its own, or a constant.
    #[track_caller]
    pub(crate) fn localize(&self, operation: &str, value: &Tensor) -> Tensor {
        if self.owns(value) || value.address() == 0 {
            return value.clone();
        }
        if let Some(stand_in) = self.recording.borrow().stand_ins.get(&value.address()) {
            return stand_in.clone();
        }
        if matches!(self.purpose, Purpose::Body | Purpose::Part { .. }) {
            let stand_in = self.input(Type::of(value));
            let recording = &mut *self.recording.borrow_mut();
            recording.captures.push(value.clone());
            recording.stand_ins.insert(value.address(), stand_in.clone());
            return stand_in;
        }
        if let Some(staged) = value.staged() {
            staged.fail_outside(operation);
        }
        self.note_read(value);
        if let Some(number) = value.as_number() {
            return Tensor::number(number);
        }
        let widening = self.recording.borrow().widenings.find(value);
        if let Some((primitive, source)) = widening {
            let copy = only(self.add_equation(&*primitive, &mut [Arg::Kept(&source)]));
            return only(self.add_equation(&Restride(value.layout().clone()), &mut [Arg::Kept(&copy)]));
        }
        // The program gets a handle of its own, so that it can be seen when the user lets go of theirs.
        let handle = value.with_layout(value.layout().clone());
        self.recording.borrow_mut().computed.insert(handle.address());
        handle
    }

    /// [`localize`](Self::localize) for a result of the traced function.
    #[track_caller]
    pub(crate) fn localize_result(&self, result: &Tensor) -> Tensor {
        let (name, result) = (self.level.name(), without_finished(result));
        if let Some(tracked) = result.tracked()
            && !self.is_inside(&tracked.level, &[Arg::Kept(result)])
        {
            let tracker = tracked.level.name();
            fail!(
                Transform,
                name,
                "the function captures or returns a tensor that `{tracker}` tracks; pass it in as an argument, or detach it"
            );
        }
        self.localize(name, result)
    }

    /// The outside tensors that have become inputs so far.
    pub(crate) fn captures(&self) -> Vec<Tensor> {
        self.recording.borrow().captures.clone()
    }

    /// The numbers whose examples the traced code has looked at.
    pub(crate) fn read_symbols(&self) -> Vec<Tensor> {
        let was_read = |value: &&Tensor| value.symbol().is_some_and(|symbol| symbol.was_read());
        self.recording.borrow().symbols.iter().filter(was_read).cloned().collect()
    }

    /// Takes the constants that a function has used but not computed.
    pub(crate) fn take_sources(&self) -> Vec<Tensor> {
        mem::take(&mut self.recording.borrow_mut().sources).into_values().collect()
    }

    pub(crate) fn uses_variables(&self) -> bool {
        self.uses_variables.get()
    }

    pub(crate) fn takes_gradients(&self) -> bool {
        self.takes_gradients.get()
    }

    pub(crate) fn has_skipped_rules(&self) -> bool {
        self.has_skipped_rules.get()
    }

    /// Makes the program. Each input is one that the trace has made, or an outside tensor that it captures.
    #[track_caller]
    pub(crate) fn finish(&self, inputs: &[Tensor], outputs: &[Tensor]) -> Arc<Program> {
        let outputs = outputs.iter().map(|output| atom(self.localize_result(output))).collect();
        let mut ids = Vec::with_capacity(inputs.len());
        for input in inputs {
            let id = atom(self.localize(self.level.name(), input)).id();
            // Nothing reads a vacant input, but it keeps its place.
            ids.push(id.unwrap_or_else(|| {
                let types = &mut self.recording.borrow_mut().types;
                types.push(Type::Vacant);
                ValueId(types.len() as u32 - 1)
            }));
        }
        let recording = &mut *self.recording.borrow_mut();
        Program::new(Arc::new(mem::take(&mut recording.types)), ids, mem::take(&mut recording.equations), outputs)
    }

    /// The trace of the function that is being compiled, if this is that or a part of it.
    fn function(&self) -> Option<&Trace> {
        match self.purpose {
            Purpose::Function { .. } => Some(self),
            Purpose::Part { .. } => self.outer.as_ref()?.function(),
            Purpose::Body | Purpose::Derivation | Purpose::Lowering => None,
        }
    }

    /// Computes a primitive at once, if all its inputs are constants and this trace does so.
    #[track_caller]
    fn fold(&self, primitive: &dyn Primitive, inputs: &mut [Arg]) -> Option<Outputs> {
        let function = self.function();
        let is_constant = |input: &Arg| input.is_plain() && input.symbol().is_none();
        if (function.is_none() && self.purpose != Purpose::Lowering) || !inputs.iter().all(is_constant) {
            return None;
        }
        let folds = match primitive.plan(inputs) {
            Plan::Inline => false,
            Plan::Host(host) => function.is_some() && host.effects != Effects::External,
            Plan::Kernel(launch) if function.is_none() => {
                !launch.op.can_fail() && launch.outputs[0].layout.numel() <= LARGEST_LOWERED_CONSTANT
            }
            Plan::Expansion => function.is_some() && primitive.effects() != Effects::External,
            Plan::Kernel(_) | Plan::View(_) | Plan::Number { .. } => true,
        };
        if !folds {
            return None;
        }
        inputs.iter().for_each(|input| self.note_read(input));
        let outputs = untraced(|| primitive.evaluate(inputs));
        if let Some(function) = function {
            let recording = &mut *function.recording.borrow_mut();
            recording.computed.extend(outputs.iter().map(Tensor::address));
            if outputs.first().is_some_and(|output| output.numel() > LARGEST_LOWERED_CONSTANT) {
                recording.widenings.note(primitive, inputs, &outputs);
            }
        }
        Some(outputs)
    }

    /// Records a primitive, and gives the values that stand for its outputs.
    #[track_caller]
    fn add_equation(&self, primitive: &dyn Primitive, inputs: &mut [Arg]) -> Outputs {
        let origin = ORIGIN.get().unwrap_or(Origin::here(primitive.name()));
        let mut operands = SmallVec::<[Tensor; 4]>::new();
        for input in inputs.iter() {
            operands.push(self.localize(origin.operation, input));
        }
        let plan = primitive.plan(&operands.iter().map(Arg::Kept).collect::<Args>());
        let (mut example, mut view_of) = (None, None);
        let (types, effects) = match &plan {
            Plan::Inline => return primitive.expand(inputs),
            Plan::Expansion if self.purpose == Purpose::Lowering => return primitive.expand(inputs),
            Plan::Expansion => self.try_out(primitive, &operands),
            Plan::Kernel(launch) => {
                let effects = if launch.op.can_fail() { Effects::MayFail } else { Effects::None };
                (launch.outputs.iter().cloned().map(Type::Tensor).collect(), effects)
            }
            Plan::View(layout) => {
                view_of = operands[0].staged().map(|staged| staged.buffer);
                (SmallVec::from_buf([Type::Tensor(operands[0].spec().with_layout(layout.clone()))]), Effects::None)
            }
            Plan::Number { kind, example: known } => {
                example = *known;
                (SmallVec::from_buf([Type::Number(*kind)]), Effects::None)
            }
            Plan::Host(host) => (host.outputs.iter().cloned().collect(), host.effects),
        };
        let first = self.recording.borrow().types.len() as u32;
        let outputs: Outputs = types.into_iter().map(|kind| self.new_value(kind, example, view_of)).collect();
        self.recording.borrow_mut().equations.push(Arc::new(Equation {
            primitive: primitive.boxed(),
            inputs: operands.into_iter().map(atom).collect(),
            outputs: (first..first + outputs.len() as u32).map(ValueId).collect(),
            plan,
            effects,
            origin,
        }));
        outputs
    }

    /// The types and effects of a primitive that only its expansion can tell. The expansion's own equations are dropped.
    #[track_caller]
    fn try_out(&self, primitive: &dyn Primitive, operands: &[Tensor]) -> (SmallVec<[Type; 1]>, Effects) {
        let start = self.recording.borrow().equations.len();
        let outputs = primitive.expand(&mut operands.iter().map(Arg::Kept).collect::<Args>());
        let equations = self.recording.borrow_mut().equations.split_off(start);
        let effects = equations.iter().map(|equation| equation.effects).max().unwrap_or(Effects::None);
        (outputs.iter().map(Type::of).collect(), effects)
    }
}

/// A program's values are dense, and the work that makes a sparse result so belongs in it.
pub(super) fn dense_results(results: Vec<Tensor>) -> Vec<Tensor> {
    results.iter().map(|result| without_finished(result).to_dense()).collect()
}

fn atom(local: Tensor) -> Atom {
    match local.place_in_trace() {
        Some((_, id)) => Atom::Value(id),
        None => Atom::Constant(local),
    }
}

impl Tracer for Trace {
    fn is_inside(&self, level: &Level, inputs: &[Arg]) -> bool {
        // `requires_grad` has one level for all time, so a variable that the traced code makes is told by its value.
        let has_own_variable = || inputs.iter().any(|input| input.tracked().is_some() && self.owns(input.base()));
        match self.purpose {
            Purpose::Body => level.id() < self.level.id() && !(level.is_outermost() && has_own_variable()),
            Purpose::Part { .. } => {
                self.outer.as_ref().is_some_and(|outer| outer.is_inside(level, inputs)) && !has_own_variable()
            }
            Purpose::Function { .. } | Purpose::Derivation | Purpose::Lowering => false,
        }
    }

    fn stage(&self, primitive: &dyn Primitive, inputs: &mut [Arg]) -> Outputs {
        if let Some(outputs) = self.fold(primitive, inputs) {
            return outputs;
        }
        // Arithmetic on an outer trace's numbers stays there, where their examples can be looked at.
        if let Some(outer) = &self.outer
            && inputs.iter().all(|input| input.is_number() && !self.owns(input))
            && matches!(primitive.plan(inputs), Plan::Number { .. })
        {
            return outer.stage(primitive, inputs);
        }
        self.add_equation(primitive, inputs)
    }

    fn note_read(&self, tensor: &Tensor) {
        if let Some(outer) = &self.outer {
            return outer.note_read(tensor);
        }
        let recording = &mut *self.recording.borrow_mut();
        if self.function().is_some() && !tensor.is_number() && !recording.computed.contains(&tensor.address()) {
            recording.sources.entry(tensor.address()).or_insert_with(|| tensor.clone());
        }
    }

    fn note_use_of_variables(&self) {
        self.uses_variables.set(true);
        if let Some(outer) = &self.outer {
            outer.note_use_of_variables();
        }
    }

    fn note_gradient(&self) {
        self.takes_gradients.set(true);
        if let Some(outer) = &self.outer {
            outer.note_gradient();
        }
    }

    fn keeps_rules(&self) -> bool {
        match self.purpose {
            Purpose::Function { keeps_rules } => {
                self.has_skipped_rules.set(!keeps_rules);
                keeps_rules
            }
            Purpose::Body => true,
            // A rule often calls its own function, whose rule would be traced in turn, without end.
            Purpose::Part { is_rule } => !is_rule && self.outer.as_ref().is_some_and(|outer| outer.keeps_rules()),
            Purpose::Derivation | Purpose::Lowering => false,
        }
    }
}

/// The inputs of a program that is being derived.
pub(crate) struct Inputs<'a> {
    trace: &'a Trace,
    list: Vec<Tensor>,
}

impl Inputs<'_> {
    /// Adds inputs of these types.
    pub(crate) fn add(&mut self, types: impl IntoIterator<Item = Type>) -> Vec<Tensor> {
        let added: Vec<Tensor> = types.into_iter().map(|kind| self.trace.input(kind)).collect();
        self.list.extend(added.iter().cloned());
        added
    }

    pub(crate) fn add_one(&mut self, kind: Type) -> Tensor {
        self.add([kind]).remove(0)
    }

    /// Adds the inputs that stand for a cotangent of this type.
    pub(crate) fn add_cotangent(&mut self, flow: Flow, kind: &Type) -> Option<Parts> {
        flow.unpack(&mut self.add(flow.types(kind)).into_iter())
    }

    /// From now on, `stand_in` is used in the place of `value`, which belongs to a trace that has ended.
    pub(crate) fn substitute(&self, value: &Tensor, stand_in: &Tensor) {
        let stand_in = self.trace.localize("compile", stand_in);
        self.trace.recording.borrow_mut().stand_ins.insert(value.address(), stand_in);
    }
}
