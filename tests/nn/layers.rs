use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use furnace::nn::{AttentionMasks, init};
use furnace::prelude::*;

use crate::{assert_near, assert_refused};

/// `sin(0.7 n + phase)` for element `n`.
fn wave(shape: &[usize], phase: usize) -> Tensor {
    (arange(0, shape.iter().product::<usize>(), 1).to(DType::F64) * 0.7 + phase).sin().reshape(shape)
}

/// Gives each weight values that depend on its key, so that a wrong key shows too.
fn filled<L: Tree>(layer: L) -> L {
    let mut phases =
        layer.named_tensors().into_iter().map(|(key, _)| key.len() + key.bytes().map(usize::from).sum::<usize>() % 7);
    layer.map_tensors(|old| {
        let new = wave(old.shape(), phases.next().unwrap()) * 0.5;
        if old.is_floating_point() { new } else { old.clone() }
    })
}

/// The expected figures are from PyTorch 2.16, given the same weights and inputs.
#[track_caller]
fn assert_fingerprint(output: &Tensor, expected: f64) {
    assert_near(&(output * wave(output.shape(), 1)).sum(), &tensor(expected), 1e-10);
}

#[test]
fn layers_without_recorded_cases_match_pytorch() {
    #[track_caller]
    fn check(layer: impl Module + Tree, shape: &[usize], expected: f64) {
        assert_fingerprint(&filled(layer).forward(&wave(shape, 0)), expected);
    }
    check(nn::GroupNorm::new(2, 4), &[2, 4, 3], -2.537297447829558);
    check(nn::RmsNorm::new([2, 3]), &[4, 2, 3], -1.9378323218437474);
    check(nn::BatchNorm3d::new(2), &[2, 2, 2, 3, 2], -7.168561435404916);
    check(nn::ConvTranspose1d::new(4, 6, 3).stride(2).groups(2), &[2, 4, 5], 0.7597597077906867);
    check(nn::ConvTranspose3d::new(2, 1, 2).padding(1), &[2, 3, 3, 3], -0.36103298463654854);
    check(
        nn::Conv2d::new(2, 3, [2, 3]).padding_same(true).padding_mode(PadMode::Reflect),
        &[1, 2, 4, 5],
        -6.936370219515375,
    );
    check(nn::MaxPool1d::new(3).stride(2).padding(1).dilation(2), &[2, 2, 9], 0.7658686704221509);
    check(nn::MaxPool3d::new(2).ceil_mode(true), &[1, 3, 4, 5], 1.9026604403608207);
    check(nn::AvgPool2d::new(3).stride(2).padding(1).count_include_pad(false), &[2, 5, 6], 0.35947129241486797);
    check(nn::AvgPool1d::new(2), &[2, 3, 6], -0.012875328150053655);
    check(nn::AdaptiveAvgPool2d::new([2, 3]), &[1, 2, 5, 7], 1.0000574888001765);
}

#[test]
fn the_decoder_layer_matches_pytorch() {
    let (causal, padded) =
        (AttentionMasks::new().is_causal(true), AttentionMasks::new().key_padding_mask(&wave(&[2, 5], 0).gt(0.9)));
    for (norm_first, expected) in [(false, 0.31643438991560346), (true, 5.503746411408018)] {
        let mut layer = filled(nn::TransformerDecoderLayer::new(4, 2).dim_feedforward(6).norm_first(norm_first));
        layer.train(false);
        assert_fingerprint(&layer.forward_with(&wave(&[3, 2, 4], 0), &wave(&[5, 2, 4], 2), &causal, &padded), expected);
    }
}

#[test]
fn both_attention_paths_agree_even_for_a_query_that_sees_nothing() {
    let (layer, x) = (filled(nn::MultiheadAttention::new(4, 2)), wave(&[3, 2, 4], 0));
    let masks =
        AttentionMasks::new().is_causal(true).key_padding_mask(&tensor([[true, false, false], [false, true, false]]));
    let fused = value_and_grad(|x| layer.forward_with(x, x, x, &masks).square().sum(), &x);
    let plain = value_and_grad(|x| layer.forward_with_weights(x, &x.clone(), x, &masks).0.square().sum(), &x);
    assert_near(&fused.0, &plain.0, 1e-12);
    assert_near(&fused.1, &plain.1, 1e-12);
}

#[test]
fn dropout_acts_only_in_training() {
    fn check(mut layer: impl Module + Tree, shape: &[usize]) {
        let x = randn(shape);
        assert_ne!(layer.forward(&x), layer.forward(&x));
        layer.train(false);
        assert_eq!(layer.forward(&x), layer.forward(&x));
    }
    manual_seed(0);
    check(nn::Sequential::new().layer(nn::Dropout::new(0.5)), &[64]);
    check(nn::Dropout2d::new(0.5), &[8, 8, 2, 2]);
    check(nn::Dropout3d::new(0.5), &[8, 8, 2, 2, 2]);
    check(nn::Gru::new(4, 8).num_layers(2).dropout(0.5), &[3, 2, 4]);
    check(nn::TransformerEncoderLayer::new(8, 2).dim_feedforward(8), &[3, 2, 8]);
}

