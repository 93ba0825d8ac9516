// Kernels with a thread for each pack of W channels of operand 0. Operands 1 and 2 are inputs, whose spatial dimensions the walk
// leaves out, and the last three give coordinates.

template <class A, class At> INLINE Array<i64, 3> coordinates(const A& a, At at) {
    return {{(i64)(a.operands[3].value + at[3]), (i64)(a.operands[4].value + at[4]), (i64)(a.operands[5].value + at[5])}};
}

template <class I> INLINE I offset(Array<i64, 3> index, const Array<u64, 3>& strides) {
    return (I)index[0] * (I)strides[0] + (I)index[1] * (I)strides[1] + (I)index[2] * (I)strides[2];
}

template <class A> INLINE i64 row_major(const A& a, Array<i64, 3> place) {
    return (place[0] * a.image[1] + place[1]) * a.image[2] + place[2];
}

// Calls `f(found, tap)` for each tap for which `find(dim, tap)` is not negative in any dimension.
template <class A, class Find, class F> INLINE void for_each_tap(const A& a, Find find, F f) {
    for (i64 z = 0; z < a.kernel[0]; z++) {
        i64 found_z = find(0, z);
        for (i64 y = 0; y < a.kernel[1] && found_z >= 0; y++) {
            i64 found_y = find(1, y);
            for (i64 x = 0; x < a.kernel[2] && found_y >= 0; x++) {
                i64 found_x = find(2, x);
                if (found_x >= 0) f(Array<i64, 3>{{found_z, found_y, found_x}}, Array<i64, 3>{{z, y, x}});
            }
        }
    }
}

// The places of the image that a window covers.
template <class A, class F> INLINE void for_each_place(const A& a, Array<i64, 3> window, F f) {
    for_each_tap(a, [&](int dim, i64 tap) {
        i64 place = window[dim] * (i64)a.stride[dim].value + tap * a.dilation[dim] - a.padding[dim];
        return place < a.image[dim] ? place : -1;
    }, f);
}

// The windows that cover a place of the image.
template <class I, class A, class F> INLINE void for_each_window(const A& a, Array<i64, 3> place, F f) {
    for_each_tap(a, [&](int dim, i64 tap) {
        i64 start = place[dim] + a.padding[dim] - tap * a.dilation[dim];
        i64 window = start < 0 ? -1 : (i64)divide((I)start, a.stride[dim]);
        return window * (i64)a.stride[dim].value == start && window < a.count[dim] ? window : -1;
    }, f);
}

template <int W, class T, class I> INLINE Pack<Wide<T>, W> read(Operand tensor, I at) {
    return widen(load_aligned<W>(elements<T>(tensor) + at));
}

// Copies each tap of each window. The coordinates are places in the padded image.
template <class I, int W, class T, class A> INLINE void unfold(const A& a) {
    FOR_EACH_IN_GRID(I, i, a.walk.count) {
        auto at = locate(a.walk, i);
        Array<i64, 3> place = coordinates(a, at);
        bool inside = true;
        UNROLL for (int dim = 0; dim < 3; dim++) {
            place[dim] -= a.padding[dim];
            inside &= (u64)place[dim] < (u64)a.image[dim];
        }
        Stored<T, W> taps = {};
        if (inside) taps = load_aligned<W>(elements<T>(a.operands[1]) + (at[1] + offset<I>(place, a.strides[0])));
        store_aligned(elements<T>(a.operands[0]) + at[0], unpack(taps));
    }
}

// Each place gathers from the windows that cover it, which needs no atomics. If `chosen`, only from those whose index
// in operand 2 names it.
template <class I, int W, class Out, class In, bool chosen, class A> INLINE void fold(const A& a) {
    FOR_EACH_IN_GRID(I, i, a.walk.count) {
        auto at = locate(a.walk, i);
        Array<i64, 3> place = coordinates(a, at);
        i64 own = row_major(a, place);
        Pack<Wide<In>, W> sums = {};
        for_each_window<I>(a, place, [&](Array<i64, 3> window, Array<i64, 3> tap) {
            Pack<i64, W> indices = repeat<W>(own);
            if (chosen) indices = read<W, i64>(a.operands[2], at[2] + offset<I>(window, a.strides[1]));
            auto values = read<W, In>(a.operands[1], at[1] + offset<I>(window, a.strides[0]) + offset<I>(tap, a.tap_strides));
            UNROLL for (int lane = 0; lane < W; lane++) {
                if (indices.lanes[lane] == own) sums.lanes[lane] += values.lanes[lane];
            }
        });
        store_aligned(elements<Out>(a.operands[0]) + at[0], sums);
    }
}

template <class I, int W, class T, class A> INLINE void sum_pool(const A& a) {
    FOR_EACH_IN_GRID(I, i, a.walk.count) {
        auto at = locate(a.walk, i);
        Pack<Wide<T>, W> sums = {};
        for_each_place(a, coordinates(a, at), [&](Array<i64, 3> place, Array<i64, 3>) {
            auto values = read<W, T>(a.operands[1], at[1] + offset<I>(place, a.strides[0]));
            UNROLL for (int lane = 0; lane < W; lane++) sums.lanes[lane] += values.lanes[lane];
        });
        store_aligned(elements<T>(a.operands[0]) + at[0], sums);
    }
}

// Operand 2 gets the indices, and is laid out as operand 0.
template <class I, int W, class T, class A> INLINE void max_pool(const A& a) {
    FOR_EACH_IN_GRID(I, i, a.walk.count) {
        auto at = locate(a.walk, i);
        Pack<Wide<T>, W> maxima = repeat<W>(-infinity<Wide<T>>());
        Pack<I, W> indices = {};
        bool is_first = true;
        for_each_place(a, coordinates(a, at), [&](Array<i64, 3> place, Array<i64, 3>) {
            auto values = read<W, T>(a.operands[1], at[1] + offset<I>(place, a.strides[0]));
            UNROLL for (int lane = 0; lane < W; lane++) {
                Wide<T> value = values.lanes[lane], most = maxima.lanes[lane];
                bool wins = is_first || (!(value <= most) && most == most);
                maxima.lanes[lane] = wins ? value : most;
                indices.lanes[lane] = wins ? (I)row_major(a, place) : indices.lanes[lane];
            }
            is_first = false;
        });
        store_aligned(elements<T>(a.operands[0]) + at[0], maxima);
        store_aligned(elements<i64>(a.operands[2]) + at[2], indices);
    }
}

