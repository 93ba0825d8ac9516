//! Every formula of every distribution as a function of a few numbers, with a way to draw hard arguments for it.

use furnace::distributions::*;
use furnace::prelude::*;
use rand::RngExt;

pub struct Formula {
    pub name: &'static str,
    pub compute: fn(&[Tensor]) -> Tensor,
    pub draw: fn(&mut Draws) -> Vec<f64>,
}

/// Draws arguments whose sizes lie within `decades` of 1.
pub struct Draws {
    pub generator: Generator,
    pub decades: f64,
    /// Most sizes at one point are near this one, so that a point is huge, tiny or mixed.
    pub common_decade: f64,
}

impl Draws {
    fn between(&mut self, low: f64, high: f64) -> f64 {
        self.generator.random_range(low..high)
    }

    fn pick<const N: usize>(&mut self, choices: [f64; N]) -> f64 {
        choices[self.generator.random_range(0..N)]
    }

    fn positive(&mut self) -> f64 {
        let anywhere = self.between(-self.decades, self.decades);
        let decade = self.pick([self.common_decade, self.common_decade, anywhere, 0.0]);
        10f64.powf((decade + self.between(-0.5, 0.5)).min(self.decades))
    }

    fn real(&mut self) -> f64 {
        self.positive() * self.pick([-1.0, 1.0])
    }

    /// Within a few `spread`s of `centre`, where formulas cancel, or else at `elsewhere`.
    fn around(&mut self, centre: f64, spread: f64, elsewhere: f64) -> f64 {
        let near = centre + spread * self.between(-4.0, 4.0);
        self.pick([centre, near, near, elsewhere])
    }

    fn near_positive(&mut self, centre: f64, spread: f64) -> f64 {
        let elsewhere = self.positive();
        self.around(centre, spread, elsewhere).abs()
    }

    fn share(&mut self) -> f64 {
        let odds = self.positive();
        odds / (1.0 + odds)
    }

    fn logit(&mut self) -> f64 {
        let (any, confident) = (self.real(), self.between(-60.0, 60.0));
        self.pick([any, confident, confident / 20.0])
    }

    fn masked_logit(&mut self) -> f64 {
        let logit = self.logit();
        self.pick([logit, logit, f64::NEG_INFINITY])
    }

    fn positives(&mut self, count: usize) -> Vec<f64> {
        (0..count).map(|_| self.positive()).collect()
    }

    fn loc_scale(&mut self) -> Vec<f64> {
        vec![self.real(), self.positive()]
    }

    fn loc_scale_value(&mut self) -> Vec<f64> {
        let (loc, scale, elsewhere) = (self.real(), self.positive(), self.real());
        vec![loc, scale, self.around(loc, scale, elsewhere)]
    }

    fn two_loc_scales(&mut self) -> Vec<f64> {
        let mut point = self.loc_scale_value();
        point.push(self.near_positive(point[1], point[1] / 50.0));
        point
    }

    fn log_normal(&mut self) -> Vec<f64> {
        let (value, elsewhere) = (self.positive(), self.logit());
        // A scale far below the logarithm would magnify the rounding of that.
        let scale = self.positive() + value.ln().abs() / 20.0;
        vec![self.around(value.ln(), scale, elsewhere), scale, value]
    }

    /// Ends in order, and a value that is mostly between them.
    fn interval(&mut self) -> Vec<f64> {
        let (a, b, share) = (self.real(), self.real(), self.between(-0.1, 1.1));
        vec![a.min(b), a.max(b), a * share + b * (1.0 - share)]
    }

    fn nested_intervals(&mut self) -> Vec<f64> {
        let mut ends = [(); 4].map(|()| self.real());
        ends.sort_by(f64::total_cmp);
        vec![ends[1], ends[2], ends[0], ends[3]]
    }

