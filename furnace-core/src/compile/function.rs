//! One compiled function: its programs by signature, and the choice of how to serve a call.

use std::collections::HashSet;
use std::panic::Location;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::cache::{Cache, CacheStats};
use super::call::Runner;
use super::constants::share_constants;
use super::executable::{Executable, Options};
use super::interface::{Interface, Traced};
use super::objective::Objective;
use super::signature::Signature;
use crate::dispatch::context::LAYER;
use crate::dispatch::{Scope, Tie, innermost_level, is_tracing, marker, nan, without_finished};
use crate::error::{OrRaise, fail};
use crate::program::Program;
use crate::tensor::quantized::Packings;
use crate::tree::ties::has_tied_variables;
use crate::tree::visit::exchange_leaves;
use crate::tree::{self, Point};
use crate::{Error, Tensor, Tree, lock, profile};

/// The most programs that one function keeps.
const CAPACITY: usize = 64;
/// Training and evaluation, each with a last short batch, and an optimizer's first step, stay below this.
const COMPILATIONS_BEFORE_WARNING: usize = 8;

type Closure<'f, S, I, O> = Box<dyn Fn(&mut S, &I) -> O + Send + Sync + 'f>;

pub(super) struct Function<'f, S, I, O> {
    f: Closure<'f, S, I, O>,
    location: &'static Location<'static>,
    pub(super) objective: Objective,
    /// Keyed by the order of compilation, because signatures can only be compared.
    entries: Mutex<Entries<S, I, O>>,
    /// The addresses of all the tensors that it has been seen to capture. It is held while tracing, so that threads that miss
    /// together compile once.
    ever_captured: Mutex<HashSet<usize>>,
}

type Entries<S, I, O> = Cache<usize, Arc<Entry<S, I, O>>>;

struct Entry<S, I, O> {
    signature: Signature<S, I>,
    /// A function that cannot be traced may still run eagerly inside a transformation.
    interface: Result<Interface<S, O>, Error>,
    /// Those for a call that updates the state in place.
    options: Arc<Options>,
    runner: Arc<Runner>,
}

/// The arguments of a call. The state's leaves are moved out, so that they can be overwritten, and go back on a drop.
struct Arguments<'a, S: Tree> {
    state: Option<&'a mut S>,
    /// The state's, the input's, and the marker.
    leaves: Vec<Tensor>,
    /// Whether a transformation tracks one of them, or may have made the state.
    is_transformed: bool,
    /// The quantised leaves, by position, once their blocks have taken their places.
    quantized: Vec<(usize, Tensor)>,
}

impl<'a, S: Tree> Arguments<'a, S> {
    #[track_caller]
    fn take(state: &'a mut S, input: &impl Tree, is_nested: bool) -> Self {
        let mut leaves = Vec::with_capacity(16);
        exchange_leaves(state, &mut |leaf| leaves.push(std::mem::replace(leaf, Tensor::VACANT)));
        let mut is_transformed = is_nested && !leaves.is_empty();
        tree::flatten_into(input, &mut leaves);
        leaves.push(marker());
        let mut arguments = Arguments { state: Some(state), leaves, is_transformed, quantized: Vec::new() };
        for leaf in arguments.leaves.iter_mut().filter(|leaf| !leaf.is_plain()) {
            let frozen = leaf.is_frozen();
            let value = without_finished(leaf);
            *leaf = if value.is_unused() || value.quantized().is_some() { value.clone() } else { value.to_dense() };
            leaf.set_frozen(frozen);
            is_transformed |= leaf.tracked().is_some();
            if let Some(staged) = leaf.base().stored_ref().staged() {
                staged.fail_outside("call");
            }
        }
        arguments.is_transformed = is_transformed;
        arguments
    }

    fn state(&self) -> &S {
        self.state.as_deref().expect("the state is given back last")
    }

    /// Replaces each quantised one of the first `count` leaves with its blocks, which is what a program takes.
    fn pass_blocks(&mut self, count: usize) {
        for (position, leaf) in self.leaves[..count].iter_mut().enumerate() {
            if leaf.quantized().is_some() {
                let blocks = leaf.stored();
                self.quantized.push((position, std::mem::replace(leaf, blocks)));
            }
        }
    }

    /// Gives the state its leaves back.
    fn give_back(&mut self) -> Option<&'a mut S> {
        let state = self.state.take()?;
        for (position, leaf) in self.quantized.drain(..) {
            self.leaves[position] = leaf;
        }
        let mut leaves = self.leaves.drain(..);
        exchange_leaves(state, &mut |leaf| *leaf = leaves.next().expect("each leaf was taken"));
        Some(state)
    }
}

impl<S: Tree> Drop for Arguments<'_, S> {
    fn drop(&mut self) {
        self.give_back();
    }
}

/// Puts a state back as it was, unless `before` has been taken.
struct Rollback<'a, S> {
    state: &'a mut S,
    before: Option<S>,
}

impl<S> Drop for Rollback<'_, S> {
    fn drop(&mut self) {
        if let Some(before) = self.before.take() {
            *self.state = before;
        }
    }
}

