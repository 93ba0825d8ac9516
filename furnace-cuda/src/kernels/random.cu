// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): 128 random bits for each counter, under a key.
template <class A> INLINE Array<u64, 2> philox(const A& a, u64 counter) {
    u64 key = fetch<i64>(a.seed, 0), stream = fetch<i64>(a.stream, 0);
    u32 w = counter, x = counter >> 32, y = stream, z = stream >> 32, low = key, high = key >> 32;
    UNROLL for (int round = 0; round < 10; round++) {
        u64 left = (u64)w * 0xD2511F53u, right = (u64)y * 0xCD9E8D57u;
        w = (u32)(right >> 32) ^ x ^ low;
        y = (u32)(left >> 32) ^ z ^ high;
        x = right;
        z = left;
        low += 0x9E3779B9u;
        high += 0xBB67AE85u;
    }
    return {{w | (u64)x << 32, y | (u64)z << 32}};
}

// An item that may need several tries has its number in the counter's low bits, and the try in the rest.
constexpr u64 NEXT_TRY = 1ull << 48;

// The elements come from the counters as they do on the CPU, which gives this kernel a reference: sections of 4,096 elements
// are 2³² counters apart, and 16 counters give first all their low words and then all their high ones.
template <class T, int bits, class A> INLINE void uniform(const A& a) {
    typedef Wide<T> F;
    constexpr u64 PER_WORD = 8 / sizeof(F), GROUP = 32 * PER_WORD, COUNTERS = 4096 / (2 * PER_WORD);
    FOR_EACH_IN_GRID(u64, i, (a.count + GROUP - 1) / GROUP * 16) {
        auto words = philox(a, i / COUNTERS << 32 | i % COUNTERS);
        UNROLL for (int half = 0; half < 2; half++) {
            u64 at = i / 16 * GROUP + (half * 16 + i % 16) * PER_WORD, word = words[half];
            Pack<F, PER_WORD> draws;
            UNROLL for (int draw = 0; draw < PER_WORD; draw++) {
                // With no more bits than the dtype holds, it cannot round up to 1.
                F whole = PER_WORD == 1 ? (F)(word >> (64 - bits)) : (F)((u32)(word >> draw * 32) >> (32 - bits) % 32u);
                draws.lanes[draw] = whole * ((F)1 / (1ull << bits));
            }
            if (at + PER_WORD <= a.count) store(global<T>(a.output) + at, unpack(narrow<T>(draws)));
            else if (at < a.count) global<T>(a.output)[at] = cast<T>(draws.lanes[0]);
        }
    }
}

// Marsaglia's polar method: a uniform point in the unit disc gives two independent samples.
template <class T, class A> INLINE void normal(const A& a) {
    typedef Wide<T> F;
    FOR_EACH_IN_GRID(u64, pair, (a.count + 1) / 2) {
        F u, v, square;
        u64 counter = pair;
        do {
            auto words = philox(a, counter);
            // Odd numerators are symmetric about 0, and never make a radius of 0.
            u = (F)(i64)(words[0] | 1) * ((F)1 / (1ull << 63));
            v = (F)(i64)(words[1] | 1) * ((F)1 / (1ull << 63));
            square = u * u + v * v;
            counter += NEXT_TRY;
        } while (square >= 1);
        F factor = sqrt(-2 * log(square) / square);
        if (2 * pair + 1 < a.count) store(global<T>(a.output) + 2 * pair, Pack<T, 2>{{cast<T>(u * factor), cast<T>(v * factor)}});
        else global<T>(a.output)[2 * pair] = cast<T>(u * factor);
    }
}

// Lemire's method: the high half of `word * range`, skipping the few words that would favour some results.
template <class A> INLINE void integers(const A& a) {
    FOR_EACH_IN_GRID(u64, i, a.count) {
        u64 word, counter = i;
        do {
            word = philox(a, counter)[0];
            counter += NEXT_TRY;
        } while (word * a.range < a.rejected);
        ((u64*)a.output)[i] = a.low + __umul64hi(word, a.range);
    }
}

