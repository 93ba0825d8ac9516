//! What a tensor is while a routine is being written: variables, or a part of an array.

use std::rc::Rc;

use smallvec::SmallVec;

use super::{ArraySource, Writer};
use crate::backend::routine::{Count, Element, Move, Statement, Variable, is_routine_dtype};
use crate::backend::{Layout, Storage};
use crate::dispatch::{Spec, Type};
use crate::{DType, Scalar, Tensor};

/// A tensor up to this size can be written out. A larger one can only be viewed, indexed, and updated where it is.
pub(super) const SMALL: usize = 64;

/// A tensor or a number of a program.
#[derive(Clone)]
pub(super) struct Item {
    pub(super) dtype: DType,
    pub(super) buffer: Buffer,
    /// The position in the buffer from which the layout counts.
    pub(super) start: usize,
    pub(super) layout: Layout,
}

#[derive(Clone)]
pub(super) enum Buffer {
    Variables(Rc<[Variable]>),
    /// The `version` of a written array says which of its contents are meant. They are gone once it has another.
    Array {
        array: usize,
        moves: SmallVec<[Move; 1]>,
        version: Option<usize>,
    },
}

pub(super) struct ArrayInfo {
    pub(super) dtype: DType,
    pub(super) source: ArraySource,
    /// `None` if the routine only reads it.
    pub(super) version: Option<usize>,
}

impl Item {
    /// A tensor with these elements, in row-major order.
    pub(super) fn new(dtype: DType, layout: &Layout, elements: &[Variable]) -> Item {
        let mut buffer = elements.to_vec();
        for (position, &element) in layout.positions().zip(elements) {
            buffer[position] = element;
        }
        Item { dtype, buffer: Buffer::Variables(buffer.into()), start: 0, layout: layout.clone() }
    }

    /// A contiguous value of this type.
    pub(super) fn of_type(kind: &Type, elements: &[Variable]) -> Item {
        Item::new(dtype_of(kind), &Layout::contiguous(shape_of(kind)), elements)
    }

    pub(super) fn is_small(&self) -> bool {
        self.layout.numel() <= SMALL
    }

    /// The same with a layout that counts from its first element, as the input of a program has it.
    pub(super) fn rebased(&self) -> Item {
        Item { start: self.start + self.layout.offset(), layout: self.layout.at_start(), ..self.clone() }
    }

    /// Its type, with its strides, where a program takes one like `declared`.
    pub(super) fn type_like(&self, declared: &Type) -> Type {
        declared.spec().map_or_else(|| declared.clone(), |spec| Type::Tensor(spec.with_layout(self.layout.at_start())))
    }

    /// The view at a position along a dimension, which stays with the size 1. It must be in an array.
    pub(super) fn moved(&self, dim: usize, position: Variable) -> Item {
        let mut moved = self.clone();
        let Buffer::Array { moves, .. } = &mut moved.buffer else { unreachable!("variables have no positions") };
        moves.push(Move { position, stride: self.layout.strides()[dim] });
        moved
    }

    /// The row at a position.
    pub(super) fn row(&self, position: Variable) -> Item {
        let layout = Layout::new(&self.layout.shape()[1..], &self.layout.strides()[1..], self.layout.offset());
        Item { layout, ..self.moved(0, position) }.rebased()
    }
}

/// A number has no dimensions, and a vacant leaf no elements.
pub(super) fn shape_of(kind: &Type) -> &[usize] {
    match kind {
        Type::Tensor(spec) => spec.shape(),
        Type::Number(_) => &[],
        Type::Vacant => &[0],
    }
}

pub(super) fn numel_of(kind: &Type) -> usize {
    shape_of(kind).iter().product()
}

pub(super) fn dtype_of(kind: &Type) -> DType {
    match kind {
        Type::Tensor(spec) => spec.dtype,
        Type::Number(number) => number.dtype,
        Type::Vacant => DType::Bool,
    }
}

impl Writer {
    pub(super) fn can_hold(&self, kind: &Type) -> bool {
        is_routine_dtype(dtype_of(kind)) && kind.spec().is_none_or(|spec| spec.device == self.device)
    }

    pub(super) fn new_version(&mut self) -> Option<usize> {
        self.versions += 1;
        Some(self.versions)
    }

    /// The whole of a new array.
    pub(super) fn new_array(&mut self, dtype: DType, layout: Layout, source: ArraySource) -> Item {
        let is_written = matches!(source, ArraySource::Output { .. } | ArraySource::Scratch { .. });
        let version = if is_written { self.new_version() } else { None };
        self.arrays.push(ArrayInfo { dtype, source, version });
        let buffer = Buffer::Array { array: self.arrays.len() - 1, moves: SmallVec::new(), version };
        Item { dtype, buffer, start: 0, layout }
    }

