"""A LoRA step with `transformers` and `peft`, on SmolLM2-135M's shapes. Usage: run_lora.py [lora/f32] [lora/bf16]"""

import json
import statistics
import sys
import time

import peft
import torch
import transformers

CONFIG = transformers.LlamaConfig(
    vocab_size=49_152,
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    tie_word_embeddings=True,
    use_cache=False,
)


def median_step(dtype):
    model = transformers.LlamaForCausalLM(CONFIG).to(dtype)
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"]))
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-3, fused=True)
    tokens, samples = torch.randint(CONFIG.vocab_size, (4, 129)), []
    # The first step warms up. Without instructions for bf16 a step is very slow, so there are few.
    while len(samples) < 2 or (len(samples) < 6 and sum(samples) < 20):
        start = time.perf_counter()
        logits = model(tokens[:, :-1]).logits.float()
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:])


for name in sys.argv[1:] or ["lora/f32", "lora/bf16"]:
    seconds = median_step({"lora/f32": torch.float32, "lora/bf16": torch.bfloat16}[name])
    print(json.dumps({"peer": "pytorch", "name": name, "seconds": seconds}), flush=True)
