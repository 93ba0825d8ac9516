//! Files that PyTorch, NumPy and safetensors wrote (see scripts/interop/exchange_files.py), and files that must be refused.

use std::collections::BTreeMap;

use furnace::io::{LoadOptions, load_map, load_map_with, load_tensor, load_with};
use furnace::prelude::*;
use serde_json::{Map, Value, json};

use crate::support::{Scratch, assert_fails, legacy, safetensors, sample};

#[test]
fn the_peers_files_hold_what_they_wrote() {
    let expected: Map<String, Value> =
        serde_json::from_slice(&std::fs::read(sample("peers/expected.json")).unwrap()).unwrap();
    assert_eq!(expected.len(), 17);
    for (file, expected) in expected {
        let describe = |(name, tensor): (String, Tensor)| {
            let values =
                if tensor.is_floating_point() { json!(tensor.to_vec::<f64>()) } else { json!(tensor.to_vec::<i64>()) };
            (name, json!([tensor.dtype().name(), tensor.shape(), values]))
        };
        let found = load_map(sample("peers").join(&file)).unwrap().into_iter().map(describe).collect();
        assert_eq!(Value::Object(found), expected, "{file}");
    }
}

#[test]
fn strides_offsets_and_byte_orders_are_followed() {
    let views = load_map(sample("peers/views.pt")).unwrap();
    assert_eq!(views["strided"], tensor([[5.0f32, 9.0], [6.0, 10.0], [7.0, 11.0]]));
    assert!(views["strided"].shares_buffer(&views["whole"]));
    assert_eq!(load_tensor(sample("peers/fortran.npy")).unwrap(), tensor([[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]]));
}

