//! The `op/` cases, which `at_scale` times on a GPU and `traffic` counts on the stand-in driver.
//!
//! Each states the least bytes that its job moves if no tensor of activations fits in a cache: every operand is read once in
//! each direction that needs it, and every result is written once.

use furnace::prelude::*;

const BF16: DType = DType::BF16;

/// What runs the cases.
pub trait Bench {
    /// Chooses between a size that people train at and one that an interpreter can bear.
    fn size<T>(&self, real: T, reduced: T) -> T;

    /// `prepare` makes the operands, and gives the work to measure.
    fn case<R, F: FnMut() -> R>(&mut self, name: &str, least_bytes: usize, prepare: impl FnOnce() -> F);

    fn forward<I, R>(&mut self, name: &str, least_bytes: usize, input: impl Fn() -> I, f: impl Fn(&I) -> R) {
        self.case(name, least_bytes, || {
            let (input, f) = (input(), &f);
            move || f(&input)
        });
    }

    /// Forward and backward, with a given cotangent.
    fn both<I: Tree>(
        &mut self,
        name: &str,
        least_bytes: usize,
        input: impl Fn() -> I,
        f: impl Fn(&I) -> Tensor + Sync,
    ) {
        self.case(name, least_bytes, || {
            let (input, f) = (input(), &f);
            let cotangent = f(&input) * 0.5;
            move || vjp(f, &input).1.call(&cotangent)
        });
    }
}

/// Whether the command line selects a case. A name there selects every case that starts with it, and no name selects all.
pub fn is_wanted(name: &str) -> bool {
    let names: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    names.is_empty() || names.iter().any(|wanted| name.starts_with(wanted))
}

fn normal(shape: &[usize], dtype: DType) -> Tensor {
    randn(shape).to(dtype)
}

/// Channels last, as a convolution leaves them.
fn image([n, c, h, w]: [usize; 4]) -> Tensor {
    normal(&[n, h, w, c], BF16).permute([0, 3, 1, 2])
}

fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

pub fn run_all(bench: &mut impl Bench) {
    rows(bench, "f32", DType::F32);
    rows(bench, "bf16", BF16);
    sequences(bench);
    vocabulary(bench);
    attention(bench);
    convolutions(bench);
    images(bench);
    recurrence(bench);
    factorisations(bench);
    transfers(bench);
}

fn rows(bench: &mut impl Bench, label: &str, dtype: DType) {
    let name = |operation: &str| format!("op/{operation}/{label}");
    let (height, width) = (bench.size(32768, 512), 1024);
    let (matrix, row) = (|| normal(&[height, width], dtype), || normal(&[width], dtype));
    let (row_bytes, column_bytes) = (width * dtype.size(), height * dtype.size());
    let pass = height * row_bytes;
    bench.forward(&name("add"), 3 * pass, || (matrix(), matrix()), |(a, b)| a + b);
    bench.forward(&name("add_row"), 2 * pass + row_bytes, || (matrix(), row()), |(a, b)| a + b);
    bench.both(&name("gelu"), 5 * pass, matrix, Tensor::gelu);
    bench.forward(&name("transpose"), 2 * pass, matrix, |x| x.t().contiguous());
    bench.forward(&name("sum"), pass, matrix, Tensor::sum);
    bench.forward(&name("sum_rows"), pass + column_bytes, matrix, |x| x.sum_dim(1));
    bench.forward(&name("sum_columns"), pass + row_bytes, matrix, |x| x.sum_dim(0));
    bench.both(&name("softmax"), 5 * pass, matrix, |x| x.softmax(-1));
    let affine = || (matrix(), row(), row());
    bench.both(&name("layer_norm"), 5 * pass + 5 * row_bytes, affine, |(x, w, b)| x.layer_norm([width], w, b, 1e-5));
    bench.both(&name("dropout"), 4 * pass, matrix, |x| x.dropout(0.1));
    let side = bench.size(4096, 256);
    let squares = || (normal(&[side, side], dtype), normal(&[side, side], dtype));
    bench.forward(&name("matmul"), 3 * side * side * dtype.size(), squares, |(a, b)| a.matmul(b));
}

fn sequences(bench: &mut impl Bench) {
    let shape = [bench.size(32768, 512), 1024];
    bench.forward("op/cast", 6 * count(&shape), || randn(shape), |x| x.to(BF16));
    bench.forward("op/randn", 4 * count(&shape), || (), |()| randn(shape));
    bench.forward("op/argmax", 4 * count(&shape) + 8 * shape[0], || randn(shape), |x| x.argmax_dim(1));
    let length = bench.size(1 << 25, 1 << 18);
    bench.forward("op/cumsum", 8 * length, || randn([length]), |x| x.cumsum(0));
    let length = bench.size(1 << 22, 1 << 15);
    bench.forward("op/sort", 16 * length, || randn([length]), |x| x.sort(0, false));
    let shape = [bench.size(64, 2), 50304];
    bench.forward("op/topk", 4 * count(&shape) + 12 * 50 * shape[0], || randn(shape), |x| x.topk(50, -1));
}

