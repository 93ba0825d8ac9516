"""Compares the examples `chat` and `lora` with their peers, on SmolLM2-135M-Instruct.

transformers   in f32, the logits for a question and the greedy answer
peft           the logits with an adapter that `lora` has trained, and with one that `peft` has saved
llama.cpp      each GGUF file's perplexity on the Apache licence

Each needs the package of that name; the last needs gguf and llama-cpp-python.
"""

import argparse
import importlib
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[2]
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = ROOT / "LICENSE-APACHE"
SYSTEM, QUESTION, TOKENS = "You are a helpful assistant.", "Why is the sky blue?", 64
PIECE = 512


class Examples:
    def __init__(self, programs: Path, model: str, scratch: Path) -> None:
        self.programs, self.model, self.scratch = programs, model, scratch

    def run(self, example: str, *arguments: object) -> str:
        command = [str(part) for part in (self.programs / example, "--model", self.model, *arguments)]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    def expect_answer(self, what: str, model: Any, *arguments: object) -> None:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(NAME)
        file = self.scratch / "logits.safetensors"
        turns = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=True, return_tensors="pt")
        theirs = model.generate(
            **prompt, do_sample=False, max_new_tokens=TOKENS, output_logits=True, return_dict_in_generate=True
        )
        options = ["--format", "f32", "--system", SYSTEM, "--temperature", 0, "--tokens", TOKENS, "--logits", file]
        answer = self.run("chat", QUESTION, *options, *arguments)
        ours, expected = load_file(file)[""], torch.cat(theirs.logits)
        tokens = theirs.sequences[0, prompt["input_ids"].size(1) :]
        expect(torch.equal(ours.argmax(1), tokens), f"{what}: the same {len(tokens)} greedy tokens")
        expect(answer == tokenizer.decode(tokens, skip_special_tokens=True) + "\n", f"{what}: the same text")
        error = ((ours - expected).abs().max() / expected.abs().max()).item()
        expect(error < 1e-4, f"{what}: logits within {error:.1e} of their scale")


def expect(holds: bool, what: str) -> None:
    print("ok     " if holds else "FAILED ", what, flush=True)
    if not holds:
        sys.exit(1)


def original() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


def with_transformers(examples: Examples) -> None:
    examples.expect_answer("transformers", original())


def with_peft(examples: Examples) -> None:
    import peft

    ours, theirs = examples.scratch / "ours", examples.scratch / "theirs"
    options = ["--format", "f32", "--steps", 20, "--batch", 2, "--length", 64, "--lr", 0.003, "--out", ours]
    printed = examples.run("lora", ROOT / "LICENSE-MIT", *options)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    expect(losses[-1] < losses[0] / 2, f"lora: the loss falls from {losses[0]} to {losses[-1]}")
    examples.expect_answer("our adapter", peft.PeftModel.from_pretrained(original(), ours), "--adapter", ours)

    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=1, target_modules=["k_proj", "down_proj"], init_lora_weights=False)
    model = peft.get_peft_model(original(), config).eval()
    model.save_pretrained(str(theirs))
    examples.expect_answer("peft's adapter", model, "--adapter", theirs)


def with_llama_cpp(examples: Examples) -> None:
    sys.path.append(str(ROOT / "benches/peers"))
    peer = importlib.import_module("run_llama_cpp")
    for kind in peer.FORMATS:
        llama = peer.open_model(kind, logits_all=True)
        tokens, losses = llama.tokenize(TEXT.read_bytes(), add_bos=False), []
        for piece in torch.split(torch.tensor(tokens), PIECE):
            llama.reset()
            llama.eval(piece.tolist())
            logits = torch.from_numpy(llama.scores[: len(piece) - 1])
            losses.append(torch.nn.functional.cross_entropy(logits, piece[1:], reduction="none"))
        theirs, count = math.exp(torch.cat(losses).mean().item()), len(tokens) - len(losses)
        _, ours, _, our_count, _ = examples.run("chat", "--model", peer.model_file(kind), "--perplexity", TEXT).split()
        agrees = int(our_count) == count and abs(float(ours) / theirs - 1) < 0.01
        expect(agrees, f"{kind}: perplexity {ours} over {our_count} tokens; llama.cpp has {theirs:.4f} over {count}")


if __name__ == "__main__":
    checks = {"transformers": with_transformers, "peft": with_peft, "llama.cpp": with_llama_cpp}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", type=Path, help="the folder of the built examples")
    parser.add_argument("peers", nargs="+", choices=checks)
    parser.add_argument("--model", default=NAME, help="a folder that has the model, for the examples")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.peers:
            checks[name](Examples(options.programs, options.model, Path(scratch)))
