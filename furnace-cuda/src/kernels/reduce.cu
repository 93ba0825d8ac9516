// A team makes each result. With several layers in the grid, each takes a part of the elements and leaves its state, and a
// second launch with `from_parts` joins those.
template <class I, bool from_parts, class R, class A> INLINE void reduce(const A& a) {
    typedef typename R::State State;
    Words<State>* parts = (Words<State>*)a.parts;
    for_each_in_team(a.team, (I)a.kept.count, [&](I result, bool is_real) {
        auto first = locate(a.kept, result);
        State state = R::start();
        I begin = (I)blockIdx.y * (I)a.part_length, end = is_real ? min(begin + (I)a.part_length, (I)a.reduced.count) : 0;
        for (I position = begin + member_of(a.team); position < end; position += size_of(a.team)) {
            if constexpr (from_parts) {
                state = R::join(state, reinterpret<State>(parts[(u64)position * a.kept.count + result]));
            } else {
                auto at = locate(a.reduced, position);
                UNROLL for (int k = 0; k < at.length; k++) at[k] += first[k];
                state = R::join(state, R::read(a, at, position));
            }
        }
        state = combine(a.team, state, [](State x, State y) { return R::join(x, y); });
        if (is_real && member_of(a.team) == 0) {
            if (gridDim.y == 1) R::write(a, first[0], state);
            else parts[(u64)blockIdx.y * a.kept.count + result] = reinterpret<Words<State>>(state);
        }
    });
}

// [rstd, x, mean, variance]: `1 / sqrt(variance + eps)`. It reads `x` only where the variance has overflowed or underflowed.
template <class I, class T, class A> INLINE void reciprocal_deviation(const A& a) {
    typedef Wide<T> F;
    for_each_in_team(a.team, (I)a.kept.count, [&](I result, bool is_real) {
        auto first = locate(a.kept, result);
        F variance = is_real ? fetch<F>(a.operands[3], first[3]) + (F)a.eps : 1;
        bool is_lost = isinf(variance) || variance < (sizeof(F) == 8 ? 1e-280 : 1e-30);
        f64 scale = sizeof(F) == 8 ? scale_for_squares(variance, a.eps) : 1, squares = 0;
        for (I position = member_of(a.team); is_lost && position < (I)a.reduced.count; position += size_of(a.team)) {
            F x = fetch<T>(a.operands[1], first[1] + locate(a.reduced, position)[1]);
            squares += fn::Square((x - fetch<F>(a.operands[2], first[2])) * scale);
        }
        squares = sum_over(a.team, squares);
        if (is_real && member_of(a.team) == 0) {
            F rstd = is_lost ? rsqrt(squares / a.reduced.count + a.eps * scale * scale) * scale : rsqrt(variance);
            elements<F>(a.operands[0])[first[0]] = rstd;
        }
    });
}
