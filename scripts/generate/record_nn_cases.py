"""Records the cases of layers, optimizers, schedules and distributions, in the way that record_cases.py describes."""

from typing import Any

import torch
from record_cases import normal, record, record_all, unit
from torch import Tensor, nn


def layer(kind: str, settings: dict[str, Any], extra: dict[str, Any] | None = None, /, **inputs: Any) -> None:
    """`extra` are settings that the case does not list."""
    module = getattr(nn, kind)(**settings, **extra or {})
    state = {key: normal(*value.shape) / 2 for key, value in module.state_dict().items()}

    def call(*values: Any) -> list[Tensor]:
        weights = dict(zip(state, values[len(settings) :], strict=False))
        given = dict(zip(inputs, values[-len(inputs) :], strict=True))
        if "c0" in given:
            given["h0"] = given["h0"], given.pop("c0")
        if "h0" in given:
            given["hx"] = given.pop("h0")
        given.pop("training", None)
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            outputs = torch.func.functional_call(module, weights, (), given)
        return list(torch.utils._pytree.tree_leaves(outputs))

    record("layers", f"nn.{kind}", call, True, **settings, **{f"state/{key}": x for key, x in state.items()}, **inputs)


def layers() -> None:
    layer("Linear", {"in_features": 3, "out_features": 2, "bias": True}, input=normal(2, 3))
    layer("Embedding", {"num_embeddings": 3, "embedding_dim": 2, "padding_idx": 1}, input=torch.tensor([[2, 1, 2]]))
    layer(
        "LayerNorm",
        {"normalized_shape": [3], "eps": 1e-3, "elementwise_affine": True, "bias": False},
        input=normal(2, 3),
    )
    batch_norm = {"num_features": 2, "eps": 1e-3, "momentum": 0.2, "affine": True, "track_running_stats": False}
    layer("BatchNorm1d", batch_norm, training=True, input=normal(3, 2, 2))
    for dims, mode in ((1, "circular"), (2, "reflect"), (3, "zeros")):
        conv: dict[str, Any] = {"in_channels": 2, "out_channels": 2, "groups": 2, "bias": True}
        conv |= {"kernel_size": [2] * dims, "stride": [2] * dims, "padding": [1] * dims, "dilation": [1] * dims}
        layer(f"Conv{dims}d", conv | {"padding_mode": mode}, input=normal(2, *[3] * dims))
        if dims == 2:
            layer("ConvTranspose2d", conv | {"output_padding": [1, 0]}, input=normal(1, 2, 2, 3))
    for kind, own in (("RNN", {"nonlinearity": "tanh"}), ("LSTM", {}), ("GRU", {})):
        cell: dict[str, Any] = {"input_size": 1, "hidden_size": 2, "bias": True} | own
        states = ("h0", "c0") if kind == "LSTM" else ("h0",)
        layer(f"{kind}Cell", cell, input=normal(3, 1), **{name: normal(3, 2) for name in states})
        network = cell | {"num_layers": 2, "batch_first": kind != "GRU", "bidirectional": kind != "LSTM"}
        first: dict[str, Any] = {name: normal(2 if kind == "LSTM" else 4, 3, 2) for name in states}
        layer(kind, network, input=normal(3, 3, 1), **first)
    padding = torch.tensor([[False, False, True], [False, False, False]])
    for switch in (False, True):
        size = 3 if switch else 4
        attention = {"embed_dim": 4, "num_heads": 2, "bias": True, "kdim": size, "vdim": size, "batch_first": True}
        layer("MultiheadAttention", attention, query=normal(2, 2, 4), key=normal(2, 3, size), value=normal(2, 3, size),
              attn_mask=normal(4, 2, 3), key_padding_mask=normal(2, 3), average_attn_weights=switch)  # fmt: skip
        encoder = {"d_model": 4, "nhead": 2, "dim_feedforward": 3, "activation": "gelu", "layer_norm_eps": 1e-3, "batch_first": False,
                       "norm_first": switch, "bias": switch}  # fmt: skip
        layer("TransformerEncoderLayer", encoder, {"dropout": 0.0}, src=normal(3, 2, 4),
              src_mask=torch.ones(3, 3).triu(1).bool(), src_key_padding_mask=padding)  # fmt: skip


