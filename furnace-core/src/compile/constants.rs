//! The tensors that a compiled function has captured.
//!
//! They are read when tracing, and so is all that follows from them alone, such as a weight in another dtype. Two things need
//! care. The user may replace one, as in `*weight.write() = new`, and the programs must not go on with the old one. And each
//! signature has a program of its own, which must not mean a copy of each converted weight.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use crate::backend::Storage;
use crate::dispatch::{Content, Type};
use crate::program::{Atom, Program};
use crate::{Tensor, lock};

/// A constant with fewer bytes is not worth comparing with others.
const WORTH_SHARING: usize = 4096;

/// The one handle that all programs together have to a captured tensor. If there is no other, the user has let go of it.
pub(super) struct Watched(Tensor);

/// By the tensor's address.
static WATCHED: LazyLock<Mutex<HashMap<usize, Weak<Watched>>>> = LazyLock::new(Mutex::default);

impl Watched {
    /// Gives `None` for a tensor that nobody else has, such as one that the function made while it was traced.
    pub(super) fn new(tensor: Tensor) -> Option<Arc<Watched>> {
        let mut all = lock(&WATCHED);
        if let Some(watched) = all.get(&tensor.address()).and_then(Weak::upgrade) {
            return Some(watched);
        }
        let watched = (!tensor.is_unique()).then(|| Arc::new(Watched(tensor)))?;
        all.insert(watched.0.address(), Arc::downgrade(&watched));
        Some(watched)
    }

    pub(super) fn is_replaced(&self) -> bool {
        self.0.is_unique()
    }

    pub(super) fn address(&self) -> usize {
        self.0.address()
    }

    pub(super) fn is_like(&self, other: &Watched) -> bool {
        Type::of(&self.0).is_like(&Type::of(&other.0))
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let mut all = lock(&WATCHED);
        if all.get(&self.address()).is_some_and(|watched| watched.strong_count() == 0) {
            all.remove(&self.address());
        }
    }
}

/// The program, with each large constant that one of the `others` has too taken from that.
pub(super) fn share_constants(program: Arc<Program>, others: &[Arc<Program>]) -> Arc<Program> {
    let large = |program: &Program| -> HashMap<usize, Tensor> {
        let constants = program.constants().filter(|constant| Type::of(constant).bytes() >= WORTH_SHARING);
        constants.map(|constant| (constant.raw().storage.address(), constant.clone())).collect()
    };
    let mut known: HashMap<usize, Tensor> = others.iter().flat_map(|other| large(other)).collect();
    let mut own = large(&program);
    // The same buffer in both is a captured tensor itself.
    own.retain(|address, _| known.remove(address).is_none());
    if own.is_empty() || known.is_empty() {
        return program;
    }
    let known: Vec<(Storage, &Tensor)> = known.values().filter_map(|other| Some((on_host(other)?, other))).collect();
    let mut replacements: HashMap<usize, Storage> = HashMap::new();
    for (address, constant) in &own {
        let Some(bytes) = on_host(constant) else { continue };
        let is_same = |(other_bytes, other): &&(Storage, &Tensor)| {
            other.device() == constant.device()
                && other.dtype() == constant.dtype()
                && other_bytes.as_slice::<u8>() == bytes.as_slice::<u8>()
        };
        replacements.extend(known.iter().find(is_same).map(|(_, other)| (*address, other.raw().storage.clone())));
    }
    program.map_constants(|constant| {
        let storage = replacements.get(&constant.raw().storage.address())?;
        Some(Atom::Constant(Tensor::from_parts(constant.spec().clone(), Content::Data(storage.clone()))))
    })
}

/// The whole buffer. Sharing only saves memory, so one that cannot be read is passed over.
fn on_host(constant: &Tensor) -> Option<Storage> {
    constant.device().backend().download(constant.raw().storage).ok()
}
