//! MNIST's file format, IDX, which Fashion-MNIST, KMNIST and others share.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use furnace_core::{DType, ErrorKind, Result, Tensor};
use furnace_device::cpu;

use super::{LabeledImages, Split};
use crate::io::limits::check_inflation;
use crate::io::problem::{Outcome, Problem, about, malformed, require};

const OPERATION: &str = "LabeledImages::mnist";

impl LabeledImages {
    /// Reads a folder with files such as `train-images-idx3-ubyte` and `t10k-labels-idx1-ubyte`, gzipped or not. They may
    /// also be in `raw`, `MNIST/raw` or `FashionMNIST/raw` under it, where torchvision puts them. The first of
    /// these data sets that has any file must have all that are needed.
    pub fn mnist(folder: impl AsRef<Path>, split: Split) -> Result<LabeledImages> {
        let prefix = if split == Split::Train { "train" } else { "t10k" };
        let folder = folder.as_ref();
        let (images, labels) = about(OPERATION, folder, || {
            let places = choose_places(folder)?;
            Ok((find(&places, &format!("{prefix}-images"), 3)?, find(&places, &format!("{prefix}-labels"), 1)?))
        })?;
        let pixels = about(OPERATION, &images, || Ok(read_idx(&images, 3)?.unsqueeze(1)))?;
        about(OPERATION, &labels, || {
            let labels = read_idx(&labels, 1)?.to(DType::I64);
            let (found, wanted) = (labels.numel(), pixels.size(0));
            require!(found == wanted, "it has {found} labels, but {} has {wanted} images", images.display());
            Ok(LabeledImages { pixels, labels })
        })
    }
}

const FILES: [(&str, u8); 4] = [("train-images", 3), ("train-labels", 1), ("t10k-images", 3), ("t10k-labels", 1)];

/// Chooses one data set for both splits, so that images and labels, or training and test, are never of two.
fn choose_places(folder: &Path) -> Outcome<Vec<PathBuf>> {
    std::fs::read_dir(folder)?;
    let has = |place: &str, &(stem, rank): &(&str, u8)| find(&[folder.join(place)], stem, rank).is_ok();
    let first = ["", "raw", "MNIST/raw", "FashionMNIST/raw"]
        .into_iter()
        .find(|place| FILES.iter().any(|file| has(place, file)));
    let mut places = vec![folder.join(first.unwrap_or_default())];
    // One set may be spread over the folder and `raw`. It is two only if a file is in both.
    if first == Some("") && !FILES.iter().any(|file| has("", file) && has("raw", file)) {
        places.push(folder.join("raw"));
    }
    Ok(places)
}

fn find(places: &[PathBuf], stem: &str, rank: u8) -> Outcome<PathBuf> {
    // Some unpackers put a dot before `idx`.
    let names = ["-", "."].map(|joint| ["", ".gz"].map(|ending| format!("{stem}{joint}idx{rank}-ubyte{ending}")));
    let mut candidates = places.iter().flat_map(|place| names.as_flattened().iter().map(|name| place.join(name)));
    let place = places[0].display();
    let missing =
        || Problem::new(ErrorKind::Io, format_args!("{place} has no `{}`, with or without `.gz`", names[0][0]));
    candidates.find(|path| path.is_file()).ok_or_else(missing)
}

/// Reads unsigned bytes with `rank` dimensions. Gzip is known by its contents, since browsers unpack without renaming.
fn read_idx(path: &Path, rank: u8) -> Outcome<Tensor> {
    let mut file = BufReader::new(File::open(path)?);
    let (stored, gzipped) = (file.get_ref().metadata()?.len(), file.fill_buf()?.starts_with(&[0x1F, 0x8B]));
    let mut reader: Box<dyn Read> = if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut word = || {
        let mut bytes = [0; 4];
        reader.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
    };
    let (magic, expected) = (word()?, 0x800 + u32::from(rank));
    let contents = if rank == 1 { "labels" } else { "images" };
    require!(magic == expected, "this is not an IDX file of {contents}: it begins {magic:#010x}, not {expected:#010x}");
    let shape = (0..rank).map(|_| Ok(word()? as usize)).collect::<Outcome<Vec<_>>>()?;
    let count = shape.iter().try_fold(1u64, |count, &size| count.checked_mul(size as u64));
    let count = count.ok_or_else(|| malformed!("the shape {shape:?} is impossibly large"))?;
    if gzipped {
        check_inflation(stored, count)?;
    }
    // The vector grows with what is really there. Asking for one byte more makes gzip check its checksum.
    let mut bytes = Vec::new();
    reader.take(count.saturating_add(1)).read_to_end(&mut bytes)?;
    let found = bytes.len() as u64;
    require!(found >= count, "the file is cut short: the shape {shape:?} needs {count} bytes, but it has {found}");
    require!(found == count, "the file goes on after the {count} bytes of the shape {shape:?}");
    Ok(cpu().from_slice(&bytes, shape))
}