def trajectory(optimizer: Any, shape: tuple[int, ...] = (4, 19), **settings: Any) -> None:
    """`shape` is the number of steps, and then the weight's shape."""

    def steps(params: list[Tensor], grads: list[Tensor], *_: Any) -> Tensor:
        weight, path = params[0].clone(), []
        stepper = optimizer([weight], **settings)
        for weight.grad in grads[0]:
            stepper.step()
            path.append(weight.clone())
        return torch.stack(path)

    record(
        "optim", f"optim.{optimizer.__name__}", steps, params=[normal(*shape[1:])], grads=[normal(*shape)], **settings
    )


def optimizers() -> None:
    for switch in (False, True):
        trajectory(
            torch.optim.SGD, lr=0.1, momentum=0.9, dampening=0.0 if switch else 0.2, weight_decay=0.1, nesterov=switch
        )
        for adam in (torch.optim.Adam, torch.optim.AdamW):
            trajectory(adam, lr=0.1, betas=[0.8, 0.9], eps=1e-6, weight_decay=0.1, amsgrad=switch)
        trajectory(
            torch.optim.RMSprop, lr=0.1, alpha=0.9, eps=1e-6, weight_decay=0.1, momentum=0.5 * switch, centered=switch
        )
    trajectory(torch.optim.Adagrad, lr=0.1, lr_decay=0.2, weight_decay=0.1, initial_accumulator_value=0.3, eps=1e-6)

    def clip(grads: list[Tensor], max_norm: float, norm_type: float) -> list[Tensor]:
        weights = [torch.zeros_like(gradient) for gradient in grads]
        copies = [gradient.clone() for gradient in grads]
        for weight, copy in zip(weights, copies, strict=True):
            weight.grad = copy
        return [nn.utils.clip_grad_norm_(weights, max_norm, norm_type), *copies]

    for max_norm, norm_type in ((0.5, 2.0), (50.0, 1.0), (0.1, float("inf"))):
        record("optim", "clip_grad_norm", clip, grads=[normal(3), normal(2, 2)], max_norm=max_norm, norm_type=norm_type)


def schedules() -> None:
    def run(kind: str, **settings: Any) -> None:
        def rates(lr: float, steps: int, *_: Any) -> Tensor:
            optimizer, seen = torch.optim.SGD([torch.zeros(1)], lr), []
            scheduler = getattr(torch.optim.lr_scheduler, kind)(optimizer, **settings)
            for _step in range(steps):
                seen.append(optimizer.param_groups[0]["lr"])
                optimizer.step()
                scheduler.step()
            return torch.tensor(seen, dtype=torch.float64)

        record("schedule", f"lr_scheduler.{kind}", rates, lr=0.3, steps=12, **settings)

    run("StepLR", step_size=5, gamma=0.4)
    run("ExponentialLR", gamma=0.9)
    run("CosineAnnealingLR", T_max=7, eta_min=0.01)
    run("LinearLR", start_factor=0.2, end_factor=0.9, total_iters=6)
    for strategy, three_phase in (("cos", False), ("linear", True)):
        run("OneCycleLR", max_lr=2.0, total_steps=12, pct_start=0.3, anneal_strategy=strategy, div_factor=10.0,
            final_div_factor=100.0, three_phase=three_phase)  # fmt: skip
    run("MultiStepLR", milestones=[2, 5, 5], gamma=0.4)
    run("ConstantLR", factor=0.3, total_iters=4)
    run("PolynomialLR", total_iters=9, power=1.5)
    run("CosineAnnealingWarmRestarts", T_0=2, T_mult=2, eta_min=0.01)


