//! The wider family functional.

use furnace::data::{PadSequenceOptions, PaddingSide, pad_sequence_with};
use furnace::prelude::*;
use furnace::{
    BagMode, BatchNormOptions, CtcOptions, EmbeddingBagOptions, FoldOptions, GridSampleOptions, MarginOptions,
    SampleMode, SamplePadding, TripletOptions,
};

use crate::arguments::Arguments;
use crate::networks::reduction;
use crate::tensors::by_name;

pub fn run(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let families = [activation, images, sequences, loss];
    families.iter().find_map(|family| family(op, a)).map(|output| vec![output]).or_else(|| several(op, a))
}

fn activation(op: &str, a: &Arguments) -> Option<Tensor> {
    by_name!(op, a, (): hardswish hardsigmoid relu6 mish selu softsign);
    by_name!(op, a, (a.float("min_val"), a.float("max_val")): hardtanh);
    by_name!(op, a, (a.float("alpha")): celu);
    by_name!(op, a, (a.int("dim")): glu);
    by_name!(op, a, (a.tensor("weight")): prelu);
    None
}

fn images(op: &str, a: &Arguments) -> Option<Tensor> {
    let x = || a.tensor("input");
    let folding =
        || FoldOptions::new().dilation(a.ints("dilation")).padding(a.ints("padding")).stride(a.ints("stride"));
    Some(match op {
        "grid_sample" => {
            let mode = match a.text("mode") {
                "bilinear" => SampleMode::Linear,
                "nearest" => SampleMode::Nearest,
                _ => SampleMode::Cubic,
            };
            let padding = match a.text("padding_mode") {
                "zeros" => SamplePadding::Zeros,
                "border" => SamplePadding::Border,
                _ => SamplePadding::Reflection,
            };
            let options = GridSampleOptions::new().mode(mode).padding_mode(padding);
            x().grid_sample_with(a.tensor("grid"), options.align_corners(a.flag("align_corners")))
        }
        "affine_grid" => a.tensor("theta").affine_grid(a.ints("size"), a.flag("align_corners")),
        "pixel_shuffle" => x().pixel_shuffle(a.int("upscale_factor")),
        "pixel_unshuffle" => x().pixel_unshuffle(a.int("downscale_factor")),
        "functional.unfold" => x().unfold2d_with(a.ints("kernel_size"), folding()),
        "functional.fold" => x().fold2d_with(a.ints("output_size"), a.ints("kernel_size"), folding()),
        _ => return None,
    })
}

fn sequences(op: &str, a: &Arguments) -> Option<Tensor> {
    Some(match op {
        "embedding_bag" => {
            let options = EmbeddingBagOptions::new().include_last_offset(a.flag("include_last_offset"));
            let options = options.mode(match a.text("mode") {
                "sum" => BagMode::Sum,
                "mean" => BagMode::Mean,
                _ => BagMode::Max,
            });
            let factors = a.maybe_tensor("per_sample_weights").into_iter();
            let options = factors.fold(options, EmbeddingBagOptions::per_sample_weights);
            let options =
                a.maybe("padding_idx", Arguments::int).into_iter().fold(options, EmbeddingBagOptions::padding_idx);
            a.tensor("input").embedding_bag_with(a.tensor("weight"), a.maybe_tensor("offsets"), options)
        }
        "pad_sequence" => {
            let side = if a.text("padding_side") == "left" { PaddingSide::Left } else { PaddingSide::Right };
            let options = PadSequenceOptions::new().batch_first(a.flag("batch_first")).padding_side(side);
            pad_sequence_with(a.tensor_list("sequences"), options.padding_value(a.float("padding_value")))
        }
        "ctc_loss" => {
            let options = CtcOptions::new().blank(a.int("blank")).zero_infinity(a.flag("zero_infinity"));
            let [frames, lengths] = ["input_lengths", "target_lengths"].map(|name| tensor(a.ints(name)));
            a.tensor("input").log_softmax(-1).ctc_loss_with(
                a.tensor("targets"),
                &frames,
                &lengths,
                options.reduction(reduction(a)),
            )
        }
        _ => return None,
    })
}

fn loss(op: &str, a: &Arguments) -> Option<Tensor> {
    let (x, target) = (|| a.tensor("input"), || a.tensor("target"));
    let plain = || LossOptions::new().reduction(reduction(a));
    let likelihood = || plain().full(a.flag("full")).eps(a.float("eps"));
    let margin = || MarginOptions::new().margin(a.float("margin")).reduction(reduction(a));
    Some(match op {
        "smooth_l1_loss" => x().smooth_l1_loss_with(target(), plain().beta(a.float("beta"))),
        "poisson_nll_loss" => x().poisson_nll_loss_with(target(), likelihood().log_input(a.flag("log_input"))),
        "gaussian_nll_loss" => x().gaussian_nll_loss_with(target(), a.tensor("var"), likelihood()),
        "cosine_embedding_loss" => {
            a.tensor("input1").cosine_embedding_loss_with(a.tensor("input2"), target(), margin())
        }
        "margin_ranking_loss" => a.tensor("input1").margin_ranking_loss_with(a.tensor("input2"), target(), margin()),
        "triplet_margin_loss" => {
            let options = TripletOptions::new().margin(a.float("margin")).p(a.float("p")).eps(a.float("eps"));
            let options = options.swap(a.flag("swap")).reduction(reduction(a));
            a.tensor("anchor").triplet_margin_loss_with(a.tensor("positive"), a.tensor("negative"), options)
        }
        _ => return None,
    })
}

fn several(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    Some(match op {
        "adaptive_max_pool2d" => {
            <[Tensor; 2]>::from(a.tensor("input").adaptive_max_pool2d_with_indices(a.ints("output_size"))).into()
        }
        "instance_norm" => {
            let running = ["running_mean", "running_var"].map(|name| a.maybe_tensor(name).cloned().map(Buffer::new));
            let options = BatchNormOptions::new().training(a.flag("use_input_stats")).momentum(a.float("momentum"));
            let (weight, bias) = (a.maybe_tensor("weight"), a.maybe_tensor("bias"));
            let statistics = running[0].as_ref().zip(running[1].as_ref());
            let output = a.tensor("input").instance_norm(statistics, weight, bias, options.eps(a.float("eps")));
            [output].into_iter().chain(running.iter().flatten().map(Buffer::get)).collect()
        }
        _ => return None,
    })
}
