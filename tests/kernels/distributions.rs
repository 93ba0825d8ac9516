//! Bulk random draws against their distributions. Each bound is about four standard errors wide.

use furnace::prelude::*;

use crate::naive::Array;

const COUNT: usize = 200_001;

fn assert_mean(name: &str, values: impl Iterator<Item = f64>, mean: f64, variance: f64) {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    let errors = (sum / count - mean) / (variance / count).sqrt();
    assert!(errors.abs() < 4.0, "{name} is {}, which is {errors} standard errors from {mean}", sum / count);
}

fn assert_frequency(name: &str, events: impl Iterator<Item = bool>, probability: f64) {
    assert_mean(name, events.map(f64::from), probability, probability * (1.0 - probability));
}

/// Kolmogorov and Smirnov's test. A uniform sample fails it once in ten thousand times.
fn assert_uniform(name: &str, mut values: Vec<f64>) {
    values.sort_unstable_by(f64::total_cmp);
    let count = values.len() as f64;
    let gaps = values.iter().enumerate().map(|(rank, value)| (value - (rank as f64 + 0.5) / count).abs() + 0.5 / count);
    let statistic = gaps.fold(0.0, f64::max) * count.sqrt();
    assert!(statistic < 2.23, "{name} is not uniform: {statistic}");
}

#[test]
fn normal_samples_have_the_right_moments_tails_and_shape() {
    manual_seed(1);
    for dtype in [DType::F32, DType::F64] {
        let samples = cpu().with_dtype(dtype).randn([COUNT]);
        let x = Array::of(&samples).values;
        for (power, mean, variance) in [(1, 0.0, 1.0), (2, 1.0, 2.0), (3, 0.0, 15.0), (4, 3.0, 96.0)] {
            assert_mean(&format!("moment {power}"), x.iter().map(|x| x.powi(power)), mean, variance);
        }
        for (limit, probability) in [(2.0, 0.022750), (3.0, 0.0013499), (3.5, 0.00023263)] {
            assert_frequency("the upper tail", x.iter().map(|&x| x > limit), probability);
            assert_frequency("the lower tail", x.iter().map(|&x| x < -limit), probability);
        }
        assert_uniform("the quantile", Array::of(&(((samples * 0.5f64.sqrt()).erf() + 1) / 2)).values);

        // Two samples that share a radius must still be independent, and so must those of different threads.
        let pairs = || x.chunks_exact(2);
        assert_mean("a pair's product", pairs().map(|pair| pair[0] * pair[1]), 0.0, 1.0);
        assert_mean("its square", pairs().map(|pair| (pair[0] * pair[1]).powi(2)), 1.0, 8.0);
        assert_uniform(
            "a pair's angle",
            pairs().map(|pair| pair[0].atan2(pair[1]) / std::f64::consts::TAU + 0.5).collect(),
        );
        for lag in [2, 16, 256, 4096] {
            assert_mean("a lagged product", x.iter().zip(&x[lag..]).map(|(a, b)| a * b), 0.0, 1.0);
        }
    }
}

#[test]
fn uniform_samples_fill_the_unit_interval_and_stay_below_one() {
    manual_seed(2);
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let x = Array::of(&cpu().with_dtype(dtype).rand([COUNT])).values;
        assert!(x.iter().all(|x| (0.0..1.0).contains(x)), "{dtype}");
        assert_frequency("the lowest quarter", x.iter().map(|&x| x < 0.25), 0.25);
        if dtype.size() > 2 {
            assert_uniform("rand", x);
        }
    }
}

#[test]
fn integers_and_permutations_favour_nothing() {
    manual_seed(3);
    let small = randint(-3..4, [COUNT]).to_vec::<i64>();
    (-3..4).for_each(|value| assert_frequency("a small integer", small.iter().map(|&x| x == value), 1.0 / 7.0));
    // Without rejection, multiples of 3 would make up half of this range's draws.
    let huge = randint(-(3 << 61)..3i64 << 61, [COUNT]).to_vec::<i64>();
    assert_frequency("a multiple of 3", huge.iter().map(|x| x % 3 == 0), 1.0 / 3.0);

    let orders: Vec<Vec<i64>> = (0..3000).map(|_| randperm(3).to_vec()).collect();
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        assert_frequency("an order", orders.iter().map(|drawn| drawn == &order), 1.0 / 6.0);
    }
    let mut long = randperm(10_000).to_vec::<i64>();
    long.sort_unstable();
    assert!(long.into_iter().eq(0..10_000));
}
