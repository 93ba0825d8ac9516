//! The choices that an ODE solve leaves to the user.

use std::fmt;

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{Checkpointing, DType, Int, Tensor};

use super::NAME;
use crate::unknowns::tolerance;

/// How to take a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OdeMethod {
    /// Tsitouras's adaptive explicit method of order 5.
    #[default]
    Tsitouras,
    /// Dormand and Prince's adaptive explicit method of order 5: SciPy's `RK45`.
    DormandPrince,
    /// The classical Runge-Kutta method of order 4. It needs [`OdeOptions::fixed_step`].
    RungeKutta4,
    /// The symplectic Störmer-Verlet method of order 2, whose error in the energy does not drift. It needs
    /// [`OdeOptions::fixed_step`].
    ///
    /// The state is a pair of positions and momenta. The slope of each must not depend on itself.
    Verlet,
    /// Rodas4, an adaptive, linearly implicit and L-stable method of order 4, for stiff problems. It forms the Jacobian.
    Rosenbrock,
}

/// How reverse mode differentiates a solve. Forward mode always goes through the steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OdeGradient {
    /// Through the accepted steps, whose sizes count as constants. It keeps the state and the slope at each, or fewer with
    /// [`OdeOptions::checkpointing`].
    #[default]
    Steps,
    /// By solving the adjoint equation backward from each output time to the one before, which keeps only the outputs.
    ///
    /// The state is solved backward with it. Where that does not arrive at the earlier output, as after a fast decay, the interval
    /// is differentiated through its steps instead.
    Adjoint,
}

/// Which changes of sign are an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Crossing {
    /// Both.
    #[default]
    Either,
    /// From negative to positive, in the direction of the solve.
    Rising,
    /// From positive to negative.
    Falling,
}

/// The options that do not depend on the type of the state.
#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub(super) method: OdeMethod,
    rtol: Option<f64>,
    atol: Option<f64>,
    pub(super) fixed_step: Option<f64>,
    pub(super) first_step: Option<f64>,
    pub(super) largest_step: Option<f64>,
    max_steps: Option<usize>,
    pub(super) gradient: OdeGradient,
    pub(super) checkpointing: Checkpointing,
    pub(super) crossing: Crossing,
}

impl Settings {
    /// The error that a step may make in elements of this size.
    pub(super) fn tolerance(&self, size: &Tensor) -> Tensor {
        let (rtol, atol, least) = match size.dtype() {
            DType::F64 => (1e-7, 1e-9, f64::MIN_POSITIVE),
            _ => (1e-4, 1e-6, f32::MIN_POSITIVE.into()),
        };
        self.atol.unwrap_or(atol).max(least) + self.rtol.unwrap_or(rtol) * size
    }

    pub(super) fn max_steps(&self) -> usize {
        self.max_steps.unwrap_or(if self.fixed_step.is_some() { 100_000_000 } else { 100_000 })
    }
}

type Event<'a, Y> = Box<dyn Fn(&Tensor, &Y) -> Tensor + 'a>;

/// Options of [`ode_with`](crate::ode_with).
///
/// An adaptive method keeps the root mean square of each step's error, in units of `atol + rtol * |y|`, below 1.
#[must_use]
pub struct OdeOptions<'a, Y> {
    pub(super) settings: Settings,
    pub(super) event: Option<Event<'a, Y>>,
}

#[track_caller]
fn step_size(name: &str, size: f64) -> Option<f64> {
    ensure!(size > 0.0 && size.is_finite(), Value, NAME, "`{name}` must be finite and more than 0, but is {size}");
    Some(size)
}

impl<'a, Y> OdeOptions<'a, Y> {
    /// The default options.
    pub fn new() -> Self {
        OdeOptions { settings: Settings::default(), event: None }
    }

    /// The method. The default is [`OdeMethod::Tsitouras`].
    pub fn method(mut self, method: OdeMethod) -> Self {
        self.settings.method = method;
        self
    }

    /// The relative tolerance. The default is 1e-7 in `f64`, and 1e-4 in `f32`.
    #[track_caller]
    pub fn rtol(mut self, rtol: f64) -> Self {
        self.settings.rtol = tolerance("rtol", rtol);
        self
    }

    /// The absolute tolerance. The default is 1e-9 in `f64`, and 1e-6 in `f32`.
    #[track_caller]
    pub fn atol(mut self, atol: f64) -> Self {
        self.settings.atol = tolerance("atol", atol);
        self
    }

    /// Makes every step but the last this long, with any method. Nothing then controls the error.
    #[track_caller]
    pub fn fixed_step(mut self, size: f64) -> Self {
        self.settings.fixed_step = step_size("fixed_step", size);
        self
    }

    /// The size of the first attempt. By default it is estimated from the slope.
    #[track_caller]
    pub fn first_step(mut self, size: f64) -> Self {
        self.settings.first_step = step_size("first_step", size);
        self
    }

    /// A bound on the size of adaptive steps, so that none passes over a short pulse of the slope or of the event.
    #[track_caller]
    pub fn largest_step(mut self, size: f64) -> Self {
        self.settings.largest_step = step_size("largest_step", size);
        self
    }

    /// The most steps, rejected ones included. The default is 100,000, or 100,000,000 with a fixed step.
    #[track_caller]
    pub fn max_steps(mut self, steps: impl Int) -> Self {
        self.settings.max_steps = Some(at_least(NAME, "limit of steps", 0, steps));
        self
    }

    /// How reverse mode differentiates the solve. The default is [`OdeGradient::Steps`].
    pub fn gradient(mut self, gradient: OdeGradient) -> Self {
        self.settings.gradient = gradient;
        self
    }

    /// How many of the steps between two output times reverse mode keeps. The default is [`Checkpointing::Off`], for all.
    pub fn checkpointing(mut self, checkpointing: Checkpointing) -> Self {
        self.settings.checkpointing = checkpointing;
        self
    }

    /// Ends the solve when `event(t, y)`, one number, reaches zero. A zero at the start does not count.
    pub fn event(mut self, event: impl Fn(&Tensor, &Y) -> Tensor + 'a) -> Self {
        self.event = Some(Box::new(event));
        self
    }

    /// From which side the event must reach zero. The default is [`Crossing::Either`].
    pub fn crossing(mut self, crossing: Crossing) -> Self {
        self.settings.crossing = crossing;
        self
    }
}

impl<Y> Default for OdeOptions<'_, Y> {
    fn default() -> Self {
        Self::new()
    }
}

impl<Y> fmt::Debug for OdeOptions<'_, Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OdeOptions").field("settings", &self.settings).finish_non_exhaustive()
    }
}
