//! The standard library's types as trees.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::marker::PhantomData;

use half::{bf16, f16};

use super::visit::Plain;
use super::{Tree, Visitor, VisitorMut, sealed};
use crate::{DType, Device};

macro_rules! static_trees {
    ($same:expr; $($type:ty),*) => {
        static_trees!($same, |_, _| {}; $($type),*);
    };
    ($same:expr, |$this:pat_param, $visitor:pat_param| $visit:expr; $($type:ty),*) => {$(
        impl Tree for $type {
            #[inline]
            fn visit(&self, $visitor: &mut Visitor<'_>) {
                let $this = self;
                $visit
            }

            #[inline]
            fn visit_mut(&mut self, $visitor: &mut VisitorMut<'_>) {
                let $this = self;
                $visit
            }

            fn mirror(&self) -> Self {
                Clone::clone(self)
            }

            fn same_structure(&self, other: &Self) -> bool {
                let same: fn(&Self, &Self) -> bool = $same;
                same(self, other)
            }
        }
    )*};
}
// These are not saved. A load keeps each tensor's dtype and device, so the fields that describe those must stay too.
static_trees!(PartialEq::eq; (), &'static str, DType);
static_trees!(|a, b| a == b && a.dtype() == b.dtype(); Device);

macro_rules! plain_values {
    (exact: $($exact:ty),*; floats: $($float:ty),*) => {
        static_trees!(PartialEq::eq, |value, visitor| visitor.value(value); $($exact),*);
        static_trees!(|a, b| a.to_bits() == b.to_bits(), |value, visitor| visitor.value(value); $($float),*);

        $(impl Plain for $exact {
            fn to_text(&self) -> String {
                self.to_string()
            }

            fn set_from_text(&mut self, text: &str) -> Result<(), &'static str> {
                *self = text.parse().map_err(|_| stringify!($exact))?;
                Ok(())
            }
        })*

        $(impl Plain for $float {
            /// Rust prints enough digits to restore any float but a NaN, so that is written with its bits.
            fn to_text(&self) -> String {
                if self.is_nan() { format!("NaN:{}", self.to_bits()) } else { format!("{self:?}") }
            }

            fn set_from_text(&mut self, text: &str) -> Result<(), &'static str> {
                let value = match text.strip_prefix("NaN:") {
                    // The bits may be those of another float type.
                    Some(bits) => bits.parse().ok().map(Self::from_bits).filter(|x| x.is_nan()).or(Some(Self::NAN)),
                    None => text.parse::<Self>().ok().filter(|x| !x.is_infinite() || text.ends_with("inf")),
                };
                *self = value.ok_or(stringify!($float))?;
                Ok(())
            }
        })*
    };
}
plain_values! {
    exact: bool, char, String, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize;
    floats: f16, bf16, f32, f64
}

/// A value for a load to fill, if `T` is one of Rust's own plain types. No other tree can be made from a file alone.
#[cold]
fn blank<T>() -> Option<T> {
    let mut blank = None;
    macro_rules! try_types {
        ($($type:ty),*) => {$(
            if let Ok(blank) = castaway::cast!(&mut blank, &mut Option<$type>) {
                *blank = Some(<$type>::default());
            }
        )*};
    }
    try_types!(bool, char, String, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64);
    blank
}

/// Saves the length of a container of plain values, and says whether it did.
#[inline]
fn save_len<T>(len: usize, visitor: &mut Visitor<'_>) -> bool {
    let saves = visitor.is_saving() && blank::<T>().is_some();
    if saves {
        visitor.field("#len", &len);
    }
    saves
}

/// While a file is being loaded, gives a blank for each plain value that the container here had when it was saved.
#[inline]
fn saved_blanks<T>(visitor: &mut VisitorMut<'_>) -> Option<Vec<T>> {
    let len = visitor.saved_len()?;
    blank::<T>()?;
    (0..len).map(|_| blank()).collect()
}

impl<T> Tree for PhantomData<T> {
    fn visit(&self, _: &mut Visitor<'_>) {}

    fn visit_mut(&mut self, _: &mut VisitorMut<'_>) {}

    fn mirror(&self) -> Self {
        PhantomData
    }

    fn same_structure(&self, _: &Self) -> bool {
        true
    }
}

impl<T: Tree> Tree for Option<T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        save_len::<T>(self.iter().len(), visitor);
        self.iter().for_each(|tree| tree.visit(visitor));
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        if let Some(mut blanks) = saved_blanks(visitor) {
            *self = blanks.pop().map(|blank| self.take().unwrap_or(blank));
        }
        self.iter_mut().for_each(|tree| tree.visit_mut(visitor));
    }

