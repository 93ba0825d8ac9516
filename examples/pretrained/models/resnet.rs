//! ResNet-18 (He and others, 2015). Its fields have the names that timm and torchvision use.

use furnace::io::LoadOptions;
use furnace::prelude::*;

use super::hub::Source;

pub const NAME: &str = "timm/resnet18.a1_in1k";

fn conv(inputs: usize, outputs: usize, kernel: usize, stride: usize) -> nn::Conv2d {
    nn::Conv2d::new(inputs, outputs, kernel).stride(stride).padding(kernel / 2).bias(false)
}

#[derive(Clone, Tree)]
struct Block {
    conv1: nn::Conv2d,
    bn1: nn::BatchNorm2d,
    conv2: nn::Conv2d,
    bn2: nn::BatchNorm2d,
    downsample: Option<(nn::Conv2d, nn::BatchNorm2d)>,
}

impl Block {
    /// A block that adds channels also halves the height and the width.
    fn new(inputs: usize, outputs: usize) -> Block {
        let stride = if inputs == outputs { 1 } else { 2 };
        Block {
            conv1: conv(inputs, outputs, 3, stride),
            bn1: nn::BatchNorm2d::new(outputs),
            conv2: conv(outputs, outputs, 3, 1),
            bn2: nn::BatchNorm2d::new(outputs),
            downsample: (stride > 1).then(|| (conv(inputs, outputs, 1, stride), nn::BatchNorm2d::new(outputs))),
        }
    }
}

impl Module for Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        let shortcut =
            self.downsample.as_ref().map_or_else(|| x.clone(), |(conv, norm)| norm.forward(&conv.forward(x)));
        let hidden = self.bn1.forward(&self.conv1.forward(x)).relu();
        (self.bn2.forward(&self.conv2.forward(&hidden)) + shortcut).relu()
    }
}

#[derive(Clone, Tree)]
pub struct ResNet {
    conv1: nn::Conv2d,
    bn1: nn::BatchNorm2d,
    layer1: [Block; 2],
    layer2: [Block; 2],
    layer3: [Block; 2],
    layer4: [Block; 2],
    pub fc: nn::Linear,
}

impl ResNet {
    /// Gives the model in evaluation mode.
    pub fn load(source: &Source) -> furnace::Result<ResNet> {
        let config = source.config()?;
        config.expect("architecture", "resnet18")?;
        config.expect_default("global_pool", "avg")?;
        config.expect_default("model_args", serde_json::json!({}))?;
        let layer = |inputs, outputs| [Block::new(inputs, outputs), Block::new(outputs, outputs)];
        let mut model = ResNet {
            conv1: conv(3, 64, 7, 2),
            bn1: nn::BatchNorm2d::new(64),
            layer1: layer(64, 64),
            layer2: layer(64, 128),
            layer3: layer(128, 256),
            layer4: layer(256, 512),
            fc: nn::Linear::new(512, config.size("num_classes")?),
        };
        source.load(&mut model, LoadOptions::new())?;
        model.train(false);
        Ok(model)
    }
}

impl Module for ResNet {
    fn forward(&self, images: &Tensor) -> Tensor {
        let x = self.bn1.forward(&self.conv1.forward(images)).relu();
        let x = x.max_pool2d_with(3, PoolOptions::new().stride(2).padding(1));
        let blocks = [&self.layer1, &self.layer2, &self.layer3, &self.layer4].into_iter().flatten();
        self.fc.forward(&blocks.fold(x, |x, block| block.forward(&x)).mean_dim([2, 3]))
    }
}
