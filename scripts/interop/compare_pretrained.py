"""Compares the three pretrained examples with PyTorch: outputs, gradients, and what each example prints.

Furnace runs in f32 and PyTorch in f64, because PyTorch's own f32 gradients of GPT-2 are off by more than the tolerance.

Needs torch, safetensors, transformers, timm, and scikit-learn for its sample photograph.
"""

import argparse
import os
import re
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "tests/files/samples"
RECORDED = SAMPLES / "resnet-reference.safetensors"
GPT2, BERT, RESNET = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
TEXTS = [
    "The old lighthouse keeper climbed the stairs every night, even after the ships had stopped coming.",
    "Zoë says that a café by the harbour serves fish soup to sailors until dawn.",
]

MOST_OUTPUTS = 2003

Tensors = dict[str, torch.Tensor]


def reference(model: Any, outputs: torch.Tensor, loss: torch.Tensor, most: int | None = None) -> Tensors:
    """The outputs and the gradients, in the form that tests/pretrained.rs reads. `most` thins each of them."""
    torch.autograd.backward(loss)
    results = {name.removeprefix("transformer."): p.grad for name, p in model.named_parameters() if p.grad is not None}
    results["outputs"] = outputs.detach()
    tensors = {}
    for name, result in results.items():
        count = result.numel() if most is None else min(MOST_OUTPUTS if name == "outputs" else most, result.numel())
        tensors[f"values.{name}"] = result.flatten()[:: result.numel() // count][:count].float().contiguous()
        # Softmax ignores a key's bias, so its gradient is only rounding error and has no scale of its own.
        tensors[f"scale.{name}"] = results[name.replace("key.bias", "query.bias")].abs().max()
    return tensors


def smooth_images(size: int, seed: int) -> torch.Tensor:
    coarse = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.interpolate(coarse, size, mode="bicubic")


def distance_from_kinks(model: Any, images: torch.Tensor) -> float:
    """How near any ReLU's input is to 0, or any pooled maximum to a tie. Rounding across either changes the gradient."""
    distances = []

    def before_pooling(_: object, inputs: tuple[torch.Tensor]) -> None:
        windows = torch.nn.functional.unfold(inputs[0].flatten(0, 1).unsqueeze(1), 3, padding=1, stride=2)
        first, second = windows.topk(2, dim=1).values.unbind(1)
        # Exact ties come from dead channels and zeros, and no rounding breaks them.
        distances.append((first - second)[first > second].min())

    relus = [module for module in model.modules() if isinstance(module, torch.nn.ReLU)]
    hooks = [relu.register_forward_pre_hook(lambda _, x: distances.append(x[0].abs().min())) for relu in relus]
    hooks.append(model.maxpool.register_forward_pre_hook(before_pooling))
    with torch.no_grad():
        model(images.double())
    for hook in hooks:
        hook.remove()
    return float(torch.stack(distances).min())


def resnet_reference(model: Any, images: torch.Tensor, most: int | None = None) -> Tensors:
    model.zero_grad()
    outputs, labels = model(images.double()), torch.tensor([207, 985])
    loss = torch.nn.functional.cross_entropy(outputs, labels)
    return {"images": images, "labels": labels} | reference(model, outputs, loss, most)


class Comparison:
    def __init__(self, folder: Path, cargo_options: list[str]) -> None:
        self.folder = folder
        self.options = ["--quiet", "--features", "pretrained", *cargo_options]

    def test(self, name: str, tensors: Tensors) -> None:
        save_file(tensors, self.folder / f"{name}-reference.safetensors")
        command = ["cargo", "test", *self.options, "--test", "pretrained", "--", "--nocapture"]
        environment = os.environ | {"FURNACE_REFERENCES": str(self.folder)}
        subprocess.run([*command, "--exact", name], check=True, cwd=ROOT, env=environment)

    def example(self, name: str, *arguments: str) -> str:
        command = ["cargo", "run", *self.options, "--example", name, "--", *arguments]
        printed = subprocess.run(command, check=True, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8").stdout
        print(printed, flush=True)
        return printed


def expect(agrees: bool, theirs: object) -> None:
    if not agrees:
        raise SystemExit(f"PyTorch gives {theirs}")


def language_reference(model: Any, tokens: torch.Tensor, most: int | None) -> Tensors:
    logits = model(tokens).logits
    loss = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())
    return {"tokens": tokens} | reference(model, logits, loss, most)


def gpt2_reference(most: int | None = None) -> Tensors:
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float64)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(GPT2)
    tokens = tokenizer(TEXTS, truncation=True, max_length=16, return_tensors="pt").input_ids
    return language_reference(model, tokens, most)


