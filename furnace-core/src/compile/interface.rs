//! Tracing a function on trees, and putting a program's results back into trees.
//!
//! The program's inputs are the state's leaves, the input's, the marker of `vmap`, and then the cells from outside that the
//! function touches. Its outputs are the state's leaves, the output's, the input's `Buffer`s that were written, and then the
//! outside cells that were.

use std::sync::Arc;

use super::constants::Watched;
use super::signature::{LeafKind, Signature};
use crate::dispatch::Spec;
use crate::dispatch::cell::Cell;
use crate::program::body::Body;
use crate::program::{Program, Purpose};
use crate::random::default_cells;
use crate::tensor::quantized::Packings;
use crate::tree::buffer::write_cell;
use crate::tree::visit::{exchange_leaves, write_buffers};
use crate::tree::{self, Skeleton};
use crate::{Scalar, Tensor, Tree};

/// A traced function, apart from the types of its trees.
pub(super) struct Traced {
    pub(super) program: Arc<Program>,
    cells: Vec<LiftedCell>,
    /// From the program's inputs to the numbers that the function has looked at, with the values that it saw.
    guards: Option<(Arc<Program>, Vec<Scalar>)>,
    pub(super) captured: Vec<Arc<Watched>>,
    /// Whether it has asked about `requires_grad` variables, which the program cannot hold.
    pub(super) uses_variables: bool,
    /// Whether it computes a gradient, which the program cannot mark as that of tied variables.
    pub(super) takes_gradients: bool,
    /// Whether it has a custom derivative whose rule was not traced.
    pub(super) lacks_rules: bool,
    /// For each leaf of the input, whether it is a `Buffer` that was written.
    written_inputs: Vec<bool>,
}

struct LiftedCell {
    place: CellPlace,
    kind: LeafKind,
    is_written: bool,
}

enum CellPlace {
    Captured(Arc<Cell>),
    /// A cell of whichever generator is the calling thread's default.
    DefaultGenerator(usize),
}

impl CellPlace {
    fn cell(&self) -> Arc<Cell> {
        match self {
            CellPlace::Captured(cell) => cell.clone(),
            CellPlace::DefaultGenerator(field) => default_cells()[*field].clone(),
        }
    }
}

pub(super) struct Interface<S, O> {
    pub(super) traced: Traced,
    /// The state afterwards, if the function changes more of it than its leaves.
    pub(super) new_state: Option<Skeleton<S>>,
    state_frozen: Vec<bool>,
    /// The results that are gradients of unused parameters, by position. The program leaves their places vacant.
    unused: Vec<(usize, Spec)>,
    /// The results that are quantised. The program gives their blocks.
    quantized: Packings,
    output: Skeleton<O>,
}

impl<S: Tree, O: Tree> Interface<S, O> {
    /// Traces `f`. The `leaves` are those of the signature, and only their types matter.
    #[track_caller]
    pub(super) fn trace<I: Tree>(
        f: &dyn Fn(&mut S, &I) -> O,
        signature: &Signature<S, I>,
        leaves: &[Tensor],
        keeps_rules: bool,
    ) -> Self {
        let (mut trees, mut unused) = (None, Vec::new());
        let (mut stored, mut quantized) = (leaves.to_vec(), Packings::default());
        let packings = Packings::strip(&mut stored);
        let traced = Traced::new(&stored, keeps_rules, &mut |stand_ins| {
            let seen =
                |(leaf, stand_in): (&Tensor, &Tensor)| if leaf.is_unused() { leaf } else { stand_in }.unchanged();
            let leaves: Vec<Tensor> = leaves.iter().zip(&packings.restored(stand_ins)).map(seen).collect();
            let mut state = signature.state.fill(&leaves);
            let input = signature.input.fill(&leaves[signature.state.len()..]);
            let before = tree::flatten(&input);
            let output = f(&mut state, &input);

            let mut results = tree::flatten(&state);
            let state_frozen: Vec<bool> = results.iter().map(Tensor::is_frozen).collect();
            tree::flatten_into(&output, &mut results);
            for (position, result) in results.iter_mut().enumerate().filter(|(_, result)| result.is_unused()) {
                unused.push((position, std::mem::replace(result, Tensor::VACANT).spec().clone()));
            }
            quantized = Packings::strip(&mut results);
            trees = Some((Skeleton::unlinked(&state), state_frozen, Skeleton::unlinked(&output)));
            (results, changed_leaves(&before, tree::flatten(&input)))
        });
        let (state, state_frozen, output) = trees.expect("the function has run");
        let new_state = (!state.tree().same_structure(signature.state.tree())).then_some(state);
        Interface { traced, new_state, state_frozen, unused, quantized, output }
    }

    /// Takes the state's leaves from the front of the results.
    pub(super) fn split_state(&self, results: &mut Vec<Tensor>) -> Vec<Tensor> {
        for (position, spec) in &self.unused {
            results[*position] = Tensor::unused(spec);
        }
        self.quantized.restore(results);
        let rest = results.split_off(self.state_frozen.len());
        let mut leaves = std::mem::replace(results, rest);
        for (leaf, &frozen) in leaves.iter_mut().zip(&self.state_frozen) {
            leaf.set_frozen(frozen);
        }
        leaves
    }

    /// Gives the state its new leaves. With `pass_on`, new values of its `Buffer`s also reach those that they mirror.
    pub(super) fn update_state(&self, state: &mut S, leaves: Vec<Tensor>, pass_on: bool) {
        let mut leaves = leaves.into_iter();
        let replace = &mut |leaf: &mut Tensor| *leaf = leaves.next().expect("the program gives every leaf");
        match &self.new_state {
            Some(skeleton) => {
                *state = skeleton.tree().mirror();
                exchange_leaves(state, replace);
            }
            None if pass_on => write_buffers(state, replace),
            None => exchange_leaves(state, replace),
        }
    }

