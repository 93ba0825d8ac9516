// Several sums that are taken in one pass.
template <class F, int K> struct Terms {
    F at[K];
    INLINE Terms operator+(Terms other) const {
        UNROLL for (int k = 0; k < K; k++) other.at[k] += at[k];
        return other;
    }
};

// A team works through each row in packs of W elements, and each thread has TURNS loads in flight. If the row is `held`, those are
// all of it, so it stays in registers and is read once. A longer row is read again in each pass.
template <class Index, int W, int TURNS, bool held, class A> struct Row {
    typedef Index I;
    static constexpr int width = W, turns = TURNS;
    static constexpr bool is_held = held;
    // A thread's share of a row that is not held can be of any length, so it is added up in `f64`.
    template <class F> using Total = Either<held, F, f64>;

    template <int operand, class T> struct Input { Stored<T, W> packs[TURNS]; };

    const A& a;
    Array<I, decltype(A::operands)::length> first;
    // 0 for a team that has run out of rows.
    I packs;

    template <int operand, class T> INLINE T* address(I pack) const {
        return elements<T>(a.operands[operand]) + (first[operand] + pack * (W > 1 ? W : (I)a.steps[operand]));
    }

    template <int operand, class T> INLINE void refill(Input<operand, T>& input, I begin) const {
        if (a.operands[operand].kind != 0) {
            UNROLL for (int turn = 0; turn < TURNS; turn++) input.packs[turn] = narrow<T>(repeat<W>(number<Wide<T>>(a.operands[operand])));
            return;
        }
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            I pack = begin + turn * size_of(a.team);
            if (pack < packs) input.packs[turn] = load_aligned<W>(address<operand, T>(pack));
        }
    }

    template <int operand, class T> INLINE Input<operand, T> input() const {
        Input<operand, T> input;
        if (held) refill(input, member_of(a.team));
        return input;
    }

    // Calls `f(turn, pack, widened packs of the inputs...)` for each of this thread's packs.
    template <class F, class... Inputs> INLINE void for_each_pack(F f, Inputs&... inputs) const {
        for (I begin = member_of(a.team); begin < packs; begin += TURNS * size_of(a.team)) {
            if (!held) (refill(inputs, begin), ...);
            UNROLL for (int turn = 0; turn < TURNS; turn++) {
                I pack = begin + turn * size_of(a.team);
                if (pack < packs) f(turn, pack, widen(inputs.packs[turn])...);
            }
            if (held) break;
        }
    }

    // This thread's part of the sum of `term(elements of the inputs...)`, which is an `F`, or a `Terms` of them.
    template <class F, class Term, class... Inputs> INLINE auto own_sums(Term term, Inputs&... inputs) const {
        constexpr int K = sizeof(term(widen(inputs.packs[0]).lanes[0]...)) / sizeof(F);
        Terms<Total<F>, K> totals = {};
        for_each_pack([&](int, I, auto... x) {
            Terms<F, K> part = {term(x.lanes[0]...)};
            UNROLL for (int lane = 1; lane < W; lane++) part = part + Terms<F, K>{term(x.lanes[lane]...)};
            UNROLL for (int k = 0; k < K; k++) totals.at[k] += part.at[k];
        }, inputs...);
        return totals;
    }

    // The whole sums.
    template <class F, class Term, class... Inputs> INLINE auto sums(Term term, Inputs&... inputs) const {
        return sum_over(a.team, own_sums<F>(term, inputs...));
    }

    // An operand's row gets `f(position, elements of the inputs...)`.
    template <int operand, class T, class F, class... Inputs> INLINE void write(F f, Inputs&... inputs) const {
        for_each_pack([&](int, I pack, auto... x) {
            Pack<Wide<T>, W> y;
            UNROLL for (int lane = 0; lane < W; lane++) y.lanes[lane] = f(pack * W + lane, x.lanes[lane]...);
            store_aligned(address<operand, T>(pack), y);
        }, inputs...);
    }

    // The operands that have one element for each row.
    template <int operand, class T> INLINE T get() const { return elements<T>(a.operands[operand])[first[operand]]; }
    template <int operand, class T> INLINE void set(T value) const {
        if (is_leader()) elements<T>(a.operands[operand])[first[operand]] = value;
    }
    INLINE bool is_leader() const { return packs > 0 && member_of(a.team) == 0; }
};

template <class R, class A, class F> INLINE void for_each_row(const A& a, F f) {
    typedef typename R::I I;
    for_each_in_team(a.team, (I)a.rows.count, [&](I row, bool is_real) {
        f(R{a, locate(a.rows, row), is_real ? (I)a.length / R::width : 0});
    });
}

