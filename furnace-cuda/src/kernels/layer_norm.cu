// [y, x, weight, bias, mean, rstd]
template <class R, class T, bool center, class A> INLINE void layer_norm(const A& a) {
    typedef Wide<T> F;
    for_each_row<R>(a, [&](const R& row) {
        auto x = row.template input<1, T>();
        F mean = center ? (F)row.template sums<F>([](F x) { return x; }, x).at[0] / (F)a.length : 0;
        f64 scale = 1;
        if constexpr (sizeof(F) == 8) {
            F largest = 0;
            row.for_each_pack([&](int, auto, auto pack) { UNROLL for (F x : pack.lanes) largest = fmax(largest, fabs(x - mean)); }, x);
            scale = scale_for_squares(combine(a.team, largest, [](F p, F q) { return fmax(p, q); }), a.eps);
        }
        f64 squares = row.template own_sums<F>([&](F x) { return fn::Square((x - mean) * (F)scale); }, x).at[0];
        if (sizeof(F) == 4 && !(squares > 1e-30 && squares < 1e38)) {
            // In `f64`, no square of an `f32` overflows or underflows. Most GPUs are too slow at it to use it always.
            squares = row.template own_sums<f64>([&](F x) { return fn::Square((f64)(x - mean)); }, x).at[0];
        }
        auto weight = row.template input<2, T>();
        auto bias = row.template input<3, T>();
        F rstd = rsqrt(sum_over(a.team, squares) / a.length + a.eps * scale * scale) * scale;
        row.template write<0, T>([&](auto, F x, F weight, F bias) { return fma((x - mean) * rstd, weight, bias); }, x, weight, bias);
        row.template set<4>(mean);
        row.template set<5>(rstd);
    });
}

// [dx, dy, x, weight, mean, rstd]. Where rows are held, a thread has the same columns in each, so the same pass gives each block's
// part of the gradients of the weight and the bias. The parts are laid out as `join_parts` in `reduce.cu` takes them.
template <class R, class T, bool center, class A> INLINE void layer_norm_backward(const A& a) {
    typedef Wide<T> F;
    typedef typename R::I I;
    constexpr int W = R::width;
    Terms<F, 2> columns[R::turns][W] = {};
    for_each_row<R>(a, [&](const R& row) {
        auto dy = row.template input<1, T>();
        auto x = row.template input<2, T>();
        auto weight = row.template input<3, T>();
        F mean = row.template get<4, F>(), rstd = row.template get<5, F>();
        auto normal = [&](F x) { return (x - mean) * rstd; };
        if constexpr (R::is_held) {
            row.for_each_pack([&](int turn, I, Pack<F, W> dy, Pack<F, W> x) {
                UNROLL for (int lane = 0; lane < W; lane++) {
                    Terms<F, 2>& sums = columns[turn][lane];
                    sums = {fma(dy.lanes[lane], normal(x.lanes[lane]), sums.at[0]), sums.at[1] + dy.lanes[lane]};
                }
            }, dy, x);
        }
        auto sums = row.template sums<F>([&](F dy, F x, F weight) { return Terms<F, 2>{dy * weight, dy * weight * normal(x)}; }, dy, x, weight);
        F shift = center ? (F)sums.at[0] / (F)a.length : 0, stretch = (F)sums.at[1] / (F)a.length;
        row.template write<0, T>([&](I, F dy, F x, F weight) { return fma(normal(x), -stretch, dy * weight - shift) * rstd; }, dy, x, weight);
    });
    if constexpr (R::is_held) {
        Team down = across_teams(a.team);
        I packs = (I)a.length / W;
        UNROLL for (int turn = 0; turn < R::turns; turn++) {
            I pack = turn * size_of(a.team) + member_of(a.team);
            UNROLL for (int lane = 0; lane < W; lane++) {
                Terms<F, 2> sums = sum_over(down, columns[turn][lane]);
                if (member_of(down) > 0 || pack >= packs) continue;
                global<Pack<F, 2>>(a.parts)[((u64)blockIdx.x * W + lane) * packs + pack] = {sums.at[0], sums.at[1]};
            }
        }
    }
}