    fn mirror(&self) -> Self {
        self.as_ref().map(T::mirror)
    }

    fn same_structure(&self, other: &Self) -> bool {
        all_same(self.as_slice(), other.as_slice())
    }
}

fn all_same<T: Tree>(a: &[T], b: &[T]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.same_structure(b))
}

impl<T: Tree> Tree for Box<T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        T::visit(self, visitor);
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        T::visit_mut(self, visitor);
    }

    fn mirror(&self) -> Self {
        Box::new(T::mirror(self))
    }

    fn same_structure(&self, other: &Self) -> bool {
        T::same_structure(self, other)
    }
}

fn visit_items(items: &[impl Tree], visitor: &mut Visitor<'_>) {
    items.iter().enumerate().for_each(|(position, tree)| visitor.field(position, tree));
}

fn visit_items_mut(items: &mut [impl Tree], visitor: &mut VisitorMut<'_>) {
    items.iter_mut().enumerate().for_each(|(position, tree)| visitor.field(position, tree));
}

impl<T: Tree> Tree for Vec<T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        save_len::<T>(self.len(), visitor);
        visit_items(self, visitor);
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        if let Some(blanks) = saved_blanks(visitor) {
            self.truncate(blanks.len());
            self.extend(blanks.into_iter().skip(self.len()));
        }
        visit_items_mut(self, visitor);
    }

    fn mirror(&self) -> Self {
        self.iter().map(T::mirror).collect()
    }

    fn same_structure(&self, other: &Self) -> bool {
        all_same(self, other)
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visit_items(self, visitor);
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        visit_items_mut(self, visitor);
    }

    fn mirror(&self) -> Self {
        self.each_ref().map(T::mirror)
    }

    fn same_structure(&self, other: &Self) -> bool {
        all_same(self, other)
    }
}

/// Maps are visited in the order of their keys, so that two maps with the same keys line up.
fn sorted<'a, V>(entries: impl Iterator<Item = (&'a String, V)>) -> BTreeMap<&'a String, V> {
    entries.collect()
}

macro_rules! maps {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<$($generics)*> Tree for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                let entries = sorted(self.iter());
                if save_len::<T>(self.len(), visitor) {
                    for (position, &key) in entries.keys().enumerate() {
                        visitor.field(format_args!("#key.{position}"), key);
                    }
                }
                entries.into_iter().for_each(|(key, tree)| visitor.field(key, tree));
            }

            fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
                if let Some(blanks) = saved_blanks(visitor) {
                    let mut old = std::mem::take(self);
                    for (position, blank) in blanks.into_iter().enumerate() {
                        let mut key = String::new();
                        visitor.field(format_args!("#key.{position}"), &mut key);
                        let value = old.remove(&key).unwrap_or(blank);
                        self.insert(key, value);
                    }
                }
                sorted(self.iter_mut()).into_iter().for_each(|(key, tree)| visitor.field(key, tree));
            }

            fn mirror(&self) -> Self {
                self.iter().map(|(key, tree)| (key.clone(), tree.mirror())).collect()
            }

            fn same_structure(&self, other: &Self) -> bool {
                let matches = |(key, tree): (&String, &T)| other.get(key).is_some_and(|other| tree.same_structure(other));
                self.len() == other.len() && self.iter().all(matches)
            }
        }
    )*};
}
maps! {
    [T: Tree] BTreeMap<String, T>;
    [T: Tree, S: BuildHasher + Default] HashMap<String, T, S>;
}

macro_rules! tuples {
    ($(($($name:ident $position:tt),*))*) => {$(
        impl<$($name: Tree),*> Tree for ($($name,)*) {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                $(visitor.field(stringify!($position), &self.$position);)*
            }

            fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
                $(visitor.field(stringify!($position), &mut self.$position);)*
            }

            fn mirror(&self) -> Self {
                ($(self.$position.mirror(),)*)
            }

            fn same_structure(&self, other: &Self) -> bool {
                $(self.$position.same_structure(&other.$position))&&*
            }
        }

        impl<$($name: Tree),*> sealed::Point<($($name,)*)> for ($(&$name,)*) {
            fn to_tree(&self) -> ($($name,)*) {
                ($($name::mirror(self.$position),)*)
            }
        }
    )*};
}
crate::args::for_tuples!(tuples);
