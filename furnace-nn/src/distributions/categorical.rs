//! The choice among a fixed number of classes.

use furnace_core::internal::{ensure, sizes};
use furnace_core::{DType, Ints, Tensor, Tree};

use super::bernoulli::Odds;
use super::checks::{Checks, constructors, is_not_negative};
use super::interface::{distribution, of_vectors};
use super::parameter::vectors;
use super::precision::result_dtype;
use super::shares::{LogShares, Shares};

const NAME: &str = "Categorical";

/// The distribution of an `i64` index into the last dimension of its parameter.
#[derive(Clone, Debug, Tree)]
pub struct Categorical(pub(super) Odds);

distribution!(Categorical, |this| (of_vectors(this.0.given()).0, [0; 0]));

constructors! { Categorical:
    /// Makes it from weights `[..batch, classes]`, which need not add up to 1.
    new, new_ex = with_probs(probs: &Tensor);
    /// Makes it from the logarithms of weights. A class with `-inf` never occurs.
    from_logits, from_logits_ex = with_logits(logits: &Tensor);
}

impl Categorical {
    #[track_caller]
    fn with_probs(checks: &mut Checks, probs: &Tensor) -> Categorical {
        let probs = vectors(NAME, "probs", probs);
        let valid = is_not_negative(&probs).all_dim(-1) & probs.detach().amax_dim(-1).gt(0);
        let passed = checks.require(1, valid, "`probs` must be finite and not negative, and not all zeros");
        Categorical(Odds::Probs { probs: passed.or(&probs, 1).into() })
    }

    #[track_caller]
    fn with_logits(checks: &mut Checks, logits: &Tensor) -> Categorical {
        let logits = vectors(NAME, "logits", logits);
        let valid = logits.detach().amax_dim(-1).isfinite();
        let passed = checks.require(1, valid, "`logits` must not be NaN or `inf`, or all `-inf`");
        Categorical(Odds::Logits { logits: passed.or(&logits, 0).into() })
    }

    fn dtype(&self) -> DType {
        result_dtype(&[self.0.given()])
    }

    /// The probability of each class, in `dtype`.
    pub(super) fn chances(&self, dtype: DType) -> Tensor {
        match &self.0 {
            Odds::Probs { probs } => Shares::of(&probs.cast(dtype)).values(),
            Odds::Logits { logits } => logits.cast(dtype).softmax(-1),
        }
    }

    /// The same, for their logarithms.
    pub(super) fn log_shares(&self, dtype: DType) -> LogShares {
        match &self.0 {
            Odds::Probs { probs } => LogShares::of(&probs.cast(dtype)),
            Odds::Logits { logits } => LogShares::from_logits(&logits.cast(dtype)),
        }
    }

    /// The probability of each class.
    pub fn probs(&self) -> Tensor {
        let dtype = self.dtype();
        self.chances(dtype.accumulator()).to(dtype)
    }

    /// The logarithm of the probability of each class.
    pub fn logits(&self) -> Tensor {
        let dtype = self.dtype();
        self.log_shares(dtype.accumulator()).logs().to(dtype)
    }

    /// Draws `[..shape, ..batch]`.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints) -> Tensor {
        let shape = sizes("sample", shape);
        let probs = self.detach().chances(self.dtype().accumulator());
        let count = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
        probs.multinomial(count, true).movedim(-1, 0).reshape([&shape, of_vectors(&probs).0].concat())
    }

    /// The logarithm of the probability of each class. An index out of range is an error.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        ensure!(value.dtype().is_integer(), DType, NAME, "a value is an integer index, not {}", value.dtype());
        let dtype = self.dtype();
        self.log_shares(dtype.accumulator()).logs_at(value).to(dtype)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let dtype = self.dtype();
        self.log_shares(dtype.accumulator()).outcomes().entropy_terms().sum_dim(-1).to(dtype)
    }
}
