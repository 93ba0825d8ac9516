use furnace::backend::{Elementwise, Op};
use furnace::prelude::*;
use furnace_core::internal::bytes::with_bytes;
use furnace_core::internal::tuning::{FEATURES, Features, Launch, Study, Variant, Weights};
use rand::RngExt;

use crate::corpus::{self, Problem, Split};
use crate::measure::{firsts, random_mask};
use crate::policy::{self, Game};
use crate::score::{Counts, Score};
use crate::table::{self, Row};
use crate::{chart, frontier, statistics};

fn all_problems() -> impl Iterator<Item = Problem> {
    [Split::Training, Split::HeldOut].into_iter().flat_map(corpus::problems)
}

#[test]
fn the_corpus_is_split_by_family() {
    let [training, held_out] = [Split::Training, Split::HeldOut].map(corpus::problems);
    assert!(training.len() + held_out.len() >= 300);
    assert!(held_out.iter().all(|a| training.iter().all(|b| a.family != b.family)));
}

/// The bytes of the results and of the new state.
fn bits(variant: &Variant, arguments: &[Tensor]) -> Vec<Vec<u8>> {
    let mut arguments = arguments.to_vec();
    let results = variant.run(&mut arguments);
    let tensors = results.iter().chain(&arguments).filter(|leaf| !furnace_core::internal::numbers::is_number(leaf));
    tensors.map(|tensor| with_bytes(tensor, <[u8]>::to_vec)).collect()
}

#[test]
fn every_mask_gives_the_same_bits() {
    let mut changed = 0;
    // The second size has sums over many tiles, and a few at the third have kernels that are split by the cache's size.
    for (number, problem) in all_problems().enumerate() {
        if problem.size > if number % 7 == 1 { 1 << 18 } else { 1 << 15 } {
            continue;
        }
        let ((study, arguments), random) = (problem.trace(), &mut problem.random());
        let variants =
            [0.0, 0.25, 0.5, 1.0].map(|share| study.under_mask(&random_mask(study.candidates.count(), share, random)));
        let expected = bits(&variants[0], &arguments);
        for (which, _) in firsts(&variants).into_iter().enumerate().skip(1).filter(|(which, first)| which == first) {
            assert!(bits(&variants[which], &arguments) == expected, "variant {which} of {}", problem.name());
            changed += 1;
        }
    }
    assert!(changed > 200, "only {changed} masks changed a program");
}

#[test]
fn the_hand_written_rule_recomputes_a_cheap_value_and_keeps_a_dear_one() {
    let times = |f: fn(&Tensor) -> Tensor, wanted: Elementwise| {
        let twice = compile_mut(move |(): &mut (), x: &Tensor| (f(x) + 1).softmax(1) * f(x));
        let (study, _) = Study::new(&twice, &(), &cpu().randn([64, 32]));
        let variant = study.keeping_all();
        let functions = |launch: Launch| match (launch.kernel, launch.op) {
            (Some(kernel), _) => kernel.instructions.iter().filter_map(|instruction| instruction.function).collect(),
            (_, Some(Op::Map(map))) => vec![map.function],
            _ => Vec::new(),
        };
        variant.launches().flat_map(functions).filter(|&function| function == wanted).count()
    };
    assert_eq!([times(Tensor::square, Elementwise::Square), times(Tensor::erf, Elementwise::Erf)], [2, 1]);
}

#[test]
fn what_can_fail_or_reduces_is_never_repeated() {
    let f = compile_mut(|(): &mut (), (x, rows): &(Tensor, Tensor)| {
        let loss = |x: &Tensor| (0..4).fold(x.clone(), |x, _| (x.i(rows).softmax(1) * x.sum_keepdim(1)).sin()).sum();
        furnace_core::internal::errors::expect_all(&x.lt(100), "test", "x must be small");
        grad(loss, x)
    });
    let (study, _) = Study::new(&f, &(), &(cpu().randn([64, 32]), cpu().randint(0..64, [64])));
    let [kept, recomputed] = [false, true].map(|choice| {
        let variant = study.under_mask(&vec![choice; study.candidates.count()]);
        let name =
            |launch: &Launch| launch.op.map_or(if launch.kernel.is_some() { "Fused" } else { "Check" }, |op| op.name());
        ["Check", "Gather", "Reduce", "Softmax"].map(|wanted| variant.launches().filter(|l| name(l) == wanted).count())
    });
    assert!(kept.iter().all(|&count| count > 0), "{kept:?}");
    assert_eq!(recomputed[..3], kept[..3]);
    assert!(recomputed[3] > kept[3]);
}

