"""Fits the polynomials of furnace-reference/src/math/coefficients.rs, and writes that file.

Each is the Chebyshev interpolant of lowest degree whose absolute error is within its budget.
Needs mpmath and rustfmt: `python scripts/generate/fit_polynomials.py`.
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp

mp.mp.dps = 80
TARGET = Path(__file__).resolve().parents[2] / "furnace-reference/src/math/coefficients.rs"
Interval = tuple[float, float]


@dataclass
class Fit:
    name: str
    meaning: str
    function: Callable[[mp.mpf], mp.mpf]
    interval: Interval
    # The error allowed, in units of half the type's epsilon. It is large where the result is scaled down afterwards.
    budget: float
    # Where f64 needs a wider interval than f32.
    double_interval: Interval | None = None


def of_square(function: Callable[[mp.mpf], mp.mpf]) -> Callable[[mp.mpf], mp.mpf]:
    return lambda z: function(mp.sqrt(z))


def scaled_erfc(u: mp.mpf) -> mp.mpf:
    x = 2 * (1 + u) / (1 - u)
    return (x + 2) * mp.erfc(x) * mp.exp(x * x)


def erfinv_ratio(w: mp.mpf) -> mp.mpf:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def stirling_rest(r: mp.mpf) -> mp.mpf:
    x = 1 / r
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


FITS = [
    Fit("EXP", "`(exp(r) - 1 - r) / r^2`", lambda r: (mp.expm1(r) - r) / r**2, (-0.3467, 0.3467), 1.2),
    Fit("LOG", "`(2 atanh(s) - 2s) / s^3`, in `s^2`",
        of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3), (0, 0.02944), 8),
    Fit("LOG_TAIL", "`(2 atanh(s) - 2s - 2s^3/3) / s^5`, in `s^2`",
        of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5), (0, 0.02944), 1),
    Fit("SIN", "`(sin(r) - r) / r^3`, in `r^2`", of_square(lambda r: (mp.sin(r) - r) / r**3), (0, 0.64), 0.5),
    Fit("COS", "`(cos(r) - 1) / r^2`, in `r^2`", of_square(lambda r: (mp.cos(r) - 1) / r**2), (0, 0.64), 0.3),
    Fit("ASIN", "`(asin(x) - x) / x^3`, in `x^2`", of_square(lambda x: (mp.asin(x) - x) / x**3), (0, 0.25), 1),
    Fit("ATAN", "`(atan(x) - x) / x^3`, in `x^2`", of_square(lambda x: (mp.atan(x) - x) / x**3), (0, 1), 0.3),
    Fit("ERF_NEAR_ZERO", "`erf(x) / x - 1`, in `x^2`", of_square(lambda x: mp.erf(x) / x - 1), (0, 1), 0.7),
    Fit("LOG_ERFC", "`ln(erfc(x)) + x^2`, in `x - 2.5`",
        lambda t: mp.log(mp.erfc(t + 2.5)) + (t + 2.5) ** 2, (-1.5, 1.5), 4, (-1.5, 3.5)),
    Fit("SCALED_ERFC", "`(x + 2) exp(x^2) erfc(x)`, in `(x - 2) / (x + 2)`", scaled_erfc, (-1, 0.68), 0.6, (-1, 0.87)),
    Fit("ERFINV_CENTRE", "`erfinv(x) / x`, in `w - 3`, where `w = -ln(1 - x^2)`",
        lambda t: erfinv_ratio(t + 3), (-3, 3.25), 0.5),
    Fit("ERFINV_TAIL", "`erfinv(x) / x`, in `sqrt(w) - 4`",
        lambda t: erfinv_ratio((t + 4) ** 2), (-1.5, 0.1), 1.5, (-1.5, 2.01)),
    Fit("LGAMMA_NEAR_TWO", "`lgamma(2 + t) / t`", lambda t: mp.loggamma(2 + t) / t, (-0.5, 0.5), 0.2),
    Fit("LGAMMA_LARGE", "`x` times what Stirling's formula leaves of `lgamma(x)`, in `1 / x^2`",
        of_square(stirling_rest), (0, 1 / 56), 10),
    Fit("DIGAMMA_NEAR_TWO", "`digamma(2 + t)`", lambda t: mp.digamma(2 + t), (-0.5, 0.5), 0.2),
    Fit("DIGAMMA_LARGE", "`x^2 (ln(x) - 1 / 2x - digamma(x))`, in `1 / x^2`",
        of_square(lambda r: (-mp.log(r) - r / 2 - mp.digamma(1 / r)) / r**2), (0, 1 / 56), 20),
]  # fmt: skip


def coefficients(fit: Fit, interval: Interval, bits: int) -> str:
    # The nudge keeps every node off 0, where the quotients above are 0 / 0.
    ends = [mp.mpf(end) + mp.mpf("1e-12") for end in interval]
    for count in range(2, 48):
        polynomial, error = mp.chebyfit(fit.function, ends, count, error=True)
        if error <= fit.budget * 2.0**-bits:
            print(f"{fit.name}: {count} coefficients for {bits} bits")
            return ", ".join(repr(float(c) if bits == 53 else float(f"{float(c):.9e}")) for c in polynomial[::-1])
    raise ArithmeticError(f"{fit.name} does not converge")


def main() -> None:
    lines = [
        "//! Written by `scripts/generate/fit_polynomials.py`. The constant term comes first.",
        "",
        "use super::Polynomial;",
    ]
    for fit in FITS:
        single = coefficients(fit, fit.interval, 24)
        double = coefficients(fit, fit.double_interval or fit.interval, 53)
        lines += ["", f"/// {fit.meaning}.", f"pub(super) const {fit.name}: Polynomial = Polynomial {{"]
        lines += [f"single: &[{single}], double: &[{double}] }};"]
    TARGET.write_text("\n".join(lines) + "\n")
    subprocess.run(["rustfmt", "--edition=2024", TARGET], check=True)


if __name__ == "__main__":
    main()
