//! The choice between 0 and 1.

use furnace_core::internal::numbers::operand;
use furnace_core::{DType, Ints, Operand, Tensor, Tree};

use super::checks::{Checks, constructors};
use super::interface::{distribution, of_numbers};
use super::parameter::{Parameter, parameters};
use super::precision::{promoted, result_dtype};
use super::support::{Outcomes, drawn_shape, log_or_impossible, weighted};

/// Probabilities as they were given, so that neither form loses digits to the other.
#[derive(Clone, Debug, Tree)]
pub(super) enum Odds {
    Probs { probs: Parameter },
    Logits { logits: Parameter },
}

impl Odds {
    pub(super) fn given(&self) -> &Parameter {
        let (Odds::Probs { probs: given } | Odds::Logits { logits: given }) = self;
        given
    }
}

/// The distribution of a float that is 1 with some probability, and otherwise 0.
#[derive(Clone, Debug, Tree)]
pub struct Bernoulli(pub(super) Odds);

distribution!(Bernoulli, |this| of_numbers(this.0.given()));

constructors! { Bernoulli:
    /// Makes it from the probability of 1.
    new, new_ex = with_probs(probs: impl Operand);
    /// Makes it from the logarithm of the odds of 1.
    from_logits, from_logits_ex = with_logits(logits: impl Operand);
}

impl Bernoulli {
    #[track_caller]
    fn with_probs(checks: &mut Checks, probs: impl Operand) -> Bernoulli {
        let [mut probs] = parameters(checks.distribution, [operand(probs)]);
        let passed = checks.require(1, probs.ge(0) & probs.le(1), "`probs` must lie between 0 and 1");
        probs.tensor = passed.or(&probs, 0.5);
        Bernoulli(Odds::Probs { probs })
    }

    #[track_caller]
    fn with_logits(checks: &mut Checks, logits: impl Operand) -> Bernoulli {
        let [mut logits] = parameters(checks.distribution, [operand(logits)]);
        logits.tensor = checks.require(1, !logits.isnan(), "`logits` must not be NaN").or(&logits, 0);
        Bernoulli(Odds::Logits { logits })
    }

    /// The probability of 1.
    pub fn probs(&self) -> Tensor {
        match &self.0 {
            Odds::Probs { probs } => probs.tensor.clone(),
            Odds::Logits { logits } => logits.cast(logits.dtype().accumulator()).sigmoid().to(logits.dtype()),
        }
    }

    /// The logarithm of the odds of 1.
    pub fn logits(&self) -> Tensor {
        match &self.0 {
            Odds::Probs { probs } => probs.logit(),
            Odds::Logits { logits } => logits.tensor.clone(),
        }
    }

    pub(super) fn cast(&self, dtype: DType) -> Bernoulli {
        Bernoulli(match &self.0 {
            Odds::Probs { probs } => Odds::Probs { probs: probs.cast(dtype).into() },
            Odds::Logits { logits } => Odds::Logits { logits: logits.cast(dtype).into() },
        })
    }

    /// The probabilities of 0 and of 1.
    fn chances(&self) -> [Tensor; 2] {
        let given = &self.0.given().tensor;
        match self.0 {
            Odds::Probs { .. } => [1 - given, given.clone()],
            Odds::Logits { .. } => [(-given).sigmoid(), given.sigmoid()],
        }
    }

    /// The logarithms of those.
    pub(super) fn log_chances(&self) -> [Tensor; 2] {
        let given = &self.0.given().tensor;
        match self.0 {
            Odds::Probs { .. } => {
                let certain = given.eq(1);
                let of_zero = (-given.masked_fill(&certain, 0)).log1p().masked_fill(&certain, f64::NEG_INFINITY);
                [of_zero, log_or_impossible(given)]
            }
            Odds::Logits { .. } => [(-given).logsigmoid(), given.logsigmoid()],
        }
    }

    /// The outcomes 0 and 1.
    pub(super) fn outcomes(&self) -> [Outcomes; 2] {
        let [zero, one] = self.chances();
        let [of_zero, of_one] = self.log_chances();
        [Outcomes { probs: zero, logs: of_zero }, Outcomes { probs: one, logs: of_one }]
    }

    /// Draws `[..shape, ..batch]`.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints) -> Tensor {
        let dtype = self.0.given().dtype();
        let [_, one] = self.detach().cast(dtype.accumulator()).chances();
        one.expand(drawn_shape(shape, &one)).rand_like().lt(&one).to(dtype)
    }

    /// The logarithm of the probability of each value. Between 0 and 1 it is minus the binary cross-entropy.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let given = self.0.given();
        let dtype = result_dtype(&[given, &promoted(value, given)]);
        let [of_zero, of_one] = self.cast(dtype.accumulator()).log_chances();
        let x = value.to(dtype.accumulator());
        let outside = x.lt(0) | x.gt(1);
        let x = x.masked_fill(&outside, 0);
        (weighted(&(1 - &x), &of_zero) + weighted(&x, &of_one)).masked_fill(&outside, f64::NEG_INFINITY).to(dtype)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.probs()
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        let dtype = result_dtype(&[self.0.given()]);
        let [zero, one] = self.cast(dtype.accumulator()).chances();
        (zero * one).to(dtype)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let dtype = result_dtype(&[self.0.given()]);
        let [zero, one] = self.cast(dtype.accumulator()).outcomes();
        (zero.entropy_terms() + one.entropy_terms()).to(dtype)
    }
}
