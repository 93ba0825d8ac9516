//! GGUF files against what the `gguf` package wrote (scripts/generate/record_gguf.py), and quantised tensors in checkpoints.

use std::collections::BTreeMap;

use furnace::io::{GgufValue, LoadOptions, load_map, load_tensor, load_with, read_gguf_metadata};
use furnace::prelude::*;

use crate::support::{Scratch, assert_fails, sample};

#[test]
fn every_format_has_the_values_that_the_gguf_package_gives() {
    let (ours, theirs) =
        (load_map(sample("blocks.gguf")).unwrap(), load_map(sample("blocks-reference.safetensors")).unwrap());
    assert_eq!(ours, theirs);
    for &format in Quantization::ALL {
        let (weight, values) = (&ours[&format.name().to_uppercase()], &theirs[&format.name().to_uppercase()]);
        assert_eq!(weight.quantization(), Some(format));
        assert_eq!(&compile(Tensor::dequantize).call(weight), values);
        assert_eq!(&eye(2).matmul(weight), values);
    }
    for (name, format) in [("Q8_0", Quantization::Q8_0), ("Q4_0", Quantization::Q4_0)] {
        assert_eq!(ours["F32"].quantize(format).blocks(), ours[name].blocks());
    }
    assert_eq!(["F16", "BF16", "int16"].map(|name| ours[name].dtype()), [DType::F16, DType::BF16, DType::I16]);
}

#[test]
fn metadata_of_every_type() {
    use GgufValue::{Bool, Float, Int, List, Text};
    let expected = [
        ("general.architecture", Text("sample".into())),
        ("general.alignment", Int(64)),
        ("u8", Int(255)),
        ("i8", Int(-128)),
        ("u16", Int(65535)),
        ("i16", Int(-32768)),
        ("u32", Int(u32::MAX.into())),
        ("i32", Int(i32::MIN.into())),
        ("u64", Int(u64::MAX.into())),
        ("i64", Int(i64::MIN.into())),
        ("f32", Float(0.5)),
        ("f64", Float(0.1)),
        ("bool", Bool(true)),
        ("words", List(vec![Text("a".into()), Text("größe".into())])),
        ("nested", List(vec![List(vec![Int(1), Int(2)]), List(vec![Int(3)])])),
    ];
    let expected = BTreeMap::from(expected.map(|(key, value)| (key.to_owned(), value)));
    assert_eq!(read_gguf_metadata(sample("blocks.gguf")).unwrap(), expected);
}

#[test]
fn false_claims_are_refused() {
    let scratch = Scratch::new();
    let [word, long] = [4, 8].map(|bytes| move |number: u64| number.to_le_bytes()[..bytes].to_vec());
    let start = |tensors, values| [b"GGUF".to_vec(), word(3), long(tensors), long(values)].concat();
    let name = |name: u8| [long(1), vec![name]].concat();
    let entry = |called, size, kind, offset| [name(called), word(1), long(size), word(kind), long(offset)].concat();
    let cases = [
        ([b"GGUF".to_vec(), word(1)].concat(), "version 1"),
        (b"GGUF\0\0\0\x03".to_vec(), "big-endian"),
        (start(1 << 40, 0), "over the limit"),
        ([start(0, 1), long(1 << 40)].concat(), "over the limit"),
        ([start(0, 1), name(b'k'), word(9), word(0), long(1 << 20)].concat(), "cut short"),
        ([start(0, 1), name(b'k'), word(9), [word(9), long(1)].concat().repeat(70)].concat(), "nested deeper"),
        ([start(1, 0), entry(b'a', 1 << 30, 0, 0)].concat(), "cut short"),
        ([start(1, 0), entry(b'a', 33, 8, 0)].concat(), "not whole blocks of q8_0"),
        ([start(2, 0), entry(b'a', 16, 0, 0), entry(b'b', 16, 0, 32)].concat(), "overlaps"),
        ([start(2, 0), entry(b'a', 8, 0, 0), entry(b'a', 8, 0, 32)].concat(), "two tensors have the name"),
        ([start(1, 0), entry(b'a', 256, 16, 0)].concat(), "ggml's type 16"),
    ];
    for (header, problem) in cases {
        assert_fails(load_map(scratch.write("bad.gguf", [header, vec![0; 200]].concat())), &["bad.gguf", problem]);
    }
}

#[test]
fn a_checkpoint_keeps_the_blocks() {
    let (scratch, mut model) = (Scratch::new(), nn::Linear::new(64, 3).cast_floats(DType::F16));
    nn::quantize(&mut model, "", Quantization::Q4_0);
    for name in ["model.safetensors", "model.npz"] {
        save(scratch.path(name), &model).unwrap();
        let mut fresh = nn::Linear::new(64, 3).cast_floats(DType::F16);
        load(scratch.path(name), &mut fresh).unwrap();
        for weight in [&fresh.weight, &load_map(scratch.path(name)).unwrap()["weight"]] {
            assert_eq!((weight.blocks(), weight.dtype()), (model.weight.blocks(), DType::F16));
        }
    }
    save(scratch.path("weight.npy"), &model.weight.to(DType::F32)).unwrap();
    assert_eq!(load_tensor(scratch.path("weight.npy")).unwrap(), model.weight.to(DType::F32));
}

#[test]
fn a_load_casts_and_quantises_to_what_the_tree_has() {
    // The larger is converted in pieces.
    for rows in [3, 3000] {
        let (scratch, saved) = (Scratch::new(), nn::Linear::new(96, rows));
        let path = scratch.path("model.safetensors");
        save(&path, &saved).unwrap();
        let blank = || nn::without_init(|| nn::Linear::new(96, rows));
        let (mut halves, mut quantized) = (blank().cast_floats(DType::F16), blank());
        nn::quantize(&mut quantized, "", Quantization::Q8_0);
        assert!(quantized.weight.isnan().all().item_as::<bool>());
        assert_fails(load(&path, &mut quantized), &["`weight` is f32 in the file and q8_0 here"]);
        load_with(&path, &mut halves, LoadOptions::new().cast(true)).unwrap();
        load_with(&path, &mut quantized, LoadOptions::new().cast(true)).unwrap();
        assert_eq!(halves.weight, saved.weight.to(DType::F16));
        assert_eq!(quantized.weight.blocks(), saved.weight.quantize(Quantization::Q8_0).blocks());
    }
}
