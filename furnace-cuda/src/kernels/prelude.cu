
// Conversions.

// The low bytes of a value as another type, padded with zeros.
template <class To, class From> INLINE To reinterpret(From from) {
    To to = {};
    memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

template <class T> INLINE T infinity() { return (T)__int_as_float(0x7f800000); }
template <class T> INLINE T not_a_number() { return (T)__int_as_float(0x7fc00000); }

template <class T> INLINE T highest() {
    if constexpr (is_float<T>) return infinity<T>();
    else if constexpr ((T)-1 > (T)0) return (T)-1;
    else return (T)(~0ull >> (65 - 8 * sizeof(T)));
}

template <class T> INLINE T lowest() {
    if constexpr (is_float<T>) return -infinity<T>();
    else if constexpr ((T)-1 > (T)0) return (T)0;
    else return (T)(-highest<T>() - 1);
}

// As Rust's `as` does it: integers wrap, and a float saturates, with NaN giving 0.
template <class To, class From> INLINE To cast(From x) {
    if constexpr (is_same<To, From>) {
        return x;
    } else if constexpr (is_same<From, f16>) {
        f32 wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
        return cast<To>(wide);
    } else if constexpr (is_same<From, bf16>) {
        return cast<To>(__uint_as_float((u32)x.bits << 16));
    } else if constexpr (is_same<To, f16>) {
        f16 narrow;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"((f32)x));
        return narrow;
    } else if constexpr (is_same<To, bf16>) {
#if __CUDA_ARCH__ >= 800
        u32 pair;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0f), "f"((f32)x));
        return bf16{(u16)pair};
#else
        u32 bits = __float_as_uint((f32)x);
        return bf16{(u16)((x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
    } else if constexpr (is_float<From> && !is_float<To> && !is_same<To, bool>) {
        return x != x ? 0 : x <= (From)lowest<To>() ? lowest<To>() : x >= (From)highest<To>() ? highest<To>() : (To)x;
    } else {
        return (To)x;
    }
}

// Memory.

// Elements that are moved with one instruction.
template <class T, int W> struct alignas(sizeof(T) * W < 16 ? sizeof(T) * W : 16) Pack { T lanes[W]; };

template <int W, class T> INLINE Pack<T, W> repeat(T value) {
    Pack<T, W> pack;
    UNROLL for (int lane = 0; lane < W; lane++) pack.lanes[lane] = value;
    return pack;
}

// A pack as it lies in memory. Small elements stay together in words until they are used: taking them apart sooner would make a
// thread wait for one load before it starts the next.
template <class T, int W> struct alignas(Pack<T, W>) Stored {
    typedef Either<(sizeof(T) < 4 && sizeof(T) * W >= 4), u32, T> Word;
    Word words[sizeof(T) * W / sizeof(Word)];
};

template <class T, int W> INLINE Pack<T, W> unpack(Stored<T, W> stored) { return reinterpret<Pack<T, W>>(stored); }

template <class T, int W> INLINE Pack<Wide<T>, W> widen(Stored<T, W> stored) {
    Pack<Wide<T>, W> wide;
    UNROLL for (int lane = 0; lane < W; lane++) {
        if constexpr (is_same<T, bf16> && W > 1) {
            wide.lanes[lane] = __uint_as_float(lane % 2 ? stored.words[lane / 2] & 0xffff0000 : stored.words[lane / 2] << 16);
        } else {
            wide.lanes[lane] = cast<Wide<T>>(unpack(stored).lanes[lane]);
        }
    }
    return wide;
}

template <class T, class From, int W> INLINE Stored<T, W> narrow(Pack<From, W> wide) {
#if __CUDA_ARCH__ >= 800
    if constexpr (is_half<T> && is_same<From, f32> && W > 1) {
        Stored<T, W> stored;
        UNROLL for (int pair = 0; pair < W / 2; pair++) {
            f32 low = wide.lanes[2 * pair], high = wide.lanes[2 * pair + 1];
            if (is_same<T, bf16>) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(stored.words[pair]) : "f"(high), "f"(low));
            else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(stored.words[pair]) : "f"(high), "f"(low));
        }
        return stored;
    }
#endif
    Pack<T, W> pack;
    UNROLL for (int lane = 0; lane < W; lane++) pack.lanes[lane] = cast<T>(wide.lanes[lane]);
    return reinterpret<Stored<T, W>>(pack);
}

// The compiler's own vectors, which it never splits into narrower accesses.
template <class T, int W, int bytes = sizeof(T) * W>
using Access = Either<bytes == 16, uint4, Either<bytes == 8, uint2, Either<bytes == 4, u32, Stored<T, W>>>>;

// These two are for packs that the host has found to be aligned.
template <int W, class T> INLINE Stored<T, W> load_aligned(const T* first) {
    return reinterpret<Stored<T, W>>(*(const Access<T, W>*)first);
}
template <class T, class From, int W> INLINE void store_aligned(T* first, Pack<From, W> pack) {
    *(Access<T, W>*)first = reinterpret<Access<T, W>>(narrow<T>(pack));
}

// These two are for packs whose alignment a view's offset may have broken.
template <int W, class T> INLINE Stored<T, W> load(const T* first) {
    if (W == 1 || (u64)first % alignof(Pack<T, W>) == 0) return load_aligned<W>(first);
    Pack<T, W> pack;
    UNROLL for (int lane = 0; lane < W; lane++) pack.lanes[lane] = first[lane];
    return narrow<T>(pack);
}
template <int W, class T> INLINE void store(T* first, Pack<T, W> pack) {
    if (W == 1 || (u64)first % alignof(Pack<T, W>) == 0) {
        store_aligned(first, pack);
    } else {
        UNROLL for (int lane = 0; lane < W; lane++) first[lane] = pack.lanes[lane];
    }
}

