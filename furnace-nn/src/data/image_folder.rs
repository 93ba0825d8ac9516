//! Image files in a folder for each class.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use furnace_core::internal::arguments::at_least;
use furnace_core::{Int, Result, Tensor};
use furnace_device::{cpu, default_device};
use unicode_normalization::UnicodeNormalization;

use super::dataset::{Dataset, check_indices};
use super::{load_image, resize_image};
use crate::io::problem::{Outcome, about, require};

/// Formats that cannot be read are here too, so that they give an error instead of being left out unnoticed.
const ENDINGS: &[&str] =
    &["png", "jpg", "jpeg", "jfif", "bmp", "gif", "ppm", "pgm", "pbm", "webp", "tif", "tiff", "heic", "avif"];

/// Images under `root/cat`, `root/dog` and so on, at any depth. An example is what [`load_image`] gives, and an `i64` label.
///
/// Classes are numbered in the order of their names. Hidden files and files that are not images are passed over. An image is
/// read when it is asked for, so give the loader [threads](super::DataLoader::num_workers) to prefetch with.
#[derive(Clone, Debug)]
pub struct ImageFolder {
    classes: Vec<String>,
    samples: Vec<(PathBuf, usize)>,
    size: Option<(usize, usize)>,
}

impl ImageFolder {
    /// Lists the images. Every class must have one.
    pub fn open(root: impl AsRef<Path>) -> Result<ImageFolder> {
        about("ImageFolder", root.as_ref(), || {
            let (mut classes, mut samples) = (Vec::new(), Vec::new());
            let mut spellings = HashSet::new();
            for folder in visible_entries(root.as_ref())?.into_iter().filter(|entry| entry.is_dir()) {
                let (name, mut images) = (folder.file_name().unwrap_or_default().to_string_lossy(), Vec::new());
                find_images(&folder, &mut HashSet::new(), &mut images).map_err(|problem| problem.within(&name))?;
                require!(!images.is_empty(), "the class `{name}` has no images; remove its folder");
                samples.extend(images.into_iter().map(|path| (path, classes.len())));
                let is_new = spellings.insert(name.nfc().collect::<String>());
                require!(
                    is_new,
                    "two folders are named `{name}`, with the accents stored in different ways; merge them"
                );
                classes.push(name.into_owned());
            }
            require!(!classes.is_empty(), "it has no folders; put each class's images in a folder of their own");
            Ok(ImageFolder { classes, samples, size: None })
        })
    }

    /// Brings every image to one size with [`resize_image`], so that they can be batched.
    #[must_use]
    #[track_caller]
    pub fn resize(self, height: impl Int, width: impl Int) -> ImageFolder {
        let size = (at_least("ImageFolder", "height", 1, height), at_least("ImageFolder", "width", 1, width));
        ImageFolder { size: Some(size), ..self }
    }

    /// The name of each label.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// Each example's file and label.
    pub fn samples(&self) -> &[(PathBuf, usize)] {
        &self.samples
    }
}

fn visible_entries(folder: &Path) -> Outcome<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        // macOS adds the second to the archives that it makes.
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.file_name() != "__MACOSX" {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn find_images(folder: &Path, seen: &mut HashSet<PathBuf>, images: &mut Vec<PathBuf>) -> Outcome<()> {
    // Links can lead in a circle.
    if seen.insert(folder.canonicalize()?) {
        for path in visible_entries(folder)? {
            if path.is_dir() {
                find_images(&path, seen, images)?;
            } else if path
                .extension()
                .is_some_and(|found| ENDINGS.iter().any(|known| found.eq_ignore_ascii_case(known)))
            {
                images.push(path);
            }
        }
    }
    Ok(())
}

impl Dataset for ImageFolder {
    type Item = (Tensor, Tensor);

    fn len(&self) -> usize {
        self.samples.len()
    }

    fn get(&self, index: usize) -> Result<Self::Item> {
        check_indices("ImageFolder", &[index], self.len())?;
        let (path, label) = &self.samples[index];
        let mut image = load_image(path)?;
        if let Some((height, width)) = self.size {
            image = resize_image(&image, height, width).clamp(0.0, 1.0);
        }
        Ok((image, cpu().tensor(*label as i64).to(default_device())))
    }
}
