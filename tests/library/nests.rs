//! Seeded random nests of loops, branches, `compile` and transformations, against the same written with Rust's `for` and `if`.

use std::sync::Arc;

use furnace::prelude::*;
use rand::RngExt;

use crate::support::{assert_near, randn64};

/// A function from a vector and a weight to a vector.
#[derive(Debug)]
enum Nest {
    Formula(u8),
    Noise,
    /// It reads and writes a `Buffer`.
    Count,
    Then(Arc<Nest>, Arc<Nest>),
    Scan {
        body: Arc<Nest>,
        length: usize,
        reverse: bool,
        checkpointing: Checkpointing,
    },
    Fori(Arc<Nest>, usize),
    While(Arc<Nest>, Checkpointing),
    Cond(Arc<Nest>, Arc<Nest>),
    Switch([Arc<Nest>; 3]),
    Compile(Arc<Nest>),
    Checkpoint(Arc<Nest>),
    Grad(Arc<Nest>),
    Jvp(Arc<Nest>),
    Vmap(Arc<Nest>),
}

/// Whether a nest may draw and write. Under `vmap` it may not, because a Rust loop over the examples would do so in another order.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Allowed,
    Forbidden,
}

fn random_nest(random: &mut Generator, depth: usize, state: State) -> Arc<Nest> {
    let kind = if depth == 0 { 0 } else { random.random_range(1..14) };
    let checkpointing = [Checkpointing::Off, Checkpointing::Off, Checkpointing::SquareRoot][random.random_range(0..3)];
    let (count, flag, leaf) = (random.random_range(0..6), random.random(), random.random_range(0..9));
    let mut inner = |state| random_nest(random, depth.saturating_sub(1), state);
    Arc::new(match kind {
        0 if leaf == 7 && state == State::Allowed => Nest::Noise,
        0 if leaf == 8 && state == State::Allowed => Nest::Count,
        0 => Nest::Formula(leaf),
        1 => Nest::Then(inner(state), inner(state)),
        2 | 3 => Nest::Scan { body: inner(state), length: count, reverse: flag, checkpointing },
        4 => Nest::Fori(inner(state), count.min(3)),
        5 | 6 => Nest::While(inner(state), checkpointing),
        7 => Nest::Cond(inner(state), inner(state)),
        8 => Nest::Switch([(); 3].map(|()| inner(state))),
        9 => Nest::Compile(inner(state)),
        10 => Nest::Checkpoint(inner(state)),
        11 => Nest::Grad(inner(state)),
        12 => Nest::Jvp(inner(state)),
        _ => Nest::Vmap(inner(State::Forbidden)),
    })
}

fn formula(number: u8, x: &Tensor, w: &Tensor) -> Tensor {
    match number {
        0 => (x * w).sin(),
        1 => x.roll(1, 0).tanh() * w.sum(),
        2 => x.outer(w).sin().matmul(x) / 3,
        3 => where_(&x.gt(0), (x + 1).sqrt() * w, x.cos()),
        4 => {
            let mut changed = x.clone();
            changed.set(x.argmax(), x.i(0) * w.i(1).cos());
            changed
        }
        5 => (x + w).softmax(0) * 2 - x.detach().sin(),
        6 => w.clone(),
        _ => x.flip(0) * 0.7,
    }
}

/// Runs nests either with Furnace's control flow or with Rust's.
#[derive(Clone)]
struct Runner {
    is_traced: bool,
    /// Whether each formula goes by way of a long vector. The loops around it then launch kernels, and are no routines.
    is_wide: bool,
    count: Arc<Buffer>,
}

