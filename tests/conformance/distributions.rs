//! The family distributions.

use furnace::Tensor;
use furnace::distributions::*;

use crate::arguments::Arguments;

/// The arguments of one distribution, which lie under a prefix.
struct Parameters<'a>(&'a Arguments<'a>, &'a str);

impl Parameters<'_> {
    fn maybe(&self, name: &str) -> Option<&Tensor> {
        self.0.maybe_tensor(&format!("{}{name}", self.1))
    }

    fn get(&self, name: &str) -> &Tensor {
        self.maybe(name).unwrap_or_else(|| panic!("`{name}` is not a tensor"))
    }
}

trait Build {
    fn build(parameters: &Parameters) -> Self;
}

macro_rules! builders {
    ($p:ident; $($name:ident => $build:expr;)*) => {$(
        impl Build for $name {
            fn build($p: &Parameters) -> Self {
                $build
            }
        }
    )*};
}
builders! { p;
    Normal => Self::new(p.get("loc"), p.get("scale"));
    Laplace => Self::new(p.get("loc"), p.get("scale"));
    LogNormal => Self::new(p.get("loc"), p.get("scale"));
    Uniform => Self::new(p.get("low"), p.get("high"));
    Exponential => Self::new(p.get("rate"));
    Poisson => Self::new(p.get("rate"));
    Gamma => Self::new(p.get("concentration"), p.get("rate"));
    Beta => Self::new(p.get("concentration1"), p.get("concentration0"));
    Dirichlet => Self::new(p.get("concentration"));
    Bernoulli => p.maybe("probs").map_or_else(|| Self::from_logits(p.get("logits")), Self::new);
    Categorical => p.maybe("probs").map_or_else(|| Self::from_logits(p.get("logits")), Self::new);
    MultivariateNormal => match p.maybe("covariance_matrix") {
        Some(covariance) => Self::new(p.get("loc"), &((covariance + covariance.transpose(-2, -1)) / 2)),
        None => Self::from_scale_tril(p.get("loc"), &p.get("scale_tril").tril(0)),
    };
}

pub fn run(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    Some(vec![if op == "kl_divergence" { divergence(a)? } else { method(op.split_once('.')?, a)? }])
}

fn method(name: (&str, &str), a: &Arguments) -> Option<Tensor> {
    macro_rules! methods {
        ($($($kind:ident)+: $of_value:tt $plain:tt;)*) => { $($(methods!($kind $of_value $plain);)+)* };
        ($kind:ident [$($of_value:ident)*] [$($plain:ident)*]) => {
            $(if name == (stringify!($kind), stringify!($of_value)) {
                return Some($kind::build(&Parameters(a, "")).$of_value(a.tensor("value")));
            })*
            $(if name == (stringify!($kind), stringify!($plain)) {
                return Some($kind::build(&Parameters(a, "")).$plain());
            })*
        };
    }
    methods! {
        Normal Laplace LogNormal Uniform Exponential Gamma: [log_prob cdf] [mean variance entropy];
        Bernoulli Beta Dirichlet MultivariateNormal: [log_prob] [mean variance entropy];
        Categorical: [log_prob] [entropy];
        Poisson: [log_prob] [mean variance];
    }
    None
}

fn divergence(a: &Arguments) -> Option<Tensor> {
    macro_rules! pairs {
        ($($p:ident $q:ident),*) => {$(
            if (a.text("p"), a.text("q")) == (stringify!($p), stringify!($q)) {
                return Some(kl_divergence(&$p::build(&Parameters(a, "p_args/")), &$q::build(&Parameters(a, "q_args/"))));
            }
        )*};
    }
    pairs! {
        Normal Normal, Laplace Laplace, LogNormal LogNormal, Uniform Uniform, Exponential Exponential, Poisson Poisson,
        Gamma Gamma, Beta Beta, Dirichlet Dirichlet, Bernoulli Bernoulli, Categorical Categorical,
        MultivariateNormal MultivariateNormal, Normal Laplace, Laplace Normal, Uniform Normal, Exponential Gamma,
        Gamma Exponential
    }
    None
}
