//! What all optimizers that step from a gradient can do.

use furnace_core::{Operand, Tensor, Tree};

use super::rate::LearningRate;

/// An optimizer that takes a step from a gradient. Its main methods are also inherent ones, so this is needed only in generic code.
pub trait Optimizer: Tree {
    /// Updates `model` from its gradient.
    fn step<T: Tree>(&mut self, model: &mut T, gradients: &T);

    /// Takes the step only if `condition`, one bool, is true. Furnace's optimizers do so without reading it, so that it
    /// works inside `compile_mut` and does not wait for a GPU.
    #[track_caller]
    fn step_if<T: Tree>(&mut self, model: &mut T, gradients: &T, condition: &Tensor) {
        if condition.item_as() {
            self.step(model, gradients);
        }
    }

    /// The learning rate of the parameters that are in no group.
    fn current_lr(&self) -> f64;

    /// Changes the learning rate. A group with a rate of its own keeps its ratio to the one that the optimizer was made with.
    fn set_lr(&mut self, lr: impl Operand);

    /// The rate of one of Furnace's own optimizers, which a scheduler can change without reading it.
    #[doc(hidden)]
    fn learning_rate(&mut self) -> Option<&mut LearningRate> {
        None
    }
}

impl<O: Optimizer> Optimizer for Box<O> {
    #[track_caller]
    fn step<T: Tree>(&mut self, model: &mut T, gradients: &T) {
        O::step(self, model, gradients);
    }

    #[track_caller]
    fn step_if<T: Tree>(&mut self, model: &mut T, gradients: &T, condition: &Tensor) {
        O::step_if(self, model, gradients, condition);
    }

    fn current_lr(&self) -> f64 {
        O::current_lr(self)
    }

    #[track_caller]
    fn set_lr(&mut self, lr: impl Operand) {
        O::set_lr(self, lr);
    }

    fn learning_rate(&mut self) -> Option<&mut LearningRate> {
        O::learning_rate(self)
    }
}

/// Gives a struct with the fields `engine` and `rule` the interface that all these optimizers have, and a builder method for
/// each named setting. The rule holds the switches, which are for the whole optimizer.
macro_rules! optimizer {
    ($name:ident { $($(#[doc = $doc:literal])+ $setting:ident;)* }) => {
        impl $name {
            /// Sets the learning rate, as `new` does. It is for use in [`group`](Self::group).
            #[must_use]
            #[track_caller]
            pub fn lr(mut self, lr: impl furnace_core::Operand) -> Self {
                self.engine.configure_lr(lr);
                self
            }

            $(
                $(#[doc = $doc])+
                #[must_use]
                #[track_caller]
                pub fn $setting(mut self, $setting: impl furnace_core::Operand) -> Self {
                    self.engine.configure(stringify!($setting), $setting);
                    self
                }
            )*

            /// Gives the parameters at `path` or under it the hyperparameters that `configure` sets. Where groups overlap, the
            /// later one wins.
            #[must_use]
            #[track_caller]
            pub fn group(mut self, path: &str, configure: impl FnOnce(Self) -> Self) -> Self {
                let group = configure(Self { engine: self.engine.for_new_group(), rule: self.rule.clone() });
                let same = furnace_core::Tree::same_structure(&group.rule, &self.rule);
                furnace_core::internal::ensure!(same, Value, stringify!($name), "a switch holds for the whole optimizer; set it outside the group");
                self.engine.add_group(path, group.engine);
                self
            }

            /// Updates `model` from its gradient, in place where no other tensor shares a weight's buffer.
            ///
            /// Enclosing transformations differentiate through the step. The graph of `requires_grad` is cut, and
            /// its variables stay variables. One variable in several fields is updated once, and stays one. A step that
            /// runs out of memory changes nothing.
            #[track_caller]
            pub fn step<T: furnace_core::Tree>(&mut self, model: &mut T, gradients: &T) {
                self.engine.step(&self.rule, model, gradients, None);
            }

            /// The learning rate of the parameters that are in no group.
            pub fn current_lr(&self) -> f64 {
                self.engine.rate.current().item()
            }

            /// Changes the learning rate. A group with a rate of its own keeps its ratio to the one given to `new`, and
            /// schedulers go on from the new rate.
            #[track_caller]
            pub fn set_lr(&mut self, lr: impl furnace_core::Operand) {
                self.engine.set_lr(lr);
            }
        }

        impl super::Optimizer for $name {
            #[track_caller]
            fn step<T: furnace_core::Tree>(&mut self, model: &mut T, gradients: &T) {
                $name::step(self, model, gradients);
            }

            #[track_caller]
            fn step_if<T: furnace_core::Tree>(&mut self, model: &mut T, gradients: &T, condition: &furnace_core::Tensor) {
                self.engine.step(&self.rule, model, gradients, Some(condition));
            }

            fn current_lr(&self) -> f64 {
                $name::current_lr(self)
            }

            #[track_caller]
            fn set_lr(&mut self, lr: impl furnace_core::Operand) {
                $name::set_lr(self, lr);
            }

            fn learning_rate(&mut self) -> Option<&mut super::rate::LearningRate> {
                Some(&mut self.engine.rate)
            }
        }
    };
}
pub(super) use optimizer;
