//! The families optim and schedule.

use furnace::optim::{Anneal, LrScheduler, Optimizer, Schedule};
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
    (0..parameters.len()).map(|position| stack(history.iter().map(|all| &all[position]), 0)).collect()
}

fn rates(lr: f64, schedule: impl Schedule, a: &Arguments) -> Vec<Tensor> {
    let mut optimizer = optim::Sgd::new(lr);
    let mut scheduler = LrScheduler::new(&mut optimizer, schedule);
    let mut rates = Vec::new();
    for _ in 0..a.int("steps") {
        rates.push(optimizer.current_lr());
        scheduler.step(&mut optimizer);
    }
    vec![tensor(rates)]
}

/// Calls the builder method of each name with the float argument of that name.
macro_rules! configured {
    ($a:ident, $start:expr, $($setting:ident)*) => { $start$(.$setting($a.float(stringify!($setting))))* };
}

pub fn run(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let lr = || a.float("lr");
    macro_rules! adam {
        ($name:ident) => {{
            let adam = configured!(a, optim::$name::new(lr()), eps weight_decay).amsgrad(a.flag("amsgrad"));
            trajectory(adam.betas(a.floats("betas")[0], a.floats("betas")[1]), a)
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
        "lr_scheduler.StepLR" => rates(lr(), configured!(a, optim::StepLr::new(a.int("step_size")), gamma), a),
        "lr_scheduler.ExponentialLR" => rates(lr(), optim::ExponentialLr::new(a.float("gamma")), a),
        "lr_scheduler.CosineAnnealingLR" => {
            rates(lr(), configured!(a, optim::CosineAnnealingLr::new(a.int("T_max")), eta_min), a)
        }
        "lr_scheduler.LinearLR" => {
            rates(lr(), configured!(a, optim::LinearLr::new(a.int("total_iters")), start_factor end_factor), a)
        }
        "lr_scheduler.OneCycleLR" => {
            let anneal = if a.text("anneal_strategy") == "cos" { Anneal::Cos } else { Anneal::Linear };
            let cycle = optim::OneCycleLr::new(a.float("max_lr"), a.int("total_steps")).anneal_strategy(anneal);
            let cycle = configured!(a, cycle, pct_start div_factor final_div_factor);
            rates(1.0, cycle.three_phase(a.flag("three_phase")), a)
        }
        _ => return None,
    })
}
