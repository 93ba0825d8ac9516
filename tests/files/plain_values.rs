//! Numbers, bools and text in a saved tree.

use std::collections::{BTreeMap, HashMap};

use furnace::io::{LoadOptions, load_map, load_with};
use furnace::prelude::*;
use furnace::{bf16, f16};

use crate::support::{Scratch, assert_fails, safetensors, sample};

/// Saves one tree and loads it into the other, in both formats. `same_structure` compares floats by their bits.
#[track_caller]
fn assert_restores<T: Tree + std::fmt::Debug>(saved: T, fresh: T) {
    let scratch = Scratch::new();
    assert!(!fresh.same_structure(&saved));
    for name in ["file.safetensors", "file.npz"] {
        let mut loaded = fresh.mirror();
        save(scratch.path(name), &saved).unwrap();
        let report = load_with(scratch.path(name), &mut loaded, LoadOptions::new()).unwrap();
        assert!(loaded.same_structure(&saved), "{name}: {loaded:?} is not {saved:?}");
        assert_eq!(report, Default::default());
    }
}

#[test]
fn every_bit_comes_back() {
    assert_restores((u64::MAX, u128::MAX, i128::MIN, -7i8, 750usize, true), Default::default());
    assert_restores((String::from(" \"a\"\n\0é"), '\n', Frozen(3u8)), Default::default());
    assert_restores([f64::INFINITY, f64::NEG_INFINITY, -0.0, 5e-324, f64::MAX, f64::NAN, -f64::NAN], [1.0; 7]);
    let mut random = Generator::new(0);
    let bits: Vec<u64> = (0..200).map(|_| rand::RngExt::random(&mut random)).collect();
    let floats = |bits: u64| {
        (f64::from_bits(bits), f32::from_bits(bits as u32), f16::from_bits(bits as u16), bf16::from_bits(bits as u16))
    };
    assert_restores(bits.into_iter().map(floats).collect::<Vec<_>>(), vec![floats(0); 200]);
}

#[test]
fn containers_of_values_get_their_saved_size() {
    let scores = BTreeMap::from([("train.loss".to_owned(), 0.5), (String::new(), 2.0)]);
    let full = (Some(0.25f32), vec![3u32, 1, 4], scores, HashMap::from([("a".to_owned(), true)]));
    assert_restores(full.clone(), Default::default());
    assert_restores(Default::default(), full);
    assert_restores(vec![1, 2], vec![7, 8, 9]);
}

#[derive(Debug, Tree)]
struct Run {
    weight: Tensor,
    step: usize,
    #[tree(static)]
    width: usize,
    dtype: DType,
}

fn run(number: usize, dtype: DType) -> Run {
    Run { weight: full([2], number as f64).to(dtype), step: number, width: number, dtype }
}

#[test]
fn values_are_no_tensors_and_static_fields_stay() {
    let scratch = Scratch::new();
    for name in ["file.safetensors", "file.npz"] {
        let mut loaded = run(0, DType::F64);
        save(scratch.path(name), &run(750, DType::F32)).unwrap();
        load_with(scratch.path(name), &mut loaded, LoadOptions::new().cast(true)).unwrap();
        assert_eq!((loaded.step, loaded.width, loaded.dtype), (750, 0, DType::F64));

        let mut tensors = load_map(scratch.path(name)).unwrap();
        assert_eq!(tensors.keys().collect::<Vec<_>>(), ["weight"]);
        assert_eq!(load_with(scratch.path(name), &mut tensors, LoadOptions::new()).unwrap().passed_over, ["step"]);
    }
}

#[test]
fn values_are_renamed_and_skipped_as_tensors_are() {
    let scratch = Scratch::new();
    save(scratch.path("file"), &((1, 2, vec![3, 4]),)).unwrap();
    let mut tree = (0, 0, vec![0]);
    load_with(scratch.path("file"), &mut tree, LoadOptions::new().rename("0", "").skip("1").skip("2")).unwrap();
    assert_eq!(tree, (1, 0, vec![0]));
    load_with(scratch.path("file"), &mut tree, LoadOptions::new().rename("0", "")).unwrap();
    assert_eq!(tree, (1, 2, vec![3, 4]));
}

#[test]
fn pytorchs_numbers_fill_plain_fields() {
    #[derive(Debug, Default, PartialEq, Tree)]
    struct Notes {
        epoch: i32,
        seed: u64,
        loss: f32,
        done: bool,
        patience: usize,
    }
    let mut notes = Notes { patience: 9, ..Notes::default() };
    let options = LoadOptions::new().rename("notes", "").allow_unexpected(true);
    let report = load_with(sample("peers/nested.pt"), &mut notes, options).unwrap();
    assert_eq!(notes, Notes { epoch: -70_000, seed: 1 << 40, loss: 0.125, done: true, patience: 9 });
    assert_eq!(report.missing_values, ["patience"]);
    assert!(!report.unexpected.contains(&"epoch".to_owned()));
}

