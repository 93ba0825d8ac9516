// [y, x, weight, bias, mean, rstd]
template <class I, class T, bool center, class A> INLINE void layer_norm(const A& a) {
    typedef Wide<T> F;
    for_each_line<I>(a, [&](const Line<I, A>& line) {
        auto get = [&](int operand, I at) { return line.template get<T>(operand, at); };
        F mean = center ? line.sum([&](I at) { return get(1, at); }) / (F)a.length : 0;
        // In `f64`, no square of an `f32` overflows or underflows.
        f64 scale = 1;
        if constexpr (sizeof(F) == 8) scale = scale_for_squares(line.largest([&](I at) { return fabs(get(1, at) - mean); }), a.constant);
        f64 squares = line.sum([&](I at) { return fn::Square((get(1, at) - mean) * scale); });
        F rstd = rsqrt(squares / a.length + a.constant * scale * scale) * scale;
        line.for_each([&](I at) { line.template set<T>(0, at, fma((get(1, at) - mean) * rstd, get(2, at), get(3, at))); });
        line.set_once(4, mean);
        line.set_once(5, rstd);
    });
}

// [dx, dy, x, weight, mean, rstd]
template <class I, class T, bool center, class A> INLINE void layer_norm_backward(const A& a) {
    typedef Wide<T> F;
    for_each_line<I>(a, [&](const Line<I, A>& line) {
        F mean = line.template get<F>(4, 0), rstd = line.template get<F>(5, 0);
        auto normal = [&](I at) { return (line.template get<T>(2, at) - mean) * rstd; };
        auto dnormal = [&](I at) { return line.template get<T>(1, at) * line.template get<T>(3, at); };
        F shift = center ? line.sum(dnormal) / (F)a.length : 0;
        F stretch = line.sum([&](I at) { return dnormal(at) * normal(at); }) / (F)a.length;
        line.for_each([&](I at) { line.template set<T>(0, at, (dnormal(at) - shift - normal(at) * stretch) * rstd); });
    });
}

// [y, x, weight, bias, mean, rstd]
template <class I, int W, class T, class A> INLINE void batch_norm(const A& a) {
    typedef Wide<T> F;
    map<I, W, T, T, T, T, F, F>(a, [&](F x, F weight, F bias, F mean, F rstd) { return fma((x - mean) * rstd, weight, bias); });
}

// [dx, dy, x, weight, mean, rstd, dweight, dbias, the number of elements in a channel]
template <class I, int W, class T, class A> INLINE void batch_norm_backward(const A& a) {
    typedef Wide<T> F;
    map<I, W, T, T, T, T, F, F, F, F, F>(a, [&](F dy, F x, F weight, F mean, F rstd, F dweight, F dbias, F count) {
        return (dy - fma((x - mean) * rstd, dweight, dbias) / count) * (rstd * weight);
    });
}
