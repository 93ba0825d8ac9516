//! Everything about the running code that an operation may depend on, besides its operands.
//!
//! Each thread has one [`Context`]. A part of it is changed only by [`Part::set`], which puts the old value back when the
//! scope ends, by a panic too.

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem::{self, ManuallyDrop};
use std::rc::Rc;

use super::cell::Layer;
use super::level::Level;
use super::origin::{Origin, observe};
use super::tracer::Tracer;
use crate::defer::Defer;
use crate::{DType, Device, Tensor};

/// Declares the context, and a [`Part`] for each of its fields.
macro_rules! context {
    ($($(#[doc = $doc:literal])+ $part:ident $field:ident: $type:ty = $empty:expr;)*) => {
        struct Context {
            $($field: RefCell<$type>,)*
        }

        thread_local! {
            /// Outside all scopes it owns nothing, so it needs no destructor, and reaching it needs no check.
            static CONTEXT: ManuallyDrop<Context> = const { ManuallyDrop::new(Context { $($field: RefCell::new($empty),)* }) };
        }

        $($(#[doc = $doc])+ pub(crate) const $part: Part<$type> = Part(|context| &context.$field);)*
    };
}

context! {
    /// What the user has chosen for a scope.
    SETTINGS settings: Settings = Settings::NONE;
    /// The user's call that the present work belongs to.
    ORIGIN origin: Option<Origin> = None;
    /// The transformation that was entered last. Each level knows the one that it runs inside.
    LEVEL level: Option<Level> = None;
    /// A tensor without elements that every running `vmap` batches. Each draw takes it as an operand, and so differs by example.
    MARKER marker: Option<Tensor> = None;
    /// Tells apart the draws of the branches of a `cond` whose examples take different ones.
    SALT salt: i64 = 0;
    /// The trace that records operations, if they are not to run.
    TRACER tracer: Option<Rc<dyn Tracer>> = None;
    /// What stands between the running code and older `Buffer`s and generators.
    LAYER layer: Option<Rc<Layer>> = None;
    /// The tensors that `autocast` has lowered in this scope.
    CASTS casts: Option<Casts> = None;
}

/// One field of the thread's context.
pub(crate) struct Part<T>(fn(&Context) -> &RefCell<T>);

impl<T> Part<T> {
    #[inline(always)]
    pub(crate) fn with<R>(self, f: impl FnOnce(&mut T) -> R) -> R {
        CONTEXT.with(|context| f(&mut self.0(context).borrow_mut()))
    }

    #[inline(always)]
    pub(crate) fn get(self) -> T
    where
        T: Clone,
    {
        self.with(|value| value.clone())
    }

    /// Sets it until the result is dropped.
    #[inline(always)]
    pub(crate) fn set(self, value: T) -> Restore<T> {
        let outer = Part(self.0).with(|current| mem::replace(current, value));
        Restore { part: self, outer }
    }
}

/// Puts a part of the context back when it is dropped.
#[must_use]
pub(crate) struct Restore<T> {
    part: Part<T>,
    outer: T,
}

impl<T> Drop for Restore<T> {
    #[inline]
    fn drop(&mut self) {
        Part(self.part.0).with(|current| mem::swap(current, &mut self.outer));
    }
}

/// The choices that change what a function computes. A compiled program depends on them, and a closure that runs again in a
/// backward pass takes them along.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) default_device: Option<Device>,
    /// The dtype of `autocast`.
    pub(crate) precision: Option<DType>,
    /// The choice of `allow_tf32`.
    pub(crate) tf32: bool,
    /// The dtype of `with_default_dtype`.
    pub(crate) float: DType,
}

impl Settings {
    pub(crate) const NONE: Settings =
        Settings { default_device: None, precision: None, tf32: false, float: DType::F32 };

    /// Makes these the thread's settings until the result is dropped.
    pub(crate) fn enter(self) -> impl Drop {
        let observer = (self.precision.is_some() || self.tf32 || self.float != DType::F32).then(observe);
        let mut guards = Some((observer, SETTINGS.set(self), CASTS.set(Some(Casts::default()))));
        Defer(move || drop(guards.take()))
    }
}

impl PartialEq for Settings {
    fn eq(&self, other: &Settings) -> bool {
        // Handles to one device are equal whatever their dtypes, but those decide what a constructor makes.
        let with_dtype = |device: Option<Device>| device.map(|device| (device, device.dtype()));
        (self.precision, self.tf32, self.float) == (other.precision, other.tf32, other.float)
            && with_dtype(self.default_device) == with_dtype(other.default_device)
    }
}

/// The default device that this thread has chosen.
#[inline]
pub fn chosen_device() -> Option<Device> {
    SETTINGS.with(|settings| settings.default_device)
}

/// Runs `f` with this as the [`chosen_device`].
pub fn with_chosen_device<R>(default_device: Option<Device>, f: impl FnOnce() -> R) -> R {
    let _restore = SETTINGS.set(Settings { default_device, ..SETTINGS.get() });
    f()
}

/// See [`CASTS`].
#[derive(Default)]
pub(crate) struct Casts {
    /// Each tensor and its cast, by the tensor's address.
    pub(crate) known: HashMap<usize, (Tensor, Tensor)>,
    pub(crate) looks_paid_for: usize,
}
