//! The examples' pretrained models against PyTorch's outputs and gradients. The weights are downloaded on the first run.
//!
//! ResNet, the smallest, has recorded values. scripts/compare_pretrained.py records them, and runs the rest.

#![allow(dead_code, reason = "the examples use the rest")]

#[path = "../examples/pretrained/bert.rs"]
mod bert;
#[path = "../examples/pretrained/gpt2.rs"]
mod gpt2;
#[path = "../examples/pretrained/heads.rs"]
mod heads;
#[path = "../examples/pretrained/hub.rs"]
mod hub;
#[path = "../examples/pretrained/resnet.rs"]
mod resnet;

use std::collections::BTreeMap;
use std::path::PathBuf;

use furnace::prelude::*;
use hub::Source;

const TOLERANCE: f64 = 1e-4;

/// A batch, and for each result NAME its largest magnitude `scale.NAME` and evenly spaced elements `values.NAME`.
struct Reference(BTreeMap<String, Tensor>);

impl Reference {
    fn open(model: &str) -> Reference {
        let recorded = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/files/samples");
        let folder = std::env::var_os("FURNACE_REFERENCES").map_or_else(recorded, PathBuf::from);
        Reference(furnace::io::load_map(folder.join(format!("{model}-reference.safetensors"))).unwrap())
    }

    fn input(&self, name: &str) -> Tensor {
        self.0[name].to(furnace::default_device())
    }

    fn compare(&self, outputs: Tensor, gradients: &impl Tree) {
        let mut ours: BTreeMap<_, _> = gradients.named_tensors().into_iter().collect();
        ours.insert("outputs".into(), outputs);
        let mut errors = BTreeMap::new();
        for (name, expected) in self.0.iter().filter_map(|(key, values)| Some((key.strip_prefix("values.")?, values))) {
            let found = ours[name].ravel().to(cpu());
            let found = found.i(Index::step(.., found.numel() / expected.numel())).narrow(0, 0, expected.numel());
            let error = (found - expected).abs().max().item() / self.0[&format!("scale.{name}")].item();
            errors.insert(name, error);
        }
        let wrong: Vec<_> = errors.iter().filter(|(_, error)| error.is_nan() || **error >= TOLERANCE).collect();
        assert!(wrong.is_empty(), "off by these shares of their scale: {wrong:?}");
        let is_statistic = |name: &str| name.contains(".running_") || name.ends_with(".num_batches_tracked");
        assert!(ours.keys().all(|name| errors.contains_key(&**name) || is_statistic(name)));
        let (outputs, count) = (errors.remove("outputs").unwrap(), errors.len());
        let worst = errors.into_values().fold(0.0, f64::max);
        println!("outputs are within {outputs:.1e} of their scale, and {count} gradients within {worst:.1e}");
    }
}

#[test]
fn resnet() {
    let (reference, model) = (Reference::open("resnet"), resnet::ResNet::load(&Source(resnet::NAME.into())).unwrap());
    let (images, labels) = (reference.input("images"), reference.input("labels"));
    let model = model.cast_floats(images.dtype());
    reference.compare(model.forward(&images), &grad(|model| model.forward(&images).cross_entropy(&labels), &model));
}

#[test]
#[ignore = "scripts/compare_pretrained.py makes its reference"]
fn bert() {
    let (reference, model) = (Reference::open("bert"), bert::Bert::load(&Source(bert::NAME.into())).unwrap());
    let embed = |model: &bert::Bert| model.embed(&reference.input("tokens"), &reference.input("real"));
    reference.compare(embed(&model), &grad(|model| embed(model).prod_dim(0).sum(), &model));
}

#[test]
#[ignore = "scripts/compare_pretrained.py makes its reference"]
fn gpt2() {
    let (reference, model) = (Reference::open("gpt2"), gpt2::Gpt2::load(&Source(gpt2::NAME.into())).unwrap());
    let (tokens, mut cache) = (reference.input("tokens"), gpt2::Cache::default());
    // The outputs are made in pieces, so that the cache is compared too.
    let features: Vec<_> = tokens.split(5, 1).iter().map(|piece| model.features(piece, &mut cache)).collect();
    reference.compare(model.logits(&cat(features, 1)), &grad(|model| model.loss(&tokens), &model));
}
