//! The binary format of CIFAR-10 and CIFAR-100.

use std::path::Path;

use furnace_core::{DType, ErrorKind, Result, Tensor, cat};
use furnace_device::cpu;

use super::{LabeledImages, Split};
use crate::io::problem::{Outcome, Problem, about, require};

const IMAGE_BYTES: usize = 3 * 32 * 32;

impl LabeledImages {
    /// Reads the binary version of CIFAR-10: a folder with `data_batch_1.bin` to `data_batch_5.bin` and `test_batch.bin`,
    /// or with `cifar-10-batches-bin` in it.
    pub fn cifar10(folder: impl AsRef<Path>, split: Split) -> Result<LabeledImages> {
        let names = match split {
            Split::Train => (1..=5).map(|number| format!("data_batch_{number}.bin")).collect(),
            Split::Test => vec!["test_batch.bin".to_owned()],
        };
        read("LabeledImages::cifar10", folder.as_ref(), "cifar-10-batches-bin", &names, &[10])
    }

    /// Reads the binary version of CIFAR-100, with its fine labels: a folder with `train.bin` and `test.bin`, or with
    /// `cifar-100-binary` in it.
    pub fn cifar100(folder: impl AsRef<Path>, split: Split) -> Result<LabeledImages> {
        let name = if split == Split::Train { "train.bin" } else { "test.bin" };
        read("LabeledImages::cifar100", folder.as_ref(), "cifar-100-binary", &[name.to_owned()], &[20, 100])
    }
}

/// A record has a label byte for each of `classes`, of which the last is used, and then an image.
fn read(operation: &str, folder: &Path, unpacked: &str, names: &[String], classes: &[u8]) -> Result<LabeledImages> {
    let folder = if folder.join(unpacked).is_dir() { &folder.join(unpacked) } else { folder };
    let paths = names.iter().map(|name| folder.join(name));
    let files = paths.map(|path| about(operation, &path, || records(&path, classes))).collect::<Result<Vec<_>>>()?;
    about(operation, folder, || {
        let images = files.iter().map(|file| file.narrow(1, classes.len(), IMAGE_BYTES));
        let labels = files.iter().map(|file| file.select(1, classes.len() - 1));
        Ok(LabeledImages { pixels: cat(images, 0).reshape([-1, 3, 32, 32]), labels: cat(labels, 0).to(DType::I64) })
    })
}

fn records(path: &Path, classes: &[u8]) -> Outcome<Tensor> {
    if !path.exists() && path.with_extension("").is_file() {
        return Err(Problem::new(ErrorKind::Io, "the folder has CIFAR's Python version; get the binary version"));
    }
    let (bytes, record) = (std::fs::read(path)?, classes.len() + IMAGE_BYTES);
    let len = bytes.len();
    require!(
        len > 0 && len % record == 0,
        "{len} bytes are not whole records of {record}; it is cut short, or another file"
    );
    for (number, record) in bytes.chunks_exact(record).enumerate() {
        for (label, classes) in record.iter().zip(classes) {
            require!(label < classes, "record {number} has the label {label}, but there are {classes} classes");
        }
    }
    Ok(cpu().from_slice(&bytes, (-1, record)))
}
