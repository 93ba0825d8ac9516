//! `Tree`, its derive, and the leaves that are not trained.

use std::collections::HashMap;

use furnace::prelude::*;

use crate::support::assert_fails;

#[derive(Clone, Debug, PartialEq)]
enum Activation {
    Tanh,
}

#[derive(Clone, Debug, Tree)]
enum Head<T> {
    Plain(T),
    Scaled { r#type: T, scale: Tensor },
    None,
}

#[derive(Clone, Debug, Tree)]
struct Model {
    layers: Vec<nn::Linear>,
    #[tree(rename = "out")]
    heads: [Head<Tensor>; 3],
    #[tree(flatten)]
    named: HashMap<String, Option<Box<Tensor>>>,
    table: Frozen<Tensor>,
    calls: Buffer,
    #[tree(static)]
    activation: Activation,
    width: usize,
    mode: Mode,
}

fn model() -> Model {
    Model {
        layers: vec![nn::Linear::new(2, 2).bias(false)],
        heads: [Head::Plain(ones([1])), Head::Scaled { r#type: ones([1]), scale: tensor([7]) }, Head::None],
        named: [("b".into(), Some(Box::new(ones([1])))), ("a".into(), Some(Box::new(ones([1])))), ("c".into(), None)]
            .into(),
        table: Frozen(ones([1])),
        calls: Buffer::new(zeros(())),
        activation: Activation::Tanh,
        width: 2,
        mode: Mode::default(),
    }
}

fn total(model: &Model) -> Tensor {
    model.named_tensors().iter().fold(zeros(()), |total, (_, leaf)| total + leaf.sum())
}

fn trained_paths(model: &Model) -> Vec<String> {
    grad(total, model)
        .named_tensors()
        .into_iter()
        .filter(|(_, leaf)| leaf.any().item_as())
        .map(|(path, _)| path)
        .collect()
}

#[test]
fn paths_follow_the_fields() {
    let paths: Vec<String> = model().named_tensors().into_iter().map(|(path, _)| path).collect();
    assert_eq!(paths, ["layers.0.weight", "out.0", "out.1.type", "out.1.scale", "a", "b", "table", "calls"]);
}

#[test]
fn freezing_goes_by_path_and_survives_maps() {
    let mut model = model();
    assert_eq!(trained_paths(&model), ["layers.0.weight", "out.0", "out.1.type", "a", "b"]);
    model.freeze("out");
    model.freeze("a");
    model = model.cast_floats(DType::F64).map_tensors(|leaf| leaf * 2);
    assert_eq!(trained_paths(&model), ["layers.0.weight", "b"]);
    model.unfreeze("");
    assert_eq!(trained_paths(&model), ["layers.0.weight", "out.0", "out.1.type", "a", "b"]);
    assert_fails(|| model.freeze("layer"), "freeze: no tensor is at or under `layer`");
}

#[test]
fn structure_includes_static_fields_and_modes() {
    let (mut a, mut b) = (model(), model());
    assert!(a.same_structure(&b) && a.mode.is_training());
    a.train(false);
    assert!(!a.same_structure(&b) && !a.mode.is_training());
    b.heads[0] = Head::None;
    assert_fails(|| a.zip_tensors(&b, |a, b| a + b), "only one of the two trees has a tensor at `out.0`");
}

#[test]
fn casts_leave_integers_and_share_what_is_unchanged() {
    let model = model();
    let Head::Scaled { r#type, scale } = &model.cast_floats(DType::BF16).heads[1] else {
        panic!("the variant changed")
    };
    assert_eq!((r#type.dtype(), scale.dtype()), (DType::BF16, DType::I32));
    assert!(model.to(default_device()).cast_floats(DType::F32).table.shares_buffer(&model.table));
}

#[test]
fn buffer_writes_reach_the_caller_through_maps_but_not_clones() {
    let model = model();
    let count = |model: &Model| {
        model.calls.set(model.calls.get() + &model.layers[0].weight.ones_like().mean());
        total(model)
    };
    let gradient = grad(|model| count(model) + count(&model.cast_floats(DType::F64)) + count(&model.clone()), &model);
    assert_eq!(
        (model.calls.get(), model.calls.get().dtype(), gradient.calls.get()),
        (tensor(2), DType::F32, tensor(0))
    );
    hvp(|model| count(model), &model, &gradient);
    assert_eq!(model.calls.get(), tensor(3));
    count(&gradient);
    count(&model.detach());
    assert_eq!(model.calls.get(), tensor(3));
    assert_fails(|| vmap(|x| model.calls.set(x.clone()), &ones([2])), "Buffer::set: the tensor differs by example");
}

#[test]
fn results_are_not_frozen_even_if_nothing_was_computed() {
    let mut frozen = ones([2, 2]);
    frozen.freeze("");
    let x = &frozen;
    for result in
        [x.detach(), x.reshape([2, 2]), x.to(DType::F32), x.contiguous(), x.pow(1), x.expand([2, 2]), x.dropout(0.0)]
    {
        assert_eq!(grad(|x| x.sum(), &result), ones([2, 2]));
    }
    assert_eq!(grad(|(x,)| x.sum(), &(frozen,).to(DType::F64)).0.sum().item(), 0.0);
}
