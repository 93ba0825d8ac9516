//! Fine-tunes a pretrained ResNet-18 on new classes. If it is killed, the same command goes on from its last checkpoint.

mod models;

use std::path::{Path, PathBuf};

use clap::Parser;
use furnace::data::transforms::{ColorJitter, Normalize, RandomHorizontalFlip, RandomResizedCrop};
use furnace::data::{DataLoader, ImageFolder, LabeledImages, Position, Split, resize_image};
use furnace::optim::{AdamW, AveragedModel, LrScheduler, WarmupCosineLr};
use furnace::prelude::*;
use furnace::tensorboard::SummaryWriter;
use models::hub;
use models::resnet::{self, ResNet};

/// Fine-tunes ResNet-18, and tests the moving average of its weights on images that were held out.
#[derive(Parser)]
struct Options {
    /// A folder with a folder of images for each class, or with Fashion-MNIST's files
    data: PathBuf,
    /// The folder for the checkpoint, the TensorBoard log and the final weights
    #[arg(long, default_value = "target/finetune")]
    out: PathBuf,
    /// The number of updates, each from two batches of 16 images
    #[arg(long, default_value_t = 300)]
    steps: usize,
    /// The height and width at which the model sees the images
    #[arg(long, default_value_t = 64)]
    size: usize,
}

#[derive(Tree)]
struct Run {
    model: ResNet,
    optimizer: AdamW,
    scheduler: LrScheduler<WarmupCosineLr>,
    average: AveragedModel<ResNet>,
    position: Position,
}

type Images = Box<dyn Dataset<Item = (Tensor, Tensor)>>;

/// The examples, and the number of their classes.
fn open(folder: &Path) -> furnace::Result<(Images, usize)> {
    if ["train-images-idx3-ubyte", "train-images-idx3-ubyte.gz"].iter().any(|name| folder.join(name).exists()) {
        return Ok((Box::new(LabeledImages::mnist(folder, Split::Train)?), 10));
    }
    let images = ImageFolder::open(folder)?;
    let classes = images.classes().len();
    Ok((Box::new(images), classes))
}

fn main() -> furnace::Result<()> {
    let Options { data, out, steps, size } = Options::parse();
    let (images, classes) = open(&data)?;
    let held_out = (1000.0 / images.len() as f64).min(0.2);
    let [training, test] = images.random_split([1.0 - held_out, held_out], 0);
    let augment = nn::Sequential::new()
        .layer(RandomResizedCrop::new(size).scale(0.6, 1.0))
        .layer(RandomHorizontalFlip::new())
        .layer(ColorJitter::new().brightness(0.2).contrast(0.2));
    let normalize = Normalize::new([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
    let training = training.map(move |(image, label)| (augment.forward(&image), label));
    let mut loader = DataLoader::new(training, 16).shuffle(0).num_workers(1);

    manual_seed(0);
    let mut model = ResNet::load(&hub::Source(resnet::NAME.into()))?;
    model.fc = nn::Linear::new(512, classes);
    let average = AveragedModel::new(&model).ema(1.0 - 10.0 / steps.max(20) as f64);
    model.train(true);
    let norms_and_biases = Selector::from_fn(&model, |_, tensor| tensor.ndim() == 1);
    let mut optimizer = AdamW::new(4e-3).weight_decay(0.05).group(norms_and_biases, |group| group.weight_decay(0));
    let scheduler = LrScheduler::new(&mut optimizer, WarmupCosineLr::new(steps / 10, steps));
    let mut run = Run { model, optimizer, scheduler, average, position: loader.position() };

    let checkpoint = out.join("checkpoint.safetensors");
    if checkpoint.exists() {
        load(&checkpoint, &mut run)?;
        loader.seek(&run.position);
        println!("resumed at step {}", run.scheduler.position());
    }
    let mut log = SummaryWriter::new(&out)?;
    log.purge_step(run.scheduler.position())?;
    for step in run.scheduler.position()..steps {
        let (mut loss, mut gradients) = (0.0, tree::zeros_like(&run.model));
        for _ in 0..2 {
            let (images, labels) = loader.next_batch().or_else(|| loader.next_batch()).expect("there are images")?;
            let half_loss = |model: &ResNet| model.forward(&normalize.forward(&images)).cross_entropy(&labels) / 2;
            let (value, part) = value_and_grad(half_loss, &run.model);
            loss += value.item();
            tree::add_(&mut gradients, &part);
        }
        log.add_scalar("loss", loss, step)?;
        log.add_scalar("learning rate", run.optimizer.current_lr(), step)?;
        run.optimizer.step(&mut run.model, &gradients);
        run.scheduler.step(&mut run.optimizer);
        run.average.update_parameters(&run.model);
        if (step + 1).is_multiple_of(steps.div_ceil(4)) || step + 1 == steps {
            log.add_histogram("fc.weight", &run.model.fc.weight, step)?;
            run.position = loader.position();
            save(&checkpoint, &run)?;
            println!("step {}: loss {loss:.3}", step + 1);
        }
    }

    let (model, mut right) = (run.average.module(), 0.0);
    save(out.join("model.safetensors"), &model)?;
    for batch in DataLoader::new(test.clone().map(move |(image, label)| (resize_image(&image, size, size), label)), 50)
    {
        let (images, labels) = batch?;
        right += model.forward(&normalize.forward(&images)).argmax_dim(1).eq(labels).sum().item();
    }
    println!("test accuracy: {:.3}", right / test.len() as f64);
    Ok(())
}
