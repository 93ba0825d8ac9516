//! What one kind of optimizer defines. The [engine](super::engine) does the rest.

use furnace_core::Tensor;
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

/// What one kind of optimizer does with a parameter.
pub(super) trait Rule {
    /// What is wrong with these settings, if they do not go together.
    fn objection(&self, _settings: &Settings) -> Option<&'static str> {
        None
    }

    /// The value with which the slot of this name starts, or `None` if these settings have no use for it.
    fn initial(&self, slot: &str, settings: &Settings) -> Option<Tensor>;

    /// The most tensors like a slot that [`update`](Self::update) holds at once, beside its arguments.
    fn temporaries(&self) -> usize;

    fn update(&self, update: Update);
}

/// The hyperparameters of one parameter. Each is a number leaf, or a tensor without dimensions.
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
