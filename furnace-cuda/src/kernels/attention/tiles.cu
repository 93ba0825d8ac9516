
// Tiles of 16-bit matrices on their way from global memory, through shared memory, to the tensor cores.

static_assert(__CUDA_ARCH__ >= 800);

#define FOR(i, count) UNROLL for (int i = 0; i < (count); i++)
#define LANE ((int)(threadIdx.x % 32))

extern __shared__ __align__(16) u16 shared[];

INLINE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Starts a copy of 16 bytes into shared memory, or if not `is_real` of zeros.
INLINE void start_copy(void* to, const void* from, bool is_real) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(is_real ? 16 : 0) : "memory");
}

INLINE void await_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

// Loads four 8 x 8 matrices. Lane `8 * i + r` names row `r` of matrix `i`.
template <bool transposed> INLINE void load_matrices(u32 (&to)[4], const u16* row) {
#define LDMATRIX(HOW) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" HOW ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory")
    if constexpr (transposed) LDMATRIX(".trans");
    else LDMATRIX("");
}

// sums (16 x 8) += left (16 x 16) times right (16 x 8)
template <class T> INLINE void multiply_add(f32 (&sums)[4], const u32 (&left)[4], const u32* right) {
#define MMA(TYPE) \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 " \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))
    if constexpr (is_same<T, bf16>) MMA("bf16");
    else MMA("f16");
}

