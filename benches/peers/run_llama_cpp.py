"""Times llama.cpp on SmolLM2-135M-Instruct, and leaves its GGUF files in the cache folder. Usage: run_llama_cpp.py [NAME...]

Names are like `decode/q8_0` (seconds a token, 64 tokens after 512) and `prefill/bf16` (seconds for 512 tokens).
pip compiles llama-cpp-python for this processor, which takes some minutes. conda-forge's build has no AVX kernels.
"""

import ctypes
import json
import os
import statistics
import sys
import time
from pathlib import Path

import gguf
import llama_cpp
from huggingface_hub import hf_hub_download

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "furnace-peers"
# The numbers of llama.cpp's file types.
FORMATS = {"f32": 0, "f16": 1, "bf16": 32, "q8_0": 7, "q4_0": 2, "q4_K_M": 15}
TIMED = ["f32", "bf16", "q8_0", "q4_0"]
THREADS = len(os.sched_getaffinity(0))
PROMPT, ANSWER = 512, 64


def download(name):
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))


def write_tokenizer(out, config):
    tokenizer = json.loads(download("tokenizer.json").read_text())
    ids, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in range(len(ids))]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(sorted(ids, key=ids.get))
    out.add_token_types(kinds)
    out.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_chat_template(json.loads(download("tokenizer_config.json").read_text())["chat_template"])


def write_f32(path):
    from safetensors.torch import load_file

    config, out = json.loads(download("config.json").read_text()), gguf.GGUFWriter(path, "llama")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    write_tokenizer(out, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    pairs = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, weight in load_file(download("model.safetensors")).items():
        # GGUF rotates neighbours, where transformers pairs the two halves of a head.
        if "q_proj" in name or "k_proj" in name:
            weight = weight.unflatten(0, (-1, 2, pairs)).transpose(1, 2).flatten(0, 2)
        out.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.float().numpy())
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def model_file(kind):
    path = CACHE / f"smollm2-{kind}.gguf"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if kind == "f32":
            write_f32(partial)
        else:
            options = llama_cpp.llama_model_quantize_default_params()
            options.ftype = FORMATS[kind]
            if llama_cpp.llama_model_quantize(bytes(model_file("f32")), bytes(partial), ctypes.byref(options)):
                sys.exit(f"could not quantise to {kind}")
        partial.rename(path)
    return path


def open_model(kind, **options):
    threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
    return llama_cpp.Llama(str(model_file(kind)), n_ctx=1024, n_batch=PROMPT, verbose=False, **threads, **options)


def times(kind, flash):
    """Seconds for the prompt, and for each token after it: medians of three."""
    llama, tokens = open_model(kind, flash_attn=flash), [100 + 37 * i for i in range(PROMPT + ANSWER)]
    prefill, decode = [], []
    for _ in range(3):
        llama.reset()
        start = time.perf_counter()
        llama.eval(tokens[:PROMPT])
        middle = time.perf_counter()
        for token in tokens[PROMPT:]:
            llama.eval([token])
        prefill.append(middle - start)
        decode.append((time.perf_counter() - middle) / ANSWER)
    return {"prefill": statistics.median(prefill), "decode": statistics.median(decode)}


if __name__ == "__main__":
    names = sys.argv[1:] or [f"{stage}/{kind}" for stage in ("decode", "prefill") for kind in TIMED]
    for kind in dict.fromkeys(name.split("/")[1] for name in names):
        # The better of its two attention kernels counts.
        runs = [times(kind, flash) for flash in (False, True)]
        for stage in ("decode", "prefill"):
            if (name := f"{stage}/{kind}") in names:
                row = {"peer": "llama.cpp", "name": name, "seconds": min(run[stage] for run in runs)}
                print(json.dumps(row), flush=True)
