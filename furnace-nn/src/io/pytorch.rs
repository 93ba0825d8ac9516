//! What `torch.save` writes: a pickle that describes each tensor as a view of a storage, and the storages' bytes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};

use furnace_core::{DType, Tensor};
use furnace_device::cpu;

use super::Named;
use super::archive::Archive;
use super::elements::Encoding;
use super::limits::{HEADER_BYTES, NESTING, OBJECTS, REPEATED_ELEMENTS, check_header, count_elements};
use super::pickle::{self, Id, Object, Pickle};
use super::problem::{Outcome, Problem, excerpt, malformed, require};

/// The number that files from before PyTorch 1.6 start with, inside a pickle of its own.
pub(super) const LEGACY_MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

const REBUILD_TENSOR: [&str; 2] = ["torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor"];
/// Their first argument is all that matters.
const WRAPPERS: [&str; 2] = ["torch._utils._rebuild_parameter", "torch.Size"];

fn storage_dtype(class: &str) -> Option<DType> {
    Some(match class.strip_prefix("torch.")?.trim_start_matches("cuda.").strip_suffix("Storage")? {
        "Bool" => DType::Bool,
        "Byte" => DType::U8,
        "Char" => DType::I8,
        "Short" => DType::I16,
        "Int" => DType::I32,
        "Long" => DType::I64,
        "Half" => DType::F16,
        "BFloat16" => DType::BF16,
        "Float" => DType::F32,
        "Double" => DType::F64,
        _ => return None,
    })
}

fn read_pickle(input: &mut dyn Read) -> Outcome<Pickle> {
    pickle::read(input, |name| {
        REBUILD_TENSOR.contains(&name) || WRAPPERS.contains(&name) || storage_dtype(name).is_some()
    })
}

/// Reads the format of PyTorch 1.6 and later. `folder` is the one in the archive that has `data.pkl`.
pub(super) fn read_archive(mut archive: Archive, folder: &str) -> Outcome<Named> {
    let pickle = archive.read(&format!("{folder}data.pkl"), |input, len| {
        check_header(len, len)?;
        read_pickle(&mut BufReader::new(input))
    })?;
    let (contents, order) = (Contents::of(&pickle)?, format!("{folder}byteorder"));
    let big_endian = archive.names()?.contains(&order)
        && archive.read(&order, |input, _| Ok(std::io::read_to_string(input.take(16))? == "big"))?;
    let mut storages = BTreeMap::new();
    for (&key, &(dtype, len)) in &contents.storages {
        let encoding = Encoding::of(dtype).big_endian(big_endian);
        let storage = archive.read(&format!("{folder}data/{key}"), |input, found| {
            require!(encoding.bytes(&[len])? == found, "it has {found} bytes, which are not {len} elements of {dtype}");
            encoding.read(&[len], |bytes| input.read_exact(bytes))
        })?;
        storages.insert(key, storage);
    }
    contents.build(&storages)
}

/// Reads the older format: three pickles of preamble, the contents, a list of storages, and each one's length and bytes.
pub(super) fn read_legacy(file: File) -> Outcome<Named> {
    let (file_len, mut input) = (file.metadata()?.len(), BufReader::new(file));
    (0..3).try_for_each(|_| read_pickle(&mut input).map(drop))?;
    let (pickle, keys) = (read_pickle(&mut input)?, read_pickle(&mut input)?);
    let (contents, mut storages) = (Contents::of(&pickle)?, BTreeMap::new());
    for &key in sequence(&keys, keys.root)? {
        let key = text(&keys, key)?;
        let &(dtype, len) = contents.storages.get(key).ok_or_else(|| damaged("a storage belongs to no tensor"))?;
        let (encoding, mut stated) = (Encoding::of(dtype), [0; 8]);
        input.read_exact(&mut stated)?;
        require!(u64::from_le_bytes(stated) == len as u64, "the file is damaged: a storage has two lengths");
        let (needed, found) = (encoding.bytes(&[len])?, file_len.saturating_sub(input.stream_position()?));
        require!(needed <= found, "the file is cut short: a storage needs {needed} bytes, but it has {found}");
        storages.insert(key, encoding.read(&[len], |bytes| input.read_exact(bytes))?);
    }
    contents.build(&storages)
}

