//! What language models are made of, and the examples' Llama at a tiny size.

#[path = "../../examples/pretrained/models/heads.rs"]
mod heads;
#[path = "../../examples/pretrained/models/llama/model.rs"]
#[allow(dead_code, reason = "the examples use the rest")]
mod llama;

use furnace::nn::lora::{self, LoraOptions};
use furnace::nn::{KvCache, RotaryEmbedding, Sampling};
use furnace::prelude::*;
use llama::{Config, Llama};

use crate::{assert_near, assert_refused};

fn tiny() -> Llama {
    manual_seed(0);
    let mut model = Llama::new(Config {
        vocabulary: 20,
        width: 32,
        mlp_width: 64,
        layers: 2,
        heads: 4,
        shared_heads: 2,
        head_size: 8,
        eps: 1e-5,
        rotary_base: 100.0,
        context: 64,
        is_tied: true,
    });
    model.embedding.weight *= 0.2;
    model
}

fn logits(model: &Llama, tokens: &Tensor) -> Tensor {
    model.logits(&model.features(tokens, None, 0))
}

#[test]
fn a_cache_gives_the_logits_of_the_whole_text_with_one_trace() {
    let mut quantized = tiny();
    assert_eq!(nn::quantize(&mut quantized, "", Quantization::Q8_0).len(), 15);
    for (model, tolerance) in [(tiny(), 1e-5), (quantized, 3e-3), (tiny().cast_floats(DType::BF16), 5e-2)] {
        let (tokens, mut cache) = (randint(0..20, [1, 12]), model.cache(12));
        let whole = logits(&model, &tokens);
        assert_near(&model.next_logits(&tokens.i((.., ..7)), &mut cache), &whole.i((.., 6)), tolerance);
        let step = compile_mut(|cache: &mut KvCache, token: &Tensor| model.next_logits(token, cache));
        let read = |cache: &mut KvCache, at: usize| {
            assert_near(&step.call(cache, &tokens.narrow(1, at, 1).contiguous()), &whole.i((.., at)), tolerance);
        };
        (7..12).for_each(|at| read(&mut cache, at));

        let before = cache.named_tensors().map_tensors(|tensor| tensor + 0);
        assert!(catch(|| step.call(&mut cache, &tokens.narrow(1, 0, 1))).is_err());
        assert_eq!(cache.named_tensors(), before);
        cache.truncate(3);
        read(&mut cache, 3);
        assert_eq!(step.stats().misses, 1);
    }
}

#[test]
fn a_cache_refuses_to_lose_tokens_or_to_pass_over_empty_places() {
    let (mut cache, x) = (KvCache::new(2, [1, 1, 8, 4], &default_device()), randn([1, 1, 2, 4]));
    let refusal = |outcome: furnace::Result<()>| outcome.unwrap_err().to_string();
    let first = cache.attend(0, &x, &x, &x);
    assert!(refusal(catch(|| drop(cache.attend(0, &x, &x, &x)))).contains("layer 0 has been given tokens already"));
    assert!(refusal(catch(|| cache.advance(2))).contains("layer 1 has been given 0 tokens"));
    assert_eq!(cache.attend(1, &x, &x, &x), first);
    assert!(refusal(catch(|| cache.advance(3))).contains("cannot advance by 3"));

    // Only the first token is kept, so the second comes again.
    cache.advance(1);
    let second = x.narrow(2, 1, 1);
    assert_near(&cache.attend(0, &second, &second, &second), &first.narrow(2, 1, 1), 1e-6);
}

#[test]
fn rotations_are_those_of_complex_numbers() {
    let (x, positions) = (randn([2, 3, 6]).to(DType::F64), [0.0, 5.0, 100_000.0]);
    for (interleaved, pairs) in [(false, [[0, 2], [1, 3]]), (true, [[0, 1], [2, 3]])] {
        let rotation = RotaryEmbedding::new(4, 100.0).interleaved(interleaved).at(&tensor(positions).to(DType::I64));
        let mut expected = x.clone();
        for (token, position) in positions.into_iter().enumerate() {
            for ([real, imaginary], frequency) in pairs.into_iter().zip([1.0, 0.1]) {
                let ((sin, cos), at) = (f64::sin_cos(position * frequency), |feature: usize| x.i((.., token, feature)));
                expected.set((.., token, real), at(real) * cos - at(imaginary) * sin);
                expected.set((.., token, imaginary), at(real) * sin + at(imaginary) * cos);
            }
        }
        assert_near(&rotation.apply(&x), &expected, 1e-10);
        assert_near(&rotation.apply(&x.to(DType::F32)), &expected, 1e-6);
    }
    assert_refused(
        || RotaryEmbedding::new(3, 1.0),
        "RotaryEmbedding: it turns pairs, so the size must be even, but is 3",
    );
}

