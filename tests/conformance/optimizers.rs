//! Optimizers, of the families optim and training.

use furnace::optim::{AdjustLr, Optimizer};
use furnace::prelude::*;

use crate::arguments::Arguments;

/// Each parameter after each step.
fn trajectory(mut optimizer: impl Optimizer, a: &Arguments) -> Vec<Tensor> {
    let (mut parameters, gradients) = (a.tensor_list("params"), a.tensor_list("grads"));
    let mut history = Vec::new();
    for step in 0..gradients[0].size(0) {
        optimizer.step(&mut parameters, &gradients.map_tensors(|all| all.i(step)));
        history.push(parameters.clone());
    }
    by_parameter(&history)
}

/// The table after each step.
fn sparse_trajectory(mut adam: optim::SparseAdam, a: &Arguments) -> Vec<Tensor> {
    let (mut table, rows, gradients) = (a.tensor("param").clone(), a.tensor("rows"), a.tensor("grads"));
    let mut history = Vec::new();
    for step in 0..rows.size(0) {
        let look_up =
            |table: &Tensor| rows.i(step).embedding_with(table, furnace::EmbeddingOptions::new().sparse(true));
        let gradient = vjp(look_up, &table).1.call(&gradients.i(step));
        adam.step(&mut table, &gradient);
        history.push(table.clone());
    }
    vec![stack(history, 0)]
}

/// The average of each weight after each update.
fn averages(a: &Arguments) -> Vec<Tensor> {
    let weights = a.tensor_list("params");
    let mut average = optim::AveragedModel::new(&weights.map_tensors(|all| all.i(-1) * 3)).ema(a.float("decay"));
    let mut history = Vec::new();
    for update in 0..weights[0].size(0) {
        average.update_parameters(&weights.map_tensors(|all| all.i(update)));
        history.push(average.module());
    }
    by_parameter(&history)
}

fn by_parameter(history: &[Vec<Tensor>]) -> Vec<Tensor> {
    (0..history[0].len()).map(|position| stack(history.iter().map(|all| &all[position]), 0)).collect()
}

/// Calls the builder method of each name with the float argument of that name.
macro_rules! configured {
    ($a:ident, $start:expr, $($setting:ident)*) => { $start$(.$setting($a.float(stringify!($setting))))* };
}
pub(crate) use configured;

pub fn run(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let lr = || a.float("lr");
    let beta = |position: usize| a.floats("betas")[position];
    macro_rules! adam {
        ($name:ident) => {{
            let adam = configured!(a, optim::$name::new(lr()), eps weight_decay).amsgrad(a.flag("amsgrad"));
            trajectory(adam.betas(beta(0), beta(1)), a)
        }};
    }
    Some(match op {
        "optim.SGD" => {
            let sgd = configured!(a, optim::Sgd::new(lr()), momentum dampening weight_decay);
            trajectory(sgd.nesterov(a.flag("nesterov")), a)
        }
        "optim.Adam" => adam!(Adam),
        "optim.AdamW" => adam!(AdamW),
        "optim.RMSprop" => {
            let rmsprop = configured!(a, optim::RmsProp::new(lr()), alpha eps weight_decay momentum);
            trajectory(rmsprop.centered(a.flag("centered")), a)
        }
        "optim.Adagrad" => trajectory(
            configured!(a, optim::Adagrad::new(lr()), lr_decay weight_decay initial_accumulator_value eps),
            a,
        ),
        "clip_grad_norm" => {
            let mut gradients = a.tensor_list("grads");
            let norm = optim::clip_grad_norm_with(
                &mut gradients,
                a.float("max_norm"),
                optim::ClipOptions::new().norm_type(a.float("norm_type")),
            );
            [vec![norm], gradients].concat()
        }
        "optim.NAdam" => {
            let nadam =
                configured!(a, optim::NAdam::new(lr()), eps weight_decay momentum_decay).betas(beta(0), beta(1));
            trajectory(nadam.decoupled_weight_decay(a.flag("decoupled_weight_decay")), a)
        }
        "optim.RAdam" => {
            let radam = configured!(a, optim::RAdam::new(lr()), eps weight_decay).betas(beta(0), beta(1));
            trajectory(radam.decoupled_weight_decay(a.flag("decoupled_weight_decay")), a)
        }
        "optim.Adafactor" => {
            let adafactor = configured!(a, optim::Adafactor::new(lr()), beta2_decay d weight_decay);
            trajectory(adafactor.eps(a.floats("eps")[0], a.floats("eps")[1]), a)
        }
        "optim.Muon" => {
            let muon = configured!(a, optim::Muon::new(lr()), weight_decay momentum eps).nesterov(a.flag("nesterov"));
            let adjust =
                if a.text("adjust_lr_fn") == "original" { AdjustLr::Original } else { AdjustLr::MatchRmsAdamW };
            let terms = a.floats("ns_coefficients");
            trajectory(
                muon.ns_coefficients(terms[0], terms[1], terms[2]).ns_steps(a.int("ns_steps")).adjust_lr_fn(adjust),
                a,
            )
        }
        "optim.SparseAdam" => {
            sparse_trajectory(configured!(a, optim::SparseAdam::new(lr()), eps).betas(beta(0), beta(1)), a)
        }
        "swa_utils.ema" => averages(a),
        _ => return None,
    })
}
