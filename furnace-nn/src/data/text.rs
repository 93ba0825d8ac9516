//! Text as a data set for predicting the next character.

use std::collections::BTreeSet;
use std::path::Path;

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::bytes;
use furnace_core::{DType, Error, ErrorKind, Int, Result, Tensor};
use furnace_device::{cpu, default_device};

use super::dataset::{Dataset, check_indices};
use super::tensors::rows;
use crate::io::problem::{about, require};
use crate::io::text;

/// Reads a text file, gzipped or not, in UTF-8, UTF-16 or an older encoding such as Windows-1252, and turns every kind of line end into `\n`.
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    about("read_text", path.as_ref(), || text::read(path.as_ref()))
}

/// Windows of a text. An example is `length` character numbers, and the same window one character later, both `i64`.
///
/// ```
/// use furnace::data::{Dataset, TextDataset};
///
/// let text = TextDataset::new("hello world", 4);
/// let (input, target) = text.get(1)?;
/// assert_eq!((text.decode(&input)?, text.decode(&target)?), ("o wo".into(), " wor".into()));
/// # furnace::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct TextDataset {
    vocabulary: Vec<char>,
    characters: Tensor,
    length: usize,
    stride: usize,
}

impl TextDataset {
    /// Makes windows of `length` characters that do not overlap. A text no longer than that has none.
    #[track_caller]
    pub fn new(text: &str, length: impl Int) -> TextDataset {
        let length = at_least("TextDataset", "length", 1, length);
        let mut distinct = BTreeSet::new();
        distinct.extend(text.chars());
        let vocabulary: Vec<char> = distinct.into_iter().collect();
        let characters = bytes::from_bytes(&cpu(), DType::I32, &[text.chars().count()], |bytes| {
            for (number, character) in bytes.as_chunks_mut().0.iter_mut().zip(text.chars()) {
                *number = (vocabulary.partition_point(|&other| other < character) as i32).to_ne_bytes();
            }
        });
        TextDataset { vocabulary, characters, length, stride: length }
    }

    /// Reads a file as [`read_text`] does. It must fill at least one window.
    #[track_caller]
    pub fn open(path: impl AsRef<Path>, length: impl Int) -> Result<TextDataset> {
        let length = at_least("TextDataset", "length", 1, length);
        about("TextDataset", path.as_ref(), || {
            let dataset = TextDataset::new(&text::read(path.as_ref())?, length);
            let count = dataset.characters.numel();
            require!(count > length, "{count} characters are too few for a window of {length} and the one after it");
            Ok(dataset)
        })
    }

    /// Sets how many characters lie between the starts of two windows. The default is their length.
    #[must_use]
    #[track_caller]
    pub fn stride(self, stride: impl Int) -> TextDataset {
        TextDataset { stride: at_least("TextDataset", "stride", 1, stride), ..self }
    }

    /// The text's distinct characters, in order. A character's number is its position here.
    pub fn vocabulary(&self) -> &[char] {
        &self.vocabulary
    }

    /// Gives the numbers of the characters, all of which must be in the vocabulary.
    pub fn encode(&self, text: &str) -> Result<Tensor> {
        let number = |c: char| match self.vocabulary.binary_search(&c) {
            Ok(number) => Ok(number as i64),
            Err(_) => {
                Err(Error::new(ErrorKind::Value, "encode", format_args!("the text never has the character {c:?}")))
            }
        };
        Ok(on_default_device(&cpu().tensor(text.chars().map(number).collect::<Result<Vec<_>>>()?)))
    }

    /// Gives the characters that have these numbers.
    pub fn decode(&self, numbers: &Tensor) -> Result<String> {
        let character = |number: i64| {
            let found = usize::try_from(number).ok().and_then(|number| self.vocabulary.get(number));
            found.ok_or_else(|| Error::new(ErrorKind::Index, "decode", format_args!("there is no character {number}")))
        };
        numbers.to_vec().into_iter().map(character).collect()
    }
}

fn on_default_device(numbers: &Tensor) -> Tensor {
    numbers.to(DType::I64).to(default_device())
}

impl Dataset for TextDataset {
    type Item = (Tensor, Tensor);

    fn len(&self) -> usize {
        self.characters.numel().saturating_sub(self.length).div_ceil(self.stride)
    }

    fn get(&self, index: usize) -> Result<Self::Item> {
        self.batch(&[index]).map(|(input, target)| (input.squeeze(0), target.squeeze(0)))
    }

    fn batch(&self, indices: &[usize]) -> Result<Self::Item> {
        check_indices("TextDataset", indices, self.len())?;
        let windows = on_default_device(&rows(&self.characters.unfold(0, self.length + 1, self.stride), indices));
        Ok((windows.narrow(1, 0, self.length).contiguous(), windows.narrow(1, 1, self.length).contiguous()))
    }
}
