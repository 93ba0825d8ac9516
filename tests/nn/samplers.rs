use furnace::distributions::*;
use furnace::prelude::*;

use crate::assert_near;

const DRAWS: usize = 20_000;

/// The Kolmogorov-Smirnov test at a level of 1 in 10,000, for each column of cdf values.
#[track_caller]
fn assert_uniform(quantiles: Tensor) {
    let even = ((arange(0, DRAWS, 1) + 0.5) / DRAWS).unsqueeze(1);
    let distance = (quantiles.reshape((DRAWS, -1)).sort(0, false).0 - even).abs().max().item();
    assert!(distance < 2.23 / (DRAWS as f64).sqrt(), "the distance is {distance}");
}

/// Checks a mean over dimension 0 to within 4.5 standard errors.
#[track_caller]
fn assert_mean(draws: &Tensor, expected: &Tensor) {
    let (mean, error) = (draws.mean_dim(0), draws.to(DType::F64).std_dim(0) / (DRAWS as f64).sqrt());
    assert_eq!(mean.shape(), expected.shape());
    assert!((&mean - expected).abs().le(4.5 * error + 1e-9).all().item_as::<bool>(), "got {mean}, expected {expected}");
}

#[test]
fn continuous_draws_follow_their_cdf() {
    manual_seed(0);
    macro_rules! check {
        ($($distribution:expr),*) => { $(assert_uniform($distribution.cdf(&$distribution.sample(DRAWS)));)* };
    }
    check!(Normal::new(1, 2), LogNormal::new(1, 0.5), Laplace::new(-1, 3), Uniform::new(-2, 5), Exponential::new(3));
    check!(Gamma::new(tensor([0.02, 0.5, 1.0, 4.0, 3000.0]), 2));
    // These two have a cdf in closed form.
    assert_uniform(Beta::new(3, 1).sample(DRAWS).pow(3));
    assert_uniform(Beta::new(0.5, 0.5).sample(DRAWS).sqrt().asin() * std::f64::consts::FRAC_2_PI);
}

#[test]
fn draws_inside_vmap_are_independent() {
    manual_seed(0);
    assert_uniform(Gamma::new(0.7, 1).cdf(&vmap(|a| Gamma::new(a, 1).rsample(()), &full(DRAWS, 0.7))));
    let classes = vmap(|probs| Categorical::new(probs).sample(()), &tensor([1.0, 3.0]).expand([DRAWS, 2]));
    assert_mean(&classes, &tensor(0.75));
}

#[test]
fn discrete_draws_have_their_probabilities() {
    #[track_caller]
    fn check(distribution: impl Distribution, outcomes: Tensor) {
        let outcomes = outcomes.unsqueeze(1);
        assert_mean(&distribution.sample(&[DRAWS, 1]).eq(&outcomes), &distribution.log_prob(&outcomes).exp());
    }
    manual_seed(0);
    check(Bernoulli::from_logits(tensor([-1.0, 2.0])), tensor([0, 1]));
    check(Categorical::new(&tensor([[1.0, 0.0, 3.0], [2.0, 1.0, 1.0]])), arange(0, 3, 1));
    check(Poisson::new(tensor([0.7, 4.0])), arange(0, 5, 1));
    check(Poisson::new(tensor([300.0])), arange(290, 310, 1));
}

#[test]
fn vector_draws_have_their_covariance() {
    manual_seed(0);
    let products = |centred: Tensor| centred.unsqueeze(-1) * centred.unsqueeze(-2);
    let (loc, covariance) = (tensor([1.0, -2.0]), tensor([[2.0, -1.0], [-1.0, 0.8]]));
    assert_mean(&products(MultivariateNormal::new(&loc, &covariance).sample(DRAWS) - &loc), &covariance);
    let mean = tensor([0.1, 0.3, 0.6]);
    assert_mean(
        &products(Dirichlet::new(&(&mean * 5)).sample(DRAWS) - &mean),
        &((mean.diag(0) - mean.outer(&mean)) / 6),
    );
}

#[test]
fn tiny_concentrations_give_draws_with_a_finite_density() {
    manual_seed(0);
    let (beta, gamma) = (Beta::new(1e-3, 1e-3), Gamma::new(1e-3, 1));
    assert!(
        (beta.log_prob(&beta.sample(1000)) + gamma.log_prob(&gamma.sample(1000))).isfinite().all().item_as::<bool>()
    );
}

/// Compares the gradient of each draw's square with that of `mean² + variance`.
macro_rules! check_gradients {
    ($(|$p:ident| $distribution:expr, at $at:expr;)*) => {$({
        let make = |$p: &Tensor| $distribution;
        let first = |x: Tensor| x.ravel().i(0);
        let estimates = vmap(|p| grad(|p| first(make(p).rsample(()).square()), p), &tensor($at).expand((DRAWS, -1)));
        assert_mean(&estimates, &grad(|p| first(make(p).mean().square() + make(p).variance()), &tensor($at)));
        assert_eq!(grad(|p| make(p).sample(3).sum(), &tensor($at)).abs().sum().item(), 0.0);
    })*};
}

