//! What the optimizers that update each parameter on its own share: their hyperparameters and their state.
//!
//! A step has three stages, so that it is made whole or not at all:
//! 1. [`Plan::new`] pairs each parameter with its gradient, settings and state, and finds the caller's mistakes.
//! 2. [`Plan::prepare`] gets all the memory that the step needs.
//! 3. [`Plan::apply`] updates the parameters in place.

use std::collections::HashSet;
use std::fmt;

use furnace_core::internal::{self, ensure};
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{DType, Operand, Tensor, Tree};

use super::groups::{Group, Groups};
use super::plan::Plan;
use super::rate::LearningRate;
use super::rule::{Kind, Rule, Settings};
use super::setting::{Setting, Value};
use super::state::States;

#[derive(Clone)]
pub(super) struct Engine {
    pub(super) kind: &'static Kind,
    pub(super) rate: LearningRate,
    /// The other hyperparameters outside the groups, in the order of [`Kind::settings`].
    others: Vec<Value>,
    pub(super) groups: Groups,
    pub(super) states: States,
    /// In the optimizer that `group` lends to its closure, what that has set so far.
    new_group: Option<Box<Group>>,
    /// Whether a step failed after it had begun to update.
    is_poisoned: bool,
}

impl Engine {
    #[track_caller]
    pub(super) fn new(kind: &'static Kind, lr: impl Operand) -> Engine {
        let rate = LearningRate::new(Setting::LR.checked(kind.name, lr));
        let others = kind.settings.iter().map(|setting| Value::number(setting.default)).collect();
        Engine::without_groups(kind, rate, others)
    }

    fn without_groups(kind: &'static Kind, rate: LearningRate, others: Vec<Value>) -> Engine {
        let (groups, states) = (Groups::default(), States::default());
        Engine { kind, rate, others, groups, states, new_group: None, is_poisoned: false }
    }

    /// Sets a hyperparameter while the optimizer is being built.
    #[track_caller]
    pub(super) fn configure(&mut self, name: &str, value: impl Operand) {
        let settings = self.kind.settings;
        let position = settings.iter().position(|setting| setting.name == name).expect("the kind has the setting");
        let value = settings[position].checked(self.kind.name, value);
        match &mut self.new_group {
            Some(group) => group.others[position] = Some(value),
            None => self.others[position] = value,
        }
    }

    /// Sets the learning rate while the optimizer is being built.
    #[track_caller]
    pub(super) fn configure_lr(&mut self, lr: impl Operand) {
        self.set_lr(lr);
        self.rate.make_initial();
    }

    #[track_caller]
    pub(super) fn set_lr(&mut self, lr: impl Operand) {
        let lr = Setting::LR.checked(self.kind.name, lr);
        if let Some(group) = &mut self.new_group {
            group.lr = Some(lr.clone());
        }
        self.rate.set(lr);
    }

    /// An engine that collects the settings of one group.
    pub(super) fn for_new_group(&self) -> Engine {
        let group = Group { path: String::new(), lr: None, others: vec![None; self.others.len()] };
        Engine {
            new_group: Some(group.into()),
            ..Engine::without_groups(self.kind, self.rate.clone(), self.others.clone())
        }
    }

    /// Adds what `configured` has collected as a group at `path`, and its own groups under that.
    pub(super) fn add_group(&mut self, path: &str, configured: Engine) {
        let outer = match configured.new_group {
            Some(group) => *group,
            // The closure gave another optimizer than the one that it was lent, and all its settings count.
            None => Group {
                path: String::new(),
                lr: Some(configured.rate.current().clone()),
                others: configured.others.into_iter().map(Some).collect(),
            },
        };
        for mut group in std::iter::once(outer).chain(configured.groups.0) {
            let separator = if path.is_empty() || group.path.is_empty() { "" } else { "." };
            group.path = format!("{path}{separator}{}", group.path);
            self.groups.0.push(group);
        }
    }

    /// The hyperparameters of a parameter that is under these groups.
    pub(super) fn settings(&self, groups: &[&Group]) -> Settings {
        // The graph of `requires_grad` is cut at each step, so that it does not grow.
        let cut = |value: &Tensor| internal::with_outermost(value, false);
        let lr = match groups.iter().rev().find_map(|group| group.lr.as_ref()) {
            Some(own) => cut(&self.rate.of_group(own)),
            None => cut(self.rate.current()),
        };
        let mut others = smallvec::SmallVec::new();
        for (position, outside) in self.others.iter().enumerate() {
            let own = groups.iter().rev().find_map(|group| group.others[position].as_ref());
            others.push(cut(own.unwrap_or(outside)));
        }
        Settings { lr, others }
    }

    /// Updates `model`. With a `condition`, the update is computed all the same, and kept only if that is true.
    #[track_caller]
    pub(super) fn step<T: Tree>(&mut self, rule: &dyn Rule, model: &mut T, gradients: &T, condition: Option<&Tensor>) {
        ensure!(
            !self.is_poisoned,
            Transform,
            self.kind.name,
            "this optimizer is poisoned: a step failed after it had updated part of the model; load or build both again"
        );
        let condition = condition.map(|condition| condition.reshape(()).to(DType::Bool));
        let gradients = internal::matching_leaves(self.kind.name, model, gradients);
        let mut plan = Plan::new(self, rule, model, gradients);
        plan.prepare(self, rule, condition.is_some());
        self.is_poisoned = true;
        plan.apply(&mut self.states, rule, model, condition.as_ref());
        self.is_poisoned = false;
    }

    /// Takes the structure of the optimizer in the file that is being loaded, which has these keys.
    fn expect_saved(&mut self, keys: &[&str], visitor: &mut VisitorMut<'_>) {
        let key_set: HashSet<&str> = keys.iter().copied().collect();
        self.rate.expect_saved(keys);
        self.groups.expect_saved(self.kind, &key_set, visitor);
        self.states = States::for_saved(self.kind, keys, &key_set);
        self.is_poisoned = false;
    }
}

impl Tree for Engine {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.rate.visit(visitor);
        for (setting, value) in self.kind.settings.iter().zip(&self.others) {
            visitor.field(setting.name, value);
        }
        self.groups.visit(self.kind, visitor);
        self.states.visit(self.kind, visitor);
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        if let Some(keys) = visitor.saved_paths().filter(|keys| !keys.is_empty()) {
            self.expect_saved(&keys, visitor);
        }
        self.rate.visit_mut(visitor);
        for (setting, value) in self.kind.settings.iter().zip(&mut self.others) {
            visitor.field(setting.name, value);
        }
        self.groups.visit_mut(self.kind, visitor);
        self.states.visit_mut(self.kind, visitor);
    }

    fn mirror(&self) -> Engine {
        self.clone()
    }

    fn same_structure(&self, other: &Engine) -> bool {
        self.is_poisoned == other.is_poisoned
            && self.rate.same_structure(&other.rate)
            && self.groups.same_structure(&other.groups)
            && self.states.same_structure(&other.states)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let others = self.kind.settings.iter().zip(&self.others).map(|(setting, value)| (setting.name, &value.0));
        f.debug_map().entry(&"lr", &self.rate.current().0).entries(others).finish()
    }
}
