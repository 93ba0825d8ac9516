//! The graphs: each family of models at several sizes, under each of four programs.

mod generated;
mod models;

use furnace::prelude::*;
use furnace_core::internal::tuning::Study;

/// Whether a family is learned from, or only tested on.
#[derive(Clone, Copy, PartialEq)]
pub enum Split {
    Training,
    HeldOut,
}

/// What is computed from a model's loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    Forward,
    Gradient,
    /// The gradient, and Adam's update.
    Step,
    /// The product of the Hessian with a vector.
    Hvp,
}

#[derive(Clone, Tree)]
struct Parameters {
    layers: Vec<nn::Sequential>,
    loose: Vec<Tensor>,
}

type Loss = Box<dyn Fn(&Parameters, &[Tensor]) -> Tensor + Send + Sync>;

struct Model {
    parameters: Parameters,
    data: Vec<Tensor>,
    loss: Loss,
}

/// Makes a model whose activations have about this many elements. A generator uses the seed.
type Maker = fn(usize, u64) -> Model;

/// From 16 KiB, where all of a graph is in the second cache, to 4 MiB, where a backward pass overflows the third.
const SIZES: &[usize] = &[1 << 12, 1 << 15, 1 << 18, 1 << 20];
/// Graphs with little arithmetic are quick enough to time at 8 MiB.
const LIGHT_SIZES: &[usize] = &[1 << 12, 1 << 15, 1 << 18, 1 << 21];

/// Each family's name, split, maker, sizes and number of seeds.
const FAMILIES: &[(&str, Split, Maker, &[usize], u64)] = &[
    ("mlp", Split::Training, models::mlp, SIZES, 1),
    ("cnn", Split::Training, models::cnn, SIZES, 1),
    ("rosenbrock", Split::Training, models::rosenbrock, LIGHT_SIZES, 1),
    ("vae", Split::Training, models::vae, SIZES, 1),
    ("gan", Split::Training, models::gan, SIZES, 1),
    ("bayes", Split::Training, models::bayes, LIGHT_SIZES, 1),
    ("translate", Split::Training, models::translate, SIZES, 1),
    ("residual", Split::Training, models::residual, SIZES, 1),
    ("generated-rows", Split::Training, generated::rows, LIGHT_SIZES, 3),
    ("generated-products", Split::Training, generated::products, SIZES, 3),
    ("gpt", Split::HeldOut, models::gpt, SIZES, 1),
    ("lstm", Split::HeldOut, models::lstm, SIZES, 1),
    ("pinn", Split::HeldOut, models::pinn, SIZES, 1),
    ("chain", Split::HeldOut, models::chain, LIGHT_SIZES, 1),
    ("pendulum", Split::HeldOut, models::pendulum, SIZES, 1),
    ("gated", Split::HeldOut, models::gated, SIZES, 1),
    ("generated-shifts", Split::HeldOut, generated::shifts, LIGHT_SIZES, 2),
];

/// One graph of the corpus, which is not yet traced.
pub struct Problem {
    pub family: &'static str,
    pub size: usize,
    pub program: Program,
    seed: u64,
    maker: Maker,
}

pub fn problems(split: Split) -> Vec<Problem> {
    let mut problems = Vec::new();
    for &(family, _, maker, sizes, seeds) in FAMILIES.iter().filter(|family| family.1 == split) {
        for size in sizes.iter().copied().flat_map(|size| (0..seeds).map(move |_| size)) {
            for program in [Program::Forward, Program::Gradient, Program::Step, Program::Hvp] {
                let seed = crate::SEED + problems.len() as u64;
                problems.push(Problem { family, size, program, seed, maker });
            }
        }
    }
    problems
}

/// The training step of the gpt workload, at its size there.
pub fn gpt_step() -> Problem {
    Problem { family: "gpt", size: 1 << 19, program: Program::Step, seed: crate::SEED, maker: models::gpt_workload }
}

impl Problem {
    pub fn name(&self) -> String {
        format!("{}/{:?}/{}/{}", self.family, self.program, self.size, self.seed).to_lowercase()
    }

    /// Random numbers of this problem's own.
    pub fn random(&self) -> Generator {
        Generator::new(self.seed)
    }

    /// Traces it, and gives the arguments of a run too.
    pub fn trace(&self) -> (Study, Vec<Tensor>) {
        self.prepare()()
    }

    /// Makes the model and its data, and leaves only the tracing to do.
    pub fn prepare(&self) -> impl Fn() -> (Study, Vec<Tensor>) + use<> {
        manual_seed(self.seed);
        let (Model { mut parameters, data, loss }, program) = ((self.maker)(self.size, self.seed), self.program);
        // Timing repeats the step, and the rate is so low that the values stay as they were drawn.
        let mut adam = optim::AdamW::new(1e-9);
        if program == Program::Step {
            // The first step makes the optimizer's state.
            let gradients = parameters.map_tensors(Tensor::ones_like);
            adam.step(&mut parameters, &gradients);
        }
        let f = compile_mut(move |(parameters, adam): &mut (Parameters, optim::AdamW), data: &Vec<Tensor>| {
            let loss = |parameters: &Parameters| loss(parameters, data);
            match program {
                Program::Forward => vec![loss(parameters)],
                Program::Gradient => furnace_core::internal::trees::flatten(&grad(loss, &*parameters)),
                Program::Hvp => furnace_core::internal::trees::flatten(&hvp(loss, &*parameters, &*parameters)),
                Program::Step => {
                    let (value, gradients) = value_and_grad(loss, &*parameters);
                    adam.step(parameters, &gradients);
                    vec![value]
                }
            }
        });
        let state = (parameters, adam);
        move || Study::new(&f, &state, &data)
    }
}
