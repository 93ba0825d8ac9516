//! Quantised tensors, and 16-bit weights beside `f32` rows, under every transformation.

use furnace::prelude::*;

use crate::support::{assert_fails, assert_near, randn64};

/// In `f64` no kernel rounds the rows, so results can be compared closely.
fn weight() -> Tensor {
    manual_seed(1);
    randn64([32, 32]).quantize(Quantization::Q4_0)
}

fn layer(weight: &Tensor, x: &Tensor) -> Tensor {
    assert_eq!(weight.quantization(), Some(Quantization::Q4_0));
    (x.linear(weight, None) * 0.2).tanh()
}

fn plain_layer(weight: &Tensor, x: &Tensor) -> Tensor {
    (x.linear(&weight.dequantize(), None) * 0.2).tanh()
}

#[test]
fn it_keeps_its_blocks_through_transposing_and_converting_and_is_its_values_to_all_else() {
    let (weight, values) = (weight(), weight().dequantize());
    assert_eq!((values.quantization(), weight.dtype(), weight.shape()), (None, DType::F64, &[32, 32][..]));
    for kept in [weight.t(), weight.to(DType::BF16), weight.detach(), weight.t().t().contiguous()] {
        assert!(kept.quantization().is_some() && kept.shares_buffer(&weight));
    }
    assert_eq!(weight.t(), values.t());
    assert_eq!((&weight * 2).sum_dim(0), (&values * 2).sum_dim(0));
    assert_eq!(weight.to(DType::I32), values.to(DType::I32));
    let (index, vector) = (tensor([[3, 0], [31, 3]]), randn64([32]));
    assert_eq!(index.embedding(&weight), index.embedding(&values));
    assert_eq!(index.embedding(&weight.t()), index.embedding(&values.t()));
    assert_near(&weight.matmul(&vector), &values.matmul(&vector), 1e-12);
    assert_near(&weight.matmul(&weight), &values.matmul(&values), 1e-12);
    assert_eq!(zeros([0, 32]).linear(&weight, None).shape(), [0, 32]);
    assert!(weight.to_string().contains("quantization=q4_0"));

    let mut written = weight.clone();
    written.set(0, 1);
    written += 1;
    assert_eq!((written.i((0, 0)).item(), written.i(1), &weight), (2.0, values.i(1) + 1, &values));
}

#[test]
fn derivatives_flow_through_it_and_never_into_it() {
    let (weight, x) = (weight(), randn64([3, 32]));
    let results = |layer: fn(&Tensor, &Tensor) -> Tensor| {
        let loss = |x: &Tensor| layer(&weight, x).square().sum();
        let row = x.i(0);
        [grad(loss, &x), hessian(loss, &row), diff_n(loss, &x, 3), vmap(|x| grad(loss, x), &x), jacfwd(loss, &row)]
    };
    results(layer).iter().zip(&results(plain_layer)).for_each(|(found, plain)| assert_near(found, plain, 1e-10));

    let mut model = (weight.clone(), x.clone());
    let gradients = grad(|(weight, x)| layer(weight, x).sum(), &model);
    optim::AdamW::new(0.1).step(&mut model, &gradients);
    assert_eq!(gradients.0.abs().max().item(), 0.0);
    assert!(model.0.shares_buffer(&weight) && model.1 != x);
    assert!(model.requires_grad().0.quantization().is_some());

    let tokens = tensor([[1], [7]]);
    assert_eq!(vmap(|tokens| tokens.embedding(&weight), &tokens), tokens.embedding(&weight.dequantize()));
    assert_near(&vmap(|row| row.dot(&x.i(0)), &weight), &weight.dequantize().matmul(&x.i(0)), 1e-12);
}

