//! One step of an optimizer, in the three stages that the [engine](super::engine) describes.

use std::collections::BTreeMap;

use furnace_core::internal::errors::{OrRaise, fail};
use furnace_core::internal::gradients::Tie;
use furnace_core::internal::trees::{Leaf, Matcher};
use furnace_core::internal::{gradients, numbers, trees, variables};
use furnace_core::{Device, Error, ErrorKind, Result, Tensor, Tree};
use smallvec::{SmallVec, smallvec};

use super::engine::Engine;
use super::rule::{Rule, Settings};
use super::state::{State, StateFinder, States};
use super::task::{Scratch, Task};
use super::ties::{Ties, share_use};

pub(super) struct Plan {
    /// One for each of the model's leaves.
    actions: Vec<Action>,
    /// The first is that of the parameters that are in no group.
    settings: SmallVec<[Settings; 1]>,
    /// The states of the parameters that have none yet. Their positions follow those of the engine's.
    new_states: Vec<State>,
}

enum Action {
    Skip,
    Update(Task),
    /// The leaf is tied to the one at this position, and gets its result.
    Follow(usize),
}

/// The walk over the model that makes a plan.
struct Planner<'a> {
    engine: &'a Engine,
    rule: &'a dyn Rule,
    params: Matcher<'a>,
    groups: Matcher<'a>,
    states: StateFinder<'a>,
    ties: Ties,
    plan: Plan,
}

impl Plan {
    /// Changes nothing that can be seen: a parameter whose buffer is shared gets a copy of its own.
    #[track_caller]
    pub(super) fn new(engine: &Engine, rule: &dyn Rule, model: &mut impl Tree, mut gradients: Vec<Tensor>) -> Plan {
        share_use(model, &mut gradients);
        let mut planner = Planner::new(engine, rule, gradients.len());
        let mut gradients = gradients.into_iter();
        let mut outcome = Ok(());
        trees::update(model, &mut |leaf, parameter| {
            if outcome.is_ok() {
                outcome = planner.add(leaf, parameter, gradients.next().expect("the two trees have the same leaves"));
            }
        });
        outcome.or_raise();
        for (role, matcher) in [("the group", &planner.groups), ("the `params`", &planner.params)] {
            if let Some((_, pattern)) = matcher.first_unmatched() {
                let hint = trees::hint_for(pattern, model);
                fail!(Value, engine.kind.name, "the model has no tensor under {role} `{pattern}`; {hint}");
            }
        }
        planner.plan
    }

    /// Makes the missing state, and makes sure that there is memory for the temporaries of the largest update.
    #[track_caller]
    pub(super) fn prepare(&mut self, engine: &mut Engine, rule: &dyn Rule, is_conditional: bool) {
        let mut scratch = Scratch::default();
        let known = engine.states.0.len();
        for task in tasks(&mut self.actions) {
            let state = match task.state.checked_sub(known) {
                Some(new) => &mut self.new_states[new],
                None => &mut engine.states.0[task.state],
            };
            task.join_tied_gradients(engine.kind.name);
            let settings = &self.settings[task.settings];
            task.prepare_gradient(rule.idle_rows(settings));
            task.prepare_slots(engine.kind, rule, settings, state);
            scratch.allow_for(task, rule.temporaries() + task.copies(state, is_conditional));
        }
        scratch.try_out();

        engine.states.0.append(&mut self.new_states);
        if !tasks(&mut self.actions).map(|task| task.state).is_sorted() {
            engine.states.bring_forward(tasks(&mut self.actions).map(|task| task.state));
            for (position, task) in tasks(&mut self.actions).enumerate() {
                task.state = position;
            }
        }
    }

    #[track_caller]
    pub(super) fn apply(self, states: &mut States, rule: &dyn Rule, model: &mut impl Tree, condition: Option<&Tensor>) {
        let mut actions = self.actions.iter().enumerate();
        let mut tied_results = BTreeMap::new();
        trees::update_unnamed(model, &mut |_, parameter| match actions.next() {
            Some((position, Action::Update(task))) => {
                task.run(rule, parameter, &self.settings[task.settings], &mut states.0[task.state], condition);
                if !task.tied_gradients.is_empty() {
                    tied_results.insert(position, parameter.clone());
                }
            }
            Some((_, Action::Follow(first))) => parameter.clone_from(&tied_results[first]),
            Some((_, Action::Skip)) | None => {}
        });
    }
}

fn tasks(actions: &mut [Action]) -> impl Iterator<Item = &mut Task> {
    actions.iter_mut().filter_map(|action| match action {
        Action::Update(task) => Some(task),
        Action::Skip | Action::Follow(_) => None,
    })
}

