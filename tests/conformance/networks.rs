//! The families activation, conv, pool, norm, attention and loss.

use furnace::prelude::*;
use furnace::{BatchNormOptions, SoftplusOptions};

use crate::arguments::Arguments;
use crate::tensors::by_name;

pub fn run(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let families = [activation, conv, pool, norm, attention, loss];
    families.iter().find_map(|family| family(op, a)).map(|output| vec![output]).or_else(|| several(op, a))
}

fn activation(op: &str, a: &Arguments) -> Option<Tensor> {
    by_name!(op, a, (): relu silu logsigmoid);
    by_name!(op, a, (a.int("dim")): softmax log_softmax);
    let x = a.maybe_tensor("input")?;
    Some(match op {
        "leaky_relu" => x.leaky_relu(a.float("negative_slope")),
        "elu" => x.elu(a.float("alpha")),
        "gelu" if a.text("approximate") == "tanh" => x.gelu_tanh(),
        "gelu" => x.gelu(),
        "softplus" => x.softplus_with(SoftplusOptions::new().beta(a.float("beta")).threshold(a.float("threshold"))),
        "linear" => x.linear(a.tensor("weight"), a.maybe_tensor("bias")),
        "embedding" => {
            let padding = a.maybe("padding_idx", Arguments::int).into_iter();
            x.embedding_with(
                a.tensor("weight"),
                padding.fold(furnace::EmbeddingOptions::new(), |options, index| options.padding_idx(index)),
            )
        }
        _ => return None,
    })
}

fn conv(op: &str, a: &Arguments) -> Option<Tensor> {
    let convolve = match op {
        "conv1d" => Tensor::conv1d_with,
        "conv2d" => Tensor::conv2d_with,
        "conv3d" => Tensor::conv3d_with,
        "conv_transpose1d" => Tensor::conv_transpose1d_with,
        "conv_transpose2d" => Tensor::conv_transpose2d_with,
        "conv_transpose3d" => Tensor::conv_transpose3d_with,
        _ => return None,
    };
    let mut options = ConvOptions::new().stride(a.ints("stride")).dilation(a.ints("dilation")).groups(a.int("groups"));
    options = if a.text("padding") == "same" { options.padding_same(true) } else { options.padding(a.ints("padding")) };
    if op.contains("transpose") {
        options = options.output_padding(a.ints("output_padding"));
    }
    Some(convolve(a.tensor("input"), a.tensor("weight"), a.maybe_tensor("bias"), options))
}

fn pool_options(a: &Arguments) -> PoolOptions {
    PoolOptions::new().stride(a.ints("stride")).padding(a.ints("padding")).ceil_mode(a.flag("ceil_mode"))
}

fn pool(op: &str, a: &Arguments) -> Option<Tensor> {
    by_name!(op, a, (a.tensor("indices"), a.ints("output_size")): max_unpool1d max_unpool2d max_unpool3d);
    by_name!(op, a, (a.ints("output_size")): adaptive_avg_pool2d);
    let average = match op {
        "avg_pool1d" => Tensor::avg_pool1d_with,
        "avg_pool2d" => Tensor::avg_pool2d_with,
        "avg_pool3d" => Tensor::avg_pool3d_with,
        "interpolate" => {
            let resize =
                a.maybe("size", Arguments::ints).map_or_else(|| Resize::scales(a.floats("scale_factor")), Resize::size);
            let resize = match a.text("mode") {
                "nearest" => resize,
                "bicubic" => resize.cubic(),
                _ => resize.linear(),
            };
            let resize = resize.antialias(a.json["antialias"] == true);
            return Some(a.tensor("input").interpolate(resize.align_corners(a.flag("align_corners"))));
        }
        _ => return None,
    };
    let options = pool_options(a).count_include_pad(a.flag("count_include_pad"));
    let options = a.json["divisor_override"].as_i64().into_iter().fold(options, PoolOptions::divisor_override);
    Some(average(a.tensor("input"), a.ints("kernel_size"), options))
}

