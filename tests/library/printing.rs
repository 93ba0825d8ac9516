//! Printing, against text that PyTorch printed, with Furnace's names for dtypes.

use furnace::prelude::*;

#[test]
fn tensors_print_as_in_pytorch() {
    assert_prints(tensor(2.5f32), &["tensor(2.5000)"]);
    assert_prints(tensor([[1.0f32, 20.0], [0.0, -4.0]]), &["tensor([[ 1., 20.],", "        [ 0., -4.]])"]);
    assert_prints(
        tensor([1e-5f32, 1.0, f32::NAN, f32::NEG_INFINITY]),
        &["tensor([1.0000e-05, 1.0000e+00,        nan,       -inf])"],
    );
    assert_prints(tensor([0.5, 100.25]), &["tensor([  0.5000, 100.2500], dtype=f64)"]);
    assert_prints(tensor([[true], [false]]), &["tensor([[ True],", "        [False]])"]);
    assert_prints(zeros([0, 3]), &["tensor([], size=(0, 3))"]);
    assert_prints(
        arange(0, 8, 1).reshape([2, 2, 2]) * -3,
        &["tensor([[[  0,  -3],", "         [ -6,  -9]],", "", "        [[-12, -15],", "         [-18, -21]]])"],
    );
    assert_prints(
        arange(0, 18, 1) / 4,
        &[
            "tensor([0.0000, 0.2500, 0.5000, 0.7500, 1.0000, 1.2500, 1.5000, 1.7500, 2.0000,",
            "        2.2500, 2.5000, 2.7500, 3.0000, 3.2500, 3.5000, 3.7500, 4.0000, 4.2500])",
        ],
    );
    assert_prints(
        arange(0, 1600, 1).reshape([40, 40]).to(DType::I16),
        &[
            "tensor([[   0,    1,    2,  ...,   37,   38,   39],",
            "        [  40,   41,   42,  ...,   77,   78,   79],",
            "        [  80,   81,   82,  ...,  117,  118,  119],",
            "        ...,",
            "        [1480, 1481, 1482,  ..., 1517, 1518, 1519],",
            "        [1520, 1521, 1522,  ..., 1557, 1558, 1559],",
            "        [1560, 1561, 1562,  ..., 1597, 1598, 1599]], dtype=i16)",
        ],
    );
    assert_prints(
        arange(0, 2000, 1) * 1.0,
        &["tensor([0.0000e+00, 1.0000e+00, 2.0000e+00,  ..., 1.9970e+03, 1.9980e+03,", "        1.9990e+03])"],
    );
    assert_prints(
        (arange(0, 9, 1) / 8).requires_grad(),
        &[
            "tensor([0.0000, 0.1250, 0.2500, 0.3750, 0.5000, 0.6250, 0.7500, 0.8750, 1.0000],",
            "       requires_grad=True)",
        ],
    );
    assert_eq!(format!("{:.2}", tensor([0.125f32, 1.5])), "tensor([0.12, 1.50])");
}

#[track_caller]
fn assert_prints(x: Tensor, lines: &[&str]) {
    assert_eq!(x.to(cpu()).to_string(), lines.join("\n"));
}
