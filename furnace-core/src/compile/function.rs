//! One compiled function: its programs by signature, and the passage of trees into and out of them.

use std::panic::Location;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::Objective;
use super::cache::{CacheStats, Lru};
use super::explain::Explanation;
use super::graph::Graph;
use super::passes::{self, recompute::Rule};
use super::replay::Program;
use super::signature::{LeafKind, Signature};
use super::trace::{Captured, Trace, trace_of};
use crate::dispatch::{Scope, independent_batches, innermost_level};
use crate::error::{OrRaise, fail};
use crate::lock;
use crate::transforms::{nan, replay::is_replaying, without_finished};
use crate::tree::buffer::Cell;
use crate::tree::visit::{exchange_leaves, write_buffers};
use crate::tree::{self, Point, Skeleton};
use crate::{Generator, Scalar, Tensor, Tree};

/// The most programs that one function keeps.
const CAPACITY: usize = 64;
/// Training and evaluation, each with a last short batch, and an optimizer's first step, stay below this.
const COMPILATIONS_BEFORE_WARNING: usize = 8;

type Closure<'f, S, I, O> = Box<dyn Fn(&mut S, &I) -> O + Send + Sync + 'f>;
/// Keyed by the order of compilation, because signatures can only be compared.
type Programs<S, I, O> = Lru<usize, Arc<Entry<S, I, O>>>;
/// A program, and its run-time numbers for the call at hand.
type Found<S, I, O> = (Arc<Entry<S, I, O>>, Vec<Scalar>);

pub(super) struct Function<'f, S, I, O> {
    f: Closure<'f, S, I, O>,
    location: &'static Location<'static>,
    objective: Objective,
    programs: Mutex<Programs<S, I, O>>,
    /// Held while tracing, so that threads that miss together compile once.
    compiling: Mutex<()>,
}

/// How the results of a program go back into trees. In order they are: the state's leaves, the output's, the generator's,
/// the input's `Buffer`s that were written, and the captured ones that were.
struct Interface<S, I, O> {
    signature: Signature<S, I>,
    /// The state afterwards, if the function changes more of it than its leaves.
    new_state: Option<Skeleton<S>>,
    state_frozen: Vec<bool>,
    /// The positions of the results that are gradients of unused parameters.
    unused: Vec<usize>,
    output: Skeleton<O>,
    /// For each leaf of the input, whether it is a `Buffer` that was written.
    written: Vec<bool>,
    /// Each captured `Buffer`, what it must hold, and whether it was written.
    captured: Vec<(Arc<Cell>, LeafKind, bool)>,
}

struct Entry<S, I, O> {
    interface: Interface<S, I, O>,
    program: Program,
}

/// The arguments of a call. The state's leaves are moved out, so that they can be overwritten, and go back on a drop.
struct Arguments<'a, S: Tree> {
    state: &'a mut S,
    leaves: Vec<Tensor>,
}

impl<'a, S: Tree> Arguments<'a, S> {
    fn take(state: &'a mut S, input: &impl Tree) -> Self {
        let mut leaves = Vec::with_capacity(16);
        exchange_leaves(state, &mut |leaf| leaves.push(std::mem::replace(leaf, Tensor::VACANT)));
        tree::flatten_into(input, &mut leaves);
        tree::flatten_into(&Generator::current(), &mut leaves);
        Arguments { state, leaves }
    }

    /// Whether the call is one that a program can serve: no running transformation has a part in it.
    #[track_caller]
    fn are_plain(&mut self) -> bool {
        for leaf in self.leaves.iter_mut().filter(|leaf| leaf.tracked().is_some()) {
            let frozen = leaf.is_frozen();
            *leaf = without_finished(leaf).clone();
            leaf.set_frozen(frozen);
        }
        let mut plain = true;
        for leaf in &self.leaves {
            plain &=
                leaf.tracked().is_none() && !(super::trace::may_be_traced(leaf) && trace_of("call", leaf).is_some());
        }
        plain
    }
}

