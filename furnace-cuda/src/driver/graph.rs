//! Capturing launches into a CUDA graph.

use std::ptr::null_mut;

use cudarc::driver::sys;
use furnace_core::Result;

use super::{Context, Current, Handle, Stream, call};

pub(crate) struct Graph {
    context: &'static Context,
    executable: Handle<sys::CUgraphExec_st>,
}

/// A capture that is under way. Dropping it ends it, so that a panic leaves the stream usable.
struct Capture(Stream);

impl Capture {
    fn end(&self) -> Result<sys::CUgraph> {
        let mut graph = null_mut();
        call!(cuStreamEndCapture(self.0.0, &mut graph)).map(|()| graph)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        // The error that cut the capture short is the one to report.
        _ = self.end().and_then(|graph| call!(cuGraphDestroy(graph)));
    }
}

impl Graph {
    /// Captures what `launch` gives to `stream`, and runs none of it.
    pub(crate) fn capture(
        context: &'static Context,
        stream: Stream,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<Graph> {
        let _entered = context.enter()?;
        // The relaxed mode restricts no other thread, and lets this one allocate scratch memory.
        call!(cuStreamBeginCapture_v2(stream.0, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))?;
        let capture = Capture(stream);
        launch()?;
        let (graph, mut executable) = (std::mem::ManuallyDrop::new(capture).end()?, null_mut());
        let instantiated = call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
        call!(cuGraphDestroy(graph))?;
        instantiated.map(|()| Graph { context, executable: Handle(executable) })
    }

    pub(crate) fn launch(&mut self, _: Current, stream: Stream) -> Result<()> {
        call!(cuGraphLaunch(self.executable.0, stream.0))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // The driver lets launches that are in flight finish. It fails only if the device has, which the next call reports.
        _ = self.context.enter().and_then(|_entered| call!(cuGraphExecDestroy(self.executable.0)));
    }
}
