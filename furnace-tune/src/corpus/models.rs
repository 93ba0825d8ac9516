//! The models of the workloads and the examples, and two common blocks, each with its size as a parameter.

use furnace::distributions::{Bernoulli, Normal, kl_divergence};
use furnace::prelude::*;

use super::{Model, Parameters};

fn model(
    layers: Vec<nn::Sequential>,
    loose: Vec<Tensor>,
    data: Vec<Tensor>,
    loss: impl Fn(&Parameters, &[Tensor]) -> Tensor + Send + Sync + 'static,
) -> Model {
    Model { parameters: Parameters { layers, loose }, data, loss: Box::new(loss) }
}

fn classifier(network: nn::Sequential, x: Tensor, labels: Tensor) -> Model {
    model(vec![network], vec![], vec![x, labels], |p, data| {
        p.layers[0].forward(&data[0]).flatten(0, -2).cross_entropy(&data[1])
    })
}

fn linear(from: usize, to: usize) -> nn::Sequential {
    nn::Sequential::new().layer(nn::Linear::new(from, to))
}

fn perceptron(sizes: &[usize], activation: fn(&Tensor) -> Tensor) -> nn::Sequential {
    let add =
        |network: nn::Sequential, pair: &[usize]| network.func(activation).layer(nn::Linear::new(pair[0], pair[1]));
    sizes[1..].windows(2).fold(linear(sizes[0], sizes[1]), add)
}

pub fn mlp(size: usize, _: u64) -> Model {
    let rows = size / 128;
    classifier(perceptron(&[32, 128, 32, 10], Tensor::relu), randn([rows, 32]), randint(0..10, [rows]))
}

pub fn cnn(size: usize, _: u64) -> Model {
    let block = |network: nn::Sequential, (from, to)| {
        network.layer(nn::Conv2d::new(from, to, 3).padding(1)).func(Tensor::relu).layer(nn::MaxPool2d::new(2))
    };
    let features = [(1, 16), (16, 16)].into_iter().fold(nn::Sequential::new(), block);
    let (network, images) = (features.layer(nn::Flatten::new()).layer(nn::Linear::new(256, 10)), size / 4096);
    classifier(network, randn([images, 1, 16, 16]), randint(0..10, [images]))
}

pub fn lstm(size: usize, _: u64) -> Model {
    let (steps, batch) = (4, size / 512);
    let network = nn::Sequential::new().layer(nn::Lstm::new(16, 32)).layer(nn::Linear::new(32, 16));
    classifier(network, randn([steps, batch, 16]), randint(0..16, [steps * batch]))
}

#[derive(Clone, Tree)]
struct CausalBlock(nn::TransformerEncoderLayer);

impl Module for CausalBlock {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.0.forward_with(x, &nn::AttentionMasks::new().is_causal(true))
    }
}

fn transformer(blocks: usize, width: usize, [batch, length]: [usize; 2]) -> Model {
    let block = |network: nn::Sequential, _| {
        let layer =
            nn::TransformerEncoderLayer::new(width, 4).dim_feedforward(4 * width).activation(nn::Activation::Gelu);
        network.layer(CausalBlock(layer.dropout(0.0).norm_first(true).batch_first(true)))
    };
    let words = 2 * width;
    let body = (0..blocks).fold(nn::Sequential::new().layer(nn::Embedding::new(words, width)), block);
    let network = body.layer(nn::LayerNorm::new(width)).layer(nn::Linear::new(width, words));
    classifier(network, randint(0..words, [batch, length]), randint(0..words, [batch * length]))
}

pub fn gpt(size: usize, _: u64) -> Model {
    transformer(1, 32, [size / 4096, 16])
}

pub fn gpt_workload(_: usize, _: u64) -> Model {
    transformer(4, 128, [8, 128])
}

/// The residual of Burgers' equation.
pub fn pinn(size: usize, _: u64) -> Model {
    model(vec![perceptron(&[2, 32, 32, 1], Tensor::tanh)], vec![], vec![rand([size / 128, 2])], |p, data| {
        let (u, points) = (|points: &Tensor| p.layers[0].forward(points), &data[0]);
        let [along_t, along_x] = [0, 1].map(|axis| eye(2).i(axis).expand(points.shape()));
        let ((value, u_x), (_, u_xx)) = jvp(|points| jvp(u, points, &along_x), points, &along_x);
        (jvp(u, points, &along_t).1 + value * u_x - 0.01 * u_xx).square().mean()
    })
}

pub fn rosenbrock(size: usize, _: u64) -> Model {
    model(vec![], vec![rand([size])], vec![], |p, _| {
        let (head, tail) = (p.loose[0].i(..-1), p.loose[0].i(1..));
        (100 * (tail - head.square()).square() + (1 - head).square()).sum()
    })
}

