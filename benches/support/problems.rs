//! What is both timed and counted.

use furnace::prelude::*;

pub fn perceptron(sizes: &[usize], activation: fn(&Tensor) -> Tensor) -> nn::Sequential {
    let first = nn::Sequential::new().layer(nn::Linear::new(sizes[0], sizes[1]));
    sizes[1..].windows(2).fold(first, |model, pair| model.func(activation).layer(nn::Linear::new(pair[0], pair[1])))
}

pub fn pendulum(start: &Tensor) -> Tensor {
    let (mut q, mut p) = (start.clone(), start.zeros_like());
    for _ in 0..1000 {
        p -= 0.01 * q.sin();
        q += 0.01 * &p;
    }
    q.square().sum()
}
