//! The normal distribution of vectors.

use furnace_core::internal::{broadcast_shapes, ensure, expect_all, fail};
use furnace_core::linalg::{self, TriangularOptions};
use furnace_core::{CloseOptions, Ints, Tensor, Tree};

use super::interface::{distribution, of_vectors};
use super::support::{HALF_LOG_TAU, drawn_shape, expect_event, expect_finite, vectors};

const NAME: &str = "MultivariateNormal";

/// The normal distribution of vectors whose elements are correlated.
#[derive(Clone, Debug, Tree)]
pub struct MultivariateNormal {
    /// It has the whole batch shape, while the factor is not broadcast.
    loc: Tensor,
    scale_tril: Tensor,
}

distribution!(MultivariateNormal, reparameterized, |this| of_vectors(&this.loc));

/// Gives the two in one dtype, the mean with the whole batch shape.
#[track_caller]
fn matched(loc: &Tensor, role: &str, matrix: &Tensor) -> (Tensor, Tensor) {
    let loc = vectors(NAME, "loc", loc);
    let (size, shape, dtype) = (loc.size(-1), matrix.shape(), loc.dtype().promote(matrix.dtype()));
    ensure!(shape.ends_with(&[size, size]), Shape, NAME, "`{role}` must be [.., {size}, {size}], but is {shape:?}");
    expect_finite(NAME, "loc", &loc);
    expect_finite(NAME, role, matrix);
    (loc.to(dtype).expand(&broadcast_shapes(NAME, loc.shape(), &shape[..shape.len() - 1])[..]), matrix.to(dtype))
}

impl MultivariateNormal {
    /// Makes it from the mean `[..batch, n]` and the covariance `[..batch, n, n]`, which is symmetric and positive definite.
    #[track_caller]
    pub fn new(loc: &Tensor, covariance_matrix: &Tensor) -> MultivariateNormal {
        let (loc, covariance) = matched(loc, "covariance_matrix", covariance_matrix);
        let symmetric = covariance.isclose_with(covariance.transpose(-2, -1), CloseOptions::new().atol(1e-6));
        expect_all(&symmetric, NAME, "`covariance_matrix` must be symmetric");
        match linalg::try_cholesky(&covariance) {
            Ok(scale_tril) => MultivariateNormal { loc, scale_tril },
            Err(error) => fail!(Value, NAME, "`covariance_matrix` must be positive definite ({error})"),
        }
    }

    /// Makes it from the mean and the covariance's Cholesky factor, which is lower triangular with a positive diagonal.
    #[track_caller]
    pub fn from_scale_tril(loc: &Tensor, scale_tril: &Tensor) -> MultivariateNormal {
        let (loc, factor) = matched(loc, "scale_tril", scale_tril);
        let valid = factor.triu(1).eq(0).all_dim(-1) & factor.diagonal(0, -2, -1).gt(0);
        expect_all(&valid, NAME, "`scale_tril` must be lower triangular, with a positive diagonal");
        MultivariateNormal { loc, scale_tril: factor.tril(0) }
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
        let noise = self.loc.like().randn(drawn_shape(shape, &self.loc)).unsqueeze(-2);
        noise.matmul(&self.scale_tril.transpose(-2, -1)).squeeze(-2) + &self.loc
    }

    /// The logarithm of the density at each vector.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        expect_event(NAME, value, self.loc.size(-1));
        let distance = self.whitened_square(&(value - &self.loc).unsqueeze(-1));
        -0.5 * distance - (self.log_volume() + self.loc.size(-1) as f64 * HALF_LOG_TAU)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.loc.clone()
    }

    /// The variance of each element.
    pub fn variance(&self) -> Tensor {
        self.scale_tril.square().sum_dim(-1).expand(self.loc.shape())
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        (self.log_volume() + self.loc.size(-1) as f64 * (0.5 + HALF_LOG_TAU))
            .expand(&self.loc.shape()[..self.loc.ndim() - 1])
    }

    /// Half the logarithm of the covariance's determinant.
    pub(super) fn log_volume(&self) -> Tensor {
        self.scale_tril.diagonal(0, -2, -1).log().sum_dim(-1)
    }

    /// The sum of the squared Mahalanobis lengths of a matrix's columns.
    #[track_caller]
    pub(super) fn whitened_square(&self, columns: &Tensor) -> Tensor {
        linalg::solve_triangular(&self.scale_tril, columns, TriangularOptions::new()).square().sum_dim([-2, -1])
    }
}
