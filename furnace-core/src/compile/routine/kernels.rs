//! What each kernel does, element by element. One that is not here is left to the host.

use super::Writer;
use super::tensors::{Item, SMALL};
use crate::DType;
use crate::backend::routine::{Count, Variable};
use crate::backend::{Elementwise as E, Gather, Layout, Map, Op, Place, Reduce, ReduceKind, Scatter};
use crate::dispatch::Spec;

/// The most multiplications of a matrix product that are written out.
const LARGEST_PRODUCT: usize = 512;

impl Writer {
    /// Whether [`kernel`](Self::kernel) knows the primitive.
    pub(super) fn has_kernel(op: &Op) -> bool {
        use Op::*;
        matches!(op, Map(_) | Convert(_) | Place(_) | Cat(_) | Reduce(_) | Gather(_) | Scatter(_) | Matmul(_))
    }

    pub(super) fn kernel(&mut self, op: &Op, inputs: &[Item], output: &Spec) -> Option<Item> {
        let elements = match op {
            Op::Place(place) if output.layout.numel() > SMALL => return self.place_in_array(place, inputs),
            Op::Scatter(scatter) if output.layout.numel() > SMALL => return self.scatter_in_array(scatter, inputs),
            _ if output.layout.numel() > SMALL => return None,
            Op::Map(map) => self.map(map, inputs, output)?,
            Op::Convert(_) => self.spread(&inputs[0], output.shape(), output.dtype)?,
            Op::Place(place) => self.place(place, inputs, output)?,
            Op::Cat(cat) => self.cat(cat.dim, inputs)?,
            Op::Reduce(reduce) => self.reduce(reduce, &inputs[0], output.dtype)?,
            Op::Gather(gather) => self.gather(gather, &inputs[0], &inputs[1])?,
            Op::Scatter(scatter) => self.scatter(scatter, inputs, output)?,
            Op::Matmul(_) => self.matmul(&inputs[0], &inputs[1])?,
            _ => unreachable!("it has no kernel here"),
        };
        Some(Item::new(output.dtype, &output.layout, &elements))
    }

    fn map(&mut self, map: &Map, inputs: &[Item], output: &Spec) -> Option<Vec<Variable>> {
        let mut operands = Vec::new();
        for (position, input) in inputs.iter().enumerate() {
            let dtype = if map.function == E::Where && position == 0 { DType::Bool } else { map.dtype };
            operands.push(self.spread(input, output.shape(), dtype)?);
        }
        let lane = |lane: usize| [0, 1, 2].map(|position: usize| operands[position.min(operands.len() - 1)][lane]);
        Some(self.builder.map(map.function, &(0..output.layout.numel()).map(lane).collect::<Vec<_>>()))
    }

    /// What a write leaves in an element that held `old`.
    fn written(&mut self, adds: bool, old: Variable, new: Variable) -> Variable {
        match self.builder.dtype(old) {
            _ if !adds => new,
            DType::Bool => self.builder.apply(E::Or, [old, new]),
            _ => self.builder.apply(E::Add, [old, new]),
        }
    }

    fn place(&mut self, Place { region, add }: &Place, inputs: &[Item], output: &Spec) -> Option<Vec<Variable>> {
        let mut elements = self.spread(&inputs[0], output.shape(), output.dtype)?;
        for (position, new) in region.positions().zip(self.spread(&inputs[1], region.shape(), output.dtype)?) {
            elements[position] = self.written(*add, elements[position], new);
        }
        Some(elements)
    }

    fn place_in_array(&mut self, Place { region, add }: &Place, inputs: &[Item]) -> Option<Item> {
        self.owned_array(&inputs[0])?;
        let mut whole = inputs[0].clone();
        for (position, new) in region.positions().zip(self.spread(&inputs[1], region.shape(), whole.dtype)?) {
            self.update(&whole, position, *add, new)?;
            whole = self.renewed(&whole);
        }
        Some(whole)
    }

    fn update(&mut self, item: &Item, position: usize, adds: bool, new: Variable) -> Option<()> {
        let old = self.element(item, position)?;
        let value = self.written(adds, old, new);
        self.store(item, position, value);
        Some(())
    }

    fn cat(&mut self, dim: usize, pieces: &[Item]) -> Option<Vec<Variable>> {
        let outer: usize = pieces[0].layout.shape()[..dim].iter().product();
        let pieces = pieces.iter().map(|piece| self.elements(piece)).collect::<Option<Vec<_>>>()?;
        let part = |row: usize| {
            pieces.iter().flat_map(move |piece| &piece[row * piece.len() / outer..][..piece.len() / outer])
        };
        Some((0..outer).flat_map(part).copied().collect())
    }

