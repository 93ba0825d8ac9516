//! Scientific programs: loops, solvers, tiny matrices and nested derivatives. Each has a function that makes its inputs, and a
//! [`check`] number that JAX and PyTorch agree on.

use std::f64::consts::PI;
use std::sync::OnceLock;

use furnace::implicit_fixed_point;
use furnace::prelude::*;
use furnace::solve::{self, OdeMethod, OdeOptions, Sparsity};

fn f64s() -> Device {
    default_device().with_dtype(DType::F64)
}

/// Values that look random, and that any library can make: element `k` is `sin(scale * (k + 1)²)`.
fn wave(scale: f64, shape: &[usize]) -> Tensor {
    let count: usize = shape.iter().product();
    let values: Vec<f64> = (1..=count).map(|k| (scale * (k * k) as f64).sin()).collect();
    f64s().tensor(values).reshape(shape)
}

/// One number that depends on every element of the results, and on their order.
pub fn check(results: &impl Tree) -> f64 {
    let values = results.named_tensors().into_iter().flat_map(|(_, leaf)| leaf.to_vec::<f64>());
    values.enumerate().map(|(k, value)| value * (2.0 + (k as f64).cos())).sum()
}

/// The transition and observation matrices, and the logarithms of their noises' variances.
type Filter = (Tensor, Tensor, Tensor, Tensor);

pub fn kalman_inputs() -> (Filter, Tensor) {
    let mut transition = 0.95 * f64s().eye(4);
    transition.set((0, 2), 0.1);
    transition.set((1, 3), 0.1);
    let observation = f64s().eye(4).i(..2) + 0.1 * wave(1.0, &[2, 4]);
    let times = f64s().tensor((0..2000).map(f64::from).collect::<Vec<_>>());
    let signal = (times.unsqueeze(1) * f64s().tensor([0.01, 0.013])).sin();
    let filter = (transition, observation, f64s().full([4], -3.0), f64s().full([2], -2.0));
    (filter, signal + 0.3 * wave(2.0, &[2000, 2]))
}

/// A Kalman filter's log-likelihood, and its gradient.
pub fn kalman((filter, observations): &(Filter, Tensor)) -> (Tensor, Filter) {
    let likelihood = |(f, h, q, r): &Filter| {
        let (q, r) = (q.exp().diag(0), r.exp().diag(0));
        let step = |(mean, covariance): &(Tensor, Tensor), y: &Tensor| {
            let mean = f.matmul(mean);
            let covariance = f.matmul(covariance).matmul(&f.t()) + &q;
            let surprise = y - h.matmul(&mean);
            let observed = h.matmul(&covariance);
            let spread = observed.matmul(&h.t()) + &r;
            let precision = linalg::inv(&spread);
            let gain = covariance.matmul(&h.t()).matmul(&precision);
            let cost = surprise.dot(&precision.matmul(&surprise)) + linalg::det(&spread).log();
            ((mean + gain.matmul(&surprise), covariance - gain.matmul(&observed)), cost)
        };
        -0.5 * scan(step, &(f64s().zeros([4]), f64s().eye(4)), observations).1.sum()
    };
    value_and_grad(likelihood, filter)
}

pub fn lorenz_inputs() -> (Tensor, Tensor) {
    (f64s().ones([3]), f64s().tensor([10.0, 28.0, 8.0 / 3.0]))
}

/// The gradient through 10,000 Runge-Kutta steps of the Lorenz system.
pub fn lorenz(point: &(Tensor, Tensor)) -> (Tensor, (Tensor, Tensor)) {
    const DT: f64 = 0.001;
    let loss = |(start, parameters): &(Tensor, Tensor)| {
        let [sigma, rho, beta] = [0, 1, 2].map(|k| parameters.i(k));
        let slope = |u: &Tensor| {
            let [x, y, z] = [0, 1, 2].map(|k| u.i(k));
            stack([&sigma * (&y - &x), &x * (&rho - &z) - &y, &x * &y - &beta * &z], 0)
        };
        let step = |_: &Tensor, u: &Tensor| {
            let k1 = slope(u);
            let k2 = slope(&(u + DT / 2.0 * &k1));
            let k3 = slope(&(u + DT / 2.0 * &k2));
            let k4 = slope(&(u + DT * &k3));
            u + DT / 6.0 * (k1 + 2 * (k2 + k3) + k4)
        };
        fori_loop(step, start, 0..10_000).square().sum()
    };
    value_and_grad(loss, point)
}

/// The weights of the input and of the state, and the bias.
type Gates = (Tensor, Tensor, Tensor);

