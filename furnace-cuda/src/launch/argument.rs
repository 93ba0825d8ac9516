//! Argument structs, defined once in Rust. Their C declarations are generated, so order and padding cannot differ.

/// A type that a kernel can take by value.
pub(crate) trait Argument: Copy + 'static {
    const ZERO: Self;

    /// Gives the name of the type in C, and adds the declarations that it needs to `source` unless they are there.
    fn declare(source: &mut String) -> String;
}

macro_rules! numbers {
    ($($number:ident)*) => {$(
        impl Argument for $number {
            const ZERO: Self = 0 as $number;

            fn declare(_: &mut String) -> String {
                stringify!($number).to_owned()
            }
        }
    )*};
}
numbers!(u32 u64 i64 f32 f64);

impl<T: Argument, const N: usize> Argument for [T; N] {
    const ZERO: Self = [T::ZERO; N];

    fn declare(source: &mut String) -> String {
        format!("Array<{}, {N}>", T::declare(source))
    }
}

/// Defines structs that have the same fields in Rust and in C.
macro_rules! arguments {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(<$count:ident>)? { $($(#[$meaning:meta])* $field:ident: $type:ty),+ $(,)? }
    )+) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        $visibility struct $name $(<const $count: usize>)? { $($(#[$meaning])* pub(crate) $field: $type),+ }

        impl $(<const $count: usize>)? $crate::launch::argument::Argument for $name $(<$count>)? {
            const ZERO: Self = Self { $($field: <$type as $crate::launch::argument::Argument>::ZERO),+ };

            fn declare(source: &mut String) -> String {
                // Older drivers and NVRTCs take no more.
                const { assert!(size_of::<Self>() <= 4096) };
                let name = stringify!($name).to_owned() $(+ &$count.to_string())?;
                let fields = [$(format!("{} {};", <$type as $crate::launch::argument::Argument>::declare(source), stringify!($field))),+];
                let (fields, size) = (fields.join(" "), size_of::<Self>());
                let declaration = format!("struct {name} {{ {fields} }};\nstatic_assert(sizeof({name}) == {size});\n");
                if !source.contains(&declaration) {
                    source.push_str(&declaration);
                }
                name
            }
        }
    )+};
}
pub(crate) use arguments;
