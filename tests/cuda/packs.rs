//! The kernels that memory bounds, against the CPU: with whole packs and tails, with rows that fit registers and rows that do
//! not, and through views that break a pack's alignment.

use furnace::prelude::*;
use furnace::{BatchNormOptions, Reduction};

use crate::kernels::{FLOATS, agrees, normal, tolerance, with_gradients};
use crate::support::{assert_matches, gpu};

/// The same values, one element further along in each row of a larger buffer.
fn misaligned(x: &Tensor) -> Tensor {
    x.pad([1, 0], 0).narrow(-1, 1, x.size(-1))
}

#[test]
fn elementwise_tails_and_narrower_packs() {
    manual_seed(0);
    for dtype in [DType::U8, DType::BF16, DType::F16, DType::F32, DType::F64] {
        let inputs = [&[2055][..], &[90, 12], &[12]].map(|shape| (normal(shape).abs() * 9).to(dtype));
        agrees("tails", &inputs, 0.0, |x| {
            vec![x[0].maximum(3), x[0].maximum(x[0].i(7)), x[1].maximum(&x[2]), misaligned(&x[1]).maximum(&x[1])]
        });
    }
}

#[test]
fn rounding_to_16_bits() {
    let ties = (0..2048).map(|step| f32::from_bits(0x3f80_0000 + step * 0x1000));
    let edges = [f32::NAN, f32::INFINITY, f32::MAX, f32::MIN, 65520.0, 1e-40, -3e-8, 1e-7, -0.0];
    let x = cpu().tensor(edges.into_iter().chain(ties).chain(edges).collect::<Vec<f32>>());
    agrees("rounding", &[x], 0.0, |x| vec![x[0].to(DType::BF16), (-&x[0]).to(DType::F16), (-&x[0]).to(DType::BF16)]);
}

#[test]
fn transposes_with_edges_and_batches() {
    manual_seed(0);
    for dtype in [DType::Bool, DType::BF16, DType::F32, DType::I64] {
        for shape in [[1, 264, 136], [3, 37, 150], [20, 17, 24]] {
            agrees("transposes", &[(normal(&shape) * 50).round().relu().to(dtype)], 0.0, |x| {
                let views = [x[0].t(), x[0].permute([2, 0, 1]), x[0].permute([2, 1, 0]), x[0].narrow(2, 1, 20).t()];
                views.iter().map(Tensor::contiguous).chain([cat([&views[0], &views[0]], 2)]).collect()
            });
        }
    }
}

#[test]
fn rows_of_a_table() {
    manual_seed(0);
    for (dtype, width) in [(DType::BF16, 40), (DType::F32, 42), (DType::I8, 36)] {
        agrees("rows", &[(normal(&[9, width]) * 30).to(dtype), cpu().randint(0..9, [70])], 0.0, |x| {
            vec![x[0].index_select(0, &x[1]), x[0].narrow(1, 0, 32).index_select(0, &x[1])]
        });
    }
}

#[test]
fn reductions_along_and_across_packs() {
    manual_seed(0);
    for dtype in [DType::I8, DType::BF16, DType::F64] {
        for shape in [[1, 2, 40_000], [700, 3, 24], [2, 2, 1028]] {
            agrees("reductions", &[(normal(&shape) * 3).round().to(dtype)], 0.0, |x| {
                let x = &x[0];
                let sums =
                    [x.sum(), x.sum_dim(0), x.sum_dim([0, 2]), x.transpose(1, 2).sum_dim(0), misaligned(x).sum_dim(2)];
                sums.into_iter().chain([x.argmax_dim(0), x.argmax_dim(2)]).collect()
            });
        }
    }
    let mut x = cpu().full([40, 64], f64::NEG_INFINITY);
    x.set((3.., 37..39), f64::NAN);
    agrees("the first of equals", &[x], 0.0, |x| vec![x[0].argmax_dim(0), x[0].argmax_dim(1)]);
}

#[test]
fn fused_reductions_in_packs() {
    manual_seed(0);
    for (dtype, shape) in [(DType::BF16, [300, 72]), (DType::F32, [41, 1024]), (DType::F64, [9, 1022])] {
        agrees("fused reductions", &[normal(&shape).to(dtype), normal(&shape[1..]).to(dtype)], tolerance(dtype), |x| {
            let y = (&x[0] * &x[1]).abs();
            vec![y.sum_dim(0), y.amax_dim(1), y.sum(), y]
        });
    }
}

/// For each dtype, rows that fill a thread's usual share, twice that, and more than registers hold.
fn row_shapes() -> [(DType, [usize; 2]); 9] {
    use DType::{BF16, F16, F32, F64};
    [
        (BF16, [37, 776]),
        (BF16, [3, 8200]),
        (BF16, [2, 16_392]),
        (F16, [70, 24]),
        (F16, [2, 5000]),
        (F32, [70, 260]),
        (F32, [2, 4100]),
        (F32, [2, 9001]),
        (F64, [2, 4098]),
    ]
}

