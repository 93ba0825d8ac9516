//! Einstein summation, as diagonals, sums and matrix products.

use crate::error::{ensure, fail};
use crate::layout::Dims;
use crate::{DType, Tensor};

/// The name of a dimension. Those of the ellipsis count back from its end, as broadcasting does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor with a label for each dimension.
struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

/// Sums products of the operands' elements as `equation` says, as `torch.einsum` does.
///
/// Operands are contracted from left to right, each pair by one matrix product.
///
/// ```
/// use furnace::{einsum, tensor};
///
/// let a = tensor([[1.0, 2.0], [3.0, 4.0]]);
/// assert_eq!(einsum("ij,kj->ik", [&a, &a]), a.matmul(&a.t()));
/// ```
#[track_caller]
pub fn einsum(equation: &str, operands: impl IntoIterator<Item = impl AsRef<Tensor>>) -> Tensor {
    contract(equation, operands.into_iter().map(|operand| operand.as_ref().clone()).collect())
}

#[track_caller]
fn contract(equation: &str, operands: Vec<Tensor>) -> Tensor {
    let equation: String = equation.split_whitespace().collect();
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(inputs, output)| (inputs, Some(output)));
    let (named, given) = (inputs.split(',').count(), operands.len());
    ensure!(named == given, Value, "einsum", "`{equation}` names {named} operands, but {given} were given");
    let dtype = operands.iter().fold(DType::Bool, |dtype, operand| dtype.promote(operand.dtype()));
    let mut terms = Vec::new();
    for (text, operand) in inputs.split(',').zip(&operands) {
        let letters = text.replace("...", "").chars().count();
        let labels = parse(text, operand.ndim().saturating_sub(letters));
        ensure!(
            labels.len() == operand.ndim(),
            Shape,
            "einsum",
            "`{text}` does not fit an operand of shape {:?}",
            operand.shape()
        );
        terms.push(Term { tensor: operand.cast(dtype.accumulator()), labels });
    }
    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    all.sort_unstable();
    let mut distinct = all.clone();
    distinct.dedup();
    let count = |labels: &[Label], label: &Label| labels.iter().filter(|other| *other == label).count();
    let output = match output {
        Some(text) => parse(text, distinct.iter().filter(|label| matches!(label, Label::Ellipsis(_))).count()),
        None => distinct
            .into_iter()
            .filter(|label| matches!(label, Label::Ellipsis(_)) || count(&all, label) == 1)
            .collect(),
    };
    let valid = output.iter().all(|label| all.contains(label) && count(&output, label) == 1);
    ensure!(valid, Value, "einsum", "each output letter of `{equation}` must be in an operand, and in the output once");

    let mut rest = terms.into_iter();
    let mut result = rest.next().expect("an equation names an operand").without_repeats();
    while let Some(next) = rest.next() {
        let needed: Vec<Label> =
            rest.as_slice().iter().flat_map(|term| term.labels.clone()).chain(output.clone()).collect();
        result = result.multiply(next.without_repeats(), &needed);
    }
    result.keeping(|label| output.contains(label)).arranged(&output).cast(dtype)
}

#[track_caller]
fn parse(text: &str, ellipsis_dims: usize) -> Vec<Label> {
    let (before, after) = text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
    if let Some(stray) = before.chars().chain(after.unwrap_or("").chars()).find(|letter| !letter.is_ascii_alphabetic())
    {
        fail!(Value, "einsum", "`{stray}` in `{text}` is not a letter; use a to z, A to Z, and one `...`");
    }
    let ellipsis = (0..after.map_or(0, |_| ellipsis_dims)).rev().map(|back| Label::Ellipsis(std::cmp::Reverse(back)));
    before.chars().map(Label::Letter).chain(ellipsis).chain(after.unwrap_or("").chars().map(Label::Letter)).collect()
}

impl Term {
    fn dim(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|other| other == label)
    }

    fn size(&self, label: &Label) -> Option<usize> {
        Some(self.tensor.shape()[self.dim(label)?])
    }

    /// Takes the diagonal for each label that appears twice.
    #[track_caller]
    fn without_repeats(mut self) -> Term {
        while let Some(second) = (0..self.labels.len()).find(|&dim| self.dim(&self.labels[dim]) != Some(dim)) {
            let label = self.labels.remove(second);
            let (first, shape) = (self.dim(&label).expect("the label repeats"), self.tensor.shape());
            ensure!(
                shape[first] == shape[second],
                Shape,
                "einsum",
                "dimensions {first} and {second} of {shape:?} have one letter"
            );
            self.tensor = self.tensor.diagonal(0, first, second);
            self.labels.remove(first);
            self.labels.push(label);
        }
        self
    }

    /// Sums over the dimensions whose labels are not kept.
    #[track_caller]
    fn keeping(mut self, keep: impl Fn(&Label) -> bool) -> Term {
        let summed: Dims = (0..self.labels.len()).filter(|&dim| !keep(&self.labels[dim])).collect();
        self.labels.retain(keep);
        Term { tensor: self.tensor.sum_dim(&summed[..]).cast(self.tensor.dtype()), labels: self.labels }
    }

    #[track_caller]
    fn arranged(&self, order: &[Label]) -> Tensor {
        self.tensor.permuted(order.iter().filter_map(|label| self.dim(label)).collect())
    }

    /// The product of two terms, summed over the labels that are not needed later.
    #[track_caller]
    fn multiply(self, other: Term, needed: &[Label]) -> Term {
        for label in &self.labels {
            if let (Some(ours), Some(theirs)) = (self.size(label), other.size(label)) {
                let (a, b) = (self.tensor.shape(), other.tensor.shape());
                ensure!(
                    ours == theirs || ours == 1 || theirs == 1,
                    Shape,
                    "einsum",
                    "one letter has sizes {ours} in {a:?} and {theirs} in {b:?}"
                );
            }
        }
        // A dimension of size 1 that the other term has larger is a broadcast, and so is as good as absent.
        let narrowed = |term: &Term, other: &Term| {
            let keep = |label: &Label| match (term.size(label), other.size(label)) {
                (ours, theirs) if ours == theirs => true,
                (Some(1), Some(_)) => false,
                _ => needed.contains(label),
            };
            Term { tensor: term.tensor.clone(), labels: term.labels.clone() }.keeping(keep)
        };
        let (a, b) = (narrowed(&self, &other), narrowed(&other, &self));
        let (shared, rows): (Vec<Label>, Vec<Label>) = a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<Label> = b.labels.iter().filter(|label| !shared.contains(label)).copied().collect();
        let sizes =
            |labels: &[Label]| -> Dims { labels.iter().filter_map(|label| a.size(label).or(b.size(label))).collect() };
        let matrices = |term: &Term, groups: [&[Label]; 3]| {
            term.arranged(&groups.concat()).reshaped(&groups.map(|group| sizes(group).iter().product()))
        };
        let (left, right) = (matrices(&a, [&batch, &rows, &inner]), matrices(&b, [&batch, &inner, &columns]));
        let product = if inner.is_empty() { left * right } else { left.matmul(&right) };
        let labels = [batch, rows, columns].concat();
        Term { tensor: product.reshaped(&sizes(&labels)), labels }
    }
}
