//! Generators, and the operations built on the basic draws.

use furnace::prelude::*;
use rand::RngExt;

use crate::support::{assert_fails, assert_near};

#[test]
fn the_second_normal_of_a_pair_is_returned_next() {
    // Marsaglia's method, by hand, on the same uniform numbers.
    let (mut generator, mut uniform) = (Generator::new(5), Generator::new(5));
    for _ in 0..100 {
        let mut points = std::iter::repeat_with(|| [(); 2].map(|()| 2.0 * uniform.random::<f64>() - 1.0));
        let [u, v] = points.find(|[u, v]| u * u + v * v < 1.0).unwrap();
        let scale = (-2.0 * (u * u + v * v).ln() / (u * u + v * v)).sqrt();
        assert_eq!([generator.normal(), generator.normal()], [u * scale, v * scale]);
    }
}

#[test]
fn a_reseed_clears_the_kept_normal_and_a_clone_keeps_it() {
    let mut generator = Generator::new(5);
    let first = generator.normal();
    let second = generator.clone().normal();
    assert_eq!(generator.clone().normal(), second);
    generator.manual_seed(5);
    assert_eq!([generator.normal(), generator.normal()], [first, second]);
}

#[test]
fn single_normals_are_standard_and_pairs_independent() {
    let mut generator = Generator::new(1);
    let x = from_fn([50_000, 2], |_| generator.normal());
    assert_near(&stack([1, 2, 3, 4].map(|power| x.pow(power).mean()), 0), &tensor([0.0, 1.0, 0.0, 3.0]), 0.03);
    assert_near(&x.t().corrcoef(), &eye(2), 0.015);
    assert_near(&x.square().t().corrcoef(), &eye(2), 0.015);
    assert!((220.0..320.0).contains(&x.abs().gt(3).sum().item()), "270 are expected beyond three deviations");
    let distribution = (x.ravel().sort(0, false).0 / 2f64.sqrt()).erf() / 2 + 0.5;
    assert!((distribution - linspace(0.0, 1.0, 100_000)).abs().max().item() < 1.95 / 1e5f64.sqrt());
}

#[test]
fn scopes_and_splits_leave_the_default_stream_alone() {
    manual_seed(1);
    let expected = [rand([4]), rand([4])];
    manual_seed(1);
    let (first, mut own) = (rand([4]), Generator::new(2));
    assert_ne!(own.scope(|| rand([4])), own.scope(|| rand([4])));
    assert_eq!([first, rand([4])], expected);
    assert_ne!(Generator::split().scope(|| rand([4])), Generator::split().scope(|| rand([4])));
}

#[test]
fn multinomial_follows_its_weights() {
    manual_seed(0);
    let weights = tensor([[0.0, 1.0, 3.0, 0.0, 4.0], [2.0, 0.0, 0.0, 6.0, 0.0]]);
    let frequencies = weights.multinomial(20_000, true).one_hot(5).mean_dim(1);
    assert_near(&frequencies, &(&weights / 8), 0.01);
    assert_eq!(frequencies.eq(0), weights.eq(0));
    let orders = weights.i(0).expand([20_000, 5]).multinomial(3, false);
    assert_near(&orders.i((.., 0)).one_hot(5).mean_dim(0), &(weights.i(0) / 8), 0.01);
    assert_eq!(orders.sort(1, false).0, tensor([1, 2, 4]).expand([20_000, 3]));
    assert_fails(|| weights.multinomial(3, false), "each row needs at least 3 positive weights");
    assert_fails(|| (-&weights).multinomial(1, true), "must be finite and not negative");
}

#[test]
fn bernoulli_and_dropout_have_the_right_rates() {
    manual_seed(0);
    assert_near(&tensor([0.0, 0.3, 1.0]).expand([20_000, 3]).bernoulli().mean_dim(0), &tensor([0.0, 0.3, 1.0]), 0.01);
    assert_fails(|| tensor(1.5).bernoulli(), "between 0 and 1");
    let kept = ones([40_000]).dropout(0.25);
    assert_near(&stack([kept.eq(0).mean(), kept.mean(), kept.max()], 0), &tensor([0.25, 1.0, 4.0 / 3.0]), 0.01);
    assert_eq!(ones([3]).dropout(1.0), zeros([3]));
    for channels in
        [ones([8, 8, 2, 3]).dropout2d(0.5).reshape([64, 6]), ones([64, 1, 2, 3]).dropout3d(0.5).reshape([64, 6])]
    {
        assert_eq!((channels.var_dim(1), channels.min(), channels.max()), (zeros([64]), tensor(0), tensor(2)));
    }
}
