//! Hyperparameters: what each may be, and the values that optimizers hold.

use std::ops::Deref;

use furnace_core::internal::{self, ensure};
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{Operand, Tensor, Tree};

/// A hyperparameter's name, default and range.
pub(super) struct Setting {
    pub(super) name: &'static str,
    pub(super) default: f64,
    /// It must be less than this, and never negative.
    limit: Option<f64>,
}

impl Setting {
    pub(super) const LR: Setting = Setting::not_negative("lr", 0.0);

    pub(super) const fn not_negative(name: &'static str, default: f64) -> Setting {
        Setting { name, default, limit: None }
    }

    pub(super) const fn below_one(name: &'static str, default: f64) -> Setting {
        Setting { name, default, limit: Some(1.0) }
    }

    /// Checks a number's range, or a tensor's shape.
    #[track_caller]
    pub(super) fn checked(&self, optimizer: &str, value: impl Operand) -> Value {
        let name = self.name;
        let value = internal::operand(value);
        if !internal::is_number(&value) {
            let shape = value.shape();
            ensure!(value.numel() == 1, Shape, optimizer, "`{name}` must have one element, but has shape {shape:?}");
            return Value(value.reshape(()));
        }
        let fits = holds(&value.ge(0)) && self.limit.is_none_or(|limit| holds(&value.lt(limit)));
        let below = || self.limit.map_or(String::new(), |limit| format!(" and less than {limit}"));
        ensure!(fits, Value, optimizer, "`{name}` must be at least 0{}, but is {}", below(), value.item());
        // An integer becomes a float, so that a compiled step need not be traced again for it.
        Value(value * 1.0)
    }
}

/// Reads a comparison of number leaves.
///
/// A compiled step is tied to whatever it reads. Reading the comparison, and not the numbers, lets it take other values
/// without a new trace.
pub(super) fn holds(comparison: &Tensor) -> bool {
    comparison.item_as()
}

/// Whether a setting is the number 0. A tensor counts as not, so that there is a derivative by it.
pub(super) fn is_zero(setting: &Tensor) -> bool {
    internal::is_number(setting) && holds(&setting.eq(0))
}

/// A hyperparameter's value: a number leaf, or a tensor without dimensions. Either can be loaded from the other.
#[derive(Clone, Debug)]
pub(super) struct Value(pub(super) Tensor);

impl Value {
    pub(super) fn number(value: f64) -> Value {
        Value(internal::operand(value))
    }

    /// Loads a value in place of a tensor. It stays a tensor of its kind if that holds the value exactly.
    fn load_over_tensor(&mut self, visitor: &mut VisitorMut<'_>) {
        let mut loaded = internal::operand(f64::NAN);
        loaded.visit_mut(visitor);
        let number = loaded.item();
        if number.is_nan() {
            return;
        }
        let tensor = self.0.device().tensor(number).to(self.0.dtype());
        self.0 = if tensor.item() == number {
            internal::with_outermost(&tensor, internal::has_outermost(&self.0))
        } else {
            loaded
        };
    }
}

impl Deref for Value {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}

impl Tree for Value {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.visit(visitor);
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        if visitor.is_loading() && !internal::is_number(&self.0) {
            self.load_over_tensor(visitor);
        } else {
            self.0.visit_mut(visitor);
        }
    }

    fn mirror(&self) -> Value {
        self.clone()
    }

    fn same_structure(&self, _: &Value) -> bool {
        true
    }
}
