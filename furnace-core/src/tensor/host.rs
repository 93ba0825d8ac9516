//! Moving elements between tensors and ordinary Rust values.

use crate::backend::{Layout, Storage};
use crate::dispatch::{Content, Node, Spec, untraced, with_tracer};
use crate::error::{OrRaise, ensure};
use crate::layout::Dims;
use crate::{Complex, DType, Device, Element, Tensor};

/// An element, or arrays, slices or `Vec`s of them nested to any depth. `u16`, `u32` and `usize` become `i64`.
pub trait IntoTensor: sealed::Nested {}

impl<T: sealed::Nested + ?Sized> IntoTensor for T {}

mod sealed {
    pub trait Nested {
        type Element: crate::Element;
        const RANK: usize;

        /// Appends the sizes, as the first item at each depth has them.
        fn measure(&self, shape: &mut crate::layout::Dims);

        /// Copies the elements out. Fails with the expected and the found length if the nesting is ragged.
        fn write(&self, shape: &[usize], out: &mut [u8]) -> Result<(), (usize, usize)>;

        /// The bytes of a run of these, if they are elements.
        fn bytes(_run: &[Self]) -> Option<&[u8]>
        where
            Self: Sized,
        {
            None
        }
    }
}
use sealed::Nested;

macro_rules! nested_elements {
    ($($element:ty),*) => {$(
        impl Nested for $element {
            type Element = Self;
            const RANK: usize = 0;

            fn measure(&self, _: &mut Dims) {}

            fn write(&self, _: &[usize], out: &mut [u8]) -> Result<(), (usize, usize)> {
                out.copy_from_slice(bytemuck::bytes_of(self));
                Ok(())
            }

            fn bytes(run: &[Self]) -> Option<&[u8]> {
                Some(bytemuck::cast_slice(run))
            }
        }
    )*};
}
nested_elements!(bool, u8, i8, i16, i32, i64, half::f16, half::bf16, f32, f64, Complex<f32>, Complex<f64>);

macro_rules! nested_indices {
    ($($index:ty),*) => {$(
        impl Nested for $index {
            type Element = i64;
            const RANK: usize = 0;

            fn measure(&self, _: &mut Dims) {}

            fn write(&self, shape: &[usize], out: &mut [u8]) -> Result<(), (usize, usize)> {
                (*self as i64).write(shape, out)
            }
        }
    )*};
}
nested_indices!(u16, u32, usize);

impl<T: Nested> Nested for [T] {
    type Element = T::Element;
    const RANK: usize = T::RANK + 1;

    fn measure(&self, shape: &mut Dims) {
        shape.push(self.len());
        match self.first() {
            Some(first) => first.measure(shape),
            None => shape.extend(std::iter::repeat_n(0, T::RANK)),
        }
    }

    fn write(&self, shape: &[usize], out: &mut [u8]) -> Result<(), (usize, usize)> {
        if self.len() != shape[0] {
            return Err((shape[0], self.len()));
        }
        if let Some(bytes) = T::bytes(self) {
            out.copy_from_slice(bytes);
            return Ok(());
        }
        let step = out.len() / self.len().max(1);
        self.iter().enumerate().try_for_each(|(i, item)| item.write(&shape[1..], &mut out[i * step..][..step]))
    }
}

macro_rules! nested_through {
    ($([$($generics:tt)*] $outer:ty => $inner:ty;)*) => {$(
        impl<$($generics)*> Nested for $outer {
            type Element = T::Element;
            const RANK: usize = <$inner>::RANK;

            fn measure(&self, shape: &mut Dims) {
                <$inner>::measure(self, shape);
            }

            fn write(&self, shape: &[usize], out: &mut [u8]) -> Result<(), (usize, usize)> {
                <$inner>::write(self, shape, out)
            }
        }
    )*};
}
nested_through! {
    [T: Nested, const N: usize] [T; N] => [T];
    [T: Nested] Vec<T> => [T];
    [T: Nested + ?Sized] &T => T;
}

