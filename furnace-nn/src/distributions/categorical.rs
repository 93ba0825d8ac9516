//! Choices among a fixed number of outcomes.

use furnace_core::internal::{broadcast_shapes, ensure, expect_all, operand, sizes};
use furnace_core::{DType, Ints, Operand, Tensor, Tree};

use super::interface::{distribution, of_numbers, of_vectors};
use super::support::{drawn_shape, guarded, log_or_impossible, parameters, vectors, weighted};

/// Probabilities as they were given, so that neither form loses digits to the other.
#[derive(Clone, Debug, Tree)]
enum Odds {
    Probs { probs: Tensor },
    Logits { logits: Tensor },
}

impl Odds {
    fn given(&self) -> &Tensor {
        let (Odds::Probs { probs: given } | Odds::Logits { logits: given }) = self;
        given
    }
}

/// The distribution of a float that is 1 with some probability, and otherwise 0.
#[derive(Clone, Debug, Tree)]
pub struct Bernoulli(Odds);

distribution!(Bernoulli, |this| of_numbers(this.0.given()));

impl Bernoulli {
    /// Makes it from the probability of 1.
    #[track_caller]
    pub fn new(probs: impl Operand) -> Bernoulli {
        let [probs] = parameters("Bernoulli", [operand(probs)]);
        expect_all(&(probs.ge(0) & probs.le(1)), "Bernoulli", "`probs` must lie between 0 and 1");
        Bernoulli(Odds::Probs { probs })
    }

    /// Makes it from the logarithm of the odds of 1.
    #[track_caller]
    pub fn from_logits(logits: impl Operand) -> Bernoulli {
        let [logits] = parameters("Bernoulli", [operand(logits)]);
        expect_all(&!logits.isnan(), "Bernoulli", "`logits` must not be NaN");
        Bernoulli(Odds::Logits { logits })
    }

    /// The probability of 1.
    pub fn probs(&self) -> Tensor {
        match &self.0 {
            Odds::Probs { probs } => probs.clone(),
            Odds::Logits { logits } => logits.sigmoid(),
        }
    }

    /// The logarithm of the odds of 1.
    pub fn logits(&self) -> Tensor {
        match &self.0 {
            Odds::Probs { probs } => probs.logit(),
            Odds::Logits { logits } => logits.clone(),
        }
    }

    /// The probability, and its logarithm, of 0 and then of 1.
    pub(super) fn outcomes(&self) -> [(Tensor, Tensor); 2] {
        match &self.0 {
            Odds::Probs { probs } => {
                let log_of_zero = guarded(probs, &probs.eq(1), 0.0, f64::NEG_INFINITY, |p| (-p).log1p());
                [(1 - probs, log_of_zero), (probs.clone(), log_or_impossible(probs))]
            }
            Odds::Logits { logits } => [-logits, logits.clone()].map(|logits| (logits.sigmoid(), logits.logsigmoid())),
        }
    }

    /// Draws `[..shape, ..batch]`.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints) -> Tensor {
        let probs = self.probs();
        probs.expand(drawn_shape(shape, &probs)).bernoulli()
    }

    /// The logarithm of the probability of each value. Between 0 and 1 it is minus the binary cross-entropy.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let [(_, of_zero), (_, of_one)] = self.outcomes();
        let value = value.to(value.dtype().promote(of_one.dtype()));
        (weighted(&(1 - &value), &of_zero) + weighted(&value, &of_one))
            .masked_fill(&(value.lt(0) | value.gt(1)), f64::NEG_INFINITY)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.probs()
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        let [(zero, _), (one, _)] = self.outcomes();
        zero * one
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let [zero, one] = self.outcomes().map(|(p, log)| weighted(&p, &log));
        -(zero + one)
    }
}

/// The distribution of an `i64` index into the last dimension of its parameter.
#[derive(Clone, Debug, Tree)]
pub struct Categorical(Odds);

distribution!(Categorical, |this| (of_vectors(this.0.given()).0, [0; 0]));

impl Categorical {
    /// Makes it from weights `[..batch, classes]`, which need not add up to 1.
    #[track_caller]
    pub fn new(probs: &Tensor) -> Categorical {
        let probs = vectors("Categorical", "probs", probs);
        let valid = (probs.ge(0) & probs.isfinite()).all_dim(-1) & probs.gt(0).any_dim(-1);
        expect_all(&valid, "Categorical", "`probs` must be finite and not negative, and not all zeros");
        Categorical(Odds::Probs { probs })
    }

    /// Makes it from the logarithms of weights. A class with `-inf` never occurs.
    #[track_caller]
    pub fn from_logits(logits: &Tensor) -> Categorical {
        let logits = vectors("Categorical", "logits", logits);
        expect_all(&logits.amax_dim(-1).isfinite(), "Categorical", "`logits` must not be NaN or `inf`, or all `-inf`");
        Categorical(Odds::Logits { logits })
    }

    /// The probability of each class.
    pub fn probs(&self) -> Tensor {
        match &self.0 {
            Odds::Probs { probs } => probs / probs.sum_keepdim(-1),
            Odds::Logits { logits } => logits.softmax(-1),
        }
    }

    /// The logarithm of the probability of each class.
    pub fn logits(&self) -> Tensor {
        match &self.0 {
            Odds::Probs { .. } => log_or_impossible(&self.probs()),
            Odds::Logits { logits } => logits.log_softmax(-1),
        }
    }

    /// Draws `[..shape, ..batch]`.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints) -> Tensor {
        let (shape, probs) = (sizes("sample", shape), self.probs());
        let count = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
        probs.multinomial(count, true).movedim(-1, 0).reshape([&shape, &probs.shape()[..probs.ndim() - 1]].concat())
    }

    /// The logarithm of the probability of each class. An index out of range is an error.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let (logits, dtype) = (self.logits(), value.dtype());
        ensure!(dtype.is_integer(), DType, "Categorical", "a value is an integer index, not {dtype}");
        let shape = broadcast_shapes("Categorical", value.shape(), &logits.shape()[..logits.ndim() - 1]);
        let index = value.to(DType::I64).expand(&shape[..]).unsqueeze(-1);
        logits.expand([&shape[..], &[logits.size(-1)]].concat()).gather(-1, &index).squeeze(-1)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        -weighted(&self.probs(), &self.logits()).sum_dim(-1)
    }
}