pub fn cell_inputs() -> (Gates, Tensor, Tensor) {
    let gates = (wave(1.0, &[64, 128]) / 8, wave(2.0, &[64, 128]) / 8, wave(3.0, &[128]) / 8);
    let inputs = (gates, wave(4.0, &[256, 16, 64]), wave(5.0, &[256, 16, 64]) / 2 + 0.5);
    inputs.to(DType::F32)
}

/// The gradient through 256 steps of a gated recurrent cell.
pub fn cell((gates, inputs, targets): &(Gates, Tensor, Tensor)) -> (Tensor, Gates) {
    let loss = |(w, u, b): &Gates| {
        let step = |h: &Tensor, driven: &Tensor| {
            let both = driven + h.matmul(u);
            let (gate, candidate) = (both.i((.., ..64)), both.i((.., 64..)));
            let h = h + gate.sigmoid() * (candidate.tanh() - h);
            (h.clone(), h)
        };
        let (_, states) = scan(step, &targets.i(0).zeros_like(), &(inputs.matmul(w) + b));
        (states - targets).square().mean()
    };
    value_and_grad(loss, gates)
}

pub fn newton_inputs() -> (Tensor, Tensor) {
    let anomalies: Vec<f64> = (0..4096).map(|k| PI * (f64::from(k) + 0.5) / 4096.0).collect();
    (f64s().tensor(anomalies), 0.5 + 0.4 * wave(1.0, &[4096]))
}

/// The roots of Kepler's equation from 4,096 starts, and their derivatives through Newton's iterations.
pub fn newton(orbits: &(Tensor, Tensor)) -> (Tensor, (Tensor, Tensor)) {
    let root = |(m, e): &(Tensor, Tensor)| {
        let with_residual = |x: Tensor| (x.clone(), &x - e * x.sin() - m);
        let is_far = |(_, residual): &(Tensor, Tensor)| residual.abs().gt(1e-12);
        let step = |(x, residual): &(Tensor, Tensor)| with_residual(x - residual / (1 - e * x.cos()));
        while_loop(is_far, step, &with_residual(m.clone())).0
    };
    vmap(|orbit| value_and_grad(root, orbit), orbits)
}

pub fn saddle_inputs() -> (Tensor, Tensor) {
    (f64s().ones([2]), f64s().zeros([2]))
}

fn descend(f: impl Fn(&Tensor) -> Tensor, start: &Tensor, rate: f64, limit: f64) -> Tensor {
    let with_gradient = |z: Tensor| (z.clone(), grad(&f, &z));
    let is_steep = |(_, gradient): &(Tensor, Tensor)| gradient.square().sum().gt(limit * limit);
    let step = |(z, gradient): &(Tensor, Tensor)| with_gradient(z - rate * gradient);
    while_loop(is_steep, step, &with_gradient(start.clone())).0
}

/// Gradient descent on a function that itself runs one.
pub fn saddle((x_start, y_start): &(Tensor, Tensor)) -> Tensor {
    let goal = f64s().tensor([1.0, 2.0]);
    let payoff =
        |x: &Tensor, y: &Tensor| (x - &goal).square().sum() / 2 + x.dot(y) - y.cosh().sum() - y.i(0) * y.i(1) / 4;
    let outer = |x: &Tensor| {
        let y = descend(|y| -payoff(x, y), y_start, 0.2, 1e-8);
        payoff(x, &y) + y.square().sum() / 2
    };
    descend(outer, x_start, 0.1, 1e-6)
}

pub fn small_inputs() -> (Tensor, Tensor, Tensor) {
    let near_identity = |scale| f64s().eye(3) + wave(scale, &[100_000, 3, 3]) / 4;
    (near_identity(1.0), near_identity(2.0), wave(3.0, &[100_000, 3, 1]))
}

/// Products, determinants and solutions of 100,000 matrices of 3×3, and their gradients.
pub fn small(point: &(Tensor, Tensor, Tensor)) -> (Tensor, (Tensor, Tensor, Tensor)) {
    let loss = |(a, b, v): &(Tensor, Tensor, Tensor)| {
        let c = a.matmul(b);
        linalg::det(&c).sum() + linalg::solve(&c, v).square().sum()
    };
    value_and_grad(loss, point)
}

pub fn ode_inputs() -> (Tensor, Tensor) {
    (f64s().tensor([1.5, 1.0, 3.0, 1.0]), f64s().ones([2]))
}