impl Device {
    /// Makes a tensor from an element, or from nested arrays, slices or `Vec`s. The dtype is that of the elements, unless
    /// this handle has one of its own.
    #[track_caller]
    pub fn tensor<T: IntoTensor>(&self, data: T) -> Tensor {
        let mut shape = Dims::new();
        data.measure(&mut shape);
        let mut written = Ok(());
        let tensor =
            self.fill_host(T::Element::DTYPE, Layout::contiguous(&shape), |out| written = data.write(&shape, out));
        if let Err((expected, found)) = written {
            crate::error::fail!(
                Shape,
                "tensor",
                "rows of lengths {expected} and {found} are ragged; give all rows one length"
            );
        }
        tensor
    }

    /// Makes a tensor from elements in row-major order. One size may be -1, for whatever is left.
    #[track_caller]
    pub fn from_slice<T: Element>(&self, elements: &[T], shape: impl crate::args::Ints) -> Tensor {
        let shape = crate::args::infer_shape("from_slice", &[elements.len()], &shape.to_list());
        let layout = Layout::contiguous(&shape);
        self.adopt(T::DTYPE, layout, self.backend().upload_slice(bytemuck::cast_slice(elements)).or_raise())
    }

    /// Makes a tensor by calling `f` with the index of each element, in row-major order.
    #[track_caller]
    pub fn from_fn<T: Element>(&self, shape: impl crate::args::Ints, mut f: impl FnMut(&[usize]) -> T) -> Tensor {
        let shape = crate::args::sizes("from_fn", shape);
        let mut index = Dims::from_elem(0, shape.len());
        self.fill_host(T::DTYPE, Layout::contiguous(&shape), |out| {
            for element in out.chunks_exact_mut(size_of::<T>()) {
                element.copy_from_slice(bytemuck::bytes_of(&f(&index)));
                for (position, &size) in index.iter_mut().zip(&shape).rev() {
                    *position += 1;
                    if *position < size {
                        break;
                    }
                    *position = 0;
                }
            }
        })
    }

    /// Makes a tensor whose bytes `fill` writes on the host, and casts it if this handle has a dtype.
    #[track_caller]
    pub(crate) fn fill_host(&self, dtype: DType, layout: Layout, fill: impl FnOnce(&mut [u8])) -> Tensor {
        let mut host = Storage::host(layout.numel() * dtype.size()).or_raise();
        fill(host.as_mut_slice().expect("a new buffer has one owner"));
        self.adopt(dtype, layout, self.backend().upload(host).or_raise())
    }

    #[inline]
    #[track_caller]
    fn adopt(&self, dtype: DType, layout: Layout, storage: Storage) -> Tensor {
        let spec = Spec { dtype, device: self.without_dtype(), layout };
        let tensor = if dtype.is_complex() {
            Tensor::from_interleaved(&spec, storage)
        } else {
            Tensor::from_parts(spec, Content::Data(storage))
        };
        match self.dtype() {
            Some(wanted) if wanted != dtype => tensor.narrowed("tensor", wanted),
            _ => tensor,
        }
    }
}

impl Tensor {
    /// The elements in row-major order, cast to `T`. For `u32` and `usize`, an element that does not fit is an error.
    #[track_caller]
    pub fn to_vec<T: crate::Readable>(&self) -> Vec<T> {
        let (mut elements, count) = (Vec::new(), self.numel());
        let reserved = elements.try_reserve_exact(count).is_ok();
        ensure!(
            reserved,
            OutOfMemory,
            "to_vec",
            "out of memory: cannot get {} bytes",
            count.saturating_mul(size_of::<T>())
        );
        T::read_all(self, &mut elements);
        elements
    }

    /// Copies the elements, in row-major order and cast to `T`, into a slice of the same length.
    #[track_caller]
    pub fn copy_to_slice<T: Element>(&self, out: &mut [T]) {
        let (shape, len) = (self.shape(), out.len());
        ensure!(len == self.numel(), Shape, "copy_to_slice", "shape {shape:?} does not fit a slice of length {len}");
        self.read("copy_to_slice", T::DTYPE, |bytes| {
            out.iter_mut().zip(bytemuck::cast_slice(bytes)).for_each(|(out, &stored)| *out = T::from_stored(stored));
        });
    }