impl<S: Tree> Drop for Arguments<'_, S> {
    fn drop(&mut self) {
        let mut leaves = self.leaves.drain(..);
        exchange_leaves(self.state, &mut |leaf| *leaf = leaves.next().expect("each leaf was taken"));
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
            programs: Mutex::new(Lru::new(CAPACITY)),
            compiling: Mutex::new(()),
        }
    }

    /// Programs that were compiled for another objective are forgotten.
    pub(super) fn with_objective(self, objective: Objective) -> Self {
        if objective == self.objective {
            return self;
        }
        Function { objective, programs: Mutex::new(Lru::new(CAPACITY)), ..self }
    }

    pub(super) fn stats(&self) -> CacheStats {
        lock(&self.programs).stats()
    }

    #[track_caller]
    pub(super) fn call(&self, state: &mut S, input: &impl Point<I>) -> O {
        // State inside a transformation may have `Buffer`s that pass their writes on, which a program would not do.
        let nested_state = size_of::<S>() > 0 && innermost_level().is_some();
        let _scope = Scope::enter("compile");
        let mut input = input.to_tree();
        let free = !nested_state
            && Trace::active().is_none()
            && independent_batches().is_empty()
            && !nan::is_on()
            && !is_replaying();
        if free {
            let mut arguments = Arguments::take(state, &input);
            if arguments.are_plain() {
                let (entry, symbols) = match self.find(&mut arguments, &input) {
                    Some(found) => found,
                    None => self.compile(&mut arguments, &input),
                };
                if !entry.interface.may_alias(&arguments.leaves) {
                    let results = entry.program.replay(&mut arguments.leaves, &symbols).or_raise();
                    return entry.interface.deliver(results, arguments, &mut input);
                }
            }
        }
        // Run eagerly, a failure half way would leave the state half changed.
        let mut guard = Rollback { before: Some(state.mirror()), state };
        let output = (self.f)(guard.state, &input);
        guard.before = None;
        output
    }

    /// The program for these arguments and its run-time numbers. Its captured values are appended to the arguments.
    fn find(&self, arguments: &mut Arguments<S>, input: &I) -> Option<Found<S, I, O>> {
        let (mut programs, count) = (lock(&self.programs), arguments.leaves.len());
        let (age, key, symbols) = programs.recent().enumerate().find_map(|(age, (&key, entry))| {
            let fits = entry.interface.signature.fits(arguments.state, input, &arguments.leaves[..count]);
            Some((age, key, fits.then(|| entry.symbols(&mut arguments.leaves, count))??))
        })?;
        if let Some((_, last)) = programs.recent().next().filter(|_| age > 0) {
            last.program.release_workspace();
        }
        Some((programs.get(&key)?, symbols))
    }

    #[track_caller]
    fn compile(&self, arguments: &mut Arguments<S>, input: &I) -> Found<S, I, O> {
        let _turn = lock(&self.compiling);
        if let Some(found) = self.find(arguments, input) {
            return found;
        }
        let (start, count) = (Instant::now(), arguments.leaves.len());
        let (interface, mut graph) = self.trace(arguments, input);
        passes::run(&mut graph, Rule::Shipped(self.objective), &mut |_, _| {}).or_raise();
        let entry = Arc::new(Entry { interface, program: Program::new(graph) });

        let mut programs = lock(&self.programs);
        let compiled = programs.stats().misses + 1;
        if let Some((_, last)) = programs.recent().next() {
            last.program.release_workspace();
            if compiled == COMPILATIONS_BEFORE_WARNING {
                let change = entry.interface.signature.change_from(&last.interface.signature);
                eprintln!(
                    "furnace: the function compiled at {} has been traced {compiled} times, last because {change}",
                    self.location
                );
            }
        }
        programs.insert(compiled, entry.clone(), start.elapsed());
        let Some(symbols) = entry.symbols(&mut arguments.leaves, count) else {
            fail!(
                Transform,
                "compile",
                "a captured `Buffer` holds a tracked tensor, or changed its shape during the call; detach its value"
            );
        };
        (entry, symbols)
    }

    #[track_caller]
    pub(super) fn explain(&self, state: &S, input: &impl Point<I>) -> Explanation {
        let (mut graph, _) = self.trace_apart(state, &input.to_tree());
        let mut explanation = Explanation::of(&graph);
        passes::run(&mut graph, Rule::Shipped(self.objective), &mut |name, graph| explanation.add_stage(name, graph))
            .or_raise();
        explanation.finish(&Program::new(graph))
    }

    /// Traces the function without touching the caller's trees, and gives the graph with its arguments.
    #[track_caller]
    pub(super) fn trace_apart(&self, state: &S, input: &I) -> (Graph, Vec<Tensor>) {
        let (mut state, input) = (state.detach(), input.detach());
        let arguments = Arguments::take(&mut state, &input);
        (self.trace(&arguments, &input).1, arguments.leaves.clone())
    }

    #[track_caller]
    fn trace(&self, arguments: &Arguments<S>, input: &I) -> (Interface<S, I, O>, Graph) {
        let (signature, scope) = (Signature::of(&*arguments.state, input, &arguments.leaves), Scope::enter("compile"));
        let (trace, state_len) = (Trace::new(scope.level()), signature.state.len());
        let _free_on_failure = crate::defer::Defer(|| drop(trace.finish()));
        let leaves: Vec<Tensor> = arguments
            .leaves
            .iter()
            .enumerate()
            .map(|(position, leaf)| trace.argument(leaf, position < state_len))
            .collect();
        let (input_leaves, generator_leaves) = leaves[state_len..].split_at(signature.input.len());
        let (mut results, mut written) = (Vec::new(), Vec::new());
        let (state, output) = trace.run(|| {
            let (mut state, input) = (signature.state.fill(&leaves), signature.input.fill(input_leaves));
            let mut generator = Skeleton::of(&Generator::new(0)).fill(generator_leaves);
            let before = tree::flatten(&input);
            let output = generator.scope(|| (self.f)(&mut state, &input));
            tree::flatten_into(&state, &mut results);
            tree::flatten_into(&output, &mut results);
            tree::flatten_into(&generator, &mut results);
            for (now, before) in tree::flatten(&input).into_iter().zip(&before) {
                written.push(!now.is_same(before));
                results.extend((!now.is_same(before)).then_some(now));
            }
            // The work that makes a sparse result dense belongs in the graph.
            for result in &results {
                without_finished(result).dense();
            }
            (Skeleton::unlinked(&state), Skeleton::unlinked(&output))
        });
        let state_frozen = results[..state.len()].iter().map(Tensor::is_frozen).collect();
        let unused = (0..results.len()).filter(|&position| results[position].is_unused()).collect();
        let mut captured = Vec::new();
        for Captured { cell, before, now } in trace.take_captured() {
            captured.push((cell, LeafKind::of(&before), !now.is_same(&before)));
            results.extend((!now.is_same(&before)).then_some(now));
        }
        let mut values = Vec::new();
        for result in results.iter().map(without_finished) {
            if let Some(tracked) = result.tracked() {
                let tracker = tracked.level.name();
                fail!(
                    Transform,
                    "compile",
                    "the function captures or returns a tensor that `{tracker}` tracks; pass it in as an argument, or detach it"
                );
            }
            values.push(trace.value_of("compile", result));
        }
        let new_state = (!state.tree().same_structure(signature.state.tree())).then_some(state);
        (
            Interface { signature, new_state, state_frozen, unused, output, written, captured },
            Graph { results: values, ..trace.finish() },
        )
    }
}