#[test]
fn sequential_passes_buffer_writes_on_but_its_clone_is_independent() {
    let model = nn::Sequential::new().func(|x| x * 2).layer(nn::BatchNorm1d::new(1));
    let copy = model.clone();
    grad(|model| model.forward(&tensor([[1.0f32], [4.0]])).sum(), &model);
    let mean = |model: &nn::Sequential| model.get::<nn::BatchNorm1d>(1).unwrap().running_mean.as_ref().unwrap().get();
    assert_eq!((mean(&model), mean(&copy)), (tensor([0.5f32]), tensor([0.0f32])));
    assert!(model.same_structure(&copy) && model.get::<nn::Linear>(1).is_none());
    assert!(!model.same_structure(&nn::Sequential::new().func(|x| x * 3).layer(nn::BatchNorm1d::new(1))));
    assert_eq!((nn::summary(&model).parameter_count(), nn::summary(&model).bytes()), (2, 24));
}

#[test]
fn initial_weights_have_pytorchs_spread() {
    manual_seed(0);
    let (shape, fan_in, fan_out, by_output) =
        ([200, 50, 3], 150.0f64, 600.0, init::KaimingOptions::new().fan_out(true).gain(1.0));
    let cases = [
        (init::xavier_uniform(shape, 2.0), 8.0 / (fan_in + fan_out)),
        (init::xavier_normal(shape, 1.0), 2.0 / (fan_in + fan_out)),
        (init::kaiming_uniform(shape), 2.0 / fan_in),
        (init::kaiming_normal_with(shape, by_output), 1.0 / fan_out),
        (nn::Conv1d::new(100, 200, 3).groups(2).weight, 1.0 / (3.0 * fan_in)),
        (nn::ConvTranspose1d::new(200, 50, 3).weight, 1.0 / (3.0 * fan_in)),
        (nn::Lstm::new(100, 75).weights["weight_ih_l0"].clone(), 1.0 / (3.0 * 75.0)),
        (nn::MultiheadAttention::new(100, 4).in_proj_weight.unwrap(), 2.0 / 400.0),
        (nn::Embedding::new(300, 100).weight, 1.0),
    ];
    for (weight, variance) in cases {
        assert_eq!((weight.dtype(), weight.numel()), (DType::F32, 30_000));
        assert_near(&(weight.square().mean() / variance), &tensor(1.0), 0.04);
    }
    let (tall, wide) = (init::orthogonal([9, 4], 2.0), init::orthogonal([4, 3, 3], 2.0).flatten(1, 2));
    assert_near(&tall.t().matmul(&tall), &(4 * eye(4)), 1e-5);
    assert_near(&wide.matmul(&wide.t()), &(4 * eye(4)), 1e-5);
    assert_eq!(nn::Embedding::new(3, 2).padding_idx(-1).weight.i(2), zeros(2));
}

#[test]
fn mistakes_are_named() {
    assert_refused(|| nn::Conv2d::new(4, 6, 3).groups(4), "Conv2d: 4 groups do not divide 6 channels");
    assert_refused(|| nn::Conv2d::new(1, 1, [3, 3, 3]), "Conv2d: the kernel size [3, 3, 3] needs 1 or 2 numbers");
    assert_refused(
        || nn::MultiheadAttention::new(6, 4),
        "MultiheadAttention: 4 heads do not divide the embedding size 6",
    );
    assert_refused(|| nn::Dropout::new(1.5), "Dropout: the dropout probability must lie between 0 and 1, but is 1.5");
    assert_refused(
        || nn::Gru::new(3, 2).forward(&zeros([5, 1, 4])),
        "Gru: needs an input [time, batch, 3], but got [5, 1, 4]",
    );
    assert_refused(
        || nn::Gru::new(3, 2).forward_with(&zeros([5, 4, 3]), &zeros([4, 2])),
        "Gru: the input [5, 4, 3] needs a state [1, 4, 2], but got [4, 2]",
    );
    assert_refused(
        || nn::BatchNorm2d::new(3).forward(&zeros([2, 3])),
        "BatchNorm2d: needs [batch, channels, height, width] with 3 channels, but got [2, 3]",
    );
}

#[test]
fn an_error_inside_sequential_points_at_the_caller() {
    let model = nn::Sequential::new().layer(nn::Linear::new(3, 2));
    assert_eq!(catch(|| model.forward(&zeros(4))).unwrap_err().location().unwrap().file(), file!());
}

/// The test starts itself again, because a process reads the number of threads once.
#[test]
fn a_seed_gives_the_same_bits_in_every_process_with_any_number_of_threads() {
    if let Ok(seed) = std::env::var("FURNACE_TEST_SEED") {
        manual_seed(seed.parse().unwrap());
        let (layer, draws, mut hasher) = (nn::Linear::new(64, 64), randn([1_000_003]), DefaultHasher::new());
        for x in [layer.weight, layer.bias.unwrap(), draws] {
            x.to_vec::<f32>().iter().for_each(|element| element.to_bits().hash(&mut hasher));
        }
        return println!("\nbits {} {}", furnace::num_threads(), hasher.finish());
    }
    let bits = |seed: &str, threads: &str| {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child
            .args(["a_seed_gives_the_same_bits", "--nocapture"])
            .env("FURNACE_TEST_SEED", seed)
            .env("FURNACE_NUM_THREADS", threads);
        let output = String::from_utf8(child.output().unwrap().stdout).unwrap();
        output.lines().find_map(|line| line.strip_prefix(&format!("bits {threads} "))).unwrap().to_owned()
    };
    assert_eq!(bits("7", "1"), bits("7", "8"));
    assert_ne!(bits("7", "1"), bits("8", "1"));
}
