//! Truncated and corrupted files give errors or values: never a panic, a hang or a huge allocation.

use std::path::Path;

use furnace::data::{LabeledImages, Split, load_image, save_image};
use furnace::io::{load_map, read_csv};
use furnace::prelude::*;
use rand::RngExt;

use crate::allocator::watch;
use crate::support::{Scratch, gzip, idx, sample};

/// Gives `read` cut and corrupted copies of `whole` as the file `name`, and says how many of the cut ones it took.
fn damage(scratch: &Scratch, name: &str, whole: &[u8], read: impl Fn(&Path) -> furnace::Result<()>) -> usize {
    let accepts = |bytes: &[u8]| {
        let path = scratch.write(name, bytes);
        let (outcome, usage) = watch(|| read(&path));
        let outcome = outcome.inspect_err(|error| assert!(error.to_string().contains(name), "{error}"));
        assert!(usage.largest < 16 << 20, "{name}: {} bytes were asked for", usage.largest);
        outcome.is_ok()
    };
    assert!(accepts(whole), "{name}");
    let mut random = Generator::new(0);
    for _ in 0..600 {
        let mut bytes = whole.to_vec();
        for _ in 0..random.random_range(1..4) {
            let byte = &mut bytes[random.random_range(0..whole.len())];
            *byte = [*byte ^ 1 << random.random_range(0..8), random.random(), 0xFF, b'9'][random.random_range(0..4)];
        }
        accepts(&bytes);
    }
    (0..whole.len()).step_by(whole.len().div_ceil(300)).filter(|&len| accepts(&whole[..len])).count()
}

#[test]
fn a_gguf_file() {
    let whole = std::fs::read(sample("blocks.gguf")).unwrap();
    let accepted = damage(&Scratch::new(), "blocks.gguf", &whole, |path| load_map(path).map(drop));
    // The last tensor is followed by 16 bytes of padding.
    assert!(accepted <= 1);
}

#[test]
fn files_of_tensors() {
    let scratch = Scratch::new();
    for shard in ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"] {
        std::fs::copy(sample("peers").join(shard), scratch.path(shard)).unwrap();
    }
    let names = "dtypes.safetensors model.safetensors.index.json fortran.npy version2.npy dtypes.npz swapped.npz nested.pt legacy.pth \
        settings-1.pth settings-5.pt";
    for name in names.split(' ') {
        let whole = std::fs::read(sample("peers").join(name)).unwrap();
        let whole = if name.ends_with("json") { whole.trim_ascii_end() } else { &whole };
        assert_eq!(
            damage(&scratch, name, whole, |path| load_map(path).map(drop)),
            0,
            "{name} was taken although cut short"
        );
    }
}

#[test]
fn tables() {
    let text = "sep=;\r\nA title\r\n\r\nname;\"height, m\";count\r\n\"Zoë \"\"Z\"\"\";1,5;1.000\r\nBo;−2,25e1;3\r\n";
    let utf16: Vec<u8> = "\u{FEFF}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for whole in [text.as_bytes(), &utf16, b"# x y\n1.5 2\n3e2\t4\n"] {
        damage(&Scratch::new(), "table.csv", whole, |path| {
            let table = read_csv(path)?;
            table
                .names()
                .iter()
                .try_for_each(|name| if table.is_numeric(name)? { table.column(name).map(drop) } else { Ok(()) })
        });
    }
}

#[test]
fn data_sets() {
    let scratch = Scratch::new();
    scratch.write("t10k-labels-idx1-ubyte", idx(&[3]));
    for whole in [idx(&[3, 4, 5]), gzip(&idx(&[3, 4, 5]))] {
        let read = |_: &Path| LabeledImages::mnist(&scratch.0, Split::Test).map(drop);
        assert_eq!(damage(&scratch, "t10k-images-idx3-ubyte", &whole, read), 0);
    }
    let read = |_: &Path| LabeledImages::cifar10(&scratch.0, Split::Test).map(drop);
    assert_eq!(damage(&scratch, "test_batch.bin", &[7; 3073], read), 0);
    save_image(scratch.path("image.png"), &Generator::new(0).scope(|| rand([3, 6, 5]))).unwrap();
    damage(&scratch, "image.png", &std::fs::read(scratch.path("image.png")).unwrap(), |path| {
        load_image(path).map(drop)
    });
}
