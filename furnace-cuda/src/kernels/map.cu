template <int... K> struct Positions {};
template <int N, int... K> struct CountTo : CountTo<N - 1, N, K...> {};
template <int... K> struct CountTo<0, K...> { typedef Positions<K...> positions; };

template <class I, int W, class Out, class... In, class A, class F, int... K>
INLINE void map_inputs(const A& a, F f, Positions<K...>) {
    FOR_EACH_IN_GRID(I, i, a.walk.count) {
        auto at = locate(a.walk, i);
        auto compute = [&](auto... x) {
            Pack<Out, W> y;
            UNROLL for (int lane = 0; lane < W; lane++) y.lanes[lane] = cast<Out>(f(x.lanes[lane]...));
            store(elements<Out>(a.operands[0]) + at[0], y);
        };
        compute(fetch_pack<In, W>(a.operands[K], at[K], a.walk.axes[0].strides[K] != 0)...);
    }
}

// Operand 0 gets `f` of the others, which have the types `In`. Each thread takes W neighbours at a time.
template <class I, int W, class Out, class... In, class A, class F> INLINE void map(const A& a, F f) {
    map_inputs<I, W, Out, In...>(a, f, typename CountTo<sizeof...(In)>::positions());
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

