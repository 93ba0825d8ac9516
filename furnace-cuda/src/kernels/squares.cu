// Each block leaves its part of the sum. Each tensor starts at another block, so that small ones are spread over the device.
template <class T, class A> INLINE void sum_of_squares(const A& a) {
    constexpr int W = 16 / sizeof(T);
    f64 total = 0;
    auto add = [&](auto pack) { UNROLL for (f64 x : widen(pack).lanes) total = fma(x, x, total); };
    for (u32 tensor = 0; tensor < a.tensors; tensor++) {
        const T* first = global<T>(a.starts[tensor]);
        u64 count = a.counts[tensor], own = (blockIdx.x + 17 * tensor) % gridDim.x * blockDim.x + threadIdx.x;
        for (u64 pack = own; pack < count / W; pack += gridDim.x * blockDim.x) add(load<W>(first + pack * W));
        if (own < count % W) add(load<1>(first + (count - 1 - own)));
    }
    total = sum_over(Team{0, 31u - __clz(blockDim.x)}, total);
    if (threadIdx.x == 0) global<f64>(a.parts)[blockIdx.x] = total;
}
