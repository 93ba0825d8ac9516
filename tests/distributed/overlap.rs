//! Gradients that are sent while the backward pass runs, and parameters that only some ranks use.

use std::time::{Duration, Instant};

use furnace::distributed::{ProcessGroup, ReduceOp};
use furnace::prelude::*;

use crate::{assert_fails, assert_near};

/// Each is large enough to be sent on its own.
fn weights() -> Vec<Tensor> {
    manual_seed(0);
    (0..4).map(|_| (randn([200, 200]) / 15).to(DType::F64)).collect()
}

fn through(weights: &[Tensor], order: &[usize], x: Tensor) -> Tensor {
    order.iter().fold(x, |x, &layer| x.matmul(&weights[layer]).tanh())
}

pub fn the_result_is_that_of_averaging_afterwards(group: &ProcessGroup) {
    let x = Generator::new(group.rank() as u64).scope(|| randn([3, 200]).to(DType::F64));
    // A weight is used twice, and the ranks use theirs in different orders.
    let order = if group.rank() == 0 { [3, 0, 1, 2, 3] } else { [2, 3, 1, 1, 0] };
    let loss = |weights: &Vec<Tensor>| {
        let hidden = through(weights, &order[..2], x.clone());
        through(weights, &order[2..], hidden).square().sum()
    };
    let early = |weights: &Vec<Tensor>| group.value_and_grad(loss, weights);
    let late = |weights: &Vec<Tensor>| {
        let (value, gradients) = value_and_grad(loss, weights);
        (value, group.average_gradients(&gradients))
    };
    let weights = weights();
    assert_near(&early(&weights), &late(&weights), 0.0);
    let (compiled, expected) = (compile(early), compile(late).call(&weights));
    (0..2).for_each(|_| assert_near(&compiled.call(&weights), &expected, 0.0));
    assert_near(&jvp(early, &weights, &weights), &jvp(late, &weights, &weights), 1e-12);
    assert_near(&grad(|at| tree::norm(&early(at)), &weights), &grad(|at| tree::norm(&late(at)), &weights), 1e-12);
    let batch = weights.map_tensors(|weight| stack([weight, &(weight / 2)], 0));
    assert_near(&vmap(early, &batch), &vmap(late, &batch), 0.0);
}

pub fn a_collective_may_stand_in_the_loss(group: &ProcessGroup) {
    let loss = |weights: &Vec<Tensor>| {
        let hidden = through(weights, &[0, 1], ones([1, 200]) * (group.rank() + 1));
        through(weights, &[2, 3], group.all_reduce(&hidden, ReduceOp::Avg)).sum()
    };
    assert_near(&group.value_and_grad(loss, &weights()).1, &group.average_gradients(&grad(loss, &weights())), 0.0);
}

pub fn a_compiled_program_starts_to_send_before_its_last_products(group: &ProcessGroup) {
    let loss = |weights: &Vec<Tensor>| through(weights, &[0, 1, 2, 3], ones([2, 200])).sum();
    let text =
        compile(|weights: &Vec<Tensor>| group.value_and_grad(loss, weights)).explain(&weights().to(cpu())).to_string();
    let last_stage = &text[text.rfind(" nodes\n").expect("each stage has a heading")..];
    let (_, after_start) = last_stage.split_once("start of an exchange").expect("an exchange starts");
    assert!(after_start.to_lowercase().matches("matmul").count() >= 5, "{last_stage}");
}

pub fn a_parameter_is_unused_only_if_no_rank_uses_it(group: &ProcessGroup) {
    type Model = [Tensor; 3];
    let model = || [(); 3].map(|()| tensor(1.0));
    let loss = |model: &Model| &model[usize::from(group.rank() > 0)] * group.size();
    let averaged = |model: &Model| group.average_gradients(&grad(loss, model));
    for gradients in [averaged(&model()), group.value_and_grad(loss, &model()).1] {
        let mut trained = model();
        optim::Sgd::new(1).weight_decay(0.5).step(&mut trained, &gradients);
        let second = if group.size() == 1 { 1.0 } else { 1.5 - group.size() as f64 };
        assert_near(&trained, &[-0.5, second, 1.0].map(tensor), 1e-15);
    }
    if group.size() > 1 {
        assert_fails(|| compile(averaged).call(&model()), "inside `compile`, all must use the same parameters");
    }
}

/// The bytes that this process's network namespace has sent to other hosts.
fn bytes_sent() -> usize {
    let table = std::fs::read_to_string("/proc/self/net/dev").unwrap();
    let devices = table.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| name.trim() != "lo");
    devices.map(|(_, counts)| counts.split_whitespace().nth(8).unwrap().parse::<usize>().unwrap()).sum()
}

/// For ranks on hosts of their own: the backward pass stops in its middle until the last two gradients have left the host.
pub fn gradients_leave_the_host_during_the_backward_pass(group: &ProcessGroup) {
    group.barrier();
    let enough = bytes_sent() + 2 * 200 * 200 * size_of::<f64>();
    let wait = move |_: &Tensor, _: &Tensor, cotangent: &Tensor| {
        let start = Instant::now();
        while bytes_sent() < enough {
            assert!(start.elapsed() < Duration::from_secs(30), "nothing was sent while the backward pass waited");
            std::thread::sleep(Duration::from_millis(2));
        }
        cotangent.clone()
    };
    let loss = |weights: &Vec<Tensor>| {
        let hidden = custom_vjp(Tensor::clone, wait, &through(weights, &[0, 1], ones([1, 200])));
        through(weights, &[2, 3], hidden).sum()
    };
    drop(group.value_and_grad(loss, &weights()));
    println!("gradients left the host during the backward pass");
}
