//! A requirement on values, which holds up in every transformation and in compiled code.

use crate::dispatch::{Arg, Batch, Effects, Host, Outputs, Plan, Primitive, apply};
use crate::{Error, ErrorKind, Tensor};

/// `[holds] -> []`: raises this error unless the one bool is true.
#[derive(Clone, Debug)]
pub(crate) struct Check(Error);

impl Primitive for Check {
    fn name(&self) -> &'static str {
        "check"
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Host(Host { outputs: Vec::new(), effects: Effects::Checks })
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        if !inputs[0].item_as::<bool>() {
            self.0.clone().raise();
        }
        Outputs::new()
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        apply(self, &mut [Arg::Kept(&batch.input(0).all())])
    }
}

impl Tensor {
    /// Raises an error unless all these bools are true, in every example.
    #[track_caller]
    pub(crate) fn expect_all(&self, operation: &str, requirement: &str) {
        self.expect_all_or(Error::new(ErrorKind::Value, operation, requirement));
    }

    #[track_caller]
    pub(crate) fn expect_all_or(&self, error: Error) {
        apply(&Check(error), &mut [Arg::Kept(&self.all())]);
    }
}
