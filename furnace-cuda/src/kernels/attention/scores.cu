// What attention's kernels have in common: a block's place in the problem, its scores, and a softmax that goes step by step.

constexpr f32 LOG2_E = 1.4426950408889634f;

INLINE f32 fast_exp2(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The work of one block: one head of one example. `L` is a `Tiling`.
template <class L, bool MASKED, class A> struct Head {
    typedef typename L::template Sums<L::STEP> Scores;
    const A& a;
    // The head's number among those of all examples, and the block's among the head's.
    u32 number, block;
    u32 example, head;

    INLINE Head(const A& a)
        : a(a), number(blockIdx.x / a.blocks), block(blockIdx.x % a.blocks), example(number / a.heads), head(number % a.heads) {}

    INLINE Matrix matrix(const Heads& tensor, u32 group = 1) const {
        u16* start = (u16*)tensor.start + example * tensor.example + head / group * tensor.head;
        return {start, tensor.row, (int)tensor.rows, (int)tensor.width};
    }
    INLINE u32 seed(int query) const { return __ldg((const u32*)a.seeds + 2 * ((u64)number * queries() + min(query, queries() - 1))); }
    // A weight, or its gradient, after dropout.
    INLINE f32 dropped(f32 value, u32 seed, int key) const { return is_kept(seed, key, a.threshold) ? value * a.boost : 0; }

    // Applies the dropout to a step in which the block's rows are queries.
    INLINE void drop(Scores& values, int first_query, int first_key) const {
        FOR(m, L::TILES) FOR(half, 2) {
            u32 own = seed(first_query + L::row(m, half));
            FOR(n, L::STEP / 8) FOR(e, 2) values[m][n][2 * half + e] = dropped(values[m][n][2 * half + e], own, first_key + L::column(n, e));
        }
    }

    INLINE int queries() const { return a.query.rows; }
    INLINE int keys() const { return a.key.rows; }

    // A weight is proportional to `exp2(score * factor())`. Without a mask, the scale is left to this factor.
    INLINE f32 factor() const { return MASKED ? LOG2_E : a.scale * LOG2_E; }

    // Turns products into scores. The block's first row and the step's first column are given.
    template <bool rows_are_keys> INLINE void apply_masks(Scores& scores, int first_row, int first_column) const {
        int warp_row = first_row + L::warp_row();
        int first_query = rows_are_keys ? first_column : warp_row;
        int last_key = rows_are_keys ? warp_row + L::WARP_ROWS - 1 : first_column + L::STEP - 1;
        auto for_each = [&](auto f) {
            FOR(m, L::TILES) FOR(half, 2) FOR(n, L::STEP / 8) FOR(e, 2) {
                int row = first_row + L::row(m, half), column = first_column + L::column(n, e);
                f(scores[m][n][2 * half + e], rows_are_keys ? column : row, rows_are_keys ? row : column);
            }
        };
        if constexpr (MASKED) {
            const u16* mask = matrix(a.mask).start;
            for_each([&](f32& score, int query, int key) {
                u32 at = min(query, queries() - 1) * (u32)a.mask.row + min(key, keys() - 1) * a.mask_step;
                score = fmaf(score, a.scale, cast<f32>(typename L::T{__ldg(mask + at)}));
            });
        }
        if (last_key >= keys() || (a.causal && last_key > first_query)) {
            for_each([&](f32& score, int query, int key) {
                if (key > (a.causal ? min(query, keys() - 1) : keys() - 1)) score = -infinity<f32>();
            });
        }
    }

    // Calls `f(first key, keys, values)` for each step from `begin` to `end` that the warp's queries can see, while the next
    // step is fetched. `room` holds four tiles of STEP rows.
    template <class F> INLINE void for_each_step_of_keys(u16* room, int first_query, int begin, int end, F f) const {
        constexpr int TILE = L::STEP * L::PITCH;
        Matrix key = matrix(a.key, a.group), value = matrix(a.value, a.group);
        auto tiles = [&](int first) { return room + (u32)first / L::STEP % 2 * 2 * TILE; };
        auto fetch = [&](int first) {
            L::template fetch<L::STEP>(tiles(first), key, first);
            L::template fetch<L::STEP>(tiles(first) + TILE, value, first);
        };
        if (a.causal) end = min(end, first_query + L::OWNED);
        if (begin < end) fetch(begin);
        for (int first = begin; first < end; first += L::STEP) {
            await_copies();
            if (first + L::STEP < end) fetch(first + L::STEP);
            if (!a.causal || first < first_query + L::warp_row() + L::WARP_ROWS) f(first, tiles(first), tiles(first) + TILE);
        }
    }
};

// The largest score of a row so far, and this lane's part of the sum of the weights, in which that score weighs 1.
struct RunningSoftmax {
    f32 most = -infinity<f32>(), total = 0;

    // Turns one row of a step's scores into weights, and gives the factor by which the earlier ones must shrink.
    template <int EIGHTS> INLINE f32 advance(f32 (&scores)[EIGHTS][4], int half, f32 factor) {
        f32 before = most;
        FOR(n, EIGHTS) FOR(e, 2) most = fmaxf(most, scores[n][2 * half + e]);
        most = over_row(most, [](f32 x, f32 y) { return fmaxf(x, y); });
        // Subtracting comes first: it is exact for the scores that matter, however large a mask has made them.
        f32 shift = this->shift(), fade = fast_exp2((before - shift) * factor);
        total *= fade;
        FOR(n, EIGHTS) FOR(e, 2) {
            f32& score = scores[n][2 * half + e];
            score = fast_exp2((score - shift) * factor);
            total += score;
        }
        return fade;
    }

    INLINE f32 shift() const { return most == -infinity<f32>() ? 0 : most; }
};

