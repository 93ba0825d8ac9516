//! One step of an optimizer, in the three stages that the [engine](super::engine) describes.

use std::collections::BTreeMap;

use furnace_core::internal::{self, Leaf, OrRaise, fail};
use furnace_core::{DType, Device, Error, ErrorKind, Result, Tensor, Tree, where_};
use smallvec::{SmallVec, smallvec};

use super::engine::Engine;
use super::groups::GroupFinder;
use super::rule::{Kind, Rule, Settings, Update};
use super::setting::is_zero;
use super::state::{State, StateFinder, States};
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

/// The update of one parameter.
struct Task {
    gradient: Tensor,
    /// Those of the fields that are tied to this one.
    tied_gradients: Vec<Tensor>,
    /// Positions in [`Plan::settings`] and in the engine's states.
    settings: usize,
    state: usize,
    dtype: DType,
    /// Whether it can be updated in place, which it cannot inside a transformation.
    has_own_buffer: bool,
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
        internal::update(model, &mut |_, parameter| match actions.next() {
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
        let task = Task { gradient, tied_gradients: Vec::new(), settings, state, dtype, has_own_buffer };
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

    fn check_shape(&self, leaf: Leaf, parameter: &Tensor, role: &str, other: &Tensor) -> Result<()> {
        let (ours, theirs) = (parameter.shape(), other.shape());
        if ours == theirs {
            return Ok(());
        }
        let problem = format!("{} has shape {ours:?}, but its {role} has {theirs:?}", leaf.describe());
        Err(self.mistake(ErrorKind::Shape, problem))
    }

    fn check_device(&self, leaf: Leaf, parameter: &Tensor, other: &Tensor) -> Result<()> {
        let (ours, theirs) = (parameter.device(), other.device());
        if ours == theirs {
            return Ok(());
        }
        let leaf = leaf.describe();
        let problem =
            format!("{leaf} is on {ours}, but its gradient or a setting is on {theirs}; move that with `.to(&device)`");
        Err(self.mistake(ErrorKind::Device, problem))
    }

    fn mistake(&self, kind: ErrorKind, problem: String) -> Error {
        Error::new(kind, self.engine.kind.name, problem)
    }
}

impl Task {
    /// `wrt` gives each of the tied fields the variable's whole gradient, while `grad` gives each its own part.
    fn join_tied_gradients(&mut self) {
        let Some(second) = self.tied_gradients.first() else { return };
        let mut is_whole = self.gradient.eq(second).all();
        let mut sum = &self.gradient + second;
        for further in &self.tied_gradients[1..] {
            is_whole = is_whole & self.gradient.eq(further).all();
            sum += further;
        }
        self.gradient = where_(&is_whole, &self.gradient, sum);
    }

    /// Leaves each slot that the rule will use ready to be updated in place.
    #[track_caller]
    fn prepare_slots(&self, kind: &Kind, rule: &dyn Rule, settings: &Settings, state: &mut State) {
        let device = self.gradient.device();
        let dtype = self.dtype.accumulator();
        for (name, slot) in kind.slots.iter().zip(&mut state.slots) {
            match slot {
                Some(slot) => {
                    // Loaded state is on the CPU, and a cast of the whole tree may have narrowed it.
                    if slot.dtype() != dtype || slot.device() != device {
                        *slot = slot.to(device).to(dtype);
                    }
                    internal::own_buffer(slot);
                }
                None => {
                    let Some(initial) = rule.initial(name, settings) else { continue };
                    let zeros = device.with_dtype(dtype).zeros(self.gradient.shape());
                    *slot = Some(if is_zero(&initial) { zeros } else { zeros + initial.to(dtype) });
                }
            }
        }
    }

    fn run(
        &self,
        rule: &dyn Rule,
        parameter: &mut Tensor,
        settings: &Settings,
        state: &mut State,
        condition: Option<&Tensor>,
    ) {
        let device = parameter.device();
        let is_variable = internal::has_outermost(parameter);
        *parameter = internal::with_outermost(parameter, false);
        let gradient = &self.gradient.to(self.dtype);
        let done = state.step.to(device);
        let next = &done + 1;
        // A count that has become a tensor would otherwise make bias corrections in `f32`.
        let step = &if internal::is_number(&next) { next.clone() } else { next.to(DType::F64) };
        let update = Update { parameter, gradient, step, settings, slots: &mut state.slots };
        match condition {
            None => {
                rule.update(update);
                state.step = next;
            }
            Some(condition) => {
                let condition = condition.to(device);
                update_if(&condition, rule, update);
                state.step = done + condition.to(DType::I64);
            }
        }
        if is_variable {
            *parameter = internal::with_outermost(parameter, true);
        }
    }
}

/// Updates, and then puts the parameter and its slots back unless `condition` holds.
fn update_if(condition: &Tensor, rule: &dyn Rule, Update { parameter, gradient, step, settings, slots }: Update) {
    let old_parameter = parameter.clone();
    let old_slots = slots.to_vec();
    rule.update(Update { parameter, gradient, step, settings, slots });
    *parameter = where_(condition, &*parameter, old_parameter);
    for (new, old) in slots.iter_mut().flatten().zip(old_slots.into_iter().flatten()) {
        *new = where_(condition, &*new, old);
    }
}

/// The most memory that one update takes for a while, on each device.
#[derive(Default)]
struct Scratch(SmallVec<[Need; 1]>);

struct Need {
    device: Device,
    buffers: usize,
    bytes_each: usize,
}

impl Scratch {
    fn allow_for(&mut self, task: &Task, temporaries: usize) {
        let wide = task.dtype.accumulator();
        // A kernel works on row-major copies in the dtype of the slots.
        let casts_gradient = task.gradient.dtype() != task.dtype;
        let copies_gradient = task.dtype != wide || !task.gradient.is_contiguous();
        let copies = usize::from(casts_gradient) + usize::from(copies_gradient) + usize::from(task.dtype != wide);
        let buffers = temporaries + copies;
        if buffers == 0 || !task.has_own_buffer {
            return;
        }
        let need = Need { device: task.gradient.device(), buffers, bytes_each: task.gradient.numel() * wide.size() };
        match self.0.iter_mut().find(|other| other.device == need.device) {
            Some(other) if other.buffers * other.bytes_each < need.buffers * need.bytes_each => *other = need,
            Some(_) => {}
            None => self.0.push(need),
        }
    }

    /// Takes the memory and gives it back to the pool, where the updates find it. Each frees as much as it takes.
    #[track_caller]
    fn try_out(&self) {
        for need in &self.0 {
            let mut held = SmallVec::<[_; 12]>::new();
            for _ in 0..need.buffers {
                held.push(need.device.backend().allocate(need.bytes_each).or_raise());
            }
        }
    }
}
