// The backward pass computes the weights again, once for the queries' gradient and once for the keys' and values'. So no two
// blocks add to the same element, and the results are repeatable.

// The rounding of a larger log-sum-exp, as on a row that is masked with -1e9, would show in the weights.
constexpr f32 LARGEST_LOGSUMEXP = 256;

// What turns a query's scores into weights, and the gradient of its weights into that of its scores.
struct Summary {
    f32 shift, log2_total;
    // The sum of `output * doutput`, which is that of `weights * dweights`.
    f32 mean_gradient;

    INLINE f32 weight(f32 score, f32 factor) const { return fast_exp2(fmaf(score - shift, factor, -log2_total)); }
};

// For each head, a line of `padded_queries` for each of the three fields.
template <class H, class A> INLINE f32* summaries_of(const H& head, const A& a) {
    return (f32*)a.summaries + (u64)head.number * 3 * a.padded_queries;
}

// The sum of the products of two rows, which four lanes share.
template <class L> INLINE f32 dot_product(const Matrix& left, int row, const u16* right) {
    typedef Pack<typename L::T, 8> Piece;
    f32 sum = 0;
    FOR(turn, (L::WIDTH + 31) / 32) {
        int column = 32 * turn + LANE % 4 * 8;
        if (row >= left.rows || column >= left.width) continue;
        Piece x = *(const Piece*)(left.start + row * left.stride + column), y = *(const Piece*)(right + column);
        FOR(e, 8) sum = fmaf(cast<f32>(x.lanes[e]), cast<f32>(y.lanes[e]), sum);
    }
    return sum_over_row(sum);
}

// A block owns queries. It also writes their summaries, so it runs before `keys_gradient`.
template <class L, bool MASKED, bool DROPS, class A> INLINE void queries_gradient(const A& a) {
    Head<L, MASKED, decltype(a.problem)> head(a.problem);
    int first_query = (a.problem.blocks - 1 - head.block) * L::OWNED;
    u16 *second_tile = shared + L::OWNED * L::PITCH, *room = second_tile + L::OWNED * L::PITCH;
    L::template fetch<L::OWNED>(shared, head.matrix(a.problem.query), first_query);
    L::template fetch<L::OWNED>(second_tile, head.matrix(a.doutput), first_query);
    await_copies();
    typename L::Rows queries(shared), doutputs(second_tile);

    Summary summary[L::TILES][2];
    bool is_rounded = false;
    FOR(m, L::TILES) FOR(half, 2) {
        int query = first_query + L::row(m, half);
        f32 logsumexp = query < head.queries() ? ((const f32*)a.logsumexp)[(u64)head.number * head.queries() + query] : 0;
        is_rounded |= fabsf(logsumexp) > LARGEST_LOGSUMEXP;
        f32 mean_gradient = dot_product<L>(head.matrix(a.output), query, second_tile + L::row(m, half) * L::PITCH);
        summary[m][half] = {0, logsumexp * LOG2_E, mean_gradient};
    }
    if (__syncthreads_or(is_rounded)) {
        RunningSoftmax softmax[L::TILES][2];
        head.for_each_step_of_keys(room, first_query, 0, head.keys(), [&](int first_key, const u16* keys, const u16*) {
            typename L::template Sums<L::STEP> scores;
            L::times_transposed(scores, queries, keys);
            head.template apply_masks<false>(scores, first_query, first_key);
            FOR(m, L::TILES) FOR(half, 2) softmax[m][half].advance(scores[m], half, head.factor());
        });
        FOR(m, L::TILES) FOR(half, 2) {
            f32 total = sum_over_row(softmax[m][half].total);
            summary[m][half].shift = softmax[m][half].shift();
            summary[m][half].log2_total = total == 0 ? 0 : log2f(total);
        }
        __syncthreads();
    }
    FOR(m, L::TILES) FOR(half, 2) {
        int query = first_query + L::row(m, half);
        // The queries that only fill the tile get weights of 0.
        if (query >= head.queries()) summary[m][half].log2_total = infinity<f32>();
        if (LANE % 4 != 0) continue;
        f32* fields = summaries_of(head, a) + query;
        fields[0] = summary[m][half].shift;
        fields[a.padded_queries] = summary[m][half].log2_total;
        fields[2 * a.padded_queries] = summary[m][half].mean_gradient;
    }

    typename L::template Sums<L::WIDTH> dquery = {};
    head.for_each_step_of_keys(room, first_query, 0, head.keys(), [&](int first_key, const u16* keys, const u16* values) {
        typename L::template Sums<L::STEP> scores, gradients;
        L::times_transposed(scores, queries, keys);
        head.template apply_masks<false>(scores, first_query, first_key);
        L::times_transposed(gradients, doutputs, values);
        if constexpr (DROPS) head.drop(gradients, first_query, first_key);
        FOR(m, L::TILES) FOR(n, L::STEP / 8) FOR(e, 4) {
            const Summary& row = summary[m][e / 2];
            gradients[m][n][e] = row.weight(scores[m][n][e], head.factor()) * (gradients[m][n][e] - row.mean_gradient);
        }
        L::add_product(dquery, gradients, keys);
    });
    L::store(head.matrix(a.dquery), first_query, dquery, a.problem.scale, shared);
}

