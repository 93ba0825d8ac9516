// The gates of one step. A thread takes one unit of one example, whose gates are `size` apart: input, forget, candidate, output.
// It keeps the gates' sums, since the slope of a saturated gate cannot be had from its value.
template <class T, class A> INLINE void lstm_gates(const A& a) {
    FOR_EACH_IN_GRID(u64, unit, a.units) {
        u64 example = unit / a.size, size = a.size, first = unit + 3 * size * example;
        T* kept = global<T>(a.kept) + (first + size * example);
        T gates[4];
        UNROLL for (int gate = 0; gate < 4; gate++) {
            T sum = global<T>(a.recurrent)[first + gate * size] + global<T>(a.projected)[first + gate * size];
            kept[gate * size] = sum;
            gates[gate] = gate == 2 ? fn::Tanh(sum) : fn::Sigmoid(sum);
        }
        T cell = gates[1] * global<T>(a.cell)[unit] + gates[0] * gates[2];
        kept[4 * size] = global<T>(a.cell)[unit] = cell;
        global<T>(a.hidden)[unit] = gates[3] * fn::Tanh(cell);
    }
}

// Here `projected`, `hidden` and `cell` are gradients, and `recurrent` is what the next step adds to that of `hidden`.
template <class T, class A> INLINE void lstm_gates_backward(const A& a) {
    FOR_EACH_IN_GRID(u64, unit, a.units) {
        u64 example = unit / a.size, size = a.size, first = unit + 3 * size * example;
        const T* kept = global<T>(a.kept) + (first + size * example);
        T input = kept[0], forget = kept[size], candidate = kept[2 * size], output = kept[3 * size], cell = kept[4 * size];
        T before = global<T>(a.cell_before)[example * a.cell_before_step + (unit - example * size)];
        T dhidden = global<T>(a.hidden)[unit] + global<T>(a.recurrent)[unit];
        T dcell = global<T>(a.cell)[unit] + dhidden * fn::Sigmoid(output) * fn::TanhSlope(cell);
        T* dgates = global<T>(a.projected) + first;
        dgates[0] = dcell * fn::Tanh(candidate) * fn::SigmoidSlope(input);
        dgates[size] = dcell * before * fn::SigmoidSlope(forget);
        dgates[2 * size] = dcell * fn::Sigmoid(input) * fn::TanhSlope(candidate);
        dgates[3 * size] = dhidden * fn::Tanh(cell) * fn::SigmoidSlope(output);
        global<T>(a.cell)[unit] = dcell * fn::Sigmoid(forget);
    }
}