    fn gamma(&mut self) -> Vec<f64> {
        let (any, rate) = (self.positive(), self.positive());
        let a = self.pick([any, any, any, 1.0]);
        vec![a, rate, self.near_positive(a / rate, a.sqrt() / rate)]
    }

    fn beta(&mut self) -> Vec<f64> {
        let (a, b, elsewhere) = (self.positive(), self.positive(), self.share());
        let mean = a / (a + b);
        vec![a, b, self.around(mean, (mean * (1.0 - mean) / (a + b + 1.0)).sqrt(), elsewhere)]
    }

    /// Three concentrations, and shares that add up to exactly 1 in every dtype.
    fn dirichlet(&mut self) -> Vec<f64> {
        let [first, second] = [(); 2].map(|()| self.between(1.0, 31.0).round() / 64.0);
        let (shares, total) = ([first, second, 1.0 - first - second], self.positive());
        let concentrations = shares.map(|share| self.near_positive(share * total, (share * total).sqrt()));
        [concentrations, shares].concat()
    }

    /// `count` positive parameters, and as many that are mostly close to them.
    fn close_positives(&mut self, count: usize) -> Vec<f64> {
        let mut point = self.positives(count);
        for position in 0..count {
            point.push(self.near_positive(point[position], point[position] / point[0].max(100.0).sqrt()));
        }
        point
    }

    /// Three samples and their log weights. A weight below 1e-38 of the largest would count as 0.
    fn empirical(&mut self) -> Vec<f64> {
        let log_weights = [(); 3].map(|()| self.between(-40.0, 40.0));
        let last = self.pick([log_weights[2], f64::NEG_INFINITY]);
        vec![self.real(), self.real(), self.real(), log_weights[0], log_weights[1], last]
    }

    /// A mean and the three entries of a factor.
    fn multivariate(&mut self) -> Vec<f64> {
        let (first, second) = (self.positive(), self.positive());
        vec![self.real(), self.real(), first, second * self.between(-2.0, 2.0), second]
    }
}

fn vector(elements: &[Tensor]) -> Tensor {
    stack(elements, -1)
}

fn multivariate(x: &[Tensor]) -> MultivariateNormal {
    let rows = [vector(&[x[2].clone(), x[2].zeros_like()]), vector(&x[3..5])];
    MultivariateNormal::from_scale_tril(&vector(&x[..2]), &stack(rows, -2))
}

/// A statistic of three samples with log weights, for each point.
fn empirical(x: &[Tensor], statistic: fn(&Empirical) -> Tensor) -> Tensor {
    let point = (vector(&x[..3]), vector(&x[3..]));
    vmap(|(samples, log_weights)| statistic(&Empirical::new(samples).log_weighted(log_weights)), &point)
}

macro_rules! formulas {
    (|$x:ident, $d:ident| $($name:literal: $compute:expr, at $draw:expr;)*) => {
        pub const FORMULAS: &[Formula] = &[$(Formula { name: $name, compute: |$x| $compute, draw: |$d| $draw }),*];
    };
}

