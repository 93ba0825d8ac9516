// Each elementwise function, under the name of its variant of `Elementwise`. None gets a 16-bit float.
namespace fn {

// Signed overflow is undefined in C++, so integers wrap as unsigned ones.
template <class T> using Wrapping = Either<is_float<T>, T, Either<sizeof(T) == 8, u64, u32>>;

#define UNARY(name, result) template <class T> INLINE T name(T x) { return result; }
#define BINARY(name, result) template <class T> INLINE T name(T a, T b) { return result; }
#define COMPARISON(name, result) template <class T> INLINE bool name(T a, T b) { return result; }

BINARY(Add, (Wrapping<T>)a + (Wrapping<T>)b)
BINARY(Sub, (Wrapping<T>)a - (Wrapping<T>)b)
BINARY(Mul, (Wrapping<T>)a * (Wrapping<T>)b)
BINARY(Div, a / b)
BINARY(Maximum, a > b || a != a ? a : b)
BINARY(Minimum, a < b || a != a ? a : b)
BINARY(And, a & b)
BINARY(Or, a | b)
BINARY(Xor, a ^ b)
BINARY(Atan2, atan2(a, b))
BINARY(Hypot, hypot(a, b))
// Equal infinities have no difference.
BINARY(LogAddExp, Maximum(a, b) + log1p(exp(a == b ? (T)0 : -fabs(a - b))))
COMPARISON(Eq, a == b)
COMPARISON(Ne, a != b)
COMPARISON(Lt, a < b)
COMPARISON(Le, a <= b)

UNARY(Neg, -(Wrapping<T>)x)
UNARY(Sign, (x > 0) - (x < 0))
UNARY(Square, Mul(x, x))
UNARY(Relu, x < 0 ? (T)0 : x)
UNARY(Not, (is_same<T, bool> ? !x : ~x))
UNARY(Floor, floor(x))
UNARY(Ceil, ceil(x))
UNARY(Trunc, trunc(x))
UNARY(Round, rint(x))
UNARY(Exp, exp(x))
UNARY(Exp2, exp2(x))
UNARY(Expm1, expm1(x))
UNARY(Log, log(x))
UNARY(Log2, log2(x))
UNARY(Log10, log10(x))
UNARY(Log1p, log1p(x))
UNARY(Sqrt, sqrt(x))
UNARY(Rsqrt, rsqrt(x))
UNARY(Sin, sin(x))
UNARY(Cos, cos(x))
UNARY(Tan, tan(x))
UNARY(Asin, asin(x))
UNARY(Acos, acos(x))
UNARY(Atan, atan(x))
UNARY(Sinh, sinh(x))
UNARY(Cosh, cosh(x))
UNARY(Tanh, tanh(x))
UNARY(Asinh, asinh(x))
UNARY(Acosh, acosh(x))
UNARY(Atanh, atanh(x))
UNARY(Erf, erf(x))
UNARY(Erfc, erfc(x))
UNARY(Erfinv, erfinv(x))
UNARY(Lgamma, lgamma(x))

template <class T> INLINE T Abs(T x) {
    if constexpr (is_float<T>) return fabs(x);
    else return x < 0 ? Neg(x) : x;
}

template <class T> INLINE T Where(bool condition, T a, T b) { return condition ? a : b; }
template <class T> INLINE T Clamp(T x, T low, T high) { return Minimum(Maximum(x, low), high); }
template <class T> INLINE T ReplaceInf(T x, T above, T below) {
    return x == infinity<T>() ? above : x == -infinity<T>() ? below : x;
}

UNARY(Frac, x - trunc(x))
UNARY(Hardsigmoid, Clamp<T>(x + 3, 0, 6) / 6)
UNARY(Logit, x > (T)0.25 && x < (T)0.75 ? Log1p<T>((x + x - 1) / (1 - x)) : Log<T>(x / (1 - x)))
BINARY(LeakyRelu, a > 0 ? a : a * b)
BINARY(CopySign, copysign(a, b != b ? (T)1 : b))
BINARY(ShiftLeft, (u64)b < 8 * sizeof(T) ? (T)((Wrapping<T>)a << b) : (T)0)
BINARY(ShiftRight, (i64)a >> ((u64)b < 63 ? (int)b : 63))
template <class T> INLINE T ReplaceNan(T x, T replacement, T bound) { return x != x ? replacement : Clamp(x, -bound, bound); }
template <class T> INLINE T MulAdd(T a, T b, T c) { return a * b + c; }
template <class T> INLINE T MulSub(T a, T b, T c) { return a * b - c; }

// The distance between two finite ends may overflow, but half of it does not.
template <class T> INLINE T Lerp(T start, T end, T weight) {
    T span = end - start, share = weight < (T)0.5 ? weight : weight - 1;
    T step = fabs(span) == infinity<T>() ? (end / 2 - start / 2) * share * 2 : span * share;
    return step + (weight < (T)0.5 ? start : end);
}

// Division. The kernel reports an integer divisor of 0, and the lowest integer over -1 wraps to itself.

template <class T> INLINE T TruncDiv(T a, T b) {
    if constexpr (is_float<T>) return trunc(a / b);
    else return b == 0 ? (T)0 : (i64)b == -1 ? Neg(a) : (T)(a / b);
}

template <class T> INLINE T Fmod(T a, T b) {
    if constexpr (is_float<T>) return fmod(a, b);
    else return Sub(a, Mul(TruncDiv(a, b), b));
}

// Whether truncating the quotient gave more than its floor.
template <class T> INLINE bool rounded_up(T rest, T divisor) { return rest != 0 && (rest < 0) != (divisor < 0); }

template <class T> INLINE T Remainder(T a, T b) {
    T rest = Fmod(a, b);
    return rounded_up(rest, b) ? Add(rest, b) : rest;
}

// The floor of the exact quotient. Flooring the rounded one would make `1 // 0.1` 10.
template <class T> INLINE T FloorDiv(T a, T b) {
    T rest = Fmod(a, b), excess = rounded_up(rest, b);
    if constexpr (is_float<T>) return b == 0 ? a / b : copysign(rint((a - rest) / b) - excess, a / b);
    else return Sub(TruncDiv(a, b), excess);
}

template <class T> INLINE T Pow(T base, T exponent) {
    if constexpr (is_float<T>) {
        return exponent == 1 ? base : exponent == 2 ? base * base : exponent == 3 ? base * base * base : pow(base, exponent);
    } else {
        if (exponent < 0) {
            if (base != 1 && (i64)base != -1) return 0;
            exponent &= 1;
        }
        T power = 1;
        for (; exponent != 0; exponent >>= 1, base = Square(base)) {
            if (exponent & 1) power = Mul(power, base);
        }
        return power;
    }
}

// Activations.

// The sigmoid of `x` and of `-x`. Each keeps its relative accuracy when it is tiny.
template <class T> struct Sigmoids {
    T gate, complement;
    INLINE Sigmoids(T x) {
        T small = exp(-fabs(x)), larger = 1 / (1 + small);
        gate = x < 0 ? small * larger : larger;
        complement = x < 0 ? larger : small * larger;
    }
};

// `(1 + tanh u) / 2` is `sigmoid(2u)`, so the tanh form of GELU is `x sigmoid(LINEAR x + CUBIC x³)`.
constexpr f64 LINEAR = 1.5957691216057308, CUBIC = LINEAR * 0.044715;
constexpr f64 PI = 3.141592653589793, ROOT_OF_HALF = 0.7071067811865476, NORMAL_PEAK = 0.3989422804014327;

UNARY(Sigmoid, Sigmoids<T>(x).gate)
UNARY(SigmoidSlope, Sigmoids<T>(x).gate * Sigmoids<T>(x).complement)
UNARY(TanhSlope, 4 * SigmoidSlope(x + x))
UNARY(Silu, x * Sigmoid(x))
UNARY(normal_cumulative, erfc(x * (T)-ROOT_OF_HALF) / 2)
UNARY(Gelu, x * normal_cumulative(x))
UNARY(GeluTanh, x * Sigmoid(x * fma(x * x, (T)CUBIC, (T)LINEAR)))
BINARY(ReluBackward, b <= 0 ? (T)0 : a)
BINARY(TanhBackward, a * fma(b, -b, (T)1))
BINARY(SigmoidBackward, a * (b * (1 - b)))
BINARY(GeluBackward, a * fma(b, exp(b * b / -2) * (T)NORMAL_PEAK, normal_cumulative(b)))

template <class T> INLINE T SiluBackward(T d, T x) {
    Sigmoids<T> of(x);
    return d * (of.gate * fma(x, of.complement, (T)1));
}

template <class T> INLINE T GeluTanhBackward(T d, T x) {
    // Far below this limit one sigmoid is 0, which must not meet an infinite square.
    T square = Minimum(x * x, (T)1e4);
    Sigmoids<T> of(x * fma(square, (T)CUBIC, (T)LINEAR));
    return d * fma(of.gate * of.complement * x, fma(square, (T)(3 * CUBIC), (T)LINEAR), of.gate);
}

// The derivatives of `lgamma`, which CUDA lacks. They are rare, so they are computed in `f64` and never inlined.

// How many terms of a series are added one by one, before the Euler-Maclaurin formula takes over.
constexpr int DIRECT_TERMS = 10;
// The Bernoulli numbers `B(2k)` over `(2k)!`.
#define BERNOULLI_WEIGHTS {1. / 12, -1. / 720, 1. / 30240, -1. / 1209600, 1. / 47900160, -691. / 1307674368000, \
    1. / 74724249600, -3617. / 10670622842880000}

