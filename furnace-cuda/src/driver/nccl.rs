//! NCCL, for collective operations between the GPUs of several processes.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::nccl::sys::{self, ncclDataType_t as Kind};
use furnace_core::{DType, Result};

use super::libraries::{Found, Library, functions};
use super::{Current, Handle, Stream, device_error};

const LIBRARY: Library = Library {
    name: "nccl",
    title: "NCCL",
    wheels: ["nvidia-nccl-cu12", "nvidia-nccl-cu13"],
    own_version: Some(2),
    needs: &[],
};

type Object = *mut c_void;

functions! {
    struct Functions {
        ncclGetUniqueId(*mut sys::ncclUniqueId);
        ncclCommInitRank(*mut Object, c_int, sys::ncclUniqueId, c_int);
        ncclAllReduce(u64, u64, usize, Kind, sys::ncclRedOp_t, Object, Object);
        ncclBroadcast(u64, u64, usize, Kind, c_int, Object, Object);
        ncclAllGather(u64, u64, usize, Kind, Object, Object);
    }
}

macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the host pointers are to live values, and the communicator is ours alone.
        match unsafe { (load()?.$function)($($argument),*) } {
            0 => Ok(()),
            status => Err(device_error(format_args!("{} failed with status {status}; NCCL_DEBUG=WARN says why", stringify!($function)))),
        }
    };
}

fn load() -> Result<&'static Functions> {
    static LOADED: OnceLock<Result<Functions>> = OnceLock::new();
    let load = || LIBRARY.load(super::start()?, |library| Functions::look_up(library).map(Found::Suitable));
    LOADED.get_or_init(load).as_ref().map_err(Clone::clone)
}

pub(crate) fn unique_id() -> Result<Vec<u8>> {
    let mut id = sys::ncclUniqueId { internal: [0; _] };
    call!(ncclGetUniqueId(&mut id))?;
    Ok(id.internal.iter().map(|byte| byte.to_ne_bytes()[0]).collect())
}

#[derive(Clone, Copy)]
pub(crate) enum Exchange {
    Sum,
    Broadcast { root: usize },
    Gather,
}

/// It lasts as long as the process: destroying one can wait for ranks that have died.
pub(crate) struct Connection(Handle<c_void>);

impl Connection {
    pub(crate) fn new(_: Current, id: &[u8], rank: usize, size: usize) -> Result<Connection> {
        let id: [u8; _] = id.try_into().map_err(|_| device_error("that is not an id of NCCL's"))?;
        let (id, mut handle) =
            (sys::ncclUniqueId { internal: id.map(|byte| std::ffi::c_char::from_ne_bytes([byte])) }, null_mut());
        call!(ncclCommInitRank(&mut handle, size as i32, id, rank as i32))?;
        Ok(Connection(Handle(handle)))
    }

    pub(crate) fn exchange(
        &mut self,
        _: Current,
        stream: Stream,
        exchange: Exchange,
        dtype: DType,
        count: usize,
        [from, to]: [u64; 2],
    ) -> Result<()> {
        let kind = match dtype {
            DType::U8 => Kind::ncclUint8,
            DType::I8 => Kind::ncclInt8,
            DType::I32 => Kind::ncclInt32,
            DType::I64 => Kind::ncclInt64,
            DType::F16 => Kind::ncclFloat16,
            DType::BF16 => Kind::ncclBfloat16,
            DType::F32 => Kind::ncclFloat32,
            DType::F64 => Kind::ncclFloat64,
            _ => return Err(device_error(format_args!("NCCL has no dtype {dtype}"))),
        };
        let (handle, stream) = (self.0.0, stream.0.cast());
        match exchange {
            Exchange::Sum => call!(ncclAllReduce(from, to, count, kind, sys::ncclRedOp_t::ncclSum, handle, stream)),
            Exchange::Broadcast { root } => call!(ncclBroadcast(from, to, count, kind, root as i32, handle, stream)),
            Exchange::Gather => call!(ncclAllGather(from, to, count, kind, handle, stream)),
        }
    }
}
