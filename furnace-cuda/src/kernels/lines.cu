// One line of each operand along a dimension, and this thread's share of it.
template <class I, class A> struct Line {
    const A& a;
    Array<I, decltype(A::operands)::length> first;
    // 0 for a team that has run out of lines.
    I length;

    template <class T> INLINE Wide<T> get(int operand, I position) const {
        return fetch<T>(a.operands[operand], first[operand] + position * (I)a.steps[operand]);
    }
    template <class T> INLINE void set(int operand, I position, Wide<T> value) const {
        elements<T>(a.operands[operand])[first[operand] + position * (I)a.steps[operand]] = cast<T>(value);
    }
    // Writes an operand that has one element for each line.
    template <class T> INLINE void set_once(int operand, T value) const {
        if (length > 0 && member_of(a.team) == 0) set<T>(operand, 0, value);
    }
    template <class F> INLINE void for_each(F f) const {
        for (I position = member_of(a.team); position < length; position += size_of(a.team)) f(position);
    }
    // Compensated, since a thread's share of a line can be of any length.
    template <class F> INLINE auto sum(F term) const {
        decltype(term(0)) total = 0, lost = 0;
        for_each([&](I position) {
            auto corrected = term(position) - lost, next = total + corrected;
            lost = isfinite(next) ? next - total - corrected : 0;
            total = next;
        });
        return sum_over(a.team, total);
    }
    template <class F> INLINE auto largest(F term) const {
        typedef decltype(term(0)) T;
        T most = -infinity<T>();
        for_each([&](I position) { most = fmax(most, term(position)); });
        return combine(a.team, most, [](T x, T y) { return fmax(x, y); });
    }
};

template <class I, class A, class F> INLINE void for_each_line(const A& a, F f) {
    for_each_in_team(a.team, (I)a.lines.count, [&](I line, bool is_real) {
        f(Line<I, A>{a, locate(a.lines, line), is_real ? (I)a.length : 0});
    });
}

