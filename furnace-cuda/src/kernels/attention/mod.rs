//! Attention: on tensor cores where those can serve and have passed their trial, and otherwise by cuBLAS's products.

mod plain;
mod tiled;
mod tiling;

use furnace_core::{DType, Result};

use self::plain::Plain;
use self::tiled::Tiled;
use self::tiling::Pass;
use super::trial::{self, Trial};
use crate::queue::Queue;
use crate::view::View;

/// Each tensor is `[examples, heads, rows, width]`. A mask that is a number adds nothing. The key and the value may
/// have fewer heads than the query.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    query: &'a View,
    key: &'a View,
    value: &'a View,
    mask: &'a View,
    scale: f64,
    causal: bool,
    /// The probability, and each query's seed.
    dropout: Option<(f64, &'a View)>,
}

impl<'a> Inputs<'a> {
    pub(super) fn new(
        [query, key, value, mask]: [&'a View; 4],
        scale: f64,
        causal: bool,
        dropout: Option<(f64, &'a View)>,
    ) -> Self {
        Inputs { query, key, value, mask, scale, causal, dropout }
    }

    /// How many heads of the query share one of the key and the value.
    fn group(&self) -> usize {
        self.query.shape[1] / self.key.shape[1].max(1)
    }
}

pub(super) fn forward(queue: &Queue, inputs: &Inputs, output: &View, logsumexp: &View) -> Result<()> {
    match trusted(queue, inputs, Pass::Forward)? {
        Some(tiled) => tiled.forward(inputs, output, logsumexp),
        None => Plain::new(queue, inputs)?.forward(output, logsumexp),
    }
}

/// `saved` is the output's gradient, the output and the log-sum-exp.
pub(super) fn backward(queue: &Queue, inputs: &Inputs, saved: [&View; 3], gradients: [&View; 3]) -> Result<()> {
    match trusted(queue, inputs, Pass::KeysGradient)? {
        Some(tiled) => tiled.backward(inputs, saved, gradients),
        None => Plain::new(queue, inputs)?.backward(gradients, saved[0], saved[2]),
    }
}

fn trusted<'a>(queue: &'a Queue, inputs: &Inputs, pass: Pass) -> Result<Option<Tiled<'a>>> {
    let Some(tiled) = Tiled::suiting(queue, inputs) else { return Ok(None) };
    let (dtype, tiling) = (inputs.query.dtype, tiled.tiling(pass));
    let what = if pass == Pass::Forward { "attention" } else { "attention's gradient" };
    let mask = if inputs.mask.is_number() { "no mask" } else { "a mask" };
    let subject =
        format!("{what} on tensor cores ({dtype}, {mask}, dropout: {}, {tiling:?})", inputs.dropout.is_some());
    // Both lengths reach into a second tile. The forward pass gets enough keys to cut into parts.
    let lengths = if pass == Pass::Forward { [tiling.owned() + 3, 150] } else { [tiling.owned() + 3; 2] };
    let compare = |trial: &Trial| compare(trial, tiled, inputs, pass, lengths);
    Ok(trial::passes(queue, subject, tiled::source, compare)?.then_some(tiled))
}

/// Runs both ways of computing a pass, on one small head that is as wide as those of `like`.
fn compare(trial: &Trial, tiled: Tiled, like: &Inputs, pass: Pass, [queries, keys]: [usize; 2]) -> Result<()> {
    let (queue, dtype) = (trial.queue, like.query.dtype);
    let (key_width, value_width) = (like.key.shape[3], like.value.shape[3]);
    let random = |rows, width| trial.random(dtype, &[1, 1, rows, width]);
    let (query, key, value) = (random(queries, key_width)?, random(keys, key_width)?, random(keys, value_width)?);
    let mask = if like.mask.is_number() { View::zero(DType::F32) } else { random(queries, keys)? };
    let doutput = random(queries, value_width)?;
    let seeds = trial.seeds(&[1, 1, queries, 1])?;
    let dropout = like.dropout.map(|_| (0.25, &seeds));
    let like = |view: &View| queue.scratch(view.dtype, &view.shape);
    for causal in [false, true] {
        let inputs = Inputs::new([&query, &key, &value, &mask], 3.0 / (key_width as f64).sqrt(), causal, dropout);
        let (output, logsumexp) = (like(&doutput)?, queue.scratch(DType::F32, &[1, 1, queries, 1])?);
        let plain = Plain::new(queue, &inputs)?;
        plain.forward(&output, &logsumexp)?;
        if pass == Pass::Forward {
            let found = [like(&output)?, like(&logsumexp)?];
            tiled.forward(&inputs, &found[0], &found[1])?;
            trial.expect_alike(&found, &[output, logsumexp])?;
        } else {
            let gradients = || Result::<_>::Ok([like(&query)?, like(&key)?, like(&value)?]);
            let (found, expected) = (gradients()?, gradients()?);
            plain.backward(expected.each_ref(), &doutput, &logsumexp)?;
            tiled.backward(&inputs, [&doutput, &output, &logsumexp], found.each_ref())?;
            trial.expect_alike(&found, &expected)?;
        }
    }
    Ok(())
}
