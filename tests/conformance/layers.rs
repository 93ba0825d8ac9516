//! Layers, of the families layers and training.

use furnace::nn::{Activation, AttentionMasks};
use furnace::prelude::*;

use crate::arguments::Arguments;

/// Gives the layer the case's `state`, whose keys and shapes must be exactly its own.
fn loaded<L: Tree>(layer: L, a: &Arguments) -> L {
    let own = layer.named_tensors();
    assert_eq!(own.len(), a.get("state").as_object().unwrap().len(), "the layer has other keys than the state");
    let mut keys = own.iter().map(|(key, _)| key);
    layer.map_tensors(|old| {
        let new = a.tensor(&format!("state/{}", keys.next().unwrap()));
        assert_eq!(old.shape(), new.shape());
        new.clone()
    })
}

fn apply(layer: impl Module + Tree, a: &Arguments) -> Vec<Tensor> {
    vec![loaded(layer, a).forward(a.tensor("input"))]
}

fn activation(name: &str) -> Activation {
    match name {
        "relu" => Activation::Relu,
        "gelu" => Activation::Gelu,
        "tanh" => Activation::Tanh,
        _ => panic!("unknown activation `{name}`"),
    }
}

fn pad_mode(a: &Arguments) -> PadMode {
    match a.text("padding_mode") {
        "zeros" => PadMode::Zeros,
        "reflect" => PadMode::Reflect,
        "replicate" => PadMode::Replicate,
        "circular" => PadMode::Circular,
        name => panic!("unknown padding mode `{name}`"),
    }
}

fn masks(a: &Arguments, attention: &str, padding: &str) -> AttentionMasks {
    let masks = a.maybe_tensor(attention).into_iter().fold(AttentionMasks::new(), AttentionMasks::attn_mask);
    a.maybe_tensor(padding).into_iter().fold(masks, AttentionMasks::key_padding_mask)
}

pub fn run(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    macro_rules! conv {
        ($layer:ident) => {
            nn::$layer::new(a.int("in_channels"), a.int("out_channels"), a.ints("kernel_size"))
                .stride(a.ints("stride"))
                .padding(a.ints("padding"))
                .dilation(a.ints("dilation"))
                .groups(a.int("groups"))
                .bias(a.flag("bias"))
        };
    }
    macro_rules! batch_norm {
        ($layer:ident) => {{
            let layer = nn::$layer::new(a.int("num_features")).eps(a.float("eps"));
            let layer = layer.momentum(a.maybe("momentum", Arguments::float)).affine(a.flag("affine"));
            let mut layer = loaded(layer.track_running_stats(a.flag("track_running_stats")), a);
            layer.train(a.flag("training"));
            let output = layer.forward(a.tensor("input"));
            let buffers = [&layer.running_mean, &layer.running_var, &layer.num_batches_tracked];
            [output].into_iter().chain(buffers.into_iter().flatten().map(Buffer::get)).collect()
        }};
    }
    let linear = || nn::Linear::new(a.int("in_features"), a.int("out_features")).bias(a.flag("bias"));
    if op == "weight_norm.Linear" {
        return Some(apply(nn::WeightNorm::new(linear()).dim(a.maybe("dim", Arguments::int)), a));
    }
    Some(match op.strip_prefix("nn.")? {
        "Linear" => apply(linear(), a),
        "PReLU" => apply(nn::PRelu::new(a.int("num_parameters")), a),
        "InstanceNorm2d" => instance_norm(a),
        "Conv1d" => apply(conv!(Conv1d).padding_mode(pad_mode(a)), a),
        "Conv2d" => apply(conv!(Conv2d).padding_mode(pad_mode(a)), a),
        "Conv3d" => apply(conv!(Conv3d).padding_mode(pad_mode(a)), a),
        "ConvTranspose2d" => apply(conv!(ConvTranspose2d).output_padding(a.ints("output_padding")), a),
        "BatchNorm1d" => batch_norm!(BatchNorm1d),
        "BatchNorm2d" => batch_norm!(BatchNorm2d),
        "LayerNorm" => {
            let layer = nn::LayerNorm::new(a.ints("normalized_shape")).eps(a.float("eps"));
            apply(layer.elementwise_affine(a.flag("elementwise_affine")).bias(a.flag("bias")), a)
        }
        "Embedding" => {
            let layer = nn::Embedding::new(a.int("num_embeddings"), a.int("embedding_dim"));
            apply(a.maybe("padding_idx", Arguments::int).into_iter().fold(layer, nn::Embedding::padding_idx), a)
        }
        "MultiheadAttention" => multihead_attention(a),
        "TransformerEncoderLayer" => vec![encoder_layer(a)],
        name => recurrent(name, a)?,
    })
}