def record_odd_gpt2() -> None:
    """A tiny random model, with every flag that changes the mathematics turned the other way."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 11, "n_positions": 8, "n_embd": 8, "n_inner": 12, "n_layer": 3, "n_head": 2}
    flags = {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False}
    settings: dict[str, Any] = sizes | flags | {"initializer_range": 0.4, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(**settings)
    models: Any = transformers.AutoModelForCausalLM
    model = models.from_config(config, attn_implementation="eager")
    model.save_pretrained(SAMPLES / "odd-gpt2")
    (SAMPLES / "odd-gpt2/generation_config.json").unlink()
    tensors = language_reference(model.eval().double(), torch.randint(11, [2, 8]), 13)
    save_file(tensors, SAMPLES / "odd-gpt2-reference.safetensors")


def compare_gpt2(comparison: Comparison) -> None:
    comparison.test("gpt2", gpt2_reference())
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float64)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(GPT2)
    prompt = "Zoë says that the weather today is"
    generated = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=20, do_sample=False)
    text = tokenizer.decode(generated[0], skip_special_tokens=True, clean_up_tokenization_spaces=False)
    expect(comparison.example("gpt2", prompt, "--tokens", "20", "--temperature", "0").startswith(text + "\n"), text)


def bert_reference(most: int | None = None) -> Tensors:
    model: Any = transformers.AutoModel.from_pretrained(BERT, dtype=torch.float64)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(BERT)
    batch = tokenizer([TEXTS[0], TEXTS[1][:44]], padding=True, return_tensors="pt")
    mask = batch.attention_mask.unsqueeze(-1)
    vectors = torch.nn.functional.normalize((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))
    similarity = vectors[0] @ vectors[1]
    inputs = {"tokens": batch.input_ids, "real": batch.attention_mask.bool()}
    return inputs | reference(model, vectors, similarity, most)


def compare_bert(comparison: Comparison) -> None:
    tensors = bert_reference()
    comparison.test("bert", tensors)
    first, second = tensors["values.outputs"].double().chunk(2)
    similarity = first @ second
    printed = comparison.example("embed", TEXTS[0], TEXTS[1][:44])
    expect(abs(float(printed.split()[-1]) - similarity.item()) < 1e-5, similarity)


def compare_resnet(comparison: Comparison) -> None:
    model = timm.create_model(f"hf_hub:{RESNET}", pretrained=True).eval().double()
    comparison.test("resnet", resnet_reference(model, load_file(RECORDED)["images"]))
    # At full size some of the millions of ReLUs always lie within f32's rounding of 0, so Furnace runs in f64 too.
    comparison.test("resnet", resnet_reference(model, smooth_images(224, 0).double()))
    data: Any = timm.data
    transform = data.create_transform(**data.resolve_model_data_config(model))
    photograph = str(files("sklearn.datasets.images") / "flower.jpg")
    theirs = model(transform(Image.open(photograph)).unsqueeze(0).double())[0].softmax(0).topk(5)
    ours = re.findall(r"([\d.]+)  class (\d+)", comparison.example("resnet", photograph))
    expect([int(number) for _, number in ours] == theirs.indices.tolist(), theirs)
    # A few pixels of the resized image round the other way.
    expect(all(abs(float(p) - q) < 1e-3 for (p, _), q in zip(ours, theirs.values.tolist(), strict=True)), theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --release, go to cargo.")
    parser.add_argument("--record", action="store_true", help="only write the recorded values again")
    arguments, cargo_options = parser.parse_known_args()
    if arguments.record:
        model = timm.create_model(f"hf_hub:{RESNET}", pretrained=True).eval().double()
        images = max((smooth_images(40, seed) for seed in range(100)), key=lambda x: distance_from_kinks(model, x))
        print(f"the batch is {distance_from_kinks(model, images):.1e} from the nearest kink")
        save_file(resnet_reference(model, images, 61), RECORDED)
        save_file(gpt2_reference(61), SAMPLES / "gpt2-reference.safetensors")
        save_file(bert_reference(61), SAMPLES / "bert-reference.safetensors")
        record_odd_gpt2()
        return
    with tempfile.TemporaryDirectory() as folder:
        for compare in [compare_gpt2, compare_bert, compare_resnet]:
            compare(Comparison(Path(folder), cargo_options))
    print("all three models agree with PyTorch")


if __name__ == "__main__":
    main()