formulas! { |x, d|
    "Normal.log_prob": Normal::new(&x[0], &x[1]).log_prob(&x[2]), at d.loc_scale_value();
    "Normal.cdf": Normal::new(&x[0], &x[1]).cdf(&x[2]), at d.loc_scale_value();
    "Normal.mean": Normal::new(&x[0], &x[1]).mean(), at d.loc_scale();
    "Normal.variance": Normal::new(&x[0], &x[1]).variance(), at d.loc_scale();
    "Normal.entropy": Normal::new(&x[0], &x[1]).entropy(), at d.loc_scale();
    "Laplace.log_prob": Laplace::new(&x[0], &x[1]).log_prob(&x[2]), at d.loc_scale_value();
    "Laplace.cdf": Laplace::new(&x[0], &x[1]).cdf(&x[2]), at d.loc_scale_value();
    "Laplace.mean": Laplace::new(&x[0], &x[1]).mean(), at d.loc_scale();
    "Laplace.variance": Laplace::new(&x[0], &x[1]).variance(), at d.loc_scale();
    "Laplace.entropy": Laplace::new(&x[0], &x[1]).entropy(), at d.loc_scale();
    "LogNormal.log_prob": LogNormal::new(&x[0], &x[1]).log_prob(&x[2]), at d.log_normal();
    "LogNormal.cdf": LogNormal::new(&x[0], &x[1]).cdf(&x[2]), at d.log_normal();
    "LogNormal.mean": LogNormal::new(&x[0], &x[1]).mean(), at vec![d.logit(), d.logit().abs()];
    "LogNormal.variance": LogNormal::new(&x[0], &x[1]).variance(), at vec![d.logit(), d.logit().abs()];
    "LogNormal.entropy": LogNormal::new(&x[0], &x[1]).entropy(), at d.loc_scale();
    "Uniform.log_prob": Uniform::new(&x[0], &x[1]).log_prob(&x[2]), at d.interval();
    "Uniform.cdf": Uniform::new(&x[0], &x[1]).cdf(&x[2]), at d.interval();
    "Uniform.mean": Uniform::new(&x[0], &x[1]).mean(), at d.interval()[..2].into();
    "Uniform.variance": Uniform::new(&x[0], &x[1]).variance(), at d.interval()[..2].into();
    "Uniform.entropy": Uniform::new(&x[0], &x[1]).entropy(), at d.interval()[..2].into();
    "Exponential.log_prob": Exponential::new(&x[0]).log_prob(&x[1]), at d.gamma()[1..].into();
    "Exponential.cdf": Exponential::new(&x[0]).cdf(&x[1]), at d.gamma()[1..].into();
    "Exponential.mean": Exponential::new(&x[0]).mean(), at d.positives(1);
    "Exponential.variance": Exponential::new(&x[0]).variance(), at d.positives(1);
    "Exponential.entropy": Exponential::new(&x[0]).entropy(), at d.positives(1);
    "Gamma.log_prob": Gamma::new(&x[0], &x[1]).log_prob(&x[2]), at d.gamma();
    "Gamma.cdf": Gamma::new(&x[0], &x[1]).cdf(&x[2]), at d.gamma();
    "Gamma.mean": Gamma::new(&x[0], &x[1]).mean(), at d.positives(2);
    "Gamma.variance": Gamma::new(&x[0], &x[1]).variance(), at d.positives(2);
    "Gamma.entropy": Gamma::new(&x[0], &x[1]).entropy(), at d.positives(2);
    "Beta.log_prob": Beta::new(&x[0], &x[1]).log_prob(&x[2]), at d.beta();
    "Beta.mean": Beta::new(&x[0], &x[1]).mean(), at d.positives(2);
    "Beta.variance": Beta::new(&x[0], &x[1]).variance(), at d.positives(2);
    "Beta.entropy": Beta::new(&x[0], &x[1]).entropy(), at d.positives(2);
    "Dirichlet.log_prob": Dirichlet::new(&vector(&x[..3])).log_prob(&vector(&x[3..])), at d.dirichlet();
    "Dirichlet.mean": Dirichlet::new(&vector(x)).mean().select(-1, 0), at d.positives(3);
    "Dirichlet.variance": Dirichlet::new(&vector(x)).variance().select(-1, 0), at d.positives(3);
    "Dirichlet.entropy": Dirichlet::new(&vector(x)).entropy(), at d.positives(3);
    "Poisson.log_prob": Poisson::new(&x[0]).log_prob(&x[1].round()), at d.close_positives(1);
    "Poisson.mean": Poisson::new(&x[0]).mean(), at d.positives(1);
    "Poisson.variance": Poisson::new(&x[0]).variance(), at d.positives(1);
    "Bernoulli.log_prob": Bernoulli::new(&x[0]).log_prob(&x[1].round()), at vec![d.share(), d.share()];
    "Bernoulli.mean": Bernoulli::new(&x[0]).mean(), at vec![d.share()];
    "Bernoulli.variance": Bernoulli::new(&x[0]).variance(), at vec![d.share()];
    "Bernoulli.entropy": Bernoulli::new(&x[0]).entropy(), at vec![d.share()];
    "Bernoulli(logits).log_prob": Bernoulli::from_logits(&x[0]).log_prob(&x[1].round()), at vec![d.masked_logit(), d.share()];
    "Bernoulli(logits).mean": Bernoulli::from_logits(&x[0]).mean(), at vec![d.masked_logit()];
    "Bernoulli(logits).variance": Bernoulli::from_logits(&x[0]).variance(), at vec![d.masked_logit()];
    "Bernoulli(logits).entropy": Bernoulli::from_logits(&x[0]).entropy(), at vec![d.masked_logit()];
    "Categorical.log_prob": Categorical::new(&vector(x)).log_prob(&tensor(0)), at d.positives(3);
    "Categorical.probs": Categorical::new(&vector(x)).probs().select(-1, 0), at d.positives(3);
    "Categorical.entropy": Categorical::new(&vector(x)).entropy(), at d.positives(3);
    "Categorical(logits).log_prob": Categorical::from_logits(&vector(x)).log_prob(&tensor(0)),
        at vec![d.logit(), d.logit(), d.masked_logit()];
    "Categorical(logits).probs": Categorical::from_logits(&vector(x)).probs().select(-1, 0),
        at vec![d.logit(), d.logit(), d.masked_logit()];
    "Categorical(logits).entropy": Categorical::from_logits(&vector(x)).entropy(),
        at vec![d.logit(), d.logit(), d.masked_logit()];
    "MultivariateNormal.log_prob": multivariate(x).log_prob(&vector(&x[5..])),
        at [d.multivariate(), vec![d.real(), d.real()]].concat();
    "MultivariateNormal.mean": multivariate(x).mean().select(-1, 1), at d.multivariate();
    "MultivariateNormal.variance": multivariate(x).variance().select(-1, 1), at d.multivariate();
    "MultivariateNormal.entropy": multivariate(x).entropy(), at d.multivariate();
    "Empirical.mean": empirical(x, Empirical::mean), at d.empirical();
    "Empirical.variance": empirical(x, Empirical::variance), at d.empirical();

    "kl(Normal, Normal)": kl_divergence(&Normal::new(&x[0], &x[1]), &Normal::new(&x[2], &x[3])), at d.two_loc_scales();
    "kl(Normal, Laplace)": kl_divergence(&Normal::new(&x[0], &x[1]), &Laplace::new(&x[2], &x[3])), at d.two_loc_scales();
    "kl(Laplace, Normal)": kl_divergence(&Laplace::new(&x[0], &x[1]), &Normal::new(&x[2], &x[3])), at d.two_loc_scales();
    "kl(Laplace, Laplace)": kl_divergence(&Laplace::new(&x[0], &x[1]), &Laplace::new(&x[2], &x[3])), at d.two_loc_scales();
    "kl(LogNormal, LogNormal)": kl_divergence(&LogNormal::new(&x[0], &x[1]), &LogNormal::new(&x[2], &x[3])),
        at d.two_loc_scales();
    "kl(Uniform, Normal)": kl_divergence(&Uniform::new(&x[0], &x[1]), &Normal::new(&x[2], &x[3])),
        at [d.interval(), d.positives(1)].concat();
    "kl(Uniform, Uniform)": kl_divergence(&Uniform::new(&x[0], &x[1]), &Uniform::new(&x[2], &x[3])), at d.nested_intervals();
    "kl(Exponential, Exponential)": kl_divergence(&Exponential::new(&x[0]), &Exponential::new(&x[1])), at d.close_positives(1);
    "kl(Exponential, Gamma)": kl_divergence(&Exponential::new(&x[0]), &Gamma::new(&x[1], &x[2])), at d.positives(3);
    "kl(Gamma, Exponential)": kl_divergence(&Gamma::new(&x[0], &x[1]), &Exponential::new(&x[2])), at d.positives(3);
    "kl(Gamma, Gamma)": kl_divergence(&Gamma::new(&x[0], &x[1]), &Gamma::new(&x[2], &x[3])), at d.close_positives(2);
    "kl(Beta, Beta)": kl_divergence(&Beta::new(&x[0], &x[1]), &Beta::new(&x[2], &x[3])), at d.close_positives(2);
    "kl(Dirichlet, Dirichlet)": kl_divergence(&Dirichlet::new(&vector(&x[..3])), &Dirichlet::new(&vector(&x[3..]))),
        at d.close_positives(3);
    "kl(Poisson, Poisson)": kl_divergence(&Poisson::new(&x[0]), &Poisson::new(&x[1])), at d.close_positives(1);
    "kl(Bernoulli, Bernoulli)": kl_divergence(&Bernoulli::new(&x[0]), &Bernoulli::new(&x[1])), at vec![d.share(), d.share()];
    "kl(Bernoulli(logits), Bernoulli(logits))":
        kl_divergence(&Bernoulli::from_logits(&x[0]), &Bernoulli::from_logits(&x[1])), at vec![d.masked_logit(), d.logit()];
    "kl(Categorical, Categorical)":
        kl_divergence(&Categorical::new(&vector(&x[..3])), &Categorical::new(&vector(&x[3..]))), at d.close_positives(3);
    "kl(Categorical(logits), Categorical(logits))":
        kl_divergence(&Categorical::from_logits(&vector(&x[..3])), &Categorical::from_logits(&vector(&x[3..]))),
        at vec![d.logit(), d.logit(), f64::NEG_INFINITY, d.logit(), d.logit(), d.masked_logit()];
    "kl(MultivariateNormal, MultivariateNormal)": kl_divergence(&multivariate(&x[..5]), &multivariate(&x[5..])),
        at [d.multivariate(), d.multivariate()].concat();
}

