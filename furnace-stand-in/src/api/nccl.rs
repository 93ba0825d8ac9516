//! The part of NCCL that data-parallel training needs.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::{Out, answer, call};
use crate::collective::{Collective, Communicator, Kind, Reduction};
use crate::driver::{Driver, Handle, Work, in_context, lock, wait_for, working};
use crate::error::{Code, Error, Result, fail, require};
use crate::number::{Float, Integer, Type};

/// An id is the name of the ranks' folder: this, and sixteen hexadecimal digits.
const FOLDER_PREFIX: &str = "furnace-stand-in-";

#[repr(C)]
struct UniqueId([u8; 128]);

/// An `ncclResult_t`.
fn result_of(code: Code) -> c_int {
    match code {
        Code::InvalidValue | Code::InvalidHandle => 4,
        Code::IllegalState => 5,
        Code::NotReady => 6,
        _ => 1,
    }
}

fn status(outcome: Result) -> c_int {
    outcome.map_or_else(|error| result_of(error.code), |()| 0)
}

/// A call that a group may put off.
enum Request {
    Join(Handle),
    Collective { communicator: Handle, stream: usize, collective: Collective },
}

thread_local! {
    /// How many groups are open, and what was asked for in them.
    static GROUP: RefCell<(usize, Vec<Request>)> = const { RefCell::new((0, Vec::new())) };
}

fn request(request: Request) -> Result {
    GROUP.with_borrow_mut(|(_, requests)| requests.push(request));
    start_unless_grouped()
}

