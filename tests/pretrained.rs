//! The examples' pretrained models against PyTorch's outputs and gradients. The weights are downloaded on the first run.
//!
//! The recorded values are a few of each tensor's. scripts/interop/compare_pretrained.py records them, and compares all the rest too.

#![allow(dead_code, reason = "the examples use the rest")]

#[path = "../examples/pretrained/models/audio.rs"]
mod audio;
#[path = "../examples/pretrained/models/bert.rs"]
mod bert;
#[path = "../examples/pretrained/models/gpt2.rs"]
mod gpt2;
#[path = "../examples/pretrained/models/heads.rs"]
mod heads;
#[path = "../examples/pretrained/models/hub.rs"]
mod hub;
#[path = "../examples/pretrained/models/resnet.rs"]
mod resnet;
#[path = "../examples/pretrained/models/template.rs"]
mod template;

use std::collections::BTreeMap;
use std::path::PathBuf;

use furnace::prelude::*;
use hub::Source;
use serde_json::json;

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

#[test]
fn a_question_takes_the_form_of_the_models_template() {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("chat-template");
    std::fs::create_dir_all(&folder).unwrap();
    let ask = |settings: serde_json::Value, knows_chat_ml| {
        std::fs::write(folder.join("tokenizer_config.json"), settings.to_string()).unwrap();
        template::Template::read(&Source(folder.display().to_string()))?.ask(" Be brief. ", "<{{ 1 }}>?", knows_chat_ml)
    };
    let text = "{{ bos_token }}{% for turn in messages %}\n[{{ turn['role'].upper() }}]{{ turn['content'].strip() + eos_token }}\n  \
                {% endfor %}\n{% if add_generation_prompt %}[ME]{% endif %}";
    let settings = json!({ "chat_template": text, "bos_token": { "content": "<s>" }, "eos_token": "</s>" });
    assert_eq!(ask(settings, true).unwrap(), "<s>[SYSTEM]Be brief.</s>\n[USER]<{{ 1 }}>?</s>\n[ME]");
    assert_eq!(
        ask(json!({}), true).unwrap(),
        "<|im_start|>system\n Be brief. <|im_end|>\n<|im_start|>user\n<{{ 1 }}>?<|im_end|>\n<|im_start|>assistant\n"
    );
    assert!(ask(json!({}), false).unwrap_err().to_string().contains("--system none"));
    let refusing =
        json!({ "chat_template": [{ "name": "default", "template": "{{ raise_exception('no system') }}" }] });
    assert!(ask(refusing, true).unwrap_err().to_string().contains("no system"));
}

#[test]
fn a_long_sound_is_cut_in_its_pauses_and_loses_nothing() {
    let second = audio::RATE;
    let mut sound = (arange(0, 25 * second, 1) / 10).sin();
    let pauses = [9 * second, 17 * second + second / 2];
    for pause in pauses {
        sound.set(pause..pause + second / 5, 0);
    }
    let pieces = audio::pieces(&sound, 10 * second);
    assert_eq!((pieces.len(), cat(&pieces, 0)), (3, sound));
    let cuts = [pieces[0].numel(), pieces[0].numel() + pieces[1].numel()];
    assert!(cuts.iter().zip(pauses).all(|(cut, pause)| (pause..pause + second / 5).contains(cut)), "{cuts:?}");
}
