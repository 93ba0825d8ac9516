// A query that sees no key has a total of 0, and gives zeros.
INLINE f32 share_of(f32 total) { return total == 0 ? 0 : 1 / total; }
INLINE f32 logsumexp_of(f32 most, f32 total, f32 factor) { return total == 0 ? 0 : fmaf(most, factor / LOG2_E, logf(total)); }

// A block owns queries. The layers of the grid, if there are several, each take a part of the keys.
template <class L, bool MASKED, bool DROPS, class A> INLINE void attend(const A& a) {
    Head<L, MASKED, decltype(a.problem)> head(a.problem);
    // Under a causal mask the last queries see the most keys, so they start first.
    int first_query = (a.problem.blocks - 1 - head.block) * L::OWNED;
    L::template fetch<L::OWNED>(shared, head.matrix(a.problem.query), first_query);
    await_copies();
    typename L::Rows queries(shared);
    typename L::template Sums<L::WIDTH> output = {};
    RunningSoftmax softmax[L::TILES][2];

    int begin = blockIdx.y * a.keys_in_part, end = min(head.keys(), begin + (int)a.keys_in_part);
    u16* room = shared + L::OWNED * L::PITCH;
    head.for_each_step_of_keys(room, first_query, begin, end, [&](int first_key, const u16* keys, const u16* values) {
        typename L::template Sums<L::STEP> weights;
        L::times_transposed(weights, queries, keys);
        head.template apply_masks<false>(weights, first_query, first_key);
        FOR(m, L::TILES) FOR(half, 2) {
            f32 fade = softmax[m][half].advance(weights[m], half, head.factor());
            FOR(n, L::WIDTH / 8) FOR(e, 2) output[m][n][2 * half + e] *= fade;
        }
        if constexpr (DROPS) head.drop(weights, first_query, first_key);
        L::add_product(output, weights, values);
    });

    FOR(m, L::TILES) FOR(half, 2) {
        f32 most = softmax[m][half].most, total = sum_over_row(softmax[m][half].total), share = share_of(total);
        int query = first_query + L::row(m, half);
        u64 row = (u64)head.number * head.queries() + query;
        if (query >= head.queries()) continue;
        if (gridDim.y > 1) {
            float2* part = (float2*)a.parts + (row * gridDim.y + blockIdx.y) * (L::WIDTH / 2 + 1);
            if (LANE % 4 == 0) part[0] = {most, total};
            FOR(n, L::WIDTH / 8) part[1 + L::column(n, 0) / 2] = {output[m][n][2 * half], output[m][n][2 * half + 1]};
        } else {
            if (LANE % 4 == 0) ((f32*)a.logsumexp)[row] = logsumexp_of(most, total, head.factor());
            FOR(n, L::WIDTH / 8) FOR(e, 2) output[m][n][2 * half + e] *= share;
        }
    }
    if (gridDim.y == 1) L::store(head.matrix(a.output), first_query, output, 1, shared);
}

// Joins the parts of the keys. Each is its largest score, its total and `width` sums. A block has a query, and a thread a column.
template <class T, class A> INLINE void join_parts(const A& a) {
    u32 row = blockIdx.x, column = threadIdx.x, length = 2 + a.width;
    const f32* parts = (const f32*)a.parts + (u64)row * a.count * length;
    f32 most = -infinity<f32>(), total = 0, sum = 0;
    _Pragma("unroll 8") for (u32 part = 0; part < a.count; part++) most = fmaxf(most, parts[part * length]);
    if (most == -infinity<f32>()) most = 0;
    _Pragma("unroll 8") for (u32 part = 0; part < a.count; part++) {
        f32 fade = fast_exp2((parts[part * length] - most) * a.factor);
        total = fmaf(fade, parts[part * length + 1], total);
        sum = fmaf(fade, parts[part * length + 2 + column], sum);
    }
    u32 query = row % a.output.rows, head = row / a.output.rows % a.heads, example = row / a.output.rows / a.heads;
    u64 at = example * a.output.example + head * a.output.head + query * a.output.row + column;
    ((T*)a.output.start)[at] = cast<T>(sum * share_of(total));
    if (column == 0) ((f32*)a.logsumexp)[row] = logsumexp_of(most, total, a.factor);
}

