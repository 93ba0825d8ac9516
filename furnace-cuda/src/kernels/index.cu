// Operand 0 has the index's shape, 1 is the index, 2 is the tensor that it points into, and 3 counts along the dimension.
// Calls `f(own, pointed_at, position, is_valid)` for each element, and reports an index that is not valid.
template <class I, class A, class F> INLINE void for_each_index(const A& a, F f) {
    FOR_EACH_IN_GRID(I, i, a.walk.count) {
        auto at = locate(a.walk, i);
        i64 index = elements<i64>(a.operands[1])[at[1]];
        bool is_valid = (u64)index < a.size;
        if (!is_valid) report(a.reporter, index, a.size);
        f(at[0], at[2] + (I)index * (I)a.stride, (u64)at[3], is_valid);
    }
}

// It moves packs of W neighbours that have one index.
template <class I, int W, class T, class A> INLINE void gather(const A& a) {
    for_each_index<I>(a, [&](I own, I place, u64, bool is_valid) {
        Stored<T, W> picked = {};
        if (is_valid) picked = load_aligned<W>(elements<T>(a.operands[2]) + place);
        store_aligned(elements<T>(a.operands[0]) + own, unpack(picked));
    });
}

template <class I, class Out, class In, class A> INLINE void scatter_add(const A& a) {
    typedef Either<is_float<Out>, Out, u64> Atomic;
    for_each_index<I>(a, [&](I own, I place, u64, bool is_valid) {
        if (is_valid) atomicAdd(elements<Atomic>(a.operands[2]) + place, (Atomic)fetch<In>(a.operands[0], own));
    });
}

// Of two writes to one place the later must win. So this first notes the last position that points at each.
template <class I, class A> INLINE void find_last_writers(const A& a) {
    for_each_index<I>(a, [&](I, I place, u64 position, bool is_valid) {
        if (is_valid) atomicMax((I*)a.last_writers + place, (I)position);
    });
}

template <class I, class T, class A> INLINE void scatter(const A& a) {
    for_each_index<I>(a, [&](I own, I place, u64 position, bool is_valid) {
        if (is_valid && (!a.last_writers || ((I*)a.last_writers)[place] == position)) {
            elements<T>(a.operands[2])[place] = elements<T>(a.operands[0])[own];
        }
    });
}

