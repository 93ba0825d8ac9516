"""The benchmark workloads in PyTorch. Usage: [FURNACE_DEVICE=cuda] run_pytorch.py eager|graph|compiled|matrix [NAME...]

A name like `mlp/cuda` runs on the GPU, as all do with FURNACE_DEVICE=cuda, and is timed up to a synchronisation. There,
`graph` replays the whole eager call as one CUDA graph, and `compiled` does that on top of torch.compile. cuDNN picks its
fastest algorithms. TF32 is off, for convolutions too, since the workloads are f32 and Furnace computes them in f32.
"""

import os
import sys
import traceback
import warnings
from functools import partial

import torch
import torch.nn.functional as F
from timing import no_wait, report
from torch import func, nn

warnings.simplefilter("ignore", FutureWarning)
if len(sys.argv) < 2 or sys.argv[1] not in ("eager", "graph", "compiled", "matrix"):
    sys.exit(__doc__)
mode, names = sys.argv[1], sys.argv[2:]
home = torch.device(os.environ.get("FURNACE_DEVICE") or "cpu")
jit = torch.compile if mode == "compiled" else (lambda f: f)


def fused(optimizer, params):
    return optimizer(params, lr=1e-3, fused=True, capturable=params[0].is_cuda)


def training(model, loss, optimizer=torch.optim.Adam):
    opt, loss = fused(optimizer, list(model.parameters())), jit(loss)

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
    return fused(torch.optim.Adam, params).step


def chain():
    a, b = torch.randn(1 << 22), torch.randn(1 << 22)
    f = jit(lambda a, b: (a * b + 1).tanh() * a.sigmoid() + 0.5 * b * b)
    return lambda: f(a, b)


def matmul():
    a, b = torch.randn(1024, 1024), torch.randn(1024, 1024)
    return lambda: a @ b


def graphed(call):
    """The same work as one CUDA graph, which the first call records."""
    graph = None

    def replay():
        nonlocal graph
        if graph is None:
            graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            # Whatever is made on first use must exist, for this stream, before the capture.
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                for _ in range(3):
                    call()
            with torch.cuda.graph(graph, stream=stream):
                call()
        graph.replay()

    return replay


def workloads(device):
    def prepare(make):
        # Only while building, since a default device slows every call of PyTorch.
        with device:
            call = make()
        return graphed(call) if device.type == "cuda" and mode != "eager" else call

    for make in (mlp, cnn, lstm, gpt, pinn, hessian, hvp, pendulum, adam, chain, matmul):
        yield make.__name__, partial(prepare, make)


def matrix(device):
    on_gpu = device.type == "cuda"
    for label, dtype in (("i32", torch.int32), ("f32", torch.float32), ("f64", torch.float64)):
        for n in (16, 2048, 65536):
            a, b, side = torch.arange(n).to(device, dtype), torch.arange(n).to(device, dtype), int(n**0.5)
            m = torch.randint(1, 10, (side, side)).to(device, dtype)
            source, scratch = a.cpu().numpy(), a.clone()
            ops = {
                "from_slice": lambda: torch.from_numpy(source).clone(),
                "add": lambda: a + b,
                "add_scalar": lambda: a + 3,
                "mul_scalar": lambda: a * 3,
                "add_in_place": lambda: scratch.add_(b),
            }
            options = {"dtype": dtype}
            if on_gpu:
                ops["from_slice"] = lambda: torch.from_numpy(source).to(device, non_blocking=True)
                options["device"] = device
            for create in ["zeros", "ones", *(["rand", "randn"] if dtype.is_floating_point else [])]:
                ops[create] = partial(getattr(torch, create), n, **options)
            # PyTorch has no product of integer matrices on a GPU.
            if dtype.is_floating_point or not on_gpu:
                ops["matmul"] = lambda: m @ m
            for op, call in ops.items():
                yield f"{op}/{label}/{n}", lambda: call


def run(device):
    """Times what was asked for on one device, and gives the names that failed."""
    suffix, wait, failed = "", no_wait, []
    if device.type == "cuda":
        if not torch.cuda.is_available():
            sys.exit("PyTorch sees no GPU, so nothing is timed on one")
        torch.cuda.set_device(device.index or 0)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        suffix, wait = "/cuda", torch.cuda.synchronize
    elif mode == "graph":
        sys.exit("CUDA graphs need a GPU; set FURNACE_DEVICE=cuda")
    cases, peer, budget = (matrix, "pytorch-eager", 0.1) if mode == "matrix" else (workloads, f"pytorch-{mode}", 1.0)
    for name, prepare in cases(device):
        if not names or name + suffix in names or (name in names and device == home):
            try:
                report(peer, name + suffix, prepare(), budget, wait)
            except Exception:
                traceback.print_exc()
                failed.append(name + suffix)
    return failed


gpu_names = [name for name in names if name.endswith("/cuda")]
failures = run(home) if home.type == "cuda" or not names or gpu_names != names else []
if home.type != "cuda" and gpu_names:
    failures += run(torch.device("cuda"))
if failures:
    sys.exit(f"failed: {', '.join(failures)}")
