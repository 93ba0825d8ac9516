//! What the optimizers that update each parameter on its own share: their hyperparameters and their state.
//!
//! A step has three stages, so that it is made whole or not at all:
//! 1. [`Plan::new`] pairs each parameter with its gradient, settings and state, and finds the caller's mistakes.
//! 2. [`Plan::prepare`] gets all the memory that the step needs.
//! 3. [`Plan::apply`] updates the parameters in place.

use std::collections::HashSet;
use std::fmt;

use furnace_core::internal::errors::{OrRaise, ensure};
use furnace_core::internal::{trees, variables};
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{DType, Operand, Selector, Tensor, Tree};

use super::groups::{Group, Groups, saved_selector};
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
    /// The parameters that it trains, unless that is all of them.
    pub(super) params: Option<Selector>,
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
        Engine { kind, rate, others, params: None, groups, states, new_group: None, is_poisoned: false }
    }

    /// Sets a hyperparameter while the optimizer is being built.
    #[track_caller]
    pub(super) fn configure(&mut self, name: &str, value: impl Operand) {
        let settings = self.kind.settings;
        let position = self.kind.position_of(name);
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

    #[track_caller]
    pub(super) fn choose_params(&mut self, selector: Selector) {
        let problem = "`params` holds for the whole optimizer; set it outside the group";
        ensure!(self.new_group.is_none(), Value, self.kind.name, "{problem}");
        self.params = Some(selector);
    }

    /// An engine that collects the settings of one group.
    pub(super) fn for_new_group(&self) -> Engine {
        let group = Group { selector: Selector::from(""), lr: None, others: vec![None; self.others.len()] };
        Engine {
            new_group: Some(group.into()),
            ..Engine::without_groups(self.kind, self.rate.clone(), self.others.clone())
        }
    }

    /// Adds what `configured` has collected as a group, and its own groups under that.
    #[track_caller]
    pub(super) fn add_group(&mut self, selector: Selector, configured: Engine) {
        let (lr, others) = match configured.new_group {
            Some(group) => (group.lr, group.others),
            // The closure gave another optimizer than the one that it was lent, and all its settings count.
            None => (Some(configured.rate.current().clone()), configured.others.into_iter().map(Some).collect()),
        };
        self.groups.0.push(Group { selector: selector.clone(), lr, others });
        for inner in configured.groups.0 {
            let selector = trees::nested_selector(self.kind.name, &selector, &inner.selector).or_raise();
            self.groups.0.push(Group { selector, ..inner });
        }
    }

    /// The hyperparameters of a parameter that is in the groups at these positions.
    pub(super) fn settings(&self, groups: &[usize]) -> Settings {
        let latest_first = || groups.iter().rev().map(|&position| &self.groups.0[position]);
        // The graph of `requires_grad` is cut at each step, so that it does not grow.
        let cut = |value: &Tensor| variables::with_outermost(value, false);
        let lr = match latest_first().find_map(|group| group.lr.as_ref()) {
            Some(own) => cut(&self.rate.of_group(own)),
            None => cut(self.rate.current()),
        };
        let mut others = smallvec::SmallVec::new();
        for (position, outside) in self.others.iter().enumerate() {
            let own = latest_first().find_map(|group| group.others[position].as_ref());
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
        let gradients = trees::matching_leaves(self.kind.name, model, gradients);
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
        let mut has_params = self.params.is_some();
        visitor.field("has_params", &mut has_params);
        self.params = if has_params { saved_selector("params", visitor).or(self.params.take()) } else { None };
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
        visitor.field("has_params", &self.params.is_some());
        if let Some(params) = &self.params {
            visitor.field("params", params);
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
            && self.params == other.params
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
