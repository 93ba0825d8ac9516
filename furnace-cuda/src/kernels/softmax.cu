// [y, x]
template <class I, class T, bool logarithm, class A> INLINE void softmax(const A& a) {
    for_each_line<I>(a, [](const Line<I, A>& line) {
        auto x = [&](I at) { return line.template get<T>(1, at); };
        auto most = line.largest(x), total = line.sum([&](I at) { return exp(x(at) - most); });
        auto scale = logarithm ? log(total) : 1 / total;
        line.for_each([&](I at) { line.template set<T>(0, at, logarithm ? x(at) - most - scale : exp(x(at) - most) * scale); });
    });
}

// [dx, dy, y]
template <class I, class T, bool logarithm, class A> INLINE void softmax_backward(const A& a) {
    for_each_line<I>(a, [](const Line<I, A>& line) {
        auto dy = [&](I at) { return line.template get<T>(1, at); };
        auto y = [&](I at) { return line.template get<T>(2, at); };
        auto total = line.sum([&](I at) { return logarithm ? dy(at) : dy(at) * y(at); });
        line.for_each([&](I at) { line.template set<T>(0, at, logarithm ? dy(at) - exp(y(at)) * total : y(at) * (dy(at) - total)); });
    });
}

// [products, mask, logsumexp, the query's number]: turns the products of queries and keys into weights, in place.
template <class I, class T, bool causal, class A> INLINE void attention_weights(const A& a) {
    for_each_line<I>(a, [&](const Line<I, A>& line) {
        I query = (I)a.operands[3].value + line.first[3];
        auto score = [&](I key) {
            return causal && key > query ? -infinity<T>() : fma(line.template get<T>(0, key), (T)a.constant, line.template get<T>(1, key));
        };
        T most = line.largest(score);
        most = most == -infinity<T>() ? 0 : most;
        T total = line.sum([&](I key) { return exp(score(key) - most); });
        // A query that sees no key has weights of 0.
        T scale = total == 0 ? 0 : 1 / total;
        line.for_each([&](I key) { line.template set<T>(0, key, exp(score(key) - most) * scale); });
        line.set_once(2, total == 0 ? (T)0 : most + log(total));
    });
}