pub fn chain(size: usize, _: u64) -> Model {
    model(vec![], vec![randn([size]), randn([size])], vec![], |p, _| {
        let (a, b) = (&p.loose[0], &p.loose[1]);
        ((a * b + 1).tanh() * a.sigmoid() + 0.5 * b * b).square().mean().sqrt()
    })
}

pub fn pendulum(size: usize, _: u64) -> Model {
    model(vec![], vec![rand([size])], vec![], |p, _| {
        let (mut angle, mut momentum) = (p.loose[0].clone(), p.loose[0].zeros_like());
        for _ in 0..6 {
            momentum -= 0.01 * angle.sin();
            angle += 0.01 * &momentum;
        }
        angle.square().sum()
    })
}

pub fn vae(size: usize, _: u64) -> Model {
    let layers = vec![perceptron(&[64, 64, 16], Tensor::relu), perceptron(&[8, 64, 64], Tensor::relu)];
    model(layers, vec![], vec![rand([size / 128, 64]).round()], |p, data| {
        let code = p.layers[0].forward(&data[0]);
        let posterior = Normal::new(code.i((.., ..8)), code.i((.., 8..)).exp());
        let pixels = Bernoulli::from_logits(p.layers[1].forward(&posterior.rsample(())));
        (kl_divergence(&posterior, &Normal::new(0.0, 1.0)).sum() - pixels.log_prob(&data[0]).sum()) / data[0].size(0)
    })
}

pub fn gan(size: usize, _: u64) -> Model {
    let layers = [[8, 32, 32, 2], [2, 32, 32, 1]].map(|sizes| perceptron(&sizes, |x| x.leaky_relu(0.2)));
    model(layers.into(), vec![], vec![randn([size / 64, 8]), randn([size / 64, 2])], |p, data| {
        let (fake, judge) = (p.layers[0].forward(&data[0]), &p.layers[1]);
        -(judge.forward(&data[1]).logsigmoid() + (-judge.forward(&fake)).logsigmoid()).mean()
    })
}

/// The log density of a regression, for many chains at once.
pub fn bayes(size: usize, _: u64) -> Model {
    let lines = (0..3).map(|_| randn([size / 256, 1]) / 4).collect();
    model(vec![], lines, vec![randn([256]), randn([256])], |p, data| {
        let [intercept, slope, log_noise] = [0, 1, 2].map(|which| &p.loose[which]);
        let prior = Normal::new(0.0, 1.0).log_prob(slope).sum();
        prior + Normal::new(intercept + slope * &data[0], log_noise.exp()).log_prob(&data[1]).sum()
    })
}

/// A decoder's attention over an encoder's states, written out.
pub fn translate(size: usize, _: u64) -> Model {
    let batch = size / 2048;
    let data = vec![randn([batch, 32, 32]), randn([batch, 32, 32]), randint(0..32, [batch * 32])];
    model(vec![linear(32, 32), linear(32, 32), linear(32, 32)], vec![], data, |p, data| {
        let (states, queries) = (p.layers[0].forward(&data[0]).tanh(), p.layers[1].forward(&data[1]).tanh());
        let context = (queries.matmul(&states.transpose(1, 2)) / 6).softmax(-1).matmul(&states);
        p.layers[2].forward(&(context + queries).tanh()).flatten(0, 1).cross_entropy(&data[2])
    })
}

/// Residual perceptrons, with normalisation.
pub fn residual(size: usize, _: u64) -> Model {
    let block = |activation: fn(&Tensor) -> Tensor| {
        nn::Sequential::new().layer(nn::LayerNorm::new(48)).layer(perceptron(&[48, 128, 48], activation))
    };
    let layers = [Tensor::silu, Tensor::gelu, Tensor::relu].repeat(2).into_iter().map(block).collect();
    model(layers, vec![], vec![randn([size / 1024, 48])], |p, data| {
        p.layers.iter().fold(data[0].clone(), |x, block| block.forward(&x) + x).square().mean()
    })
}

/// A gated perceptron, with its RMS normalisation written out.
pub fn gated(size: usize, _: u64) -> Model {
    let layers = vec![linear(32, 64), linear(32, 64), linear(64, 32)];
    model(layers, vec![rand([32])], vec![randn([size / 64, 32])], |p, data| {
        let normalise = |x: &Tensor| x * (x.square().mean_keepdim(1) + 1e-5).rsqrt() * &p.loose[0];
        let x = normalise(&data[0]);
        let gate = p.layers[0].forward(&x);
        let hidden = &gate * gate.sigmoid() * p.layers[1].forward(&x);
        normalise(&(p.layers[2].forward(&hidden) + &data[0])).mse_loss(&data[0])
    })
}
