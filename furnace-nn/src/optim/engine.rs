//! What the optimizers that update each parameter on its own share: settings by group, state by path, and the walk.

use furnace_core::internal::{self, Leaf, ensure, fail};
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{DType, Operand, Tensor, Tree, where_};
use smallvec::SmallVec;

/// A hyperparameter's name, default and range.
pub(super) struct Setting {
    pub(super) name: &'static str,
    pub(super) default: f64,
    /// It must be less than this, and never negative.
    pub(super) limit: Option<f64>,
}

impl Setting {
    pub(super) const LR: Setting = Setting::not_negative("lr", 0.0);

    pub(super) const fn not_negative(name: &'static str, default: f64) -> Setting {
        Setting { name, default, limit: None }
    }

    pub(super) const fn below_one(name: &'static str, default: f64) -> Setting {
        Setting { name, default, limit: Some(1.0) }
    }
}

/// The constants of one kind of optimizer.
pub(super) struct Kind {
    pub(super) name: &'static str,
    /// The first is the learning rate.
    pub(super) settings: &'static [Setting],
    /// The names of the tensors that it may keep for each parameter.
    pub(super) slots: &'static [&'static str],
}

/// What one kind of optimizer does with a parameter.
pub(super) trait Rule {
    fn update(&self, update: Update);

    /// Raises an error if these settings do not go together.
    fn check(&self, _settings: &[Tensor]) {}
}

impl<F: Fn(Update)> Rule for F {
    fn update(&self, update: Update) {
        self(update);
    }
}

/// The settings of the parameters under a path. `None` leaves one as it is outside.
#[derive(Clone)]
struct Group {
    path: String,
    settings: Vec<Option<Tensor>>,
}

#[derive(Clone)]
struct State {
    path: String,
    step: Tensor,
    slots: SmallVec<[Option<Tensor>; 3]>,
}

#[derive(Clone)]
pub(super) struct Engine {
    kind: &'static Kind,
    /// The first has the empty path, and, except in the builder that `group` lends, every setting.
    groups: Vec<Group>,
    /// The learning rate that the groups' own rates are relative to, once `set_lr` has changed it.
    initial_lr: Tensor,
    /// Kept in the order of the model's leaves, so that finding each is one comparison.
    states: Vec<State>,
}

/// The arguments of one parameter's update.
pub(super) struct Update<'a> {
    pub(super) parameter: &'a mut Tensor,
    pub(super) gradient: &'a Tensor,
    /// 1 in the first update.
    pub(super) step: &'a Tensor,
    pub(super) settings: &'a [Tensor],
    pub(super) slots: &'a mut [Option<Tensor>],
}

/// A slot's tensor, which starts as `initial` everywhere.
pub(super) fn slot<'a>(slot: &'a mut Option<Tensor>, parameter: &Tensor, initial: f64) -> &'a mut Tensor {
    slot.get_or_insert_with(|| {
        parameter.device().with_dtype(parameter.dtype().accumulator()).full(parameter.shape(), initial)
    })
}

/// Whether a setting is the number 0. A tensor counts as not, so that there is a derivative by it.
pub(super) fn is_zero(setting: &Tensor) -> bool {
    // Reading the comparison, not the setting, lets a compiled step take any other value without a new trace.
    internal::is_number(setting) && setting.eq(0).item_as()
}

/// The gradient with weight decay added, in the dtype of the optimizer's state.
pub(super) fn with_decay(gradient: &Tensor, parameter: &Tensor, decay: &Tensor) -> Tensor {
    let wide = parameter.dtype().accumulator();
    if is_zero(decay) { gradient.to(wide) } else { gradient.to(wide) + parameter.to(wide) * decay }
}

