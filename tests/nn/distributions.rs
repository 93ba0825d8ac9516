use furnace::distributions::*;
use furnace::prelude::*;

use crate::{assert_near, assert_refused};

#[test]
fn an_impossible_class_adds_nothing_to_the_entropy_or_its_gradient() {
    let logits = tensor([0.0, f64::NEG_INFINITY, 3f64.ln()]);
    let entropy = |logits: &Tensor| Categorical::from_logits(logits).entropy();
    assert_near(&entropy(&logits), &tensor(0.5623351), 1e-7);
    for gradient in [grad(entropy, &logits), furnace::jacfwd(entropy, &logits)] {
        assert_near(&gradient, &tensor([0.2059898, 0.0, -0.2059898]), 1e-7);
    }
    assert_near(&Categorical::new(&tensor([1.0, 0.0, 3.0])).entropy(), &tensor(0.5623351), 1e-7);
}

#[test]
fn certain_outcomes_are_exact() {
    let (certain, inf) = (Bernoulli::new(tensor([0.0, 1.0])), f64::INFINITY);
    assert_eq!(certain.log_prob(&tensor([[0.0], [1.0]])), tensor([[0.0, -inf], [-inf, 0.0]]));
    assert_eq!(certain.entropy(), tensor([0.0, 0.0]));
    assert_eq!(kl_divergence(&certain, &Bernoulli::new(tensor(1.0))), tensor([inf, 0.0]));
    assert_eq!(grad(|p| Bernoulli::new(p).log_prob(&tensor(0.0)), &tensor(0.0)), tensor(-1.0));
    assert_eq!(Poisson::new(tensor(0.0)).sample(2), tensor([0.0, 0.0]));
}

#[test]
fn a_value_outside_the_support_is_impossible_and_has_no_nan_gradient() {
    let densities: [fn(&Tensor, &Tensor) -> Tensor; 7] = [
        |p, x| LogNormal::new(p, p).log_prob(x),
        |p, x| Exponential::new(p).log_prob(x),
        |p, x| Gamma::new(p, p).log_prob(x),
        |p, x| Beta::new(p, p).log_prob(x),
        |p, x| Uniform::new(0, p).log_prob(x),
        |p, x| Poisson::new(p).log_prob(x),
        |p, x| Bernoulli::new(p).log_prob(x),
    ];
    for density in densities {
        let (value, (by_parameter, by_value)) = value_and_grad(|(p, x)| density(p, x), &(tensor(0.5), tensor(-2.0)));
        assert_eq!(value.item(), f64::NEG_INFINITY);
        assert!((by_parameter + by_value).item().is_finite());
    }
    assert_eq!(Gamma::new(tensor(2.0), 1).cdf(&tensor([-1.0, 0.0, f64::INFINITY])), tensor([0.0, 0.0, 1.0]));
}

#[test]
fn the_gamma_cdf_and_its_derivative_by_the_concentration_match_mpmath() {
    let table = tensor([
        [0.001, 1e-08, 0.9823139793538469, -17.529499859061197],
        [0.001, 0.9, 0.9997395703001782, -0.2606753804809487],
        [0.001, 1.1, 0.9998138054911445, -0.18639808223652354],
        [0.5, 0.3, 0.5614219739190002, -0.7705703513753519],
        [1.0, 2.0, 0.8646647167633873, -0.2208254262118595],
        [1.0, 1.999, 0.8645293137899476, -0.2209974032564526],
        [2.5, 30.0, 0.9999999999878454, -3.320467967686098e-11],
        [7.0, 0.01, 1.96684280255335e-18, -1.3022403348484085e-17],
        [30.0, 28.0, 0.3773896943143976, -0.07049269276012013],
        [1000.0, 1040.0, 0.8959730884568929, -0.005674946507592161],
        [100000.0, 99800.0, 0.2637511429239791, -0.0010336421299879056],
    ])
    .unbind(1);
    let cdf = |a: &Tensor| Gamma::new(a, 1).cdf(&table[1]);
    assert_near(&(cdf(&table[0]) / &table[2]), &ones(11), 1e-9);
    assert_near(&(diff(cdf, &table[0]) / &table[3]), &ones(11), 1e-9);
}

