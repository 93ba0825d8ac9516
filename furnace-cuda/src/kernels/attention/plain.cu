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

// [result, weights, seeds]: the dropout of the weights or of their gradient. The constant is its probability.
template <class I, class T, class A> INLINE void drop_weights(const A& a) {
    u32 threshold = a.constant * 4294967296.0;
    T share = 1 - a.constant;
    for_each_line<I>(a, [&](const Line<I, A>& line) {
        u32 seed = line.template get<i64>(2, 0);
        line.for_each([&](I key) { line.template set<T>(0, key, is_kept(seed, key, threshold) ? line.template get<T>(1, key) / share : 0); });
    });
}