def parameters(kind: str) -> dict[str, Tensor]:
    names = {
        "Exponential": "rate", "Poisson": "rate", "Gamma": "concentration rate", "Beta": "concentration1 concentration0",
        "Dirichlet": "concentration", "Bernoulli": "probs", "Categorical": "logits",
    }  # fmt: skip
    if kind == "Uniform":
        return {"low": -unit(2), "high": unit(2) + 1}
    if kind == "MultivariateNormal":
        return {"loc": normal(2), "scale_tril": unit(2, 2)}
    shift = 0 if kind == "Bernoulli" else 0.5
    return {name: unit(2) + shift for name in names.get(kind, "loc scale").split()}


def build(kind: str, names: Any, values: Any) -> Any:
    given = {name: x.tril() if name == "scale_tril" else x for name, x in zip(names, values, strict=False)}
    return getattr(torch.distributions, kind)(**given)


def method(kind: str, name: str) -> None:
    args = parameters(kind)
    if name in ("log_prob", "cdf"):
        value = build(kind, args, args.values()).sample([3])
        # PyTorch has no derivative of the gamma cdf by the concentration, and a count has none by itself.
        grad = (kind, name) not in (("Gamma", "cdf"), ("Poisson", "log_prob"), ("Bernoulli", "log_prob"))
        record(
            "distributions",
            f"{kind}.{name}",
            lambda *x: getattr(build(kind, args, x), name)(x[-1]),
            grad,
            **args,
            value=value,
        )
    else:

        def figure(*values: Tensor) -> Any:
            found = getattr(build(kind, args, values), name)
            return found() if callable(found) else found

        record("distributions", f"{kind}.{name}", figure, True, **args)


def divergence(p: str, q: str) -> None:
    first, second = parameters(p), parameters(q)
    args = {f"{side}_args/{name}": x for side, own in (("p", first), ("q", second)) for name, x in own.items()}

    def call(_p: str, _q: str, *values: Tensor) -> Tensor:
        return torch.distributions.kl_divergence(build(p, first, values), build(q, second, values[len(first) :]))

    record("distributions", "kl_divergence", call, p != "Uniform" or q != p, p=p, q=q, **args)


def distributions() -> None:
    for kinds, methods in (
        ("Normal Laplace LogNormal Uniform Exponential Gamma", "log_prob cdf mean variance entropy"),
        ("Bernoulli Beta Dirichlet MultivariateNormal", "log_prob mean variance entropy"),
        ("Categorical", "log_prob entropy"),
        ("Poisson", "log_prob mean variance"),
    ):
        for kind in kinds.split():
            divergence(kind, kind)
            for name in methods.split():
                method(kind, name)
    for pair in ("Normal Laplace", "Laplace Normal", "Uniform Normal", "Exponential Gamma", "Gamma Exponential"):
        divergence(*pair.split())


def further_layers_and_optimizers() -> None:
    layer("PReLU", {"num_parameters": 2}, input=normal(3, 2, 2))
    instance_norm = {"num_features": 2, "eps": 1e-3, "momentum": 0.2, "affine": True, "track_running_stats": False}
    layer("InstanceNorm2d", instance_norm, training=True, input=normal(2, 2, 2, 3))
    # NAdam keeps its product of momenta in the default dtype.
    torch.set_default_dtype(torch.float64)
    for switch in (False, True):
        adam = {"lr": 0.1, "betas": [0.8, 0.9], "eps": 1e-6, "weight_decay": 0.1, "decoupled_weight_decay": switch}
        trajectory(torch.optim.NAdam, (9, 5), **adam, momentum_decay=0.1)
        trajectory(torch.optim.RAdam, (9, 5), **adam)
    for shape in ((5, 3), (5, 2, 3, 4)):
        trajectory(torch.optim.Adafactor, shape, lr=0.6, beta2_decay=-0.7, eps=[1e-9, 1e-3], d=1.1, weight_decay=0.1)


if __name__ == "__main__":
    record_all(layers, optimizers, schedules, distributions, further_layers_and_optimizers)
