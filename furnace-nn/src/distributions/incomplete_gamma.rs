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

use furnace_core::{Tensor, jvp, where_};

use super::stirling::Deviance;

/// The trapezoid rule in `u`, where `s = exp(u - exp(-u))`, runs from `FIRST_NODE` in this many steps of `SPACING`.
const NODES: usize = 76;
const FIRST_NODE: f64 = -3.5;
const SPACING: f64 = 0.1;
/// Large inputs take a few nodes at a time, so that temporaries stay near this many elements.
const BLOCK: usize = 1 << 20;
/// Where the normal approximation takes over.
const HUGE: f64 = 1e11;

/// Whether the mass below `x` is integrated, instead of that above it.
fn uses_lower(a: &Tensor, x: &Tensor) -> Tensor {
    x.lt(a + 1)
}

/// `P / F` where the lower mass is used, and otherwise `(P - 1) / F`.
fn scaled_mass(a: &Tensor, x: &Tensor) -> Tensor {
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
pub(super) fn regularized_lower(a: &Tensor, x: &Tensor, log_x: &Tensor) -> Tensor {
    let is_huge = a.gt(HUGE);
    where_(&is_huge, nearly_normal(&a.clamp_min(HUGE), x), by_quadrature(&a.masked_fill(&is_huge, 1), x, log_x))
}

fn by_quadrature(a: &Tensor, x: &Tensor, log_x: &Tensor) -> Tensor {
    // `F` is the density of `ln x`, which is that of a gamma distribution with rate `x`, at 1.
    let textbook = a * log_x - x - a.lgamma();
    let log_factor = Deviance::new(a, &(x - a), a.dtype()).gamma_log_density(a, &a.like().zeros(()), textbook);
    log_factor.exp() * scaled_mass(a, x) + !uses_lower(a, x)
}

fn nearly_normal(a: &Tensor, x: &Tensor) -> Tensor {
    // Far inside these bounds, the result is already 0 or 1.
    let excess = ((x - a) / a).clamp(-0.5, 0.5);
    let root_excess = (excess.log1p() / 3).expm1();
    let z = (root_excess + 1.0 / 9.0 / a) * a.sqrt() * 3;
    (z * -FRAC_1_SQRT_2).erfc() * 0.5
}

/// The derivative of `ln x` by `a` along which `P(a, x)` stays the same: `-(∂P/∂a) / F`, in which `F` cancels.
pub(super) fn log_quantile_slope(a: &Tensor, log_x: &Tensor) -> Tensor {
    let is_huge = a.gt(HUGE);
    let huge = a.clamp_min(HUGE);
    let asymptotic = (1 - (log_x - huge.log()) / 2) / huge;

    let a = a.masked_fill(&is_huge, 1);
    let log_x = log_x.masked_fill(&is_huge, 0);
    let x = log_x.exp();
    let (mass, slope) = jvp(|a| scaled_mass(a, &x), &a, &a.ones_like());
    where_(&is_huge, asymptotic, (a.digamma() - log_x) * mass - slope)
}
