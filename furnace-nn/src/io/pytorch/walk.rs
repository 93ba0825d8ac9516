//! Finding the tensors and numbers among a pickle's objects, and naming them by their paths.

use std::collections::BTreeMap;
use std::fmt::Display;

use furnace_core::Tensor;
use furnace_device::cpu;

use super::arrays;
use super::pickle::{Id, Object, Pickle, damaged};
use super::view::{self, Storage, View};
use crate::io::contents::{Contents, Stored};
use crate::io::elements::Encoding;
use crate::io::limits::{HEADER_BYTES, NESTING, OBJECTS};
use crate::io::memory;
use crate::io::problem::{Outcome, excerpt, malformed, require};

/// Their first argument is all that matters.
const WRAPPERS: [&str; 6] = [
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_device_tensor_from_numpy",
    "torch.Size",
    "collections.Counter",
];

/// What a pickle says, before any storage is read.
pub(super) struct Listing<'a> {
    pickle: &'a Pickle,
    /// Everything but the views.
    contents: Contents,
    views: Vec<(String, View<'a>)>,
    /// The encoding and the number of elements of each storage that a view needs.
    pub(super) storages: BTreeMap<&'a str, (Encoding, usize)>,
    /// Shared objects let a small pickle stand for a huge tree, so the walk counts what it passes.
    objects: usize,
    name_bytes: u64,
    array_bytes: u64,
}

