//! The cnn workload, which is timed both in one process and across several.

use furnace::prelude::*;

/// The cross-entropy of scores in the last dimension.
pub fn classifier_loss(model: &nn::Sequential, (x, labels): &(Tensor, Tensor)) -> Tensor {
    model.forward(x).flatten(0, -2).cross_entropy(labels)
}

pub fn cnn_problem() -> (nn::Sequential, (Tensor, Tensor)) {
    let block = |model: nn::Sequential, (from, to)| {
        model.layer(nn::Conv2d::new(from, to, 3).padding(1)).func(Tensor::relu).layer(nn::MaxPool2d::new(2))
    };
    let features = [(1, 32), (32, 64)].into_iter().fold(nn::Sequential::new(), block);
    let model = features.layer(nn::Flatten::new()).layer(nn::Linear::new(3136, 10));
    (model, (randn([64, 1, 28, 28]), randint(0..10, [64])))
}