#[test]
fn a_bad_parameter_is_named_inside_transformations_too() {
    let scales = tensor([1.0, -1.0]);
    let message = "Normal: `scale` must be positive and finite";
    assert_refused(|| vmap(|scale| Normal::new(0, scale).entropy(), &scales), message);
    assert_refused(|| grad(|scale| Normal::new(0, scale).entropy().sum(), &scales), message);
    assert_refused(|| Normal::new(f64::NAN, 1), "Normal: `loc` must be finite");
    assert_refused(|| Bernoulli::new(1.5), "Bernoulli: `probs` must lie between 0 and 1");
    assert_refused(
        || Categorical::new(&zeros(3)),
        "Categorical: `probs` must be finite and not negative, and not all zeros",
    );
    assert_refused(
        || MultivariateNormal::from_scale_tril(&zeros(2), &ones([2, 2])),
        "MultivariateNormal: `scale_tril` must be lower triangular, with a positive diagonal",
    );
    let singular = catch(|| MultivariateNormal::new(&zeros(2), &ones([2, 2]))).unwrap_err();
    assert!(singular.to_string().starts_with("MultivariateNormal: `covariance_matrix` must be positive definite"));
    assert_refused(
        || Empirical::new(&zeros(3)).weighted(&ones(2)),
        "Empirical: 3 samples need weights [3], but got [2]",
    );
}

#[test]
fn importance_weights_turn_one_distribution_into_another() {
    manual_seed(0);
    let (proposal, target) = (Normal::new(0.0, 2.0), Normal::new(1.0, 0.5));
    let draws = proposal.sample(40_000);
    let weighted = Empirical::new(&draws).log_weighted(&(target.log_prob(&draws) - proposal.log_prob(&draws)));
    for empirical in [&weighted, &weighted.resample(40_000)] {
        assert_near(&stack([empirical.mean(), empirical.variance()], 0), &tensor([1.0, 0.25]), 0.02);
    }
    let points = Empirical::new(&tensor([[1, 2], [3, 4], [1, 2]])).weighted(&tensor([1.0, 2.0, 1.0]));
    assert_eq!(points.log_prob(&tensor([[1, 2], [1, 4]])).exp(), tensor([0.5, 0.0]));
    assert_eq!((points.mean(), points.sample([5, 3]).shape()), (tensor([2.0, 3.0]), &[5, 3, 2][..]));
    assert_near(&points.effective_sample_size(), &tensor(8.0 / 3.0), 1e-12);
}

#[test]
fn every_distribution_knows_its_shapes_and_can_be_boxed() {
    use furnace::distributions::*;
    let x = ones([4, 2]);
    type Shape = &'static [usize];
    let all: [(Box<dyn Distribution>, Shape, Shape); 7] = [
        (Box::new(Normal::new(0, &x)), &[4, 2], &[]),
        (Box::new(Gamma::new(&x, 1)), &[4, 2], &[]),
        (Box::new(Bernoulli::new(&x)), &[4, 2], &[]),
        (Box::new(Categorical::new(&x)), &[4], &[]),
        (Box::new(Dirichlet::new(&x)), &[4], &[2]),
        (Box::new(MultivariateNormal::new(&zeros([2]), &eye(2).expand([4, 2, 2]))), &[4], &[2]),
        (Box::new(Independent::new(Dirichlet::new(&x), 1)), &[], &[4, 2]),
    ];
    for (distribution, batch, event) in all {
        assert_eq!((&distribution.batch_shape()[..], &distribution.event_shape()[..]), (batch, event));
        let draws = distribution.sample(&[3]);
        assert_eq!(draws.shape(), [&[3], batch, event].concat());
        assert_eq!(distribution.log_prob(&draws).shape(), [&[3], batch].concat());
    }
}