impl<'a> Listing<'a> {
    pub(super) fn of(pickle: &'a Pickle) -> Outcome<Listing<'a>> {
        let (contents, views, storages) = Default::default();
        let mut listing = Listing { pickle, contents, views, storages, objects: 0, name_bytes: 0, array_bytes: 0 };
        listing.walk(pickle.root, "", 0)?;
        // Passing over the whole file would give nothing, and no reason.
        if let Some((class, _)) = pickle.call(pickle.root).filter(|_| listing.contents.passed_over == [""]) {
            return Err(malformed!(
                "it holds only an object made by {}, and no code is run; in Python, save just `model.state_dict()`",
                excerpt(class)
            ));
        }
        Ok(listing)
    }

    fn walk(&mut self, id: Id, path: &str, depth: usize) -> Outcome<()> {
        self.objects += 1;
        self.name_bytes += path.len() as u64;
        require!(depth <= NESTING, "its containers are nested deeper than the limit of {NESTING}");
        require!(self.objects <= OBJECTS, "it has more objects than the limit of {OBJECTS}");
        require!(self.name_bytes <= HEADER_BYTES, "its names are over the limit of {HEADER_BYTES} bytes in all");
        let pickle = self.pickle;
        match &pickle[id] {
            &Object::Bool(value) => self.add(path, Stored::Ready(cpu().tensor(value))),
            &Object::Float(value) => self.add(path, Stored::Ready(cpu().tensor(value))),
            &Object::Int(value) => match i64::try_from(value) {
                Ok(value) => self.add(path, Stored::Ready(cpu().tensor(value))),
                // No dtype holds it, but a plain `u64` may.
                Err(_) => self.add_value(path, value),
            },
            Object::Sequence(items) => {
                items.iter().enumerate().try_for_each(|(position, &item)| self.walk_entry(&position, item, path, depth))
            }
            Object::Dict(items) => items.as_chunks().0.iter().try_for_each(|&[key, value]| match &pickle[key] {
                Object::Text(key) => {
                    memory::expect_room(2 * (path.len() + key.len()))?;
                    self.walk_entry(key, value, path, depth)
                }
                Object::Int(key) => self.walk_entry(key, value, path, depth),
                Object::Float(key) => self.walk_entry(&format_args!("{key:?}"), value, path, depth),
                Object::Bool(key) => self.walk_entry(if *key { &"True" } else { &"False" }, value, path, depth),
                // Such a key makes no name, so the entry is listed as `?`.
                _ => self.walk_entry(&"?", Pickle::NONE, path, depth),
            }),
            _ => match pickle.call(id) {
                Some((function, &[inner, ..])) if WRAPPERS.contains(&function) => self.walk(inner, path, depth + 1),
                _ => self.add_object(id, path).map_err(|problem| problem.within(excerpt(path))),
            },
        }
    }

    fn walk_entry(&mut self, key: &dyn Display, value: Id, path: &str, depth: usize) -> Outcome<()> {
        let path = if path.is_empty() { key.to_string() } else { format!("{path}.{key}") };
        self.walk(value, &path, depth + 1)
    }

    fn add(&mut self, path: &str, tensor: Stored) -> Outcome<()> {
        memory::push(&mut self.contents.tensors, (path.to_owned(), tensor))
    }

    fn add_value(&mut self, path: &str, value: i128) -> Outcome<()> {
        memory::expect_headroom(self.contents.values.len())?;
        self.contents.values.insert(path.to_owned(), value.to_string());
        Ok(())
    }

    /// Adds a tensor or an array, and passes over anything else.
    fn add_object(&mut self, id: Id, path: &str) -> Outcome<()> {
        let pickle = self.pickle;
        let call = match pickle.call(id) {
            // A tensor with attributes, or of a subclass: the function that makes it, its class, and the arguments.
            Some((
                "torch._tensor._rebuild_from_type_v2" | "torch._tensor._rebuild_from_type",
                &[function, _, arguments, ..],
            )) => Some((pickle.text(function)?, pickle.sequence(arguments)?)),
            call => call,
        };
        if let Some((function, arguments)) = call
            && let Some(kind) = function.strip_prefix("torch._utils._rebuild_")
        {
            return self.add_tensor(kind, arguments, path);
        }
        let Some((array, bytes)) = arrays::read(pickle, id)? else {
            return memory::push(&mut self.contents.passed_over, path.to_owned());
        };
        self.array_bytes += bytes;
        require!(
            self.array_bytes <= HEADER_BYTES,
            "its NumPy arrays are over the limit of {HEADER_BYTES} bytes in all"
        );
        match array {
            // A seed, like Python's own large integers.
            Stored::Unsigned(bits) if bytes == 8 && bits.shape().is_empty() && bits.item_as::<i64>() < 0 => {
                self.add_value(path, (bits.item_as::<i64>() as u64).into())
            }
            array => self.add(path, array),
        }
    }

    /// The arguments are the storage, offset, shape and strides, then `requires_grad` and hooks, and then what `kind` says.
    fn add_tensor(&mut self, kind: &str, arguments: &[Id], path: &str) -> Outcome<()> {
        let pickle = self.pickle;
        let (dtype, flags) = match kind {
            "tensor" | "tensor_v2" => (None, arguments.get(6)),
            "tensor_v3" => (arguments.get(6), arguments.get(7)),
            _ => {
                let reason = format!("it is of the kind {}; save it as a dense tensor on the CPU", excerpt(kind));
                return self.add(path, Stored::Unreadable(reason));
            }
        };
        if flags.is_some_and(|&flags| matches!(&pickle[flags], Object::Dict(set) if !set.is_empty())) {
            return self.add(path, Stored::Unreadable("it is lazily negated or conjugated; save its `clone()`".into()));
        }
        let &[storage, offset, shape, strides, ..] = arguments else { return Err(damaged("a tensor lacks arguments")) };
        let storage = Storage::of(pickle, storage)?;
        let dtype = dtype.map_or(Ok(storage.class), |&dtype| pickle.text(dtype))?;
        let Some(encoding) = view::encoding(dtype) else { return self.add(path, Stored::of_unknown_dtype(dtype)) };
        let described = (encoding, storage.bytes()? as usize / encoding.size());
        require!(
            *self.storages.entry(storage.key).or_insert(described) == described,
            "its storage is described in two ways"
        );

        let (shape, strides) = (pickle.sizes(shape)?, pickle.sizes(strides)?);
        let view = View { storage: storage.key, offset: pickle.size(offset)?, shape, strides };
        self.objects += 2 * view.shape.len();
        view.check(described.1)?;
        memory::push(&mut self.views, (path.to_owned(), view))
    }

    pub(super) fn build(mut self, storages: &BTreeMap<&str, Tensor>) -> Outcome<Contents> {
        for (name, view) in self.views {
            let storage = storages.get(view.storage).ok_or_else(|| damaged("a storage is missing"))?;
            let (encoding, _) = self.storages[view.storage];
            memory::push(&mut self.contents.tensors, (name, encoding.stored(view.of(storage))))?;
        }
        Ok(self.contents)
    }
}