    fn reduce(&mut self, reduce: &Reduce, input: &Item, dtype: DType) -> Option<Vec<Variable>> {
        // With the reduced dimensions last, each result's terms follow each other.
        let (shape, strides) = (input.layout.shape(), input.layout.strides());
        let (reduced, kept): (Vec<usize>, Vec<usize>) = (0..shape.len()).partition(|dim| reduce.dims >> dim & 1 == 1);
        let [results, terms] = [&kept, &reduced].map(|dims| dims.iter().map(|&dim| shape[dim]).product::<usize>());
        let (shape, strides): (Vec<_>, Vec<_>) =
            kept.iter().chain(&reduced).map(|&dim| (shape[dim], strides[dim])).unzip();
        let elements =
            self.elements(&Item { layout: Layout::new(&shape, &strides, input.layout.offset()), ..input.clone() })?;
        let result = |result: usize| {
            let terms = &elements[result * terms..][..terms];
            match reduce.reduction {
                ReduceKind::Sum if terms.is_empty() => self.builder.constant(0, dtype),
                ReduceKind::Prod if terms.is_empty() => self.builder.constant(1, dtype),
                ReduceKind::Sum => self.combine(E::Add, terms),
                ReduceKind::Prod => self.combine(E::Mul, terms),
                ReduceKind::Max => self.combine(E::Maximum, terms),
                ReduceKind::Min => self.combine(E::Minimum, terms),
                ReduceKind::ArgMax => self.find_extreme(E::Maximum, terms),
                ReduceKind::ArgMin => self.find_extreme(E::Minimum, terms),
            }
        };
        Some((0..results).map(result).collect())
    }

    /// Combines halves, which makes the chain of operations short.
    pub(super) fn combine(&mut self, function: E, terms: &[Variable]) -> Variable {
        if let [only] = terms {
            return *only;
        }
        let halves = terms.split_at(terms.len() / 2);
        let operands = [self.combine(function, halves.0), self.combine(function, halves.1)];
        self.builder.apply(function, operands)
    }

    /// The position of the first NaN, or else of the first extreme.
    fn find_extreme(&mut self, function: E, terms: &[Variable]) -> Variable {
        let extreme = self.combine(function, terms);
        let mut found = self.builder.constant(0, DType::I64);
        for (position, &term) in terms.iter().enumerate().rev() {
            let reasons = [self.builder.apply(E::Eq, [term, extreme]), self.builder.apply(E::Ne, [term, term])];
            let (is_it, position) =
                (self.builder.apply(E::Or, reasons), self.builder.constant(position as i64, DType::I64));
            found = self.builder.apply(E::Where, [is_it, position, found]);
        }
        found
    }

    /// For each element of an index, its value as a checked position, and where the indexed tensor has position 0 for it.
    fn indexed(&mut self, indexed: &Layout, dim: usize, index: &Item) -> Option<Vec<(Variable, usize)>> {
        let mut strides = indexed.strides().to_vec();
        strides[dim] = 0;
        let starts = Layout::new(index.layout.shape(), &strides, indexed.offset());
        let count = Count::Fixed(Some(indexed.shape()[dim]).filter(|&size| size > 0)?);
        let positions = self.elements(index)?.into_iter().map(|index| self.builder.position(index, count));
        Some(positions.zip(starts.positions()).collect())
    }

    fn gather(&mut self, Gather { dim, .. }: &Gather, source: &Item, index: &Item) -> Option<Vec<Variable>> {
        let source = self.in_array(source)?;
        let picks = self.indexed(&source.layout, *dim, index)?;
        picks.into_iter().map(|(position, start)| self.element(&source.moved(*dim, position), start)).collect()
    }

    fn scatter(&mut self, Scatter { dim, add, .. }: &Scatter, inputs: &[Item], output: &Spec) -> Option<Vec<Variable>> {
        let layout = Layout::contiguous(output.shape());
        let mut elements = self.spread(&inputs[0], output.shape(), output.dtype)?;
        for ((position, start), new) in
            self.indexed(&layout, *dim, &inputs[1])?.into_iter().zip(self.elements(&inputs[2])?)
        {
            for candidate in 0..layout.shape()[*dim] {
                let element = &mut elements[start + candidate * layout.strides()[*dim]];
                let candidate = self.builder.constant(candidate as i64, DType::I64);
                let (is_it, value) =
                    (self.builder.apply(E::Eq, [position, candidate]), self.written(*add, *element, new));
                *element = self.builder.apply(E::Where, [is_it, value, *element]);
            }
        }
        Some(elements)
    }

    fn scatter_in_array(&mut self, Scatter { dim, add, .. }: &Scatter, inputs: &[Item]) -> Option<Item> {
        self.owned_array(&inputs[0])?;
        let mut whole = inputs[0].clone();
        for ((position, start), new) in
            self.indexed(&whole.layout, *dim, &inputs[1])?.into_iter().zip(self.elements(&inputs[2])?)
        {
            self.update(&whole.moved(*dim, position), start, *add, new)?;
            whole = self.renewed(&whole);
        }
        Some(whole)
    }

    fn matmul(&mut self, a: &Item, b: &Item) -> Option<Vec<Variable>> {
        let (&[ref batch @ .., m, k], &[.., n]) = (a.layout.shape(), b.layout.shape()) else { return None };
        let batch: usize = batch.iter().product();
        if batch * m * k * n > LARGEST_PRODUCT {
            return None;
        }
        let (left, right) = (self.elements(a)?, self.elements(b)?);
        let mut products = Vec::new();
        for row in 0..batch * m {
            let mut sums = vec![self.builder.constant(0, a.dtype); n];
            for term in 0..k {
                for (column, sum) in sums.iter_mut().enumerate() {
                    let factors = [left[row * k + term], right[(row / m * k + term) * n + column]];
                    *sum = match term {
                        0 => self.builder.apply(E::Mul, factors),
                        _ => self.builder.mul_add(factors[0], factors[1], *sum),
                    };
                }
            }
            products.extend(sums);
        }
        Some(products)
    }
}
