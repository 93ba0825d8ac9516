//! Writing a routine's statements.
//!
//! Three things happen on the way: arithmetic that changes nothing is dropped, nothing is computed twice, and what is the same in
//! every round of a loop goes before that loop.

use std::collections::{BTreeMap, HashMap};

use crate::backend::Elementwise as E;
use crate::backend::elementwise::Domain;
use crate::backend::routine::*;
use crate::{DType, Scalar};

pub(super) struct Builder {
    pub(super) dtypes: Vec<DType>,
    facts: Vec<Facts>,
    /// The routine's body, and then each block that is open inside it.
    blocks: Vec<OpenBlock>,
    /// Whether `x + 0` may be `x`, though that is -0 for -0. Gradients are summed from zeros, and do not care.
    pub(super) ignores_zero_signs: bool,
}

/// What is known of a variable.
#[derive(Clone, Copy)]
struct Facts {
    /// The position of its block among the open ones.
    depth: usize,
    constant: Option<Scalar>,
    /// The variable that it is the negative of.
    negated: Option<Variable>,
}

#[derive(Default)]
struct OpenBlock {
    statements: Vec<Statement>,
    is_loop: bool,
    known: HashMap<Expression, Variable>,
}

#[derive(PartialEq, Eq, Hash)]
enum Expression {
    Constant(DType, u64),
    Map(E, [Variable; 3]),
    MulAdd([Variable; 3]),
    Cast(Variable, DType),
    Position(Variable, Count),
    /// With the version of the array's contents.
    Load(Element, Option<usize>),
}

impl Builder {
    pub(super) fn new() -> Builder {
        Builder { dtypes: Vec::new(), facts: Vec::new(), blocks: vec![OpenBlock::default()], ignores_zero_signs: false }
    }

    pub(super) fn dtype(&self, variable: Variable) -> DType {
        self.dtypes[variable.index()]
    }

    pub(super) fn value_of(&self, variable: Variable) -> Option<Scalar> {
        self.facts[variable.index()].constant
    }

    fn depth(&self) -> usize {
        self.blocks.len() - 1
    }

    /// A variable of the innermost block, for a statement that the caller adds.
    pub(super) fn variable(&mut self, dtype: DType) -> Variable {
        self.variable_at(self.depth(), dtype)
    }

    fn variable_at(&mut self, depth: usize, dtype: DType) -> Variable {
        self.dtypes.push(dtype);
        self.facts.push(Facts { depth, constant: None, negated: None });
        Variable(self.dtypes.len() as u32 - 1)
    }

    /// Adds a statement to the innermost block.
    pub(super) fn push(&mut self, statement: Statement) {
        let depth = self.depth();
        self.blocks[depth].statements.push(statement);
    }

    pub(super) fn open(&mut self, is_loop: bool) {
        self.blocks.push(OpenBlock { is_loop, ..OpenBlock::default() });
    }

    /// Ends the innermost block. The last to end is the routine's body.
    pub(super) fn close(&mut self) -> Vec<Statement> {
        self.blocks.pop().expect("a block is open").statements
    }

    /// The outermost block that a statement with these operands can go to. It leaves loops, and stays in a branch.
    fn depth_for(&self, operands: impl IntoIterator<Item = Variable>) -> usize {
        let needed = operands.into_iter().map(|operand| self.facts[operand.index()].depth).max().unwrap_or(0);
        (needed..self.depth()).rev().take_while(|&outer| self.blocks[outer + 1].is_loop).last().unwrap_or(self.depth())
    }

    fn find(&self, expression: &Expression) -> Option<Variable> {
        self.blocks.iter().rev().find_map(|block| block.known.get(expression).copied())
    }

    /// The variable that has this expression's value. If there is none yet, the statement is added at that depth.
    fn once(
        &mut self,
        expression: Expression,
        depth: usize,
        dtype: DType,
        make: impl FnOnce(Variable) -> Statement,
    ) -> Variable {
        if let Some(known) = self.find(&expression) {
            return known;
        }
        let result = self.variable_at(depth, dtype);
        self.blocks[depth].statements.push(make(result));
        self.blocks[depth].known.insert(expression, result);
        result
    }

    pub(super) fn constant(&mut self, number: impl Into<Scalar>, dtype: DType) -> Variable {
        let bits = to_bits(number.into(), dtype);
        let result =
            self.once(Expression::Constant(dtype, bits), 0, dtype, |result| Statement::Constant { bits, result });
        self.facts[result.index()].constant = Some(from_bits(bits, dtype));
        result
    }

