// What a layer of the grid leaves for one result.
template <class State> using Part = Pack<u32, sizeof(State) <= 4 ? 1 : sizeof(State) <= 8 ? 2 : (sizeof(State) + 15) / 16 * 4>;

// Writes the results of `count` neighbours.
template <class R, int count, class A> INLINE void write_results(const A& a, u64 at, const typename R::State (&states)[count]) {
    typedef typename R::Out Out;
    UNROLL for (int output = 0; output < R::OUTPUTS; output++) {
        Out* first = global<Out>(output == 0 ? a.operands[0].value : a.second_output) + at;
        Pack<Out, count> results;
        UNROLL for (int lane = 0; lane < count; lane++) results.lanes[lane] = R::result(states[lane], output);
        if (a.lane_steps[0] == 1) {
            store(first, results);
        } else {
            UNROLL for (int lane = 0; lane < count; lane++) first[lane * a.lane_steps[0]] = results.lanes[lane];
        }
    }
}

// A thread has a state for each lane of its packs. With several layers in the grid, each leaves its states for `join_parts`,
// laid out as [layer, lane, item of `kept`].
template <class S, class R, class A> INLINE void reduce(const A& a) {
    typedef typename S::I I;
    typedef typename R::State State;
    auto join = [](State x, State y) { return R::join(x, y); };
    for_each_in_team(a.team, (I)a.kept.count, [&](I item, bool is_real) {
        auto first = locate(a.kept, item);
        R reducers[S::width];
        UNROLL for (int lane = 0; lane < S::width; lane++) reducers[lane].begin(a, S::of_result(a, first, lane));
        u32 taken = 0;
        S::template for_each_pack<typename R::In, R::INPUTS>(a, first, is_real, [&](auto at, I pack, auto x, auto y) {
            taken++;
            UNROLL for (int lane = 0; lane < S::width; lane++) {
                reducers[lane].add(a, Element<Wide<typename R::In>, decltype(at)>{
                    x.lanes[lane], y.lanes[lane], S::of_lane(a, at, lane), S::position_of(pack, lane), taken});
            }
        });
        State states[S::results];
        UNROLL for (int lane = 0; lane < S::results; lane++) states[lane] = reducers[lane].state;
        UNROLL for (int lane = S::results; lane < S::width; lane++) states[0] = join(states[0], reducers[lane].state);
        UNROLL for (State& state : states) state = combine(a.team, state, join);
        if (!is_real || member_of(a.team) > 0) return;
        if (gridDim.y == 1) return write_results<R>(a, first[0], states);
        UNROLL for (int lane = 0; lane < S::results; lane++) {
            u64 at = ((u64)blockIdx.y * S::results + lane) * a.kept.count + item;
            global<Part<State>>(a.parts)[at] = reinterpret<Part<State>>(states[lane]);
        }
    });
}

// There are `part_length` parts of each result.
template <class I, class R, class A> INLINE void join_parts(const A& a) {
    typedef typename R::State State;
    I items = a.kept.count, count = items * (I)a.results_in_pack;
    for_each_in_team(a.team, count, [&](I result, bool is_real) {
        State state = R::start();
        _Pragma("unroll 4") for (I part = member_of(a.team); part < (is_real ? (I)a.part_length : 0); part += size_of(a.team)) {
            Part<State> stored = global<Part<State>>(a.parts)[(u64)part * count + result];
            state = R::join(state, reinterpret<State>(stored));
        }
        State joined[] = {combine(a.team, state, [](State x, State y) { return R::join(x, y); })};
        if (!is_real || member_of(a.team) > 0) return;
        write_results<R>(a, locate(a.kept, result % items)[0] + result / items * a.lane_steps[0], joined);
    });
}

// A width of 0 stands for the second launch.
template <class I, int W, bool along, class R, class A> INLINE void reduce_or_join(const A& a) {
    if constexpr (W == 0) join_parts<I, R>(a);
    else reduce<Sweep<I, W, along>, R>(a);
}