// An address that is known to be in global memory cannot alias shared memory, and has cheaper instructions.
#if __CUDACC_VER_MAJOR__ >= 13
template <class T> INLINE T* global(u64 address) { return (T*)__cvta_global_to_generic(address); }
#else
// NVRTC 12.0 never ends on many kernels that say so.
template <class T> INLINE T* global(u64 address) { return (T*)address; }
#endif
template <class T> INLINE T* elements(Operand tensor) { return global<T>(tensor.value); }

// An operand that is not a tensor: the bits themselves, or in a graph the address of a run-time number.
template <class T> INLINE T number(Operand operand) {
    return operand.kind == 1 ? reinterpret<T>(operand.value) : *(const T*)operand.value;
}

// A widened element of an operand. A number is wide already.
template <class T, class I> INLINE Wide<T> fetch(Operand operand, I at) {
    return operand.kind != 0 ? number<Wide<T>>(operand) : cast<Wide<T>>(elements<T>(operand)[at]);
}

// Positions.

#define FOR_EACH_IN_GRID(I, i, count) \
    for (I i = (I)blockIdx.x * blockDim.x + threadIdx.x; i < (I)(count); i += (I)gridDim.x * blockDim.x)

INLINE u32 divide(u32 dividend, Divisor by) { return (__umulhi(dividend, by.multiplier) + dividend) >> by.shift; }
INLINE u64 divide(u64 dividend, Divisor by) { return dividend / by.value; }

// Where item `i` of a walk lies in each operand.
template <class I, class Axes> INLINE auto locate(const Axes& walk, I i) {
    constexpr int N = decltype(walk.axes[0].strides)::length;
    Array<I, N> at = {};
    int last = (int)walk.rank - 1;
    _Pragma("unroll 1") for (int axis = 0; axis < last; axis++) {
        I outer = divide(i, walk.axes[axis].size), index = i - outer * (I)walk.axes[axis].size.value;
        UNROLL for (int k = 0; k < N; k++) at[k] += index * (I)walk.axes[axis].strides[k];
        i = outer;
    }
    UNROLL for (int k = 0; k < N; k++) at[k] += i * (I)walk.axes[last].strides[k];
    return at;
}

// Teams.

INLINE u32 size_of(Team team) { return 1u << team.bits; }
INLINE u32 member_of(Team team) { return threadIdx.x >> team.first_bit & (size_of(team) - 1); }
INLINE u32 teams_in_block(Team team) { return blockDim.x >> team.bits; }
INLINE u32 number_of(Team team) { return threadIdx.x >> (team.first_bit ? 0 : team.bits) & (teams_in_block(team) - 1); }

// Any value as whole words, which can be shuffled, and have no padding to leave unwritten.
template <class T> using Words = Array<u32, (sizeof(T) + 3) / 4>;

// The threads of a block that have the same place in each of its teams, whose members must be neighbours.
INLINE Team across_teams(Team team) { return {team.bits, 31 - __clz(blockDim.x) - team.bits}; }

// Neighbouring threads have neighbouring words, which lie in different banks.
template <int WORDS> __device__ Array<u32, 256>* slots_for_each_thread() {
    __shared__ Array<u32, 256> slots[WORDS];
    return slots;
}

// Gives each member of a team the combination of all their values. Every thread of the block must call it.
template <class T, class F> INLINE T combine(Team team, T value, F join) {
    u32 end = team.first_bit + team.bits;
    _Pragma("unroll 1") for (u32 bit = team.first_bit; bit < min(end, 5u); bit++) {
        Words<T> words = reinterpret<Words<T>>(value);
        UNROLL for (int at = 0; at < words.length; at++) words[at] = __shfl_xor_sync(~0u, words[at], 1 << bit);
        value = join(value, reinterpret<T>(words));
    }
    u32 first = max(team.first_bit, 5u);
    if (end > first) {
        Words<T> words = reinterpret<Words<T>>(value);
        auto slots = slots_for_each_thread<Words<T>::length>();
        auto value_of = [&](u32 thread) {
            UNROLL for (int at = 0; at < words.length; at++) words[at] = slots[at][thread];
            return reinterpret<T>(words);
        };
        UNROLL for (int at = 0; at < words.length; at++) slots[at][threadIdx.x] = words[at];
        __syncthreads();
        u32 leader = threadIdx.x & ~((1u << end) - (1u << first));
        value = value_of(leader);
        _Pragma("unroll 1") for (u32 other = 1u << first; other < 1u << end; other += 1u << first) value = join(value, value_of(leader + other));
        __syncthreads();
    }
    return value;
}

template <class T> INLINE T sum_over(Team team, T value) {
    return combine(team, value, [](T a, T b) { return a + b; });
}

// Calls `f(item, is_real)` for each item of this thread's team. All teams of a block make as many calls, so that they can
// `combine`: those that have run out get item 0 again.
template <class I, class F> INLINE void for_each_in_team(Team team, I count, F f) {
    for (I first = (I)blockIdx.x * teams_in_block(team); first < count; first += (I)gridDim.x * teams_in_block(team)) {
        I item = first + number_of(team);
        f(item < count ? item : 0, item < count);
    }
}

// Faults. `fault.rs` reads the note.

INLINE void report(const Reporter& reporter, i64 index, i64 size) {
    u64* note = (u64*)number<u64>(reporter.note);
    if (atomicExch(note, 1ull) == 0) {
        note[1] = index;
        note[2] = size;
        UNROLL for (int at = 0; at < reporter.operation.length; at++) note[3 + at] = reporter.operation[at];
    }
}

