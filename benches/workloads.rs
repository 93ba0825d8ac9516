//! Whole training steps and derivatives, written with the public API as the docs teach it.
//!
//! `[FURNACE_DEVICE=cuda] cargo bench --bench workloads [-- --json [NAME...]]`; `support` says how they are timed.

#[path = "support/classifier.rs"]
mod classifier;
#[path = "support/problems.rs"]
mod problems;
#[path = "support/sequences.rs"]
mod sequences;
mod support;

use classifier::{classifier_loss, cnn_problem};
use furnace::prelude::*;
use problems::{pendulum, perceptron};
use sequences::{gpt_problem, lstm_problem};
use support::Runner;

fn mlp_problem() -> (nn::Sequential, (Tensor, Tensor)) {
    (perceptron(&[784, 512, 256, 10], Tensor::relu), (randn([128, 784]), randint(0..10, [128])))
}

/// The residual of Burgers' equation at points `(t, x)`.
fn pinn_loss(model: &nn::Sequential, points: &Tensor) -> Tensor {
    let u = |points: &Tensor| model.forward(points);
    let [along_t, along_x] = [0, 1].map(|axis| eye(2).i(axis).expand(points.shape()));
    let ((value, u_x), (_, u_xx)) = jvp(|points| jvp(u, points, &along_x), points, &along_x);
    (jvp(u, points, &along_t).1 + value * u_x - 0.01 * u_xx).square().mean()
}

fn rosenbrock(x: &Tensor) -> Tensor {
    let (head, tail) = (x.i(..-1), x.i(1..));
    (100 * (tail - head.square()).square() + (1 - head).square()).sum()
}

/// Times a function of its input.
fn function<I: Tree, O: Tree>(runner: &mut Runner, name: &str, input: impl Fn() -> I, f: impl Fn(&I) -> O + Sync) {
    runner.run(name, "eager", || {
        let (input, f) = (input(), &f);
        move || f(&input)
    });
    runner.run(name, "compiled", || {
        let (input, f) = (input(), compile(&f));
        move || f.call(&input)
    });
}

/// Times a function that updates a state.
fn update<S: Tree, I: Tree, O: Tree>(
    runner: &mut Runner,
    name: &str,
    setup: impl Fn() -> (S, I),
    f: impl Fn(&mut S, &I) -> O + Sync,
) {
    runner.run(name, "eager", || {
        let ((mut state, input), f) = (setup(), &f);
        move || f(&mut state, &input)
    });
    runner.run(name, "compiled", || {
        let ((mut state, input), f) = (setup(), compile_mut(&f));
        move || f.call(&mut state, &input)
    });
}

/// Times forward, backward and the optimizer's update.
fn training<M: Tree, I: Tree, O: optim::Optimizer>(
    runner: &mut Runner,
    name: &str,
    optimizer: O,
    problem: impl Fn() -> (M, I),
    loss: fn(&M, &I) -> Tensor,
) {
    let setup = || {
        let (model, batch) = problem();
        ((model, optimizer.mirror()), batch)
    };
    update(runner, name, setup, |(model, optimizer), batch| {
        let (loss, gradients) = value_and_grad(|model| loss(model, batch), model);
        optimizer.step(model, &gradients);
        loss
    });
}

fn main() {
    let runner = &mut Runner::from_args(0.05);
    let (adam, f64s) = (|| optim::Adam::new(1e-3), default_device().with_dtype(DType::F64));
    training(runner, "mlp", adam(), mlp_problem, classifier_loss);
    training(runner, "cnn", adam(), cnn_problem, classifier_loss);
    training(runner, "lstm", adam(), || lstm_problem(32, 64), classifier_loss);
    training(runner, "gpt", optim::AdamW::new(1e-3), || gpt_problem(8, 128), classifier_loss);
    training(runner, "pinn", adam(), || (perceptron(&[2, 32, 32, 32, 1], Tensor::tanh), rand([1024, 2])), pinn_loss);
    function(runner, "hessian", || f64s.rand([100]), |x| hessian(rosenbrock, x));
    let with_vector = || {
        let (model, batch) = mlp_problem();
        (model.map_tensors(Tensor::randn_like), model, batch)
    };
    function(runner, "hvp", with_vector, |(vector, model, batch)| {
        hvp(|model| classifier_loss(model, batch), model, vector)
    });
    function(runner, "pendulum", || f64s.rand([16]), |start| grad(pendulum, start));
    let tensors = || (0..200).map(|_| randn([256])).collect::<Vec<_>>();
    update(
        runner,
        "adam",
        || ((tensors(), adam()), tensors()),
        |(weights, adam), gradients| adam.step(weights, gradients),
    );
    let pair = |shape: &'static [usize]| move || (randn(shape), randn(shape));
    function(runner, "chain", pair(&[1 << 22]), |(a, b)| (a * b + 1).tanh() * a.sigmoid() + 0.5 * b * b);
    function(runner, "matmul", pair(&[1024, 1024]), |(a, b)| a.matmul(b));
}