#[test]
fn shards_are_found_from_their_folder_and_checked() {
    assert_eq!(load_map(sample("peers")).unwrap().into_keys().collect::<Vec<_>>(), ["a", "b"]);
    let scratch = Scratch::new();
    save(scratch.path("part"), &(ones(1),)).unwrap();
    let index = |map: &str| load_map(scratch.write("index", format!(r#"{{"weight_map": {{{map}}}}}"#)));
    assert_fails(index(r#""0": "part", "1": "part""#), &["`part` lacks `1`"]);
    assert_fails(index(r#""0": "absent""#), &["`absent`"]);
    assert_fails(index(r#""0": "../part""#), &["outside"]);
    assert_fails(index(r#""0": "index""#), &["is not a safetensors"]);
}

#[test]
fn a_file_of_nothing_but_an_object_is_refused_by_name() {
    assert_fails(load_map(sample("peers/refused-module.pt")), &["`torch.nn.modules.linear.Linear`", "state_dict()"]);
    assert_fails(load_map(sample("peers/refused-objects.npy")), &["`|O`", "astype"]);
    let scratch = Scratch::new();
    assert_fails(
        load_map(scratch.write("call.pt", legacy(b"cbuiltins\nprint\n)R."))),
        &["call.pt", "`builtins.print`"],
    );
    assert_fails(
        load_map(scratch.write("call.pt", legacy(b"\x8c\x08builtins\x8c\x05print\x93)R."))),
        &["`builtins.print`"],
    );
}

#[test]
fn what_is_neither_a_tensor_nor_a_number_is_listed() {
    let passed_over = |name| {
        let mut names = load_map_with(sample("peers").join(name), LoadOptions::new()).unwrap().1.passed_over;
        names.sort();
        names.join(" ")
    };
    for name in ["settings.pt", "settings-1.pth", "settings-5.pt"] {
        assert_eq!(passed_over(name), "args bytes device dtype folder keys.? labels seeds.0 seeds.1 set", "{name}");
    }
    assert_eq!(passed_over("labelled.npz"), "dates labels objects records");

    let mut tree = BTreeMap::from([("weight".to_owned(), zeros([2, 3]))]);
    let report = load_with(sample("peers/labelled.npz"), &mut tree, LoadOptions::new().skip("dates")).unwrap();
    assert_eq!((report.passed_over.join(" "), tree["weight"].sum().item()), ("labels objects records".into(), 21.0));
    let options = || LoadOptions::new().rename("seeds", "").allow_unexpected(true);
    let mut seeds = [0u64; 2];
    load_with(sample("peers/settings.pt"), &mut seeds, options()).unwrap();
    assert_eq!(seeds, [(1 << 63) + 5, u64::MAX]);
    let mut inside = BTreeMap::from([("args.hidden".to_owned(), zeros(3))]);
    assert_fails(load_with(sample("peers/settings.pt"), &mut inside, options()), &["`args`", "passed over"]);
}

#[test]
fn a_call_in_a_pickle_is_never_made() {
    let scratch = Scratch::new();
    let folder = scratch.path("made").display().to_string();
    let call = [b"cos\nmkdir\nX", &(folder.len() as u32).to_le_bytes()[..], folder.as_bytes(), b"\x85R"].concat();
    let path = scratch.write("call.pt", legacy(&[&call[..], b"K\x07\x86."].concat()));
    let (tensors, report) = load_map_with(path, LoadOptions::new()).unwrap();
    assert_eq!(
        (tensors["1"].item(), report.passed_over, scratch.names()),
        (7.0, vec!["0".into()], vec!["call.pt".into()])
    );
}

#[test]
fn eight_bit_floats_are_cast_as_pytorch_casts_them() {
    for name in ["peers/foreign.pt", "peers/foreign.safetensors"] {
        let options = || LoadOptions::new().skip("odd");
        let (wide, _) = load_map_with(sample(name), options().skip("narrow").rename("wide", "")).unwrap();
        let mut narrow = wide.map_tensors(|tensor| tensor.zeros_like().to(DType::F64));
        let options = options().skip("wide").rename("narrow", "");
        assert_fails(load_with(sample(name), &mut narrow, options.clone()), &["`e5m2`", "`cast(true)`"]);
        load_with(sample(name), &mut narrow, options.cast(true)).unwrap();
        assert_eq!(wide.len(), 5);
        for (format, expected) in wide {
            let printed = |tensor: &Tensor| format!("{:?}", tensor.to_vec::<f64>());
            assert_eq!(printed(&narrow[&format]), printed(&expected), "{name}: {format}");
        }
    }
}

#[test]
fn a_tensor_that_cannot_be_held_fails_only_a_load_that_wants_it() {
    let scratch = Scratch::new();
    let future = r#"{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},"b":{"dtype":"F3","shape":[8],"data_offsets":[1,4]},
        "c":{"dtype":"U8","shape":[1],"data_offsets":[4,5]}}"#;
    let future = scratch.write("future", safetensors(future, &[1, 2, 3, 4, 5]));
    assert_eq!(load_map_with(&future, LoadOptions::new().skip("b")).unwrap().0["c"], tensor([5u8]));
    let cases = [
        (future, "a", vec![("b", "`F3`")]),
        (sample("peers/foreign.npz"), "weight", vec![("huge", "u64")]),
        (sample("peers/foreign.safetensors"), "wide.e5m2", vec![("odd.huge", "u64")]),
        (sample("peers/foreign.pt"), "wide.e5m2", vec![("odd.sparse", "dense"), ("odd.meta", "meta")]),
    ];
    for (path, readable, unreadable) in cases {
        let load_one = |name: &str, tensor| {
            let options = LoadOptions::new().allow_unexpected(true).cast(true);
            load_with(&path, &mut BTreeMap::from([(name.to_owned(), tensor)]), options)
        };
        let len = [("a", 1), ("weight", 2)].iter().find(|(name, _)| *name == readable).map_or(256, |&(_, len)| len);
        let report = load_one(readable, zeros(len)).unwrap();
        for (name, cause) in unreadable {
            assert!(report.unexpected.contains(&name.to_owned()));
            assert_fails(load_one(name, zeros(2)), &[name, cause]);
        }
        assert_fails(load_map(&path), &["`load_map_with`"]);
    }
}

#[test]
fn complex_tensors_come_from_peers_and_survive_a_save() {
    for (file, name, dtype) in
        [("npz", "complex", DType::C128), ("safetensors", "odd.complex", DType::C64), ("pt", "odd.complex", DType::C64)]
    {
        let (path, options) = (sample(&format!("peers/foreign.{file}")), LoadOptions::new().allow_unexpected(true));
        let mut tree = BTreeMap::from([(name.to_owned(), zeros([2]).to(dtype))]);
        load_with(&path, &mut tree, options.clone()).unwrap();
        assert_eq!(tree[name], ones([2]));
        assert_fails(load_with(&path, &mut tree.map_tensors(Tensor::real), options.cast(true)), &[name, "imaginary"]);
    }
    let scratch = Scratch::new();
    let mut weights = [DType::C64, DType::C128].map(|dtype| cpu().with_dtype(dtype).randn([2, 3]).t());
    let (mut adam, gradients) = (optim::Adam::new(0.1), weights.map_tensors(Tensor::conj));
    adam.step(&mut weights, &gradients);
    for name in ["complex.safetensors", "complex.npz"] {
        let (path, mut loaded) = (scratch.path(name), (weights.map_tensors(Tensor::zeros_like), optim::Adam::new(0.1)));
        save(&path, &(&weights, &adam)).unwrap();
        load(&path, &mut loaded).unwrap();
        let mut unbroken = (weights.clone(), adam.clone());
        for (weights, adam) in [&mut loaded, &mut unbroken] {
            adam.step(weights, &gradients);
        }
        assert_eq!(BTreeMap::from_iter(loaded.named_tensors()), BTreeMap::from_iter(unbroken.named_tensors()));
    }
}

/// An archive by the zip specification, with an array after a member of over 4 GiB. That one is a hole, and takes no room.
#[test]
#[cfg(unix)]
fn an_archive_that_needs_zip64() {
    use std::os::unix::fs::FileExt;

    let fields = |fields: &[(u64, usize)]| -> Vec<u8> {
        fields.iter().flat_map(|&(value, width)| value.to_le_bytes().into_iter().take(width)).collect()
    };
    let scratch = Scratch::new();
    let file = std::fs::File::create(scratch.path("large.npz")).unwrap();
    let array = std::fs::read(sample("peers/fortran.npy")).unwrap();
    let (mut start, mut directory) = (0, Vec::new());
    for (name, len, contents) in [("hole", (1 << 32) + 9, &[][..]), ("far.npy", array.len() as u64, &array)] {
        let mut checksum = flate2::Crc::new();
        checksum.update(contents);
        // Sizes and offsets of all ones stand for those in the extra field.
        let common = fields(&[(45, 2), (0, 8), (checksum.sum().into(), 4), (u64::MAX, 8), (name.len() as u64, 2)]);
        let sizes = fields(&[(1, 2), (16, 2), (len, 8), (len, 8)]);
        let header = [b"PK\x03\x04", &common[..], &fields(&[(20, 2)]), name.as_bytes(), &sizes].concat();
        file.write_all_at(&[&header, contents].concat(), start).unwrap();
        let place = fields(&[(28, 2), (0, 6), (0, 4), (u64::MAX, 4)]);
        let extra = fields(&[(1, 2), (24, 2), (len, 8), (len, 8), (start, 8)]);
        directory.extend([b"PK\x01\x02\x2d\0", &common[..], &place, name.as_bytes(), &extra].concat());
        start += header.len() as u64 + len;
    }
    let len = directory.len() as u64;
    let end = fields(&[(0x0606_4B50, 4), (44, 8), (45, 2), (45, 2), (0, 8), (2, 8), (2, 8), (len, 8), (start, 8)]);
    let locator = fields(&[(0x0706_4B50, 4), (0, 4), (start + len, 8), (1, 4)]);
    let old_end = fields(&[(0x0605_4B50, 4), (0, 4), (u64::MAX, 4), (u64::MAX, 8), (0, 2)]);
    file.write_all_at(&[directory, end, locator, old_end].concat(), start).unwrap();

    let (tensors, report) = load_map_with(scratch.path("large.npz"), LoadOptions::new()).unwrap();
    assert_eq!(
        (&tensors["far"], report.passed_over),
        (&tensor([[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]]), vec!["hole".into()])
    );
}

#[test]
fn claims_past_the_limits_are_refused() {
    let scratch = Scratch::new();
    let open = |bytes: Vec<u8>| load_map(scratch.write("file", bytes));
    assert_fails(open([&[0, 0, 0, 0x10, 0, 0, 0, 0][..], b"{}"].concat()), &["limit of 100000000"]);
    let deep = format!(r#"{{"x":{{"dtype":"U8","shape":{:?},"data_offsets":[0,1]}}}}"#, [1; 65]);
    assert_fails(open(safetensors(&deep, &[0])), &["`x`", "limit of 64"]);
    let huge = r#"{"x":{"dtype":"U8","shape":[2000000000],"data_offsets":[0,2000000000]}}"#;
    assert_fails(open(safetensors(huge, &[0])), &["cut short"]);
    let header = "{'descr': '<f8', 'fortran_order': False, 'shape': (99999999999, 99999999999)}";
    assert_fails(
        open([b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes()].concat()),
        &["impossibly large"],
    );

    assert_fails(open(legacy(&[&b"N"[..], &[0x85; 100_000], b"."].concat())), &["nested", "limit of 64"]);
    // A list that holds itself, and forty pairs that each hold the one before twice.
    assert_fails(open(legacy(b"]q\0h\0a.")), &["nested"]);
    assert_fails(open(legacy(&[&b"N"[..], &b"q\0h\0\x86".repeat(40), b"."].concat())), &["limit"]);
    let view = |shape_and_strides: &[u8]| {
        let storage =
            b"ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x04tQK\x01";
        open(legacy(&[storage, shape_and_strides, b"tR."].concat()))
    };
    assert_fails(view(b"K\x04\x85K\x01\x85"), &["outside its storage"]);
    assert_fails(view(b"J\0\0\0\x40\x85K\x00\x85"), &["repeats", "limit"]);
}

#[test]
fn files_that_are_something_else_say_so() {
    let scratch = Scratch::new();
    assert_fails(load_map(scratch.write("a", "version https://git-lfs.github.com/spec/v1\n")), &["git lfs pull"]);
    assert_fails(load_map(scratch.write("a", "<!DOCTYPE html>")), &["web page"]);
    assert_fails(load_map(scratch.write("a", "")), &["empty"]);
    assert_eq!(load_map(scratch.path("absent")).unwrap_err().kind(), furnace::ErrorKind::Io);
}
