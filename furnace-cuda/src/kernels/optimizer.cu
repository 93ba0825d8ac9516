// Each layer of the grid updates one contiguous parameter and its state in place.

// Calls `f(value, slope, first moment, second moment)` for each element, and stores all but the slope. A moment may be missing.
template <class T, int W, class Update, class F> INLINE void update_pack(const Update& update, u64 at, F f) {
    Stored<Wide<T>, W> stored[2] = {};
    auto stored_values = load<W>(global<T>(update.state[0]) + at), stored_slopes = load<W>(global<T>(update.gradient) + at);
    UNROLL for (int k = 0; k < 2; k++) {
        if (update.state[k + 1]) stored[k] = load<W>(global<Wide<T>>(update.state[k + 1]) + at);
    }
    Pack<Wide<T>, W> values = widen(stored_values), slopes = widen(stored_slopes), moments[] = {widen(stored[0]), widen(stored[1])};
    UNROLL for (int lane = 0; lane < W; lane++) f(values.lanes[lane], slopes.lanes[lane], moments[0].lanes[lane], moments[1].lanes[lane]);
    store(global<T>(update.state[0]) + at, unpack(narrow<T>(values)));
    UNROLL for (int k = 0; k < 2; k++) {
        if (update.state[k + 1]) store(global<Wide<T>>(update.state[k + 1]) + at, moments[k]);
    }
}

template <class T, class Update, class F> INLINE void update_each(const Update& update, F f) {
    constexpr int W = 16 / sizeof(Wide<T>);
    FOR_EACH_IN_GRID(u64, pack, update.count / W) update_pack<T, W>(update, pack * W, f);
    if (blockIdx.x == 0 && threadIdx.x < update.count % W) update_pack<T, 1>(update, update.count - 1 - threadIdx.x, f);
}

// [step, lr, momentum, dampening, weight decay]
template <class T, bool nesterov, class Update> INLINE void sgd(const Update& update) {
    typedef Wide<T> F;
    auto setting = [&](int at) { return fetch<f64>(update.settings[at], 0); };
    bool is_first = setting(0) == 1;
    F rate = setting(1), momentum = setting(2), share = 1 - setting(3), decay = setting(4);
    update_each<T>(update, [&](F& value, F direction, F& velocity, F&) {
        if (decay != 0) direction = fma(value, decay, direction);
        if (update.state[1]) {
            velocity = is_first ? direction : fma(direction, share, velocity * momentum);
            direction = nesterov ? fma(velocity, momentum, direction) : velocity;
        }
        value = fma(direction, -rate, value);
    });
}

// [step, lr, beta1, beta2, eps, weight decay]
template <class T, bool decoupled, class Update> INLINE void adam(const Update& update) {
    typedef Wide<T> F;
    if ((u64)blockIdx.x * blockDim.x >= update.count) return;
    // The bias corrections need `f64`, which most GPUs are slow at, so one thread works them out.
    __shared__ struct { F beta1, beta2, share1, share2, eps, rate, root_scale, decay; } shared;
    if (threadIdx.x == 0) {
        auto setting = [&](int at) { return fetch<f64>(update.settings[at], 0); };
        f64 step = setting(0), rate = setting(1), beta1 = setting(2), beta2 = setting(3);
        shared = {(F)beta1, (F)beta2, (F)(1 - beta1), (F)(1 - beta2), (F)setting(4), (F)(rate / (1 - pow(beta1, step))),
                  (F)(1 / sqrt(1 - pow(beta2, step))), (F)(decoupled ? 1 - rate * setting(5) : setting(5))};
    }
    __syncthreads();
    auto c = shared;
    update_each<T>(update, [&](F& value, F slope, F& mean, F& square) {
        if (!decoupled && c.decay != 0) slope = fma(value, c.decay, slope);
        mean = fma(slope, c.share1, mean * c.beta1);
        square = fma(slope * c.share2, slope, square * c.beta2);
        F direction = mean / fma(sqrt(square), c.root_scale, c.eps);
        value = fma(direction, -c.rate, decoupled ? value * c.decay : value);
    });
}

// [factor]
template <class T, class Update> INLINE void scale(const Update& update) {
    typedef Wide<T> F;
    f64 factor = fetch<f64>(update.settings[0], 0);
    update_each<T>(update, [&](F& value, F, F&, F&) { value *= factor; });
}