#[test]
fn gradients_of_draws_estimate_those_of_expectations() {
    manual_seed(0);
    check_gradients! {
        |p| Normal::new(p.i(0), p.i(1)), at [1.0, 2.0];
        |p| LogNormal::new(p.i(0), p.i(1)), at [0.2, 0.3];
        |p| Laplace::new(p.i(0), p.i(1)), at [1.0, 2.0];
        |p| Uniform::new(p.i(0), p.i(1)), at [-1.0, 2.0];
        |p| Exponential::new(p), at [1.5];
        |p| Gamma::new(p.i(0), p.i(1)), at [0.3, 2.0];
        |p| Gamma::new(p.i(0), p.i(1)), at [40.0, 2.0];
        |p| Beta::new(p.i(0), p.i(1)), at [0.6, 2.5];
        |p| Dirichlet::new(p), at [2.0, 0.4, 5.0];
        |p| MultivariateNormal::new(p, &(p.outer(p) + eye(2))), at [1.0, -2.0];
    }
}

#[test]
fn a_gamma_draw_keeps_its_quantile_to_second_order() {
    manual_seed(0);
    let quantile = |a: &Tensor| Gamma::new(a, 1).cdf(&Gamma::new(a, 1).rsample(50));
    for order in [1, 2] {
        assert_near(&diff_n(quantile, &tensor([0.1, 1.0, 7.0, 500.0]), order), &zeros([50, 4]), 1e-8);
    }
}

#[test]
fn draws_with_16_bit_parameters_keep_their_tails() {
    manual_seed(0);
    for dtype in [DType::F16, DType::BF16] {
        let (one, count) = (tensor(1.0).to(dtype), 400_000);
        let rare = stack([one.zeros_like(), &one * -8], 0);
        let events = [
            (Exponential::new(&one).sample(count).gt(8), (-8.03f64).exp()),
            (Laplace::new(0, &one).sample(count).lt(-7), (-7.02f64).exp() / 2.0),
            (Normal::new(0, &one).sample(count).gt(3.5), 2.29e-4),
            (Uniform::new(0, &one).sample(count).lt(0.5f64.powi(11)), 0.5f64.powi(11)),
            (Bernoulli::from_logits(&one * 8).sample(count).eq(0), 3.354e-4),
            (Categorical::from_logits(&rare).sample(count).eq(1), 3.354e-4),
            (Gamma::new(&one / 2, 1).sample(count / 10).lt(1e-5), 3.568e-3),
        ];
        for (position, (happened, probability)) in events.into_iter().enumerate() {
            let (seen, expected) = (happened.sum().item(), happened.numel() as f64 * probability);
            assert!((seen - expected).abs() < 4.5 * expected.sqrt(), "{position} in {dtype}: {seen}, not {expected}");
        }
    }
}

#[test]
fn draws_stay_in_their_support() {
    manual_seed(0);
    for (dtype, large) in [(DType::F16, 6e4), (DType::BF16, 3e38), (DType::F32, 3e38), (DType::F64, 1.7e308)] {
        let (one, large) = (tensor(1.0).to(dtype), tensor(large).to(dtype));
        let all: [Box<dyn Distribution>; 7] = [
            Box::new(Uniform::new(-&large, &large)),
            Box::new(Uniform::new(&one * -129, -128)),
            Box::new(Uniform::new(&one * 127, 128)),
            Box::new(Normal::new(0, &large)),
            Box::new(Laplace::new(0, &large)),
            Box::new(LogNormal::new(0, &one * 500)),
            Box::new(Gamma::new(3, 2 / &large)),
        ];
        for (position, distribution) in all.iter().enumerate() {
            let densities = distribution.log_prob(&distribution.sample(&[2000]));
            assert!(densities.isfinite().all().item_as::<bool>(), "{position} in {dtype}");
        }
    }
    let widest = Uniform::new(tensor(-1e308), 1e308);
    assert_uniform(widest.cdf(&widest.sample(DRAWS)));
    assert!(Poisson::new(tensor(65_500.0).to(DType::F16)).sample(100).isfinite().all().item_as::<bool>());
}

#[test]
fn a_draw_of_a_huge_concentration_moves_with_it() {
    manual_seed(0);
    let slopes = diff(|a| Gamma::new(a, 1).rsample(100), &tensor([1e10, 1e12, 1e30, 1e200]));
    assert_near(&slopes, &ones([100, 4]), 1e-4);
}