impl<'a> Planner<'a> {
    fn new(engine: &'a Engine, rule: &'a dyn Rule, leaves: usize) -> Planner<'a> {
        let settings = smallvec![engine.settings(&[])];
        let plan = Plan { actions: Vec::with_capacity(leaves), settings, new_states: Vec::new() };
        let params = Matcher::new(&engine.params);
        let groups = Matcher::new(engine.groups.0.iter().map(|group| &group.selector));
        Planner { engine, rule, params, groups, states: StateFinder::new(&engine.states), ties: Ties::default(), plan }
    }

    fn add(&mut self, leaf: Leaf, parameter: &mut Tensor, gradient: Tensor) -> Result<()> {
        let groups = self.groups.find(leaf.path());
        let is_chosen = self.engine.params.is_none() || !self.params.find(leaf.path()).is_empty();
        if !leaf.is_trained() || !is_chosen {
            self.plan.actions.push(Action::Skip);
            return Ok(());
        }
        self.check_shape(leaf, parameter, "gradient", &gradient)?;
        self.check_device(leaf, parameter, &gradient)?;
        let tie = Tie::of(&gradient);
        // The graph of `requires_grad` is cut at each step, so that it does not grow.
        let gradient = variables::with_outermost(&gradient, false);
        if gradients::is_unused(&gradient) {
            self.plan.actions.push(Action::Skip);
            return Ok(());
        }
        if let Some(first) = self.ties.earlier(parameter, self.plan.actions.len()) {
            if let Action::Update(task) = &mut self.plan.actions[first] {
                task.tied_gradients.push(gradient);
                task.may_be_parts = task.tie.is_none() && variables::had_gradient_in_parts(parameter);
            }
            self.plan.actions.push(Action::Follow(first));
            return Ok(());
        }

        if let Some(objection) = self.rule.objection_to_shape(parameter.shape()) {
            return Err(self.mistake(ErrorKind::Shape, format!("{} {objection}", leaf.describe())));
        }
        let settings = self.find_settings(&groups, parameter.device());
        self.check_settings(leaf, parameter, &self.plan.settings[settings])?;
        let state = self.find_state(leaf, parameter)?;
        let dtype = parameter.dtype();
        let has_own_buffer = variables::own_buffer(parameter);
        self.plan.actions.push(Action::Update(Task::new(gradient, tie, settings, state, dtype, has_own_buffer)));
        Ok(())
    }

    /// The position of the settings of a parameter that is in these groups.
    fn find_settings(&mut self, groups: &[usize], device: Device) -> usize {
        let all = &mut self.plan.settings;
        if !groups.is_empty() {
            all.push(self.engine.settings(groups));
        }
        let position = if groups.is_empty() { 0 } else { all.len() - 1 };
        // A schedule that computes with tensors cannot know where the parameters are.
        let lr = &all[position].lr;
        if numbers::is_number(lr) || lr.device() == device || !self.engine.rate.is_scheduled() {
            return position;
        }
        all.push(Settings { lr: lr.to(device), ..all[position].clone() });
        all.len() - 1
    }

    fn find_state(&mut self, leaf: Leaf, parameter: &Tensor) -> Result<usize> {
        let known = &self.engine.states.0;
        let Some(position) = self.states.find(leaf.path()) else {
            self.plan.new_states.push(State::new(self.engine.kind, leaf.path()));
            return Ok(known.len() + self.plan.new_states.len() - 1);
        };
        let shape = parameter.shape();
        for (name, slot) in self.engine.kind.slots.iter().zip(&known[position].slots) {
            let Some(slot) = slot.as_ref().filter(|slot| !slot.shape().iter().eq(shape)) else { continue };
            if self.rule.slot_shape(name, shape).is_none_or(|expected| slot.shape() != &expected[..]) {
                return Err(self.misshapen(leaf, parameter, "state", slot));
            }
        }
        Ok(position)
    }

    fn check_settings(&self, leaf: Leaf, parameter: &Tensor, settings: &Settings) -> Result<()> {
        if let Some(objection) = self.rule.objection(settings) {
            return Err(self.mistake(ErrorKind::Value, objection.to_owned()));
        }
        for setting in settings.others.iter().chain([&settings.lr]) {
            if !numbers::is_number(setting) {
                self.check_device(leaf, parameter, setting)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn check_shape(&self, leaf: Leaf, parameter: &Tensor, role: &str, other: &Tensor) -> Result<()> {
        if parameter.shape().iter().eq(other.shape()) {
            Ok(())
        } else {
            Err(self.misshapen(leaf, parameter, role, other))
        }
    }

    #[inline]
    fn check_device(&self, leaf: Leaf, parameter: &Tensor, other: &Tensor) -> Result<()> {
        if parameter.device() == other.device() { Ok(()) } else { Err(self.misplaced(leaf, parameter, other)) }
    }

    #[cold]
    fn misshapen(&self, leaf: Leaf, parameter: &Tensor, role: &str, other: &Tensor) -> Error {
        let (ours, theirs) = (parameter.shape(), other.shape());
        self.mistake(ErrorKind::Shape, format!("{} has shape {ours:?}, but its {role} has {theirs:?}", leaf.describe()))
    }

    #[cold]
    fn misplaced(&self, leaf: Leaf, parameter: &Tensor, other: &Tensor) -> Error {
        let (leaf, ours, theirs) = (leaf.describe(), parameter.device(), other.device());
        let problem =
            format!("{leaf} is on {ours}, but its gradient or a setting is on {theirs}; move that with `.to(&device)`");
        self.mistake(ErrorKind::Device, problem)
    }

    fn mistake(&self, kind: ErrorKind, problem: String) -> Error {
        Error::new(kind, self.engine.kind.name, problem)
    }
}
