//! One step of each method. None divides by the step's size, so a step of size 0 is valid, and changes nothing.

use furnace_core::internal::solvers::{Closure, solve_dense};
use furnace_core::{Tensor, Tree, cat, diff, jacfwd};

use super::options::OdeMethod;
use super::tableaux::{CLASSICAL, DORMAND_PRINCE, TSITOURAS, Tableau, rodas};
use crate::unknowns::join;

/// Where a step of size `h` has led.
#[derive(Tree)]
pub(super) struct Step {
    pub(super) y: Tensor,
    pub(super) slope: Tensor,
    /// At a time `u * h` after the end, with `u` from -1 to 0, the state is `y + u * h * polynomial(u)`. The lowest power is first.
    pub(super) polynomial: [Tensor; 4],
    /// An estimate of the error in `y`.
    pub(super) error: Tensor,
}

impl Step {
    /// The step of size 0.
    pub(super) fn at_rest(y: &Tensor, slope: &Tensor) -> Step {
        let zero = y.zeros_like();
        let polynomial = [slope.clone(), zero.clone(), zero.clone(), zero.clone()];
        Step { y: y.clone(), slope: slope.clone(), polynomial, error: zero }
    }

    /// The state at this offset from the step's end, if its signed size was `h`.
    pub(super) fn interpolate(&self, offset: &Tensor, h: &Tensor) -> Tensor {
        let u = offset / h.masked_fill(&h.eq(0), 1);
        let [constant, linear, square, cubic] = &self.polynomial;
        &self.y + offset * (constant + &u * (linear + &u * (square + &u * cubic)))
    }

    /// The interpolant's slopes at the step's start and at its end. In a stiff problem, the equation's own magnify the state's error.
    pub(super) fn interpolated_slopes(&self) -> [Tensor; 2] {
        let [constant, linear, square, cubic] = &self.polynomial;
        [constant - 2 * linear + 3 * square - 4 * cubic, constant.clone()]
    }

    pub(super) fn into_list(self) -> Vec<Tensor> {
        [self.y, self.slope, self.error].into_iter().chain(self.polynomial).collect()
    }

    pub(super) fn from_list(list: Vec<Tensor>) -> Step {
        let [y, slope, error, polynomial @ ..]: [Tensor; 7] = list.try_into().expect("a step has seven tensors");
        Step { y, slope, polynomial, error }
    }
}

/// The slope as one vector. The closure gives a part for each tensor of the user's state.
pub(super) fn slope_at(f: &Closure, t: &Tensor, y: &Tensor) -> Tensor {
    join(f.call(&[t, y]))
}

impl OdeMethod {
    /// The power of the step's size that the estimate of its error grows with.
    pub(super) fn error_power(self) -> f64 {
        if self == OdeMethod::Rosenbrock { 4.0 } else { 5.0 }
    }

    /// Steps from `y` at `t`, where the slope is known, to `t + h`.
    pub(super) fn step(self, f: &Closure, t: &Tensor, y: &Tensor, slope: &Tensor, h: &Tensor) -> Step {
        let start = Start { f, t, y, slope, h };
        match self {
            OdeMethod::Tsitouras => start.runge_kutta(&TSITOURAS),
            OdeMethod::DormandPrince => start.runge_kutta(&DORMAND_PRINCE),
            OdeMethod::RungeKutta4 => start.runge_kutta(&CLASSICAL),
            OdeMethod::Verlet => start.verlet(),
            OdeMethod::Rosenbrock => start.rosenbrock(),
        }
    }
}

struct Start<'a> {
    f: &'a Closure,
    t: &'a Tensor,
    y: &'a Tensor,
    slope: &'a Tensor,
    h: &'a Tensor,
}

