//! One step of an optimizer, in the three stages that the [engine](super::engine) describes.

use std::collections::BTreeMap;

use furnace_core::internal::{self, Leaf, OrRaise, Tie, fail};
use furnace_core::{Error, ErrorKind, Result, Tensor, Tree};
use smallvec::{SmallVec, smallvec};

use super::engine::Engine;
use super::groups::GroupFinder;
use super::rule::{Rule, Settings};
use super::state::{State, StateFinder, States};
use super::task::{Scratch, Task};
use super::ties::Ties;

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
    groups: GroupFinder<'a>,
    states: StateFinder<'a>,
    ties: Ties,
    plan: Plan,
}

impl Plan {
    /// Changes nothing that can be seen: a parameter whose buffer is shared gets a copy of its own.
    #[track_caller]
    pub(super) fn new(engine: &Engine, rule: &dyn Rule, model: &mut impl Tree, gradients: Vec<Tensor>) -> Plan {
        let mut planner = Planner::new(engine, rule, gradients.len());
        let mut gradients = gradients.into_iter();
        let mut outcome = Ok(());
        internal::update(model, &mut |leaf, parameter| {
            if outcome.is_ok() {
                outcome = planner.add(leaf, parameter, gradients.next().expect("the two trees have the same leaves"));
            }
        });
        outcome.or_raise();
        if let Some(group) = planner.groups.first_unused() {
            fail!(Value, engine.kind.name, "the model has no tensor under the group `{}`", group.path);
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
            task.join_tied_gradients();
            task.prepare_slots(engine.kind, rule, &self.settings[task.settings], state);
            // A conditional update keeps the old parameter and slots until it has the new ones.
            let kept = if is_conditional { 1 + state.slots.iter().flatten().count() } else { 0 };
            scratch.allow_for(task, rule.temporaries() + kept);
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
        internal::update_unnamed(model, &mut |_, parameter| match actions.next() {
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
        let groups = GroupFinder::new(&engine.groups);
        Planner { engine, rule, groups, states: StateFinder::new(&engine.states), ties: Ties::default(), plan }
    }

    fn add(&mut self, leaf: Leaf, parameter: &mut Tensor, gradient: Tensor) -> Result<()> {
        let groups = self.groups.find(leaf.path());
        if !leaf.is_trained() {
            self.plan.actions.push(Action::Skip);
            return Ok(());
        }
        self.check_shape(leaf, parameter, "gradient", &gradient)?;
        self.check_device(leaf, parameter, &gradient)?;
        let tie = Tie::of(&gradient);
        // The graph of `requires_grad` is cut at each step, so that it does not grow.
        let gradient = internal::with_outermost(&gradient, false);
        if let Some(first) = self.ties.earlier(parameter, self.plan.actions.len()) {
            if let Action::Update(task) = &mut self.plan.actions[first] {
                task.tied_gradients.push(gradient);
            }
            self.plan.actions.push(Action::Follow(first));
            return Ok(());
        }

        let mut settings = 0;
        if !groups.is_empty() {
            settings = self.plan.settings.len();
            self.plan.settings.push(self.engine.settings(&groups));
        }
        self.check_settings(leaf, parameter, &self.plan.settings[settings])?;
        let state = self.find_state(leaf, parameter)?;
        let dtype = parameter.dtype();
        let has_own_buffer = internal::own_buffer(parameter);
        let task = Task { gradient, tied_gradients: Vec::new(), tie, settings, state, dtype, has_own_buffer };
        self.plan.actions.push(Action::Update(task));
        Ok(())
    }

    fn find_state(&mut self, leaf: Leaf, parameter: &Tensor) -> Result<usize> {
        let known = &self.engine.states.0;
        let Some(position) = self.states.find(leaf.path()) else {
            self.plan.new_states.push(State::new(self.engine.kind, leaf.path()));
            return Ok(known.len() + self.plan.new_states.len() - 1);
        };
        for slot in known[position].slots.iter().flatten() {
            self.check_shape(leaf, parameter, "state", slot)?;
        }
        Ok(position)
    }

    fn check_settings(&self, leaf: Leaf, parameter: &Tensor, settings: &Settings) -> Result<()> {
        if let Some(objection) = self.rule.objection(settings) {
            return Err(self.mistake(ErrorKind::Value, objection.to_owned()));
        }
        for setting in settings.others.iter().chain([&settings.lr]) {
            if !internal::is_number(setting) {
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