fn instance_norm(a: &Arguments) -> Vec<Tensor> {
    let layer = nn::InstanceNorm2d::new(a.int("num_features")).eps(a.float("eps")).momentum(a.float("momentum"));
    let mut layer = loaded(layer.affine(a.flag("affine")).track_running_stats(a.flag("track_running_stats")), a);
    layer.train(a.flag("training"));
    let output = layer.forward(a.tensor("input"));
    [output]
        .into_iter()
        .chain([&layer.running_mean, &layer.running_var].into_iter().flatten().map(Buffer::get))
        .collect()
}

fn recurrent(name: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    macro_rules! cell {
        ($layer:ident) => {
            loaded(nn::$layer::new(a.int("input_size"), a.int("hidden_size")).bias(a.flag("bias")), a)
        };
    }
    macro_rules! network {
        ($layer:ident) => {{
            let layer = nn::$layer::new(a.int("input_size"), a.int("hidden_size")).bias(a.flag("bias"));
            let layer = layer.num_layers(a.int("num_layers")).bidirectional(a.flag("bidirectional"));
            loaded(layer.batch_first(a.flag("batch_first")), a)
        }};
    }
    let (x, h0) = (a.maybe_tensor("input")?, a.maybe_tensor("h0"));
    let pair = h0.cloned().zip(a.maybe_tensor("c0").cloned());
    let both = |(first, second)| vec![first, second];
    Some(match name {
        "RNNCell" => vec![cell!(RnnCell).nonlinearity(activation(a.text("nonlinearity"))).forward(x, h0)],
        "GRUCell" => vec![cell!(GruCell).forward(x, h0)],
        "LSTMCell" => both(cell!(LstmCell).forward(x, &pair)),
        "RNN" => both(network!(Rnn).nonlinearity(activation(a.text("nonlinearity"))).forward_with(x, h0)),
        "GRU" => both(network!(Gru).forward_with(x, h0)),
        "LSTM" => {
            let (outputs, (h, c)) = network!(Lstm).forward_with(x, &pair);
            vec![outputs, h, c]
        }
        _ => return None,
    })
}

/// The output comes from the fused path and the weights from the other, so that the cases check both.
fn multihead_attention(a: &Arguments) -> Vec<Tensor> {
    let layer = nn::MultiheadAttention::new(a.int("embed_dim"), a.int("num_heads")).bias(a.flag("bias"));
    let layer = loaded(layer.kdim(a.int("kdim")).vdim(a.int("vdim")).batch_first(a.flag("batch_first")), a);
    let ([query, key, value], masks) =
        (["query", "key", "value"].map(|name| a.tensor(name)), masks(a, "attn_mask", "key_padding_mask"));
    let (_, weights) = layer.forward_with_weights(query, key, value, &masks);
    let weights = if a.flag("average_attn_weights") { weights.mean_dim(-3) } else { weights };
    vec![layer.forward_with(query, key, value, &masks), weights]
}

fn encoder_layer(a: &Arguments) -> Tensor {
    let layer = nn::TransformerEncoderLayer::new(a.int("d_model"), a.int("nhead"))
        .dim_feedforward(a.int("dim_feedforward"))
        .dropout(0.0)
        .activation(activation(a.text("activation")))
        .layer_norm_eps(a.float("layer_norm_eps"))
        .batch_first(a.flag("batch_first"))
        .norm_first(a.flag("norm_first"))
        .bias(a.flag("bias"));
    loaded(layer, a).forward_with(a.tensor("src"), &masks(a, "src_mask", "src_key_padding_mask"))
}