    pub(super) fn constant(&mut self, constant: &Tensor) -> Option<Item> {
        let kind = Type::of(constant);
        if !self.can_hold(&kind) {
            return None;
        }
        let Type::Tensor(Spec { dtype, .. }) = kind else {
            let number = constant.constant().map(|number| self.builder.constant(number, number.dtype()));
            return Some(Item::of_type(&kind, number.as_slice()));
        };
        let storage: Storage = constant.raw().storage.clone();
        Some(self.new_array(dtype, constant.layout().clone(), ArraySource::Constant(storage)))
    }

    /// The element at a position of the item's layout. `None` if it has been overwritten.
    pub(super) fn element(&mut self, item: &Item, position: usize) -> Option<Variable> {
        let offset = item.start + position;
        let (array, moves, version) = match &item.buffer {
            Buffer::Variables(variables) => return Some(variables[offset]),
            Buffer::Array { array, moves, version } => (*array, moves.clone(), *version),
        };
        if let ArraySource::Constant(storage) = &self.arrays[array].source
            && moves.is_empty()
        {
            let number = Scalar::read(item.dtype, &storage.as_slice()[offset * item.dtype.size()..]);
            return Some(self.builder.constant(number, item.dtype));
        }
        let is_current = version == self.arrays[array].version;
        is_current.then(|| self.builder.load(Element { array, offset, moves }, item.dtype, version))
    }

    /// All elements, in row-major order.
    pub(super) fn elements(&mut self, item: &Item) -> Option<Vec<Variable>> {
        self.spread(item, item.layout.shape(), item.dtype)
    }

    /// The elements, broadcast to a shape and cast to a dtype. `None` if they are too many.
    pub(super) fn spread(&mut self, item: &Item, shape: &[usize], dtype: DType) -> Option<Vec<Variable>> {
        let mut strides = vec![0; shape.len()];
        let own = item.layout.shape().iter().zip(item.layout.strides());
        for (stride, (&size, &step)) in strides.iter_mut().rev().zip(own.rev()) {
            *stride = if size == 1 { 0 } else { step };
        }
        let layout = Layout::new(shape, &strides, item.layout.offset());
        if layout.numel() > SMALL {
            return None;
        }
        let element = |position| self.element(item, position).map(|element| self.builder.cast(element, dtype));
        layout.positions().map(element).collect()
    }

    /// Writes the element at a position of the item's layout. The caller gives the array a new version.
    pub(super) fn store(&mut self, item: &Item, position: usize, value: Variable) {
        let Buffer::Array { array, moves, .. } = &item.buffer else { unreachable!("variables are assigned once") };
        let element = Element { array: *array, offset: item.start + position, moves: moves.clone() };
        self.builder.push(Statement::Store { element, value });
    }

    pub(super) fn store_all(&mut self, item: &Item, elements: &[Variable]) {
        for (position, &element) in item.layout.positions().zip(elements) {
            self.store(item, position, element);
        }
    }

    /// The item with what its array holds from here on. All other views of that array are then out of date.
    pub(super) fn renewed(&mut self, item: &Item) -> Item {
        let mut renewed = item.clone();
        if let Buffer::Array { array, version, .. } = &mut renewed.buffer {
            *version = self.new_version();
            self.arrays[*array].version = *version;
        }
        renewed
    }

    /// The same values in an array, which a position can index.
    pub(super) fn in_array(&mut self, item: &Item) -> Option<Item> {
        if let Buffer::Array { .. } = item.buffer {
            return Some(item.clone());
        }
        let elements = self.elements(item)?;
        let source = ArraySource::Scratch { rows: Count::Fixed(1), row: elements.len() };
        let copy = self.new_array(item.dtype, Layout::contiguous(item.layout.shape()), source);
        self.store_all(&copy, &elements);
        Some(copy)
    }

    /// The array that a large item is the whole of, if that may be updated in place here.
    pub(super) fn owned_array(&self, item: &Item) -> Option<usize> {
        let Buffer::Array { array, moves, version } = &item.buffer else { return None };
        let is_whole = moves.is_empty() && item.start == 0 && item.layout.is_packed();
        let is_owned = self.owned.contains(&(*array, item.layout.numel()));
        (is_whole && is_owned && *version == self.arrays[*array].version).then_some(*array)
    }
}
