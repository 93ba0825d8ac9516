//! The standard library's types as trees.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::marker::PhantomData;

use super::{Tree, Visitor, VisitorMut, sealed};
use crate::{DType, Device};

macro_rules! static_trees {
    ($same:expr; $($type:ty),*) => {$(
        impl Tree for $type {
            fn visit(&self, _: &mut Visitor<'_>) {}

            fn visit_mut(&mut self, _: &mut VisitorMut<'_>) {}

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
static_trees!(PartialEq::eq; (), bool, char, String, &'static str, DType);
static_trees!(PartialEq::eq; u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
static_trees!(|a, b| a.to_bits() == b.to_bits(); half::f16, half::bf16, f32, f64);
static_trees!(|a, b| a == b && a.dtype() == b.dtype(); Device);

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
        self.iter().for_each(|tree| tree.visit(visitor));
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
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

macro_rules! sequences {
    ($([$($generics:tt)*] $type:ty, |$items:ident| $mirror:expr;)*) => {$(
        impl<$($generics)*> Tree for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                self.iter().enumerate().for_each(|(position, tree)| visitor.field(position, tree));
            }

            fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
                self.iter_mut().enumerate().for_each(|(position, tree)| visitor.field(position, tree));
            }

            fn mirror(&self) -> Self {
                let $items = self;
                $mirror
            }

            fn same_structure(&self, other: &Self) -> bool {
                all_same(self, other)
            }
        }
    )*};
}
sequences! {
    [T: Tree] Vec<T>, |items| items.iter().map(T::mirror).collect();
    [T: Tree, const N: usize] [T; N], |items| items.each_ref().map(T::mirror);
}

/// Maps are visited in the order of their keys, so that two maps with the same keys line up.
fn sorted<'a, V>(entries: impl Iterator<Item = (&'a String, V)>) -> BTreeMap<&'a String, V> {
    entries.collect()
}

macro_rules! maps {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<$($generics)*> Tree for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                sorted(self.iter()).into_iter().for_each(|(key, tree)| visitor.field(key, tree));
            }

            fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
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
