//! Choosing parameters by pattern and by predicate, and what frozen ones cost.

use std::collections::BTreeMap;

use furnace::prelude::*;

use crate::support::{assert_close, assert_fails};

const PATHS: [&str; 7] = [
    "bias",
    "blocks.0.attn.bias",
    "blocks.0.attn.weight",
    "blocks.0.norm1.weight",
    "blocks.10.attn.weight",
    "head.weight",
    "heads.bias",
];

fn weights() -> BTreeMap<String, Tensor> {
    PATHS.map(|path| (path.to_owned(), tensor(1.0))).into()
}

#[test]
fn patterns_choose_what_is_at_or_under_the_paths_that_they_match() {
    let cases: [(Selector, &[usize]); 11] = [
        ("".into(), &[0, 1, 2, 3, 4, 5, 6]),
        ("*".into(), &[0, 1, 2, 3, 4, 5, 6]),
        ("head".into(), &[5]),
        ("head*".into(), &[5, 6]),
        ("*.bias".into(), &[1, 6]),
        ("*bias".into(), &[0, 1, 6]),
        ("blocks.*.attn".into(), &[1, 2, 4]),
        ("b*0*n*.weight".into(), &[2, 3, 4]),
        (["*norm*", "*bias", "bias"].into(), &[0, 1, 3, 6]),
        (!Selector::from(vec![String::from("blocks"), "bias".into()]), &[5, 6]),
        (Selector::from_fn(&weights(), |path, _| path.len() < 11), &[0, 6]),
    ];
    for (selector, expected) in cases {
        let expected: Vec<&str> = expected.iter().map(|&position| PATHS[position]).collect();
        assert_eq!(selector.select(&weights()), expected, "{selector}");
        assert_eq!(PATHS.into_iter().filter(|path| selector.matches(path)).collect::<Vec<_>>(), expected);

        let mut model = weights();
        optim::Sgd::new(0).group(&selector, |group| group.lr(1)).step(&mut model, &weights());
        assert_eq!(model.iter().filter(|(_, x)| x.item() == 0.0).map(|(path, _)| path).collect::<Vec<_>>(), expected);
        model.freeze(selector);
        let gradient = grad(|model| model.values().sum(), &model);
        assert_eq!(
            gradient.iter().filter(|(_, x)| x.item() == 0.0).map(|(path, _)| path).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_pattern_that_matches_nothing_is_an_error_and_changes_nothing() {
    let mut model = weights();
    assert_fails(
        || model.freeze(["head", "*.gamma"]),
        "freeze: no tensor is at or under `*.gamma`; the tree's paths begin",
    );
    assert_fails(|| model.freeze(!Selector::from("hea")), "no tensor is at or under `hea`");
    assert_fails(|| model.freeze("attn"), "a pattern starts at the root, so write `*.attn`");
    assert_fails(|| model.freeze("bias*bias"), "no tensor is at or under `bias*bias`");
    assert_fails(|| Selector::from_fn(&model, |_, x| x.ndim() > 0), "the predicate is true for no tensor");
    let mut sgd = optim::Sgd::new(1).group(["*.bias", "*Norm*"], |group| group.lr(0));
    assert_fails(|| sgd.step(&mut model, &weights()), "no tensor under the group `*Norm*`");
    assert_eq!(grad(|model| model.values().sum(), &model), model);
}

#[test]
fn groups_nest() {
    let mut model = weights();
    let mut sgd =
        optim::Sgd::new(0).group(["blocks", "heads"], |outer| outer.lr(1).group("*bias", |inner| inner.lr(2)));
    sgd.step(&mut model, &weights());
    assert_close(&stack(model.values(), 0), [1.0, -1.0, 0.0, 0.0, 0.0, 1.0, -1.0]);
    assert_fails(|| sgd.group(!Selector::from("head"), |outer| outer.group("bias", |inner| inner)), "cannot be nested");
}

#[test]
fn frozen_layers_do_no_work_in_the_backward_pass() {
    let block = || nn::Sequential::new().layer(nn::Linear::new(4, 4)).layer(nn::LayerNorm::new(4));
    let mut model = nn::Sequential::new().layer(block()).layer(block()).layer(nn::Linear::new(4, 1));
    let loss = |model: &nn::Sequential| model.forward(&ones([3, 4])).sum();
    let backward_calls = |run: &dyn Fn()| -> usize {
        profile(run).by_operation().iter().filter(|row| row.name.contains("backward")).map(|row| row.calls).sum()
    };
    let head = model.get::<nn::Linear>(2).unwrap().clone();
    let head_alone = backward_calls(&|| drop(grad(|head| head.forward(&ones([3, 4])).sum(), &head)));
    assert!(backward_calls(&|| drop(grad(loss, &model))) > head_alone);

    let mut variables = model.requires_grad();
    model.freeze(!Selector::from("2"));
    variables.freeze(!Selector::from("2"));
    assert_eq!(backward_calls(&|| drop(grad(loss, &model))), head_alone);
    assert_eq!(backward_calls(&|| drop(loss(&variables).backward())), head_alone);

    // They are variables again once they are unfrozen, also after a move.
    let mut moved = variables.to(default_device()).cast_floats(DType::F64);
    moved.unfreeze("");
    assert!(loss(&moved).backward().wrt(&moved).named_tensors()[0].1.ne(0).any().item_as::<bool>());
}
