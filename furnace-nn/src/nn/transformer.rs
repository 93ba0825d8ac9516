//! The layers of a Transformer.

use furnace_core::internal::arguments::at_least;
use furnace_core::{Int, Tensor, Tree};

use super::parameter::setters;
use super::{Activation, AttentionMasks, Dropout, LayerNorm, Linear, MultiheadAttention};
use crate::Module;

/// Declares a layer of attention blocks and a feed-forward block, each with a norm and a residual connection.
macro_rules! transformer_layer {
    (
        $(#[doc = $doc:literal])+
        $name:ident {
            $($(#[doc = $attention_doc:literal])+ $attention:ident),+;
            $($(#[doc = $norm_doc:literal])+ $norm:ident),+;
        }
    ) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            $($(#[doc = $attention_doc])+ pub $attention: MultiheadAttention,)+
            /// The first layer of the feed-forward block.
            pub linear1: Linear,
            /// The second layer of the feed-forward block.
            pub linear2: Linear,
            $($(#[doc = $norm_doc])+ pub $norm: LayerNorm,)+
            dropout: Dropout,
            activation: Activation,
            #[tree(static)]
            norm_first: bool,
        }

        impl $name {
            /// Makes a layer that is training, for `d_model` features.
            #[track_caller]
            pub fn new(d_model: impl Int, nhead: impl Int) -> Self {
                Self {
                    $($attention: MultiheadAttention::new(d_model, nhead).dropout(0.1),)+
                    linear1: Linear::new(d_model, 2048),
                    linear2: Linear::new(2048, d_model),
                    $($norm: LayerNorm::new([d_model]),)+
                    dropout: Dropout::new(0.1),
                    activation: Activation::Relu,
                    norm_first: false,
                }
            }

            setters! {
                /// Sets the activation of the feed-forward block. The default is ReLU.
                activation: Activation;
                /// Sets whether each norm comes before its block, instead of after the residual sum. The default is `false`.
                norm_first: bool;
            }

            /// Sets the width of the feed-forward block. The default is 2048.
            #[must_use]
            #[track_caller]
            pub fn dim_feedforward(self, width: impl Int) -> Self {
                let width = at_least(stringify!($name), "feed-forward width", 0, width);
                let (features, bias) = (self.linear1.weight.size(1), self.linear1.bias.is_some());
                Self { linear1: Linear::new(features, width).bias(bias), linear2: Linear::new(width, features).bias(bias), ..self }
            }

            /// Sets the probability of every dropout in the layer, in training. The default is 0.1.
            #[must_use]
            #[track_caller]
            pub fn dropout(self, p: f64) -> Self {
                Self { $($attention: self.$attention.dropout(p),)+ dropout: Dropout::new(p), ..self }
            }

            /// Sets what the norms add to the variance. The default is 1e-5.
            #[must_use]
            pub fn layer_norm_eps(self, eps: f64) -> Self {
                Self { $($norm: self.$norm.eps(eps),)+ ..self }
            }

            /// Sets whether inputs and outputs have the batch before the length. The default is `false`.
            #[must_use]
            pub fn batch_first(self, batch_first: bool) -> Self {
                Self { $($attention: self.$attention.batch_first(batch_first),)+ ..self }
            }

            /// Sets whether the projections and the norms have biases. The default is `true`.
            #[must_use]
            pub fn bias(self, bias: bool) -> Self {
                Self {
                    $($attention: self.$attention.bias(bias),)+
                    linear1: self.linear1.bias(bias),
                    linear2: self.linear2.bias(bias),
                    $($norm: self.$norm.bias(bias),)+
                    ..self
                }
            }

            /// What a block is given.
            #[track_caller]
            fn enter(&self, norm: &LayerNorm, x: &Tensor) -> Tensor {
                if self.norm_first { norm.forward(x) } else { x.clone() }
            }

            /// Adds a block's output to the residual stream.
            #[track_caller]
            fn leave(&self, norm: &LayerNorm, x: &Tensor, output: &Tensor) -> Tensor {
                let sum = x + self.dropout.forward(output);
                if self.norm_first { sum } else { norm.forward(&sum) }
            }

            #[track_caller]
            fn attend_to_self(&self, x: &Tensor, masks: &AttentionMasks) -> Tensor {
                let y = self.enter(&self.norm1, x);
                self.leave(&self.norm1, x, &self.self_attn.forward_with(&y, &y, &y, masks))
            }

            #[track_caller]
            fn feed_forward(&self, norm: &LayerNorm, x: &Tensor) -> Tensor {
                let hidden = self.activation.forward(&self.linear1.forward(&self.enter(norm, x)));
                self.leave(norm, x, &self.linear2.forward(&self.dropout.forward(&hidden)))
            }
        }
    };
}

transformer_layer! {
    /// Self-attention and then a feed-forward block, over `[length, batch, d_model]`. With a causal mask, it is a block of a GPT.
    TransformerEncoderLayer {
        /// The self-attention.
        self_attn;
        /// The norm of the self-attention.
        norm1,
        /// The norm of the feed-forward block.
        norm2;
    }
}

impl TransformerEncoderLayer {
    /// `forward` with masks.
    #[track_caller]
    pub fn forward_with(&self, src: &Tensor, masks: &AttentionMasks) -> Tensor {
        self.feed_forward(&self.norm2, &self.attend_to_self(src, masks))
    }
}

impl Module for TransformerEncoderLayer {
    #[track_caller]
    fn forward(&self, src: &Tensor) -> Tensor {
        self.forward_with(src, &AttentionMasks::new())
    }
}

transformer_layer! {
    /// Self-attention, attention to an encoder's output, and then a feed-forward block, over `[length, batch, d_model]`.
    TransformerDecoderLayer {
        /// The self-attention.
        self_attn,
        /// The attention to the encoder's output.
        multihead_attn;
        /// The norm of the self-attention.
        norm1,
        /// The norm of the attention to the encoder's output.
        norm2,
        /// The norm of the feed-forward block.
        norm3;
    }
}

impl TransformerDecoderLayer {
    /// Applies the layer to `tgt`, given the encoder's output. As in PyTorch, nothing is masked, not even the future.
    #[track_caller]
    pub fn forward(&self, tgt: &Tensor, memory: &Tensor) -> Tensor {
        self.forward_with(tgt, memory, &AttentionMasks::new(), &AttentionMasks::new())
    }

    /// [`forward`](Self::forward) with masks for each of the two attentions.
    #[track_caller]
    pub fn forward_with(
        &self,
        tgt: &Tensor,
        memory: &Tensor,
        tgt_masks: &AttentionMasks,
        memory_masks: &AttentionMasks,
    ) -> Tensor {
        let x = self.attend_to_self(tgt, tgt_masks);
        let recalled = self.multihead_attn.forward_with(&self.enter(&self.norm2, &x), memory, memory, memory_masks);
        self.feed_forward(&self.norm3, &self.leave(&self.norm2, &x, &recalled))
    }
}
