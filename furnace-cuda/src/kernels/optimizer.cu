// Each layer of the grid updates one contiguous parameter and its state in place.

// [step, lr, momentum, dampening, weight decay]
template <class T, bool nesterov, class Update> INLINE void sgd(const Update& update) {
    typedef Wide<T> F;
    auto setting = [&](int at) { return fetch<f64>(update.settings[at], 0); };
    bool is_first = setting(0) == 1;
    F rate = setting(1), momentum = setting(2), share = 1 - setting(3), decay = setting(4);
    T* parameter = (T*)update.state[0];
    F* buffer = (F*)update.state[1];
    FOR_EACH_IN_GRID(u64, i, update.count) {
        F value = cast<F>(parameter[i]), direction = cast<F>(((const T*)update.gradient)[i]);
        if (decay != 0) direction = fma(value, decay, direction);
        if (buffer) {
            F velocity = is_first ? direction : fma(direction, share, buffer[i] * momentum);
            buffer[i] = velocity;
            direction = nesterov ? fma(velocity, momentum, direction) : velocity;
        }
        parameter[i] = cast<T>(fma(direction, -rate, value));
    }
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
    T* parameter = (T*)update.state[0];
    F *means = (F*)update.state[1], *squares = (F*)update.state[2];
    FOR_EACH_IN_GRID(u64, i, update.count) {
        F value = cast<F>(parameter[i]), slope = cast<F>(((const T*)update.gradient)[i]);
        if (!decoupled && c.decay != 0) slope = fma(value, c.decay, slope);
        F mean = fma(slope, c.share1, means[i] * c.beta1), square = fma(slope * c.share2, slope, squares[i] * c.beta2);
        means[i] = mean;
        squares[i] = square;
        F direction = mean / fma(sqrt(square), c.root_scale, c.eps);
        parameter[i] = cast<T>(fma(direction, -c.rate, decoupled ? value * c.decay : value));
    }
}

