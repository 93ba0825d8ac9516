//! NumPy's arrays and scalars in a pickle. Unlike a tensor, each has its bytes in the pickle itself.

use std::io::Read;

use super::pickle::{Id, Object, Pickle, damaged};
use crate::io::contents::Stored;
use crate::io::memory;
use crate::io::numpy::{Arrangement, Elements};
use crate::io::problem::{Outcome, require};

/// Reads what a call makes, if that is an array or a scalar of numbers, and gives its size in bytes too.
pub(super) fn read(pickle: &Pickle, call: Id) -> Outcome<Option<(Stored, u64)>> {
    let Some((function, arguments)) = pickle.call(call) else { return Ok(None) };
    // NumPy 2 renamed the module.
    let function = function.strip_prefix("numpy.core.").or(function.strip_prefix("numpy._core."));
    let (dtype, data, shape, fortran_order) = match (function, arguments) {
        (Some("multiarray.scalar"), &[dtype, data]) => (dtype, data, Vec::new(), false),
        (Some("numeric._frombuffer"), &[data, dtype, shape, order]) => {
            (dtype, data, pickle.sizes(shape)?, pickle.text(order)? == "F")
        }
        (Some("multiarray._reconstruct"), _) => match pickle.state(call) {
            Ok(&[_version, shape, dtype, order, data]) => {
                (dtype, data, pickle.sizes(shape)?, matches!(pickle[order], Object::Bool(true)))
            }
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    let (Some(("numpy.dtype", &[code, ..])), Ok(&[_version, order, ..])) = (pickle.call(dtype), pickle.state(dtype))
    else {
        return Ok(None);
    };
    let (Ok(order), Ok(code)) = (pickle.text(order), pickle.text(code)) else { return Ok(None) };
    let encoding = match Elements::of(&format!("{order:.1}{code:.16}")) {
        Elements::Numbers(encoding) => encoding,
        // Here records are called raw bytes too.
        Elements::UnknownNumbers(name) if !code.starts_with('V') => {
            return Ok(Some((Stored::of_unknown_dtype(&name), 0)));
        }
        _ => return Ok(None),
    };
    let bytes = bytes(pickle, data)?;
    let needed = encoding.bytes(&shape)?;
    require!(bytes.len() as u64 == needed, "an array has {} bytes, but its shape needs {needed}", bytes.len());
    let array = Arrangement { shape, fortran_order }.read(encoding, |buffer| bytes.as_slice().read_exact(buffer))?;
    Ok(Some((array, needed)))
}

/// Before protocol 3, bytes are a call that encodes a text as Latin-1, or that makes empty bytes.
fn bytes(pickle: &Pickle, id: Id) -> Outcome<Vec<u8>> {
    match (&pickle[id], pickle.call(id)) {
        (Object::Bytes(bytes), _) => memory::collect(bytes.iter().copied()),
        (Object::Text(text), _) => memory::collect(text.bytes()),
        (_, Some(("_codecs.encode", &[text, _]))) => memory::collect(pickle.text(text)?.chars().map(|byte| byte as u8)),
        (_, Some((_, []))) => Ok(Vec::new()),
        _ => Err(damaged("an array has no bytes")),
    }
}
