//! The factorisation into a permutation and two triangles.

use smallvec::smallvec;

use super::factor::{Factorization, Unused, derivatives_of_a_factorization, matrix_size, with_tail};
use crate::backend::{Lu, Solve, Structure};
use crate::dispatch::{Arg, Outputs, Plan, Primitive, Tangents, apply_one};
use crate::{Tensor, where_};

impl Primitive for Lu {
    fn name(&self) -> &'static str {
        "lu"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let (m, n) = matrix_size(&inputs[0]);
        Plan::fused(
            self.name(),
            Lu {},
            inputs,
            [[m, m.min(n)], [m.min(n), n], [m, m]].map(|tail| with_tail(&inputs[0], &tail)),
        )
    }

    /// Gaussian elimination, a column at a time.
    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let (mut a, (m, n)) = (inputs[0].unchanged(), matrix_size(&inputs[0]));
        let (rows, columns) = (a.device().indices(m).unsqueeze(1), a.device().indices(n));
        let mut order = rows.broadcast(with_tail(&a, &[m, 1]).shape());
        for k in 0..m.min(n) {
            let pivot_row = a.narrow(-1, k, 1).narrow(-2, k, m - k).abs().argmax_keepdim(-2) + k;
            let swap = where_(&rows.eq(k), &pivot_row, where_(&rows.eq(&pivot_row), k, &rows));
            (a, order) = (a.take_along_dim(&swap, -2), order.take_along_dim(&swap, -2));
            let pivot = a.narrow(-2, k, 1);
            let factors = a.narrow(-1, k, 1) / pivot.narrow(-1, k, 1).nonzero_or_one();
            let eliminated = where_(&columns.eq(k), &factors, &a - &factors * pivot);
            a = where_(&(rows.gt(k) & columns.ge(k)), eliminated, a);
        }
        let lower = a.narrow(-1, 0, m.min(n)).tril(-1) + a.like().eye([m, m.min(n)]);
        smallvec![lower, a.narrow(-2, 0, m.min(n)).triu(0), rows.eq(order.t()).cast(a.dtype())]
    }

    derivatives_of_a_factorization!();
}

impl Factorization for Lu {
    fn tangents(&self, _: &Tensor, outputs: &[Tensor], da: &Tensor, _: &Unused) -> Tangents {
        let [lower, upper, permutation] = outputs else { unreachable!("there are three factors") };
        let (k, da) = (lower.size(-1), permutation.t().matmul(da));
        let solve = |a: &Tensor, b: &Tensor, unit: bool| {
            apply_one(&Solve { structure: Structure::Triangular { upper: false, unit }, caller: None }, [a, b])
        };
        let over_lower = |x: &Tensor| solve(&lower.narrow(-2, 0, k), &x.narrow(-2, 0, k), true);
        let over_upper = solve(&upper.narrow(-1, 0, k).t(), &da.narrow(-1, 0, k).t(), false).t();
        // The change of the leading square, as both triangles see it. Its lower part belongs to one, and the rest to the other.
        let shared = over_lower(&over_upper);
        let dlower = (over_upper - lower.matmul(&shared.triu(0))).tril(-1);
        let dupper = (over_lower(&da) - shared.tril(-1).matmul(upper)).triu(0);
        smallvec![Some(dlower), Some(dupper), Some(permutation.spec().constant(0))]
    }
}