impl Start<'_> {
    fn combine(&self, weights: &[f64], slopes: &[Tensor]) -> Tensor {
        let terms = weights.iter().zip(slopes).filter(|(weight, _)| **weight != 0.0);
        terms
            .map(|(&weight, slope)| weight * slope)
            .reduce(|sum, term| sum + term)
            .unwrap_or_else(|| self.y.zeros_like())
    }

    fn runge_kutta(&self, tableau: &Tableau) -> Step {
        let Start { f, t, y, h, .. } = *self;
        let mut slopes = vec![self.slope.clone()];
        let (mut mean, mut next) = (self.slope.clone(), y.clone());
        for (time, weights) in tableau.stages {
            mean = self.combine(weights, &slopes);
            next = y + h * &mean;
            slopes.push(slope_at(f, &(t + *time * h), &next));
        }
        let slope = slopes[slopes.len() - 1].clone();
        let polynomial = self.hermite(&mean, &slope, self.combine(tableau.quartic, &slopes));
        Step { y: next, slope, polynomial, error: h * self.combine(tableau.error, &slopes) }
    }

    /// The polynomial of the cubic that has the step's mean slope and the slopes at both ends, plus a quartic term.
    fn hermite(&self, mean: &Tensor, last: &Tensor, quartic: Tensor) -> [Tensor; 4] {
        let bend = self.slope + last - 2 * mean;
        [last.clone(), &bend + (last - mean) + &quartic, bend + 2 * &quartic, quartic]
    }

    fn verlet(&self) -> Step {
        let Start { f, t, h, .. } = *self;
        // The half of a slope that is not asked for is never computed.
        let half_of_slope = |half: usize, t: Tensor, q: &Tensor, p: &Tensor| {
            let parts = f.call(&[&t, &cat([q, p], 0)]);
            join(parts.chunks(parts.len() / 2).nth(half).expect("there are two halves").to_vec())
        };
        let size = self.y.numel() / 2;
        let (q, p) = (self.y.narrow(0, 0, size), self.y.narrow(0, size, size));
        let force = self.slope.narrow(0, size, size);

        let halfway = p + h / 2 * &force;
        let velocity = half_of_slope(0, t + h / 2, &q, &halfway);
        let q = q + h * &velocity;
        let last_force = half_of_slope(1, t + h, &q, &halfway);
        let p = halfway + h / 2 * &last_force;

        let slope = cat([&half_of_slope(0, t + h, &q, &p), &last_force], 0);
        let mean = cat([velocity, (force + last_force) / 2], 0);
        let zero = self.y.zeros_like();
        Step { y: cat([q, p], 0), polynomial: self.hermite(&mean, &slope, zero.clone()), slope, error: zero }
    }

    fn rosenbrock(&self) -> Step {
        let Start { f, t, y, h, .. } = *self;
        let by_state = jacfwd(|y| slope_at(f, t, y), y);
        let by_time = diff(|t| slope_at(f, t, y), t);
        // All the stages solve with one matrix, which is therefore inverted once.
        let identity = y.like().eye(y.numel());
        let inverse = solve_dense(&(&identity / rodas::GAMMA - h * by_state), &identity);

        let mut stages = Vec::new();
        let mut mean = y.zeros_like();
        for stage in &rodas::STAGES {
            mean = self.combine(stage.state, &stages);
            let slope = if stages.is_empty() {
                self.slope.clone()
            } else {
                slope_at(f, &(t + stage.time * h), &(y + h * &mean))
            };
            stages.push(inverse.matmul(&(slope + self.combine(stage.coupling, &stages) + stage.drift * h * &by_time)));
        }
        // The last stage corrects a solution of order 3 to one of order 4.
        let correction = &stages[stages.len() - 1];
        let mean = mean + correction;
        let next = y + h * &mean;
        let [second, third] = rodas::INTERPOLANT.map(|weights| self.combine(&weights, &stages));
        let polynomial = [mean - &second - &third, -second - 2 * &third, -third, y.zeros_like()];
        Step { slope: slope_at(f, &(t + h), &next), y: next, polynomial, error: h * correction }
    }
}
