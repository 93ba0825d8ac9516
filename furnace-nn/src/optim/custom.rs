//! Optimizers that users write.

use furnace_core::internal::backends::Dims;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::numbers::{as_tensor, operand};
use furnace_core::{Operand, Tensor, Tree};

use super::engine::Engine;
use super::interface::optimizer;
use super::rule::{Kind, Rule, Settings, Update};
use super::setting::Setting;

/// What an optimizer of your own does with one parameter. [`Custom`] makes an optimizer of it.
///
/// That has all that Furnace's own have: groups, schedulers, saving, compiling, tied and unused parameters, and derivatives by
/// its hyperparameters. Plain fields of the rule are switches for the whole optimizer, and are saved too.
///
/// ```
/// use furnace::optim::{Custom, Setting, Step, UpdateRule};
/// use furnace::prelude::*;
///
/// #[derive(Clone, Tree)]
/// struct Signum;
///
/// impl UpdateRule for Signum {
///     const NAME: &str = "Signum";
///     const SETTINGS: &[Setting] = &[Setting::new("momentum", 0.9).at_least(0.0).less_than(1.0)];
///     const STATE: &[&str] = &["mean"];
///
///     fn update(&self, parameter: &mut Tensor, state: &mut [Tensor], step: &Step) {
///         state[0] = step.gradient().lerp(&state[0], step.setting("momentum"));
///         *parameter -= state[0].sign() * step.lr();
///     }
/// }
///
/// let mut signum = Custom::new(Signum, 0.25).set("momentum", 0.5).group("1", |group| group.lr(0.5));
/// let mut weights = (tensor(1.0), tensor(1.0));
/// signum.step(&mut weights, &(tensor(3.0), tensor(-3.0)));
/// assert_eq!(weights, (tensor(0.75), tensor(1.5)));
/// ```
pub trait UpdateRule: Tree {
    /// The optimizer's name in errors.
    const NAME: &'static str;

    /// Its hyperparameters other than the learning rate.
    const SETTINGS: &'static [Setting] = &[];

    /// The names of the tensors that it keeps for each parameter. They start as zeros.
    const STATE: &'static [&'static str] = &[];

    /// Whether the update of each row depends on no other row, which sharding it over processes needs. Each state must
    /// then have a row for each of the parameter's, or no dimensions.
    const IS_ROWWISE: bool = false;

    /// The shape of the state of this name, for a parameter of `shape`. The default is the same shape.
    fn state_shape(&self, name: &str, shape: &[usize]) -> Vec<usize> {
        let _ = name;
        shape.to_vec()
    }

    /// Updates a parameter and its state, which is in the order of [`STATE`](Self::STATE).
    ///
    /// A 16-bit parameter comes in `f32`, as its gradient and state do, and is rounded afterwards.
    fn update(&self, parameter: &mut Tensor, state: &mut [Tensor], step: &Step<'_>);
}

/// What an [`UpdateRule`] is told about one update. The count and the hyperparameters are tensors without dimensions.
pub struct Step<'a> {
    kind: &'static Kind,
    gradient: Tensor,
    count: &'a Tensor,
    settings: &'a Settings,
}

impl Step<'_> {
    /// The parameter's gradient.
    pub fn gradient(&self) -> &Tensor {
        &self.gradient
    }

    /// The number of this update of the parameter, from 1.
    pub fn count(&self) -> Tensor {
        as_tensor(self.count, self.gradient.device())
    }

    /// The parameter's learning rate.
    pub fn lr(&self) -> Tensor {
        as_tensor(&self.settings.lr, self.gradient.device())
    }

    /// The parameter's value of one of the [`SETTINGS`](UpdateRule::SETTINGS).
    #[track_caller]
    pub fn setting(&self, name: &str) -> Tensor {
        as_tensor(&self.settings.others[self.kind.position_of(name)], self.gradient.device())
    }
}

