//! A pretrained ResNet names what is in an image, and its gradient shows where it looked.

mod models;
#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use furnace::data::{load_image, make_grid, resize_image, save_image};
use furnace::prelude::*;
use models::hub::{Config, Source};
use models::resnet::{self, ResNet};
use serde_json::Value;
use support::Outcome;
use support::arguments::text;

/// Scales the image so that the model's square covers most of its shorter side, and cuts that square from the middle.
fn crop(image: &Tensor, config: &Config) -> furnace::Result<Tensor> {
    let side = config.size("pretrained_cfg/input_size/1")?;
    let scaled = (side as f64 / config.number("pretrained_cfg/crop_pct")?) as usize;
    let [height, width] = [1, 2].map(|dim| image.size(dim) * scaled / image.size(1).min(image.size(2)));
    let [top, left] = [height, width].map(|size| ((size - side) as f64 / 2.0).round_ties_even() as usize);
    // Pillow, which prepared the model's training images, rounds to bytes after resizing each way.
    let resize = |image: &Tensor, height| (resize_image(image, height, width).clamp(0.0, 1.0) * 255).round() / 255;
    Ok(resize(&resize(image, image.size(1)), height).narrow(1, top, side).narrow(2, left, side))
}

fn per_channel(config: &Config, name: &str) -> furnace::Result<Tensor> {
    let values = (0..3).map(|channel| config.number(&format!("pretrained_cfg/{name}/{channel}")));
    Ok(tensor(values.collect::<Result<Vec<_>, _>>()?).to(DType::F32).reshape([3, 1, 1]))
}

/// timm's ImageNet models do not name their classes. Others may, in a list or in a map from numbers.
fn class_name(config: &Config, class: usize) -> Option<&str> {
    match &config.values["label_names"] {
        Value::Null if config.values["num_classes"] == 1000 => include_str!("imagenet.txt").lines().nth(class),
        names => names[class].as_str().or(names[class.to_string()].as_str()),
    }
}

/// A pretrained ResNet-18 prints the five likeliest classes of an image.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// A PNG, JPEG, BMP, GIF or WebP file
    image: PathBuf,
    /// A PNG file in which to show the pixels that matter most
    #[arg(long)]
    saliency: Option<PathBuf>,
    /// A folder, or a name on huggingface.co
    #[arg(long, default_value = resnet::NAME, value_parser = text())]
    model: String,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let (source, image) = (Source(options.model), load_image(options.image)?);
    let (model, config) = (ResNet::load(&source)?, source.config()?);
    let (image, mean, std) = (crop(&image, &config)?, per_channel(&config, "mean")?, per_channel(&config, "std")?);
    let logits = |image: &Tensor| model.forward(&((image - &mean) / &std).unsqueeze(0)).squeeze(0);

    let probabilities = logits(&image).softmax(0);
    let (probabilities, classes) = probabilities.topk(probabilities.numel().min(5), 0);
    for (probability, class) in probabilities.to_vec::<f64>().into_iter().zip(classes.to_vec::<i64>()) {
        let name = class_name(&config, class as usize);
        println!("{probability:.4}  class {class:<3}  {}", name.unwrap_or_default());
    }

    if let Some(path) = &options.saliency {
        let gradient = grad(|image| logits(image).max(), &image);
        // Single pixels' gradients are speckled, so neighbours are averaged.
        let saliency = gradient.abs().mean_keepdim(0).avg_pool2d_with(5, PoolOptions::new().stride(1).padding(2));
        let saliency = (&saliency / saliency.max()).expand(image.shape());
        save_image(path, &make_grid(&stack([&image, &saliency], 0), 2))?;
        eprintln!("saliency map: {}", path.display());
    }
    Ok(())
}
