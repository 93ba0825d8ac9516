"""The benchmark workloads in PyTorch. Usage: run_pytorch.py eager|compiled|matrix [NAME...]"""

import sys
import warnings

import torch
import torch.nn.functional as F
from timing import report
from torch import func, nn

warnings.simplefilter("ignore", FutureWarning)
mode, names = sys.argv[1], sys.argv[2:]
jit = torch.compile if mode == "compiled" else (lambda f: f)


def training(model, loss, optimizer=torch.optim.Adam):
    opt, loss = optimizer(model.parameters(), lr=1e-3, fused=True), jit(loss)

    def step():
        opt.zero_grad()
        loss().backward()
        opt.step()

    return step


def classifier(model, x, y, **kw):
    return training(model, lambda: F.cross_entropy(model(x).flatten(0, -2), y), **kw)


def perceptron():
    return nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10))


def mlp():
    return classifier(perceptron(), torch.randn(128, 784), torch.randint(10, (128,)))


def cnn():
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(3136, 10),
    )
    return classifier(model.to(memory_format=torch.channels_last), torch.randn(64, 1, 28, 28), torch.randint(10, (64,)))


def lstm():
    rnn, head = nn.LSTM(64, 128), nn.Linear(128, 64)
    x, y = torch.randn(64, 32, 64), torch.randint(64, (64 * 32,))
    return training(nn.ModuleList([rnn, head]), lambda: F.cross_entropy(head(rnn(x)[0]).flatten(0, 1), y))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.n1, self.qkv, self.out = nn.LayerNorm(128), nn.Linear(128, 384), nn.Linear(128, 128)
        self.ff = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128))

    def forward(self, x):
        q, k, v = self.qkv(self.n1(x)).view(8, 128, 3, 4, 32).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.ff(x)


def gpt():
    model = nn.Sequential(nn.Embedding(256, 128), *(Block() for _ in range(4)), nn.LayerNorm(128), nn.Linear(128, 256))
    return classifier(model, torch.randint(256, (8, 128)), torch.randint(256, (1024,)), optimizer=torch.optim.AdamW)


def pinn():
    net = nn.Sequential(
        nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
    )
    points = torch.rand(1024, 2, requires_grad=True)

    def loss():
        u = net(points)[:, 0]
        (du,) = torch.autograd.grad(u.sum(), points, create_graph=True)
        (ddu,) = torch.autograd.grad(du[:, 1].sum(), points, create_graph=True)
        return (du[:, 0] + u * du[:, 1] - 0.01 * ddu[:, 1]).square().mean()

    return training(net, loss)


def hessian():
    x = torch.rand(100, dtype=torch.float64)
    h = jit(func.hessian(lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()))
    return lambda: h(x)


def hvp():
    model, x, y = perceptron(), torch.randn(128, 784), torch.randint(10, (128,))
    p = {k: v.detach() for k, v in model.named_parameters()}
    v = {k: torch.randn_like(t) for k, t in p.items()}
    g = func.grad(lambda p: F.cross_entropy(func.functional_call(model, p, (x,)), y))
    f = jit(lambda p, v: func.jvp(g, (p,), (v,))[1])
    return lambda: f(p, v)


def pendulum():
    start = torch.rand(16, dtype=torch.float64, requires_grad=True)

    def run():
        q, p = start, torch.zeros_like(start)
        for _ in range(1000):
            p = p - 0.01 * q.sin()
            q = q + 0.01 * p
        return torch.autograd.grad(q.square().sum(), start)

    return run


def adam():
    params = [torch.randn(256, requires_grad=True) for _ in range(200)]
    for p in params:
        p.grad = torch.randn(256)
    return torch.optim.Adam(params, fused=True).step


def chain():
    a, b = torch.randn(1 << 22), torch.randn(1 << 22)
    f = jit(lambda a, b: (a * b + 1).tanh() * a.sigmoid() + 0.5 * b * b)
    return lambda: f(a, b)


def matmul():
    a, b = torch.randn(1024, 1024), torch.randn(1024, 1024)
    return lambda: a @ b


def matrix():
    for label, dtype in (("i32", torch.int32), ("f32", torch.float32), ("f64", torch.float64)):
        for n in (16, 2048, 65536):
            a, b, side = torch.arange(n).to(dtype), torch.arange(n).to(dtype), int(n**0.5)
            m = torch.randint(1, 10, (side, side)).to(dtype)
            source, scratch = a.numpy(), a.clone()
            ops = {
                "from_slice": lambda: torch.from_numpy(source).clone(),
                "zeros": lambda: torch.zeros(n, dtype=dtype),
                "ones": lambda: torch.ones(n, dtype=dtype),
                "add": lambda: a + b,
                "add_scalar": lambda: a + 3,
                "mul_scalar": lambda: a * 3,
                "add_in_place": lambda: scratch.add_(b),
                "matmul": lambda: m @ m,
            }
            if dtype.is_floating_point:
                ops |= {"rand": lambda: torch.rand(n, dtype=dtype), "randn": lambda: torch.randn(n, dtype=dtype)}
            for op, call in ops.items():
                if not names or f"{op}/{label}/{n}" in names:
                    report("pytorch-eager", f"{op}/{label}/{n}", call, budget=0.1)


if mode == "matrix":
    matrix()
else:
    for make in (mlp, cnn, lstm, gpt, pinn, hessian, hvp, pendulum, adam, chain, matmul):
        if not names or make.__name__ in names:
            report(f"pytorch-{mode}", make.__name__, make())