impl std::fmt::Debug for Step<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Step").field("count", self.count).field("lr", &self.settings.lr).finish_non_exhaustive()
    }
}

/// The optimizer of an [`UpdateRule`].
#[derive(Clone, Debug, Tree)]
pub struct Custom<R: UpdateRule> {
    #[tree(flatten)]
    engine: Engine,
    #[tree(rename = "rule")]
    rule: R,
}

optimizer!(Custom<R: UpdateRule> {});

impl<R: UpdateRule> Custom<R> {
    /// Makes the optimizer with a learning rate.
    ///
    /// # Panics
    /// If two settings or two states have one name, or a name is one that the optimizer's own leaves have.
    #[track_caller]
    pub fn new(rule: R, lr: impl Operand) -> Custom<R> {
        let settings: Vec<&str> = R::SETTINGS.iter().map(|setting| setting.name).collect();
        let own_names =
            ["lr", "initial_lr", "scheduled", "groups", "selector", "params", "has_params", "state", "rule"];
        check_names(R::NAME, "setting", &settings, &own_names);
        check_names(R::NAME, "state", R::STATE, &["step"]);
        Custom { engine: Engine::new(kind_of::<R>(), lr), rule }
    }

    /// Sets one of the rule's [`SETTINGS`](UpdateRule::SETTINGS) to a number, or to a tensor with one element.
    #[must_use]
    #[track_caller]
    pub fn set(mut self, name: &str, value: impl Operand) -> Custom<R> {
        self.engine.configure(name, value);
        self
    }
}

fn kind_of<R: UpdateRule>() -> &'static Kind {
    const { &Kind { name: R::NAME, settings: R::SETTINGS, slots: R::STATE } }
}

/// The names become parts of paths in a checkpoint.
#[track_caller]
fn check_names(optimizer: &str, role: &str, names: &[&str], taken: &[&str]) {
    for (position, name) in names.iter().enumerate() {
        let is_free = !taken.contains(name) && !names[..position].contains(name);
        ensure!(is_free, Value, optimizer, "the name `{name}` is in use; give the {role} another");
        ensure!(
            !name.is_empty() && !name.contains('.'),
            Value,
            optimizer,
            "`{name}` cannot name a {role}; use one word"
        );
    }
}

impl<R: UpdateRule> Rule for R {
    fn is_rowwise(&self) -> bool {
        R::IS_ROWWISE
    }

    fn slot_shape(&self, slot: &str, shape: &[usize]) -> Option<Dims> {
        Some(self.state_shape(slot, shape).into())
    }

    fn initial(&self, _: &str, _: &Settings) -> Option<Tensor> {
        Some(operand(0))
    }

    /// A guess. If the rule runs out of memory all the same, the optimizer is poisoned.
    fn temporaries(&self) -> usize {
        4
    }

    fn update(&self, Update { parameter, gradient, step, settings, slots }: Update) {
        let (dtype, wide) = (parameter.dtype(), parameter.dtype().accumulator());
        let step = Step { kind: kind_of::<R>(), gradient: gradient.to(wide), count: step, settings };
        let mut state: Vec<Tensor> = slots.iter_mut().filter_map(Option::take).collect();
        *parameter = parameter.to(wide);
        UpdateRule::update(self, parameter, &mut state, &step);

        *parameter = parameter.to(dtype);
        expect_shape::<R>("the parameter", parameter, gradient.shape());
        for ((name, slot), updated) in R::STATE.iter().zip(slots).zip(state) {
            expect_shape::<R>(format_args!("`{name}`"), &updated, &self.state_shape(name, gradient.shape()));
            *slot = Some(updated.to(wide));
        }
    }
}

fn expect_shape<R: UpdateRule>(role: impl std::fmt::Display, updated: &Tensor, expected: &[usize]) {
    let shape = updated.shape();
    ensure!(shape == expected, Shape, R::NAME, "`update` gave {role} the shape {shape:?}; keep it at {expected:?}");
}
