//! Optimizer state that is shared out among the ranks, beside one process with the joined batches.

use std::path::{Path, PathBuf};

use furnace::distributed::{ProcessGroup, ReduceOp, ZeroRedundancyOptimizer};
use furnace::optim::{AdamW, GradScaler, LrScheduler, NAdam, Optimizer, WarmupCosineLr};
use furnace::prelude::*;

use crate::{assert_fails, assert_near};

/// Some tensors have fewer rows than there are ranks, or none.
#[derive(Clone, Tree)]
struct Model {
    network: nn::Sequential,
    gain: Tensor,
    offset: Tensor,
    idle: Tensor,
    frozen: Frozen<Tensor>,
}

#[derive(Tree)]
struct Run<O> {
    model: Model,
    optimizer: O,
    scheduler: LrScheduler<WarmupCosineLr>,
}

fn start<O: Optimizer>(mut optimizer: O) -> Run<O> {
    manual_seed(0);
    let network =
        nn::Sequential::new().layer(nn::Linear::new(5, 101)).func(Tensor::tanh).layer(nn::Linear::new(101, 43));
    let model = Model { network, gain: ones(()), offset: randn([1, 5]), idle: ones([6]), frozen: Frozen(ones([5])) };
    let scheduler = LrScheduler::new(&mut optimizer, WarmupCosineLr::new(2, 20).start_factor(0.5));
    Run { model: model.cast_floats(DType::F64), optimizer, scheduler }
}

fn adamw() -> AdamW {
    AdamW::new(1e-2).weight_decay(0.5).group("*.bias", |group| group.weight_decay(0))
}

fn step<O: Optimizer>(run: &mut Run<O>, x: &Tensor) {
    let loss = |model: &Model| {
        (model.network.forward(&(x * &*model.frozen + &model.offset)) * &model.gain - 1).square().mean()
    };
    let gradients = grad(loss, &run.model);
    run.optimizer.step(&mut run.model, &gradients);
    run.scheduler.step(&mut run.optimizer);
}

fn batch(number: usize) -> Tensor {
    Generator::new(number as u64).scope(|| cpu().randn([12, 5])).to(default_device().with_dtype(DType::F64))
}

fn own_batch(group: &ProcessGroup, number: usize) -> Tensor {
    batch(number).chunk(group.size(), 0).swap_remove(group.rank())
}

fn alone<O: Optimizer>(optimizer: O, steps: usize) -> Run<O> {
    let mut run = start(optimizer);
    (0..steps).for_each(|number| step(&mut run, &batch(number)));
    run
}

fn elements(tree: &impl Tree) -> f64 {
    tree.named_tensors().iter().map(|(_, tensor)| tensor.numel() as f64).sum()
}

pub fn each_rank_holds_its_share_and_trains_as_one_process_does(group: &ProcessGroup) {
    fn check<O: Optimizer + 'static>(group: &ProcessGroup, optimizer: O) {
        let (expected, compiled) = (alone(optimizer.mirror(), 6), compile_mut(step));
        for is_compiled in [false, true] {
            let mut run = start(ZeroRedundancyOptimizer::new(group, optimizer.mirror()));
            for x in (0..6).map(|number| own_batch(group, number)) {
                if is_compiled { compiled.call(&mut run, &x) } else { step(&mut run, &x) }
            }
            assert_near(&run.model, &expected.model, 1e-10);
            assert_near(&run.model, &group.broadcast(&run.model, 0), 0.0);
            assert_eq!(run.model.idle, ones([6]).to(DType::F64));
            let share = elements(&run.optimizer) / elements(&expected.optimizer);
            assert!((share - 1.0 / group.size() as f64).abs() < 0.035, "rank {} holds {share}", group.rank());
        }
        assert_eq!(compiled.stats().misses, 2);
    }
    check(group, adamw());
    check(group, NAdam::new(1e-2));
    assert_fails(|| ZeroRedundancyOptimizer::new(group, optim::Muon::new(0.1)), "needs whole parameters");
}

