//! A convolutional network learns to classify small images.

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use furnace::data::{DataLoader, Dataset, LabeledImages, Split, TensorDataset};
use furnace::prelude::*;
use support::arguments::{count, refuse};
use support::{Outcome, Progress};

type Batch = (Tensor, Tensor);

fn network(height: usize, width: usize, classes: usize) -> nn::Sequential {
    nn::Sequential::new()
        .layer(nn::Conv2d::new(1, 32, 3).padding(1))
        .func(Tensor::relu)
        .layer(nn::MaxPool2d::new(2))
        .layer(nn::Conv2d::new(32, 64, 3).padding(1))
        .func(Tensor::relu)
        .layer(nn::MaxPool2d::new(2))
        .layer(nn::Flatten::new())
        .layer(nn::Linear::new(64 * (height / 4) * (width / 4), classes))
}

fn run<D: Dataset<Item = Batch> + 'static>(training: D, test: D, classes: usize, options: &Options) -> Outcome {
    let (image, _) = training.get(0)?;
    let mut state = (network(image.size(1), image.size(2), classes), optim::Adam::new(1e-3));
    println!("{}", nn::summary(&state.0));
    let step = compile_mut(|(model, optimizer): &mut (nn::Sequential, optim::Adam), (images, labels): &Batch| {
        let (loss, gradients) = value_and_grad(|model| model.forward(images).cross_entropy(labels), model);
        optimizer.step(model, &gradients);
        loss
    });

    let (mut loader, epochs) = (DataLoader::new(training, 64).shuffle(0), options.epochs);
    let progress = Progress::new("batch", epochs * loader.batches_per_epoch());
    while loader.epoch() < epochs {
        for batch in &mut loader {
            progress.advance("loss", step.call(&mut state, &batch?).item());
        }
    }

    let (total, mut mistakes) = (test.len(), vec![image.unsqueeze(0).i(..0)]);
    for batch in DataLoader::new(test, 500) {
        let (images, labels) = batch?;
        mistakes.push(images.i(state.0.forward(&images).argmax_dim(1).ne(&labels)));
    }
    let mistakes = cat(mistakes, 0);
    if mistakes.size(0) > 0 {
        support::save_images(&options.out, &mistakes.i(..96))?;
    }
    println!("test accuracy: {:.4}", 1.0 - mistakes.size(0) as f64 / total as f64);
    Ok(())
}

/// Trains a convolutional network on handwritten digits, or on files in MNIST's format.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// A folder with train-images-idx3-ubyte and its three companions, gzipped or not
    #[arg(long)]
    data: Option<PathBuf>,
    /// Passes over the training set
    #[arg(long, default_value_t = 20, value_parser = count())]
    epochs: usize,
    /// The picture of test images that it gets wrong
    #[arg(long, default_value = "target/classifier.png")]
    out: PathBuf,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    if let Some(folder) = &options.data {
        let (training, test) =
            (LabeledImages::mnist(folder, Split::Train)?, LabeledImages::mnist(folder, Split::Test)?);
        if training.is_empty() || test.is_empty() {
            refuse(&format!("{} needs at least one training image and one test image", folder.display()));
        }
        let classes = training.labels().max().item_as::<usize>() + 1;
        return run(training, test, classes, &options);
    }
    let (training, test) = support::digits::load();
    let [training, test] =
        [training, test].map(|set| TensorDataset::new((set.images.reshape((-1, 1, 8, 8)), set.labels)));
    run(training, test, 10, &options)
}