template <class T> __noinline__ T Digamma(T argument) {
    f64 x = argument, sum = 0;
    if (x < 0) {
        if (x == floor(x)) return not_a_number<T>();
        sum = -PI * cospi(x) / sinpi(x);
        x = 1 - x;
    }
    for (; x < DIRECT_TERMS; x += 1) sum -= 1 / x;
    const f64 weights[] = BERNOULLI_WEIGHTS;
    f64 derivative = 1 / (x * x), rest = 0.5 / x;
    UNROLL for (int k = 0; k < 8; k++) {
        rest = fma(weights[k], derivative, rest);
        derivative *= (2 * k + 2) * (2 * k + 3) / (x * x);
    }
    return (T)(sum + (log(x) - rest));
}

// `n! reciprocal^(n + 1)`. Taking the factors in pairs keeps either from overflowing alone.
template <class T> INLINE T pole(T reciprocal, int n) {
    T term = reciprocal;
    for (int factor = 1; factor <= n; factor++) term *= factor * reciprocal;
    return term;
}

// `n! Σ (x + k)^-(n + 1)` over `k >= 0`, for `x >= 0`.
template <class T> __noinline__ T poles_from(T x, int n) {
    const T weights[] = BERNOULLI_WEIGHTS;
    T reciprocal = 1 / (x + DIRECT_TERMS), derivative = 1, correction = n * reciprocal / 2;
    UNROLL for (int k = 0; k < 8; k++) {
        derivative *= (T)(n + 2 * k) * (n + 2 * k + 1) * reciprocal * reciprocal;
        correction = fma(derivative, weights[k], correction);
    }
    T sum = pole(reciprocal, n - 1) * (1 + correction);
    _Pragma("unroll 1") for (int k = DIRECT_TERMS - 1; k >= 0; k--) sum += pole(1 / (x + k), n);
    return sum;
}

template <class T> INLINE T Polygamma(T argument, T order) {
    // Beyond this order, the result is finite and not zero only in a sliver of `x`. It bounds the loops.
    if (!(order <= 4096)) return not_a_number<T>();
    int n = (int)order;
    f64 x = argument, sign = n % 2 ? 1 : -1;
    if (!(x < 0)) return (T)(sign * poles_from(fabs(x), n));
    // The terms from the fractional part up, and the mirror image of those from one minus that part to -x.
    return (T)(sign * poles_from(x - floor(x), n) + poles_from(floor(x) + 1 - x, n) - poles_from(1 - x, n));
}

}

// A factor that keeps the squares of values up to `largest` from overflowing in `f64`, and from underflowing unless `eps` hides them.
INLINE f64 scale_for_squares(f64 largest, f64 eps) { return largest > 1e100 ? 1e-200 : largest < 1e-100 && eps < 1e-200 ? 1e200 : 1; }
