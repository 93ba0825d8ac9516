//! The model of the examples `chat` and `lora`, with SmolLM2-135M's shapes. Its weights are random here, which changes no time.
//!
//! `decode` is one of 64 tokens after 512, `prefill` is 512 tokens with logits for the last, and `lora` is a training step on 4
//! pieces of 128 tokens, with adapters of rank 8 on the queries and values.
#![allow(dead_code, reason = "the examples use the rest of their model")]

#[path = "../examples/pretrained/models/heads.rs"]
mod heads;
#[path = "../examples/pretrained/models/llama/model.rs"]
mod llama;
#[path = "../examples/pretrained/models/llama/format.rs"]
mod llama_format;
mod support;

use furnace::nn::KvCache;
use furnace::nn::lora::{self, LoraOptions};
use furnace::prelude::*;
use llama::{Config, Llama};
use support::Runner;

const PROMPT: usize = 512;
const ANSWER: usize = 64;
const CAPACITY: usize = 1024;

fn model(format: &str) -> Llama {
    let config = Config {
        vocabulary: 49_152,
        width: 576,
        mlp_width: 1536,
        layers: 30,
        heads: 9,
        shared_heads: 3,
        head_size: 64,
        eps: 1e-5,
        rotary_base: 100_000.0,
        context: 8192,
        is_tied: true,
    };
    let blank = nn::without_init(|| Llama::new(config));
    let drawn = |weight: &Tensor| if weight.ndim() > 1 { randn(weight.shape()) * 0.02 } else { weight.clone() };
    llama_format::convert(blank.map_tensors(drawn), format)
}

fn tokens(shape: [usize; 2]) -> Tensor {
    randint(0..49_152, shape)
}

fn main() {
    let runner = &mut Runner::from_args(0.2);
    for format in ["f32", "bf16", "q8_0", "q4_0"] {
        runner.run(&format!("decode/{format}"), "compiled", || {
            let model = model(format);
            let mut cache = model.cache(CAPACITY);
            model.next_logits(&tokens([1, PROMPT]), &mut cache);
            let step = compile_mut(move |cache: &mut KvCache, token: &Tensor| model.next_logits(token, cache));
            let (answer, mut count) = (tokens([ANSWER, 1]), 0);
            move || {
                if count % ANSWER == 0 {
                    cache.truncate(PROMPT);
                }
                count += 1;
                step.call(&mut cache, &answer.narrow(0, count % ANSWER, 1))
            }
        });
        runner.run(&format!("prefill/{format}"), "compiled", || {
            let (model, prompt) = (model(format), tokens([1, PROMPT]));
            let mut cache = model.cache(CAPACITY);
            let read = compile_mut(move |cache: &mut KvCache, prompt: &Tensor| model.next_logits(prompt, cache));
            move || {
                cache.truncate(0);
                read.call(&mut cache, &prompt)
            }
        });
    }
    for format in ["f32", "bf16"] {
        runner.run(&format!("lora/{format}"), "compiled", || {
            let mut model = model(format);
            lora::add(&mut model, ["*q_proj", "*v_proj"], LoraOptions::new().rank(8).alpha(16.0));
            let step = compile_mut(|(model, optimizer): &mut (Llama, optim::AdamW), tokens: &Tensor| {
                let (loss, gradients) = value_and_grad(|model| model.loss(tokens), model);
                optimizer.step(model, &gradients);
                loss
            });
            let (mut state, batch) = ((model, optim::AdamW::new(1e-3)), tokens([4, 129]));
            move || step.call(&mut state, &batch)
        });
    }
}
