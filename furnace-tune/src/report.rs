//! Times the held-out graphs, and prints the figures.

use std::time::{Duration, Instant};

use furnace::Objective;
use furnace_core::internal::tuning::{LEARNED_BY_DEFAULT, Rule, Study, Weights};

use crate::corpus::{self, Problem, Split};
use crate::measure::{firsts, random_mask, time_distinct};
use crate::policy::Game;
use crate::score::Score;
use crate::search::{self, EXHAUSTIVE_UP_TO};
use crate::statistics::{correlation, interval, mean};
use crate::timing::Turns;
use crate::train::GraphGame;
use crate::{Outcome, chart, frontier, table};

const BUDGET_PER_GRAPH: Duration = Duration::from_millis(1100);

/// The first variants of each graph. Random masks follow them.
const BY_HAND: usize = 0;
const POLICY: usize = 1;
const SEARCHED: usize = 2;
const KEEP_ALL: usize = 3;

/// What one graph shows. Each gain is the logarithm of a speedup over the hand-written rule.
#[derive(Default)]
struct Finding {
    family: &'static str,
    /// Measured, for each of the first variants.
    gains: [f64; 4],
    /// The measured gain of the fastest variant.
    headroom: f64,
    /// By the score, for the policy and for the search.
    scored_gains: [f64; 2],
    /// The scored and the measured gain of each program other than the hand-written rule's.
    pairs: Vec<[f64; 2]>,
    /// Where both searches ran, how much more Monte Carlo's mask costs.
    monte_carlo_excess: Option<f64>,
    /// Seconds: to score a program, and to compile by hand and by the policy.
    scoring: f64,
    compiling: [f64; 2],
}

fn least_seconds<T>(work: impl Fn() -> T) -> f64 {
    let once = |_| {
        let start = Instant::now();
        std::hint::black_box(work());
        start.elapsed().as_secs_f64()
    };
    (0..5).map(once).fold(f64::INFINITY, f64::min)
}

/// The least of noisy times is too low, so one half of the rounds chooses the fastest variant and the other times it.
pub fn fastest_gain(turns: &[Turns]) -> f64 {
    let gain = |choosing: usize| {
        let by_choice = |a: &&Turns, b: &&Turns| a.half(choosing).seconds().total_cmp(&b.half(choosing).seconds());
        let fastest = turns.iter().min_by(by_choice).expect("there are variants");
        (turns[BY_HAND].half(1 - choosing).seconds() / fastest.half(1 - choosing).seconds()).ln()
    };
    mean(&[gain(0), gain(1)])
}

fn examine(problem: &Problem, score: &Score, weights: &Weights) -> Finding {
    let (trace, random) = (problem.prepare(), &mut problem.random());
    let (tracing, (study, mut arguments)) = (least_seconds(&trace), trace());
    let compile = |study: &Study, rule| tracing + least_seconds(|| study.under_rule(rule));
    let compiling = [Rule::ByHand, Rule::Learned(Objective::Speed, weights)].map(|rule| compile(&study, rule));
    let game = GraphGame::new(study, &arguments, Objective::Speed, score);
    let len = game.candidates();

    let (mut best, mut monte_carlo_excess) = (search::monte_carlo(len, random, |mask| game.cost(mask)), None);
    if (1..=EXHAUSTIVE_UP_TO).contains(&len) {
        let exact = search::exhaustive(len, |mask| game.cost(mask));
        (monte_carlo_excess, best) = (Some(best.1 - exact.1), exact);
    }
    let chosen = game.greedy(weights);
    let scored_gains = [-game.cost(&chosen), -best.1];
    let masks = [chosen, best.0, vec![false; len], random_mask(len, 0.25, random), random_mask(len, 0.6, random)];
    let mut variants = vec![game.study.under_rule(Rule::ByHand)];
    variants.extend(masks.iter().map(|mask| game.variant(mask)));

    let (family, scoring) = (problem.family, least_seconds(|| score.of(&variants[BY_HAND])));
    let finding = Finding { family, scored_gains, monte_carlo_excess, scoring, compiling, ..Finding::default() };
    let Some(turns) = time_distinct(&variants, &mut arguments, BUDGET_PER_GRAPH) else { return finding };
    let gain = |which: usize| (turns[BY_HAND].seconds() / turns[which].seconds()).ln();
    let pair = |which: usize| [(score.of(&variants[BY_HAND]) / score.of(&variants[which])).ln(), gain(which)];
    let distinct =
        firsts(&variants).into_iter().enumerate().filter(|&(which, first)| which == first && which != BY_HAND);
    let pairs = distinct.map(|(which, _)| pair(which)).collect();
    Finding { gains: std::array::from_fn(gain), headroom: fastest_gain(&turns), pairs, ..finding }
}