fn damaged(what: &str) -> Problem {
    malformed!("the pickle is damaged: {what}")
}

fn sequence(pickle: &Pickle, id: Id) -> Outcome<&[Id]> {
    if let Object::Sequence(items) = &pickle[id] { Ok(items) } else { Err(damaged("a tuple is missing")) }
}

fn text(pickle: &Pickle, id: Id) -> Outcome<&str> {
    if let Object::Text(text) | Object::Global(text) = &pickle[id] {
        Ok(text)
    } else {
        Err(damaged("a name is missing"))
    }
}

fn size(pickle: &Pickle, id: Id) -> Outcome<usize> {
    match pickle[id] {
        Object::Int(size) => usize::try_from(size).map_err(|_| damaged("a size is negative")),
        _ => Err(damaged("a size is missing")),
    }
}

struct View<'a> {
    storage: &'a str,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

enum Entry<'a> {
    View(View<'a>),
    Number(Tensor),
}

/// What a pickle says, before any storage is read.
struct Contents<'a> {
    pickle: &'a Pickle,
    entries: Vec<(String, Entry<'a>)>,
    /// Each storage's dtype and number of elements.
    storages: BTreeMap<&'a str, (DType, usize)>,
    /// Shared containers let a small pickle stand for a huge tree, so the walk counts what it passes.
    objects: usize,
    name_bytes: u64,
}

impl<'a> Contents<'a> {
    fn of(pickle: &'a Pickle) -> Outcome<Contents<'a>> {
        let mut contents =
            Contents { pickle, entries: Vec::new(), storages: BTreeMap::new(), objects: 0, name_bytes: 0 };
        contents.walk(pickle.root, "", 0)?;
        Ok(contents)
    }

    fn walk(&mut self, id: Id, path: &str, depth: usize) -> Outcome<()> {
        (self.objects, self.name_bytes) = (self.objects + 1, self.name_bytes + path.len() as u64);
        require!(depth <= NESTING, "its containers are nested deeper than the limit of {NESTING}");
        require!(self.objects <= OBJECTS, "it has more objects than the limit of {OBJECTS}");
        require!(self.name_bytes <= HEADER_BYTES, "its names are over the limit of {HEADER_BYTES} bytes in all");
        let (pickle, depth) = (self.pickle, depth + 1);
        let under =
            |key: &dyn std::fmt::Display| if path.is_empty() { key.to_string() } else { format!("{path}.{key}") };
        let entry = match &pickle[id] {
            Object::None | Object::Text(_) => return Ok(()),
            &Object::Bool(value) => Entry::Number(cpu().tensor(value)),
            &Object::Int(value) => Entry::Number(cpu().tensor(value)),
            &Object::Float(value) => Entry::Number(cpu().tensor(value)),
            Object::Sequence(items) => {
                return items
                    .iter()
                    .enumerate()
                    .try_for_each(|(position, &item)| self.walk(item, &under(&position), depth));
            }
            Object::Dict(items) => {
                return items.iter().try_for_each(|&(key, value)| match &pickle[key] {
                    Object::Text(key) => self.walk(value, &under(key), depth),
                    Object::Int(key) => self.walk(value, &under(key), depth),
                    _ => Err(malformed!("refused a key under {} that is neither text nor an integer", excerpt(path))),
                });
            }
            &Object::Call { function, arguments } => match (text(pickle, function)?, sequence(pickle, arguments)?) {
                (function, &[inner, ..]) if WRAPPERS.contains(&function) => return self.walk(inner, path, depth),
                (function, arguments) if REBUILD_TENSOR.contains(&function) => {
                    Entry::View(self.view(arguments).map_err(|problem| problem.within(excerpt(path)))?)
                }
                (function, _) => {
                    return Err(malformed!("refused a call of {} at {}", excerpt(function), excerpt(path)));
                }
            },
            Object::BigInt => return Err(malformed!("refused {}, an integer that does not fit i64", excerpt(path))),
            Object::Global(name) => return Err(malformed!("refused {} at {}", excerpt(name), excerpt(path))),
            Object::Persistent(_) => return Err(malformed!("refused {}, a storage without a tensor", excerpt(path))),
        };
        self.entries.push((path.to_owned(), entry));
        Ok(())
    }

    /// The arguments are the storage, offset, shape and strides, and then `requires_grad`, hooks and flags.
    fn view(&mut self, arguments: &[Id]) -> Outcome<View<'a>> {
        let pickle = self.pickle;
        let &[storage, offset, shape, strides, ..] = arguments else { return Err(damaged("a tensor lacks arguments")) };
        let flagged =
            arguments.get(6).is_some_and(|&flags| matches!(&pickle[flags], Object::Dict(set) if !set.is_empty()));
        require!(!flagged, "refused a lazily negated or conjugated tensor; save its `clone()`");
        let Object::Persistent(storage) = pickle[storage] else { return Err(damaged("a tensor has no storage")) };
        let &[_, class, key, _device, len, ref window @ ..] = sequence(pickle, storage)? else {
            return Err(damaged("a storage is not described"));
        };
        let whole = window.iter().all(|&window| matches!(pickle[window], Object::None));
        require!(whole, "refused a view of a storage, from before PyTorch 0.4; load and save it with a newer one");
        let dtype = storage_dtype(text(pickle, class)?).ok_or_else(|| damaged("a storage has no dtype"))?;
        let (storage, described) = (text(pickle, key)?, (dtype, size(pickle, len)?));
        require!(
            *self.storages.entry(storage).or_insert(described) == described,
            "its storage is described in two ways"
        );

        let sizes = |id| sequence(pickle, id)?.iter().map(|&item| size(pickle, item)).collect::<Outcome<Vec<_>>>();
        let view = View { storage, offset: size(pickle, offset)?, shape: sizes(shape)?, strides: sizes(strides)? };
        self.objects += 2 * view.shape.len();
        view.check(described.1)?;
        Ok(view)
    }