impl Formula {
    pub fn named(name: &str) -> &'static Formula {
        FORMULAS.iter().find(|formula| formula.name == name).expect("there is such a formula")
    }

    /// The formula and its derivatives up to `highest_order` at each point, computed in `dtype`.
    pub fn derivatives(&self, points: &[Vec<f64>], dtype: DType, highest_order: usize) -> Vec<Derivatives> {
        let column = |position: usize| tensor(points.iter().map(|point| point[position]).collect::<Vec<_>>());
        let at: Vec<Tensor> = (0..points[0].len()).map(|position| column(position).to(dtype)).collect();
        let mut orders = vec![vec![(self.compute)(&at)]];
        assert_eq!(orders[0][0].dtype(), dtype, "{}", self.name);
        if highest_order >= 1 {
            orders.push(grad(|at: &Vec<Tensor>| (self.compute)(at).sum(), &at));
        }
        if highest_order >= 2 {
            orders.push((0..at.len()).map(|position| self.curvature(&at, position)).collect());
        }
        let tables: Vec<Tensor> = orders.iter().map(|columns| stack(columns, 1)).collect();
        (0..points.len()).map(|point| tables.iter().map(|table| table.i(point).to_vec()).collect()).collect()
    }

    /// The second derivative by one argument, in forward mode over reverse mode.
    fn curvature(&self, at: &[Tensor], position: usize) -> Tensor {
        let along = |x: &Tensor| {
            let mut moved = at.to_vec();
            moved[position] = x.clone();
            (self.compute)(&moved).sum()
        };
        diff(|x| grad(along, x), &at[position])
    }
}

/// By order: the value, then the first derivative by each argument, then the second.
pub type Derivatives = Vec<Vec<f64>>;
