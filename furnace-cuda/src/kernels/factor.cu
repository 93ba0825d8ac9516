// Factorisations of small matrices. A warp keeps one in shared memory, with a lane for each row. A kernel gives up at a pivot that is
// zero, negative for Cholesky, or not finite: the host then does the whole batch, and words any error.
constexpr int LARGEST = 32, WARPS = 4;

template <class T> struct Square {
    // With an odd length of line, both a row and a column lie in different banks.
    T at[LARGEST][LARGEST + 1];
    // The row that each was exchanged with.
    int exchanged[LARGEST];
};

template <class T> INLINE bool is_usable(T pivot) { return pivot != 0 && isfinite(pivot); }

// Calls `f(matrix, square, where the matrix lies in a and b)`, which says whether it has succeeded.
template <class T, class A, class F> INLINE void for_each_matrix(const A& a, F f) {
    __shared__ Square<T> squares[WARPS];
    Square<T>& square = squares[threadIdx.x / 32];
    int lane = threadIdx.x % 32;
    for (u64 matrix = blockIdx.x * WARPS + threadIdx.x / 32; matrix < a.batch.count; matrix += gridDim.x * WARPS) {
        auto first = locate(a.batch, matrix);
        for (int row = 0; row < a.size && lane < a.size; row++) {
            square.at[row][lane] = global<T>(a.inputs[0])[first[0] + row * a.steps[0][0] + lane * a.steps[0][1]];
        }
        __syncwarp();
        if (!f(matrix, square, first[1]) && lane == 0) atomicExch(global<u32>(a.gave_up), 1);
        __syncwarp();
    }
}

// Gaussian elimination with partial pivoting. It leaves L, less its diagonal of ones, and U.
template <class T> INLINE bool factorise(Square<T>& m, int size) {
    int lane = threadIdx.x % 32;
    for (int k = 0; k < size; k++) {
        struct Candidate { T magnitude; Either<sizeof(T) == 8, i64, i32> row; };
        T own = lane >= k && lane < size ? fabs(m.at[lane][k]) : -1;
        int best = combine(Team{0, 5}, Candidate{own != own ? infinity<T>() : own, lane}, [](Candidate x, Candidate y) {
            return x.magnitude > y.magnitude || (x.magnitude == y.magnitude && x.row < y.row) ? x : y;
        }).row;
        __syncwarp();
        if (lane == 0) m.exchanged[k] = best;
        if (lane < size) {
            T moved = m.at[k][lane];
            m.at[k][lane] = m.at[best][lane];
            m.at[best][lane] = moved;
        }
        __syncwarp();
        if (!is_usable(m.at[k][k])) return false;
        if (lane > k && lane < size) {
            T factor = m.at[lane][k] /= m.at[k][k];
            for (int column = k + 1; column < size; column++) m.at[lane][column] = fma(-factor, m.at[k][column], m.at[lane][column]);
        }
        __syncwarp();
    }
    return true;
}

// Each lane solves for columns of its own, in place in the output.
template <class T, bool lower, bool upper, bool unit, class A> INLINE void solve(const A& a) {
    constexpr bool general = lower && upper;
    for_each_matrix<T>(a, [&](u64 matrix, Square<T>& m, u64 first) {
        int size = a.size;
        if (general && !factorise(m, size)) return false;
        for (int k = 0; k < size && !general && !unit; k++) {
            if (!is_usable(m.at[k][k])) return false;
        }
        for (u64 column = threadIdx.x % 32; column < a.columns; column += 32) {
            auto x = [&](int row) -> T& { return global<T>(a.outputs[0])[(matrix * size + row) * a.columns + column]; };
            auto substitute = [&](int row, int from, int to, bool divides) {
                T rest = x(row);
                for (int k = from; k < to; k++) rest = fma(-m.at[row][k], x(k), rest);
                x(row) = divides ? rest / m.at[row][row] : rest;
            };
            for (int row = 0; row < size; row++) x(row) = global<T>(a.inputs[1])[first + row * a.steps[1][0] + column * a.steps[1][1]];
            for (int row = 0; row < size && general; row++) {
                T moved = x(row);
                x(row) = x(m.exchanged[row]);
                x(m.exchanged[row]) = moved;
            }
            for (int row = 0; row < size && lower; row++) substitute(row, 0, row, !general && !unit);
            for (int row = size - 1; row >= 0 && upper; row--) substitute(row, row + 1, size, !unit);
        }
        return true;
    });
}

template <class T, class A> INLINE void determinant(const A& a) {
    for_each_matrix<T>(a, [&](u64 matrix, Square<T>& m, u64) {
        int lane = threadIdx.x % 32;
        if (!factorise(m, a.size)) return false;
        f64 pivot = lane >= a.size ? 1 : m.exchanged[lane] == lane ? m.at[lane][lane] : -m.at[lane][lane];
        f64 sign = __popc(__ballot_sync(~0u, pivot < 0)) % 2 ? -1 : 1, logarithm = sum_over(Team{0, 5}, log(fabs(pivot)));
        // A partial product may leave the range of floats on its way to a result inside it, so the exponents go apart.
        int exponent;
        f64 fraction = combine(Team{0, 5}, frexp(pivot, &exponent), [](f64 x, f64 y) { return x * y; });
        f64 results[] = {ldexp(fraction, sum_over(Team{0, 5}, exponent)), sign, logarithm};
        UNROLL for (int output = 0; output < 3; output++) {
            if (lane == 0) global<T>(a.outputs[output])[matrix] = results[output];
        }
        return true;
    });
}

template <class T, class A> INLINE void cholesky(const A& a) {
    for_each_matrix<T>(a, [&](u64 matrix, Square<T>& m, u64) {
        int lane = threadIdx.x % 32, size = a.size;
        for (int k = 0; k < size; k++) {
            bool has_row = lane >= k && lane < size;
            T rest = has_row ? m.at[lane][k] : 0;
            for (int column = 0; column < k && has_row; column++) rest = fma(-m.at[lane][column], m.at[k][column], rest);
            T root = sqrt(__shfl_sync(~0u, rest, k));
            if (!is_usable(root)) return false;
            if (has_row) m.at[lane][k] = lane == k ? root : rest / root;
            __syncwarp();
        }
        for (int row = 0; row < size && lane < size; row++) {
            global<T>(a.outputs[0])[(matrix * size + row) * size + lane] = lane <= row ? m.at[row][lane] : 0;
        }
        return true;
    });
}

