//! Hyperparameters: what each may be, and the values that optimizers hold.

use std::ops::Deref;

use furnace_core::internal::errors::ensure;
use furnace_core::internal::{context, numbers, variables};
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{DType, Operand, Tensor, Tree};

/// A hyperparameter's name, default and range, as an [`UpdateRule`](super::UpdateRule) declares it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Setting {
    pub(super) name: &'static str,
    pub(super) default: f64,
    least: f64,
    most: f64,
    /// Whether it may be `most` itself.
    includes_most: bool,
}

impl Setting {
    pub(super) const LR: Setting = Setting::not_negative("lr", 0.0);

    /// A setting that may be any number but NaN.
    pub const fn new(name: &'static str, default: f64) -> Setting {
        Setting { name, default, least: f64::NEG_INFINITY, most: f64::INFINITY, includes_most: true }
    }

    /// Refuses numbers that are less than this.
    pub const fn at_least(self, least: f64) -> Setting {
        Setting { least, ..self }
    }

    /// Refuses numbers that are more than this.
    pub const fn at_most(self, most: f64) -> Setting {
        Setting { most, includes_most: true, ..self }
    }

    /// Refuses this number, and those that are more.
    pub const fn less_than(self, limit: f64) -> Setting {
        Setting { most: limit, includes_most: false, ..self }
    }

    pub(super) const fn not_negative(name: &'static str, default: f64) -> Setting {
        Setting::new(name, default).at_least(0.0)
    }

    pub(super) const fn below_one(name: &'static str, default: f64) -> Setting {
        Setting::not_negative(name, default).less_than(1.0)
    }

    fn describe_range(&self) -> String {
        let lower = self.least.is_finite().then(|| format!("at least {}", self.least));
        let words = if self.includes_most { "at most" } else { "less than" };
        let upper = self.most.is_finite().then(|| format!("{words} {}", self.most));
        let bounds: Vec<String> = lower.into_iter().chain(upper).collect();
        if bounds.is_empty() { "a number".to_owned() } else { bounds.join(" and ") }
    }

    /// Checks a number's range, or a tensor's shape.
    #[track_caller]
    pub(super) fn checked(&self, optimizer: &str, value: impl Operand) -> Value {
        let name = self.name;
        let value = numbers::operand(value);
        if !numbers::is_number(&value) {
            let shape = value.shape();
            ensure!(value.numel() == 1, Shape, optimizer, "`{name}` must have one element, but has shape {shape:?}");
            return Value(value.reshape(()));
        }
        let is_below = if self.includes_most { value.le(self.most) } else { value.lt(self.most) };
        let fits = holds(&value.ge(self.least)) && holds(&is_below);
        ensure!(fits, Value, optimizer, "`{name}` must be {}, but is {}", self.describe_range(), value.item());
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

/// `a` if `condition` holds, and otherwise `b`. Each is a number leaf or a tensor without dimensions, and both must be finite.
///
/// Traced code cannot branch on a number that changes from step to step, so there it computes the choice.
pub(super) fn choose(condition: &Tensor, a: &Tensor, b: &Tensor) -> Tensor {
    if numbers::is_number(condition) && !context::is_tracing() {
        return if holds(condition) { a } else { b }.clone();
    }
    let share = condition.to(DType::F64);
    a * &share + b * (1 - share)
}

/// Whether a setting is the number 0. A tensor counts as not, so that there is a derivative by it.
pub(super) fn is_zero(setting: &Tensor) -> bool {
    numbers::is_number(setting) && holds(&setting.eq(0))
}

/// A hyperparameter's value: a number leaf, or a tensor without dimensions. Either can be loaded from the other.
#[derive(Clone, Debug)]
pub(super) struct Value(pub(super) Tensor);

impl Value {
    pub(super) fn number(value: f64) -> Value {
        Value(numbers::operand(value))
    }

    /// Loads a value in place of a tensor. It stays a tensor of its kind if that holds the value exactly.
    fn load_over_tensor(&mut self, visitor: &mut VisitorMut<'_>) {
        let mut loaded = numbers::operand(f64::NAN);
        loaded.visit_mut(visitor);
        let number = loaded.item();
        if number.is_nan() {
            return;
        }
        let tensor = self.0.device().tensor(number).to(self.0.dtype());
        self.0 = if tensor.item() == number {
            variables::with_outermost(&tensor, variables::has_outermost(&self.0))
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
        if visitor.is_loading() && !numbers::is_number(&self.0) {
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
