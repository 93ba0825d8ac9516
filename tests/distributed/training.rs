//! Data-parallel training, beside one process with the joined batches.

use furnace::data::{DataLoader, Position, TensorDataset};
use furnace::distributed::{ProcessGroup, ReduceOp};
use furnace::prelude::*;

use crate::assert_near;

pub const EPOCHS: usize = 3;

type Batch = (Tensor, Tensor);

#[derive(Tree)]
pub struct Run {
    pub state: (nn::Sequential, optim::Adam),
    pub generator: Generator,
    pub position: Position,
}

impl Run {
    pub fn new(seed: usize, dropout: f64) -> Run {
        manual_seed(seed as u64);
        let hidden = nn::Sequential::new().layer(nn::Linear::new(5, 16)).func(Tensor::tanh);
        let model = hidden.layer(nn::Dropout::new(dropout)).layer(nn::Linear::new(16, 3)).cast_floats(DType::F64);
        Run { state: (model, optim::Adam::new(1e-2)), generator: Generator::split(), position: Position::default() }
    }
}

/// Four batches of 24 and one of 12.
pub fn loader() -> DataLoader<TensorDataset<Batch>> {
    let examples = Generator::new(3).scope(|| (cpu().randn([108, 5]).to(DType::F64), cpu().randint(0..3, [108])));
    DataLoader::new(TensorDataset::new(examples.to(default_device())), 24).shuffle(4)
}

fn gradients(model: &nn::Sequential, (x, labels): &Batch) -> nn::Sequential {
    grad(|model| model.forward(x).cross_entropy(labels), model)
}

pub fn step(group: &ProcessGroup, (model, adam): &mut (nn::Sequential, optim::Adam), batch: &Batch) {
    adam.step(model, &group.average_gradients(&gradients(model, batch)));
}

/// What `Run::new(0, 0.0)` becomes without a group.
pub fn trained_alone() -> nn::Sequential {
    let ((mut model, mut adam), mut loader) = (Run::new(0, 0.0).state, loader());
    for _ in 0..EPOCHS {
        for batch in &mut loader {
            let gradients = gradients(&model, &batch.unwrap());
            adam.step(&mut model, &gradients);
        }
    }
    model
}

pub fn ranks_train_as_one_process_does(group: &ProcessGroup) {
    let compiled = compile_mut(|state, batch| step(group, state, batch));
    for is_compiled in [false, true] {
        let mut state = group.broadcast(&Run::new(group.rank(), 0.0).state, 0);
        let mut loader = loader().shard(group.rank(), group.size());
        for _ in 0..EPOCHS {
            for batch in loader.batches().map(Result::unwrap) {
                if is_compiled { compiled.call(&mut state, &batch) } else { step(group, &mut state, &batch) }
            }
        }
        assert_near(&state.0, &trained_alone(), 1e-10);
        assert_near(&state.0, &group.broadcast(&state.0, 0), 0.0);
    }
}

pub fn ranks_draw_differently(group: &ProcessGroup) {
    let mut shared = Generator::new(5);
    let draws = [(); 2].map(|()| group.fork_generator(&mut shared).scope(|| randn([2])));
    let mut all = group.all_gather(&stack(draws, 0)).to_vec::<f64>();
    all.sort_by(f64::total_cmp);
    all.dedup();
    assert_eq!(all.len(), 4 * group.size());
    assert_eq!(shared.scope(|| randn([2])), {
        let mut alone = Generator::new(5);
        drop([alone.fork(), alone.fork()]);
        alone.scope(|| randn([2]))
    });
}

/// The tests run on one machine, with ranks that are not bound to cores.
pub fn ranks_share_the_cores(group: &ProcessGroup) {
    assert_eq!(group.local_rank(), group.rank());
    if ["FURNACE_NUM_THREADS", "RAYON_NUM_THREADS"].iter().all(|name| std::env::var_os(name).is_none()) {
        let cores = std::thread::available_parallelism().unwrap().get();
        assert_eq!(furnace::num_threads(), (cores / group.size()).max(1));
    }
}

pub fn all_ranks_learn_of_a_failed_save(group: &ProcessGroup) {
    let id = group.all_reduce(&tensor(i64::from(std::process::id())), ReduceOp::Max).item();
    let path = std::env::temp_dir().join(format!("furnace-group-{id}.safetensors"));
    group.save(&path, &tensor(group.rank() as i64 + 7)).unwrap();
    assert_eq!(furnace::io::load_tensor(&path).unwrap().item(), 7.0);
    let error = group.save(path.join("under a file"), &ones([1])).unwrap_err();
    assert!(error.to_string().contains("under a file"), "{error}");
    if group.rank() == 0 {
        std::fs::remove_file(path).unwrap();
    }
}
