//! Inference with the examples' pretrained architectures. Their weights are random here, which changes no time.
#![allow(dead_code, reason = "the examples use the rest of their models")]

#[path = "../examples/pretrained/models/bert.rs"]
mod bert;
#[path = "../examples/pretrained/models/gpt2.rs"]
mod gpt2;
#[path = "../examples/pretrained/models/heads.rs"]
mod heads;
#[path = "support/hub.rs"]
mod hub;
#[path = "../examples/pretrained/models/resnet.rs"]
mod resnet;
mod support;

use furnace::prelude::*;
use hub::Source;
use support::Runner;

/// Reads a prompt, and then chooses 32 tokens, each from those before.
fn decode(model: &gpt2::Gpt2, prompt: &Tensor) -> Tensor {
    let mut cache = gpt2::Cache::default();
    let mut next =
        |tokens: Tensor| model.logits(&model.features(&tokens, &mut cache).i((0, -1))).argmax().reshape([1, 1]);
    (0..32).fold(prompt.clone(), |tokens, _| next(tokens))
}

fn main() {
    let runner = &mut Runner::from_args(0.05);
    let distilgpt2 = Source(&[
        ("n_embd", 768.0),
        ("n_head", 12.0),
        ("n_layer", 6.0),
        ("n_positions", 1024.0),
        ("vocab_size", 50_257.0),
        ("layer_norm_epsilon", 1e-5),
    ]);
    runner.run("gpt2", "eager", || {
        let (model, prompt) = (gpt2::Gpt2::load(&distilgpt2).unwrap(), randint(0..50_257, [1, 16]));
        move || decode(&model, &prompt)
    });
    let minilm = Source(&[
        ("hidden_size", 384.0),
        ("intermediate_size", 1536.0),
        ("num_attention_heads", 12.0),
        ("num_hidden_layers", 6.0),
        ("vocab_size", 30_522.0),
        ("max_position_embeddings", 512.0),
        ("type_vocab_size", 2.0),
        ("layer_norm_eps", 1e-12),
    ]);
    for batch in [1, 16] {
        runner.run(&format!("minilm/{batch}"), "eager", || {
            let (model, tokens) = (bert::Bert::load(&minilm).unwrap(), randint(0..30_522, [batch, 32]));
            move || model.embed(&tokens, &tokens.ge(0))
        });
        let problem =
            || (resnet::ResNet::load(&Source(&[("num_classes", 1000.0)])).unwrap(), randn([batch, 3, 224, 224]));
        runner.run(&format!("resnet/{batch}"), "eager", || {
            let (model, images) = problem();
            move || model.forward(&images)
        });
        runner.run(&format!("resnet/{batch}"), "compiled", || {
            let (model, images) = problem();
            let forward = compile(move |images: &Tensor| model.forward(images));
            move || forward.call(&images)
        });
    }
}