/// Updates, and then puts the parameter and its state back unless `condition` holds.
fn update_if(condition: &Tensor, Update { parameter, gradient, step, settings, slots }: Update, rule: &impl Rule) {
    let (old_parameter, mut old_slots) = (parameter.clone(), slots.to_vec());
    rule.update(Update { parameter, gradient, step, settings, slots });
    if slots.iter().zip(&old_slots).any(|(new, old)| new.is_some() && old.is_none()) {
        // An update of zeros by zeros makes the missing state, and leaves it as it starts.
        let (zeros, mut fresh) = (gradient.zeros_like(), vec![None; slots.len()]);
        rule.update(Update { parameter: &mut zeros.clone(), gradient: &zeros, step, settings, slots: &mut fresh });
        old_slots = old_slots.into_iter().zip(fresh).map(|(old, fresh)| old.or(fresh)).collect();
    }
    *parameter = where_(condition, &*parameter, old_parameter);
    for (new, old) in slots.iter_mut().zip(old_slots).filter_map(|(new, old)| new.as_mut().zip(old)) {
        *new = where_(condition, &*new, old);
    }
}

impl Engine {
    #[track_caller]
    pub(super) fn new(kind: &'static Kind, lr: impl Operand) -> Engine {
        let settings = kind.settings.iter().map(|setting| Some(internal::operand(setting.default))).collect();
        let groups = vec![Group { path: String::new(), settings }];
        let mut engine = Engine { kind, groups, initial_lr: internal::VACANT, states: Vec::new() };
        engine.configure(0, lr);
        engine
    }

    /// Sets a hyperparameter while the optimizer is being built.
    #[track_caller]
    pub(super) fn configure(&mut self, position: usize, value: impl Operand) {
        let value = self.checked(position, internal::operand(value));
        if position == 0 {
            self.initial_lr = value.clone();
        }
        self.groups[0].settings[position] = Some(value);
    }

    #[track_caller]
    fn checked(&self, position: usize, value: Tensor) -> Tensor {
        let (optimizer, Setting { name, limit, .. }) = (self.kind.name, &self.kind.settings[position]);
        if !internal::is_number(&value) {
            ensure!(
                value.numel() == 1,
                Shape,
                optimizer,
                "`{name}` must have one element, but has shape {:?}",
                value.shape()
            );
            return value.reshape(());
        }
        let fits = value.ge(0).item_as() && limit.is_none_or(|limit| value.lt(limit).item_as());
        let below = || limit.map_or(String::new(), |limit| format!(" and less than {limit}"));
        ensure!(fits, Value, optimizer, "`{name}` must be at least 0{}, but is {}", below(), value.item());
        value * 1.0
    }

    pub(super) fn lr(&self) -> &Tensor {
        self.groups[0].settings[0].as_ref().unwrap_or(&self.initial_lr)
    }

    #[track_caller]
    pub(super) fn set_lr(&mut self, lr: impl Operand) {
        self.groups[0].settings[0] = Some(self.checked(0, internal::operand(lr)));
    }

    /// An engine with nothing set, in which a group's own settings are collected.
    pub(super) fn blank(&self) -> Engine {
        let groups = vec![Group { path: String::new(), settings: vec![None; self.kind.settings.len()] }];
        Engine { groups, states: Vec::new(), initial_lr: self.initial_lr.clone(), ..*self }
    }

    pub(super) fn add_group(&mut self, path: &str, configured: Engine) {
        for Group { path: inner, settings } in configured.groups {
            let path =
                if inner.is_empty() || path.is_empty() { format!("{path}{inner}") } else { format!("{path}.{inner}") };
            self.groups.push(Group { path, settings });
        }
    }

    /// The settings of one leaf. Where groups overlap, the later one wins.
    fn resolve(&self, leaf: Leaf, settings: &mut Vec<Tensor>) {
        settings.clear();
        for position in 0..self.kind.settings.len() {
            let groups = self.groups.iter().enumerate().rev().filter(|(_, group)| leaf.is_under(&group.path));
            let found = groups.filter_map(|(number, group)| Some((number, group.settings[position].as_ref()?))).next();
            let (group, value) = found.expect("the first group has every setting");
            let scaled = position == 0 && group > 0 && !is_zero(&self.initial_lr);
            let value = if scaled { value * (self.lr() / &self.initial_lr) } else { value.clone() };
            settings.push(internal::with_outermost(&value, false));
        }
    }

