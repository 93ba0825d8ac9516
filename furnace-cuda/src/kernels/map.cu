template <int... K> struct Positions {};
template <int N, int... K> struct CountTo : CountTo<N - 1, N, K...> {};
template <int... K> struct CountTo<0, K...> { typedef Positions<K...> positions; };

// W elements of an input, or W copies of one. A number has none.
template <class T, int W, class I> INLINE Stored<T, W> read_input(Operand operand, I at, bool consecutive) {
    if (operand.kind != 0) return {};
    const T* first = elements<T>(operand) + at;
    return W == 1 || consecutive ? load_aligned<W>(first) : narrow<T>(repeat<W>(*first));
}

template <class T, int W> INLINE Pack<Wide<T>, W> widen_input(Operand operand, Stored<T, W> stored) {
    return operand.kind != 0 ? repeat<W>(number<Wide<T>>(operand)) : widen(stored);
}

template <int W, class Out, class... In, class A, class At, class F, int... K> INLINE void map_pack(const A& a, At at, F f, Positions<K...>) {
    auto compute = [&](auto... x) {
        Pack<decltype(f(x.lanes[0]...)), W> y;
        UNROLL for (int lane = 0; lane < W; lane++) y.lanes[lane] = f(x.lanes[lane]...);
        store_aligned(elements<Out>(a.operands[0]) + at[0], y);
    };
    // All loads are under way before the first is used.
    auto use = [&](auto... stored) { compute(widen_input(a.operands[K], stored)...); };
    use(read_input<In, W>(a.operands[K], at[K], a.walk.axes[0].strides[K] != 0)...);
}

// Operand 0 gets `f` of the others, which have the types `In`. Each thread takes W neighbours at a time.
template <class I, int W, class Out, class... In, class A, class F> INLINE void map(const A& a, F f) {
    typename CountTo<sizeof...(In)>::positions inputs;
    FOR_EACH_IN_GRID(I, i, a.walk.count) map_pack<W, Out, In...>(a, locate(a.walk, i), f, inputs);
    if (W > 1 && blockIdx.x == 0 && threadIdx.x < a.tail) {
        Array<I, sizeof...(In) + 1> at;
        UNROLL for (int k = 0; k < at.length; k++) at[k] = a.walk.axes[0].strides[k] ? (I)a.walk.count * W + threadIdx.x : 0;
        map_pack<1, Out, In...>(a, at, f, inputs);
    }
}

// Adds operand 1 to operand 0, several of whose elements may be one.
template <class I, class Out, class In, class A> INLINE void add_atomically(const A& a) {
    FOR_EACH_IN_GRID(I, i, a.walk.count) {
        auto at = locate(a.walk, i);
        atomicAdd(elements<Out>(a.operands[0]) + at[0], fetch<In>(a.operands[1], at[1]));
    }
}

// `start + i * step`, in `Step`.
template <class I, class Out, class Step, class A> INLINE void arange(const A& a) {
    FOR_EACH_IN_GRID(I, i, a.count) {
        ((Out*)a.output)[i] = cast<Out>(fn::Add(number<Step>(a.start), fn::Mul((Step)i, number<Step>(a.step))));
    }
}