#[test]
fn plain_numbers_keep_their_digits_beside_wider_values() {
    let x = tensor([0.7]);
    let exact = |number: f64| tensor(number);
    let pairs = [
        (Normal::new(0.1, 0.3).log_prob(&x), Normal::new(exact(0.1), 0.3).log_prob(&x)),
        (Laplace::new(0.1, 0.3).cdf(&x), Laplace::new(exact(0.1), 0.3).cdf(&x)),
        (LogNormal::new(0.1, 0.3).log_prob(&x), LogNormal::new(exact(0.1), 0.3).log_prob(&x)),
        (Uniform::new(0.7, 0.9).log_prob(&x), Uniform::new(exact(0.7), 0.9).log_prob(&x)),
        (Exponential::new(0.1).cdf(&x), Exponential::new(exact(0.1)).cdf(&x)),
        (Gamma::new(0.1, 0.3).log_prob(&x), Gamma::new(exact(0.1), 0.3).log_prob(&x)),
        (Beta::new(0.1, 0.3).log_prob(&x), Beta::new(exact(0.1), 0.3).log_prob(&x)),
        (Bernoulli::new(0.1).log_prob(&x), Bernoulli::new(exact(0.1)).log_prob(&x)),
        (Poisson::new(0.1).log_prob(&x.ceil()), Poisson::new(exact(0.1)).log_prob(&x.ceil())),
        (
            kl_divergence(&Gamma::new(&x, 1), &Gamma::new(0.1, 0.3)),
            kl_divergence(&Gamma::new(&x, 1), &Gamma::new(exact(0.1), 0.3)),
        ),
    ];
    for (of_numbers, of_tensors) in pairs {
        assert_eq!(of_numbers, of_tensors);
    }
    assert_near(&Normal::new(0.1, 0.3).log_prob(&x), &tensor([-1.714_965_728_878_736_5]), 1e-15);
    // In `f32`, 0.7 is a little less than 0.7.
    assert_eq!(Uniform::new(0.7, 1.7).log_prob(&tensor([0.7f32])).exp().round(), tensor([1f32]));
    assert_eq!(Normal::new(0.1, 0.3).mean(), tensor(0.1f32));
}

#[test]
fn a_distribution_of_plain_numbers_is_still_a_tree_of_tensors() {
    let normal = Normal::new(0.1, 0.3);
    assert_near(grad(|normal| normal.log_prob(&tensor(0.7)), &normal).loc(), &tensor(20f32 / 3.0), 1e-6);
    let moved = normal.map_tensors(|x| x.full_like(0.5f64.powi(40)));
    assert_eq!(moved.cdf(&tensor(0.5f64.powi(40))), tensor(0.5));
}

#[test]
fn shares_that_do_not_add_up_to_one_are_impossible() {
    let dirichlet = Dirichlet::new(&tensor([2.0, 2.0]));
    let values = tensor([[3.0, 4.0], [0.5, 0.5001], [-0.5, 1.5], [0.5, 0.5]]);
    assert_eq!(dirichlet.log_prob(&values).eq(f64::NEG_INFINITY), tensor([true, true, true, false]));
    assert_near(&grad(|x| dirichlet.log_prob(x).sum(), &values).sum_dim(1), &tensor([0.0, 0.0, 0.0, 4.0]), 1e-12);
    manual_seed(0);
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        let sparse = Dirichlet::new(&full(500, 0.01).to(dtype));
        assert!(sparse.log_prob(&sparse.sample(20)).isfinite().all().item_as::<bool>(), "{dtype}");
        let flat = Dirichlet::new(&ones(500).to(DType::F64));
        assert!(flat.log_prob(&randn([20, 500]).to(dtype).softmax(-1)).isfinite().all().item_as::<bool>(), "{dtype}");
    }
}

#[test]
fn classes_broadcast_with_the_batch() {
    manual_seed(0);
    let logits = randn([2, 1, 3, 5]).to(DType::F64);
    for shape in [&[][..], &[3], &[4, 1], &[6, 1, 4, 3], &[0, 2, 4, 1]] {
        let classes = randint(0..5, shape);
        let by_mask = |logits: &Tensor| (logits.log_softmax(-1) * classes.one_hot(5)).sum_dim(-1);
        let log_prob = |logits: &Tensor| Categorical::from_logits(logits).log_prob(&classes);
        assert_near(&log_prob(&logits), &by_mask(&logits), 1e-14);
        assert_near(&grad(|x| log_prob(x).sum(), &logits), &grad(|x| by_mask(x).sum(), &logits), 1e-13);
    }
    assert!(catch(|| Categorical::from_logits(&logits).log_prob(&tensor([0, 5, 0])).to_vec::<f64>()).is_err());
}

#[test]
fn the_gradient_of_many_draws_holds_no_table_for_each() {
    // A table for each draw would take 4 TB.
    let (count, classes) = (1 << 20, arange(0, 1 << 20, 1));
    let slope = grad(|logits| Categorical::from_logits(logits).log_prob(&classes).mean(), &zeros(count));
    assert_near(&slope, &zeros(count), 1e-6);
}