    /// 1 if the state at `position` is that of this leaf, which is not trained now. It keeps its place for when it is again.
    fn resting(states: &[State], position: usize, leaf: Leaf) -> usize {
        usize::from(states.get(position).is_some_and(|state| state.path == leaf.path()))
    }

    /// Checks everything before anything is changed, so that a caught mistake leaves the model as it was.
    #[track_caller]
    fn prepare<T: Tree>(&mut self, model: &T, gradients: &T, rule: &impl Rule) -> Vec<Tensor> {
        let (name, slots) = (self.kind.name, self.kind.slots.len());
        let leaves = internal::matching_leaves(name, model, gradients);
        let (mut gradients, mut trained, mut problem) = (leaves.iter(), 0, None);
        let mut unused: Vec<usize> = (1..self.groups.len()).collect();
        let (mut settings, mut misplaced) = (Vec::new(), None);
        internal::inspect(model, &mut |leaf, parameter| {
            unused.retain(|&group| !leaf.is_under(&self.groups[group].path));
            let Some(gradient) = gradients.next().filter(|_| leaf.is_trained()) else {
                return trained += Self::resting(&self.states, trained, leaf);
            };
            if settings.is_empty() || self.groups.len() > 1 {
                self.resolve(leaf, &mut settings);
                rule.check(&settings);
            }
            let mut devices = settings.iter().filter(|x| !internal::is_number(x)).chain([gradient]).map(Tensor::device);
            if let Some(other) = devices.find(|device| *device != parameter.device()) {
                misplaced = Some((leaf.describe(), parameter.device(), other));
            }
            let known =
                self.states[trained..].iter().position(|state| state.path == leaf.path()).map(|found| trained + found);
            let position = known.unwrap_or_else(|| {
                self.states.push(State {
                    path: leaf.path().into(),
                    step: internal::operand(0),
                    slots: smallvec::smallvec![None; slots],
                });
                self.states.len() - 1
            });
            self.states.swap(trained, position);
            let kept = self.states[trained].slots.iter().flatten().map(|slot| ("state", slot));
            for (role, other) in
                kept.chain([("gradient", gradient)]).filter(|(_, other)| other.shape() != parameter.shape())
            {
                problem = Some(format!(
                    "{} has shape {:?}, but its {role} has {:?}",
                    leaf.describe(),
                    parameter.shape(),
                    other.shape()
                ));
            }
            trained += 1;
        });
        if let Some(problem) = problem {
            fail!(Shape, name, "{problem}");
        }
        if let Some((leaf, own, other)) = misplaced {
            fail!(
                Device,
                name,
                "{leaf} is on {own}, but its gradient or a setting is on {other}; move that with `.to(&device)`"
            );
        }
        ensure!(
            unused.is_empty(),
            Value,
            name,
            "the model has no tensor under the group `{}`",
            self.groups[unused[0]].path
        );
        leaves
    }

    #[track_caller]
    pub(super) fn step<T: Tree>(&mut self, model: &mut T, gradients: &T, condition: Option<&Tensor>, rule: impl Rule) {
        let condition = condition.map(|condition| condition.reshape(()).to(DType::Bool));
        let gradients = self.prepare(model, gradients, &rule);
        let (mut gradients, mut position, mut settings) = (gradients.iter(), 0, Vec::new());
        internal::update(model, &mut |leaf, parameter| {
            let Some(gradient) = gradients.next().filter(|_| leaf.is_trained()) else {
                return position += Self::resting(&self.states, position, leaf);
            };
            if settings.is_empty() || self.groups.len() > 1 {
                self.resolve(leaf, &mut settings);
            }
            let (state, device, dtype) = (&mut self.states[position], parameter.device(), parameter.dtype());
            position += 1;
            // Loaded state is on the CPU, and a cast of the whole tree may have narrowed it.
            for slot in state
                .slots
                .iter_mut()
                .flatten()
                .filter(|slot| slot.dtype() != dtype.accumulator() || slot.device() != device)
            {
                *slot = slot.to(device).to(dtype.accumulator());
            }
            // The graph of `requires_grad` is cut here, so that it does not grow from step to step.
            let was_variable = internal::has_outermost(parameter);
            *parameter = internal::with_outermost(parameter, false);
            let (gradient, step) = (&internal::with_outermost(gradient, false).to(dtype), state.step.to(device) + 1);
            // A count that has become a tensor would otherwise make bias corrections in `f32`.
            let exact = if internal::is_number(&step) { step.clone() } else { step.to(DType::F64) };
            let arguments = Update { parameter, gradient, step: &exact, settings: &settings, slots: &mut state.slots };
            state.step = match &condition {
                None => {
                    rule.update(arguments);
                    step
                }
                Some(condition) => {
                    update_if(&condition.to(device), arguments, &rule);
                    state.step.to(device) + condition.to(device).to(DType::I64)
                }
            };
            if was_variable {
                *parameter = internal::with_outermost(parameter, true);
            }
        });
    }

