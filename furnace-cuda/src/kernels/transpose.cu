// A thread moves a square of W x W elements: it reads W packs along the source's lines, and writes W along the output's. So the
// exchange needs no shared memory. A warp takes 8 x 4 squares, which fills whole sectors on both sides, and a block 16 x 16.
template <class I, int W, class T, class A> INLINE void transpose(const A& a) {
    u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    I rows = a.rows, columns = a.columns, source_step = a.source_step, output_step = a.output_step;
    for (I tile = blockIdx.x; tile < (I)a.tiles.count; tile += gridDim.x) {
        // The output, the source, and the numbers of the tile's first row and column in the source.
        auto first = locate(a.tiles, tile);
        I row = first[2] + (warp / 2 * 4 + lane / 8) * W, column = first[3] + (warp % 2 * 8 + lane % 8) * W;
        const T* from = global<T>(a.source) + (first[1] + row * source_step + column);
        T* to = global<T>(a.output) + (first[0] + column * output_step + row);
        if (row + W <= rows && column + W <= columns) {
            Stored<T, W> lines[W];
            UNROLL for (int line = 0; line < W; line++) lines[line] = load<W>(from + line * source_step);
            UNROLL for (int at = 0; at < W; at++) {
                Pack<T, W> crossing;
                UNROLL for (int line = 0; line < W; line++) crossing.lanes[line] = unpack(lines[line]).lanes[at];
                store(to + at * output_step, crossing);
            }
        } else {
            for (I line = 0; line < W && row + line < rows; line++) {
                for (I at = 0; at < W && column + at < columns; at++) to[at * output_step + line] = from[line * source_step + at];
            }
        }
    }
}

