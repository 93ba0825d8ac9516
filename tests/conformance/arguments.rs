//! A case's arguments, with its tensors as the check at hand has transformed them.

use std::collections::BTreeMap;

use furnace::{DType, Scalar, Tensor};
use serde_json::Value;

use crate::case::{complex, dtype, float, int, list};

pub struct Arguments<'a> {
    pub json: &'a Value,
    pub tensors: &'a BTreeMap<String, Tensor>,
}

/// Evaluates an expression with each name bound to that argument, as a tensor or as a number.
macro_rules! with_operands {
    ($arguments:ident, [] $body:expr) => { $body };
    ($arguments:ident, [$name:ident $($rest:ident)*] $body:expr) => {
        match $arguments.maybe_tensor(stringify!($name)) {
            Some($name) => with_operands!($arguments, [$($rest)*] $body),
            None => {
                let $name = $arguments.scalar(stringify!($name));
                with_operands!($arguments, [$($rest)*] $body)
            }
        }
    };
}
pub(crate) use with_operands;

impl<'a> Arguments<'a> {
    pub fn get(&self, name: &str) -> &'a Value {
        self.json.get(name).unwrap_or_else(|| panic!("the case has no argument `{name}`"))
    }

    /// Reads an argument that may be null.
    pub fn maybe<T>(&self, name: &str, read: fn(&Self, &str) -> T) -> Option<T> {
        (!self.get(name).is_null()).then(|| read(self, name))
    }

    pub fn maybe_tensor(&self, name: &str) -> Option<&'a Tensor> {
        self.tensors.get(name)
    }

    pub fn tensor(&self, name: &str) -> &'a Tensor {
        self.maybe_tensor(name).unwrap_or_else(|| panic!("`{name}` is not a tensor"))
    }

    pub fn tensor_list(&self, name: &str) -> Vec<Tensor> {
        (0..list(self.get(name)).len()).map(|position| self.tensor(&format!("{name}/{position}")).clone()).collect()
    }

    pub fn scalar(&self, name: &str) -> Scalar {
        let (kind, value) = (&self.get(name)["kind"], &self.get(name)["value"]);
        match kind.as_str() {
            Some("float") => float(value).into(),
            Some("int") => int(value).into(),
            Some("complex") => complex(value).into(),
            Some("bool") => (value == true).into(),
            _ => panic!("`{name}` is not a scalar"),
        }
    }

    pub fn int(&self, name: &str) -> i64 {
        int(self.get(name))
    }

    pub fn ints(&self, name: &str) -> Vec<i64> {
        list(self.get(name)).iter().map(int).collect()
    }

    pub fn float(&self, name: &str) -> f64 {
        float(self.get(name))
    }

    pub fn floats(&self, name: &str) -> Vec<f64> {
        list(self.get(name)).iter().map(float).collect()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name) == true
    }

    /// The empty string if it is null.
    pub fn text(&self, name: &str) -> &'a str {
        self.get(name).as_str().unwrap_or("")
    }

    pub fn dtype(&self, name: &str) -> DType {
        dtype(self.get(name))
    }
}
