//! A small GPT-2, trained in `bf16`.

use furnace::prelude::*;

use crate::support::{assert_matches, gpu, on_the_fast_paths, stand_in};

const WIDTH: usize = 32;
const HEADS: usize = 2;
const LENGTH: usize = 24;
const WORDS: usize = 40;

#[derive(Clone, Tree)]
struct Gpt {
    words: Tensor,
    positions: Tensor,
    norms: [nn::LayerNorm; 3],
    qkv: nn::Linear,
    out: nn::Linear,
    up: nn::Linear,
    down: nn::Linear,
}

impl Gpt {
    fn new() -> Gpt {
        Gpt {
            words: randn([WORDS, WIDTH]) * 0.1,
            positions: randn([LENGTH, WIDTH]) * 0.1,
            norms: [(); 3].map(|()| nn::LayerNorm::new(WIDTH)),
            qkv: nn::Linear::new(WIDTH, 3 * WIDTH),
            out: nn::Linear::new(WIDTH, WIDTH),
            up: nn::Linear::new(WIDTH, 4 * WIDTH),
            down: nn::Linear::new(4 * WIDTH, WIDTH),
        }
    }

    fn logits(&self, tokens: &Tensor) -> Tensor {
        let batch = tokens.size(0);
        let mut x = tokens.embedding(&self.words) + &self.positions;
        let qkv = self.qkv.forward(&self.norms[0].forward(&x)).split(WIDTH, 2);
        let [q, k, v] = [0, 1, 2].map(|part| qkv[part].reshape([batch, LENGTH, HEADS, WIDTH / HEADS]).transpose(1, 2));
        let mixed = q.scaled_dot_product_attention_with(&k, &v, AttentionOptions::new().is_causal(true));
        x += self.out.forward(&mixed.transpose(1, 2).reshape([batch, LENGTH, WIDTH]));
        x = &x + self.down.forward(&self.up.forward(&self.norms[1].forward(&x)).gelu_tanh());
        self.norms[2].forward(&x).linear(&self.words, None)
    }
}

fn train((model, optimizer): &mut (Gpt, optim::AdamW), (tokens, labels): &(Tensor, Tensor)) -> Tensor {
    let loss = |model: &Gpt| autocast(DType::BF16, || model.logits(tokens).flatten(0, 1).cross_entropy(labels));
    let (loss, gradients) = value_and_grad(loss, model);
    optimizer.step(model, &gradients);
    loss
}

#[test]
fn a_compiled_step_is_one_graph_launch_and_follows_the_cpu() {
    on_the_fast_paths(|| {
        manual_seed(0);
        let state = (Gpt::new(), optim::AdamW::new(0.01));
        let (mut on_cpu, mut on_gpu) = (state.to(cpu()), state.to(gpu()));
        let data = (cpu().randint(0..WORDS as i64, [2, LENGTH]), cpu().randint(0..WORDS as i64, [2 * LENGTH]));
        let (uploaded, step, stand_in) = (data.to(gpu()), compile_mut(train), stand_in());
        let calls = || {
            ["cuGraphLaunch", "cuLaunchKernel", "cublasGemmStridedBatchedEx", "cublasLtMatmul", "cuStreamSynchronize"]
                .map(|name| stand_in.as_ref().map_or(0, |driver| driver.calls(name)))
        };
        let (mut losses, mut expected) = (Vec::new(), Vec::new());
        for number in 0..7 {
            expected.push(train(&mut on_cpu, &data));
            let mut before = calls();
            losses.push(step.call(&mut on_gpu, &uploaded));
            if stand_in.is_some() && number >= 5 {
                // The tokens and the labels are checked first.
                [(0, 1), (1, 3), (4, 1)].into_iter().for_each(|(call, more)| before[call] += more);
                assert_eq!(calls(), before);
            }
        }
        assert!(expected[6].item() < 0.8 * expected[0].item());
        assert_matches("losses", &losses, &expected, 2e-2);
    });
}
