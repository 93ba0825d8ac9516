// A reducer has a `State`, which `start`s empty, is `read` from one position, is `join`ed, and is `write`n out.
// Operand 0 gives the position in the outputs.

template <class T> struct Sum { static INLINE T start() { return 0; } static INLINE T join(T a, T b) { return fn::Add(a, b); } };
template <class T> struct Prod { static INLINE T start() { return 1; } static INLINE T join(T a, T b) { return fn::Mul(a, b); } };
template <class T> struct Max { static INLINE T start() { return lowest<T>(); } static INLINE T join(T a, T b) { return fn::Maximum(a, b); } };
template <class T> struct Min { static INLINE T start() { return highest<T>(); } static INLINE T join(T a, T b) { return fn::Minimum(a, b); } };

// Picks a fold by its position in `Reduction`.
template <int reduction, class T>
using Fold = Either<reduction == 0, Sum<T>, Either<reduction == 1, Prod<T>, Either<reduction == 2, Max<T>, Min<T>>>>;

template <int reduction, class In, class Out> struct Folding : Fold<reduction, Wide<In>> {
    typedef Wide<In> State;
    template <class A, class At> static INLINE State read(const A& a, At at, u64) { return fetch<In>(a.operands[1], at[1]); }
    template <class A> static INLINE void write(const A& a, u64 at, State state) { elements<Out>(a.operands[0])[at] = cast<Out>(state); }
};

// The position of the first NaN, or else of the first extreme.
template <bool largest, class In> struct Finding {
    struct State { Wide<In> value; i64 position; };
    static INLINE State start() { return {largest ? lowest<Wide<In>>() : highest<Wide<In>>(), highest<i64>()}; }
    template <class A, class At> static INLINE State read(const A& a, At at, u64 position) {
        return {fetch<In>(a.operands[1], at[1]), (i64)position};
    }
    static INLINE bool beats(State a, State b) {
        return (a.value != a.value && b.value == b.value) || (largest ? a.value > b.value : a.value < b.value);
    }
    static INLINE State join(State a, State b) { return beats(a, b) || (!beats(b, a) && a.position < b.position) ? a : b; }
    template <class A> static INLINE void write(const A& a, u64 at, State state) { elements<i64>(a.operands[0])[at] = state.position; }
};

// The mean and the biased variance in one pass, by Chan's formula, which does not cancel.
template <class In> struct Moments {
    typedef Wide<In> T;
    struct State { T count, mean, squares; };
    static INLINE State start() { return {0, 0, 0}; }
    template <class A, class At> static INLINE State read(const A& a, At at, u64) { return {1, fetch<In>(a.operands[1], at[1]), 0}; }
    static INLINE State join(State a, State b) {
        if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
        T count = a.count + b.count, gap = b.mean - a.mean, step = gap * (b.count / count);
        return {count, a.mean + step, a.squares + fma(gap * step, a.count, b.squares)};
    }
    template <class A> static INLINE void write(const A& a, u64 at, State state) {
        elements<T>(a.operands[0])[at] = state.count == 0 ? not_a_number<T>() : state.mean;
        ((T*)a.second_output)[at] = state.squares / state.count;
    }
};

// The gradients of a norm's weight and bias, from `dy`, `x`, the mean, and the reciprocal of the deviation.
template <class In, class Out> struct NormGradients {
    typedef Wide<In> T;
    struct State { T weight, bias; };
    static INLINE State start() { return {0, 0}; }
    template <class A, class At> static INLINE State read(const A& a, At at, u64) {
        T dy = fetch<In>(a.operands[1], at[1]), x = fetch<In>(a.operands[2], at[2]), rstd = fetch<T>(a.operands[4], at[4]);
        return {dy * ((x - fetch<T>(a.operands[3], at[3])) * rstd), dy};
    }
    static INLINE State join(State a, State b) { return {a.weight + b.weight, a.bias + b.bias}; }
    template <class A> static INLINE void write(const A& a, u64 at, State state) {
        elements<Out>(a.operands[0])[at] = cast<Out>(state.weight);
        ((Out*)a.second_output)[at] = cast<Out>(state.bias);
    }
};

