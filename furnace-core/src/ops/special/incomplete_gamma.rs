//! The regularised incomplete gamma function `P(a, x)`, in `f64`.
//!
//! With `F = x^a exp(-x) / Γ(a)`, the substitution `t = x exp(∓s)` turns the mass below and above `x` into
//! `F ∫ exp(∓a s - x expm1(∓s)) ds` over `s > 0`. On the side away from the peak that integrand only falls, so one fixed
//! quadrature rule serves every `a` and `x`. Series and continued fractions need more terms as `a` grows, which a program that
//! cannot look at its values has no way to give them. Being plain tensor operations, this has derivatives of every order.
//!
//! The integrand loses a digit for each hundredfold of `a`. For a huge `a`, the cube root of a gamma variable is normal to
//! as many digits (Wilson and Hilferty, 1931), so that takes over.

use std::f64::consts::FRAC_1_SQRT_2;

use super::stirling::{Deviance, is_seen_small};
use crate::args::broadcast_shapes;
use crate::backend::GammaMass;
use crate::dispatch::apply_one;
use crate::ops::shortcut;
use crate::promotion::result_type;
use crate::{DType, Operand, Tensor, jvp, where_};

/// The trapezoid rule in `u`, where `s = exp(u - exp(-u))`, runs from `FIRST_NODE` in this many steps of `SPACING`.
const NODES: usize = 76;
const FIRST_NODE: f64 = -3.5;
const SPACING: f64 = 0.1;
/// Large inputs take a few nodes at a time, so that temporaries stay near this many elements.
const BLOCK: usize = 1 << 20;
/// Where the normal approximation takes over.
const HUGE: f64 = 1e11;
/// Up to this `a`, a kernel that sums as many terms as each element needs is faster than the quadrature.
const FEW_TERMS: f64 = 1e4;

/// Whether the mass below `x` is integrated, instead of that above it.
fn uses_lower(a: &Tensor, x: &Tensor) -> Tensor {
    x.lt(a + 1)
}

/// `P / F` where the lower mass is used, and otherwise `(P - 1) / F`.
fn scaled_mass(a: &Tensor, x: &Tensor) -> Tensor {
    if a.dtype() == DType::F64 && shortcut::is_open(GammaMass {}, &[a, x]) && a.is_seen_to(|a| a <= FEW_TERMS) {
        let shape = broadcast_shapes("gammainc", a.shape(), x.shape());
        return apply_one(&GammaMass {}, [&a.broadcast(&shape), &x.cast(DType::F64).broadcast(&shape)]);
    }
    let lower = uses_lower(a, x);
    // `P(a, x) = F / a + P(a + 1, x)` avoids the long tail of a small `a`.
    let order = where_(&lower, a + 1, a);
    // The width of the integrand. The integral does not depend on it.
    let width = ((&order - x).abs() + x.sqrt()).reciprocal().detach();
    let (stride, order_column, x_column) =
        (where_(&lower, -&width, &width).unsqueeze(-1), order.unsqueeze(-1), x.unsqueeze(-1));
    let (nodes, mut integral) = (x.like().arange(0, NODES, 1) * SPACING + FIRST_NODE, width.zeros_like());
    for u in nodes.split((BLOCK / width.numel().max(1)).max(1), 0) {
        let node = (&u - (-&u).exp()).exp();
        let (s, weight) = (&stride * &node, node * (1 + (-u).exp()) * SPACING);
        integral += ((&order_column * &s - &x_column * s.expm1()).exp() * weight).sum_dim(-1);
    }
    let integral = integral * width;
    where_(&lower, (1 + x * &integral) / a, -integral)
}

/// `P(a, x)`, the probability that a gamma variable with rate 1 is at most `x`, which is finite and has the logarithm `log_x`.
pub fn regularized_lower(a: &Tensor, x: &Tensor, log_x: &Tensor) -> Tensor {
    regularized(a, x, log_x, false)
}

