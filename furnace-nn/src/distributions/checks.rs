//! Checking parameters: with an error for the whole batch, or with a report for each of its members.

use furnace_core::internal::errors::expect_all;
use furnace_core::{DType, Operand, Tensor, where_};

use super::parameter::Parameter;

/// The checks that one constructor makes.
pub(super) struct Checks {
    pub(super) distribution: &'static str,
    raises: bool,
    /// For each member, the position from 1 of its first invalid parameter, or 0.
    info: Option<Tensor>,
}

/// Which members passed one check. It has no tensor if a failure would have been an error.
pub(super) struct Passed(Option<Tensor>);

impl Checks {
    pub(super) fn raising(distribution: &'static str) -> Checks {
        Checks { distribution, raises: true, info: None }
    }

    pub(super) fn reporting(distribution: &'static str) -> Checks {
        Checks { distribution, raises: false, info: None }
    }

    /// Checks the parameter at `position`, counted from 1. `holds` has one bool for each member.
    #[track_caller]
    pub(super) fn require(&mut self, position: i32, holds: Tensor, requirement: &str) -> Passed {
        if self.raises {
            expect_all(&holds, self.distribution, requirement);
            return Passed(None);
        }
        let found = (!&holds).to(DType::I32) * position;
        self.info = Some(match self.info.take() {
            Some(earlier) => where_(&earlier.eq(0), found, &earlier),
            None => found,
        });
        Passed(Some(holds))
    }

    #[track_caller]
    pub(super) fn finite(&mut self, position: i32, name: &str, mut x: Parameter) -> Parameter {
        x.tensor = self.require(position, x.isfinite(), &format!("`{name}` must be finite")).or(&x, 0);
        x
    }

    #[track_caller]
    pub(super) fn positive(&mut self, position: i32, name: &str, mut x: Parameter) -> Parameter {
        x.tensor = self.require(position, is_positive(&x), &format!("`{name}` must be positive and finite")).or(&x, 1);
        x
    }

    pub(super) fn into_info(self) -> Tensor {
        self.info.expect("a constructor checks at least one parameter")
    }
}

impl Passed {
    /// `x`, with a valid stand-in for each member that failed, so that it spoils neither the others nor their gradients.
    #[track_caller]
    pub(super) fn or(&self, x: &Tensor, stand_in: impl Operand) -> Tensor {
        let Some(passed) = &self.0 else { return x.clone() };
        let mut shape = passed.shape().to_vec();
        shape.resize(x.ndim(), 1);
        where_(&passed.reshape(shape), x, stand_in)
    }
}

pub(super) fn is_positive(x: &Tensor) -> Tensor {
    x.gt(0) & x.lt(f64::INFINITY)
}

pub(super) fn is_not_negative(x: &Tensor) -> Tensor {
    x.ge(0) & x.lt(f64::INFINITY)
}

/// Declares a constructor and its `_ex` form, from a function that takes the [`Checks`] and then the same arguments.
macro_rules! constructors {
    ($name:ident: $($(#[doc = $doc:literal])+ $new:ident, $ex:ident = $build:ident($($argument:ident: $type:ty),+);)+) => {
        impl $name {$(
            $(#[doc = $doc])+
            #[track_caller]
            pub fn $new($($argument: $type),+) -> $name {
                $name::$build(&mut super::checks::Checks::raising(stringify!($name)), $($argument),+)
            }

            #[doc = concat!("As [`", stringify!($new), "`](Self::", stringify!($new), "), but")]
            /// [reports](super#invalid-parameters) the members of the batch that are invalid, instead of raising an error.
            #[track_caller]
            pub fn $ex($($argument: $type),+) -> ($name, Tensor) {
                let mut checks = super::checks::Checks::reporting(stringify!($name));
                let distribution = $name::$build(&mut checks, $($argument),+);
                (distribution, checks.into_info())
            }
        )+}
    };
}
pub(super) use constructors;
