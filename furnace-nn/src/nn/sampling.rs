//! Choosing the next token.

use furnace_core::internal::arguments::{at_least, options};
use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Int, Tensor};

const NAME: &str = "Sampling";

options! {
    /// How to draw a token from logits. The temperature acts first, then `top_k`, then `top_p`, as in `transformers`.
    ///
    /// ```
    /// use furnace::prelude::*;
    ///
    /// let sampling = nn::Sampling::new().temperature(0.8).top_k(2);
    /// assert_ne!(sampling.sample(&tensor([1.0, 0.0, 2.0])).item(), 1.0);
    /// ```
    Sampling {
        /// What the logits are divided by. With 0, the likeliest token is taken. The default is 1.
        temperature: f64 = 1.0, |temperature: f64| within("temperature", temperature, f64::MAX);
        /// Keeps only so many of the likeliest tokens. Of equals, the first are kept.
        top_k: Option<usize> = None, |count: impl Int| Some(at_least(NAME, "`top_k`", 1, count));
        /// Keeps only the fewest likeliest tokens whose probabilities add up to this, and at least one. The default is 1.
        top_p: f64 = 1.0, |mass: f64| within("`top_p`", mass, 1.0);
    }
}

#[track_caller]
fn within(role: &str, value: f64, most: f64) -> f64 {
    let range = if most == 1.0 { "between 0 and 1" } else { "finite and not negative" };
    ensure!((0.0..=most).contains(&value), Value, NAME, "the {role} must be {range}, but is {value}");
    value
}

impl Sampling {
    /// Draws one `i64` token for each row of logits `[.., tokens]`, with the default generator.
    ///
    /// # Panics
    /// Unless the temperature is 0, if a row has NaN or no finite logit.
    #[track_caller]
    pub fn sample(&self, logits: &Tensor) -> Tensor {
        if self.temperature == 0.0 {
            return logits.argmax_dim(-1);
        }
        let (weights, tokens) = self.candidates(logits);
        let drawn = weights.multinomial(1, true);
        tokens.map_or_else(|| drawn.clone(), |tokens| tokens.gather(-1, &drawn)).squeeze(-1)
    }

    /// The probability with which [`sample`](Self::sample) draws each token, in `f64`.
    #[track_caller]
    pub fn probabilities(&self, logits: &Tensor) -> Tensor {
        if self.temperature == 0.0 {
            return logits.argmax_dim(-1).one_hot(logits.size(-1)).to(DType::F64);
        }
        let (weights, tokens) = self.candidates(logits);
        let shares = &weights / weights.sum_keepdim(-1);
        tokens
            .map_or_else(|| shares.clone(), |tokens| shares.like().zeros(logits.shape()).scatter(-1, &tokens, &shares))
    }

    /// Weights, and the tokens that they belong to unless those are all of them in order.
    #[track_caller]
    fn candidates(&self, logits: &Tensor) -> (Tensor, Option<Tensor>) {
        // Taking the maximum off first keeps a tiny temperature from overflowing.
        let softmax =
            |logits: &Tensor| ((logits.to(DType::F64) - logits.amax_keepdim(-1)) / self.temperature).softmax(-1);
        if self.top_k.is_none() && self.top_p == 1.0 {
            return (softmax(logits), None);
        }
        let (largest, tokens) = logits.topk(self.top_k.unwrap_or(usize::MAX).min(logits.size(-1)), -1);
        let weights = softmax(&largest);
        if self.top_p == 1.0 {
            return (weights, Some(tokens));
        }
        let before = weights.cumsum(-1) - &weights;
        (weights.masked_fill(&(before.ge(self.top_p) & before.gt(0)), 0), Some(tokens))
    }
}