fn shared_path(group: &ProcessGroup, name: &str) -> PathBuf {
    let id = group.all_reduce(&tensor(i64::from(std::process::id())), ReduceOp::Max).item();
    std::env::temp_dir().join(format!("furnace-{name}-{id}.safetensors"))
}

pub fn a_checkpoint_is_that_of_one_process(group: &ProcessGroup) {
    let path = shared_path(group, "sharded");
    let mut unbroken = start(ZeroRedundancyOptimizer::new(group, adamw()));
    (0..3).for_each(|number| step(&mut unbroken, &own_batch(group, number)));
    group.save(&path, &unbroken).unwrap();

    let (mut whole, mut resumed) = (start(AdamW::new(1)), start(ZeroRedundancyOptimizer::new(group, AdamW::new(1))));
    load(&path, &mut whole).and_then(|()| load(&path, &mut resumed)).unwrap();
    let by_path = |run: &Run<AdamW>| run.named_tensors().into_iter().collect::<std::collections::BTreeMap<_, _>>();
    assert!(by_path(&whole).keys().eq(by_path(&alone(adamw(), 3)).keys()));
    assert_near(&by_path(&whole), &by_path(&alone(adamw(), 3)), 1e-10);
    let mut resumed = group.broadcast(&resumed, 0);
    for run in [&mut unbroken, &mut resumed] {
        (3..6).for_each(|number| step(run, &own_batch(group, number)));
    }
    assert_near(&resumed.model, &unbroken.model, 0.0);

    // A plain `save` has one rank's part, which is of no use to another.
    if group.rank() == 0 {
        save(&path, &unbroken).unwrap();
    }
    group.barrier();
    match load(&path, &mut resumed) {
        Ok(()) => assert_eq!(group.rank(), 0),
        Err(error) => assert!(group.rank() > 0 && error.to_string().contains("#part-0-of-"), "{error}"),
    }
    group.barrier();
    if group.rank() == 0 {
        std::fs::remove_file(path).unwrap();
    }
}

pub fn an_overflow_on_one_rank_stops_all_and_tied_variables_stay_tied(group: &ProcessGroup) {
    let weight = arange(0.0, 5.0, 1.0).requires_grad();
    let (mut tied, mut scaler) = ([weight.clone(), weight], GradScaler::new());
    let mut sgd = ZeroRedundancyOptimizer::new(group, optim::Sgd::new(1).momentum(0.5));
    for factor in [if group.rank() == 0 { f64::INFINITY } else { 1.0 }, 1.0] {
        let gradients = scaler.scale(&((&tied[0] + &tied[1]).sum() * factor)).backward().wrt(&tied);
        scaler.step(&mut sgd, &mut tied, &gradients);
    }
    assert_eq!(tied[1], arange(-2.0, 3.0, 1.0));
    let equal_parts = grad(|[a, b]| (a + b).sum(), &tied);
    sgd.step(&mut tied, &equal_parts);
    assert_eq!(tied[0], arange(-5.0, 0.0, 1.0));
    assert_eq!(tied[0].sum().backward().wrt(&tied[1]), ones([5]).to(DType::F64));
}

/// Takes three more steps from a checkpoint, which may be of another number of ranks.
pub fn three_more_steps(group: &ProcessGroup, checkpoint: &Path) -> furnace::Result<()> {
    let mut run = start(ZeroRedundancyOptimizer::new(group, adamw()));
    if checkpoint.exists() {
        load(checkpoint, &mut run)?;
    }
    let done = run.scheduler.position();
    (done..done + 3).for_each(|number| step(&mut run, &own_batch(group, number)));
    assert_near(&run.model, &alone(adamw(), done + 3).model, 1e-10);
    println!("{} sharded steps match one process", done + 3);
    group.save(checkpoint, &run)
}
