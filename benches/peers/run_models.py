"""The pretrained examples' architectures in PyTorch, with random weights. Usage: run_models.py [NAME...]"""

import sys

import timm
import torch
import transformers
from timing import report


def gpt2(_):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).eval()
    prompt = torch.randint(50_257, (1, 16))

    def decode():
        tokens, cache = prompt, None
        for _ in range(32):
            output = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = output.logits.argmax(-1), output.past_key_values

    return decode


def minilm(batch):
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12, "num_hidden_layers": 6}
    model = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False).eval()
    tokens = torch.randint(30_522, (batch, 32))
    return lambda: torch.nn.functional.normalize(model(tokens, tokens >= 0).last_hidden_state.mean(1))


def resnet(batch):
    model = timm.create_model("resnet18").eval().to(memory_format=torch.channels_last)
    images = torch.randn(batch, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    return lambda: model(images)


for name in sys.argv[1:] or ["gpt2", "minilm/1", "minilm/16", "resnet/1", "resnet/16"]:
    family, _, batch = name.partition("/")
    call = {"gpt2": gpt2, "minilm": minilm, "resnet": resnet}[family](int(batch or 1))
    with torch.inference_mode():
        report("pytorch", name, call)
