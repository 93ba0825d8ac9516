// A sweep gives each team the elements of some results, such as sums or channels, in packs of W. If `along`, a pack's elements
// belong to one result, and otherwise each to another. Each layer of the grid takes a part of the elements.
template <class Index, int W, bool along> struct Sweep {
    typedef Index I;
    static constexpr int width = W, results = along ? 1 : W;
    // The packs of each input that a thread has in flight.
    static constexpr int TURNS = 4;

    // Where a lane lies in each operand, given where its pack does.
    template <class A, class At> static INLINE At of_lane(const A& a, At at, int lane) {
        UNROLL for (int k = 0; k < at.length; k++) at[k] += lane * (I)a.lane_steps[k];
        return at;
    }
    template <class A, class At> static INLINE At of_result(const A& a, At first, int lane) { return along ? first : of_lane(a, first, lane); }
    static INLINE I position_of(I pack, int lane) { return along ? pack * W + lane : pack; }

    // Calls `f(at, pack, x, y)` for each of this thread's packs. Operands 1 to INPUTS give `x` and `y`, widened.
    template <class T, int INPUTS, class A, class At, class F> static INLINE void for_each_pack(const A& a, At first, bool is_real, F f) {
        I begin = (I)blockIdx.y * (I)a.part_length, end = is_real ? min(begin + (I)a.part_length, (I)a.reduced.count) : 0;
        for (begin += member_of(a.team); begin < end; begin += TURNS * size_of(a.team)) {
            At at[TURNS];
            Stored<T, W> packs[TURNS][INPUTS];
            UNROLL for (int turn = 0; turn < TURNS; turn++) {
                I pack = begin + turn * size_of(a.team);
                if (pack >= end) continue;
                at[turn] = locate(a.reduced, pack);
                UNROLL for (int k = 0; k < first.length; k++) at[turn][k] += first[k];
                UNROLL for (int k = 1; k <= INPUTS; k++) packs[turn][k - 1] = load_aligned<W>(elements<T>(a.operands[k]) + at[turn][k]);
            }
            UNROLL for (int turn = 0; turn < TURNS; turn++) {
                I pack = begin + turn * size_of(a.team);
                if (pack < end) f(at[turn], pack, widen(packs[turn][0]), widen(packs[turn][INPUTS - 1]));
            }
        }
    }
};

