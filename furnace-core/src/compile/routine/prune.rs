//! Removing the statements of a routine that nothing needs. Writing a tensor out makes many: all of a row is loaded, and all three
//! results of a determinant are computed.

use crate::backend::routine::*;

/// `has_effect` says which host tasks must run whether or not their results are needed.
pub(super) fn prune(body: &mut Vec<Statement>, variables: usize, has_effect: &dyn Fn(usize) -> bool) {
    let mut needs = Needs { is_needed: vec![false; variables], has_grown: true, has_effect };
    // A carry that one round reads is needed from the round before, which the walk has passed by then.
    while std::mem::take(&mut needs.has_grown) {
        needs.mark(body);
    }
    needs.sweep(body);
}

struct Needs<'a> {
    is_needed: Vec<bool>,
    has_grown: bool,
    has_effect: &'a dyn Fn(usize) -> bool,
}

impl Needs<'_> {
    fn has(&self, variable: Variable) -> bool {
        self.is_needed[variable.index()]
    }

    fn add(&mut self, variables: impl IntoIterator<Item = Variable>) {
        for variable in variables {
            self.has_grown |= !std::mem::replace(&mut self.is_needed[variable.index()], true);
        }
    }

    fn add_positions(&mut self, element: &Element) {
        self.add(element.moves.iter().map(|each| each.position));
    }

    fn keeps(&self, statement: &Statement) -> bool {
        match statement {
            Statement::Constant { result, .. } | Statement::Cast { result, .. } | Statement::Load { result, .. } => {
                self.has(*result)
            }
            Statement::MulAdd(lane) => self.has(lane.result),
            Statement::Map { lanes, .. } => lanes.iter().any(|lane| self.keeps_lane(statement, lane)),
            Statement::Host { task, results, .. } => {
                (self.has_effect)(*task) || results.iter().any(|&result| self.has(result))
            }
            Statement::Position { .. } | Statement::Store { .. } | Statement::Require(_) => true,
            Statement::Loop { .. } | Statement::Branch { .. } => true,
        }
    }

    /// A division by zero is an error in an element that nothing reads too.
    fn keeps_lane(&self, statement: &Statement, lane: &Lane) -> bool {
        let can_fail = matches!(*statement, Statement::Map { function, dtype, .. } if crate::backend::Map { function, dtype }.can_fail());
        can_fail || self.has(lane.result)
    }

    fn mark(&mut self, statements: &[Statement]) {
        for statement in statements.iter().rev() {
            match statement {
                _ if !self.keeps(statement) => {}
                Statement::Constant { .. } => {}
                Statement::Map { lanes, .. } => {
                    for lane in lanes {
                        if self.keeps_lane(statement, lane) {
                            self.add(lane.operands.into_iter().chain([lane.result]));
                        }
                    }
                }
                Statement::MulAdd(lane) => self.add(lane.operands),
                Statement::Cast { operand, .. }
                | Statement::Position { index: operand, .. }
                | Statement::Require(operand) => {
                    self.add([*operand]);
                }
                Statement::Load { element, .. } => self.add_positions(element),
                Statement::Store { element, value } => {
                    self.add_positions(element);
                    self.add([*value]);
                }
                Statement::Host { operands, .. } => self.add(operands.iter().copied()),
                Statement::Loop { rounds, carries, body } => {
                    for (position, carry) in carries.iter().enumerate() {
                        if self.has(carry.last)
                            || self.has(carry.current)
                            || matches!((position, rounds), (0, Rounds::While))
                        {
                            self.add([carry.initial, carry.current, carry.next]);
                        }
                    }
                    self.mark(body);
                }
                Statement::Branch { condition, if_true, if_false, results } => {
                    for (position, &result) in results.iter().enumerate() {
                        if self.has(result) {
                            self.add([if_true.results[position], if_false.results[position]]);
                        }
                    }
                    self.mark(&if_true.statements);
                    self.mark(&if_false.statements);
                    self.add([*condition]);
                }
            }
        }
    }

    fn sweep(&self, statements: &mut Vec<Statement>) {
        statements.retain(|statement| self.keeps(statement));
        for statement in statements {
            match statement {
                Statement::Map { lanes, .. } => lanes.retain(|lane| self.has(lane.result)),
                Statement::Loop { carries, body, .. } => {
                    carries.retain(|carry| self.has(carry.current));
                    self.sweep(body);
                }
                Statement::Branch { if_true, if_false, results, .. } => {
                    for block in [if_true, if_false] {
                        let mut merged = results.iter();
                        block.results.retain(|_| merged.next().is_some_and(|&result| self.has(result)));
                        self.sweep(&mut block.statements);
                    }
                    results.retain(|&result| self.has(result));
                }
                _ => {}
            }
        }
    }
}
