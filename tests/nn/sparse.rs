//! Sparse embeddings, and the optimizers that step only their rows.

use furnace::optim::{Adam, GradScaler, Optimizer, Sgd, SparseAdam};
use furnace::prelude::*;

use crate::assert_near;

fn table(sparse: bool) -> nn::Embedding {
    Generator::new(1).scope(|| nn::Embedding::new(40, 3).padding_idx(5).sparse(sparse).cast_floats(DType::F64))
}

/// It looks rows up twice, with repeats and with the padding row.
fn loss(table: &nn::Embedding, indices: &Tensor) -> Tensor {
    (table.forward(indices).sin().sum_dim(0) * table.forward(&indices.i(0))).sum()
}

fn batch(seed: u64) -> Tensor {
    Generator::new(seed).scope(|| randint(0..12, [3, 2]))
}

fn gradient(table: &nn::Embedding, seed: u64) -> nn::Embedding {
    grad(|table| loss(table, &batch(seed)), table)
}

#[test]
fn a_sparse_gradient_has_the_values_of_the_dense_one() {
    let of = |sparse: bool| {
        let (table, indices) = (table(sparse), batch(0));
        let variable = table.requires_grad();
        let (one, other) = (gradient(&table, 0), gradient(&table, 1));
        let (mut by_norm, mut by_value) = (one.clone(), one.clone());
        let norm = optim::clip_grad_norm(&mut by_norm, 0.5);
        optim::clip_grad_value(&mut by_value, 0.5);
        let gradient_at = |indices: &Tensor| grad(|table| loss(table, indices), &table).weight;
        vec![
            loss(&variable, &indices).backward().wrt(&variable).weight,
            grad(|table| loss(table, &indices) + table.weight.square().sum(), &table).weight,
            compile(gradient_at).call(&indices),
            vmap(gradient_at, &stack([batch(0), batch(1)], 0)),
            hvp(|table| loss(table, &indices), &table, &other).weight,
            grad(|table| gradient(table, 0).weight.square().sum(), &table).weight,
            tree::add(&tree::scale(&one, -2), &other).weight,
            (&one.weight - &other.weight).to(DType::F32).to(DType::F64).round(),
            stack([norm, tree::norm(&one), tree::dot(&one, &other), tree::dot(&table, &one)], 0),
            by_norm.weight,
            by_value.weight,
            one.weight.t(),
        ]
    };
    for (sparse, dense) in of(true).iter().zip(of(false)) {
        assert!(dense.ne(0).any().item_as::<bool>());
        assert_near(sparse, &dense, 1e-12);
    }
    assert_eq!(gradient(&table(true), 0).weight.to_string(), gradient(&table(false), 0).weight.to_string());
}

fn trained(sparse: bool, is_compiled: bool, optimizer: impl Optimizer + Send + Sync) -> Tensor {
    let step = |(table, optimizer, scaler): &mut (nn::Embedding, _, GradScaler), indices: &Tensor| {
        let gradient = grad(|table| scaler.scale(&loss(table, indices)), table);
        scaler.step_with(optimizer, table, &gradient, |gradient| optim::clip_grad_norm(gradient, 2.0));
    };
    let (compiled, mut state) = (compile_mut(step), (table(sparse), optimizer, GradScaler::new()));
    for indices in (0..6).map(batch) {
        if is_compiled { compiled.call(&mut state, &indices) } else { step(&mut state, &indices) }
    }
    assert!(compiled.stats().misses <= 2);
    state.0.weight
}

#[test]
fn optimizers_give_the_same_for_sparse_and_dense_gradients() {
    fn check(optimizer: impl Optimizer + Send + Sync) {
        let dense = trained(false, false, optimizer.mirror());
        for is_compiled in [false, true] {
            assert_near(&trained(true, is_compiled, optimizer.mirror()), &dense, 1e-12);
        }
    }
    check(SparseAdam::new(0.1));
    check(Sgd::new(0.1));
    check(Sgd::new(0.1).momentum(0.9).weight_decay(0.1));
    check(Sgd::new(0.1).momentum(0.9).weight_decay(0.1).lazy(true));
    check(Adam::new(0.1));
}

#[test]
fn lazy_sgd_moves_a_row_only_when_it_is_looked_up() {
    let mut table = nn::Embedding::new(3, 1).sparse(true);
    table.weight = tensor([[8.0], [8.0], [8.0]]);
    let mut sgd = Sgd::new(1).momentum(0.5).weight_decay(0.25).lazy(true);
    for rows in [[0, 1], [1, 1], [0, 0]] {
        let gradient = grad(|table| table.forward(&tensor(rows)).sum(), &table);
        sgd.step(&mut table, &gradient);
    }
    // The first step is 1 + 8/4. Each row's second is half of that, and 2 + 5/4.
    assert_eq!(table.weight, tensor([[0.25], [0.25], [8.0]]));
}

#[test]
fn a_step_on_repeated_rows_is_differentiable() {
    let after_two_steps = |lr: &Tensor| {
        let (mut table, mut adam) = (table(true), SparseAdam::new(lr));
        for rows in [[3, 3, 4], [4, 3, 4]] {
            let gradient = grad(|table| table.forward(&tensor(rows)).square().sum(), &table);
            adam.step(&mut table, &gradient);
        }
        table.weight.narrow(0, 2, 3)
    };
    gradcheck(after_two_steps, &tensor(0.1)).unwrap();
}

#[test]
fn a_bad_index_leaves_a_compiled_state_as_it_was() {
    // The gradient of a sum does not need the rows, so the compiler leaves the look-up out.
    let step = compile_mut(|(table, adam): &mut (nn::Embedding, SparseAdam), indices: &Tensor| {
        let gradient = grad(|table| table.forward(indices).sum(), table);
        adam.step(table, &gradient);
    });
    let mut state = (table(true), SparseAdam::new(0.1));
    step.call(&mut state, &tensor([1, 2]));
    let before = &state.0.weight + 0;
    let error = catch(|| step.call(&mut state, &tensor([1, 40]))).unwrap_err();
    assert!(error.to_string().starts_with("embedding: index 40 is out of range for dimension 0 of size 40"), "{error}");
    assert_eq!(state.0.weight, before);
}

#[test]
fn sixteen_bit_tables_and_empty_batches_work() {
    let mut table = table(true).cast_floats(DType::BF16).map_tensors(Tensor::ones_like);
    let (before, mut adam) = (table.weight.clone(), SparseAdam::new(0.25));
    for indices in [tensor([2, 2]), tensor([0i64; 0])] {
        let gradient = grad(|table| table.forward(&indices).sum(), &table);
        adam.step(&mut table, &gradient);
    }
    let mut expected = before;
    expected.index_add_(0, &tensor([2]), -0.25);
    assert_eq!(table.weight, expected);
}