    /// Makes the output from the results after the state's, and writes the `Buffer`s and generators.
    #[track_caller]
    pub(super) fn deliver(&self, results: Vec<Tensor>, input: &mut impl Tree) -> O {
        let output = self.output.fill(&results);
        let mut written = results.into_iter().skip(self.output.len());
        write_changed_leaves(input, &self.traced.written_inputs, &mut written);
        for (lifted, value) in self.traced.cells.iter().filter(|lifted| lifted.is_written).zip(written) {
            write_cell(&lifted.place.cell(), value);
        }
        output
    }
}

/// For each leaf of a tree that the traced code could not borrow mutably, its new value if it is a `Buffer` that was written.
pub(crate) fn changed_leaves(before: &[Tensor], after: Vec<Tensor>) -> Vec<Option<Tensor>> {
    after
        .into_iter()
        .zip(before)
        .map(|(now, before)| (!now.is_number() && !now.is_same(before)).then_some(now))
        .collect()
}

/// Writes the next of the `values` to each `Buffer` of a tree that `is_changed`.
pub(crate) fn write_changed_leaves(
    tree: &mut impl Tree,
    is_changed: &[bool],
    values: &mut dyn Iterator<Item = Tensor>,
) {
    if !is_changed.contains(&true) {
        return;
    }
    let mut is_changed = is_changed.iter();
    write_buffers(tree, &mut |leaf| {
        if is_changed.next() == Some(&true) {
            *leaf = values.next().expect("the program gives every written leaf");
        }
    });
}

/// From the leaves of the state and the input to those of the state and the output, and the input's [`changed_leaves`].
type OnLeaves<'a> = &'a mut dyn FnMut(&[Tensor]) -> (Vec<Tensor>, Vec<Option<Tensor>>);

impl Traced {
    #[track_caller]
    fn new(leaves: &[Tensor], keeps_rules: bool, f: OnLeaves) -> Traced {
        let generator = default_cells();
        let mut written_inputs = Vec::new();
        let arguments = |trace: &crate::program::Trace| leaves.iter().map(|leaf| trace.input_like(leaf)).collect();
        let body = Body::trace("compile", Purpose::Function { keeps_rules }, arguments, |leaves| {
            let (mut results, changed) = f(leaves);
            written_inputs = changed.iter().map(Option::is_some).collect();
            results.extend(changed.into_iter().flatten());
            results
        });

        let mut inputs = body.inputs.clone();
        let mut outputs = body.outputs.clone();
        let mut cells = Vec::new();
        for used in body.cells() {
            inputs.push(used.first_seen.clone());
            outputs.extend(used.written.is_some().then(|| body.last_value(&used)));
            let field = generator.iter().position(|cell| Arc::ptr_eq(cell, &used.cell));
            let place = field.map_or(CellPlace::Captured(used.cell), CellPlace::DefaultGenerator);
            cells.push(LiftedCell { place, kind: LeafKind::of(&used.found), is_written: used.written.is_some() });
        }
        let program = body.trace.finish(&inputs, &outputs);

        let read = body.trace.read_symbols();
        let guards = (!read.is_empty()).then(|| {
            let ids = read.iter().filter_map(|symbol| Some(crate::program::Atom::Value(symbol.place_in_trace()?.1)));
            (program.between(program.inputs.clone(), ids.collect()), read.iter().filter_map(Tensor::example).collect())
        });
        let (uses_variables, lacks_rules) = (body.trace.uses_variables(), body.trace.has_skipped_rules());
        let takes_gradients = body.trace.takes_gradients();
        let sources = body.trace.take_sources();
        drop(body);
        let captured = sources.into_iter().filter_map(Watched::new).collect();
        Traced { program, cells, guards, captured, uses_variables, takes_gradients, lacks_rules, written_inputs }
    }

    /// Appends the values of the outside cells to the leaves, if the program suits them all. Otherwise it leaves those as they are.
    pub(super) fn complete(&self, leaves: &mut Vec<Tensor>) -> bool {
        let count = leaves.len();
        leaves.extend(self.cells.iter().map(|lifted| lifted.place.cell().get()));
        let fits = self.cells.iter().zip(&leaves[count..]).all(|(lifted, value)| lifted.kind.fits(value))
            && self.guards_hold(leaves);
        if !fits {
            leaves.truncate(count);
        }
        fits
    }

    fn guards_hold(&self, leaves: &[Tensor]) -> bool {
        let Some((program, seen)) = &self.guards else { return true };
        let now = crate::dispatch::untraced(|| program.evaluate(leaves.to_vec()));
        now.iter().zip(seen).all(|(now, seen)| now.example().is_some_and(|now| now.identity() == seen.identity()))
    }

    /// Whether a captured `Buffer` may be one of the input's too. The program has them as two, which matters if one is written.
    pub(super) fn may_alias(&self, input_leaves: &[Tensor], cell_values: &[Tensor]) -> bool {
        let is_shared = |value: &Tensor| input_leaves.iter().any(|leaf| leaf.is_same(value));
        let writes = || {
            self.written_inputs.contains(&true)
                || self.cells.iter().any(|lifted| lifted.is_written && lifted.kind.is_tensor())
        };
        cell_values.iter().any(is_shared) && writes()
    }
}
