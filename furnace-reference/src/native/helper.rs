//! Rust functions that generated code calls.

/// A Rust function that generated code can call, with an address in its frame. A panic in it ends the process.
#[cfg(x86_kernels)]
pub(crate) type Helper = unsafe extern "sysv64" fn(*mut u8);
#[cfg(not(x86_kernels))]
pub(crate) type Helper = unsafe extern "C" fn(*mut u8);

/// Defines a function of the type [`Helper`].
macro_rules! helper {
    ($(#[$attribute:meta])* fn $name:ident $(<$param:ident: $bound:path>)? ($area:ident) $body:block) => {
        $(#[$attribute])*
        #[cfg(x86_kernels)]
        unsafe extern "sysv64" fn $name $(<$param: $bound>)? ($area: *mut u8) $body
        $(#[$attribute])*
        #[cfg(not(x86_kernels))]
        unsafe extern "C" fn $name $(<$param: $bound>)? ($area: *mut u8) $body
    };
}
pub(crate) use helper;
