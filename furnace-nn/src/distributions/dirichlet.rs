//! Distributions of shares that add up to 1.

use furnace_core::internal::operand;
use furnace_core::{Ints, Operand, Tensor, Tree, stack};

use super::gamma::log_standard_gamma;
use super::interface::{distribution, of_numbers, of_vectors};
use super::support::{drawn_shape, expect_event, expect_positive, guarded, narrowed, parameters, vectors};

/// The distribution of vectors of positive shares that add up to 1.
#[derive(Clone, Debug, Tree)]
pub struct Dirichlet {
    concentration: Tensor,
}

distribution!(Dirichlet, reparameterized, |this| of_vectors(&this.concentration));

impl Dirichlet {
    /// Makes it from `[..batch, shares]`.
    #[track_caller]
    pub fn new(concentration: &Tensor) -> Dirichlet {
        let concentration = vectors("Dirichlet", "concentration", concentration);
        expect_positive("Dirichlet", "concentration", &concentration);
        Dirichlet { concentration }
    }

    /// The parameter `concentration`.
    pub fn concentration(&self) -> &Tensor {
        &self.concentration
    }

    /// Draws `[..shape, ..batch, shares]`, differentiably by the concentration.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        let logs = log_standard_gamma(&self.concentration.expand(drawn_shape(shape, &self.concentration)));
        narrowed(&logs.softmax(-1), self.concentration.dtype(), true)
    }

    /// The logarithm of the density at each vector. That its shares add up to 1 is not checked.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        expect_event("Dirichlet", value, self.concentration.size(-1));
        guarded(value, &value.lt(0), 1.0, f64::NEG_INFINITY, |x| (&self.concentration - 1).xlogy(x)).sum_dim(-1)
            - self.log_normalizer()
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        &self.concentration / self.total()
    }

    /// The variance of each share.
    pub fn variance(&self) -> Tensor {
        let (a, total) = (&self.concentration, self.total());
        a * (&total - a) / (total.square() * (total + 1))
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        self.log_normalizer() - ((&self.concentration - 1) * self.mean_log()).sum_dim(-1)
    }

    fn total(&self) -> Tensor {
        self.concentration.sum_keepdim(-1)
    }

    /// The expected logarithm of each share.
    pub(super) fn mean_log(&self) -> Tensor {
        self.concentration.digamma() - self.total().digamma()
    }

    pub(super) fn log_normalizer(&self) -> Tensor {
        self.concentration.lgamma().sum_dim(-1) - self.concentration.sum_dim(-1).lgamma()
    }
}

/// The distribution with a density proportional to `x^(concentration1 - 1) (1 - x)^(concentration0 - 1)`.
#[derive(Clone, Debug, Tree)]
pub struct Beta {
    concentration1: Tensor,
    concentration0: Tensor,
}

distribution!(Beta, reparameterized, |this| of_numbers(&this.concentration1));

impl Beta {
    /// Makes it from the parameters often called alpha and beta.
    #[track_caller]
    pub fn new(concentration1: impl Operand, concentration0: impl Operand) -> Beta {
        let [concentration1, concentration0] = parameters("Beta", [operand(concentration1), operand(concentration0)]);
        expect_positive("Beta", "concentration1", &concentration1);
        expect_positive("Beta", "concentration0", &concentration0);
        Beta { concentration1, concentration0 }
    }

    /// The parameter `concentration1`.
    pub fn concentration1(&self) -> &Tensor {
        &self.concentration1
    }

    /// The parameter `concentration0`.
    pub fn concentration0(&self) -> &Tensor {
        &self.concentration0
    }

    /// Draws `[..shape, ..batch]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        self.as_dirichlet().rsample(shape).select(-1, 0)
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        self.as_dirichlet().log_prob(&stack([value, &(1 - value)], -1))
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.as_dirichlet().mean().select(-1, 0)
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        self.as_dirichlet().variance().select(-1, 0)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        self.as_dirichlet().entropy()
    }

    pub(super) fn as_dirichlet(&self) -> Dirichlet {
        Dirichlet { concentration: stack([&self.concentration1, &self.concentration0], -1) }
    }
}
