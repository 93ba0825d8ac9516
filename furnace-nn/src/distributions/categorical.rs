//! The choice among a fixed number of classes.

use furnace_core::internal::arguments::{broadcast_shapes, sizes};
use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Ints, Tensor, Tree};

use super::bernoulli::Odds;
use super::checks::{Checks, constructors, is_not_negative};
use super::interface::{distribution, of_vectors};
use super::parameter::vectors;
use super::precision::result_dtype;
use super::shares::{outcomes, shares};
use super::support::Outcomes;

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
            Odds::Probs { probs } => shares(&probs.cast(dtype)),
            Odds::Logits { logits } => logits.cast(dtype).softmax(-1),
        }
    }

    /// The same, for their logarithms.
    pub(super) fn log_chances(&self, dtype: DType) -> Tensor {
        match &self.0 {
            Odds::Probs { probs } => outcomes(&probs.cast(dtype)).logs,
            Odds::Logits { logits } => logits.cast(dtype).log_softmax(-1),
        }
    }

    /// Both. The parameter is cast once, so that the two parts of its gradient are not added in 16 bits.
    pub(super) fn outcomes(&self, dtype: DType) -> Outcomes {
        let given = self.0.given().cast(dtype);
        match self.0 {
            Odds::Probs { .. } => outcomes(&given),
            Odds::Logits { .. } => Outcomes { probs: given.softmax(-1), logs: given.log_softmax(-1) },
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
        self.log_chances(dtype.accumulator()).to(dtype)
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
        look_up(&self.log_chances(dtype.accumulator()), value).to(dtype)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let dtype = self.dtype();
        self.outcomes(dtype.accumulator()).entropy_terms().sum_dim(-1).to(dtype)
    }
}

/// Picks from each row of `table` at `index`, which broadcasts with the rows.
///
/// Broadcasting the table would make its gradient hold a whole row for each index. So the dimensions along which one row
/// serves several indices are moved last and joined, and each row is read once, at all its indices.
#[track_caller]
fn look_up(table: &Tensor, index: &Tensor) -> Tensor {
    let (batch, classes) = (of_vectors(table).0, table.size(-1));
    let shape = broadcast_shapes(NAME, index.shape(), batch);
    let new_dims = shape.len() - batch.len();
    let has_own_rows = |dim: &usize| *dim >= new_dims && batch[dim - new_dims] != 1;
    let (own, shared): (Vec<usize>, Vec<usize>) = (0..shape.len()).partition(has_own_rows);
    let count = |dims: &[usize]| dims.iter().map(|&dim| shape[dim]).product::<usize>();
    let order = [&own[..], &shared[..]].concat();

    let index = index.expand(&shape[..]).permute(&order);
    let rows = table.reshape([count(&own), classes]);
    let picked = rows.gather(1, &index.reshape([count(&own), count(&shared)]));
    picked.reshape(index.shape()).movedim((0..order.len()).collect::<Vec<_>>(), &order)
}