template <class T> INLINE u32 narrowed_pair(f32 low, f32 high) {
    u32 pair;
    if constexpr (is_same<T, bf16>) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// A matrix in global memory. Its rows are contiguous, start at multiples of 16 bytes, and hold a multiple of 8 elements.
struct Matrix {
    u16* start;
    u64 stride;
    int rows, width;
};

// A block of WARPS warps owns some rows of one matrix, TILES * 16 for each warp. The rows of others pass by it, STEP at a time.
// Every row is padded with zeros to WIDTH elements.
template <class Element, int SIXTEENS, int TILES_, int WARPS, int STEP_, bool IN_REGISTERS> struct Tiling {
    typedef Element T;
    static constexpr int WIDTH = 16 * SIXTEENS, TILES = TILES_, STEP = STEP_;
    static constexpr int THREADS = 32 * WARPS, WARP_ROWS = 16 * TILES, OWNED = WARP_ROWS * WARPS;
    // Sixteen spare bytes a row keep `ldmatrix` free of bank conflicts.
    static constexpr int PITCH = WIDTH + 8;

    // A lane's share of the warp's rows. Element `[m][n][2 * half + e]` lies in `row(m, half)` and `column(n, e)`.
    template <int COLUMNS> using Sums = f32[TILES][COLUMNS / 8][4];

    static INLINE int warp_row() { return threadIdx.x / 32 * WARP_ROWS; }
    static INLINE int row(int m, int half) { return warp_row() + 16 * m + 8 * half + LANE / 4; }
    static INLINE int column(int n, int e) { return 8 * n + LANE % 4 * 2 + e; }

    // Starts copying COUNT rows, from `first` on. What lies outside the matrix becomes zeros.
    template <int COUNT> static INLINE void fetch(u16* tile, const Matrix& matrix, int first) {
        // A thread keeps to its column, so that each address is the last one and a constant.
        constexpr int ACROSS = WIDTH <= 32 ? 4 : WIDTH <= 64 ? 8 : WIDTH <= 128 ? 16 : 32, DOWN = THREADS / ACROSS;
        int row = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * 8;
        if (8 * ACROSS > WIDTH && column >= WIDTH) return;
        const u16* from = matrix.start + (first + row) * matrix.stride + column;
        int rows_left = column < matrix.width ? matrix.rows - first - row : 0;
        FOR(turn, (COUNT + DOWN - 1) / DOWN) {
            if (COUNT % DOWN != 0 && turn * DOWN + row >= COUNT) break;
            start_copy(tile + (turn * DOWN + row) * PITCH + column, from, turn * DOWN < rows_left);
            from += DOWN * matrix.stride;
        }
    }

    // The warp's part of a tile of OWNED rows, as the left operand of products.
    struct Rows {
        const u16* lane_row;
        u32 held[TILES][IN_REGISTERS ? SIXTEENS : 1][4];

        INLINE Rows(const u16* tile) : lane_row(tile + (warp_row() + LANE % 16) * PITCH + LANE / 16 * 8) {
            if constexpr (IN_REGISTERS) FOR(m, TILES) FOR(k, SIXTEENS) read(held[m][k], m, k);
        }
        INLINE void read(u32 (&to)[4], int m, int k) const { load_matrices<false>(to, lane_row + 16 * m * PITCH + 16 * k); }
        INLINE void get(u32 (&to)[4], int m, int k) const {
            if constexpr (IN_REGISTERS) FOR(r, 4) to[r] = held[m][k][r];
            else read(to, m, k);
        }
    };

    // products = rows times the transpose of a tile of STEP rows
    static INLINE void times_transposed(Sums<STEP>& products, const Rows& rows, const u16* tile) {
        const u16* lane_row = tile + (LANE % 8 + LANE / 16 * 8) * PITCH + LANE / 8 % 2 * 8;
        FOR(m, TILES) FOR(n, STEP / 8) FOR(e, 4) products[m][n][e] = 0;
        FOR(k, SIXTEENS) {
            u32 left[TILES][4], right[4];
            FOR(m, TILES) rows.get(left[m], m, k);
            FOR(n, STEP / 16) {
                load_matrices<false>(right, lane_row + 16 * n * PITCH + 16 * k);
                FOR(m, TILES) FOR(half, 2) multiply_add<T>(products[m][2 * n + half], left[m], right + 2 * half);
            }
        }
    }

    // sums += weights times the first columns of a tile. Two blocks of sums side by side have the layout of a left operand.
    template <int EIGHTS>
    static INLINE void add_product(f32 (&sums)[TILES][EIGHTS][4], const Sums<STEP>& weights, const u16* tile) {
        const u16* lane_row = tile + LANE % 16 * PITCH + LANE / 16 * 8;
        FOR(k, STEP / 16) {
            u32 left[TILES][4], right[4];
            FOR(m, TILES) FOR(r, 4) {
                const f32* pair = weights[m][2 * k + r / 2] + r % 2 * 2;
                left[m][r] = narrowed_pair<T>(pair[0], pair[1]);
            }
            FOR(n, EIGHTS / 2) {
                load_matrices<true>(right, lane_row + 16 * k * PITCH + 16 * n);
                FOR(m, TILES) FOR(half, 2) multiply_add<T>(sums[m][2 * n + half], left[m], right + 2 * half);
            }
        }
    }

    // Writes the block's rows, from `first` on, 16 bytes a lane. They pass through the warp's own part of a tile of OWNED rows.
    template <int EIGHTS>
    static INLINE void store(const Matrix& matrix, int first, const f32 (&sums)[TILES][EIGHTS][4], f32 scale, u16* tile) {
        __syncwarp();
        FOR(m, TILES) FOR(n, EIGHTS) FOR(half, 2) {
            const f32* pair = sums[m][n] + 2 * half;
            *(u32*)(tile + row(m, half) * PITCH + column(n, 0)) = narrowed_pair<T>(pair[0] * scale, pair[1] * scale);
        }
        __syncwarp();
        FOR(turn, WARP_ROWS * EIGHTS / 32) {
            int piece = 32 * turn + LANE, row = warp_row() + piece / EIGHTS, column = piece % EIGHTS * 8;
            if (first + row < matrix.rows && column < matrix.width) {
                *(uint4*)(matrix.start + (first + row) * matrix.stride + column) = *(uint4*)(tile + row * PITCH + column);
            }
        }
    }
};

// Combines the values of the four lanes that share a row of sums.
template <class F> INLINE f32 over_row(f32 value, F join) {
    FOR(bit, 2) value = join(value, __shfl_xor_sync(~0u, value, 1 << bit));
    return value;
}

INLINE f32 sum_over_row(f32 value) {
    return over_row(value, [](f32 x, f32 y) { return x + y; });
}

