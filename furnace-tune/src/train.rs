//! From the table of timings to the weights: the corpus as games whose cost is the fitted score.

use std::cell::RefCell;
use std::collections::HashMap;

use furnace::Tensor;
use furnace_core::internal::tuning::{FEATURES, Features, Study, Variant, Weights};

use crate::corpus::{self, Problem, Program, Split};
use crate::policy::{self, Game, greedy_cost};
use crate::score::{Score, TERMS};
use crate::{Outcome, SEED, table};

const UPDATES: usize = 1500;
/// 1% of time is worth this many of memory. Past `TIME_ALLOWED` it is worth much more.
const PRICE_OF_TIME: f64 = 0.5;
const TIME_ALLOWED: f64 = 1.2;

struct GraphGame<'a> {
    study: Study,
    score: &'a Score,
    argument_bytes: usize,
    /// The score and the planned bytes if everything is kept.
    kept: (f64, usize),
    known: RefCell<HashMap<Vec<bool>, f64>>,
}

impl<'a> GraphGame<'a> {
    fn new(study: Study, arguments: &[Tensor], score: &'a Score) -> Self {
        let kept = study.keeping_all();
        let argument_bytes = arguments.iter().map(|leaf| leaf.numel() * leaf.dtype().size()).sum();
        GraphGame {
            study,
            score,
            argument_bytes,
            kept: (score.of(&kept), kept.planned_bytes()),
            known: RefCell::default(),
        }
    }

    fn cost_of(&self, variant: &Variant) -> f64 {
        let time = (self.score.of(variant) / self.kept.0).ln();
        let [peak, kept] = [variant.planned_bytes(), self.kept.1].map(|bytes| (bytes + self.argument_bytes) as f64);
        (peak / kept).ln() + PRICE_OF_TIME * time + 4.0 * (time - TIME_ALLOWED.ln()).max(0.0)
    }
}

impl Game for GraphGame<'_> {
    fn candidates(&self) -> usize {
        self.study.candidates.count()
    }

    fn features(&self, candidate: usize, mask: &[bool]) -> Features {
        self.study.candidates.features(candidate, mask)
    }

    fn greedy(&self, weights: &Weights) -> Vec<bool> {
        weights.choose(&self.study.candidates)
    }

    fn cost(&self, mask: &[bool]) -> f64 {
        *self.known.borrow_mut().entry(mask.to_vec()).or_insert_with(|| self.cost_of(&self.study.under_mask(mask)))
    }
}

/// Memory matters only for derivatives, and not at the smallest size.
pub fn worth_saving(split: Split) -> impl Iterator<Item = Problem> {
    corpus::problems(split).into_iter().filter(|problem| problem.program != Program::Forward && problem.size > 1 << 12)
}

/// The graphs that have a decision to make.
fn games(split: Split, score: &Score) -> Vec<GraphGame<'_>> {
    let games = worth_saving(split).map(|problem| {
        let (study, arguments) = problem.trace();
        GraphGame::new(study, &arguments, score)
    });
    games.filter(|game| game.candidates() > 0).collect()
}

pub fn weights_file() -> Outcome<String> {
    let score = Score::fit(&table::load()?);
    TERMS.iter().zip(score.0).for_each(|(term, price)| println!("{term:16} {price:10.4} ns"));
    let games = games(Split::Training, &score);
    let weights = policy::train(&games, UPDATES, None, SEED);
    let cost = greedy_cost(&games, &weights).exp();
    println!("the cost on {} training graphs is {cost:.4} of that of keeping everything", games.len());
    Ok(weights.to_text())
}

pub fn ablate() -> Outcome {
    let score = Score::fit(&table::load()?);
    let [training, held_out] = [Split::Training, Split::HeldOut].map(|split| games(split, &score));
    let cost = |dropped, seed| greedy_cost(&held_out, &policy::train(&training, UPDATES, dropped, seed));
    let with_all = cost(None, SEED);
    let print = |name: &str, cost: f64| println!("{name:28} {:+.1}%", 100.0 * (cost - with_all).exp_m1());
    FEATURES.iter().enumerate().for_each(|(feature, name)| print(name, cost(Some(feature), SEED)));
    // This shows how much of a difference is chance.
    print("nothing, with another seed", cost(None, SEED + 1));
    Ok(())
}