impl Runner {
    fn run(&self, nest: &Arc<Nest>, x: &Tensor, w: &Tensor) -> Tensor {
        match &**nest {
            Nest::Formula(number) if self.is_wide => (formula(*number, x, w).repeat([30]) * 1).i(..3),
            Nest::Formula(number) => formula(*number, x, w),
            Nest::Noise => x * (x.rand_like() + 0.5),
            Nest::Count => {
                self.count.set(self.count.get() * 0.5 + x.sum());
                x + self.count.get().sin()
            }
            Nest::Then(first, second) => self.run(second, &self.run(first, x, w), w),
            &Nest::Scan { ref body, length, reverse, checkpointing } => {
                let rows = x.like().arange(0, length, 1).unsqueeze(1).cos() * w;
                let step = |carry: &Tensor, row: &Tensor| (self.run(body, carry, row), carry * row);
                let (last, ys) = self.scan(&step, x, &rows, reverse, checkpointing);
                last + ys.cumsum(0).sum_dim(0) * 0.1
            }
            Nest::Fori(body, steps) => {
                let step = |i: &Tensor, carry: &Tensor| self.run(body, carry, w) + w.i(i) * 0.1;
                match self.is_traced {
                    true => fori_loop(step, x, 0..*steps),
                    false => (0..*steps).fold(x.clone(), |carry, i| step(&tensor(i), &carry)),
                }
            }
            Nest::While(body, checkpointing) => {
                let goes_on = |(budget, _): &(Tensor, Tensor)| budget.gt(0);
                let step = |(budget, carry): &(Tensor, Tensor)| {
                    (budget - 1 - carry.i(0).square().tanh(), self.run(body, carry, w))
                };
                let mut carry = ((x.sum() * 5).sin() * 2 + 1.5, x.clone());
                if self.is_traced {
                    carry = while_loop_with(goes_on, step, &carry, LoopOptions::new().checkpointing(*checkpointing));
                }
                while !self.is_traced && goes_on(&carry).item_as() {
                    carry = step(&carry);
                }
                carry.1 + carry.0 * 0.1
            }
            Nest::Cond(on_true, on_false) => {
                let predicate = (x.sum() * 7).sin().gt(0);
                match self.is_traced {
                    true => cond(&predicate, |x| self.run(on_true, x, w), |_| self.run(on_false, w, x), x),
                    false if predicate.item_as() => self.run(on_true, x, w),
                    false => self.run(on_false, w, x),
                }
            }
            Nest::Switch(branches) => {
                let index = (x * 11 + w).sin().argmax();
                let [a, b, c] = branches.each_ref().map(|branch| |x: &Tensor| self.run(branch, x, w));
                match self.is_traced {
                    true => switch(&index, &[&a, &b, &c], x),
                    false => self.run(&branches[index.item_as::<i64>() as usize], x, w),
                }
            }
            Nest::Compile(inner) if self.is_traced => {
                let compiled = compile(|(x, w): &(Tensor, Tensor)| self.run(inner, x, w));
                let result = compiled.call(&(x, w));
                assert_eq!(compiled.stats().eager_calls, 0);
                result
            }
            Nest::Checkpoint(inner) if self.is_traced => {
                let (runner, inner) = (self.clone(), inner.clone());
                checkpoint(move |w, x| runner.run(&inner, x, w), w, x)
            }
            Nest::Compile(inner) | Nest::Checkpoint(inner) => self.run(inner, x, w),
            Nest::Grad(inner) => {
                let (dx, dw) = grad(|(x, w)| self.run(inner, x, w).sin().sum(), &(x, w));
                (dx + dw * 0.5).tanh()
            }
            Nest::Jvp(inner) => jvp(|x| self.run(inner, x, w), x, w).1.tanh() + x * 0.5,
            Nest::Vmap(inner) => {
                let examples = stack([x.clone(), x.cos() - w, -x], 0);
                let results = match self.is_traced {
                    true => vmap(|x| self.run(inner, x, w), &examples),
                    false => stack(examples.unbind(0).iter().map(|x| self.run(inner, x, w)), 0),
                };
                results.cumsum(0).mean_dim(0)
            }
        }
    }

    fn scan(
        &self,
        step: &dyn Fn(&Tensor, &Tensor) -> (Tensor, Tensor),
        first: &Tensor,
        rows: &Tensor,
        reverse: bool,
        checkpointing: Checkpointing,
    ) -> (Tensor, Tensor) {
        if self.is_traced {
            return scan_with(step, first, rows, ScanOptions::new().reverse(reverse).checkpointing(checkpointing));
        }
        let (mut carry, mut ys) = (first.clone(), rows.zeros_like());
        for taken in 0..rows.size(0) {
            let (t, y);
            t = if reverse { rows.size(0) - 1 - taken } else { taken };
            (carry, y) = step(&carry, &rows.i(t));
            ys.set(t, y);
        }
        (carry, ys)
    }

    /// The function along a line through a point, or its derivative in each of these modes in turn.
    fn derivative(&self, nest: &Arc<Nest>, reverse_modes: &[bool], line: &Tensor, t: &Tensor) -> Tensor {
        match reverse_modes {
            [] => self.run(nest, &(line.i(0) + line.i(1) * t), &(line.i(2) + line.i(3) * t)).dot(&line.i(4)),
            [true, rest @ ..] => grad(|t| self.derivative(nest, rest, line, t), t),
            [false, rest @ ..] => diff(|t| self.derivative(nest, rest, line, t), t),
        }
    }
}

fn check(seed: u64, depth: usize, highest_order: usize) {
    let random = &mut Generator::new(seed);
    let nest = random_nest(random, depth, State::Allowed);
    let line = random.scope(|| randn64([5, 3])) * 0.7;
    for order in 0..=highest_order {
        let modes: Vec<bool> = (0..order).map(|_| random.random()).collect();
        let is_compiled: bool = random.random();
        println!("seed {seed}, reverse modes {modes:?}, compiled {is_compiled}: {nest:?}");
        let [traced, in_rust] = [true, false].map(|is_traced| {
            let runner = Runner { is_traced, is_wide: seed % 2 == 1, count: Arc::new(Buffer::new(tensor(0.0))) };
            let f = |t: &Tensor| runner.derivative(&nest, &modes, &line, t);
            manual_seed(seed);
            let result = if is_traced && is_compiled { compile(f).call(&tensor(0.1)) } else { f(&tensor(0.1)) };
            stack([result, runner.count.get(), randn64(())], 0)
        });
        assert_near(&traced, &in_rust, 1e-8);
    }
}

/// `FURNACE_NESTS` sets how many nests of each depth are tried.
#[test]
fn random_nests_match_rusts_control_flow() {
    let count: u64 = std::env::var("FURNACE_NESTS").map_or(24, |count| count.parse().unwrap());
    for seed in 0..count {
        check(seed, 1, 3);
        check(1_000_000 + seed, 2, 3);
        check(2_000_000 + seed, 3, 2);
    }
}