impl<'f, S: Tree, I: Tree, O: Tree> Function<'f, S, I, O> {
    #[track_caller]
    pub(super) fn new(f: impl Fn(&mut S, &I) -> O + Send + Sync + 'f) -> Self {
        Function {
            f: Box::new(f),
            location: Location::caller(),
            objective: Objective::default(),
            entries: Mutex::new(Cache::new(CAPACITY)),
            ever_captured: Mutex::default(),
        }
    }

    /// Programs that were compiled for another objective are forgotten.
    pub(super) fn with_objective(self, objective: Objective) -> Self {
        if objective == self.objective {
            return self;
        }
        Function { objective, entries: Mutex::new(Cache::new(CAPACITY)), ..self }
    }

    pub(super) fn stats(&self) -> CacheStats {
        lock(&self.entries).stats()
    }

    #[track_caller]
    pub(super) fn call(&self, state: &mut S, input: &impl Point<I>) -> O {
        let is_nested = size_of::<S>() > 0 && innermost_level().is_some();
        let _scope = Scope::enter("compile");
        let mut input = input.to_tree();
        // Inside a trace, running the closure makes it part of that program.
        if !is_tracing() {
            match self.call_program(state, &mut input, is_nested) {
                Ok(output) => return output,
                Err(reason) => {
                    lock(&self.entries).stats.eager_calls += 1;
                    profile::remark("compile", || {
                        format!("the function compiled at {} ran eagerly: {reason}", self.location)
                    });
                }
            }
        }
        // A failure half way would leave the state half changed.
        let mut guard = Rollback { before: Some(state.mirror()), state };
        let output = (self.f)(guard.state, &input);
        guard.before = None;
        output
    }

    /// Serves a call with a program, or says why none can.
    #[track_caller]
    fn call_program(&self, state: &mut S, input: &mut I, is_nested: bool) -> Result<O, String> {
        if nan::is_on() {
            return Err("NaN detection is on".to_owned());
        }
        let mut arguments = Arguments::take(state, input, is_nested);
        let entry = match self.find(&mut arguments, input) {
            Some(entry) => entry,
            None => self.compile(&mut arguments, input),
        };
        let interface = entry.interface.as_ref().map_err(|error| format!("it cannot be traced ({error})"))?;
        let (leaves, cell_values) = arguments.leaves.split_at(entry.signature.leaves.len());
        if interface.traced.may_alias(&leaves[entry.signature.state.len()..], cell_values) {
            return Err("it captures a `Buffer` that may be in its input too".to_owned());
        }
        if interface.traced.uses_variables && leaves.iter().any(Tensor::has_outermost) {
            return Err("it updates or makes `requires_grad` variables; use `grad` inside it instead".to_owned());
        }
        if leaves.iter().any(|leaf| Tie::of(leaf).is_some())
            || (arguments.is_transformed && interface.traced.takes_gradients && has_tied_variables(leaves))
        {
            return Err("it takes or makes the gradients of tied `requires_grad` variables".to_owned());
        }
        if is_nested && interface.new_state.is_some() && has_buffers(arguments.state()) {
            return Err("it changes the structure of a state that has `Buffer`s, inside a transformation".to_owned());
        }

        let program = &interface.traced.program;
        let is_transformed = arguments.is_transformed || cell_values.iter().any(|value| value.tracked().is_some());
        arguments.pass_blocks(entry.signature.leaves.len());
        if is_transformed {
            let mut results = entry.runner.call(program, &arguments.leaves);
            let state = arguments.give_back().expect("the state was taken");
            interface.update_state(state, interface.split_state(&mut results), true);
            return Ok(interface.deliver(results, input));
        }
        let executable = Executable::for_inputs(program, &arguments.leaves, &entry.options);
        let mut results = entry.runner.run(executable, &mut arguments.leaves).or_raise();
        let state = arguments.state.take().expect("the state was taken");
        interface.update_state(state, interface.split_state(&mut results), false);
        Ok(interface.deliver(results, input))
    }

    /// The entry for these arguments. The values of the cells that it reads are appended to them.
    fn find(&self, arguments: &mut Arguments<S>, input: &I) -> Option<Arc<Entry<S, I, O>>> {
        let mut entries = lock(&self.entries);
        let (age, (&key, entry)) =
            entries.entries.iter().enumerate().find(|(_, (_, entry))| entry.serves(arguments, input))?;
        if entry.traced().is_some_and(|traced| traced.captured.iter().any(|watched| watched.is_replaced())) {
            arguments.leaves.truncate(entry.signature.leaves.len());
            entries.entries.clear();
            return None;
        }
        if age > 0 {
            entries.entries.peek_mru().expect("there are entries").1.runner.release();
        }
        entries.get(&key)
    }

