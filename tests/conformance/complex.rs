//! What only the family complex has, and the eigenvectors of general matrices.

use furnace::prelude::*;
use furnace::{complex, polar};

use crate::arguments::Arguments;
use crate::tensors::{by_name, first_row};

pub fn run(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    match op {
        "linalg.eigvals" => {
            let values = linalg::eigvals(a.tensor("input"));
            Some(vec![values.take_along_dim(&order(&values), -1)])
        }
        "linalg.eig" => {
            let (values, vectors) = linalg::eig(a.tensor("input"));
            let order = order(&values);
            let vectors = vectors.take_along_dim(&order.unsqueeze(-2), -1);
            Some(vec![values.take_along_dim(&order, -1), &vectors / first_row(&vectors).sgn()])
        }
        _ => single(op, a).map(|output| vec![output]),
    }
}

fn order(values: &Tensor) -> Tensor {
    (values.real() + values.imag() / 8).argsort(-1, false)
}

fn single(op: &str, a: &Arguments) -> Option<Tensor> {
    by_name!(op, a, (): view_as_complex view_as_real real imag conj angle sgn);
    by_name!(op, a, (a.tensor("other")): vdot);
    match op {
        "complex" => Some(complex(a.tensor("real"), a.tensor("imag"))),
        "polar" => Some(polar(a.tensor("abs"), a.tensor("angle"))),
        _ => None,
    }
}