#[test]
fn sampling_keeps_the_likeliest_and_draws_in_proportion() {
    manual_seed(0);
    let logits = tensor([0.1, 0.4, 0.2, 0.3]).log();
    let cases = [
        (Sampling::new(), [1.0, 4.0, 2.0, 3.0]),
        (Sampling::new().temperature(0.5), [1.0, 16.0, 4.0, 9.0]),
        (Sampling::new().temperature(0.0), [0.0, 1.0, 0.0, 0.0]),
        (Sampling::new().temperature(1e-300).top_k(9), [0.0, 1.0, 0.0, 0.0]),
        (Sampling::new().top_k(3), [0.0, 4.0, 2.0, 3.0]),
        (Sampling::new().top_p(0.75), [0.0, 4.0, 2.0, 3.0]),
        (Sampling::new().top_k(3).top_p(0.75), [0.0, 4.0, 0.0, 3.0]),
        (Sampling::new().top_p(0.0), [0.0, 1.0, 0.0, 0.0]),
    ];
    for (sampling, weights) in cases {
        let expected = tensor(weights) / weights.iter().sum::<f64>();
        assert_near(&sampling.probabilities(&logits), &expected, 1e-12);
        let shares = sampling.sample(&logits.expand([4000, 4])).one_hot(4).to(DType::F64).mean_dim(0);
        assert_near(&shares, &expected, 0.03);
        assert_eq!(shares.eq(0), expected.eq(0));
    }
    assert_refused(|| Sampling::new().top_p(2.0), "Sampling: the `top_p` must be between 0 and 1, but is 2");
}

#[test]
fn adapters_alone_are_trained_and_can_be_saved_and_merged() {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("lora-{}", std::process::id()));
    let mut quantized = tiny();
    nn::quantize(&mut quantized, "", Quantization::Q8_0);
    for (base, tolerance) in [(tiny(), 1e-5), (quantized, 1e-3), (tiny().cast_floats(DType::BF16), 0.1)] {
        let (mut model, tokens) = (base.clone(), randint(0..20, [2, 6]));
        let paths = lora::add(&mut model, ["*q_proj", "*mlp"], LoraOptions::new().rank(2).alpha(4.0));
        assert_eq!((paths.len(), &*paths[0]), (8, "model.layers.0.self_attn.q_proj"));
        assert_eq!(logits(&model, &tokens), logits(&base, &tokens));

        let step = compile_mut(|(model, adam): &mut (Llama, optim::Adam), tokens: &Tensor| {
            let (loss, gradients) = value_and_grad(|model| model.loss(tokens), model);
            adam.step(model, &gradients);
            loss
        });
        let mut state = (model, optim::Adam::new(0.02));
        let losses: Vec<f64> = (0..15).map(|_| step.call(&mut state, &tokens).item()).collect();
        assert!(losses[14] < losses[0] / 2.0, "{losses:?}");
        let (mut model, adapted) = (state.0.clone(), logits(&state.0, &tokens));
        let own = model.named_tensors().into_iter().filter(|(path, _)| !path.contains("lora_"));
        assert!(own.zip(base.named_tensors()).all(|((_, now), (_, before))| now.shares_buffer(&before)));

        lora::save(&folder, &model).unwrap();
        let mut loaded = base.clone();
        lora::load(&folder, &mut loaded).unwrap();
        assert_eq!(logits(&loaded, &tokens), adapted);
        let (mut with_head, mut other_alpha) = (model.clone(), base.clone());
        with_head.unfreeze("model.norm");
        let refusal = lora::save(&folder, &with_head).unwrap_err().to_string();
        assert!(refusal.contains("`model.norm.weight` is trained but is no adapter"), "{refusal}");
        lora::add(&mut other_alpha, ["*q_proj", "*mlp"], LoraOptions::new().rank(2).alpha(1.0));
        save(folder.join("whole.safetensors"), &model).unwrap();
        load(folder.join("whole.safetensors"), &mut other_alpha).unwrap();
        assert_eq!(logits(&other_alpha, &tokens), adapted);
        lora::merge(&mut model);
        assert_eq!(model.named_tensors().len(), base.named_tensors().len());
        assert_near(&logits(&model, &tokens), &adapted, tolerance);
    }

    let mut other = nn::Linear::new(2, 2);
    let refusal = lora::load(&folder, &mut other).unwrap_err().to_string();
    assert!(refusal.contains("adapter for a `Linear` of the model") && other.named_tensors().len() == 2, "{refusal}");
    for (settings, refusal) in [
        (r#""use_dora": true"#, "`use_dora` is not supported"),
        (r#""r": 2.5"#, "its `r` is `2.5`, not an integer above 0"),
        (r#""r": 2, "lora_alpha": 4, "lora_dropout": null, "use_rslora": "true""#, "not true or false"),
    ] {
        std::fs::write(folder.join("adapter_config.json"), format!(r#"{{"peft_type": "LORA", {settings}}}"#)).unwrap();
        let error = lora::load(&folder, &mut tiny()).unwrap_err();
        assert!(error.to_string().contains(refusal), "{error}");
    }
    std::fs::remove_dir_all(&folder).unwrap();

    lora::add(&mut other, "", LoraOptions::new());
    assert!(catch(|| lora::add(&mut other, "", LoraOptions::new())).is_err());
    assert!(catch(|| lora::add(&mut tiny(), "model.norm", LoraOptions::new())).is_err());
}
