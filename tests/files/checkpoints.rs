//! Saving and loading trees.

use std::collections::BTreeMap;

use furnace::io::{LoadOptions, load_map, load_with};
use furnace::prelude::*;

use crate::support::{Scratch, assert_fails, child, child_path, safetensors};

fn map<const N: usize>(entries: [(&str, Tensor); N]) -> BTreeMap<String, Tensor> {
    entries.map(|(name, tensor)| (name.to_owned(), tensor)).into()
}

#[test]
fn a_layer_that_is_used_twice_is_one_parameter() {
    let (scratch, mut layer) = (Scratch::new(), nn::Linear::new(1, 1).bias(false));
    layer.weight = tensor([[2.0f32]]);
    save(scratch.path("tied"), &layer).unwrap();
    let mut layer = nn::Linear::new(1, 1).bias(false);
    load(scratch.path("tied"), &mut layer).unwrap();
    let gradient = grad(|layer| layer.forward(&layer.forward(&tensor([3.0f32]))).sum(), &layer);
    optim::Sgd::new(0.1).step(&mut layer, &gradient);
    assert_eq!((layer.named_tensors().len(), gradient.weight.item()), (1, 12.0));
    assert!((layer.weight.item() - 0.8).abs() < 1e-6);
}

#[test]
fn a_variable_in_two_fields_stays_tied_unless_the_file_has_two_values() {
    let scratch = Scratch::new();
    let loaded = |file: BTreeMap<String, Tensor>| {
        save(scratch.path("file"), &file).unwrap();
        let variable = tensor(0.0).requires_grad();
        let mut pair = (variable.clone(), variable);
        load_with(scratch.path("file"), &mut pair, LoadOptions::new().allow_missing(true)).unwrap();
        [pair.0.item(), pair.1.item(), pair.0.backward().wrt(&pair.1).item()]
    };
    assert_eq!(loaded(map([("0", tensor(5.0)), ("1", tensor(5.0))])), [5.0, 5.0, 1.0]);
    assert_eq!(loaded(map([("1", tensor(5.0))])), [5.0, 5.0, 1.0]);
    assert_eq!(loaded(map([("0", tensor(5.0)), ("1", tensor(6.0))])), [5.0, 6.0, 0.0]);
}

fn descend((point, optimizer): &mut (Tensor, optim::Adam), steps: usize) {
    for _ in 0..steps {
        let gradient = grad(|p| p.square(), point);
        optimizer.step(point, &gradient);
    }
}

#[test]
#[ignore = "another test runs it as a process"]
fn two_more_steps() {
    let Some(path) = child_path() else { return };
    let mut state = (tensor(0.0), optim::Adam::new(1e-3));
    load(&path, &mut state).unwrap();
    descend(&mut state, 2);
    save(&path, &state.0).unwrap();
}

#[test]
fn adam_goes_on_in_a_new_process() {
    let (scratch, mut state) = (Scratch::new(), (tensor(1.0), optim::Adam::new(0.3)));
    descend(&mut state, 3);
    assert!((state.0.item() - 0.1319616).abs() < 1e-7);
    save(scratch.path("adam"), &(&state.0, &state.1)).unwrap();
    assert!(child("checkpoints::two_more_steps", &scratch.path("adam")).status().unwrap().success());
    descend(&mut state, 2);
    assert_eq!(furnace::io::load_tensor(scratch.path("adam")).unwrap(), state.0);
    assert!((state.0.item() + 0.3002138).abs() < 1e-7);
}

#[test]
fn a_generator_keeps_its_second_normal() {
    let (scratch, mut generator) = (Scratch::new(), Generator::new(u64::MAX - 1));
    for _ in 0..3 {
        let mut restored = Generator::new(0);
        restored.normal();
        save(scratch.path("generator"), &generator).unwrap();
        load(scratch.path("generator"), &mut restored).unwrap();
        assert_eq!(restored.normal(), generator.normal());
    }
}

#[test]
fn a_failed_load_lists_everything_and_changes_nothing() {
    let scratch = Scratch::new();
    let file = map([("fits", ones(1)), ("extra", ones(1)), ("more", ones(1)), ("wide", ones(3)), ("ints", tensor(1))]);
    save(scratch.path("file"), &file).unwrap();
    let before =
        map([("fits", zeros(1)), ("lost", zeros(1)), ("gone", zeros(1)), ("wide", zeros(2)), ("ints", zeros([]))]);
    let mut tree: BTreeMap<_, _> = before.iter().map(|(name, t)| (name.clone(), Buffer::new(t.clone()))).collect();
    let expected = [
        "missing from the file: `gone`, `lost`",
        "unexpected in the file: `extra`, `more`",
        "`wide` is [3] in the file and [2] here",
        "`ints` is i32 in the file and f32 here",
    ];
    assert_fails(load(scratch.path("file"), &mut tree), &expected);
    assert_eq!(tree.named_tensors().into_iter().collect::<BTreeMap<_, _>>(), before);

    let report =
        load_with(scratch.path("file"), &mut tree, LoadOptions::new().partial(true).cast(true).skip("wide")).unwrap();
    assert_eq!((report.missing.join(" "), report.unexpected.join(" ")), ("gone lost".into(), "extra more".into()));
    assert_eq!([tree["fits"].get(), tree["ints"].get(), tree["wide"].get()], [ones(1), ones([]), zeros(2)]);
}

