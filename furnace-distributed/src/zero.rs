//! An optimizer whose state is shared out among the ranks.

use std::collections::HashMap;

use furnace_core::internal::errors::ensure;
use furnace_core::internal::{numbers, trees, variables};
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{DType, Operand, Tensor, Tree};
use furnace_nn::optim::{LearningRate, Optimizer};

use crate::group::{ProcessGroup, ReduceOp, chosen_leaves, is_trained, replace_leaves};
use crate::parts::{MARKER, is_part};

const NAME: &str = "ZeroRedundancyOptimizer";

/// An optimizer of whose state each rank holds only its share, as in stage 1 of ZeRO.
///
/// Each rank has some rows of every parameter. A step gives it the mean of the ranks' gradients for those, updates them, and
/// gathers the whole parameters again. So it takes each rank's own gradient, and is a collective.
///
/// [`ProcessGroup::save`] writes the whole state, as the optimizer inside would without ranks. `load` keeps this rank's share of
/// that, with any number of ranks.
///
/// ```
/// use furnace::distributed::{ProcessGroup, ZeroRedundancyOptimizer};
/// use furnace::prelude::*;
///
/// let group = ProcessGroup::world()?;
/// let mut weights = tensor([1.0, 2.0]);
/// let mut optimizer = ZeroRedundancyOptimizer::new(&group, optim::Sgd::new(0.25).momentum(0.9));
/// let gradient = grad(|weights| weights.square().sum(), &weights);
/// optimizer.step(&mut weights, &gradient);
/// assert_eq!(weights, tensor([0.5, 1.0]));
/// # furnace::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct ZeroRedundancyOptimizer<O> {
    optimizer: O,
    group: ProcessGroup,
    /// A number leaf whose name says which part this is. With it, the group finds the state in a larger tree, and a file of
    /// one rank's part loads nowhere else.
    marker: Tensor,
}

impl<O: Optimizer> ZeroRedundancyOptimizer<O> {
    /// Shares out the state of an optimizer, which must be alike on all ranks.
    ///
    /// # Panics
    /// If its update of a row depends on the other rows, as those of `Muon` and `Adafactor` do.
    #[track_caller]
    pub fn new(group: &ProcessGroup, optimizer: O) -> Self {
        ensure!(
            optimizer.is_rowwise(),
            Value,
            NAME,
            "this optimizer needs whole parameters; use it with `average_gradients`, or set `IS_ROWWISE` in a rule that does not"
        );
        let mut sharded = ZeroRedundancyOptimizer { optimizer, group: group.clone(), marker: numbers::operand(0) };
        sharded.keep_own_part();
        sharded
    }

    /// Updates `model`, which must be alike on all ranks, from the mean of their gradients.
    #[track_caller]
    pub fn step<T: Tree>(&mut self, model: &mut T, gradients: &T) {
        self.step_parts(model, gradients, O::step);
    }

    /// The learning rate of the parameters that are in no group.
    pub fn current_lr(&self) -> f64 {
        self.optimizer.current_lr()
    }

    /// Changes the learning rate.
    #[track_caller]
    pub fn set_lr(&mut self, lr: impl Operand) {
        self.optimizer.set_lr(lr);
    }

    #[track_caller]
    fn step_parts<T: Tree>(&mut self, model: &mut T, gradients: &T, step: impl FnOnce(&mut O, &mut T, &T)) {
        if self.group.size() == 1 {
            return step(&mut self.optimizer, model, gradients);
        }
        let (leaves, parameters) = chosen_leaves(model, &is_trained);
        let own_gradients = gradients_of(model, gradients);
        let mut means = self.group.mean_of_parts(NAME, &leaves, &own_gradients);
        self.group.mark_unused(NAME, &leaves, &own_gradients, &mut means);

        let parts = parameters.iter().map(|whole| self.group.own_part(&variables::with_outermost(whole, false)));
        let mut part_model = model.mirror();
        replace_leaves(&mut part_model, &is_trained, variables_like(&parameters, parts));
        step(&mut self.optimizer, &mut part_model, &with_gradients(model, gradients, means));

        let wholes = self.join(leaves, &parameters, chosen_leaves(&part_model, &is_trained).1);
        replace_leaves(model, &is_trained, variables_like(&parameters, wholes));
    }

    /// The whole parameters, from this rank's updated parts of them.
    #[track_caller]
    fn join(&self, leaves: Vec<String>, old: &[Tensor], parts: Vec<Tensor>) -> Vec<Tensor> {
        let mut wholes: Vec<Tensor> = parts.iter().map(|part| variables::with_outermost(part, false)).collect();
        let with_rows: Vec<usize> = (0..old.len()).filter(|&position| old[position].ndim() > 0).collect();
        let words = with_rows.iter().map(|&position| leaves[position].clone()).collect();
        let parts: Vec<_> =
            with_rows.iter().map(|&position| (wholes[position].clone(), old[position].size(0))).collect();
        for (position, whole) in with_rows.into_iter().zip(self.group.join_parts(NAME, words, &parts)) {
            wholes[position] = whole;
        }
        wholes
    }
}