fn norm(op: &str, a: &Arguments) -> Option<Tensor> {
    let (x, weight, bias) = (a.maybe_tensor("input")?, a.maybe_tensor("weight"), a.maybe_tensor("bias"));
    Some(match op {
        "layer_norm" => x.layer_norm(a.ints("normalized_shape"), weight, bias, a.float("eps")),
        "group_norm" => x.group_norm(a.int("num_groups"), weight, bias, a.float("eps")),
        "rms_norm" => x.rms_norm(a.ints("normalized_shape"), weight, a.float("eps")),
        "normalize" => x.normalize_with(a.int("dim"), a.float("p"), a.float("eps")),
        "cosine_similarity" => x.cosine_similarity_with(a.tensor("other"), a.int("dim"), a.float("eps")),
        _ => return None,
    })
}

fn attention(op: &str, a: &Arguments) -> Option<Tensor> {
    (op == "scaled_dot_product_attention").then(|| {
        let options = AttentionOptions::new().is_causal(a.flag("is_causal")).enable_gqa(a.flag("enable_gqa"));
        let options = a.maybe_tensor("attn_mask").into_iter().fold(options, AttentionOptions::attn_mask);
        let options = a.maybe("scale", Arguments::float).into_iter().fold(options, AttentionOptions::scale);
        a.tensor("query").scaled_dot_product_attention_with(a.tensor("key"), a.tensor("value"), options)
    })
}

pub fn reduction(a: &Arguments) -> Reduction {
    match a.text("reduction") {
        "none" => Reduction::None,
        "mean" => Reduction::Mean,
        "sum" => Reduction::Sum,
        "batchmean" => Reduction::BatchMean,
        other => panic!("unknown reduction `{other}`"),
    }
}

fn loss(op: &str, a: &Arguments) -> Option<Tensor> {
    let loss = match op {
        "mse_loss" => Tensor::mse_loss_with,
        "l1_loss" => Tensor::l1_loss_with,
        "huber_loss" => Tensor::huber_loss_with,
        "nll_loss" => Tensor::nll_loss_with,
        "cross_entropy" => Tensor::cross_entropy_with,
        "binary_cross_entropy" => Tensor::binary_cross_entropy_with,
        "binary_cross_entropy_with_logits" => Tensor::binary_cross_entropy_with_logits_with,
        "kl_div" => Tensor::kl_div_with,
        _ => return None,
    };
    let mut options = LossOptions::new().reduction(reduction(a));
    options = a.maybe_tensor("weight").into_iter().fold(options, LossOptions::weight);
    options = a.maybe_tensor("pos_weight").into_iter().fold(options, LossOptions::pos_weight);
    options = a.json["ignore_index"].as_i64().into_iter().fold(options, LossOptions::ignore_index);
    options = a.json["label_smoothing"].as_f64().into_iter().fold(options, LossOptions::label_smoothing);
    options = a.json["delta"].as_f64().into_iter().fold(options, LossOptions::delta);
    options = a.json["log_target"].as_bool().into_iter().fold(options, LossOptions::log_target);
    Some(loss(a.tensor("input"), a.tensor("target"), options))
}

fn several(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let maxima = match op {
        "max_pool1d" => Tensor::max_pool1d_with_indices,
        "max_pool2d" => Tensor::max_pool2d_with_indices,
        "max_pool3d" => Tensor::max_pool3d_with_indices,
        "batch_norm" => {
            let running: Vec<Buffer> = ["running_mean", "running_var"]
                .iter()
                .filter_map(|name| a.maybe_tensor(name).cloned().map(Buffer::new))
                .collect();
            let options =
                BatchNormOptions::new().training(a.flag("training")).momentum(a.float("momentum")).eps(a.float("eps"));
            let (weight, bias) = (a.maybe_tensor("weight"), a.maybe_tensor("bias"));
            let output = a.tensor("input").batch_norm(running.first().zip(running.get(1)), weight, bias, options);
            return Some([output].into_iter().chain(running.iter().map(Buffer::get)).collect());
        }
        _ => return None,
    };
    let (values, indices) =
        maxima(a.tensor("input"), a.ints("kernel_size"), pool_options(a).dilation(a.ints("dilation")));
    Some(vec![values, indices])
}
