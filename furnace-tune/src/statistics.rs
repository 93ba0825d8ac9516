//! Means, correlations and confidence intervals.

use furnace::Generator;
use rand::RngExt;

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Pearson's.
pub fn correlation(pairs: &[[f64; 2]]) -> f64 {
    let means = [0, 1].map(|side| pairs.iter().map(|pair| pair[side]).sum::<f64>() / pairs.len() as f64);
    let moment = |a: usize, b: usize| pairs.iter().map(|pair| (pair[a] - means[a]) * (pair[b] - means[b])).sum::<f64>();
    moment(0, 1) / (moment(0, 0) * moment(1, 1)).sqrt()
}

/// A 95% interval for the mean of all values. Graphs of one family are alike, so the bootstrap draws families first, and then
/// values within each.
pub fn interval(families: &[Vec<f64>]) -> [f64; 2] {
    const DRAWS: usize = 4000;
    let random = &mut Generator::new(crate::SEED);
    let mut draw = |_| {
        let mut sample = Vec::new();
        for _ in families {
            let family = &families[random.random_range(0..families.len())];
            sample.extend(family.iter().map(|_| family[random.random_range(0..family.len())]));
        }
        mean(&sample)
    };
    let mut means: Vec<f64> = (0..DRAWS).map(&mut draw).collect();
    means.sort_by(f64::total_cmp);
    [means[DRAWS / 40], means[DRAWS - 1 - DRAWS / 40]]
}
