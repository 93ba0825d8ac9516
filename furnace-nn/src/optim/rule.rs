//! What one kind of optimizer defines. The [engine](super::engine) does the rest.

use furnace_core::Tensor;
use furnace_core::internal::backends::Dims;
use furnace_core::internal::errors::fail;
use smallvec::SmallVec;

use super::setting::{Setting, is_zero};

/// The names of one kind of optimizer, as errors and files have them.
pub(super) struct Kind {
    pub(super) name: &'static str,
    /// Its hyperparameters other than the learning rate.
    pub(super) settings: &'static [Setting],
    /// The tensors that it may keep for each parameter.
    pub(super) slots: &'static [&'static str],
}

impl Kind {
    /// The position of a hyperparameter among the settings.
    #[track_caller]
    pub(super) fn position_of(&self, name: &str) -> usize {
        let Some(position) = self.settings.iter().position(|setting| setting.name == name) else {
            let known: Vec<&str> = self.settings.iter().map(|setting| setting.name).collect();
            fail!(Value, self.name, "there is no setting `{name}`; beside the learning rate, it has {known:?}");
        };
        position
    }
}

/// What one kind of optimizer does with a parameter.
pub(super) trait Rule {
    /// What is wrong with these settings, if they do not go together.
    fn objection(&self, _settings: &Settings) -> Option<&'static str> {
        None
    }

    /// What is wrong with a parameter of this shape, if it cannot be updated. The words follow the parameter's name.
    fn objection_to_shape(&self, _shape: &[usize]) -> Option<String> {
        None
    }

    /// Whether each row's update depends only on that row of the parameter, the gradient and the slots.
    fn is_rowwise(&self) -> bool {
        true
    }

    /// What an update does to a row whose gradient is all zeros.
    fn idle_rows(&self, _settings: &Settings) -> IdleRows {
        IdleRows::Change
    }

    /// The shape of the slot of this name for a parameter of `shape`, or `None` if such a parameter has no use for it.
    fn slot_shape(&self, _slot: &str, shape: &[usize]) -> Option<Dims> {
        Some(shape.into())
    }

    /// The value with which the slot of this name starts, or `None` if these settings have no use for it.
    fn initial(&self, slot: &str, settings: &Settings) -> Option<Tensor>;

    /// The most tensors like a slot that [`update`](Self::update) holds at once, beside its arguments.
    fn temporaries(&self) -> usize;

    fn update(&self, update: Update);
}

/// What becomes of the rows whose gradient is all zeros. Where they stay, a sparse gradient costs only the rows that it has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IdleRows {
    Change,
    /// The update leaves them as they are.
    Stay,
    /// The update would change them, and the engine puts them back.
    AreKept,
}

/// The hyperparameters of one parameter. Each is a number leaf, or a tensor without dimensions.
#[derive(Clone)]
pub(super) struct Settings {
    pub(super) lr: Tensor,
    /// In the order of [`Kind::settings`].
    pub(super) others: SmallVec<[Tensor; 4]>,
}

impl Settings {
    pub(super) fn others<const N: usize>(&self) -> &[Tensor; N] {
        self.others.as_slice().try_into().expect("a rule names every setting of its kind")
    }
}

/// The arguments of one parameter's update.
pub(super) struct Update<'a> {
    pub(super) parameter: &'a mut Tensor,
    pub(super) gradient: &'a Tensor,
    /// 1 in the first update.
    pub(super) step: &'a Tensor,
    pub(super) settings: &'a Settings,
    /// In the order of [`Kind::slots`], and in at least `f32`. Each that has an [initial value](Rule::initial) is there.
    pub(super) slots: &'a mut [Option<Tensor>],
}

/// The gradient with weight decay added, in the dtype of the slots.
pub(super) fn with_decay(gradient: &Tensor, parameter: &Tensor, decay: &Tensor) -> Tensor {
    let wide = parameter.dtype().accumulator();
    if is_zero(decay) { gradient.to(wide) } else { gradient.to(wide) + parameter.to(wide) * decay }
}

/// The parameter and its gradient in the dtype of the slots, after weight decay has shrunk the one or been added to the other.
pub(super) fn decayed(update: &Update, decay: &Tensor, is_decoupled: bool) -> (Tensor, Tensor) {
    let wide = update.parameter.dtype().accumulator();
    if is_decoupled {
        (update.parameter.to(wide) * (1 - &update.settings.lr * decay), update.gradient.to(wide))
    } else {
        (update.parameter.to(wide), with_decay(update.gradient, update.parameter, decay))
    }
}

/// Keeps the share `beta` of a running mean, and takes the rest from `new`.
pub(super) fn move_mean(mean: &mut Tensor, beta: &Tensor, new: Tensor) {
    *mean *= beta;
    *mean += new * (1 - beta);
}
