//! The driver's error codes, and the explanation that a real driver would not give.

macro_rules! codes {
    ($($variant:ident = $number:literal, $name:literal, $text:literal;)*) => {
        /// A `CUresult`.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Code { $($variant = $number,)* }

        /// Each code with its name and its description.
        pub(crate) const CODES: &[(Code, &std::ffi::CStr, &std::ffi::CStr)] = &[$((Code::$variant, $name, $text),)*];
    };
}

codes! {
    Success = 0, c"CUDA_SUCCESS", c"no error";
    InvalidValue = 1, c"CUDA_ERROR_INVALID_VALUE", c"invalid argument";
    OutOfMemory = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory";
    NotInitialized = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"initialization error";
    StubLibrary = 34, c"CUDA_ERROR_STUB_LIBRARY", c"the driver is a stub library";
    NoDevice = 100, c"CUDA_ERROR_NO_DEVICE", c"no CUDA-capable device is detected";
    InvalidDevice = 101, c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal";
    InvalidImage = 200, c"CUDA_ERROR_INVALID_IMAGE", c"device kernel image is invalid";
    InvalidContext = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context";
    NoBinaryForGpu = 209, c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"no kernel image suits the device";
    InvalidPtx = 218, c"CUDA_ERROR_INVALID_PTX", c"the PTX could not be compiled";
    InvalidHandle = 400, c"CUDA_ERROR_INVALID_HANDLE", c"invalid resource handle";
    IllegalState = 401, c"CUDA_ERROR_ILLEGAL_STATE", c"the operation cannot be performed in the present state";
    NotFound = 500, c"CUDA_ERROR_NOT_FOUND", c"named symbol not found";
    NotReady = 600, c"CUDA_ERROR_NOT_READY", c"device not ready";
    IllegalAddress = 700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"an illegal memory access was encountered";
    MisalignedAddress = 716, c"CUDA_ERROR_MISALIGNED_ADDRESS", c"misaligned address";
    LaunchFailed = 719, c"CUDA_ERROR_LAUNCH_FAILED", c"unspecified launch failure";
    NotSupported = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"operation not supported";
    SystemNotReady = 802, c"CUDA_ERROR_SYSTEM_NOT_READY", c"the system is not yet initialized";
    CaptureUnsupported = 900, c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"operation not permitted during a capture";
    CaptureInvalidated = 901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"an earlier error invalidated the capture";
    CaptureWrongThread = 908, c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", c"the capture began on another thread";
}

/// A refused call, or a fault in queued work. It is boxed to keep the interpreter's results small.
pub(crate) type Result<T = ()> = std::result::Result<T, Box<Error>>;

#[derive(Debug)]
pub(crate) struct Error {
    pub code: Code,
    /// Empty for an answer that a correct program can get, which is not worth printing.
    pub cause: String,
}

impl Error {
    #[cold]
    pub fn new(code: Code, cause: impl Into<String>) -> Box<Self> {
        Box::new(Self { code, cause: cause.into() })
    }

    pub fn quiet(code: Code) -> Box<Self> {
        Self::new(code, "")
    }

    /// Says where the error arose.
    #[cold]
    pub fn within(mut self: Box<Self>, place: impl std::fmt::Display) -> Box<Self> {
        self.cause = format!("{place}: {}", self.cause);
        self
    }

    pub fn print(&self, place: &str) {
        if !self.cause.is_empty() {
            eprintln!("CUDA stand-in: {place}: {}", self.cause);
        }
    }
}

/// Returns an error with this code and a formatted cause.
macro_rules! fail {
    ($code:ident, $($cause:tt)*) => {
        return Err($crate::error::Error::new($crate::error::Code::$code, format!($($cause)*)))
    };
}

/// Fails unless the condition holds.
macro_rules! require {
    ($condition:expr, $code:ident, $($cause:tt)*) => {
        if !$condition {
            $crate::error::fail!($code, $($cause)*);
        }
    };
}

pub(crate) use {fail, require};
