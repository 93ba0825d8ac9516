//! Whole checkpoints: a run that is killed and resumed, and a file from the first version of the format.

use std::path::Path;
use std::time::Duration;

use furnace::data::{DataLoader, Position, TensorDataset};
use furnace::io::{LoadOptions, load_map, load_with};
use furnace::prelude::*;
use rand::RngExt;

use crate::support::{Scratch, child, child_path, sample};

#[derive(Tree)]
struct Checkpoint {
    model: nn::Sequential,
    optimizer: optim::Adam,
    schedule: optim::LrScheduler<optim::CosineAnnealingLr>,
    generator: Generator,
    position: Position,
}

fn network(hidden: usize) -> nn::Sequential {
    let front = nn::Sequential::new().layer(nn::Linear::new(4, hidden)).layer(nn::BatchNorm1d::new(hidden));
    front.func(Tensor::tanh).layer(nn::Dropout::new(0.25)).layer(nn::Linear::new(hidden, 2))
}

impl Checkpoint {
    fn new(hidden: usize) -> Checkpoint {
        let (mut generator, mut optimizer) =
            (Generator::new(1), optim::Adam::new(0.01).group("4", |last| last.lr(0.02)));
        let schedule = optim::LrScheduler::new(&mut optimizer, optim::CosineAnnealingLr::new(60));
        Checkpoint {
            model: generator.scope(|| network(hidden)),
            optimizer,
            schedule,
            generator,
            position: Position::default(),
        }
    }

    /// Trains until the given epoch, and saves after every step.
    fn train(&mut self, epochs: usize, path: &Path) {
        let examples = TensorDataset::new(Generator::new(2).scope(|| (randn([40, 4]), randint(0..2, [40]))));
        // The sample of version 1 was trained with noise from the batch's generator, which `map` no longer draws from.
        let noisy = |examples: Vec<(Tensor, Tensor)>| {
            let inputs = stack(examples.iter().map(|(input, _)| input.randn_like() * 0.1 + input), 0);
            (inputs, stack(examples.iter().map(|(_, label)| label), 0))
        };
        let mut loader = DataLoader::new(examples, 8).shuffle(3).num_workers(2).collate_fn(noisy);
        loader.seek(&self.position);
        while loader.epoch() < epochs {
            while let Some(batch) = loader.next_batch() {
                let ((inputs, labels), shift) = (batch.unwrap(), self.generator.normal());
                let loss = |model: &nn::Sequential| model.forward(&(&inputs + shift)).cross_entropy(&labels);
                let gradients = self.generator.scope(|| grad(loss, &self.model));
                self.optimizer.step(&mut self.model, &gradients);
                self.schedule.step(&mut self.optimizer);
                self.position = loader.position();
                save(path, &*self).unwrap();
            }
        }
    }
}

const HIDDEN: usize = 8192;
const EPOCHS: usize = 12;

#[test]
#[ignore = "another test runs it as a process"]
fn train_or_resume() {
    let Some(path) = child_path() else { return };
    let mut checkpoint = Checkpoint::new(HIDDEN);
    if path.exists() {
        load(&path, &mut checkpoint).unwrap();
    }
    checkpoint.train(EPOCHS, &path);
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_with_the_same_bits() {
    let (unbroken, broken, mut random) = (Scratch::new(), Scratch::new(), Generator::new(0));
    Checkpoint::new(HIDDEN).train(EPOCHS, &unbroken.path("run"));

    let (mut kills, mut kills_while_saving) = (0, 0);
    loop {
        let (mut seen, mut saves) = (broken.names(), random.random_range(1..4));
        let mut process = child("training::train_or_resume", &broken.path("run")).spawn().unwrap();
        // Each save shows as a new temporary file.
        let mut saving = || {
            broken.names().into_iter().any(|name| {
                name.ends_with(".partial") && !seen.contains(&name) && {
                    seen.push(name);
                    true
                }
            })
        };
        while saves > 0 && process.try_wait().unwrap().is_none() {
            saves -= i32::from(saving());
        }
        if kills % 2 == 1 {
            std::thread::sleep(Duration::from_micros(random.random_range(0..8000)));
        }
        process.kill().unwrap();
        let status = process.wait().unwrap();
        if status.success() {
            break;
        }
        assert_eq!(saves, 0, "the process failed by itself: {status}");
        kills += 1;
        kills_while_saving += usize::from(broken.names().iter().any(|name| name.ends_with(".partial")));
    }
    assert!(kills >= 3 && kills_while_saving >= 1, "{kills} kills, {kills_while_saving} of them while saving");
    assert!(std::fs::read(broken.path("run")).unwrap() == std::fs::read(unbroken.path("run")).unwrap());
    // The last kill may have come after the last rename, and before the tidying.
    save(broken.path("run"), &ones(1)).unwrap();
    assert_eq!(broken.names(), ["run"]);
}

/// The sample is `Checkpoint::new(6)` after one epoch. It must never be written again: it stands for users' files.
#[test]
fn version_1_opens_and_goes_on() {
    let (scratch, mut old, mut new) = (Scratch::new(), Checkpoint::new(6), Checkpoint::new(6));
    load(sample("checkpoint-v1.safetensors"), &mut old).unwrap();
    assert_eq!((old.position.epoch(), old.position.batch(), old.schedule.position()), (0, 5, 5));
    old.train(2, &scratch.path("old"));
    new.train(2, &scratch.path("new"));
    // Processors round differently, and Adam magnifies that in the bias before the norm, whose true gradient is 0.
    (old.model.get_mut::<nn::Linear>(0).unwrap().bias, new.model.get_mut::<nn::Linear>(0).unwrap().bias) = (None, None);
    let probe = randn([16, 4]);
    let [old, new] =
        [old, new].map(|mut run| run.generator.scope(|| run.model.forward(&probe)) + run.generator.normal());
    assert!((old - new).abs().max().item() < 1e-4);
}

#[test]
fn a_network_from_pytorch_gives_pytorchs_outputs() {
    let (path, mut model) = (sample("peers/nested.pt"), network(6));
    load_with(&path, &mut model, LoadOptions::new().rename("model", "").allow_unexpected(true)).unwrap();
    model.train(false);
    let file = load_map(&path).unwrap();
    assert!((model.forward(&file["example.0"]) - &file["example.1"]).abs().max().item() < 1e-6);
}
