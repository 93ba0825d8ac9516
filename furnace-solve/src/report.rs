//! How a solve ended.

use std::fmt;

use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Error, ErrorKind, Result, Tensor, Tree, where_};

/// How one solve ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// The tolerance was met, or an ODE reached its last time.
    Success,
    /// An event ended an ODE. This too is a success.
    Event,
    /// The steps ran out.
    MaxSteps,
    /// The function gave a NaN or an infinity that the solver could not get around.
    NotFinite,
    /// No step makes progress. There may be no solution nearby, or the matrix may be singular.
    Stalled,
    /// An ODE's step became too small to change the time, as it does where the solution blows up.
    StepTooSmall,
}

impl Status {
    const ALL: [Status; 6] =
        [Self::Success, Self::Event, Self::MaxSteps, Self::NotFinite, Self::Stalled, Self::StepTooSmall];
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Status::Success => "it succeeded",
            Status::Event => "an event ended it",
            Status::MaxSteps => "it ran out of steps",
            Status::NotFinite => "it met a NaN or an infinity",
            Status::Stalled => "no step makes progress",
            Status::StepTooSmall => "its step became too small",
        })
    }
}

/// How a solve ended. It is a tree of tensors, so it can leave `vmap` and `compile`, with an element for each example.
#[derive(Clone, Debug, Tree)]
pub struct Report {
    /// The position of the [`Status`]. While a solve runs it is `MaxSteps`, which is the truth if it stops there.
    status: Tensor,
    /// The steps that were taken, as `i64`. An ODE's rejected steps count.
    pub steps: Tensor,
}

impl Report {
    /// Whether each example ended with [`Status::Success`] or [`Status::Event`], as bools.
    pub fn succeeded(&self) -> Tensor {
        self.status.le(Status::Event as i64)
    }

    /// Whether each example ended in this way, as bools.
    pub fn is(&self, status: Status) -> Tensor {
        self.status.eq(status as i64)
    }

    /// The status of a single solve.
    ///
    /// # Panics
    /// If there is not exactly one example, and wherever `item` does.
    #[track_caller]
    pub fn status(&self) -> Status {
        let statuses = self.statuses();
        ensure!(statuses.len() == 1, Shape, "status", "there are {} examples; use `statuses`", statuses.len());
        statuses[0]
    }

    /// The status of each example.
    #[track_caller]
    pub fn statuses(&self) -> Vec<Status> {
        let status = |code: i64| {
            ensure!((0..Status::ALL.len() as i64).contains(&code), Value, "statuses", "{code} stands for no status");
            Status::ALL[code as usize]
        };
        self.status.to_vec().into_iter().map(status).collect()
    }

    /// Turns a failure into an error.
    ///
    /// # Errors
    /// Of kind `Numerical`, naming the first example that failed, and why.
    #[track_caller]
    pub fn check(&self) -> Result<()> {
        let statuses = self.statuses();
        let Some(example) = statuses.iter().position(|status| !matches!(status, Status::Success | Status::Event))
        else {
            return Ok(());
        };
        let who = if self.status.ndim() == 0 { "the solver".to_owned() } else { format!("example {example}") };
        let (steps, status) = (self.steps.to_vec::<i64>()[example], statuses[example]);
        Err(Error::new(ErrorKind::Numerical, "solve", format_args!("{who} failed after {steps} steps: {status}")))
    }

    /// A solve that has taken no step, on the device of `like`.
    pub(crate) fn running(like: &Tensor) -> Report {
        let integers = like.device().with_dtype(DType::I64);
        Report { status: integers.full((), Status::MaxSteps as i64), steps: integers.zeros(()) }
    }

    pub(crate) fn goes_on(&self, max_steps: usize) -> Tensor {
        self.is(Status::MaxSteps) & self.steps.lt(i64::try_from(max_steps).unwrap_or(i64::MAX))
    }

    pub(crate) fn after(&self, steps: impl furnace_core::Operand) -> Report {
        Report { status: self.status.clone(), steps: &self.steps + steps }
    }

    /// Ends a solve that is still running, if the condition holds.
    pub(crate) fn end_if(self, condition: &Tensor, status: Status) -> Report {
        Report { status: where_(&(self.is(Status::MaxSteps) & condition), status as i64, &self.status), ..self }
    }
}

/// What a linear or nonlinear solver found.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
#[must_use]
pub struct Solution<T> {
    /// The solution, with its derivatives. Where the solver failed, it and they are NaN.
    pub value: T,
    /// The point where the solver stopped, even if it failed. It has no derivatives.
    pub last: T,
    /// How it ended.
    pub report: Report,
}

/// `x`, or NaN where it is not valid.
///
/// Unlike a choice, a product puts the NaN into derivatives too. It stays out of them if the user passes over that example.
pub(crate) fn nan_unless(is_valid: &Tensor, x: &Tensor) -> Tensor {
    x * where_(is_valid, x.like().ones(()), f64::NAN)
}