/// The gradient through an adaptive solve of the Lotka-Volterra equations.
pub fn ode((parameters, start): &(Tensor, Tensor)) -> (Tensor, Tensor) {
    let loss = |parameters: &Tensor| {
        let [a, b, c, d] = [0, 1, 2, 3].map(|k| parameters.i(k));
        let slope = |_: &Tensor, u: &Tensor| stack([u.i(0) * (&a - &b * u.i(1)), u.i(1) * (&d * u.i(0) - &c)], 0);
        let options = OdeOptions::new().method(OdeMethod::DormandPrince).rtol(1e-8).atol(1e-8);
        solve::ode_with(slope, start, &f64s().tensor([0.0, 10.0]), options).end.square().sum()
    };
    value_and_grad(loss, parameters)
}

pub fn taylor_inputs() -> ([Tensor; 5], Tensor) {
    let weights = [
        wave(1.0, &[1, 32]),
        wave(2.0, &[32]) / 2,
        wave(3.0, &[32, 32]) / 4,
        wave(4.0, &[32]) / 2,
        wave(5.0, &[32, 1]) / 4,
    ];
    (weights, f64s().linspace(-1.0, 1.0, 256).unsqueeze(1))
}

/// The sixth derivative of a small network.
pub fn taylor(([w1, b1, w2, b2, w3], x): &([Tensor; 5], Tensor)) -> Tensor {
    diff_n(|x: &Tensor| ((x.matmul(w1) + b1).tanh().matmul(w2) + b2).tanh().matmul(w3), x, 6)
}

pub fn implicit_inputs() -> (Tensor, Tensor) {
    (0.35 + 0.1 * wave(1.0, &[10_000]), wave(2.0, &[10_000]) / 2)
}

/// A fixed point with 10,000 unknowns, and its gradient by the implicit function theorem.
pub fn implicit(parameters: &(Tensor, Tensor)) -> (Tensor, (Tensor, Tensor)) {
    let step = |x: &Tensor, (w, b): &(Tensor, Tensor)| (w * (x.roll(1, 0) + x.roll(-1, 0)) + b).tanh();
    let iterate = move |parameters: &(Tensor, Tensor)| {
        let with_change = |x: &Tensor| {
            let next = step(x, parameters);
            ((&next - x).abs().max(), next)
        };
        let is_moving = |(change, _): &(Tensor, Tensor)| change.gt(1e-10);
        while_loop(is_moving, |(_, x)| with_change(x), &with_change(&parameters.0.zeros_like())).1
    };
    value_and_grad(|parameters| implicit_fixed_point(step, iterate, parameters).square().sum(), parameters)
}

pub fn spectral_inputs() -> (Tensor, Tensor) {
    let x = spectral_grid();
    (x.sin() + 0.5 * (3 * &x).cos(), f64s().tensor(0.02))
}

fn spectral_grid() -> Tensor {
    f64s().arange(0, 1024, 1) * (std::f64::consts::TAU / 1024.0)
}

/// Burgers' equation, by steps in the spectrum.
pub fn spectral(inputs: &(Tensor, Tensor)) -> (Tensor, (Tensor, Tensor)) {
    let loss = |(u, viscosity): &(Tensor, Tensor)| {
        let (k, dt) = (f64s().arange(0, 513, 1), 0.002);
        let (decay, advection) = ((-viscosity * k.square() * dt).exp(), furnace::Complex::new(0.0, 0.5 * dt) * k);
        let step = |_: &Tensor, v: &Tensor| &decay * (v - &advection * fft::rfft(&fft::irfft(v).square()));
        (fft::irfft(&fori_loop(step, &fft::rfft(u), 0..100)) - spectral_grid().sin()).square().sum()
    };
    value_and_grad(loss, inputs)
}

pub fn sparse_inputs() -> Tensor {
    wave(1.0, &[2000])
}

fn diffusion_residual(x: &Tensor) -> Tensor {
    let padded = x.pad([1, 1], 0);
    let (left, right) = (padded.i(..-1), padded.i(1..));
    let difference = &right - &left;
    let flux = &difference * (1 + difference.square()).pow(0.75) * (right + left).sin().exp();
    flux.i(1..) - flux.i(..-1) + (x / (1 + x.square())).exp()
}

/// The entries of a tridiagonal Jacobian. The first call finds their pattern and colours.
pub fn sparse() -> impl Fn(&Tensor) -> Tensor + Send + Sync {
    let sparsity = OnceLock::new();
    move |x| {
        let sparsity = sparsity.get_or_init(|| Sparsity::of_jacobian(diffusion_residual, x));
        solve::sparse_jacobian(diffusion_residual, x, sparsity).values
    }
}
