//! The distribution of a set of samples.

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Int, Ints, Tensor, Tree, vmap};

use super::Categorical;
use super::bernoulli::Odds;
use super::interface::distribution;
use super::parameter::parameters;
use super::precision::result_dtype;
use super::support::{half_gap, log_or_impossible, weighted};

const NAME: &str = "Empirical";

/// Samples along dimension 0, each with a weight: the result of importance sampling, a particle filter or a Markov chain.
///
/// ```
/// use furnace::distributions::Empirical;
/// use furnace::prelude::*;
///
/// let die = Empirical::new(&tensor([1.0, 2.0, 4.0])).weighted(&tensor([2.0, 1.0, 1.0]));
/// assert_eq!(die.mean(), tensor(2.0));
/// assert_eq!(die.expectation(|x| x.square()), tensor(5.5));
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Empirical {
    samples: Tensor,
    choice: Categorical,
}

distribution!(Empirical, |this| this.samples.shape()[1..].split_at(0));

impl Empirical {
    /// Gives each of the samples `[count, ..event]` the same weight.
    #[track_caller]
    pub fn new(samples: &Tensor) -> Empirical {
        let shape = samples.shape();
        ensure!(
            shape.first() > Some(&0),
            Shape,
            NAME,
            "needs at least one sample along dimension 0, but got {shape:?}"
        );
        let [floats] = parameters(NAME, [samples.clone()]);
        Empirical { samples: samples.clone(), choice: Categorical::new(&floats.like().ones(shape[0])) }
    }

    /// Replaces the weights. They need not add up to 1.
    #[must_use]
    #[track_caller]
    pub fn weighted(self, weights: &Tensor) -> Empirical {
        Empirical { choice: Categorical::new(self.one_each(weights)), ..self }
    }

    /// Replaces the weights, from their logarithms.
    #[must_use]
    #[track_caller]
    pub fn log_weighted(self, log_weights: &Tensor) -> Empirical {
        Empirical { choice: Categorical::from_logits(self.one_each(log_weights)), ..self }
    }

    /// As [`weighted`](Self::weighted), but [reports](super#invalid-parameters) invalid weights instead of raising an error.
    #[track_caller]
    pub fn weighted_ex(self, weights: &Tensor) -> (Empirical, Tensor) {
        let (choice, info) = Categorical::new_ex(self.one_each(weights));
        (Empirical { choice, ..self }, info)
    }

    /// The same for [`log_weighted`](Self::log_weighted).
    #[track_caller]
    pub fn log_weighted_ex(self, log_weights: &Tensor) -> (Empirical, Tensor) {
        let (choice, info) = Categorical::from_logits_ex(self.one_each(log_weights));
        (Empirical { choice, ..self }, info)
    }

    #[track_caller]
    fn one_each<'a>(&self, weights: &'a Tensor) -> &'a Tensor {
        let (count, shape) = (self.samples.size(0), weights.shape());
        ensure!(shape == [count], Shape, NAME, "{count} samples need weights [{count}], but got {shape:?}");
        weights
    }

    /// The samples.
    pub fn samples(&self) -> &Tensor {
        &self.samples
    }

    /// The weights, which add up to 1.
    pub fn weights(&self) -> Tensor {
        self.choice.probs()
    }

    /// The weighted mean of a function of one sample, which runs under `vmap`. A sample without weight adds nothing,
    /// whatever the function gives for it.
    #[track_caller]
    pub fn expectation(&self, f: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
        let (values, weights, dtype) = self.with_weights(&vmap(f, &self.samples));
        weighted(&weights, &values).sum_dim(-1).to(dtype)
    }

    /// A value for each sample, moved to the last dimension, and the weights, both in at least `f32`; and the result's dtype.
    fn with_weights(&self, values: &Tensor) -> (Tensor, Tensor, DType) {
        let dtype = result_dtype(&[values, self.choice.0.given()]);
        (values.to(dtype.accumulator()).movedim(0, -1), self.choice.chances(dtype.accumulator()), dtype)
    }

    /// Draws `count` samples by their weights, and gives them equal ones.
    #[must_use]
    #[track_caller]
    pub fn resample(&self, count: impl Int) -> Empirical {
        Empirical::new(&self.sample(at_least(NAME, "number of samples", 1, count)))
    }

    /// Draws `[..shape, ..event]`, with replacement.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints) -> Tensor {
        let index = self.choice.sample(shape);
        self.samples
            .detach()
            .index_select(0, &index.ravel())
            .reshape([index.shape(), &self.samples.shape()[1..]].concat())
    }

    /// The logarithm of the total weight of the samples that equal each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let (event, shape) = (&self.samples.shape()[1..], value.shape());
        ensure!(shape.ends_with(event), Shape, NAME, "a value has the shape {event:?}, but got {shape:?}");
        let batch = shape.len() - event.len();
        let equal = value.unsqueeze(batch).eq(&self.samples).unsqueeze(-1).flatten(batch + 1, -1).all_dim(-1);
        let dtype = result_dtype(&[self.choice.0.given()]);
        let log_mass = match self.choice.0 {
            Odds::Probs { .. } => log_or_impossible(&(equal * self.choice.chances(DType::F64)).sum_dim(-1)),
            // These weights can be too small for any float.
            Odds::Logits { .. } => {
                let logs = self.choice.log_chances(dtype.accumulator());
                let matching = logs.masked_fill(&!equal, f64::NEG_INFINITY);
                let impossible = matching.eq(f64::NEG_INFINITY).all_dim(-1);
                let log_sum = matching.masked_fill(&impossible.unsqueeze(-1), 0).logsumexp_dim(-1);
                log_sum.masked_fill(&impossible, f64::NEG_INFINITY)
            }
        };
        log_mass.to(dtype)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.expectation(Tensor::clone)
    }

    /// The variance of each element, without Bessel's correction.
    pub fn variance(&self) -> Tensor {
        let (samples, weights, dtype) = self.with_weights(&self.samples);
        let samples = samples.masked_fill(&(weights.eq(0) & !samples.isfinite()), 0);
        // Measured from the heaviest sample, the mean is small, and so is its rounding error.
        let offsets = half_gap(&samples, &samples.detach().index_select(-1, &weights.argmax()));
        let halves = &offsets - (&offsets * &weights).sum_keepdim(-1);
        // The square of a deviation can overflow, though its share of the variance fits.
        ((weights * &halves * halves).sum_dim(-1) * 4).to(dtype)
    }

    /// The number of equally weighted samples that would be as informative, by Kish's formula.
    pub fn effective_sample_size(&self) -> Tensor {
        let dtype = result_dtype(&[self.choice.0.given()]);
        self.choice.chances(dtype.accumulator()).square().sum().reciprocal().to(dtype)
    }
}
