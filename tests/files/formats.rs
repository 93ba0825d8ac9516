//! Files that PyTorch, NumPy and safetensors wrote (see scripts/exchange_files.py), and files that must be refused.

use furnace::io::{load_map, load_tensor};
use furnace::prelude::*;
use serde_json::{Map, Value, json};

use crate::support::{Scratch, assert_fails, safetensors, sample};

#[test]
fn the_peers_files_hold_what_they_wrote() {
    let expected: Map<String, Value> =
        serde_json::from_slice(&std::fs::read(sample("peers/expected.json")).unwrap()).unwrap();
    assert_eq!(expected.len(), 13);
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

/// A file in PyTorch's older format, with no storages.
fn legacy(pickle: &[u8]) -> Vec<u8> {
    [b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.", pickle, b"]."].concat()
}

#[test]
fn code_and_objects_are_refused_by_name() {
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