/// The gradient of each of the model's trained leaves.
#[track_caller]
fn gradients_of<T: Tree>(model: &T, gradients: &T) -> Vec<Tensor> {
    let mut all = trees::matching_leaves(NAME, model, gradients).into_iter();
    let mut found = Vec::new();
    trees::inspect(model, &mut |leaf, parameter| {
        if let Some(gradient) = all.next().filter(|_| leaf.is_trained()) {
            let (ours, theirs) = (parameter.shape(), gradient.shape());
            ensure!(
                ours == theirs,
                Shape,
                NAME,
                "{} has shape {ours:?}, but its gradient has {theirs:?}",
                leaf.describe()
            );
            found.push(variables::with_outermost(&gradient, false));
        }
    });
    found
}

/// The tree of `gradients`, which knows their ties, with a new one for each of the model's trained leaves.
fn with_gradients<T: Tree>(model: &T, gradients: &T, new: Vec<Tensor>) -> T {
    let mut new = new.into_iter();
    let mut by_leaf = Vec::new();
    trees::inspect(model, &mut |leaf, _| by_leaf.push(if leaf.is_trained() { new.next() } else { None }));
    let (mut tree, mut by_leaf) = (gradients.mirror(), by_leaf.into_iter());
    trees::update_unnamed(&mut tree, &mut |_, gradient| {
        if let Some(new) = by_leaf.next().flatten() {
            *gradient = new;
        }
    });
    tree
}

/// The values, as `requires_grad` variables where the parameters are, and as one where those are tied.
fn variables_like(parameters: &[Tensor], values: impl IntoIterator<Item = Tensor>) -> Vec<Tensor> {
    let mut variables = HashMap::new();
    let like = |(parameter, value): (&Tensor, Tensor)| {
        let value = variables::with_outermost(&value, variables::has_outermost(parameter));
        match variables::variable_id(parameter) {
            Some(id) => variables.entry(id).or_insert(value).clone(),
            None => value,
        }
    };
    parameters.iter().zip(values).map(like).collect()
}

impl<O: Tree> ZeroRedundancyOptimizer<O> {
    /// Drops the other ranks' rows of a whole state.
    fn keep_own_part(&mut self) {
        trees::update(&mut self.optimizer, &mut |leaf, tensor| {
            if is_part(leaf, tensor, "state") {
                *tensor = self.group.own_part(tensor);
                variables::own_buffer(tensor);
            }
        });
    }

    /// `None` in a group of one, whose part is the whole.
    fn marker_name(&self) -> Option<String> {
        let (rank, size) = (self.group.rank(), self.group.size());
        (size > 1).then(|| format!("{MARKER}{rank}-of-{size}"))
    }
}

impl<O: Optimizer> Optimizer for ZeroRedundancyOptimizer<O> {
    #[track_caller]
    fn step<T: Tree>(&mut self, model: &mut T, gradients: &T) {
        Self::step(self, model, gradients);
    }

    /// Takes the step only if the condition holds on every rank.
    #[track_caller]
    fn step_if<T: Tree>(&mut self, model: &mut T, gradients: &T, condition: &Tensor) {
        let holds_on_all = !self.group.all_reduce(&!condition.to(DType::Bool), ReduceOp::Sum);
        self.step_parts(model, gradients, |optimizer, model, gradients| {
            optimizer.step_if(model, gradients, &holds_on_all)
        });
    }

    fn current_lr(&self) -> f64 {
        Self::current_lr(self)
    }

    #[track_caller]
    fn set_lr(&mut self, lr: impl Operand) {
        Self::set_lr(self, lr);
    }

    fn learning_rate(&mut self) -> Option<&mut LearningRate> {
        self.optimizer.learning_rate()
    }
}

impl<O: Tree> Tree for ZeroRedundancyOptimizer<O> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.optimizer.visit(visitor);
        if let Some(name) = self.marker_name() {
            visitor.field(name, &self.marker);
        }
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        let saved = visitor.saved_paths().filter(|paths| !paths.is_empty());
        self.optimizer.visit_mut(visitor);
        let Some(name) = self.marker_name() else { return };
        if saved.is_some_and(|paths| !paths.contains(&name.as_str())) {
            self.keep_own_part();
        } else {
            visitor.field(name, &mut self.marker);
        }
    }

    fn mirror(&self) -> Self {
        ZeroRedundancyOptimizer {
            optimizer: self.optimizer.mirror(),
            group: self.group.clone(),
            marker: self.marker.clone(),
        }
    }

    fn same_structure(&self, other: &Self) -> bool {
        self.optimizer.same_structure(&other.optimizer) && self.group.may_stage == other.group.may_stage
    }
}
