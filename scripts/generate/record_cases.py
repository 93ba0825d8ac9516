"""Records the cases in tests/conformance/cases from PyTorch, on seeded inputs. Run it from the project's root.
The cases of layers, optimizers and distributions come from record_nn_cases.py.

Each line of a file is one call: its `op` and `args`, then either `error` or its outputs `out`. For a call in f64, `grad`
holds random tangents and cotangents with the vjp, jvp and hvp along them.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

DTYPES = {
    "f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "u8": torch.uint8,
    "i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64, "bool": torch.bool,
}  # fmt: skip
NAMES = {dtype: name for name, dtype in DTYPES.items()}
RTOL = {torch.float64: 1e-9, torch.float32: 4e-6, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
# Arguments that may be a tensor or a number. A number there is recorded with its kind.
OPERANDS = {
    "input",
    "other",
    "min",
    "max",
    "src",
    "value_",
    "start_",
    "end_",
    "step_",
    "fill_value",
    "repeats_",
    "weight_",
}

Function = Callable[..., Any]
families: dict[str, list[str]] = defaultdict(list)


def encode(value: Any, operand: bool = False) -> Any:
    if isinstance(value, Tensor):
        return {
            "dtype": NAMES[value.dtype],
            "shape": list(value.shape),
            "data": encode(value.flatten().clone().tolist()),
        }
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    if operand and value is not None:
        return {"kind": type(value).__name__, "value": encode(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return NAMES[value] if isinstance(value, torch.dtype) else value


def as_tuple(result: Any) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(result)


def derivatives(function: Function, args: dict[str, Any], outputs: tuple[Tensor, ...]) -> dict[str, Any] | None:
    wrt = [name for name, value in args.items() if isinstance(value, Tensor) and value.dtype == torch.float64]
    of = [position for position, output in enumerate(outputs) if output.dtype == torch.float64]
    if not wrt or not of:
        return None

    def chosen(*values: Tensor) -> tuple[Tensor, ...]:
        results = as_tuple(function(*(args | dict(zip(wrt, values, strict=True))).values()))
        return tuple(results[position] for position in of)

    def weighted(*values: Tensor) -> Tensor:
        return torch.stack([(y * c).sum() for y, c in zip(chosen(*values), cotangents, strict=True)]).sum()

    point = tuple(args[name] for name in wrt)
    tangents = tuple(normal(*x.shape) for x in point)
    cotangents = tuple(normal(*outputs[position].shape) for position in of)
    functional: Any = torch.autograd.functional
    return {
        "wrt": [name.rstrip("_") for name in wrt], "of": of, "cotangents": encode(cotangents), "tangents": encode(tangents), "rtol": 1e-8, "atol": 1e-9,
        "vjp": encode(functional.vjp(chosen, point, cotangents)[1]),
        "jvp": encode(functional.jvp(chosen, point, tangents)[1]),
        "hvp": encode(functional.vhp(weighted, point, tangents)[1]),
    }  # fmt: skip


def record(family: str, op: str, function: Function, grad: bool = True, **args: Any) -> None:
    """`function` gets the arguments in order. A name with a final underscore marks an operand, and `map/key` an entry."""
    encoded: dict[str, Any] = {}
    for name, value in args.items():
        group, _, key = name.rstrip("_").rpartition("/")
        (encoded.setdefault(group, {}) if group else encoded)[key] = encode(value, name in OPERANDS)
    case: dict[str, Any] = {"id": f"{family}/{op}/{len(families[family])}", "op": op, "args": encoded}
    try:
        outputs = as_tuple(function(*args.values()))
    except (RuntimeError, IndexError, ValueError):
        case["error"] = True
    else:
        rtol = max((RTOL.get(output.dtype, 0.0) for output in outputs), default=0.0)
        case |= {"out": encode(outputs), "rtol": rtol, "atol": rtol / 10}
        if grad and (expected := derivatives(function, args, outputs)):
            case["grad"] = expected
    families[family].append(json.dumps(case, separators=(",", ":")))


def normal(*shape: int) -> Tensor:
    return (torch.randn(shape, dtype=torch.float64) * 1000).round() / 1000


def unit(*shape: int) -> Tensor:
    return torch.randint(50, 950, shape).double() / 1000


def pointwise() -> None:
    for dtype in (torch.float64, torch.float32, torch.bfloat16):
        for op in "abs neg sign floor ceil round trunc exp exp2 expm1 square sin cos atan sinh cosh tanh asinh".split():
            record("unary", op, getattr(torch, op), input=normal(2, 3).to(dtype))
        for (
            op
        ) in "log log2 log10 log1p sqrt rsqrt reciprocal tan asin acos atanh erf erfc erfinv sigmoid lgamma".split():
            record("unary", op, getattr(torch, op), input=unit(5).to(dtype))
        for op in ("acosh", "digamma"):
            record("unary", op, getattr(torch, op), input=(unit(5) + 2).to(dtype))
    special = torch.tensor([0.0, -2.0, math.inf, -math.inf, math.nan])
    for op in "isnan isinf isfinite logical_not sign log exp sqrt tanh".split():
        record("unary", op, getattr(torch, op), input=special)
    record("unary", "logit", torch.logit, input=unit(6), eps=0.2)
    record("unary", "nan_to_num", torch.nan_to_num, input=special, nan=1.0, posinf=None, neginf=-5.0)
    for op in "add sub mul pow remainder fmod xlogy maximum minimum atan2 hypot logaddexp eq ne lt le gt ge".split():
        record("binary", op, getattr(torch, op), input=unit(2, 1), other=unit(3) + 1)
    record("binary", "add", torch.add, input=unit(2), other=unit(3))
    for mode in (None, "floor", "trunc"):
        record(
            "binary",
            "div",
            lambda a, b, mode: torch.div(a, b, rounding_mode=mode),
            input=normal(4),
            other=0.3,
            rounding_mode=mode,
        )
    record(
        "binary", "where", lambda a, c, b: torch.where(c, a, b), input=normal(3), condition=normal(2, 3) > 0, other=2
    )
    record("binary", "clamp", torch.clamp, input=normal(6), min=-0.5, max=0.4)
    record("binary", "lerp", torch.lerp, input=normal(4), end=normal(4), weight_=unit(4))
    record("binary", "masked_fill", torch.masked_fill, input=normal(4), mask=normal(4) > 0, value_=3)
    for left in DTYPES.values():
        for right in DTYPES.values():
            record(
                "promotion",
                "add",
                torch.add,
                input=torch.tensor([0, 1, 100]).to(left),
                other=torch.tensor([1, 1, 90]).to(right),
            )
        for other in (3, 0.5, torch.tensor(2.0, dtype=torch.float64)):
            record("promotion", "mul", torch.mul, grad=False, input=torch.tensor([1, 90]).to(left), other=other)
        record("promotion", "to", Tensor.to, input=torch.tensor([0.0, 1.75, 100.0]), dtype=left)


def reductions_and_shapes() -> None:
    x = normal(2, 3, 4)
    for keepdim in (False, True):
        for op in "sum mean amax amin logsumexp any all".split():
            record("reduce", op, getattr(torch, op), input=x, dims=[0, -1], keepdim=keepdim)
        for op in "prod argmax argmin max min".split():
            record("reduce", op, getattr(torch, op), input=x, dim=1, keepdim=keepdim)
    for op in ("var", "std"):
        moment = getattr(torch, op)
        record(
            "reduce",
            op,
            lambda x, d, c, k, f=moment: f(x, d, correction=c, keepdim=k),
            input=x,
            dims=[1],
            correction=0.0,
            keepdim=False,
        )
    for order in (1.0, 2.0, 3.5, math.inf):
        record("reduce", "linalg.vector_norm", torch.linalg.vector_norm, input=x, ord=order, dims=[2], keepdim=True)
    for op in ("cumsum", "cumprod"):
        record("reduce", op, getattr(torch, op), input=x * (x > -1), dim=-1)
    shapes: dict[str, dict[str, Any]] = {
        "reshape": {"shape": [4, -1]}, "expand": {"shape": [2, 2, -1, 4]}, "flatten": {"start_dim": 1, "end_dim": 2},
        "unflatten": {"dim": 2, "sizes": [2, 2]}, "unsqueeze": {"dim": -2}, "unbind": {"dim": 1}, "permute": {"dims": [2, 0, 1]},
        "transpose": {"dim0": 0, "dim1": 2}, "flip": {"dims": [0, 2]}, "movedim": {"source": [0], "destination": [2]},
        "repeat": {"repeats": [2, 1, 2]}, "repeat_interleave": {"repeats_": 2, "dim": 1}, "select": {"dim": 1, "index": -1},
        "narrow": {"dim": 2, "start": 1, "length": 2}, "split": {"split_size": 3, "dim": 2}, "chunk": {"chunks": 2, "dim": 1},
        "roll": {"shifts": [1, -2], "dims": [1, 2]}, "diagonal": {"offset": 1, "dim1": 1, "dim2": 2}, "tril": {"diagonal": 0},
        "diag_embed": {"offset": -1, "dim1": 0, "dim2": 2}, "triu": {"diagonal": 1}, "unfold": {"dim": 2, "size": 2, "step": 1},
    }  # fmt: skip
    for op, args in shapes.items():
        record("shape", op, getattr(Tensor, op), input=x, **args)
    record("shape", "reshape", torch.reshape, input=x, shape=[5, -1])
    for op in ("cat", "stack"):
        record("shape", op, getattr(torch, op), tensors=[x, x.float()], dim=1)
    for mode in ("constant", "reflect", "replicate", "circular"):
        record("shape", "pad", F.pad, input=x, pad=[2, 1], mode=mode, value=0.0)
    index = torch.tensor([[2, 0], [1, 2]])
    record("index", "gather", torch.gather, input=x[0], dim=1, index=index)
    record("index", "gather", torch.gather, input=x[0], dim=1, index=index + 2)
    record("index", "index_select", torch.index_select, input=x, dim=1, index=index.flatten())
    record("index", "scatter", torch.scatter, input=x[0], dim=1, index=index, src=normal(2, 2))
    record("index", "scatter_add", torch.scatter_add, input=x[0], dim=0, index=index, src=normal(2, 2))
    record("index", "masked_select", torch.masked_select, input=x, mask=x[0] > 0)
    record("index", "nonzero", torch.nonzero, input=x > 1)
    record("index", "one_hot", F.one_hot, input=index, num_classes=4)
    record("index", "sort", torch.sort, input=x, dim=1, descending=True)
    record("index", "topk", torch.topk, input=x, k=2, dim=2, largest=False)
    for dtype in (torch.float32, torch.int16):
        record(
            "create",
            "arange",
            lambda a, b, c, d: torch.arange(a, b, c, dtype=d),
            start_=7,
            end_=-3,
            step_=-2,
            dtype=dtype,
        )
        record(
            "create",
            "linspace",
            lambda a, b, n, d: torch.linspace(a, b, n, dtype=d),
            start=-2.0,
            end=6.0,
            steps=5,
            dtype=dtype,
        )
        record("create", "eye", lambda n, m, d: torch.eye(n, m, dtype=d), n=2, m=3, dtype=dtype)


def linear_algebra() -> None:
    for left, right in (((3,), (3,)), ((2, 3), (3,)), ((2, 1, 2, 3), (3, 3, 2)), ((2, 3), (2, 3))):
        record("linalg", "matmul", torch.matmul, input=normal(*left), other=normal(*right))
    for equation in ("bij,bjk->bik", "...ii,...ij", "bij,bkj->"):
        record(
            "linalg",
            "einsum",
            lambda xs, e: torch.einsum(e, *xs),
            operands=[normal(2, 3, 3), normal(2, 3, 3)],
            equation=equation,
        )
    a = normal(2, 3, 3)
    definite = a @ a.mT + torch.eye(3)
    for op in ("det", "slogdet", "inv", "svdvals"):
        record("linalg", f"linalg.{op}", getattr(torch.linalg, op), input=definite + a / 4)
    record("linalg", "linalg.solve", torch.linalg.solve, input=definite, other=normal(2, 3, 2))
    record("linalg", "linalg.cholesky", lambda a, _: torch.linalg.cholesky((a + a.mT) / 2), input=definite, upper=False)
    record("linalg", "linalg.eigvalsh", lambda a: torch.linalg.eigvalsh((a + a.mT) / 2), input=definite)
    record("linalg", "corrcoef", torch.corrcoef, input=normal(3, 6))


def networks() -> None:
    x = normal(2, 4)
    for op in ("relu", "silu", "logsigmoid"):
        record("activation", op, getattr(F, op), input=x)
    for approximate in ("none", "tanh"):
        record("activation", "gelu", lambda x, a: F.gelu(x, approximate=a), input=x, approximate=approximate)
    for op in ("softmax", "log_softmax"):
        record("activation", op, getattr(F, op), input=x, dim=0)
    record("activation", "elu", F.elu, input=x, alpha=0.5)
    record("activation", "softplus", F.softplus, input=x, beta=2.0, threshold=1.0)
    record("activation", "linear", F.linear, input=x, weight=normal(3, 4), bias=normal(3))
    record("activation", "embedding", F.embedding, input=torch.tensor([[1, 1], [0, 1]]), weight=x, padding_idx=None)
    for dims in (1, 2, 3):
        image, ones, twos = normal(1, 2, *[4, 3, 3][:dims]), [1] * dims, [2] * dims
        common: dict[str, Any] = {
            "input": image,
            "weight": normal(2, 1, *twos),
            "bias": normal(2),
            "stride": twos,
            "padding": ones,
        }
        record("conv", f"conv{dims}d", getattr(F, f"conv{dims}d"), **common, dilation=ones, groups=2)
        transposed = f"conv_transpose{dims}d"
        record("conv", transposed, getattr(F, transposed), **common, output_padding=ones, groups=2, dilation=ones)
        window: dict[str, Any] = {"input": image, "kernel_size": twos, "stride": twos, "padding": ones}
        maxima = getattr(F, f"max_pool{dims}d_with_indices")
        record("pool", f"max_pool{dims}d", maxima, **window, dilation=ones, ceil_mode=False)
        record(
            "pool",
            f"avg_pool{dims}d",
            getattr(F, f"avg_pool{dims}d"),
            **window,
            ceil_mode=True,
            count_include_pad=False,
        )
    image = normal(2, 2, 3, 4)
    record("pool", "adaptive_avg_pool2d", F.adaptive_avg_pool2d, input=image, output_size=[2, 3])
    record(
        "pool",
        "interpolate",
        F.interpolate,
        input=image,
        size=[4, 3],
        scale_factor=None,
        mode="bilinear",
        align_corners=False,
    )
    record(
        "norm",
        "layer_norm",
        F.layer_norm,
        input=image,
        normalized_shape=[4],
        weight=normal(4),
        bias=normal(4),
        eps=1e-3,
    )
    record("norm", "rms_norm", F.rms_norm, input=image, normalized_shape=[3, 4], weight=None, eps=1e-3)
    record("norm", "group_norm", F.group_norm, input=image, num_groups=2, weight=normal(2), bias=normal(2), eps=1e-3)
    record("norm", "batch_norm", F.batch_norm, input=image, running_mean=None, running_var=None, weight=normal(2),
           bias=normal(2), training=True, momentum=0.1, eps=1e-3)  # fmt: skip

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float, _: bool) -> Tensor:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale)

    for mask in (None, normal(3, 3), normal(3, 3) > -0.5):
        record("attention", "scaled_dot_product_attention", attend, query=image, key=normal(2, 2, 3, 4), value=normal(2, 2, 3, 2),
               attn_mask=mask, is_causal=mask is None, scale=0.7, enable_gqa=False)  # fmt: skip

    def loss(op: str, **args: Any) -> None:
        record("loss", op, lambda *values: getattr(F, op)(**dict(zip(args, values, strict=True))), **args)

    for reduction in ("none", "mean", "sum"):
        for op in ("mse_loss", "l1_loss", "huber_loss", "binary_cross_entropy_with_logits", "kl_div", "cross_entropy"):
            loss(op, input=x, target=unit(2, 4), reduction=reduction)
        loss(
            "cross_entropy",
            input=normal(3, 4),
            target=torch.tensor([3, 1, 0]),
            ignore_index=1,
            reduction=reduction,
            label_smoothing=0.1,
        )
    loss("nll_loss", input=x, target=torch.tensor([3, 4]), reduction="mean")


def record_all(*parts: Callable[[], None]) -> None:
    torch.manual_seed(0)
    for part in parts:
        part()
    folder = Path("tests/conformance/cases")
    folder.mkdir(exist_ok=True)
    for family, lines in families.items():
        (folder / f"{family}.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    record_all(pointwise, reductions_and_shapes, linear_algebra, networks)