    fn build(self, storages: &BTreeMap<&str, Tensor>) -> Outcome<Named> {
        let tensor = |entry| match entry {
            Entry::Number(tensor) => Ok(tensor),
            Entry::View(view) => {
                storages.get(view.storage).map(|all| view.of(all)).ok_or_else(|| damaged("a storage is missing"))
            }
        };
        self.entries.into_iter().map(|(name, entry)| Ok((name, tensor(entry)?))).collect()
    }
}

impl View<'_> {
    /// How many of the storage's elements lie from the view's first to its last, if it has any.
    fn span(&self) -> Option<usize> {
        let mut dims = self.shape.iter().zip(&self.strides);
        dims.try_fold(1usize, |span, (size, &stride)| span.checked_add(size.checked_sub(1)?.checked_mul(stride)?))
    }

    fn check(&self, len: usize) -> Outcome<()> {
        let (View { offset, shape, strides, .. }, count) = (self, count_elements(&self.shape)?);
        require!(strides.len() == shape.len(), "the shape {shape:?} has {} strides", strides.len());
        let end = self.span().and_then(|span| span.checked_add(*offset));
        require!(
            count == 0 || end.is_some_and(|end| end <= len),
            "the shape {shape:?}, with strides {strides:?} and offset {offset}, reaches outside its storage of {len}"
        );
        require!(
            count <= len.max(REPEATED_ELEMENTS),
            "the shape {shape:?} repeats its storage to more than the limit of {REPEATED_ELEMENTS} elements"
        );
        Ok(())
    }

    /// Makes the view without a copy, by cutting the span into windows one dimension at a time, longest stride first.
    fn of(&self, storage: &Tensor) -> Tensor {
        let Some(span) = self.span() else { return storage.like().zeros(&self.shape) };
        let mut dims: Vec<usize> =
            (0..self.shape.len()).filter(|&dim| self.shape[dim] > 1 && self.strides[dim] > 0).collect();
        dims.sort_by_key(|&dim| Reverse(self.strides[dim]));
        let mut view = storage.narrow(0, self.offset, span);
        for &dim in &dims {
            let (size, stride) = (self.shape[dim], self.strides[dim]);
            view = view.unfold(-1, view.size(-1) - (size - 1) * stride, stride);
        }
        let mut order: Vec<usize> = (0..dims.len()).collect();
        order.sort_by_key(|&position| dims[position]);
        view = view.squeeze(-1).permute(order);
        let repeated = (0..self.shape.len()).filter(|dim| !dims.contains(dim));
        repeated.fold(view, |view, dim| view.unsqueeze(dim)).expand(&self.shape)
    }
}
