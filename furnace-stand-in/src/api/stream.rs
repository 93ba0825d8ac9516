//! Streams and events.

use std::ffi::{c_int, c_uint};
use std::time::Instant;

use super::{Out, answer, call};
use crate::driver::{Event, Handle, Mark, Work, belongs, in_context, lock, wait_for};
use crate::error::{Code, Error, Result, fail, require};

const NON_BLOCKING: c_uint = 1;
const DISABLE_TIMING: c_uint = 2;

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: c_uint) -> c_int {
    call!(cuStreamCreate, || {
        let (mut driver, device) = in_context()?;
        require!(flags <= NON_BLOCKING, InvalidValue, "the flags {flags} are unknown");
        answer(stream, driver.create_stream(device, flags != NON_BLOCKING))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> c_int {
    call!(cuStreamDestroy_v2, || in_context()?.0.destroy_stream(stream))
}

fn end_of(stream: Handle) -> Result<Mark> {
    let (mut driver, device) = in_context()?;
    let stream = driver.stream(stream, device)?;
    driver.refuse_if_captured(stream, "synchronising")?;
    driver.refuse_while_capturing("synchronising")?;
    Ok(driver.end_of(stream))
}

/// Sets the work going, but never finds it done at the first asking.
fn query(mark: Mark) -> Result {
    let mut driver = lock();
    if driver.has_reached(mark) {
        return driver.report_fault();
    }
    driver.advance(mark);
    Err(Error::quiet(Code::NotReady))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> c_int {
    call!(cuStreamSynchronize, || wait_for(&[end_of(stream)?]))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> c_int {
    call!(cuStreamQuery, || query(end_of(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: c_uint) -> c_int {
    call!(cuStreamWaitEvent, || {
        let (mut driver, device) = in_context()?;
        let stream = driver.stream(stream, device)?;
        driver.refuse_if_captured(stream, "waiting for an event")?;
        let recorded = driver.events.get(event)?.recorded;
        recorded.map_or(Ok(()), |(mark, _)| driver.submit(stream, Work::Wait(mark)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: c_uint) -> c_int {
    call!(cuEventCreate, || {
        let (mut driver, device) = in_context()?;
        answer(event, driver.events.add(Event { device, is_timed: flags & DISABLE_TIMING == 0, recorded: None }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> c_int {
    call!(cuEventDestroy_v2, || in_context()?.0.events.remove(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> c_int {
    call!(cuEventRecord, || {
        let (mut driver, device) = in_context()?;
        let stream = driver.stream(stream, device)?;
        driver.refuse_if_captured(stream, "recording an event")?;
        let mark = driver.end_of(stream);
        let event = driver.events.get(event)?;
        belongs("event", event.device, device)?;
        event.recorded = Some((mark, Instant::now()));
        Ok(())
    })
}

fn recorded(event: Handle) -> Result<Option<Mark>> {
    let (mut driver, _) = in_context()?;
    driver.refuse_while_capturing("synchronising")?;
    Ok(driver.events.get(event)?.recorded.map(|(mark, _)| mark))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> c_int {
    call!(cuEventSynchronize, || wait_for(recorded(event)?.as_slice()))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> c_int {
    call!(cuEventQuery, || recorded(event)?.map_or(Ok(()), query))
}

/// The time between the two calls that recorded the events, which says nothing about any GPU.
fn elapsed(start: Handle, end: Handle) -> Result<f32> {
    let (mut driver, _) = in_context()?;
    let mut time = |event| match *driver.events.get(event)? {
        Event { is_timed: true, recorded: Some((mark, time)), .. } => {
            require!(driver.has_reached(mark), NotReady, "nothing has waited for the event");
            Ok(time)
        }
        _ => fail!(InvalidHandle, "the event is not timed, or was never recorded"),
    };
    Ok(time(end)?.saturating_duration_since(time(start)?).as_secs_f32() * 1000.0)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> c_int {
    call!(cuEventElapsedTime, || answer(milliseconds, elapsed(start, end)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) -> c_int {
    call!(cuEventElapsedTime_v2, || answer(milliseconds, elapsed(start, end)?))
}
