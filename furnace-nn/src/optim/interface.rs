//! What all optimizers that step from a gradient can do.

use furnace_core::{Operand, Tensor, Tree};

use super::rate::LearningRate;

/// An optimizer that takes a step from a gradient. Its main methods are also inherent ones, so this is needed only in generic code.
///
/// To write an optimizer, implement [`UpdateRule`](super::UpdateRule). Implement this for one that wraps another.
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

    /// The rate itself, which a scheduler can change without reading it. A wrapper should give that of the optimizer inside.
    ///
    /// Without it, schedulers use `current_lr` and `set_lr`. They then chain only outside `compile_mut`, and the rate has no derivative.
    fn learning_rate(&mut self) -> Option<&mut LearningRate> {
        None
    }

    /// Whether the update of each row, along dimension 0, depends on no other row. Processes can then share a parameter out.
    #[doc(hidden)]
    fn is_rowwise(&self) -> bool {
        false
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

    fn is_rowwise(&self) -> bool {
        O::is_rowwise(self)
    }
}

/// Gives a struct with the fields `engine` and `rule` the interface that all these optimizers have, and a builder method for
/// each named setting. The rule holds the switches, which are for the whole optimizer.
macro_rules! optimizer {
    ($name:ident $(<$rule:ident: $bound:ident>)? { $($(#[doc = $doc:literal])+ $setting:ident;)* }) => {
        impl$(<$rule: $bound>)? $name$(<$rule>)? {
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

            /// Gives the parameters that a [`Selector`](furnace_core::Selector) chooses, such as those under a path or a pattern,
            /// the hyperparameters that `configure` sets. Where groups overlap, the later one wins.
            #[must_use]
            #[track_caller]
            pub fn group(mut self, selector: impl Into<furnace_core::Selector>, configure: impl FnOnce(Self) -> Self) -> Self {
                let rule = furnace_core::Tree::mirror(&self.rule);
                let group = configure(Self { engine: self.engine.for_new_group(), rule });
                let same = furnace_core::Tree::same_structure(&group.rule, &self.rule);
                let name = self.engine.kind.name;
                furnace_core::internal::errors::ensure!(same, Value, name, "a switch holds for the whole optimizer; set it outside the group");
                self.engine.add_group(selector.into(), group.engine);
                self
            }

            /// Trains only the parameters that a [`Selector`](furnace_core::Selector) chooses, and leaves the others to another
            /// optimizer. The default is all of them.
            #[must_use]
            #[track_caller]
            pub fn params(mut self, selector: impl Into<furnace_core::Selector>) -> Self {
                self.engine.choose_params(selector.into());
                self
            }

            /// Updates `model` from its gradient, in place where no other tensor shares a weight's buffer. A parameter that
            /// the loss did not use is left alone, with its state.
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

        impl$(<$rule: $bound>)? super::Optimizer for $name$(<$rule>)? {
            #[track_caller]
            fn step<T: furnace_core::Tree>(&mut self, model: &mut T, gradients: &T) {
                Self::step(self, model, gradients);
            }

            #[track_caller]
            fn step_if<T: furnace_core::Tree>(&mut self, model: &mut T, gradients: &T, condition: &furnace_core::Tensor) {
                self.engine.step(&self.rule, model, gradients, Some(condition));
            }

            fn current_lr(&self) -> f64 {
                Self::current_lr(self)
            }

            #[track_caller]
            fn set_lr(&mut self, lr: impl furnace_core::Operand) {
                Self::set_lr(self, lr);
            }

            fn learning_rate(&mut self) -> Option<&mut super::rate::LearningRate> {
                Some(&mut self.engine.rate)
            }

            fn is_rowwise(&self) -> bool {
                super::rule::Rule::is_rowwise(&self.rule)
            }
        }
    };
}
pub(super) use optimizer;

/// Declares the builder method for the two settings `beta1` and `beta2`.
macro_rules! betas {
    () => {
        /// Sets how slowly the means of the gradient and of its square change. The defaults are 0.9 and 0.999.
        #[must_use]
        #[track_caller]
        pub fn betas(mut self, beta1: impl furnace_core::Operand, beta2: impl furnace_core::Operand) -> Self {
            self.engine.configure("beta1", beta1);
            self.engine.configure("beta2", beta2);
            self
        }
    };
}
pub(super) use betas;
