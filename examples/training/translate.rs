//! An encoder and a decoder with attention learn to rewrite dates, such as "7 March 1984", in ISO form.

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use furnace::prelude::*;
use rand::RngExt;
use support::arguments::count;
use support::{Outcome, Plot, Progress};

const MONTHS: &str = "January February March April May June July August September October November December";
const LONGEST: usize = 18;
const ISO_LENGTH: usize = 10;
const WIDTH: usize = 64;
/// Characters are their ASCII codes, and 0 is padding, or the decoder's start.
const ASCII: usize = 128;

/// Random dates and their ISO forms. One date in seven is held out of training.
fn dates(count: usize, held_out: bool) -> (Tensor, Tensor) {
    let (mut random, mut written, mut iso) = (Generator::split(), Vec::new(), Vec::new());
    while iso.len() < count {
        let (year, month, day): (usize, usize, usize) =
            (random.random_range(1900..2100), random.random_range(1..=12), random.random_range(1..=28));
        let name = MONTHS.split(' ').nth(month - 1).expect("there are twelve months");
        let forms = [format!("{day} {name} {year}"), format!("{name} {day}, {year}"), format!("{day}.{month}.{year}")];
        if (year + month + day).is_multiple_of(7) == held_out {
            written.push(format!("{:\0<LONGEST$}", forms[random.random_range(0..forms.len())]).into_bytes());
            iso.push(format!("{year}-{month:02}-{day:02}").into_bytes());
        }
    }
    (tensor(written).to(DType::I64), tensor(iso).to(DType::I64))
}

fn spell(codes: &Tensor) -> String {
    codes.to_vec::<u8>().into_iter().filter(|&code| code != 0).map(char::from).collect()
}

#[derive(Clone, Tree)]
struct Translator {
    embedding: nn::Embedding,
    encoder: nn::Gru,
    decoder: nn::Gru,
    attention: nn::MultiheadAttention,
    head: nn::Linear,
}

impl Translator {
    fn new() -> Translator {
        Translator {
            embedding: nn::Embedding::new(ASCII, 32),
            encoder: nn::Gru::new(32, WIDTH / 2).bidirectional(true).batch_first(true),
            decoder: nn::Gru::new(32, WIDTH).batch_first(true),
            attention: nn::MultiheadAttention::new(WIDTH, 1).batch_first(true),
            head: nn::Linear::new(2 * WIDTH, ASCII),
        }
    }

    /// Scores each character of the output, given those before it, and gives the attention that each pays to the input.
    fn predict(&self, source: &Tensor, so_far: &Tensor) -> (Tensor, Tensor) {
        let memory = self.encoder.forward(&self.embedding.forward(source));
        let queries = self.decoder.forward(&self.embedding.forward(&so_far.pad([1, 0], 0)));
        let masks = nn::AttentionMasks::new().key_padding_mask(&source.eq(0));
        let (context, weights) = self.attention.forward_with_weights(&queries, &memory, &memory, &masks);
        (self.head.forward(&cat([queries, context], -1)), weights)
    }

    fn translate(&self, source: &Tensor) -> Tensor {
        let next = |so_far: &Tensor| self.predict(source, so_far).0.i((.., -1..)).argmax_dim(-1);
        (0..ISO_LENGTH).fold(source.i((.., ..0)), |so_far, _| cat([&so_far, &next(&so_far)], 1))
    }
}

/// Trains an encoder and a decoder with attention to rewrite dates in ISO form.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// Updates
    #[arg(long, default_value_t = 1000, value_parser = count())]
    steps: usize,
    /// The picture of its attention
    #[arg(long, default_value = "target/translate.svg")]
    out: PathBuf,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let step =
        compile_mut(|(model, optimizer): &mut (Translator, optim::Adam), (source, target): &(Tensor, Tensor)| {
            let scores = |model: &Translator| model.predict(source, &target.i((.., ..-1))).0.flatten(0, 1);
            let (loss, mut gradients) = value_and_grad(|model| scores(model).cross_entropy(&target.ravel()), model);
            optim::clip_grad_norm(&mut gradients, 1.0);
            optimizer.step(model, &gradients);
            loss
        });

    let (mut state, steps) = ((Translator::new(), optim::Adam::new(1e-2)), options.steps);
    let mut scheduler = optim::LrScheduler::new(&mut state.1, optim::OneCycleLr::new(1e-2, steps));
    let progress = Progress::new("step", steps);
    for _ in 0..steps {
        progress.advance("loss", step.call(&mut state, &dates(64, false)).item());
        scheduler.step(&mut state.1);
    }

    let (source, target) = dates(1000, true);
    let output = state.0.translate(&source);
    for row in 0..5 {
        println!("{:>LONGEST$} -> {}", spell(&source.i(row)), spell(&output.i(row)));
    }
    let row = source.ne(0).sum_dim(1).argmax().item_as::<i64>();
    let (date, upwards) = (spell(&source.i(row)), spell(&output.i(row).flip(0)));
    let weights = state.0.predict(&source, &output.i((.., ..-1))).1.i((row, 0, .., ..date.len()));
    let plot = Plot::new("Where each output character looks", "input", "output").shaded(&weights.flip(0).t());
    support::save_plots(&options.out, &[plot.lettered(&date, &upwards)])?;
    println!("share of unseen dates right: {:.3}", output.eq(&target).all_dim(1).mean().item());
    Ok(())
}