impl<S, I, O> Entry<S, I, O> {
    /// Appends the captured values to the first `count` leaves, and gives the run-time numbers, if the program suits them.
    fn symbols(&self, leaves: &mut Vec<Tensor>, count: usize) -> Option<Vec<Scalar>> {
        let captured = &self.interface.captured;
        leaves.extend(captured.iter().map(|(cell, ..)| without_finished(&cell.read_directly()).clone()));
        let fits = captured
            .iter()
            .zip(&leaves[count..])
            .all(|((_, kind, _), value)| kind.fits(value) && value.tracked().is_none());
        let symbols = fits.then(|| self.program.symbols(leaves)).flatten();
        leaves.truncate(if symbols.is_some() { usize::MAX } else { count });
        symbols
    }
}

impl<S: Tree, I: Tree, O: Tree> Interface<S, I, O> {
    /// Whether a captured `Buffer` may be one of the input's too. The program has them as two, which matters if one is written.
    fn may_alias(&self, leaves: &[Tensor]) -> bool {
        let (own, captured) = leaves.split_at(self.signature.leaves.len());
        let writes = || self.written.contains(&true) || self.captured.iter().any(|(.., written)| *written);
        captured.iter().any(|value| own[self.signature.state.len()..].iter().any(|leaf| leaf.is_same(value)))
            && writes()
    }

    fn deliver(&self, mut results: Vec<Tensor>, mut arguments: Arguments<S>, input: &mut I) -> O {
        for &position in &self.unused {
            results[position] = Tensor::unused(results[position].spec());
        }
        let mut rest = results.split_off(self.state_frozen.len()).into_iter();
        results.iter_mut().zip(&self.state_frozen).for_each(|(leaf, &frozen)| leaf.set_frozen(frozen));
        if let Some(skeleton) = &self.new_state {
            *arguments.state = skeleton.tree().mirror();
        }
        arguments.leaves = results;
        drop(arguments);
        let output = self.output.fill(&rest.as_slice()[..self.output.len()]);
        let mut rest = rest.by_ref().skip(self.output.len());
        let mut next = || rest.next().expect("the program gives every result");
        let mut generator = Generator::new(0);
        exchange_leaves(&mut generator, &mut |leaf| *leaf = next());
        generator.set_current();
        if self.written.contains(&true) {
            let mut written = self.written.iter();
            write_buffers(input, &mut |leaf| *leaf = if written.next() == Some(&true) { next() } else { leaf.clone() });
        }
        self.captured.iter().filter(|(.., written)| *written).for_each(|(cell, ..)| cell.write_directly(next()));
        output
    }
}