fn start_unless_grouped() -> Result {
    const JOIN: Collective =
        Collective { kind: Kind::Join, from: 0, to: 0, count: 0, element: Type::Float(Float::F32) };
    let requests = GROUP.with_borrow_mut(|(depth, all)| if *depth == 0 { std::mem::take(all) } else { Vec::new() });
    let (mut joining, mut sends) = (Vec::new(), Vec::new());
    for request in requests {
        let driver = &mut *working()?;
        match request {
            Request::Join(handle) => {
                driver.communicators.get(handle)?.send(&JOIN, &mut driver.memory)?;
                joining.push(handle);
            }
            Request::Collective { communicator, stream, collective } => {
                driver.submit(stream, Work::Send(communicator, collective))?;
                sends.extend(driver.capture_status(stream).is_none().then(|| driver.end_of(stream)));
                driver.submit(stream, Work::Receive(communicator, collective))?;
            }
        }
    }
    for handle in joining {
        let has_joined = |driver: &mut Driver| {
            let communicator = driver.communicators.get(handle)?;
            let outcome = communicator.receive(&JOIN, &mut driver.memory);
            outcome.map_err(|error| Error::new(communicator.failure.unwrap_or(error.code), error.cause))
        };
        while !has_joined(&mut lock())? {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    // A real device sends without being waited for, and the other ranks may count on that.
    if sends.is_empty() { Ok(()) } else { wait_for(&sends) }
}

fn open(driver: &mut Driver, handle: Handle) -> Result<&mut Communicator> {
    let communicator = driver.communicators.get(handle)?;
    require!(!communicator.is_aborted, InvalidHandle, "the communicator was aborted");
    Ok(communicator)
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: Out<c_int>) -> c_int {
    call!(ncclGetVersion, status, || answer(version, 22_800))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(result: c_int) -> *const c_char {
    let text = match result {
        0 => c"no error",
        1 => c"unhandled cuda error",
        4 => c"invalid argument",
        5 => c"invalid usage",
        6 => c"remote process exited or there was a network error",
        _ => c"unknown result code",
    };
    call!(ncclGetErrorString, |_| text.as_ptr(), || Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: Out<UniqueId>) -> c_int {
    call!(ncclGetUniqueId, status, || {
        let name = format!("{FOLDER_PREFIX}{:016x}", RandomState::new().hash_one(std::process::id()));
        answer(id, UniqueId(std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0))))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(communicator: Out<Handle>, ranks: c_int, id: UniqueId, rank: c_int) -> c_int {
    call!(ncclCommInitRank, status, || {
        let name = String::from_utf8_lossy(&id.0[..FOLDER_PREFIX.len() + 16]);
        let is_ours = name.strip_prefix(FOLDER_PREFIX).is_some_and(|it| it.bytes().all(|it| it.is_ascii_hexdigit()));
        require!(is_ours, InvalidValue, "the id did not come from ncclGetUniqueId");
        require!((0..ranks).contains(&rank), InvalidValue, "there is no rank {rank} among {ranks}");
        let (mut driver, device) = in_context()?;
        driver.refuse_while_capturing("creating a communicator")?;
        let handle = driver.communicators.add(Communicator::new(&name, device, rank as usize, ranks as usize));
        drop(driver);
        answer(communicator, handle)?;
        request(Request::Join(handle))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(handle: Handle) -> c_int {
    call!(ncclCommDestroy, status, || {
        let mut driver = lock();
        let device = open(&mut driver, handle)?.device;
        driver.refuse_while_capturing("destroying a communicator")?;
        let marks = driver.ends_of_device(device);
        drop(driver);
        let finished = wait_for(&marks);
        let communicators = &mut lock().communicators;
        communicators.get(handle)?.tidy();
        communicators.remove(handle).and(finished)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(handle: Handle) -> c_int {
    call!(ncclCommAbort, status, || {
        let mut driver = lock();
        let communicator = open(&mut driver, handle)?;
        communicator.is_aborted = true;
        communicator.tidy();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(handle: Handle, result: Out<c_int>) -> c_int {
    call!(ncclCommGetAsyncError, status, || answer(result, open(&mut lock(), handle)?.failure.map_or(0, result_of)))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> c_int {
    call!(ncclGroupStart, status, || {
        GROUP.with_borrow_mut(|(depth, _)| *depth += 1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> c_int {
    call!(ncclGroupEnd, status, || {
        require!(GROUP.with_borrow(|(depth, _)| *depth > 0), IllegalState, "no group is open");
        GROUP.with_borrow_mut(|(depth, _)| *depth -= 1);
        start_unless_grouped()
    })
}

fn collective(
    kind: Kind,
    [from, to]: [u64; 2],
    count: usize,
    data_type: c_int,
    handle: Handle,
    stream: Handle,
) -> Result {
    let element = match data_type {
        0..=5 => Type::Integer(Integer { bits: [8, 32, 64][data_type as usize / 2], signed: data_type % 2 == 0 }),
        6..=9 => Type::Float([Float::F16, Float::F32, Float::F64, Float::Bf16][data_type as usize - 6]),
        _ => fail!(InvalidValue, "the data type {data_type} is unsupported on this architecture"),
    };
    let mut driver = working()?;
    let Communicator { device, rank, ranks, .. } = *open(&mut driver, handle)?;
    let (size, stream) = (count.saturating_mul(element.bytes()), driver.stream(stream, device)?);
    let (sends, received, in_place_offset) = match kind {
        Kind::Broadcast { root } if root >= ranks => fail!(InvalidValue, "the root is not among the {ranks} ranks"),
        Kind::Broadcast { root } => (root == rank, size, 0),
        Kind::AllGather => (true, size.saturating_mul(ranks), size.saturating_mul(rank)),
        Kind::AllReduce(_) | Kind::Join => (true, size, 0),
    };
    for (address, size) in [(from, if sends { size } else { 0 }), (to, received)].into_iter().filter(|it| it.1 > 0) {
        driver.memory.find(Some(device), address, size).map_err(|it| Error::new(Code::InvalidValue, it.cause))?;
        require!(address.is_multiple_of(element.bytes() as u64), InvalidValue, "{address:#x} is misaligned");
    }
    let overlaps = sends && size > 0 && from < to + received as u64 && to < from + size as u64;
    require!(
        !overlaps || from == to + in_place_offset as u64,
        InvalidValue,
        "the buffers overlap but are not in place"
    );
    drop(driver);
    request(Request::Collective {
        communicator: handle,
        stream,
        collective: Collective { kind, from, to, count, element },
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    from: u64,
    to: u64,
    count: usize,
    data_type: c_int,
    reduction: c_int,
    communicator: Handle,
    stream: Handle,
) -> c_int {
    call!(ncclAllReduce, status, || {
        let all = [Reduction::Sum, Reduction::Product, Reduction::Max, Reduction::Min, Reduction::Average];
        let Some(&reduction) = all.get(reduction as usize) else { fail!(InvalidValue, "the reduction is unknown") };
        collective(Kind::AllReduce(reduction), [from, to], count, data_type, communicator, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    from: u64,
    to: u64,
    count: usize,
    data_type: c_int,
    root: c_int,
    communicator: Handle,
    stream: Handle,
) -> c_int {
    let kind = Kind::Broadcast { root: root as usize };
    call!(ncclBroadcast, status, || collective(kind, [from, to], count, data_type, communicator, stream))
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    from: u64,
    to: u64,
    count: usize,
    data_type: c_int,
    communicator: Handle,
    stream: Handle,
) -> c_int {
    call!(ncclAllGather, status, || collective(Kind::AllGather, [from, to], count, data_type, communicator, stream))
}
