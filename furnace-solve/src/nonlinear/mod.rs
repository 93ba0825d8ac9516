//! Roots, fixed points and least squares. Each iterates without derivatives, and then takes those from the equation that it has solved.

pub(crate) mod anderson;
pub(crate) mod least_squares;
pub(crate) mod newton;

use furnace_core::internal::arguments::{at_least, options};
use furnace_core::internal::solvers::epsilon;
use furnace_core::{Int, Tensor, Tree, while_loop};

use crate::report::Report;
use crate::unknowns::tolerance;

options! {
    /// Options of [`newton_with`](crate::newton_with), [`anderson_with`](crate::anderson_with) and
    /// [`levenberg_marquardt_with`](crate::levenberg_marquardt_with).
    ///
    /// Each goes on until a step changes no element `x` by more than `atol + rtol * |x|`.
    NonlinearOptions {
        /// The relative tolerance. The default is about 4e-11 in `f64`, and 2e-5 in `f32`.
        rtol: Option<f64> = None, |rtol: f64| tolerance("rtol", rtol);
        /// The absolute tolerance. Its default is that of `rtol`.
        atol: Option<f64> = None, |atol: f64| tolerance("atol", atol);
        /// The most steps. The default is 1,000.
        max_steps: usize = 1000, |steps: impl Int| at_least("solve", "limit of steps", 0, steps);
        /// How many earlier steps Anderson's method combines. With 0 it is the plain iteration. The default is 5.
        history: usize = 5, |steps: impl Int| at_least("anderson", "history", 0, steps);
    }
}

struct Tolerance {
    rtol: f64,
    atol: f64,
    epsilon: f64,
}

impl Tolerance {
    fn new(options: &NonlinearOptions, like: &Tensor) -> Tolerance {
        let epsilon = epsilon(like.dtype());
        let usual = epsilon.powf(2.0 / 3.0);
        Tolerance { rtol: options.rtol.unwrap_or(usual), atol: options.atol.unwrap_or(usual), epsilon }
    }

    fn at(&self, x: &Tensor) -> Tensor {
        self.atol + self.rtol * x.abs()
    }

    fn is_small(&self, step: &Tensor, x: &Tensor) -> Tensor {
        step.abs().le(self.at(x)).all()
    }
}

/// Takes steps until one ends the solve, or they run out. `step` gets the report with itself counted.
fn iterate<S: Tree>(start: (S, Report), max_steps: usize, step: impl Fn(&S, Report) -> (S, Report)) -> (S, Report) {
    let goes_on = |(_, report): &(S, Report)| report.goes_on(max_steps);
    while_loop(goes_on, |(state, report)| step(state, report.after(1)), &start)
}
