//! From the table of timings to the weights: the corpus as games whose cost is the fitted score.

use std::cell::RefCell;
use std::collections::HashMap;

use furnace::{Objective, Tensor};
use furnace_core::internal::tuning::{Candidates, FEATURES, Features, Rule, Study, Variant, Weights};

use crate::corpus::{self, Program, Split};
use crate::policy::{self, Game, greedy_cost};
use crate::score::{Score, TERMS};
use crate::{Outcome, SEED, table};

const UPDATES: usize = 1500;
/// For the memory objective, 1% of time is worth this many of memory. Past `TIME_ALLOWED` it is worth much more.
const PRICE_OF_TIME: f64 = 0.5;
const TIME_ALLOWED: f64 = 1.2;

pub struct GraphGame<'a> {
    pub study: Study,
    pub candidates: Candidates,
    objective: Objective,
    score: &'a Score,
    argument_bytes: usize,
    /// The score and the planned bytes under the hand-written rule.
    by_hand: (f64, usize),
    known: RefCell<HashMap<Vec<bool>, f64>>,
}

impl<'a> GraphGame<'a> {
    pub fn new(study: Study, arguments: &[Tensor], objective: Objective, score: &'a Score) -> Self {
        let (candidates, by_hand) = (study.candidates(objective), study.under_rule(Rule::ByHand));
        let argument_bytes = arguments.iter().map(|leaf| leaf.numel() * leaf.dtype().size()).sum();
        let by_hand = (score.of(&by_hand), by_hand.planned_bytes());
        GraphGame { study, candidates, objective, score, argument_bytes, by_hand, known: RefCell::default() }
    }

    pub fn variant(&self, mask: &[bool]) -> Variant {
        self.study.under_mask(&self.candidates, mask)
    }

    fn cost_of(&self, variant: &Variant) -> f64 {
        let time = (self.score.of(variant) / self.by_hand.0).ln();
        if self.objective == Objective::Speed {
            return time;
        }
        let [peak, by_hand] =
            [variant.planned_bytes(), self.by_hand.1].map(|bytes| (bytes + self.argument_bytes) as f64);
        (peak / by_hand).ln() + PRICE_OF_TIME * time + 4.0 * (time - TIME_ALLOWED.ln()).max(0.0)
    }
}

impl Game for GraphGame<'_> {
    fn candidates(&self) -> usize {
        self.candidates.count()
    }

    fn features(&self, candidate: usize, mask: &[bool]) -> Features {
        self.candidates.features(candidate, mask)
    }

    fn greedy(&self, weights: &Weights) -> Vec<bool> {
        weights.choose(&self.candidates)
    }

    fn cost(&self, mask: &[bool]) -> f64 {
        *self.known.borrow_mut().entry(mask.to_vec()).or_insert_with(|| self.cost_of(&self.variant(mask)))
    }
}

/// The graphs that have a decision to make. Memory matters only for derivatives, and not at the smallest size.
fn games(split: Split, objective: Objective, score: &Score) -> Vec<GraphGame<'_>> {
    let mut problems = corpus::problems(split);
    problems.retain(|problem| {
        objective == Objective::Speed || (problem.program != Program::Forward && problem.size > 1 << 12)
    });
    let games = problems.iter().map(|problem| {
        let (study, arguments) = problem.trace();
        GraphGame::new(study, &arguments, objective, score)
    });
    games.filter(|game| game.candidates() > 0).collect()
}

/// Does the work for speed and for memory, side by side.
fn for_both<T: Send>(work: impl Fn(Objective) -> T + Sync) -> [T; 2] {
    std::thread::scope(|scope| {
        let memory = scope.spawn(|| work(Objective::Memory));
        [work(Objective::Speed), memory.join().expect("the training does not panic")]
    })
}

pub fn weights_file() -> Outcome<String> {
    let score = Score::fit(&table::load()?);
    TERMS.iter().zip(score.0).for_each(|(term, price)| println!("{term:16} {price:10.4} ns"));
    Ok(Weights::to_text(&for_both(|objective| {
        let games = games(Split::Training, objective, &score);
        let weights = policy::train(&games, UPDATES, None, SEED);
        let cost = greedy_cost(&games, &weights).exp();
        println!("{objective:?}: the cost on {} training graphs is {cost:.4} of the hand-written rule's", games.len());
        weights
    })))
}

pub fn check() -> Outcome {
    match weights_file()?.lines().eq(crate::read(crate::WEIGHTS)?.lines()) {
        true => Ok(()),
        false => Err("the weights are not what the seed and the table of timings give; run `train`".into()),
    }
}

pub fn ablate() -> Outcome {
    let score = Score::fit(&table::load()?);
    // The last run has every feature and another seed, and so shows how much of a difference is chance.
    let runs =
        || [(None, SEED)].into_iter().chain((0..FEATURES.len()).map(|f| (Some(f), SEED))).chain([(None, SEED + 1)]);
    let [speed, memory] = for_both(|objective| {
        let [training, held_out] = [Split::Training, Split::HeldOut].map(|split| games(split, objective, &score));
        let cost = |(dropped, seed)| greedy_cost(&held_out, &policy::train(&training, UPDATES, dropped, seed));
        runs().map(cost).collect::<Vec<_>>()
    });
    println!("| Dropped | Speed | Memory |\n|---|---|---|");
    for (run, (dropped, _)) in runs().enumerate().skip(1) {
        let [speed, memory] = [&speed, &memory].map(|costs| 100.0 * (costs[run] - costs[0]).exp_m1());
        let name =
            dropped.map_or("Nothing, with another seed".to_owned(), |feature| format!("`{}`", FEATURES[feature]));
        println!("| {name} | {speed:+.1}% | {memory:+.1}% |");
    }
    Ok(())
}
