//! Captures and graphs.

use std::ffi::c_int;

use super::{Out, answer, call};
use crate::driver::{CaptureMode, Handle, belongs, in_context};
use crate::error::{fail, require};

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: c_int) -> c_int {
    call!(cuStreamBeginCapture_v2, || {
        let (mut driver, device) = in_context()?;
        let stream = driver.stream(stream, device)?;
        let modes = [CaptureMode::Global, CaptureMode::ThreadLocal, CaptureMode::Relaxed];
        let Some(&mode) = modes.get(mode as usize) else { fail!(InvalidValue, "the mode {mode} is unknown") };
        driver.begin_capture(stream, mode)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, mut graph: Out<Handle>) -> c_int {
    call!(cuStreamEndCapture, || {
        answer(graph.as_deref_mut(), 0)?;
        let (mut driver, device) = in_context()?;
        let stream = driver.stream(stream, device)?;
        let captured = driver.end_capture(stream)?;
        answer(graph, driver.graphs.add(captured))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<c_int>) -> c_int {
    call!(cuStreamIsCapturing, || {
        let (mut driver, device) = in_context()?;
        let stream = driver.stream(stream, device)?;
        answer(status, driver.capture_status(stream).map_or(0, |is_valid| if is_valid { 1 } else { 2 }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, flags: u64) -> c_int {
    call!(cuGraphInstantiateWithFlags, || {
        const AUTO_FREE_ON_LAUNCH: u64 = 1;
        let (mut driver, device) = in_context()?;
        require!(flags <= AUTO_FREE_ON_LAUNCH, InvalidValue, "the flags {flags} are unsupported");
        let graph = driver.graphs.get(graph)?.clone();
        belongs("graph", graph.device, device)?;
        driver.need_room(device)?;
        answer(executable, driver.executables.add(graph))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> c_int {
    call!(cuGraphLaunch, || {
        let (mut driver, device) = in_context()?;
        let (graph, stream) = (driver.executables.get(executable)?.clone(), driver.stream(stream, device)?);
        belongs("graph", graph.device, device)?;
        driver.refuse_if_captured(stream, "launching a graph")?;
        graph.work.iter().try_for_each(|work| driver.submit(stream, work.clone()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> c_int {
    call!(cuGraphDestroy, || in_context()?.0.graphs.remove(graph))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: Handle) -> c_int {
    call!(cuGraphExecDestroy, || in_context()?.0.executables.remove(executable))
}
