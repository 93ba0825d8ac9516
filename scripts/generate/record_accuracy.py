"""Records the exact values against which tests/kernels/accuracy.rs measures the f64 functions.

`python scripts/generate/record_accuracy.py [POINTS [FILE]]`, with mpmath. For each function the file holds its name in 16 bytes
and the number of points as a u64. Each point is then four f64: two arguments, the nearest value to the result, and how
far the result lies from that value, as a fraction of it. All is little-endian.
"""

import argparse
import random
import struct
from collections.abc import Callable
from pathlib import Path

import mpmath as mp

mp.mp.prec = 160
Sampler = Callable[[], float]


def between(low: float, high: float) -> Sampler:
    return lambda: random.uniform(low, high)


def decades(low: float, high: float) -> Sampler:
    return lambda: 10 ** random.uniform(low, high)


def signed(sampler: Sampler) -> Sampler:
    return lambda: random.choice([-1, 1]) * sampler()


def mix(*samplers: Sampler) -> Sampler:
    return lambda: random.choice(samplers)()


def sigmoid(x: mp.mpf) -> mp.mpf:
    return 1 / (1 + mp.exp(-x))


SMALL = signed(decades(-20, 0))
POSITIVE = mix(decades(-320, 308), between(0.5, 2), between(0, 20))
ANY = mix(signed(decades(-300, 300)), between(-2, 2), between(-20, 20), SMALL)
EXPONENT = mix(between(-700, 709), between(-2, 2), between(-20, 20), SMALL)
ANGLE = mix(between(-7, 7), signed(decades(-9, 14)), lambda: float(mp.pi / 2 * int(10 ** random.uniform(0, 6))))
UNIT = mix(between(-1, 1), between(-1, 1), SMALL, signed(lambda: 1 - 10 ** random.uniform(-15.9, 0)))
GAMMA = mix(between(0, 3), between(0, 12), between(-12, 0), decades(-30, 300))

FUNCTIONS: dict[str, tuple[Callable[..., mp.mpf], *tuple[Sampler, ...]]] = {
    "exp": (mp.exp, EXPONENT),
    "exp2": (lambda x: 2**x, EXPONENT),
    "expm1": (mp.expm1, EXPONENT),
    "log": (mp.log, POSITIVE),
    "log2": (lambda x: mp.log(x, 2), POSITIVE),
    "log10": (mp.log10, POSITIVE),
    "log1p": (mp.log1p, mix(POSITIVE, UNIT)),
    "rsqrt": (lambda x: 1 / mp.sqrt(x), POSITIVE),
    "sin": (mp.sin, ANGLE),
    "cos": (mp.cos, ANGLE),
    "tan": (mp.tan, ANGLE),
    "asin": (mp.asin, UNIT),
    "acos": (mp.acos, UNIT),
    "atan": (mp.atan, ANY),
    "sinh": (mp.sinh, EXPONENT),
    "cosh": (mp.cosh, EXPONENT),
    "tanh": (mp.tanh, EXPONENT),
    "asinh": (mp.asinh, ANY),
    "acosh": (mp.acosh, mix(decades(0, 308), between(1, 4), lambda: 1 + 10 ** random.uniform(-15, 0))),
    "atanh": (mp.atanh, UNIT),
    "erf": (mp.erf, mix(between(-6.5, 6.5), between(-2, 2), SMALL)),
    "erfc": (mp.erfc, mix(between(-6, 26), between(-2, 4), SMALL)),
    "erfinv": (mp.erfinv, UNIT),
    "sigmoid": (sigmoid, EXPONENT),
    "silu": (lambda x: x * sigmoid(x), EXPONENT),
    "gelu": (lambda x: x * mp.ncdf(x), mix(between(-37, 9), between(-4, 4), SMALL)),
    "gelu_tanh": (
        lambda x: x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)),
        mix(between(-20, 9), between(-4, 4), SMALL),
    ),
    "lgamma": (lambda x: mp.loggamma(x).real, GAMMA),
    "digamma": (mp.digamma, GAMMA),
    "polygamma": (
        lambda x, n: mp.polygamma(int(n), x),
        mix(between(0, 12), between(-6, 0), decades(-9, 9)),
        lambda: random.randint(1, 4),
    ),
    "pow": (mp.power, mix(between(0.5, 2), between(0, 20), decades(-9, 9)), mix(between(-4, 4), between(-1000, 1000))),
    "atan2": (mp.atan2, ANY, ANY),
    "hypot": (mp.hypot, ANY, ANY),
    "logaddexp": (lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), EXPONENT, EXPONENT),
}


def main() -> None:
    recorded = Path(__file__).resolve().parents[2] / "tests/kernels/accuracy.bin"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("points", nargs="?", type=int, default=200)
    parser.add_argument("file", nargs="?", type=Path, default=recorded)
    options = parser.parse_args()
    points, target = options.points, options.file
    random.seed(0)
    with target.open("wb") as file:
        for name, (function, *samplers) in FUNCTIONS.items():
            file.write(struct.pack("<16sQ", name.encode(), points))
            for _ in range(points):
                exact = mp.inf
                while not 1e-300 < abs(exact) < 1e308:
                    arguments = [sampler() for sampler in samplers]
                    exact = function(*map(mp.mpf, arguments))
                nearest = float(exact)
                file.write(struct.pack("<4d", *[*arguments, 0][:2], nearest, float(exact / nearest - 1)))


if __name__ == "__main__":
    main()