#[test]
fn programs_take_its_blocks() {
    let (weight, x) = (weight(), randn64([3, 32]));
    let twice = |x: &Tensor| plain_layer(&weight, &plain_layer(&weight, x));
    let (captures, takes) = (compile(|x: &Tensor| layer(&weight, x)), compile(|(w, x): &(Tensor, Tensor)| layer(w, x)));
    let step = |(weight, x): &(Tensor, Tensor)| (weight.clone(), layer(weight, x));
    let (yes, once) = (tensor(true), |x: &Tensor| layer(&weight, x));
    let ways: [&dyn Fn(&Tensor) -> Tensor; 6] = [
        &|x| captures.call(&takes.call(&(&weight, x))),
        &|x| fori_loop(|_, x| layer(&weight, x), x, 0..2),
        &|x| fori_loop(|_, carry| step(carry), &(&weight, x), 0..2).1,
        &|x| cond(&yes, |operand| step(operand).1, |(_, x): &(Tensor, Tensor)| x.clone(), &(&weight, &once(x))),
        &|x| checkpoint(layer, &weight, &once(x)),
        &|x| compile(|(w, x): &(Tensor, Tensor)| checkpoint(layer, w, &once(x))).call(&(&weight, x)),
    ];
    for way in ways {
        assert_near(&way(&x), &twice(&x), 1e-12);
        assert_near(&vmap(way, &x), &twice(&x), 1e-12);
        assert_near(&grad(|x| way(x).sum(), &x), &grad(|x| twice(x).sum(), &x), 1e-12);
    }
    assert_eq!(takes.stats().eager_calls + captures.stats().eager_calls, 0);

    let update = compile_mut(|state: &mut (Tensor, Tensor), (): &()| {
        *state = step(state);
        state.0.t()
    });
    let mut state = (weight.clone(), x.clone());
    let outputs = [update.call(&mut state, &()), update.call(&mut state, &())];
    assert!(state.0.shares_buffer(&weight) && outputs[1].quantization().is_some());
    assert_eq!((&outputs[1], update.stats().misses), (&weight.t(), 1));
    assert_near(&state.1, &twice(&x), 1e-12);
}

#[test]
fn the_format_is_part_of_a_signature() {
    let (weight, x) = (weight(), randn64([32]));
    // These two formats have blocks of one size.
    let other = Tensor::from_blocks(&weight.blocks().unwrap(), Quantization::Iq4Nl).to(DType::F64);
    let product = compile(|weight: &Tensor| x.linear(weight, None));
    for weight in [&weight, &other, &weight.t(), &weight.dequantize(), &weight] {
        assert_near(&product.call(weight), &x.linear(&weight.dequantize(), None), 1e-12);
    }
    assert_eq!(product.stats().misses, 4);
}

#[test]
fn a_16_bit_weight_beside_f32_rows_has_the_derivatives_of_its_cast() {
    manual_seed(1);
    let (weights, x) = (randn([2, 5, 40]).to(DType::BF16), randn([3, 40]));
    let results = |product: fn(&Tensor, &Tensor) -> Tensor| {
        let (loss, at) = (|(w, x): &(Tensor, Tensor)| product(w, x).sin().sum(), (weights.i(0), x.clone()));
        let (first, second) = (grad(loss, &at), hvp(loss, &at, &at));
        [first.0, first.1, second.0, second.1, vmap(|w| product(w, &x), &weights)]
    };
    let (found, cast) = (results(|w, x| x.linear(w, None)), results(|w, x| x.linear(&w.to(DType::F32), None)));
    for (found, cast) in found.iter().zip(&cast) {
        assert_eq!(found.dtype(), cast.dtype());
        let tolerance = if found.dtype() == DType::BF16 { 2e-2 } else { 1e-5 };
        assert!((found - cast).abs().max().item() <= tolerance * cast.abs().max().item(), "{found} is not {cast}");
    }
}

#[test]
fn a_widened_constant_can_be_read_and_sliced_while_tracing() {
    manual_seed(1);
    let (values, x) = (randn([80, 64]), randn([2, 32]));
    for weight in [values.to(DType::F16), values.quantize(Quantization::Q8_0)] {
        let f = |x: &Tensor| {
            let wide = weight.dequantize().to(DType::F32);
            (x.linear(&wide.i((3.., 32..)), None) / wide.max().item(), x.sum() * &wide)
        };
        let (found, expected) = (compile(f).call(&x), f(&x));
        assert_near(&found.0, &expected.0, 1e-5);
        assert_near(&found.1, &expected.1, 1e-5);
    }
}

#[test]
fn mistakes_are_named() {
    assert_fails(|| randn([2, 33]).quantize(Quantization::Q8_0), "q8_0 has blocks of 32");
    assert_fails(|| randn([2, 256]).quantize(Quantization::Q4K), "q4_K can be loaded but not made");
    assert_fails(|| full([32], 1e9).quantize(Quantization::Q4_0), "too large for q4_0");
    assert_fails(|| Tensor::from_blocks(&zeros([2, 35]).to(DType::U8), Quantization::Q8_0), "has 34 bytes");
    assert_fails(|| tensor([32]).embedding(&weight()), "32");
    assert_fails(|| compile(|x: &Tensor| x.quantize(Quantization::Q8_0)).call(&randn([32])), "do that beforehand");
    assert_fails(|| fori_loop(|_, w| w * 2, &weight(), 0..2), "`dequantize` it first");
    assert!("q9".parse::<Quantization>().unwrap_err().to_string().contains("q8_0, q4_0"));
}
