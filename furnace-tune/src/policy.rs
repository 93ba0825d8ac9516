//! Trains the policy by REINFORCE. In training it draws each action from a softmax over the candidates that are left, and stop.

use furnace::prelude::*;
use furnace_core::internal::tuning::{FEATURES, Features, Weights};
use rand::RngExt;

/// The features, and one more that only the stop action has.
const WIDTH: usize = FEATURES.len() + 1;
const GRAPHS_PER_UPDATE: usize = 8;
const EPISODES_PER_GRAPH: usize = 6;
const UPDATES_PER_CHECKPOINT: usize = 25;
const LEARNING_RATE: f64 = 0.15;

/// One graph, as the policy meets it.
pub trait Game {
    fn candidates(&self) -> usize;
    fn features(&self, candidate: usize, mask: &[bool]) -> Features;
    /// The mask that the policy makes in use.
    fn greedy(&self, weights: &Weights) -> Vec<bool>;
    /// A logarithm, which is 0 for the empty mask. Less is better.
    fn cost(&self, mask: &[bool]) -> f64;
}

/// The decisions of many episodes.
#[derive(Default)]
struct Batch {
    /// A row for each action that was open.
    actions: Vec<f64>,
    /// For each such row, the number of its decision.
    decision_of: Vec<i64>,
    /// For each decision, the row that was drawn, and how much better its episode went than the graph's others.
    drawn: Vec<i64>,
    advantages: Vec<f64>,
}

impl Batch {
    /// Plays one episode, and gives its cost.
    fn play(&mut self, game: &impl Game, weights: &Weights, random: &mut Generator) -> f64 {
        let mut mask = vec![false; game.candidates()];
        loop {
            let open: Vec<usize> = (0..mask.len()).filter(|&candidate| !mask[candidate]).collect();
            let (mut total, mut cumulative) = (0.0, Vec::with_capacity(open.len()));
            for &candidate in &open {
                let features = game.features(candidate, &mask);
                total += (weights.score(&features) - weights.stop).exp();
                cumulative.push(total);
                self.actions.extend(features.into_iter().chain([0.0]));
            }
            self.actions.extend([0.0; FEATURES.len()].into_iter().chain([1.0]));
            let point = random.random::<f64>() * (total + 1.0);
            let action = cumulative.partition_point(|&sum| sum <= point);
            self.decision_of.extend(std::iter::repeat_n(self.drawn.len() as i64, open.len() + 1));
            self.drawn.push((self.decision_of.len() - 1 - open.len() + action) as i64);
            match open.get(action) {
                Some(&candidate) => mask[candidate] = true,
                None => return game.cost(&mask),
            }
        }
    }

    fn add(&mut self, game: &impl Game, weights: &Weights, random: &mut Generator) {
        let episodes = [(); EPISODES_PER_GRAPH].map(|()| (self.play(game, weights, random), self.drawn.len()));
        let mean = crate::statistics::mean(&episodes.map(|(cost, _)| cost));
        let spread = crate::statistics::mean(&episodes.map(|(cost, _)| (cost - mean).abs()));
        // Graphs with much at stake count for more, but cannot drown the others.
        episodes.iter().for_each(|&(cost, end)| self.advantages.resize(end, (mean - cost) / (spread + 0.02)));
    }

    fn gradient(self, parameters: &Tensor) -> Tensor {
        let (actions, advantages) = (tensor(self.actions).reshape((-1, WIDTH)), tensor(self.advantages));
        let (decision_of, drawn) = (tensor(self.decision_of), tensor(self.drawn));
        let loss = |parameters: &Tensor| {
            let scores = actions.matmul(parameters);
            let totals = advantages.zeros_like().scatter_add(0, &decision_of, scores.exp());
            -((scores.i(&drawn) - totals.log()) * &advantages).sum()
        };
        grad(loss, parameters)
    }
}

/// Rounds as the file of weights does. That also hides the last bits, in which instruction sets differ, from the episodes.
fn to_weights(parameters: &Tensor) -> Weights {
    let values: Vec<f64> = parameters.to_vec::<f64>().iter().map(|value| (value * 1e3).round() / 1e3 + 0.0).collect();
    Weights { features: std::array::from_fn(|feature| values[feature]), stop: values[FEATURES.len()] }
}

/// The mean cost of the policy in use.
pub fn greedy_cost(games: &[impl Game], weights: &Weights) -> f64 {
    crate::statistics::mean(&games.iter().map(|game| game.cost(&game.greedy(weights))).collect::<Vec<_>>())
}

/// Gives the checkpoint that does best in use on these games. The weight of a `dropped` feature stays 0.
pub fn train(games: &[impl Game], updates: usize, dropped: Option<usize>, seed: u64) -> Weights {
    let allowed = tensor(std::array::from_fn::<f64, WIDTH, _>(|feature| f64::from(Some(feature) != dropped)));
    let (mut parameters, mut adam, random) =
        (allowed.zeros_like(), optim::Adam::new(LEARNING_RATE), &mut Generator::new(seed));
    let mut checkpoints = Vec::new();
    for update in 1..=updates {
        let (mut batch, weights) = (Batch::default(), to_weights(&parameters));
        for _ in 0..GRAPHS_PER_UPDATE {
            batch.add(&games[random.random_range(0..games.len())], &weights, random);
        }
        let gradient = batch.gradient(&parameters) * &allowed;
        adam.set_lr(LEARNING_RATE * (1.1 - update as f64 / updates as f64));
        adam.step(&mut parameters, &gradient);
        if update % UPDATES_PER_CHECKPOINT == 0 || update == updates {
            let weights = to_weights(&parameters);
            checkpoints.push((greedy_cost(games, &weights), weights));
        }
    }
    checkpoints.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("the last update makes one").1
}