#[test]
fn a_value_is_never_lost_or_bent_in_silence() {
    let scratch = Scratch::new();
    save(scratch.path("file"), &(1, 300, 0.5, 1e300)).unwrap();
    let mut narrow = (0, 0u8, 0usize, 0f32);
    assert_fails(load(scratch.path("file"), &mut narrow), &["`1` is `300`", "u8", "`2` is `0.5`", "`3` is `1e300`"]);
    assert_eq!(narrow, (0, 0, 0, 0.0));

    save(scratch.path("file"), &(ones(1), vec![(1, 0.5)])).unwrap();
    assert_fails(load(scratch.path("file"), &mut (ones(1), Vec::<(i32, f64)>::new())), &["unexpected", "`1.0.0`"]);
    assert_fails(save(scratch.path("file.npy"), &run(1, DType::F32)), &["`step`", ".npz"]);
    assert_fails(save(scratch.path("file.npz"), &vec![0.5; 10_000]), &["64 KiB", "safetensors"]);
    let inner = |key: &str, value: i32| BTreeMap::from([(key.to_owned(), value)]);
    let clash = BTreeMap::from([("a".to_owned(), inner("b.c", 1)), ("a.b".to_owned(), inner("c", 2))]);
    assert_fails(save(scratch.path("file"), &clash), &["two different values", "`a.b.c`"]);
}

#[test]
fn a_damaged_length_takes_no_memory() {
    let header = r##"{"__metadata__":{"furnace_values":"{\"#len\":\"99999999999999\",\"0\":\"5\"}"}}"##;
    assert_fails(load(Scratch::new().write("file", safetensors(header, &[])), &mut Vec::<u8>::new()), &["`0`"]);
}

/// A tree whose second tensor was added after files of it had been saved.
struct Grown(Tensor, Tensor);

impl Tree for Grown {
    fn visit(&self, visitor: &mut furnace::tree::Visitor<'_>) {
        visitor.field(0, &self.0);
        visitor.optional_field(1, &self.1);
    }

    fn visit_mut(&mut self, visitor: &mut furnace::tree::VisitorMut<'_>) {
        visitor.field(0, &mut self.0);
        visitor.optional_field(1, &mut self.1);
    }

    fn mirror(&self) -> Grown {
        Grown(self.0.clone(), self.1.clone())
    }

    fn same_structure(&self, _: &Grown) -> bool {
        true
    }
}

#[test]
fn an_optional_tensor_stays_if_the_file_lacks_it() {
    let (scratch, mut tree) = (Scratch::new(), Grown(tensor(0), tensor(5)));
    save(scratch.path("old"), &(tensor(1),)).unwrap();
    assert_eq!(load_with(scratch.path("old"), &mut tree, LoadOptions::new()).unwrap().missing_values, ["1"]);
    assert_eq!((tree.0.item(), tree.1.item()), (1.0, 5.0));
    save(scratch.path("new"), &Grown(tensor(2), tensor(3))).unwrap();
    load(scratch.path("new"), &mut tree).unwrap();
    assert_eq!((tree.0.item(), tree.1.item()), (2.0, 3.0));
}

#[derive(Debug, Tree)]
enum Phase {
    Warmup,
    Tuning,
    Frozen { epochs: u32 },
    Repeated(Box<Phase>),
}

#[test]
fn a_variant_is_restored_or_the_difference_is_refused() {
    assert_restores((Phase::Tuning, 1), (Phase::Frozen { epochs: 3 }, 1));
    assert_restores(Phase::Repeated(Box::new(Phase::Tuning)), Phase::Repeated(Box::new(Phase::Warmup)));
    let scratch = Scratch::new();
    let path = scratch.path("phase.safetensors");
    save(&path, &(Phase::Frozen { epochs: 3 }, 1)).unwrap();
    let error = load(&path, &mut (Phase::Warmup, 0)).unwrap_err().to_string();
    assert!(error.contains("`0` has the variant `Frozen` in the file and `Warmup` here"), "{error}");
}

#[test]
fn a_renamed_counter_is_not_lost() {
    #[derive(Tree)]
    struct Old {
        steps: usize,
    }
    #[derive(Tree)]
    struct New {
        step: usize,
    }
    let scratch = Scratch::new();
    let (path, mut new) = (scratch.path("run.safetensors"), New { step: 0 });
    save(&path, &Old { steps: 750 }).unwrap();
    let error = load(&path, &mut new).unwrap_err().to_string();
    assert!(error.contains("unexpected in the file: `steps`"), "{error}");
    load_with(&path, &mut new, LoadOptions::new().rename("steps", "step")).unwrap();
    assert_eq!(new.step, 750);
}
