//! Seeded random programs. The families differ in the work that stands between their elementwise kernels.

use furnace::prelude::*;
use rand::RngExt;

use super::{Model, Parameters};

const WIDTH: usize = 32;

/// One of a family's three operations that do not fuse, on a value and a square matrix.
type Barrier = fn(u32, &Tensor, &Tensor) -> Tensor;

pub fn rows(size: usize, seed: u64) -> Model {
    generate(size, seed, |choice, x, _| match choice {
        0 => x - x.mean_keepdim(1),
        1 => x.softmax(1),
        _ => x * (x.square().mean_dim(0) + 1).rsqrt(),
    })
}

pub fn products(size: usize, seed: u64) -> Model {
    generate(size, seed, |choice, x, matrix| match choice {
        0 => x.matmul(matrix),
        1 => x.matmul(&matrix.t()) + matrix.i(0),
        _ => x.layer_norm(WIDTH, None, None, 1e-3),
    })
}

pub fn shifts(size: usize, seed: u64) -> Model {
    generate(size, seed, |choice, x, _| match choice {
        0 => x.roll(1, 0),
        1 => x / (x.abs().mean() + 1),
        _ => x - x.i(0),
    })
}

fn generate(size: usize, seed: u64, barrier: Barrier) -> Model {
    let rows = size / WIDTH;
    let loose = vec![randn([rows, WIDTH]), randn([WIDTH, WIDTH]) / 6, randn([WIDTH])];
    let loss = move |p: &Parameters, data: &[Tensor]| {
        let (random, mut values) = (&mut Generator::new(seed), vec![data[0].clone(), p.loose[0].clone()]);
        for step in 0..random.random_range(4..9) {
            let (a, b) = (&values[values.len() - 1], &values[random.random_range(0..values.len())]);
            let value = match if step % 3 == 2 { u32::MAX } else { random.random_range(0..12) } {
                0 => a + b,
                1 | 2 => a * b,
                3 => 0.5 * a + 1,
                4 => a * &p.loose[2],
                5 => (a + &data[1]) * b,
                6 => a.relu() - b,
                7 => a.tanh(),
                8 => a * a.sigmoid(),
                9 => a / (b.square() + 1),
                10 => a.sin() + b,
                11 => where_(&a.gt(b), a, 0.1 * b),
                _ => barrier(random.random_range(0..3), a, &p.loose[1]),
            };
            values.push(value);
        }
        (&values[values.len() - 1] * &values[random.random_range(1..values.len())]).mean()
    };
    let data = vec![randn([rows, WIDTH]), randn([rows, 1])];
    Model { parameters: Parameters { layers: Vec::new(), loose }, data, loss: Box::new(loss) }
}
