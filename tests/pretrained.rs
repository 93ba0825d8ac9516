//! The examples' pretrained models against PyTorch's outputs and gradients. The weights are downloaded on the first run.
//!
//! The recorded values are a few of each tensor's. scripts/interop/compare_pretrained.py records them, and compares all the rest too.

#![allow(dead_code, reason = "the examples use the rest")]

#[path = "../examples/pretrained/models/bert.rs"]
mod bert;
#[path = "../examples/pretrained/models/gpt2.rs"]
mod gpt2;
#[path = "../examples/pretrained/models/heads.rs"]
mod heads;
#[path = "../examples/pretrained/models/hub.rs"]
#[allow(dead_code, reason = "the examples use the rest")]
mod hub;
#[path = "../examples/pretrained/models/resnet.rs"]
mod resnet;

use std::collections::BTreeMap;
use std::path::PathBuf;

use furnace::prelude::*;
use hub::Source;

const TOLERANCE: f64 = 1e-4;

fn samples() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/files/samples")
}

/// A batch, and for each result NAME its largest magnitude `scale.NAME` and evenly spaced elements `values.NAME`.
struct Reference(BTreeMap<String, Tensor>);

impl Reference {
    fn open(model: &str) -> Reference {
        let folder = std::env::var_os("FURNACE_REFERENCES").map_or_else(samples, PathBuf::from);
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
fn bert() {
    let (reference, model) = (Reference::open("bert"), bert::Bert::load(&Source(bert::NAME.into())).unwrap());
    let embed = |model: &bert::Bert| model.embed(&reference.input("tokens"), &reference.input("real"));
    reference.compare(embed(&model), &grad(|model| embed(model).prod_dim(0).sum(), &model));
}

fn compare_gpt2(reference: &str, source: Source) {
    let (reference, model) = (Reference::open(reference), gpt2::Gpt2::load(&source).unwrap());
    let (tokens, mut cache) = (reference.input("tokens"), gpt2::Cache::default());
    // The outputs are made in pieces, so that the cache is compared too.
    let features: Vec<_> = tokens.split(5, 1).iter().map(|piece| model.features(piece, &mut cache)).collect();
    reference.compare(model.logits(&cat(features, 1)), &grad(|model| model.loss(&tokens), &model));
}

#[test]
fn gpt2() {
    compare_gpt2("gpt2", Source(gpt2::NAME.into()));
}

/// The model is tiny and random, and its `config.json` has every flag that changes the mathematics turned the other way.
#[test]
fn gpt2_follows_its_flags() {
    compare_gpt2("odd-gpt2", Source(samples().join("odd-gpt2").display().to_string()));
}

#[test]
fn bert_refuses_what_it_would_compute_wrongly() {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("bert-decoder");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("config.json"), r#"{"model_type": "bert", "hidden_act": "gelu", "is_decoder": true}"#)
        .unwrap();
    let error = bert::Bert::load(&Source(folder.display().to_string())).err().unwrap();
    assert!(error.to_string().contains("`is_decoder` to be false"), "{error}");
}