pub fn run() -> Outcome {
    let score = Score::fit(&table::load()?);
    let [speed, memory] =
        Weights::parse(&crate::read(crate::WEIGHTS)?).ok_or("the weights are malformed; run `train`")?;
    let findings: Vec<Finding> =
        corpus::problems(Split::HeldOut).iter().map(|problem| examine(problem, &score, &speed)).collect();
    let trade = frontier::measure(&memory);
    crate::write(crate::FRONTIER, &chart::frontier_svg(&trade.points)?)?;

    let mean_of =
        |findings: &[Finding], value: &dyn Fn(&Finding) -> f64| mean(&findings.iter().map(value).collect::<Vec<_>>());
    let overall = |value: &dyn Fn(&Finding) -> f64| mean_of(&findings, value);
    let families = || findings.chunk_by(|a, b| a.family == b.family);
    println!("\nfamily             policy  searched  fastest  keep all");
    for family in families() {
        let [policy, searched, kept] =
            [POLICY, SEARCHED, KEEP_ALL].map(|which| mean_of(family, &|f| f.gains[which]).exp());
        let fastest = mean_of(family, &|f| f.headroom).exp();
        println!("{:18} {policy:6.3} {searched:9.3} {fastest:8.3} {kept:9.3}", family[0].family);
    }

    let [policy, searched, kept] = [POLICY, SEARCHED, KEEP_ALL].map(|which| overall(&|f| f.gains[which]));
    let headroom = overall(&|f| f.headroom).max(searched);
    let gains: Vec<Vec<f64>> = families().map(|family| family.iter().map(|f| f.gains[POLICY]).collect()).collect();
    let [low, high] = interval(&gains).map(f64::exp);
    let pairs: Vec<[f64; 2]> = findings.iter().flat_map(|f| f.pairs.clone()).collect();
    let excesses: Vec<f64> = findings.iter().filter_map(|f| f.monte_carlo_excess).collect();
    let agreed = excesses.iter().filter(|&&excess| excess < 1e-9).count();
    let worst = 100.0 * excesses.iter().copied().fold(0.0, f64::max).exp_m1();
    let megabytes = |[speed, memory]: [usize; 2]| format!("{:.1} to {:.1}", speed as f64 / 1e6, memory as f64 / 1e6);

    println!(
        "\nheld-out graphs: {}, with {} programs timed beside the hand-written rule's",
        findings.len(),
        pairs.len()
    );
    println!("correlation: {:.2}", correlation(&pairs));
    println!("headroom captured: {:.2}", policy / headroom);
    println!("measured speedup: {:.3} (95% confidence interval {low:.3} to {high:.3})", policy.exp());
    println!("peak memory ratio: {:.2} (at {:.2} times the time)", trade.memory, trade.time);
    println!("peak megabytes: {} (planned {})", megabytes(trade.peak_bytes), megabytes(trade.planned_bytes));
    println!("headroom: {:.3} (the searched masks alone {:.3})", headroom.exp(), searched.exp());
    println!("headroom captured by score: {:.2}", overall(&|f| f.scored_gains[0]) / overall(&|f| f.scored_gains[1]));
    println!("speedup of keeping everything: {:.3}", kept.exp());
    println!("worst speedup: {:.2}", findings.iter().map(|f| f.gains[POLICY]).fold(0.0, f64::min).exp());
    println!("searches agree: {agreed} of {} (at worst {worst:.1}% apart)", excesses.len());
    println!("microseconds to score: {:.1}", 1e6 * overall(&|f| f.scoring));
    println!("compile time ratio: {:.2}", overall(&|f| (f.compiling[1] / f.compiling[0]).ln()).exp());
    println!("LEARNED_BY_DEFAULT is {LEARNED_BY_DEFAULT}, and this run says that it should be {}", low > 1.0);
    Ok(())
}
