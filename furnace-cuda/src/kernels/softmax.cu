// The hardware's exponential takes a quarter of the instructions, and its error is lost in that of a 16-bit `T`.
template <class T, class F> INLINE F exp_for(F x) {
    if constexpr (is_half<T>) {
        asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.4426950408889634f));
        return x;
    } else {
        return exp(x);
    }
}

// A row's largest element, and the sum of `exp(x - most)`, in one pass: what has been summed shrinks when a larger one is found.
// For its logarithm, the total is 1 and a rest that may be too small to add to that. So the terms of 1, the `peaks`, stay apart.
template <class T, bool for_logarithm> struct Exponentials {
    typedef Wide<T> F;
    F most, peaks, rest;

    template <class R, class X> INLINE Exponentials(const R& row, X& x) {
        Terms<typename R::template Total<F>, 2> sums = {};
        auto raise_to = [&](F larger) {
            if (larger > most) sums = {0, (sums.at[0] + sums.at[1]) * exp_for<T>(most - larger)};
            most = larger;
        };
        // It is finite, so that an element of minus infinity adds 0 whatever came before it.
        most = sizeof(F) == 8 ? -1.7976931348623157e308 : -3.4028234663852886e38;
        row.for_each_pack([&](int, auto, Pack<F, R::width> pack) {
            F larger = most, ones = 0, others = 0;
            UNROLL for (F value : pack.lanes) larger = fmax(larger, value);
            raise_to(larger);
            UNROLL for (F value : pack.lanes) {
                bool is_peak = for_logarithm && value - most == 0;
                F term = exp_for<T>(value - most);
                ones += is_peak ? 1 : 0;
                others += is_peak ? 0 : term;
            }
            sums = sums + decltype(sums){ones, others};
        }, x);
        raise_to(combine(row.a.team, most, [](F p, F q) { return fmax(p, q); }));
        peaks = for_logarithm ? sum_over(row.a.team, sums.at[0]) : 0;
        rest = sum_over(row.a.team, sums.at[1]);
    }

    INLINE F log_total() const { return log1p(rest + (peaks - 1)); }
};

// [y, x]
template <class R, class T, bool logarithm, class A> INLINE void softmax(const A& a) {
    typedef Wide<T> F;
    for_each_row<R>(a, [](const R& row) {
        auto x = row.template input<1, T>();
        Exponentials<T, logarithm> of(row, x);
        F scale = logarithm ? of.log_total() : 1 / of.rest;
        row.template write<0, T>([&](auto, F x) { return logarithm ? x - of.most - scale : exp_for<T>(x - of.most) * scale; }, x);
    });
}

// [dx, dy, y]
template <class R, class T, bool logarithm, class A> INLINE void softmax_backward(const A& a) {
    typedef Wide<T> F;
    for_each_row<R>(a, [](const R& row) {
        auto dy = row.template input<1, T>();
        auto y = row.template input<2, T>();
        // The formula cancels for a class whose probability is near 1. The results add up to 0, so it gets minus the others' sum.
        auto is_confident = [](F y) { return y > (logarithm ? -0.2877f : 0.75f); };
        auto probability = [](F y) { return logarithm ? exp_for<T>(y) : y; };
        auto sums = row.template sums<F>([&](F dy, F y) {
            F term = logarithm ? dy : dy * y, share = probability(y);
            return Terms<F, 3>{term, is_confident(y) ? 0 : term, is_confident(y) ? 0 : share};
        }, dy, y);
        F total = sums.at[0], others = sums.at[1] - sums.at[2] * sums.at[0];
        row.template write<0, T>([&](auto, F dy, F y) {
            F dx = logarithm ? dy - probability(y) * total : y * (dy - total);
            return is_confident(y) ? -others : dx;
        }, dy, y);
    });
}

// [logits, index, losses, largest, log_total]
template <class R, class T, class A> INLINE void cross_entropy(const A& a) {
    typedef Wide<T> F;
    for_each_row<R>(a, [&](const R& row) {
        auto logits = row.template input<0, T>();
        Exponentials<T, true> of(row, logits);
        if (!row.is_leader()) return;
        i64 index = row.template get<1, i64>();
        F loss = 0, log_total = of.log_total();
        if ((u64)index < a.length) loss = log_total - (fetch<T>(a.operands[0], row.first[0] + index * a.steps[0]) - of.most);
        else report(a.reporter, index, a.length);
        row.template set<2>(loss);
        row.template set<3>(of.most);
        row.template set<4>(log_total);
    });
}

// [dlogits, logits, index, dlosses, largest, log_total]
template <class R, class T, class A> INLINE void cross_entropy_backward(const A& a) {
    typedef Wide<T> F;
    typedef typename R::I I;
    for_each_row<R>(a, [&](const R& row) {
        auto logits = row.template input<1, T>();
        i64 index = row.template get<2, i64>();
        F dloss = row.template get<3, F>(), most = row.template get<4, F>(), log_total = row.template get<5, F>();
        // The forward pass has reported an index out of range.
        I target = (u64)index < a.length ? index : 0;
        // Subtracting 1 from the target's probability would cancel.
        F shortfall = expm1(fetch<T>(a.operands[1], row.first[1] + target * (I)a.steps[1]) - most - log_total);
        row.template write<0, T>([&](I position, F x) {
            F probability = exp_for<T>(x - most - log_total);
            return (position == target ? shortfall : probability) * dloss;
        }, logits);
    });
}