/// `P(a, x)` or, for the `upper` mass, `1 - P(a, x)` with its own relative accuracy.
fn regularized(a: &Tensor, x: &Tensor, log_x: &Tensor, upper: bool) -> Tensor {
    if a.is_seen_to(|a| a <= HUGE) {
        return by_quadrature(a, x, log_x, upper);
    }
    let is_huge = a.gt(HUGE);
    where_(
        &is_huge,
        nearly_normal(&a.clamp_min(HUGE), x, upper),
        by_quadrature(&a.masked_fill(&is_huge, 1), x, log_x, upper),
    )
}

fn by_quadrature(a: &Tensor, x: &Tensor, log_x: &Tensor, upper: bool) -> Tensor {
    // `F` is the density of `ln x`, which is that of a gamma distribution with rate `x`, at 1.
    let mut log_factor = a * log_x - x - a.lgamma();
    if !is_seen_small(a) {
        log_factor = Deviance::new(a, &(x - a), a.dtype()).gamma_log_density(a, &a.like().zeros(()), log_factor);
    }
    let mass = log_factor.exp() * scaled_mass(a, x);
    if upper { uses_lower(a, x) - mass } else { mass + !uses_lower(a, x) }
}

fn nearly_normal(a: &Tensor, x: &Tensor, upper: bool) -> Tensor {
    // Far inside these bounds, the result is already 0 or 1.
    let excess = ((x - a) / a).clamp(-0.5, 0.5);
    let root_excess = (excess.log1p() / 3).expm1();
    let z = (root_excess + 1.0 / 9.0 / a) * a.sqrt() * 3;
    (z * if upper { FRAC_1_SQRT_2 } else { -FRAC_1_SQRT_2 }).erfc() * 0.5
}

impl Tensor {
    /// Computes the regularised lower incomplete gamma function: the probability that a gamma variable of this shape is at most `x`.
    #[track_caller]
    pub fn gammainc(&self, x: impl Operand) -> Tensor {
        self.gamma_mass("gammainc", &x.into_operand(), false)
    }

    /// Computes `1 - gammainc(x)`, accurately where that is small.
    #[track_caller]
    pub fn gammaincc(&self, x: impl Operand) -> Tensor {
        self.gamma_mass("gammaincc", &x.into_operand(), true)
    }

    #[track_caller]
    fn gamma_mass(&self, operation: &str, x: &Tensor, upper: bool) -> Tensor {
        broadcast_shapes(operation, self.shape(), x.shape());
        let dtype = result_type([self, x]).or_float();
        let (a, x) = (self.cast(DType::F64), x.as_tensor(self.device(), DType::F64).cast(DType::F64));
        let (has_none, has_all) = (x.eq(0) | a.isinf(), a.eq(0) | x.isinf());
        let is_undefined = !(a.ge(0) & x.ge(0)) | (&has_none & &has_all & a.eq(&x));
        let is_edge = &has_none | &has_all | &is_undefined;
        let [a, x] = [a, x].map(|operand| operand.masked_fill(&is_edge, 1));
        let at_edges = (has_all ^ upper).cast(DType::F64).masked_fill(&is_undefined, f64::NAN);
        where_(&is_edge, at_edges, regularized(&a, &x, &x.log(), upper)).cast(dtype)
    }
}

/// The derivative of `ln x` by `a` along which `P(a, x)` stays the same: `-(∂P/∂a) / F`, in which `F` cancels.
pub fn log_quantile_slope(a: &Tensor, log_x: &Tensor) -> Tensor {
    let is_huge = a.gt(HUGE);
    let huge = a.clamp_min(HUGE);
    let asymptotic = (1 - (log_x - huge.log()) / 2) / huge;

    let a = a.masked_fill(&is_huge, 1);
    let log_x = log_x.masked_fill(&is_huge, 0);
    let x = log_x.exp();
    let (mass, slope) = jvp(|a| scaled_mass(a, &x), &a, &a.ones_like());
    where_(&is_huge, asymptotic, (a.digamma() - log_x) * mass - slope)
}