#[test]
fn prefixes_are_renamed_by_whole_parts() {
    let scratch = Scratch::new();
    save(scratch.path("file"), &map([("module.w", ones(1)), ("modules", ones(2))])).unwrap();
    let mut tree = map([("w", zeros(1)), ("b.modules", zeros(2))]);
    assert_fails(load(scratch.path("file"), &mut tree), &[r#"rename("", "b")"#]);
    assert_fails(load_with(scratch.path("file"), &mut tree, LoadOptions::new().partial(true)), &["missing"]);
    load_with(scratch.path("file"), &mut tree, LoadOptions::new().rename("module.", "").rename("", "b")).unwrap();
    assert_eq!(tree, map([("w", ones(1)), ("b.modules", ones(2))]));
    let merging = LoadOptions::new().rename("module.w", "modules");
    assert_fails(load_with(scratch.path("file"), &mut tree, merging), &["two tensors", "`modules`"]);
}

#[test]
fn variables_and_frozen_tensors_stay_so() {
    let scratch = Scratch::new();
    save(scratch.path("file"), &(tensor(3.0), tensor(4.0))).unwrap();
    let mut tree = (tensor(0.0).requires_grad(), tensor(0.0));
    tree.freeze("1");
    load(scratch.path("file"), &mut tree).unwrap();
    assert_eq!(tree.0.square().backward().wrt(&tree.0), tensor(6.0));
    assert_eq!(grad(|(a, b)| a * b, &tree), (tensor(4.0), tensor(0.0)));
}

#[test]
fn two_leaves_with_one_path_are_refused() {
    let scratch = Scratch::new();
    let mut tree: BTreeMap<String, _> =
        [("a".into(), map([("b.c", ones(1))])), ("a.b".into(), map([("c", ones(1))]))].into();
    assert_fails(save(scratch.path("file"), &tree), &["two tensors", "`a.b.c`"]);
    save(scratch.path("file"), &map([("a.b.c", ones(1))])).unwrap();
    assert_fails(load(scratch.path("file"), &mut tree), &["share", "`a.b.c`"]);
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let scratch = Scratch::new();
    let header = r#"{"__metadata__":{"furnace_format":"2"},"x":{"dtype":"NEW"}}"#;
    assert_fails(load_map(scratch.write("new", safetensors(header, &[]))), &["version `2`", "update Furnace"]);
}

#[test]
fn a_failed_save_keeps_the_old_file() {
    let scratch = Scratch::new();
    save(scratch.path("file.npz"), &ones(2)).unwrap();
    assert_fails(save(scratch.path("file.npz"), &(ones(9), ones(1).to(DType::BF16))), &["file.npz", "bf16", "cast"]);
    assert_fails(save(scratch.path("file.pt"), &ones(1)), &["only read", ".safetensors"]);
    assert_fails(save(scratch.path("file.npy"), &(ones(1), ones(1))), &["one tensor"]);
    assert_eq!(
        (load_map(scratch.path("file.npz")).unwrap(), scratch.names()),
        (map([("", ones(2))]), vec!["file.npz".into()])
    );
}

#[test]
fn large_and_strided_tensors_come_back() {
    let (scratch, large) = (Scratch::new(), randn([1031, 1021]));
    let tree = (large.t(), large.i((5..9, 1)), tensor(true).expand([2, 3]));
    for name in ["file.safetensors", "file.npz"] {
        let mut loaded = tree.map_tensors(Tensor::zeros_like);
        save(scratch.path(name), &tree).unwrap();
        load(scratch.path(name), &mut loaded).unwrap();
        assert_eq!(loaded, tree);
    }
}

#[test]
fn a_compiled_step_resumes_in_a_fresh_state_and_in_a_used_one() {
    let step = compile_mut(|(weights, optimizer, generator): &mut (Tensor, optim::Adam, Generator), x: &Tensor| {
        let gradient = generator.scope(|| grad(|weights| (weights - x.dropout(0.5)).square().sum(), weights));
        optimizer.step(weights, &gradient);
        weights.clone()
    });
    let (scratch, fresh) = (Scratch::new(), || (zeros(16), optim::Adam::new(0.1), Generator::new(0)));
    let three_steps = |state: &mut _| [(); 3].map(|()| step.call(state, &ones(16)));
    let mut used = fresh();
    three_steps(&mut used);
    save(scratch.path("file"), &used).unwrap();
    let expected = three_steps(&mut used);
    for mut state in [fresh(), used] {
        load(scratch.path("file"), &mut state).unwrap();
        assert_eq!(three_steps(&mut state), expected);
    }
}
