//! Mistakes, which every rank must hear of, and after which the group goes on.

use furnace::distributed::{ProcessGroup, ReduceOp};
use furnace::prelude::*;

use crate::assert_fails;

pub fn bad_arguments(group: &ProcessGroup) {
    assert_fails(|| group.broadcast(&ones([1]), group.size()), "broadcast: there is no rank");
    assert_fails(|| group.all_reduce(&(ones([1]), tensor(1i64)), ReduceOp::Avg), "`1` is i64, which has no mean");
    let receive = compile(|optimizer: &optim::Sgd| group.broadcast(optimizer, 0));
    assert_fails(|| receive.call(&optim::Sgd::new(0.1)), "cannot be received inside `compile`");
}

pub fn disagreements_are_named(group: &ProcessGroup) {
    let last = group.size() - 1;
    let (odd, device) = (group.rank() == last, default_device());
    let layer = with_default_device(&cpu(), || nn::Linear::new(if odd { 4 } else { 3 }, 2));
    let shapes = format!("`weight` is f32[2, 3] on cpu on rank 0, but f32[2, 4] on cpu on rank {last}");
    assert_fails(|| group.broadcast(&layer, 0), &shapes);
    let line = catch(|| group.all_gather(&layer)).unwrap_err().location().map(|at| (at.file(), at.line()));
    assert_eq!(line, Some((file!(), line!() - 1)));

    let step = compile_mut(|(steps, layer): &mut (Tensor, nn::Linear), (): &()| {
        *steps += 1;
        *layer = group.average_gradients(&*layer);
    });
    let mut state = (tensor(0), layer);
    assert_fails(|| step.call(&mut state, &()), &shapes);
    assert_eq!(state.0.item(), 0.0);

    let dtype = if odd { DType::I32 } else { DType::F32 };
    assert_fails(|| group.all_gather(&device.with_dtype(dtype).ones([2])), "but i32[2]");
    assert_fails(
        || group.all_gather(&vec![ones([1]); 1 + usize::from(odd)]),
        &format!("rank {last} has `1`, but rank 0"),
    );
    assert_fails(|| group.broadcast(&ones([1]), usize::from(odd)), "is in `broadcast(src = 1)`");
    assert_fails(|| group.all_reduce(&ones([1]), if odd { ReduceOp::Min } else { ReduceOp::Max }), "`all_reduce(Min)`");
    assert_fails(|| if odd { group.barrier() } else { drop(group.all_gather(&ones([1]))) }, "is in `barrier()`");
    assert_eq!(group.all_reduce(&tensor(1), ReduceOp::Sum).item(), group.size() as f64);
}

pub fn derivatives_of_different_calls_are_not_paired(group: &ProcessGroup) {
    let loss = |x: &Tensor| {
        let [first, second] = [x.sin(), x.cos()].map(|y| group.all_reduce(&y, ReduceOp::Sum));
        if group.rank() == 0 { first } else { second }
    };
    assert_fails(|| grad(loss, &tensor(1.0)), "rank 0 is in the reverse derivative of `all_reduce(Sum)` from exchange");
}

pub fn a_launcher_needs_the_feature(_: &ProcessGroup) {
    let launch = |variable, ranks| {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.arg("no such test").env(variable, ranks).output().unwrap()
    };
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"] {
        let output = launch(variable, "2");
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("`--features mpi`"));
        assert!(launch(variable, "1").status.success());
    }
    for (variable, value) in [("PMIX_RANK", "0"), ("PALS_RANKID", "1"), ("PMI_PORT", "node:1")] {
        let output = launch(variable, value);
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(variable));
    }
}