    pub(super) fn cast(&mut self, operand: Variable, dtype: DType) -> Variable {
        match self.value_of(operand) {
            _ if self.dtype(operand) == dtype => operand,
            Some(number) => self.constant(number, dtype),
            None => {
                let depth = self.depth_for([operand]);
                self.once(Expression::Cast(operand, dtype), depth, dtype, |result| Statement::Cast { operand, result })
            }
        }
    }

    pub(super) fn mul_add(&mut self, a: Variable, b: Variable, c: Variable) -> Variable {
        let (operands, dtype) = ([a, b, c], self.dtype(c));
        if !dtype.is_floating_point() {
            let product = self.apply(E::Mul, [a, b]);
            return self.apply(E::Add, [product, c]);
        }
        let depth = self.depth_for(operands);
        self.once(Expression::MulAdd(operands), depth, dtype, |result| Statement::MulAdd(Lane { operands, result }))
    }

    /// It stays where it is, since it can fail.
    pub(super) fn position(&mut self, index: Variable, count: Count) -> Variable {
        let make = |result| Statement::Position { index, count, result };
        self.once(Expression::Position(index, count), self.depth(), DType::I64, make)
    }

    /// An array that the routine writes has a `version`, which differs whenever its contents may.
    pub(super) fn load(&mut self, element: Element, dtype: DType, version: Option<usize>) -> Variable {
        let positions = element.moves.iter().map(|each| each.position);
        let depth = if version.is_some() { self.depth() } else { self.depth_for(positions) };
        self.once(Expression::Load(element.clone(), version), depth, dtype, |result| Statement::Load {
            element,
            result,
        })
    }

    /// One elementwise function of one to three variables.
    pub(super) fn apply<const N: usize>(&mut self, function: E, operands: [Variable; N]) -> Variable {
        self.map(function, &[std::array::from_fn(|position| operands[position.min(N - 1)])])[0]
    }

    /// The same function of many operands. They go into one statement where they can, so that a backend can use vectors.
    pub(super) fn map(&mut self, function: E, lanes: &[[Variable; 3]]) -> Vec<Variable> {
        let mut by_depth = BTreeMap::<usize, Vec<Lane>>::new();
        let mut results = Vec::with_capacity(lanes.len());
        for &operands in lanes {
            let expression = Expression::Map(function, operands);
            if let Some(known) = self.simplified(function, operands).or_else(|| self.find(&expression)) {
                results.push(known);
                continue;
            }
            let dtype = self.dtype(operands[2]);
            let can_fail = crate::backend::Map { function, dtype }.can_fail();
            let depth = if can_fail { self.depth() } else { self.depth_for(operands) };
            let result =
                self.variable_at(depth, if function.domain() == Domain::Compare { DType::Bool } else { dtype });
            self.facts[result.index()].negated = (function == E::Neg).then_some(operands[0]);
            self.blocks[depth].known.insert(expression, result);
            by_depth.entry(depth).or_default().push(Lane { operands, result });
            results.push(result);
        }
        for (depth, lanes) in by_depth {
            let dtype = self.dtype(lanes[0].operands[2]);
            self.blocks[depth].statements.push(Statement::Map { function, dtype, lanes });
        }
        results
    }

    /// The result by a shorter way that gives the same bits, if there is one.
    fn simplified(&mut self, function: E, [a, b, c]: [Variable; 3]) -> Option<Variable> {
        let is =
            |variable: Variable, number: f64| self.value_of(variable).is_some_and(|value| value.to::<f64>() == number);
        let negated = |variable: Variable| self.facts[variable.index()].negated;
        Some(match function {
            E::Where if b == c || is(a, 1.0) => b,
            E::Where if is(a, 0.0) => c,
            E::Mul | E::Div if is(b, 1.0) => a,
            E::Mul if is(a, 1.0) => b,
            E::Mul if is(b, -1.0) => self.apply(E::Neg, [a]),
            E::Mul if is(a, -1.0) => self.apply(E::Neg, [b]),
            E::Add if self.ignores_zero_signs && is(b, 0.0) => a,
            E::Add if self.ignores_zero_signs && is(a, 0.0) => b,
            E::Add if negated(b).is_some() => self.apply(E::Sub, [a, negated(b)?]),
            E::Add if negated(a).is_some() => self.apply(E::Sub, [b, negated(a)?]),
            E::Neg => negated(a)?,
            _ => return None,
        })
    }
}