#[test]
fn an_infinite_bound_has_no_nan_gradient() {
    let cdfs: [fn(&Tensor, &Tensor) -> Tensor; 6] = [
        |p, x| Normal::new(p, p).cdf(x),
        |p, x| LogNormal::new(p, p).cdf(x),
        |p, x| Laplace::new(p, p).cdf(x),
        |p, x| Uniform::new(0, p).cdf(x),
        |p, x| Exponential::new(p).cdf(x),
        |p, x| Gamma::new(p, p).cdf(x),
    ];
    let bounds = tensor([f64::NEG_INFINITY, f64::INFINITY]);
    for cdf in cdfs {
        assert_eq!(cdf(&tensor(2.0), &bounds), tensor([0.0, 1.0]));
        assert_eq!(grad(|p| cdf(p, &bounds).sum(), &tensor(2.0)), tensor(0.0));
    }
}

#[test]
fn a_sample_without_weight_adds_nothing() {
    let masked = Empirical::new(&tensor([1.0, 0.0, 4.0])).log_weighted(&tensor([0.0, f64::NEG_INFINITY, -2000.0]));
    assert_eq!(masked.expectation(Tensor::log), tensor(0.0));
    assert_eq!(masked.log_prob(&tensor([4.0, 0.0])), tensor([-2000.0, f64::NEG_INFINITY]));
    let many = Empirical::new(&ones(100_000).to(DType::F16));
    assert_eq!([many.mean().item(), many.variance().item()], [1.0, 0.0]);
}

#[test]
fn results_stay_in_f32_inside_autocast() {
    let normal = Normal::new(zeros(2).to(DType::F16), 300);
    assert_eq!(normal.entropy().dtype(), DType::F16);
    assert_eq!(autocast(DType::F16, || normal.variance()), full(2, 90_000.0));
}

#[test]
fn invalid_members_are_reported_and_spoil_nothing() {
    type Make = fn(&Tensor) -> (Box<dyn Distribution>, Tensor);
    fn boxed<D: Distribution + 'static>((distribution, info): (D, Tensor)) -> (Box<dyn Distribution>, Tensor) {
        (Box::new(distribution), info)
    }
    fn pair(p: &Tensor) -> Tensor {
        stack([p, &p.ones_like()], -1)
    }
    let all: [(Make, [i32; 3]); 15] = [
        (|p| boxed(Normal::new_ex(p, p)), [0, 2, 1]),
        (|p| boxed(LogNormal::new_ex(0, p)), [0, 2, 2]),
        (|p| boxed(Laplace::new_ex(p, 1)), [0, 0, 1]),
        (|p| boxed(Uniform::new_ex(0, p)), [0, 2, 2]),
        (|p| boxed(Exponential::new_ex(p)), [0, 1, 1]),
        (|p| boxed(Gamma::new_ex(p, p)), [0, 1, 1]),
        (|p| boxed(Beta::new_ex(1, p)), [0, 2, 2]),
        (|p| boxed(Poisson::new_ex(p)), [0, 1, 1]),
        (|p| boxed(Bernoulli::new_ex(p)), [0, 1, 1]),
        (|p| boxed(Bernoulli::from_logits_ex(p)), [0, 0, 1]),
        (|p| boxed(Categorical::new_ex(&pair(p))), [0, 1, 1]),
        (|p| boxed(Categorical::from_logits_ex(&pair(p))), [0, 0, 1]),
        (|p| boxed(Dirichlet::new_ex(&pair(p))), [0, 1, 1]),
        (|p| boxed(MultivariateNormal::new_ex(&pair(p), &pair(p).diag_embed(0, -2, -1))), [0, 2, 1]),
        (|p| boxed(MultivariateNormal::from_scale_tril_ex(&pair(p), &pair(p).diag_embed(0, -2, -1))), [0, 2, 1]),
    ];
    let parameters = tensor([0.5, -1.0, f64::NAN]);
    for (make, expected) in all {
        let value = make(&tensor(0.5)).0.sample(&[]);
        let score = |p: &Tensor| (grad(|p| make(p).0.log_prob(&value).sum(), p), make(p).1);
        let alone = score(&tensor(0.5)).0;
        for (slopes, info) in [score(&parameters), vmap(score, &parameters), compile(score).call(&parameters)] {
            assert_eq!(info, tensor(expected));
            assert!(slopes.isfinite().all().item_as::<bool>(), "{slopes}");
            assert_near(&slopes.i(0), &alone, 1e-12);
        }
    }
    assert_eq!(Empirical::new(&ones(2)).weighted_ex(&zeros(2)).1, tensor(1i32));
    assert_eq!(Empirical::new(&ones(2)).log_weighted_ex(&zeros(2)).1, tensor(0i32));
}