    #[track_caller]
    fn compile(&self, arguments: &mut Arguments<S>, input: &I) -> Arc<Entry<S, I, O>> {
        let mut ever_captured = lock(&self.ever_captured);
        if let Some(entry) = self.find(arguments, input) {
            return entry;
        }
        let start = Instant::now();
        let signature = Signature::of(arguments.state(), input, &arguments.leaves);
        let trace = || Interface::trace(&*self.f, &signature, &arguments.leaves, arguments.is_transformed);
        let mut interface = if may_run_eagerly(arguments) { crate::catch(trace) } else { Ok(trace()) };
        let options = Arc::new(self.options(&signature));
        if let Ok(Interface { traced, .. }) = &mut interface {
            self.forget_replaced(&signature, traced, &mut ever_captured);
            traced.program = share_constants(traced.program.clone(), &self.programs());
            if !traced.complete(&mut arguments.leaves) {
                fail!(
                    Transform,
                    "compile",
                    "another thread changed a captured `Buffer` or generator while the function was traced"
                );
            }
            if !arguments.is_transformed {
                let mut leaves = arguments.leaves.clone();
                Packings::strip(&mut leaves[..signature.leaves.len()]);
                Executable::for_inputs(&traced.program, &leaves, &options);
            }
        }
        let entry = Arc::new(Entry { signature, interface, options, runner: Runner::new(self.objective) });
        self.insert(entry.clone(), start);
        entry
    }

    pub(super) fn options(&self, signature: &Signature<S, I>) -> Options {
        let spare: Vec<usize> = (0..signature.state.len()).collect();
        Options { is_state: !spare.is_empty(), spare, ..Options::keeping_inputs(self.objective) }
    }

    fn programs(&self) -> Vec<Arc<Program>> {
        lock(&self.entries).entries.iter().filter_map(|(_, entry)| Some(entry.traced()?.program.clone())).collect()
    }

    /// Forgets each program that has captured a tensor in whose place the new trace has one that was never seen before. The user
    /// has then most likely replaced it, and keeps the old one elsewhere.
    fn forget_replaced(&self, signature: &Signature<S, I>, new: &Traced, ever_captured: &mut HashSet<usize>) {
        let unseen: Vec<_> = new.captured.iter().filter(|watched| ever_captured.insert(watched.address())).collect();
        let current: HashSet<usize> = new.captured.iter().map(|watched| watched.address()).collect();
        let is_stale = |entry: &Entry<S, I, O>| {
            let mut missing = entry
                .traced()
                .into_iter()
                .flat_map(|old| &old.captured)
                .filter(|old| !current.contains(&old.address()));
            entry.signature.same_trees(signature) && missing.any(|old| unseen.iter().any(|unseen| unseen.is_like(old)))
        };
        let entries = &mut lock(&self.entries).entries;
        let stale: Vec<usize> = entries.iter().filter(|(_, entry)| is_stale(entry)).map(|(&key, _)| key).collect();
        for key in stale {
            entries.pop(&key);
        }
        if entries.is_empty() {
            *ever_captured = current;
        }
    }

    fn insert(&self, entry: Arc<Entry<S, I, O>>, start: Instant) {
        let mut entries = lock(&self.entries);
        let count = entries.stats.misses + 1;
        let last = entries.entries.peek_mru().map(|(_, last)| last);
        if let Some(last) = last {
            last.runner.release();
        }
        if count == COMPILATIONS_BEFORE_WARNING {
            let change = last.map_or("a tensor that it captures was replaced".to_owned(), |last| {
                entry.signature.change_from(&last.signature)
            });
            eprintln!(
                "furnace: the function compiled at {} has been traced {count} times, last because {change}",
                self.location
            );
        }
        entries.insert(count, entry, start.elapsed());
    }

    /// Traces the function without touching the caller's trees. It gives the program, arguments for it, and how to compile it.
    #[track_caller]
    pub(super) fn trace_apart(&self, state: &S, input: &I) -> (Arc<Program>, Vec<Tensor>, Options) {
        let mut leaves = tree::flatten(state);
        tree::flatten_into(input, &mut leaves);
        leaves.push(marker());
        let signature = Signature::of(state, input, &leaves);
        let traced = Interface::trace(&*self.f, &signature, &leaves, false).traced;
        Packings::strip(&mut leaves);
        traced.complete(&mut leaves);
        (traced.program, leaves, self.options(&signature))
    }
}

/// Whether the closure is run where it cannot be traced. Inside a transformation it can do more than a program can, such as
/// reading a value or capturing a tracked tensor.
fn may_run_eagerly<S: Tree>(arguments: &Arguments<S>) -> bool {
    arguments.is_transformed || LAYER.with(|layer| layer.is_some())
}

fn has_buffers(tree: &impl Tree) -> bool {
    let mut found = false;
    tree::inspect_unnamed(tree, &mut |leaf, _| found |= leaf.is_buffer());
    found
}

impl<S: Tree, I: Tree, O: Tree> Entry<S, I, O> {
    fn traced(&self) -> Option<&Traced> {
        self.interface.as_ref().ok().map(|interface| &interface.traced)
    }

    /// Whether it is the one for these arguments. If so, the values of the cells that it reads are appended to them.
    fn serves(&self, arguments: &mut Arguments<S>, input: &I) -> bool {
        self.signature.fits(arguments.state(), input, &arguments.leaves)
            && match self.traced() {
                Some(traced) => {
                    !(traced.lacks_rules && arguments.is_transformed) && traced.complete(&mut arguments.leaves)
                }
                None => may_run_eagerly(arguments),
            }
    }
}