    /// The only element, as an `f64`.
    #[track_caller]
    pub fn item(&self) -> f64 {
        self.item_as()
    }

    /// The only element, cast to `T`.
    #[track_caller]
    pub fn item_as<T: crate::Readable>(&self) -> T {
        T::read_one(self)
    }

    #[track_caller]
    pub(super) fn only_element<T: Element>(&self) -> T {
        if let Some(number) = self.as_number() {
            return number.to();
        }
        let shape = self.shape();
        ensure!(
            self.numel() == 1,
            Shape,
            "item",
            "needs one element, but got shape {shape:?}; use `.to_vec()` for many"
        );
        self.read("item", T::DTYPE, |bytes| T::from_stored(bytemuck::cast_slice(bytes)[0]))
    }

    /// Whether all elements, of all examples, can be seen to pass a test without waiting for a device or a later call.
    ///
    /// An operation uses this to skip a careful formula that the values do not need. If it is false, nothing is known.
    pub(crate) fn is_seen_to(&self, pass: impl Fn(f64) -> bool) -> bool {
        fn all<T: bytemuck::Pod + Into<f64>>(storage: &Storage, layout: &Layout, pass: impl Fn(f64) -> bool) -> bool {
            let elements = storage.as_slice::<T>();
            // Without an early exit, the loop is vectorised.
            let in_run = |start: usize, len: usize| {
                elements[start..][..len].iter().fold(true, |all, &element| all & pass(element.into()))
            };
            if layout.is_dense() {
                return in_run(layout.offset(), layout.numel());
            }
            let (starts, len) = layout.runs();
            starts.positions().all(|start| in_run(start, len))
        }
        match self.base().node() {
            Some(Node { spec, content: Content::Data(storage), .. }) if storage.is_host() => match spec.dtype {
                DType::F32 => all::<f32>(storage, &spec.layout, pass),
                DType::F64 => all::<f64>(storage, &spec.layout, pass),
                _ => false,
            },
            _ => false,
        }
    }

    /// [`is_seen_to`](Self::is_seen_to) be finite.
    pub(crate) fn is_seen_finite(&self) -> bool {
        self.is_seen_to(f64::is_finite)
    }

    /// Lends the elements, row-major and in `dtype`, as host bytes aligned for it.
    #[track_caller]
    pub(crate) fn read<R>(&self, operation: &str, dtype: DType, with: impl FnOnce(&[u8]) -> R) -> R {
        let (host, start) = self.download(operation, dtype);
        with(&host.as_slice()[start * dtype.size()..][..self.numel() * dtype.size()])
    }

    /// Gives a host buffer in which the elements lie in row-major order, and the position of the first.
    #[track_caller]
    pub(crate) fn download(&self, operation: &str, dtype: DType) -> (Storage, usize) {
        if dtype.is_complex() {
            return (self.download_interleaved(operation, dtype), 0);
        }
        ensure!(
            !self.is_complex(),
            DType,
            operation,
            "{dtype} cannot hold complex numbers; ask for `Complex<f64>`, or take `.real()` or `.abs()` first"
        );
        self.expect_readable(
            operation,
            "so its values cannot be read there; return it, or choose with `where_` or `cond`",
        );
        let base = self.base();
        with_tracer(|tracer| tracer.note_read(base.stored_ref()));
        if base.quantized().is_some() {
            return untraced(|| base.to_dense().download(operation, dtype));
        }
        // A view of a device's buffer is copied first, so that only its own elements cross the bus.
        let ready = dtype == base.dtype() && base.is_contiguous() && base.raw().storage.is_host();
        let packed =
            if ready { base.clone() } else { untraced(|| base.copy_as(dtype, Layout::contiguous(base.shape()))) };
        (self.device().backend().download(packed.raw().storage).or_raise(), packed.layout().offset())
    }
}
