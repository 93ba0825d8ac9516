constexpr u32 TILE = 16;

// cuBLAS has no product of most integer types. Each block makes square tiles of the contiguous output.
template <class T, class A> INLINE void integer_product(const A& a) {
    __shared__ T left[TILE][TILE], right[TILE][TILE];
    u32 y = threadIdx.x / TILE, x = threadIdx.x % TILE;
    u64 down = (a.rows + TILE - 1) / TILE, across = (a.columns + TILE - 1) / TILE;
    for (u64 tile = blockIdx.x; tile < a.batch * down * across; tile += gridDim.x) {
        u64 matrix = tile / (down * across), row = tile / across % down * TILE + y, column = tile % across * TILE + x;
        T sum = 0;
        for (u64 first = 0; first < a.inner; first += TILE) {
            bool in_left = row < a.rows && first + x < a.inner, in_right = first + y < a.inner && column < a.columns;
            left[y][x] = in_left ? ((const T*)a.left)[(matrix * a.rows + row) * a.inner + first + x] : 0;
            right[y][x] = in_right ? ((const T*)a.right)[(matrix * a.inner + first + y) * a.columns + column] : 0;
            __syncthreads();
            UNROLL for (u32 k = 0; k < TILE; k++) sum = fn::Add(sum, fn::Mul(left[y][k], right[k][x]));
            __syncthreads();
        }
        if (row < a.rows && column < a.columns) ((T*)a.output)[(matrix * a.rows + row) * a.columns + column] = sum;
    }
}