// A block owns keys, so its scores are the transposed ones. The sums of wide heads do not fit in registers, and then each of two
// layers of the grid takes half of the columns.
template <class L, bool MASKED, bool DROPS, class A> INLINE void keys_gradient(const A& a) {
    constexpr int TILE = L::STEP * L::PITCH, STAGE = 2 * TILE + 6 * L::STEP, COLUMNS = L::WIDTH > 128 ? L::WIDTH / 2 : L::WIDTH;
    Head<L, MASKED, decltype(a.problem)> head(a.problem);
    int first_key = head.block * L::OWNED, first_column = COLUMNS == L::WIDTH ? 0 : blockIdx.y * COLUMNS;
    u16 *second_tile = shared + L::OWNED * L::PITCH, *room = second_tile + L::OWNED * L::PITCH;

    // A stage holds a step's queries, the gradients of their outputs, and their summaries.
    Matrix query = head.matrix(a.problem.query), doutput = head.matrix(a.doutput);
    auto stage = [&](int first) { return room + (u32)first / L::STEP % 2 * STAGE; };
    auto fetch = [&](int first) {
        L::template fetch<L::STEP>(stage(first), query, first);
        L::template fetch<L::STEP>(stage(first) + TILE, doutput, first);
        FOR(turn, (3 * L::STEP / 4 + L::THREADS - 1) / L::THREADS) {
            u32 at = 4 * (turn * L::THREADS + threadIdx.x);
            const f32* from = summaries_of(head, a) + at / L::STEP * a.padded_queries + first + at % L::STEP;
            if (at < 3 * L::STEP) start_copy((f32*)(stage(first) + 2 * TILE) + at, from, true);
        }
    };
    int begin = a.problem.causal ? first_key / L::STEP * L::STEP : 0;
    L::template fetch<L::OWNED>(shared, head.matrix(a.problem.key, a.problem.group), first_key);
    L::template fetch<L::OWNED>(second_tile, head.matrix(a.problem.value, a.problem.group), first_key);
    if (begin < query.rows) fetch(begin);
    await_copies();
    typename L::Rows keys(shared), values(second_tile);

    typename L::template Sums<COLUMNS> dkey = {}, dvalue = {};
    for (int first = begin; first < query.rows; first += L::STEP) {
        await_copies();
        if (first + L::STEP < query.rows) fetch(first + L::STEP);
        if (a.problem.causal && first + L::STEP <= first_key + L::warp_row()) continue;
        const u16 *queries = stage(first), *doutputs = queries + TILE;
        auto summary = [&](int n, int e) {
            const Pack<f32, 2>* fields = (const Pack<f32, 2>*)(doutputs + TILE) + L::column(n, 0) / 2;
            Pack<f32, 2> shift = fields[0], log2_total = fields[L::STEP / 2], mean_gradient = fields[L::STEP];
            return Summary{shift.lanes[e], log2_total.lanes[e], mean_gradient.lanes[e]};
        };
        typename L::template Sums<L::STEP> weights, gradients;
        L::times_transposed(weights, keys, queries);
        head.template apply_masks<true>(weights, first_key, first);
        L::times_transposed(gradients, values, doutputs);
        FOR(n, L::STEP / 8) FOR(e, 2) {
            Summary column = summary(n, e);
            u32 seed = DROPS ? head.seed(first + L::column(n, e)) : 0;
            FOR(m, L::TILES) FOR(half, 2) {
                f32 &weight = weights[m][n][2 * half + e], &gradient = gradients[m][n][2 * half + e];
                f32 kept = DROPS ? head.dropped(1, seed, first_key + L::row(m, half)) : 1;
                weight = column.weight(weight, head.factor());
                gradient = weight * (gradient * kept - column.mean_gradient);
                weight *= kept;
            }
        }
        L::add_product(dvalue, weights, doutputs + first_column);
        L::add_product(dkey, gradients, queries + first_column);
    }

    auto columns_of = [&](const Heads& tensor) {
        Matrix whole = head.matrix(tensor);
        return Matrix{whole.start + first_column, whole.stride, whole.rows, whole.width - first_column};
    };
    L::store(columns_of(a.dkey), first_key, dkey, a.problem.scale, shared);
    L::store(columns_of(a.dvalue), first_key, dvalue, 1, second_tile);
}

