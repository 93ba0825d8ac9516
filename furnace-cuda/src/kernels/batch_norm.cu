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

// [y, x, weight, bias, mean, rstd]. A thread stays with its channels, and so reads their constants once.
template <class S, class T, class A> INLINE void batch_norm(const A& a) {
    typedef Wide<T> F;
    typedef typename S::I I;
    for_each_in_team(a.team, (I)a.kept.count, [&](I item, bool is_real) {
        auto first = locate(a.kept, item);
        struct { F weight, bias, mean, rstd; } channels[S::width];
        UNROLL for (int lane = 0; lane < S::width; lane++) {
            auto at = S::of_result(a, first, lane);
            channels[lane] = {fetch<T>(a.operands[2], at[2]), fetch<T>(a.operands[3], at[3]), fetch<F>(a.operands[4], at[4]),
                              fetch<F>(a.operands[5], at[5])};
        }
        S::template for_each_pack<T, 1>(a, first, is_real, [&](auto at, I, auto x, auto) {
            UNROLL for (int lane = 0; lane < S::width; lane++) {
                auto channel = channels[lane];
                x.lanes[lane] = fma((x.lanes[lane] - channel.mean) * channel.rstd, channel.weight, channel.bias);
            }
            store_aligned(elements<T>(a.operands[0]) + at[0], x);
        });
    });
}

// [dx, dy, x, weight, mean, rstd, dweight, dbias]
template <class S, class T, class A> INLINE void batch_norm_backward(const A& a) {
    typedef Wide<T> F;
    typedef typename S::I I;
    F share = 1 / (F)(a.reduced.count * S::width / S::results);
    for_each_in_team(a.team, (I)a.kept.count, [&](I item, bool is_real) {
        auto first = locate(a.kept, item);
        struct { F mean, rstd, scale, stretch, shift; } channels[S::width];
        UNROLL for (int lane = 0; lane < S::width; lane++) {
            auto at = S::of_result(a, first, lane);
            auto get = [&](int k) { return elements<F>(a.operands[k])[at[k]]; };
            channels[lane] = {get(4), get(5), get(5) * fetch<T>(a.operands[3], at[3]), get(6) * share, get(7) * share};
        }
        S::template for_each_pack<T, 2>(a, first, is_real, [&](auto at, I, auto dy, auto x) {
            UNROLL for (int lane = 0; lane < S::width; lane++) {
                auto channel = channels[lane];
                F normal = (x.lanes[lane] - channel.mean) * channel.rstd;
                dy.lanes[lane] = (dy.lanes[lane] - fma(normal, channel.stretch, channel.shift)) * channel.scale;
            }
            store_aligned(elements<T>(a.operands[0]) + at[0], dy);
        });
    });
}