#[test]
fn the_library_chooses_as_a_plain_greedy_loop_does() {
    for problem in all_problems().filter(|problem| problem.size == 1 << 12) {
        let (candidates, random) = (problem.trace().0.candidates, &mut problem.random());
        let weights = Weights { features: std::array::from_fn(|_| random.random_range(-1.0..1.0)), stop: 0.0 };
        let mut mask = vec![false; candidates.count()];
        let best = |mask: &[bool]| {
            let open = (0..mask.len()).filter(|&number| !mask[number]);
            open.map(|number| (weights.score(&candidates.features(number, mask)), number))
                .max_by(|a, b| a.0.total_cmp(&b.0))
        };
        while let Some((_, number)) = best(&mask).filter(|&(score, _)| score > weights.stop) {
            mask[number] = true;
        }
        assert_eq!(weights.choose(&candidates), mask, "{}", problem.name());
    }
}

/// A candidate is worth taking if its second feature is above 0.3.
struct Threshold(Vec<Features>);

impl Game for Threshold {
    fn candidates(&self) -> usize {
        self.0.len()
    }

    fn features(&self, candidate: usize, _: &[bool]) -> Features {
        self.0[candidate]
    }

    fn greedy(&self, weights: &Weights) -> Vec<bool> {
        self.0.iter().map(|features| weights.score(features) > weights.stop).collect()
    }

    fn cost(&self, mask: &[bool]) -> f64 {
        self.0.iter().zip(mask).map(|(features, &taken)| f64::from(taken) * (0.3 - features[1])).sum()
    }
}

#[test]
fn training_learns_a_threshold_unless_its_feature_is_dropped() {
    let random = &mut Generator::new(3);
    let mut game = |_| Threshold((0..5).map(|_| FEATURES.map(|_| random.random_range(-1.0..1.0))).collect());
    let games: Vec<Threshold> = (0..100).map(&mut game).collect();
    let ideal = Weights { features: std::array::from_fn(|feature| f64::from(feature == 1)), stop: 0.3 };
    let captured = |weights: &Weights| policy::greedy_cost(&games, weights) / policy::greedy_cost(&games, &ideal);
    let weights = policy::train(&games, 100, None, 4);
    assert!(captured(&weights) > 0.95);
    assert_eq!(weights, policy::train(&games, 100, None, 4));
    assert!(captured(&policy::train(&games, 100, Some(1), 4)) < 0.3);
}

#[test]
fn the_fit_predicts_times_that_were_made_from_other_prices() {
    let random = &mut Generator::new(5);
    let truth = Score(std::array::from_fn(|term| if term < 2 { 100.0 } else { 0.002 * term as f64 }));
    let mut row = || {
        let counts: Counts = std::array::from_fn(|term| random.random_range(0.0..if term < 2 { 1e2 } else { 1e6 }));
        Row { graph: String::new(), variant: String::new(), nanoseconds: truth.nanoseconds(&counts), counts }
    };
    let fitted = Score::fit(&(0..40).map(|_| vec![row(), row(), row()]).collect::<Vec<_>>());
    for unseen in [(); 20].map(|()| row()) {
        assert!((fitted.nanoseconds(&unseen.counts) / unseen.nanoseconds - 1.0).abs() < 0.02);
    }
}

#[test]
fn the_committed_files_are_read_as_they_were_written() {
    let [timings, weights] = [crate::TIMINGS, crate::WEIGHTS].map(|file| crate::read(file).unwrap());
    assert!(table::to_text(&table::parse(&timings).unwrap().concat()).lines().eq(timings.lines()));
    assert!(Weights::parse(&weights).unwrap().to_text().lines().eq(weights.lines()));
    let cut_short = format!("{}\nmlp,none,12,3", timings.lines().next().unwrap());
    assert_eq!(table::parse(&cut_short).unwrap_err().to_string(), "line 2 of the table of timings is malformed");
}

#[test]
fn the_statistics_match_worked_examples() {
    assert!((statistics::correlation(&[[1.0, 1.0], [2.0, 3.0], [3.0, 2.0]]) - 0.5).abs() < 1e-12);
    assert_eq!(frontier::pareto(vec![[3.0, 1.0], [2.0, 5.0], [1.0, 4.0], [2.5, 4.5]]), [[1.0, 4.0], [3.0, 1.0]]);
}

#[test]
fn the_chart_marks_every_point_and_joins_only_the_frontier() {
    let svg = chart::frontier_svg(&[[1.0, 1.0], [0.7, 1.1], [0.8, 1.2], [0.6, 1.3]]).unwrap();
    let in_colour = |colour| svg.lines().filter(move |line| line.contains(colour));
    // One more of each is in the legend.
    assert_eq!(["#009E73", "#D55E00"].map(|colour| in_colour(colour).count()), [3, 3]);
    let line = in_colour("#0072B2").find(|line| line.starts_with("<polyline")).unwrap();
    assert_eq!(line.matches(',').count(), 3);
}
