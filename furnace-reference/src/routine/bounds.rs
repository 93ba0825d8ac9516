//! How long a routine's arrays must be. Native code checks only its positions, so this is checked before it runs.

use std::collections::HashMap;

use furnace_core::internal::routine::{Array, Count, Element, Rounds, Routine, Statement, Variable};

pub(super) struct Bounds(Vec<Need>);

/// The furthest that a routine can reach into one array.
#[derive(Clone, Copy, Default)]
struct Need {
    /// The bytes that it needs if `steps` and `room` are 1.
    bytes: usize,
    /// What each further step adds, and each further unit of room.
    growth: [usize; 2],
    is_written: bool,
}

struct Survey<'a> {
    routine: &'a Routine,
    counts: HashMap<Variable, Count>,
    needs: Vec<Need>,
}

impl Bounds {
    pub(super) fn of(routine: &Routine) -> Bounds {
        let mut survey = Survey { routine, counts: HashMap::new(), needs: vec![Need::default(); routine.arrays.len()] };
        survey.block(&routine.body);
        Bounds(survey.needs)
    }

    /// Whether every load and store stays within these arrays, and only those that may be are written.
    pub(super) fn allow(&self, arrays: &[Array], counts: [usize; 2]) -> bool {
        let allows = |(need, array): (&Need, &Array)| {
            let growth =
                need.growth.iter().zip(counts).map(|(growth, count)| growth.saturating_mul(count.saturating_sub(1)));
            let bytes = growth.fold(need.bytes, usize::saturating_add);
            match array {
                Array::Read(read) => bytes <= read.len() && !need.is_written,
                Array::Written(written) => bytes <= written.len(),
            }
        };
        arrays.len() == self.0.len() && self.0.iter().zip(arrays).all(allows)
    }
}

impl Survey<'_> {
    fn block(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Position { count, result, .. } => drop(self.counts.insert(*result, *count)),
                Statement::Load { element, result } => self.access(element, *result, false),
                Statement::Store { element, value } => self.access(element, *value, true),
                Statement::Loop { rounds, body, .. } => {
                    if let Rounds::Counted { position, count, .. } = *rounds {
                        self.counts.insert(position, count);
                    }
                    self.block(body);
                }
                Statement::Branch { if_true, if_false, .. } => {
                    self.block(&if_true.statements);
                    self.block(&if_false.statements);
                }
                _ => {}
            }
        }
    }

    fn access(&mut self, element: &Element, variable: Variable, writes: bool) {
        let dtype = self.routine.arrays[element.array];
        assert!(dtype == self.routine.variables[variable.index()]);
        let (mut last, mut growth) = (element.offset, [0; 2]);
        for each in &element.moves {
            match self.counts[&each.position] {
                Count::Fixed(count) => last += count.saturating_sub(1) * each.stride,
                Count::Steps => growth[0] += each.stride * dtype.size(),
                Count::Room => growth[1] += each.stride * dtype.size(),
            }
        }
        let need = &mut self.needs[element.array];
        need.bytes = need.bytes.max((last + 1) * dtype.size());
        need.growth = [0, 1].map(|count| need.growth[count].max(growth[count]));
        need.is_written |= writes;
    }
}
