//! Small cases whose instructions and heap allocations `scripts/baselines/check_counts.py` compares with `counts.json`.
//!
//! It prints each case's name and allocations. Callgrind counts the instructions between the two calls of `count_boundary`.

#[path = "../tests/library/heap.rs"]
mod heap;
#[path = "support/problems.rs"]
mod problems;

use std::hint::black_box;

use furnace::prelude::*;
use problems::{pendulum, perceptron};

const WARM_UP_CALLS: usize = 3;
const COUNTED_CALLS: usize = 10;

/// Callgrind is told to write out its counts, and start again, on entering this.
#[allow(unsafe_code, reason = "callgrind finds it by name")]
// SAFETY: no other symbol has this name.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn count_boundary() {
    // A body of its own, so that it is neither removed nor merged with another function.
    black_box("count_boundary");
}

fn count<R>(name: &str, mut call: impl FnMut() -> R) {
    let mut repeat = |calls| (0..calls).for_each(|_| drop(black_box(call())));
    repeat(WARM_UP_CALLS);
    let usage = heap::usage(|| {
        count_boundary();
        repeat(COUNTED_CALLS);
        count_boundary();
    });
    println!("{name} {}", usage.allocations);
}

fn operations() {
    let (tiny, matrix) = (randn([16]), randn([64, 64]));
    count("tiny_add", || &tiny + &tiny);
    count("matmul", || matrix.matmul(&matrix));
    count("reductions", || (matrix.sum_dim(0), matrix.sum_dim(1), matrix.max()));
    count("randn", || randn([4096]));
    let chain = compile(|a: &Tensor| (a * a + 1).tanh() * a.sigmoid());
    count("compiled_chain", || chain.call(&matrix));
}

fn gradients() {
    let (images, kernel) = (randn([2, 8, 12, 12]), randn([16, 8, 3, 3]));
    count("conv_gradient", || grad(|(x, kernel)| x.conv2d(kernel, None).square().sum(), &(&images, &kernel)));
    let (lstm, sequence) = (nn::Lstm::new(16, 32), randn([8, 4, 16]));
    count("lstm_gradient", || grad(|lstm: &nn::Lstm| lstm.forward(&sequence).square().sum(), &lstm));
    let heads = randn([2, 2, 32, 16]);
    count("attention_gradient", || grad(|x| x.scaled_dot_product_attention(x, x).square().sum(), &heads));
    let start = cpu().with_dtype(DType::F64).rand([16]);
    count("pendulum_gradient", || grad(pendulum, &start));
}

fn mlp_step((model, adam): &mut (nn::Sequential, optim::Adam), (x, labels): &(Tensor, Tensor)) -> Tensor {
    let (loss, gradients) = value_and_grad(|model: &nn::Sequential| model.forward(x).cross_entropy(labels), model);
    adam.step(model, &gradients);
    loss
}

fn training() {
    let tensors = || (0..20).map(|_| randn([256])).collect::<Vec<_>>();
    let (mut weights, gradients, mut adam) = (tensors(), tensors(), optim::Adam::new(1e-3));
    count("adam_update", || adam.step(&mut weights, &gradients));

    let mut state = (perceptron(&[64, 32, 32, 10], Tensor::relu), optim::Adam::new(1e-3));
    let (batch, compiled) = ((randn([16, 64]), randint(0..10, [16])), compile_mut(mlp_step));
    count("eager_mlp_step", || mlp_step(&mut state, &batch));
    count("compiled_mlp_step", || compiled.call(&mut state, &batch));
    count("trace_and_compile", || {
        furnace::clear_kernel_cache();
        compile_mut(mlp_step).call(&mut state, &batch)
    });
}

fn main() {
    manual_seed(0);
    operations();
    gradients();
    training();
}
