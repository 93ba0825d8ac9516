//! Running out of memory as an error. Rust's collections end the process instead, so a reader grows them through this.

use furnace_core::ErrorKind;

use super::problem::{Outcome, Problem};

/// A reader that makes a few small allocations for each item looks for this much room, every so many items.
pub(crate) const HEADROOM_BYTES: usize = 4 << 20;
const ITEMS_BETWEEN_CHECKS: usize = 1024;

impl From<std::collections::TryReserveError> for Problem {
    fn from(_: std::collections::TryReserveError) -> Problem {
        Problem::new(ErrorKind::OutOfMemory, "there is not enough memory to read it")
    }
}

/// Checks that this many bytes can be had, before a call that takes them without asking. No page is touched.
pub(crate) fn expect_room(bytes: usize) -> Outcome<()> {
    let mut room = Vec::<u8>::new();
    room.try_reserve_exact(bytes)?;
    // Otherwise the compiler may leave the allocation out.
    std::hint::black_box(&room);
    Ok(())
}

/// For a loop that makes small allocations, such as names and the nodes of a map, and has passed `count` items.
pub(crate) fn expect_headroom(count: usize) -> Outcome<()> {
    if count > 0 && count.is_multiple_of(ITEMS_BETWEEN_CHECKS) { expect_room(HEADROOM_BYTES) } else { Ok(()) }
}

/// Adds an item, which may own small allocations.
pub(crate) fn push<T>(items: &mut Vec<T>, item: T) -> Outcome<()> {
    items.try_reserve(1)?;
    expect_headroom(items.len())?;
    items.push(item);
    Ok(())
}

/// Collects items as [`push`] does, up to the first failure.
pub(crate) fn try_collect<T>(items: impl IntoIterator<Item = Outcome<T>>) -> Outcome<Vec<T>> {
    let items = items.into_iter();
    let mut collected = Vec::new();
    collected.try_reserve_exact(items.size_hint().0)?;
    expect_headroom(collected.capacity().min(ITEMS_BETWEEN_CHECKS))?;
    for item in items {
        push(&mut collected, item?)?;
    }
    Ok(collected)
}

/// Collects items as [`push`] does.
pub(crate) fn collect<T>(items: impl IntoIterator<Item = T>) -> Outcome<Vec<T>> {
    try_collect(items.into_iter().map(Ok))
}

pub(crate) fn zeroed(len: usize) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len)?;
    bytes.resize(len, 0);
    Ok(bytes)
}

/// Checks that there is room to parse JSON. At worst two bytes of it become a value of 32, in a vector that doubles.
pub(crate) fn expect_room_for_json(text: &[u8]) -> Outcome<()> {
    expect_room(text.len().saturating_mul(32))
}
