// What a scan of a dtype accumulates in.
template <class T> using Running = Either<is_float<T>, f64, i64>;

// The position of step `step` along a line.
template <class I, class A> INLINE I position_of(const A& a, I step) { return a.reverse ? (I)a.length - 1 - step : step; }

// A thread takes this many neighbouring steps, so that it moves wide packs and shuffles seldom. It has TURNS of them in flight.
constexpr int STEPS = 4, TURNS = 2;

// [y, x]. A team of neighbours in a warp runs along each line, and each layer of the grid along one part of it. With
// `totals_only` a part leaves just its total. Otherwise it starts from the scanned totals of the parts before it.
template <class I, int reduction, class Out, class In, bool totals_only, class A> INLINE void scan(const A& a) {
    typedef Running<In> T;
    typedef Fold<reduction, T> F;
    u32 size = size_of(a.team), member = member_of(a.team);
    for_each_in_team(a.team, (I)a.lines.count, [&](I line, bool is_real) {
        auto first = locate(a.lines, line);
        T* total = global<T>(a.totals) + ((u64)line * gridDim.y + blockIdx.y);
        T carry = totals_only || blockIdx.y == 0 ? F::start() : total[-1];
        I begin = (I)blockIdx.y * (I)a.part_length, end = min(begin + (I)a.part_length, (I)a.length), own_end = is_real ? end : 0;
        auto is_pack = [&](int operand, I step) { return a.steps[operand] == 1 && !a.reverse && step + STEPS <= own_end; };
        auto at = [&](int operand, I step) { return first[operand] + position_of(a, step) * (I)a.steps[operand]; };
        for (; begin < end; begin += TURNS * STEPS * size) {
            Stored<In, STEPS> stored[TURNS];
            UNROLL for (int turn = 0; turn < TURNS; turn++) {
                I step = begin + (turn * size + member) * STEPS;
                if (is_pack(1, step)) {
                    stored[turn] = load<STEPS>(elements<In>(a.operands[1]) + at(1, step));
                    continue;
                }
                Pack<In, STEPS> x = {};
                UNROLL for (int lane = 0; lane < STEPS; lane++) {
                    if (step + lane < own_end) x.lanes[lane] = elements<In>(a.operands[1])[at(1, step + lane)];
                }
                stored[turn] = narrow<In>(x);
            }
            UNROLL for (int turn = 0; turn < TURNS; turn++) {
                I step = begin + (turn * size + member) * STEPS;
                T own[STEPS];
                UNROLL for (int lane = 0; lane < STEPS; lane++) {
                    T x = step + lane < own_end ? (T)widen(stored[turn]).lanes[lane] : F::start();
                    own[lane] = lane == 0 ? x : F::join(own[lane - 1], x);
                }
                T up_to = own[STEPS - 1];
                for (u32 distance = 1; distance < size; distance *= 2) {
                    T before = __shfl_up_sync(~0u, up_to, distance, size);
                    if (member >= distance) up_to = F::join(before, up_to);
                }
                up_to = F::join(carry, up_to);
                T before = __shfl_up_sync(~0u, up_to, 1, size);
                before = member == 0 ? carry : before;
                carry = __shfl_sync(~0u, up_to, size - 1, size);
                if (totals_only) continue;
                Pack<Out, STEPS> y;
                UNROLL for (int lane = 0; lane < STEPS; lane++) y.lanes[lane] = cast<Out>(F::join(before, own[lane]));
                if (is_pack(0, step)) {
                    store(elements<Out>(a.operands[0]) + at(0, step), y);
                    continue;
                }
                UNROLL for (int lane = 0; lane < STEPS; lane++) {
                    if (step + lane < own_end) elements<Out>(a.operands[0])[at(0, step + lane)] = y.lanes[lane];
                }
            }
        }
        if (totals_only && is_real && member == 0) *total = carry;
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

