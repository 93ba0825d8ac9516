//! The normal distribution of vectors.

use furnace_core::internal::arguments::broadcast_shapes;
use furnace_core::internal::context::batches_of;
use furnace_core::internal::errors::ensure;
use furnace_core::linalg::{self, TriangularOptions};
use furnace_core::{CloseOptions, DType, Ints, Tensor, Tree, autocast};

use super::checks::{Checks, constructors};
use super::interface::{distribution, of_vectors};
use super::normal::ENTROPY_OF_STANDARD;
use super::parameter::vectors;
use super::precision::{finite_draws, widened};
use super::support::{HALF_LOG_TAU, drawn_shape, expect_event, half_gap};

const NAME: &str = "MultivariateNormal";

/// The normal distribution of vectors whose elements are correlated.
#[derive(Clone, Debug, Tree)]
pub struct MultivariateNormal {
    /// It has the whole batch shape, while the factor is not broadcast.
    loc: Tensor,
    scale_tril: Tensor,
}

distribution!(MultivariateNormal, reparameterized, |this| of_vectors(&this.loc));

constructors! { MultivariateNormal:
    /// Makes it from the mean `[..batch, n]` and the covariance `[..batch, n, n]`, which is symmetric and positive definite.
    new, new_ex = with_covariance(loc: &Tensor, covariance_matrix: &Tensor);
    /// Makes it from the mean and the covariance's Cholesky factor, which is lower triangular with a positive diagonal.
    from_scale_tril, from_scale_tril_ex = with_factor(loc: &Tensor, scale_tril: &Tensor);
}

/// Gives the two finite and in one dtype, the mean with the whole batch shape.
#[track_caller]
fn matched(checks: &mut Checks, loc: &Tensor, role: &str, matrix: &Tensor) -> (Tensor, Tensor) {
    let loc = vectors(NAME, "loc", loc);
    let (size, shape) = (loc.size(-1), matrix.shape());
    ensure!(shape.ends_with(&[size, size]), Shape, NAME, "`{role}` must be [.., {size}, {size}], but is {shape:?}");
    let dtype = loc.dtype().promote(matrix.dtype());
    let loc = loc.to(dtype).expand(&broadcast_shapes(NAME, loc.shape(), &shape[..shape.len() - 1])[..]);
    let loc = checks.require(1, loc.isfinite().all_dim(-1), "`loc` must be finite").or(&loc, 0);
    let finite = checks.require(2, matrix.isfinite().all_dim([-2, -1]), &format!("`{role}` must be finite"));
    (loc, finite.or(&matrix.to(dtype), 0))
}

impl MultivariateNormal {
    #[track_caller]
    fn with_covariance(checks: &mut Checks, loc: &Tensor, covariance_matrix: &Tensor) -> MultivariateNormal {
        let (loc, covariance) = matched(checks, loc, "covariance_matrix", covariance_matrix);
        let symmetric = covariance.isclose_with(covariance.transpose(-2, -1), CloseOptions::new().atol(1e-6));
        let passed = checks.require(2, symmetric.all_dim([-2, -1]), "`covariance_matrix` must be symmetric");
        let identity = loc.like().eye(loc.size(-1));
        let (factor, info) = linalg::cholesky_ex(&passed.or(&covariance, &identity));
        let passed = checks.require(2, info.eq(0), "`covariance_matrix` must be positive definite");
        MultivariateNormal { scale_tril: passed.or(&factor, identity), loc }
    }

    #[track_caller]
    fn with_factor(checks: &mut Checks, loc: &Tensor, scale_tril: &Tensor) -> MultivariateNormal {
        let (loc, factor) = matched(checks, loc, "scale_tril", scale_tril);
        let valid = factor.triu(1).eq(0).all_dim([-2, -1]) & factor.diagonal(0, -2, -1).gt(0).all_dim(-1);
        let passed = checks.require(2, valid, "`scale_tril` must be lower triangular, with a positive diagonal");
        MultivariateNormal { scale_tril: passed.or(&factor.tril(0), loc.like().eye(loc.size(-1))), loc }
    }

    /// The parameter `loc`.
    pub fn loc(&self) -> &Tensor {
        &self.loc
    }

    /// The parameter `scale_tril`.
    pub fn scale_tril(&self) -> &Tensor {
        &self.scale_tril
    }

    /// The covariance.
    pub fn covariance_matrix(&self) -> Tensor {
        self.scale_tril.matmul(&self.scale_tril.transpose(-2, -1))
    }

    /// Draws `[..shape, ..batch, n]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        let ([loc, factor], dtype) = widened([&self.loc, &self.scale_tril]);
        let _batches = batches_of(&[&loc, &factor]);
        let noise = loc.like().randn(drawn_shape(shape, &loc)).unsqueeze(-2);
        let offsets = autocast(DType::F32, || noise.matmul(&factor.transpose(-2, -1))).squeeze(-2);
        finite_draws(&(offsets + loc), dtype)
    }

    /// The logarithm of the density at each vector.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let size = self.loc.size(-1);
        expect_event(NAME, value, size);
        let ([loc, factor, x], dtype) = widened([&self.loc, &self.scale_tril, value]);
        let exponent = squared_lengths(&factor, &half_gap(&x, &loc)) * -2;
        (exponent - (log_volume(&factor) + size as f64 * HALF_LOG_TAU)).to(dtype)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.loc.clone()
    }

    /// The variance of each element.
    pub fn variance(&self) -> Tensor {
        let ([factor], dtype) = widened([&self.scale_tril]);
        factor.square().sum_dim(-1).to(dtype).expand(self.loc.shape())
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let ([factor], dtype) = widened([&self.scale_tril]);
        let entropy = log_volume(&factor) + self.loc.size(-1) as f64 * ENTROPY_OF_STANDARD;
        entropy.to(dtype).expand(of_vectors(&self.loc).0)
    }
}

/// Half the logarithm of the covariance's determinant.
fn log_volume(factor: &Tensor) -> Tensor {
    factor.diagonal(0, -2, -1).log().sum_dim(-1)
}

/// The columns in coordinates in which the covariance is the identity.
#[track_caller]
pub(super) fn whitened(factor: &Tensor, columns: &Tensor) -> Tensor {
    // Each equation is scaled to a diagonal of 1, or its products could overflow where the solution fits.
    let diagonal = factor.detach().diagonal(0, -2, -1).unsqueeze(-1);
    linalg::solve_triangular(&(factor / &diagonal), &(columns / diagonal), TriangularOptions::new())
}

/// The squared Mahalanobis length of each vector. Those have at least as many batch dimensions as the factor.
#[track_caller]
pub(super) fn squared_lengths(factor: &Tensor, vectors: &Tensor) -> Tensor {
    // Vectors that share a factor are the columns of one system, or its gradient would hold a matrix for each.
    let (shared, own) = vectors.shape().split_at(vectors.ndim() + 1 - factor.ndim());
    let columns = vectors.reshape([&[shared.iter().product()], own].concat()).movedim(0, -1);
    let lengths = whitened(factor, &columns).square().sum_dim(-2);
    lengths.movedim(-1, 0).reshape(of_vectors(vectors).0)
}
