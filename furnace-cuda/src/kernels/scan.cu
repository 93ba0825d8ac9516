// What a scan of a dtype accumulates in.
template <class T> using Running = Either<is_float<T>, f64, i64>;

// The position of step `step` along a line.
template <class I, class A> INLINE I position_of(const A& a, I step) { return a.reverse ? (I)a.length - 1 - step : step; }

// [y, x]. A team of neighbours in a warp runs along each line, and each layer of the grid along one part of it. With
// `totals_only` a part leaves just its total. Otherwise it starts from the scanned totals of the parts before it.
template <class I, int reduction, class Out, class In, bool totals_only, class A> INLINE void scan(const A& a) {
    typedef Running<In> T;
    typedef Fold<reduction, T> F;
    for_each_in_team(a.team, (I)a.lines.count, [&](I line, bool is_real) {
        auto first = locate(a.lines, line);
        T* total = (T*)a.totals + ((u64)line * gridDim.y + blockIdx.y);
        T carry = totals_only || blockIdx.y == 0 ? F::start() : total[-1];
        I begin = (I)blockIdx.y * (I)a.part_length, end = min(begin + (I)a.part_length, (I)a.length);
        for (; begin < end; begin += size_of(a.team)) {
            I step = begin + member_of(a.team), at = position_of(a, step);
            bool has_element = is_real && step < end;
            T value = has_element ? (T)fetch<In>(a.operands[1], first[1] + at * (I)a.steps[1]) : F::start();
            for (u32 distance = 1; distance < size_of(a.team); distance *= 2) {
                T before = __shfl_up_sync(~0u, value, distance, size_of(a.team));
                if (member_of(a.team) >= distance) value = F::join(before, value);
            }
            value = F::join(carry, value);
            if (!totals_only && has_element) elements<Out>(a.operands[0])[first[0] + at * (I)a.steps[0]] = cast<Out>(value);
            carry = __shfl_sync(~0u, value, size_of(a.team) - 1, size_of(a.team));
        }
        if (totals_only && is_real && member_of(a.team) == 0) *total = carry;
    });
}

// [y, a, b]. One thread takes each line: regrouping the products could overflow where the recurrence does not.
template <class I, class T, class A> INLINE void recurrence(const A& a) {
    FOR_EACH_IN_GRID(I, line, a.lines.count) {
        auto first = locate(a.lines, line);
        f64 y = 0;
        for (I step = 0; step < (I)a.length; step++) {
            I at = position_of(a, step);
            auto get = [&](int operand) { return (f64)fetch<T>(a.operands[operand], first[operand] + at * (I)a.steps[operand]); };
            y = step == 0 ? get(2) : get(1) * y + get(2);
            elements<T>(a.operands[0])[first[0] + at * (I)a.steps[0]] = cast<T>(y);
        }
    }
}

// Each true element goes to the place that the count of those up to it gives.
template <class I, class A> INLINE void place_positions(const A& a) {
    const i64* counts = (const i64*)a.counts;
    FOR_EACH_IN_GRID(I, i, a.length) {
        i64 before = i == 0 ? 0 : counts[i - 1];
        if (counts[i] > before && (u64)before < a.room) ((i64*)a.output)[before] = i;
    }
}

