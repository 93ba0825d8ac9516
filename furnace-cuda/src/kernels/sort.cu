// A stable merge sort of each row. A block sorts a tile in shared memory, and each later launch merges neighbouring runs. Where only
// the first `count` items are wanted, no run is kept beyond that.
constexpr u32 PER_THREAD = 8, TILE = 256 * PER_THREAD;

// An element's key and first position. They have one size, so that there is no padding.
template <class Key> struct alignas(2 * sizeof(Key)) Item { Key key, position; };

// A key whose order as an unsigned integer is that of the values, with the zeros equal and NaN last.
template <class Key, class T> INLINE Key key_of(T value) {
    constexpr Key TOP = (Key)1 << (8 * sizeof(Key) - 1);
    if constexpr (is_float<T>) {
        Key bits = value == 0 ? 0 : reinterpret<Key>((Either<sizeof(Key) == 8, f64, f32>)value);
        return value != value ? ~(Key)0 : bits & TOP ? ~bits : bits | TOP;
    } else {
        return (Key)(i64)value ^ TOP;
    }
}

// With these gaps, threads whose items are PER_THREAD apart use different banks.
template <class Key> INLINE Item<Key>& in_tile(u32 at) {
    __shared__ Item<Key> padded[TILE + TILE / PER_THREAD];
    return padded[at + at / PER_THREAD];
}

// Two runs are `get(0..middle)` and `get(middle..end)`. This is how many of the first `skipped` items of their merger come from
// the first run, which wins ties.
template <class N, class Get> INLINE N from_first_run(Get get, N middle, N end, N skipped) {
    N least = skipped > end - middle ? skipped - (end - middle) : 0;
    for (N most = min(skipped, middle); least < most;) {
        N half = least + (most - least) / 2;
        if (get(middle + (skipped - 1 - half)).key < get(half).key) most = half;
        else least = half + 1;
    }
    return least;
}

// The next items of that merger.
template <class T, class Get> INLINE void merge(T (&merged)[PER_THREAD], Get get, u32 middle, u32 end, u32 skipped) {
    u32 left = from_first_run(get, middle, end, skipped);
    u32 right = middle + (skipped - left);
    T first = get(min(left, end - 1)), second = get(min(right, end - 1));
    UNROLL for (T& item : merged) {
        bool takes_first = right >= end || (left < middle && first.key <= second.key);
        item = takes_first ? first : second;
        T next = get(min(takes_first ? ++left : ++right, end - 1));
        if (takes_first) first = next;
        else second = next;
    }
}

// The last launch gives positions, and the others leave items for the next.
template <class T, class A> INLINE void put(const A& a, u64 row, u64 at, T item) {
    if (a.is_last) global<i64>(a.output)[row * a.output_length + at] = item.position;
    else global<T>(a.output)[row * a.output_length + at] = item;
}

// A row has `runs` segments of `run_length`, a power of two, so a tile can hold several short rows.
template <class Key, class T, bool descending, class A> INLINE void sort_tiles(const A& a) {
    auto tile = in_tile<Key>;
    u32 length = a.run_length, bits = 31 - __clz(length), own = threadIdx.x * PER_THREAD;
    u64 segments = a.rows * a.runs;
    for (u64 first = (u64)blockIdx.x * (TILE >> bits); first < segments; first += (u64)gridDim.x * (TILE >> bits)) {
        u64 first_row = first / a.runs, run = first % a.runs;
        UNROLL for (u32 turn = 0; turn < PER_THREAD; turn++) {
            u32 at = turn * 256 + threadIdx.x;
            u64 row = first_row + (at >> bits), position = run * length + (at & (length - 1));
            // Padding has the last key, and the sort is stable, so it stays behind.
            Key key = ~(Key)0;
            if (row < a.rows && position < a.input_length) {
                key = key_of<Key>(cast<Wide<T>>(global<T>(a.input)[row * a.input_length + position]));
                key = descending ? ~key : key;
            }
            tile(at) = {key, (Key)position};
        }
        __syncthreads();
        Item<Key> items[PER_THREAD];
        UNROLL for (u32 at = 0; at < PER_THREAD; at++) items[at] = tile(own + at);
        UNROLL for (u32 round = 0; round < PER_THREAD; round++) {
            UNROLL for (u32 at = round % 2; at + 1 < PER_THREAD; at += 2) {
                Item<Key> low = items[at], high = items[at + 1];
                items[at] = high.key < low.key ? high : low;
                items[at + 1] = high.key < low.key ? low : high;
            }
        }
        for (u32 sorted = PER_THREAD;; sorted *= 2) {
            UNROLL for (u32 at = 0; at < PER_THREAD; at++) tile(own + at) = items[at];
            __syncthreads();
            if (sorted == length) break;
            u32 start = own & ~(2 * sorted - 1), kept = min((u64)sorted, a.count);
            auto get = [&](u32 at) { return tile(start + (at < kept ? at : at - kept + sorted)); };
            if (own - start < a.count) merge(items, get, kept, 2 * kept, own - start);
            __syncthreads();
        }
        u32 kept = min((u64)length, a.count);
        for (u32 at = threadIdx.x; at < TILE; at += 256) {
            u64 row = first_row + (at >> bits), rank = at & (length - 1), place = run * kept + rank;
            if (row < a.rows && rank < kept && place < a.output_length) put(a, row, place, tile(at));
        }
        __syncthreads();
    }
}

// A row has `runs` pairs of runs of `run_length`, of which the last may be shorter. A block makes a tile of one merger.
template <class Key, class A> INLINE void merge_runs(const A& a) {
    auto tile = in_tile<Key>;
    // Where the tile's items begin and end in the first run.
    __shared__ Key bounds[2];
    Key kept = min(2 * a.run_length, a.count), tiles = (kept + TILE - 1) / TILE;
    for (Key number = blockIdx.x; number < a.rows * a.runs * tiles; number += gridDim.x) {
        Key skipped = number % tiles * TILE, pair = number / tiles % (Key)a.runs, row = number / tiles / (Key)a.runs;
        Key start = pair * 2 * a.run_length, end = min(2 * a.run_length, a.input_length - start), middle = min((Key)a.run_length, end);
        if (skipped >= end) continue;
        const Item<Key>* runs = global<Item<Key>>(a.input) + (row * a.input_length + start);
        u32 size = min(min(kept, end) - skipped, (Key)TILE), own = threadIdx.x * PER_THREAD;
        if (threadIdx.x < 2) bounds[threadIdx.x] = from_first_run([&](Key at) { return runs[at]; }, middle, end, skipped + threadIdx.x * size);
        __syncthreads();
        Key left = bounds[0], right = middle + (skipped - left);
        u32 from_first = bounds[1] - left;
        Item<Key> items[PER_THREAD];
        UNROLL for (u32 turn = 0; turn < PER_THREAD; turn++) {
            u32 at = turn * 256 + threadIdx.x;
            if (at < size) items[turn] = runs[at < from_first ? left + at : right + (at - from_first)];
        }
        UNROLL for (u32 turn = 0; turn < PER_THREAD; turn++) {
            if (turn * 256 + threadIdx.x < size) tile(turn * 256 + threadIdx.x) = items[turn];
        }
        __syncthreads();
        if (own < size) merge(items, tile, from_first, size, own);
        __syncthreads();
        UNROLL for (u32 at = 0; at < PER_THREAD; at++) {
            if (own < size) tile(own + at) = items[at];
        }
        __syncthreads();
        for (u32 at = threadIdx.x; at < size; at += 256) put(a, row, pair * kept + skipped + at, tile(at));
    }
}

