// [y, x]
template <class I, class T, bool logarithm, class A> INLINE void softmax(const A& a) {
    for_each_line<I>(a, [](const Line<I, A>& line) {
        auto x = [&](I at) { return line.template get<T>(1, at); };
        typedef Wide<T> F;
        F most = line.largest(x), scale;
        if constexpr (logarithm) {
            // The total is 1 and a rest, which may be too small to add to that.
            F peaks = line.sum([&](I at) { return (F)(x(at) - most == 0); });
            scale = log1p(line.sum([&](I at) { return x(at) - most == 0 ? (F)0 : exp(x(at) - most); }) + (peaks - 1));
        } else {
            scale = 1 / line.sum([&](I at) { return exp(x(at) - most); });
        }
        line.for_each([&](I at) { line.template set<T>(0, at, logarithm ? x(at) - most - scale : exp(x(at) - most) * scale); });
    });
}

// [dx, dy, y]
template <class I, class T, bool logarithm, class A> INLINE void softmax_backward(const A& a) {
    for_each_line<I>(a, [](const Line<I, A>& line) {
        auto dy = [&](I at) { return line.template get<T>(1, at); };
        auto y = [&](I at) { return line.template get<T>(2, at); };
        auto total = line.sum([&](I at) { return logarithm ? dy(at) : dy(at) * y(at); });
        auto dx = [&](I at) { return logarithm ? dy(at) - exp(y(at)) * total : y(at) * (dy(at) - total); };
        // That cancels for a class whose probability is near 1. The results add up to 0, so it gets minus the others' sum.
        auto is_confident = [&](I at) { return y(at) > (logarithm ? -0.2877f : 0.75f); };
        auto others = line.sum([&](I at) { return is_confident(at) ? 0 : dx(at); });
        line.for_each([&](I at) { line.template set<T>(0, at, is_confident(at) ? -others : dx(at)); });
    });
}