#[test]
fn softmax_and_layer_norm_of_rows() {
    manual_seed(0);
    for (dtype, shape) in row_shapes() {
        let inputs = [&shape[..], &shape[1..], &shape[1..]].map(|shape| (normal(shape) * 2 + 1).to(dtype));
        agrees("softmax", &inputs[..1], tolerance(dtype), |x| with_gradients(|x| x[0].softmax(1), x));
        agrees("layer norm", &inputs, tolerance(dtype), |x| {
            with_gradients(|x| x[0].layer_norm([shape[1]], &x[1], &x[2], 1e-5), x)
        });
    }
    agrees("misaligned rows", &[normal(&[9, 264])], 2e-5, |x| {
        let rms_norm = |x: &Vec<Tensor>| misaligned(&x[0]).rms_norm([264], None, 1e-5);
        [with_gradients(|x| misaligned(&x[0]).log_softmax(1), x), with_gradients(rms_norm, x)].concat()
    });
}

#[test]
fn rows_with_extreme_elements() {
    manual_seed(0);
    for length in [264, 8200] {
        let mut x = normal(&[6, length]);
        x.set((0, ..200), f64::NEG_INFINITY);
        x.set(1, f64::NEG_INFINITY);
        x.set((2, 77), f64::NAN);
        x.set((3, 78), f64::INFINITY);
        x.set((4, 250), 40.0);
        x.set(5, f32::MIN);
        agrees("softmax", std::slice::from_ref(&x), 2e-5, |x| {
            // The confident class is checked alone, since its results are tiny beside the others.
            let results = [with_gradients(|x| x[0].softmax(1), x), with_gradients(|x| x[0].log_softmax(1), x)].concat();
            let confident = [0, 3].map(|result| results[result].i((4, 250)));
            results.into_iter().chain(confident).collect()
        });
        let scales = cpu().tensor([[1e30_f32], [1e-30], [1.0]]);
        agrees("layer norm", &[normal(&[3, length]) * scales], 2e-5, |x| {
            vec![x[0].layer_norm([length], None, None, 0.0)]
        });
    }
}

#[test]
fn cross_entropy() {
    manual_seed(0);
    let losses = |x: &Vec<Tensor>, labels: &Tensor| {
        let options = || LossOptions::new().reduction(Reduction::None);
        with_gradients(|x| x[0].cross_entropy_with(&labels.to(x[0].device()), options()), x)
    };
    for (dtype, [rows, classes]) in row_shapes() {
        let (logits, mut labels) = ((normal(&[rows, classes]) * 3).to(dtype), cpu().randint(0..classes as i64, [rows]));
        labels.set(rows - 1, if rows > 2 { -100 } else { classes as i64 - 1 });
        agrees("cross-entropy", &[logits], tolerance(dtype), |x| losses(x, &labels));
    }
    let (logits, labels) = (cpu().tensor([[30.0_f32, f32::NEG_INFINITY, 0.0], [1.0, 32.0, 0.0]]), cpu().tensor([0, 1]));
    agrees("confident predictions", &[logits], 2e-5, |x| losses(x, &labels));
    agrees("transposed logits", &[normal(&[40, 2])], 2e-5, |x| losses(&vec![x[0].t()], &labels));
    let error = catch(|| gpu().zeros([2, 8]).cross_entropy(&gpu().tensor([1, 8])).item()).unwrap_err().to_string();
    assert!(error.contains("cross_entropy") && error.contains('8'), "{error}");
}

#[test]
fn batch_norm_in_either_layout() {
    manual_seed(0);
    for dtype in FLOATS {
        for (shape, order) in [([9, 31, 17, 24], [0, 3, 1, 2]), ([5, 3, 40, 24], [0, 1, 2, 3])] {
            let x = (normal(&shape) + 5).to(dtype);
            let [weight, bias] = [(); 2].map(|()| normal(&[shape[order[1]]]).to(dtype));
            let results = |x: Vec<Tensor>| {
                let options = || BatchNormOptions::new().training(true);
                with_gradients(|x| x[0].permute(order).batch_norm(None, &x[1], &x[2], options()), &x)
            };
            let inputs = vec![x, weight, bias];
            assert_matches("batch norm", &results(inputs.to(gpu())), &results(inputs), tolerance(dtype));
        }
    }
}

#[test]
fn pools_of_channels_last_images() {
    manual_seed(0);
    for (dtype, channels) in [(DType::BF16, 24), (DType::F32, 12), (DType::F16, 10)] {
        let mut x = (normal(&[2, 13, 15, channels]) * 2).round().to(dtype);
        x.set((0, 4..6, 4, 3), f32::NAN);
        x.set((1, ..3, ..3), f32::NEG_INFINITY);
        let options = || PoolOptions::new().stride(2).padding(1);
        let image = |x: &Vec<Tensor>| x[0].permute([0, 3, 1, 2]);
        agrees("pools", &[x], tolerance(dtype), |x| {
            // The cotangents are channels last too.
            let maxima = with_gradients(|x| image(x).max_pool2d_with(3, options()).permute([0, 2, 3, 1]), x);
            let means = with_gradients(|x| image(x).avg_pool2d_with(3, options()).permute([0, 2, 3, 1]), x);
            [maxima, means].concat()
        });
    }
}