fn vocabulary(bench: &mut impl Bench) {
    let labelled = |tokens: usize, words: usize, values| (randint(0..words as i64, [tokens]), values);
    let (tokens, words) = (bench.size(8192, 16), 50304);
    bench.case("op/cross_entropy", 3 * 2 * tokens * words, || {
        let (labels, logits) = labelled(tokens, words, normal(&[tokens, words], BF16));
        let cotangent = tensor(0.5);
        move || vjp(|x: &Tensor| autocast(BF16, || x.cross_entropy(&labels)), &logits).1.call(&cotangent)
    });
    let (tokens, words, width) = (bench.size(8192, 128), bench.size(50304, 786), 768);
    bench.case("op/embedding", 4 * width * (3 * tokens + words), || {
        let (labels, table) = labelled(tokens, words, randn([words, width]));
        let cotangent = labels.embedding(&table) * 0.5;
        move || vjp(|table: &Tensor| labels.embedding(table), &table).1.call(&cotangent)
    });
}

fn attention(bench: &mut impl Bench) {
    for (name, shape) in [
        ("op/attention/1k_64", bench.size([8, 12, 1024, 64], [1, 2, 256, 64])),
        ("op/attention/4k_128", bench.size([2, 16, 4096, 128], [1, 1, 256, 128])),
    ] {
        let causal = || AttentionOptions::new().is_causal(true);
        bench.both(
            name,
            12 * 2 * count(&shape),
            || [(); 3].map(|()| normal(&shape, BF16)),
            |[q, k, v]| q.scaled_dot_product_attention_with(k, v, causal()),
        );
    }
}

fn convolutions(bench: &mut impl Bench) {
    for (name, channels, filters, side, kernel, stride, groups) in [
        ("op/conv/stem", 3, 64, 224, 7, 2, 1),
        ("op/conv/3x3_64", 64, 64, 56, 3, 1, 1),
        ("op/conv/3x3_256", 256, 256, 14, 3, 1, 1),
        ("op/conv/1x1", 256, 64, 56, 1, 1, 1),
        ("op/conv/depthwise", 144, 144, 56, 3, 1, 144),
    ] {
        let (batch, side) = bench.size((128, side), (1, side / 7));
        let (x, w) = ([batch, channels, side, side], [filters, channels / groups, kernel, kernel]);
        let y = [batch, filters, side / stride, side / stride];
        let options = || ConvOptions::new().stride(stride).padding(kernel / 2).groups(groups);
        let least_bytes = 2 * (3 * count(&x) + 3 * count(&w) + 2 * count(&y));
        bench.both(name, least_bytes, || (image(x), image(w)), |(x, w)| x.conv2d_with(w, None, options()));
    }
}

fn images(bench: &mut impl Bench) {
    // Each direction needs sums over the whole batch before its first result, so it reads its operands twice.
    let shape = bench.size([128, 256, 56, 56], [4, 256, 28, 28]);
    let norm = || (nn::BatchNorm2d::new(shape[1]), image(shape));
    bench.both("op/batch_norm", 8 * 2 * count(&shape), norm, |(norm, x)| autocast(BF16, || norm.forward(x)));
    // The maxima are a quarter as many, and the backward pass needs a byte for each to say where it came from.
    let shape = bench.size([128, 64, 112, 112], [2, 64, 28, 28]);
    let pool = |x: &Tensor| x.max_pool2d_with(3, PoolOptions::new().stride(2).padding(1));
    bench.both("op/max_pool", 2 * (2 * count(&shape) + 3 * count(&shape) / 4), || image(shape), pool);
}

fn recurrence(bench: &mut impl Bench) {
    let [time, batch, size] = bench.size([128, 64, 512], [8, 8, 64]);
    // The input, the output and the five values that are kept of each step, and the weights.
    let least_bytes = 4 * (16 * time * batch * size + 3 * 8 * size * size);
    let operands = || (nn::Lstm::new(size, size), randn([time, batch, size]));
    bench.both("op/lstm", least_bytes, operands, |(lstm, x)| lstm.forward(x));
}

fn factorisations(bench: &mut impl Bench) {
    let definite = |shape: &[usize]| {
        let a = randn(shape);
        a.matmul(&a.t()) + eye(shape[shape.len() - 1]) * 100
    };
    let shape = [bench.size(2048, 128); 2];
    bench.forward("op/cholesky", 8 * count(&shape), || definite(&shape), linalg::cholesky);
    let shape = [bench.size(4096, 64), 16, 16];
    bench.forward("op/inv_batch", 8 * count(&shape), || definite(&shape), linalg::inv);
    let shape = [bench.size(512, 64); 2];
    bench.forward("op/eigh", 8 * count(&shape), || definite(&shape), linalg::eigh);
}

fn transfers(bench: &mut impl Bench) {
    let shape = [bench.size(128, 1), 3, 224, 224];
    bench.forward("op/upload", 4 * count(&shape), || cpu().randn(shape), |x| x.to(default_device()));
    bench.forward("op/download", 4 * count(&shape), || randn(shape), |x| x.to(cpu()));
    bench.forward("op/item", 12, || randn([1]), |x| (x + 1).item());
}