    /// Makes room for the state that a file holds, in place of any there is.
    fn expect_saved(&mut self, saved: &[&str]) {
        let path_of = |key: &str, name: &str| -> Option<String> {
            let path = key.strip_prefix("state.")?.strip_suffix(name)?;
            if path.is_empty() { Some(String::new()) } else { path.strip_suffix('.').map(str::to_owned) }
        };
        let keys: std::collections::HashSet<&str> = saved.iter().copied().collect();
        let state = |path: String| {
            let key = |name| if path.is_empty() { format!("state.{name}") } else { format!("state.{path}.{name}") };
            let slots =
                self.kind.slots.iter().map(|name| keys.contains(&*key(name)).then_some(internal::VACANT)).collect();
            State { path, step: internal::operand(0), slots }
        };
        self.states = saved.iter().filter_map(|key| path_of(key, "step")).map(state).collect();
    }
}

/// Both visits name the same leaves: `lr`, `groups.1.lr`, `state.fc.weight.step` and so on.
macro_rules! visit_engine {
    ($engine:ident, $visitor:ident, $iter:ident $($mutability:tt)?) => {
        let kind = $engine.kind;
        $visitor.field("initial_lr", &$($mutability)? $engine.initial_lr);
        for (number, group) in $engine.groups.$iter().enumerate() {
            for (Setting { name, .. }, value) in kind.settings.iter().zip(group.settings.$iter()) {
                if number == 0 { $visitor.field(name, value) } else { $visitor.field(format_args!("groups.{number}.{name}"), value) }
            }
        }

        for State { path, step, slots } in $engine.states.$iter() {
            let separator = if path.is_empty() { "" } else { "." };
            let mut visit = |name: &str, leaf: &$($mutability)? Tensor| {
                $visitor.field(format_args!("state.{path}{separator}{name}"), leaf);
            };
            visit("step", step);
            for (name, slot) in kind.slots.iter().zip(slots) {
                if let Some(slot) = slot {
                    visit(name, slot);
                }
            }
        }
    };
}

impl Tree for Engine {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visit_engine!(self, visitor, iter);
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        if let Some(saved) = visitor.saved_paths().filter(|saved| !saved.is_empty()) {
            self.expect_saved(&saved);
        }
        visit_engine!(self, visitor, iter_mut mut);
    }

    fn mirror(&self) -> Engine {
        self.clone()
    }

    fn same_structure(&self, other: &Engine) -> bool {
        let same = |a: &[Option<Tensor>], b: &[Option<Tensor>]| {
            a.iter().map(Option::is_some).eq(b.iter().map(Option::is_some))
        };
        (self.groups.len(), self.states.len()) == (other.groups.len(), other.states.len())
            && self.groups.iter().zip(&other.groups).all(|(a, b)| a.path == b.path && same(&a.settings, &b.settings))
            && self.states.iter().zip(&other.states).all(|(a, b)| a.path == b.path && same(&a.slots, &b.slots))
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names = self.kind.settings.iter().map(|setting| setting.name);
        f.debug_map().entries(names.zip(self.groups[0].settings.iter().flatten())).finish()
    }
}
