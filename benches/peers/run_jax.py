"""The benchmark workloads under jax.jit. Usage: run_jax.py [NAME...]"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, tree
from timing import report

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)


def randn(*shape, scale=1.0):
    return jnp.asarray(rng.standard_normal(shape) * scale, jnp.float32)


def labels(classes, *shape):
    return jnp.asarray(rng.integers(classes, size=shape), jnp.int32)


def linear(i, o):
    return randn(i, o, scale=i**-0.5), randn(o, scale=0.01)


def apply(p, x):
    return x @ p[0] + p[1]


def cross_entropy(logits, y):
    return -jnp.take_along_axis(nn.log_softmax(logits), y[..., None], -1).mean()


def jitted(f, *args):
    f = jax.jit(f)
    return lambda: jax.block_until_ready(f(*args))


def stepping(params, gradient, *data):
    def update(state, *data):
        p, m, v, t = state
        g, t = gradient(p, *data), t + 1
        m = tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
        v = tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
        p = tree.map(lambda p, m, v: p - 1e-3 * (m / (1 - 0.9**t)) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8), p, m, v)
        return p, m, v, t

    update = jax.jit(update, donate_argnums=0)
    state = [(params, tree.map(jnp.zeros_like, params), tree.map(jnp.zeros_like, params), jnp.float32(0))]

    def step():
        state[0] = jax.block_until_ready(update(state[0], *data))

    return step


def perceptron(p, x, act=nn.relu):
    for layer in p[:-1]:
        x = act(apply(layer, x))
    return apply(p[-1], x)


def mlp_problem():
    p = [linear(784, 512), linear(512, 256), linear(256, 10)]
    return p, jax.grad(lambda p, x, y: cross_entropy(perceptron(p, x), y)), randn(128, 784), labels(10, 128)


def mlp():
    return stepping(*mlp_problem())


def cnn():
    def loss(p, x, y):
        for w, b in p[:2]:
            x = nn.relu(lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")) + b)
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return cross_entropy(apply(p[2], x.reshape(64, -1)), y)

    p = [(randn(3, 3, 1, 32, scale=0.3), randn(32)), (randn(3, 3, 32, 64, scale=0.05), randn(64)), linear(3136, 10)]
    return stepping(p, jax.grad(loss), randn(64, 28, 28, 1), labels(10, 64))


def lstm():
    def loss(p, x, y):
        def cell(state, gates):
            i, f, g, o = jnp.split(gates + apply(p[1], state[0]), 4, -1)
            c = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
            h = nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zero = jnp.zeros((32, 128), jnp.float32)
        return cross_entropy(apply(p[2], lax.scan(cell, (zero, zero), apply(p[0], x))[1]), y)

    return stepping(
        [linear(64, 512), linear(128, 512), linear(128, 64)], jax.grad(loss), randn(64, 32, 64), labels(64, 64, 32)
    )


def gpt():
    def norm(p, x):
        return nn.standardize(x) * p[0] + p[1]

    def loss(p, x, y):
        x = p["embed"][x].reshape(1024, 128)
        for n1, qkv, out, n2, up, down in p["blocks"]:
            q, k, v = apply(qkv, norm(n1, x)).reshape(8, 128, 3, 4, 32).transpose(2, 0, 3, 1, 4)
            scores = jnp.where(jnp.tri(128, dtype=bool), q @ k.mT * 32**-0.5, -jnp.inf)
            x = x + apply(out, (nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(1024, 128))
            x = x + apply(down, nn.gelu(apply(up, norm(n2, x)), approximate=False))
        return cross_entropy(apply(p["head"], norm(p["norm"], x)), y)

    def affine():
        return jnp.ones(128, jnp.float32), jnp.zeros(128, jnp.float32)

    blocks = [
        (affine(), linear(128, 384), linear(128, 128), affine(), linear(128, 512), linear(512, 128)) for _ in range(4)
    ]
    p = {"embed": randn(256, 128), "blocks": blocks, "norm": affine(), "head": linear(128, 256)}
    return stepping(p, jax.grad(loss), labels(256, 8, 128), labels(256, 1024))


def pinn():
    def loss(p, points):
        def u(z):
            return perceptron(p, z, jnp.tanh)[:, 0]

        along_t, along_x = (jnp.zeros_like(points).at[:, i].set(1) for i in (0, 1))
        (value, ux), (_, uxx) = jax.jvp(lambda z: jax.jvp(u, (z,), (along_x,)), (points,), (along_x,))
        return jnp.square(jax.jvp(u, (points,), (along_t,))[1] + value * ux - 0.01 * uxx).mean()

    return stepping([linear(2, 32), linear(32, 32), linear(32, 32), linear(32, 1)], jax.grad(loss), randn(1024, 2))


def hessian():
    return jitted(
        jax.hessian(lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()),
        jnp.asarray(rng.random(100)),
    )


def hvp():
    p, g, x, y = mlp_problem()
    return jitted(
        lambda p, v, x, y: jax.jvp(lambda p: g(p, x, y), (p,), (v,))[1], p, tree.map(lambda t: randn(*t.shape), p), x, y
    )


def pendulum():
    def step(s, _):
        p = s[1] - 0.01 * jnp.sin(s[0])
        return (s[0] + 0.01 * p, p), None

    return jitted(
        jax.grad(lambda q: jnp.square(lax.scan(step, (q, jnp.zeros_like(q)), length=1000)[0][0]).sum()),
        jnp.asarray(rng.random(16)),
    )


def adam():
    return stepping([randn(256) for _ in range(200)], lambda p, g: g, [randn(256) for _ in range(200)])


def chain():
    return jitted(lambda a, b: jnp.tanh(a * b + 1) * nn.sigmoid(a) + 0.5 * b * b, randn(1 << 22), randn(1 << 22))


def matmul():
    return jitted(jnp.matmul, randn(1024, 1024), randn(1024, 1024))


for make in (mlp, cnn, lstm, gpt, pinn, hessian, hvp, pendulum, adam, chain, matmul):
    if len(sys.argv) == 1 or make.__name__ in sys.argv[1:]:
        report("jax-jit", make.__name__, make())
