// Bitonic sort of rows that are padded to a power of two. Each element is a key and its first position, which breaks ties.
struct alignas(16) Item { u64 key, position; };

constexpr u32 SORT_TILE = 512;

// A key whose order as an unsigned integer is that of the values, with the zeros equal and NaN last.
template <class T> INLINE u64 key_of(T value) {
    constexpr u64 TOP = 1ull << 63;
    if constexpr (is_float<T>) {
        u64 bits = value == 0 ? 0 : (u64)__double_as_longlong(value);
        return value != value ? ~0ull : bits & TOP ? ~bits : bits | TOP;
    } else {
        return (u64)(i64)value ^ TOP;
    }
}

template <class T, bool descending, class A> INLINE void make_items(const A& a) {
    FOR_EACH_IN_GRID(u64, i, a.count) {
        u64 position = i & (a.padded - 1), key = ~0ull;
        if (position < a.length) {
            key = key_of(cast<Wide<T>>(((const T*)a.values)[(i >> a.padded_bits) * a.length + position]));
            key = descending ? ~key : key;
        }
        ((Item*)a.items)[i] = {key, position};
    }
}

// Orders pair number `pair` of those that are `distance` apart, within a bitonic run of length `run`.
template <class A> INLINE void order_pair(const A& a, Item* items, u64 first, u64 pair, u64 run, u64 distance) {
    u64 low = 2 * pair - (pair & (distance - 1));
    Item x = items[low], y = items[low + distance];
    bool ascending = ((first + low) & (a.padded - 1) & run) == 0;
    if ((x.key > y.key || (x.key == y.key && x.position > y.position)) == ascending) {
        items[low] = y;
        items[low + distance] = x;
    }
}

// One step whose pairs are farther apart than a tile.
template <class A> INLINE void sort_across_tiles(const A& a) {
    FOR_EACH_IN_GRID(u64, pair, a.count / 2) order_pair(a, (Item*)a.items, 0, pair, a.last_run, a.distance);
}

// All steps within a tile, for the runs from `first_run` to `last_run`.
template <class A> INLINE void sort_within_tiles(const A& a) {
    __shared__ Item tile[SORT_TILE];
    for (u64 first = (u64)blockIdx.x * SORT_TILE; first < a.count; first += (u64)gridDim.x * SORT_TILE) {
        u32 size = min(a.count - first, (u64)SORT_TILE);
        for (u32 i = threadIdx.x; i < size; i += blockDim.x) tile[i] = ((Item*)a.items)[first + i];
        __syncthreads();
        for (u64 run = a.first_run; run <= a.last_run; run *= 2) {
            for (u32 distance = min(run, (u64)SORT_TILE) / 2; distance > 0; distance /= 2) {
                if (threadIdx.x < size / 2) order_pair(a, tile, first, threadIdx.x, run, distance);
                __syncthreads();
            }
        }
        for (u32 i = threadIdx.x; i < size; i += blockDim.x) ((Item*)a.items)[first + i] = tile[i];
        __syncthreads();
    }
}

