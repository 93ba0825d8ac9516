template <class T> struct Sum { static INLINE T start() { return 0; } static INLINE T join(T a, T b) { return fn::Add(a, b); } };
template <class T> struct Prod { static INLINE T start() { return 1; } static INLINE T join(T a, T b) { return fn::Mul(a, b); } };
template <class T> struct Max { static INLINE T start() { return lowest<T>(); } static INLINE T join(T a, T b) { return fn::Maximum(a, b); } };
template <class T> struct Min { static INLINE T start() { return highest<T>(); } static INLINE T join(T a, T b) { return fn::Minimum(a, b); } };

// Picks a fold by its position in `Reduction`.
template <int reduction, class T>
using Fold = Either<reduction == 0, Sum<T>, Either<reduction == 1, Prod<T>, Either<reduction == 2, Max<T>, Min<T>>>>;

// A reducer reads INPUTS tensors of type `In`, from operand 1 on. It `begin`s at the place of its result, and `add`s elements to its
// `state`. States `start` empty, are `join`ed, and give a `result` of type `Out` for each of OUTPUTS tensors.
template <class T, class At> struct Element {
    T x, y;
    At at;
    u64 position;
    // How many elements this reducer has had, with this one.
    u32 taken;
};

template <int reduction, class T> struct Folding : Fold<reduction, Wide<T>> {
    typedef T In, Out;
    typedef Wide<T> State;
    static constexpr int INPUTS = 1, OUTPUTS = 1;
    State state;
    template <class A, class At> INLINE void begin(const A&, At) { state = this->start(); }
    template <class A, class E> INLINE void add(const A&, E element) { state = this->join(state, element.x); }
    static INLINE Out result(State state, int) { return cast<Out>(state); }
};

// The position of the first NaN, or else of the first extreme.
template <class I, bool largest, class T> struct Finding {
    typedef T In;
    typedef i64 Out;
    // The two fields have one size, so that a state has no padding to leave unwritten.
    typedef Either<sizeof(I) == 8 || sizeof(T) == 8, i64, i32> Position;
    typedef Either<is_float<T>, Either<sizeof(Position) == 8, f64, f32>, Position> Value;
    struct State { Value value; Position position; };
    static constexpr int INPUTS = 1, OUTPUTS = 1;
    State state;
    static INLINE State start() { return {largest ? lowest<Value>() : highest<Value>(), highest<Position>()}; }
    static INLINE bool beats(State a, State b) {
        return (a.value != a.value && b.value == b.value) || (largest ? a.value > b.value : a.value < b.value);
    }
    static INLINE State join(State a, State b) { return beats(a, b) || (!beats(b, a) && a.position < b.position) ? a : b; }
    template <class A, class At> INLINE void begin(const A&, At) { state = start(); }
    template <class A, class E> INLINE void add(const A&, E element) {
        // Elements come in order, so a tie goes to the one that is there.
        State next = {(Value)element.x, (Position)element.position};
        if (element.taken == 1 || beats(next, state)) state = next;
    }
    static INLINE Out result(State state, int) { return state.position; }
};

// The mean and the biased variance in one pass, by Welford's and Chan's formulas, which do not cancel.
template <class T> struct Moments {
    typedef T In;
    typedef Wide<T> Out;
    struct State { Out count, mean, squares; };
    static constexpr int INPUTS = 1, OUTPUTS = 2;
    State state;
    static INLINE State start() { return {0, 0, 0}; }
    static INLINE State join(State a, State b) {
        if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
        Out count = a.count + b.count, gap = b.mean - a.mean, step = gap * (b.count / count);
        return {count, a.mean + step, a.squares + fma(gap * step, a.count, b.squares)};
    }
    template <class A, class At> INLINE void begin(const A&, At) { state = start(); }
    template <class A, class E> INLINE void add(const A&, E element) {
        // The lanes of a pack share this division.
        Out count = element.taken, gap = element.x - state.mean, mean = fma(gap, 1 / count, state.mean);
        state = {count, mean, fma(gap, element.x - mean, state.squares)};
    }
    static INLINE Out result(State state, int output) {
        return output == 1 ? state.squares / state.count : state.count == 0 ? not_a_number<Out>() : state.mean;
    }
};

// The gradients of a norm's weight and bias, from `dy`, `x`, the mean, and the reciprocal of the deviation. Those two are the same
// for all elements of a result if it is a batch norm's channel.
template <class T, class Result, bool is_channel> struct NormGradients {
    typedef T In;
    typedef Result Out;
    typedef Wide<T> F;
    struct State { F weight, bias; };
    static constexpr int INPUTS = 2, OUTPUTS = 2;
    State state;
    F mean, rstd;
    static INLINE State start() { return {0, 0}; }
    static INLINE State join(State a, State b) { return {a.weight + b.weight, a.bias + b.bias}; }
    template <class A, class At> INLINE void read_statistics(const A& a, At at) {
        mean = elements<F>(a.operands[3])[at[3]];
        rstd = elements<F>(a.operands[4])[at[4]];
    }
    template <class A, class At> INLINE void begin(const A& a, At at) {
        state = start();
        if (is_channel) read_statistics(a, at);
    }
    template <class A, class E> INLINE void add(const A& a, E element) {
        if (!is_channel) read_statistics(a, element.at);
        state = {fma(element.x, (element.y - mean) * rstd, state.weight), state.bias + element.x};
    }
    static INLINE Out result(State state, int output) { return cast<Out>(output == 0 ? state.weight : state.bias); }
};

