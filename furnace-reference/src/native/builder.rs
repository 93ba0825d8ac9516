//! Writing a function, statement by statement.

use std::collections::HashMap;

use super::Target;
use super::helper::Helper;
use super::ir::*;

/// A comparison that is further back than this is not repeated to save its mask, since its operands would have to be kept.
const NEARBY: usize = 32;

pub(crate) struct Builder {
    code: Code,
    constants: HashMap<(Kind, u64), Value>,
    /// The place in the frame through which values pass to helpers and back, and its size.
    exchange: (usize, usize),
}

/// A loop whose `End` is yet to come.
pub(crate) struct OpenLoop {
    start: usize,
    /// The values of its variables in the body.
    pub(crate) current: Vec<Value>,
}

/// A branch whose `End` is yet to come.
pub(crate) struct OpenBranch(usize);

impl Builder {
    /// Begins a function that takes so many words.
    pub(crate) fn new(target: Target, arguments: usize) -> Builder {
        let code =
            Code { target, values: Vec::new(), statements: Vec::new(), arguments, reserved_bytes: 8 * arguments };
        Builder { code, constants: HashMap::new(), exchange: (0, 0) }
    }

    pub(crate) fn finish(self) -> Code {
        self.code
    }

    pub(crate) fn target(&self) -> Target {
        self.code.target
    }

    pub(crate) fn kind(&self, value: Value) -> Kind {
        self.code.kind(value)
    }

    fn add_value(&mut self, kind: Kind, source: Source) -> Value {
        self.code.values.push(ValueInfo { kind, source });
        Value(u32::try_from(self.code.values.len() - 1).expect("a function has fewer values"))
    }

    /// A value that the next statement makes.
    fn next_value(&mut self, kind: Kind) -> Value {
        self.add_value(kind, Source::Statement(self.code.statements.len()))
    }

    pub(crate) fn argument(&mut self, position: usize) -> Value {
        assert!(position < self.code.arguments);
        self.add_value(Kind::Word, Source::Argument(position))
    }

    /// The float in the low bits of an argument, in every lane.
    pub(crate) fn broadcast_argument(&mut self, position: usize, shape: Shape) -> Value {
        assert!(position < self.code.arguments);
        self.load(Kind::Floats(shape), Format::Broadcast, Address::in_frame(8 * position))
    }

    /// A value with these bits in every lane.
    pub(crate) fn constant(&mut self, kind: Kind, bits: u64) -> Value {
        if let Some(&known) = self.constants.get(&(kind, bits)) {
            return known;
        }
        let value = self.add_value(kind, Source::Constant(bits));
        self.constants.insert((kind, bits), value);
        value
    }

    pub(crate) fn word(&mut self, value: usize) -> Value {
        self.constant(Kind::Word, value as u64)
    }

    /// The bits of each lane, if the value is a constant.
    pub(crate) fn bits_of(&self, value: Value) -> Option<u64> {
        match self.code.values[value.index()].source {
            Source::Constant(bits) => Some(bits),
            Source::Argument(_) | Source::Statement(_) => None,
        }
    }

    /// The offset of so many bytes of the frame, on a cache line's edge. They are the caller's until this is next called.
    pub(crate) fn exchange_area(&mut self, bytes: usize) -> usize {
        if self.exchange.1 < bytes {
            self.exchange = (self.code.reserved_bytes.next_multiple_of(64), bytes);
            self.code.reserved_bytes = self.exchange.0 + bytes;
        }
        self.exchange.0
    }

    /// Adds an instruction whose result is of this kind.
    pub(crate) fn make(&mut self, kind: Kind, op: Op, operands: &[Value]) -> Value {
        let result = self.next_value(kind);
        self.code.statements.push(Statement::Do(Instruction { op, operands: operands.into(), result: Some(result) }));
        result
    }

    /// Adds an instruction whose result is of the same kind as its last operand.
    pub(crate) fn apply(&mut self, op: Op, operands: &[Value]) -> Value {
        self.make(self.kind(operands[operands.len() - 1]), op, operands)
    }

    fn perform(&mut self, op: Op, operands: &[Value]) {
        self.code.statements.push(Statement::Do(Instruction { op, operands: operands.into(), result: None }));
    }

    pub(crate) fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.apply(Op::Binary(op), &[a, b])
    }

    /// `op(a, constant)`, where the constant has these bits in every lane.
    pub(crate) fn with_bits(&mut self, op: Binary, a: Value, bits: u64) -> Value {
        let constant = self.constant(self.kind(a), bits);
        self.binary(op, a, constant)
    }

    pub(crate) fn words(&mut self, op: WordOp, a: Value, b: Value) -> Value {
        self.apply(Op::Words(op), &[a, b])
    }

    /// A word plus a constant.
    pub(crate) fn advance(&mut self, word: Value, step: usize) -> Value {
        if step == 0 {
            return word;
        }
        let step = self.word(step);
        self.words(WordOp::Add, word, step)
    }

    pub(crate) fn load(&mut self, kind: Kind, format: Format, address: Address) -> Value {
        self.make(kind, Op::Load(format, address), &[])
    }

    pub(crate) fn store(&mut self, value: Value, format: Format, address: Address) {
        self.perform(Op::Store(format, address), &[value]);
    }

    /// Calls a Rust function with the address of the [`exchange_area`](Self::exchange_area).
    pub(crate) fn call(&mut self, helper: Helper) {
        self.perform(Op::Call(helper, Address::in_frame(self.exchange.0).offset), &[]);
    }

    /// The comparison that has just made a mask, if one has.
    fn comparison(&self, mask: Value) -> Option<(Predicate, Value, Value)> {
        let Source::Statement(position) = self.code.values[mask.index()].source else { return None };
        match self.code.statements.get(position)? {
            Statement::Do(Instruction { op: Op::Compare(predicate), operands, .. })
                if self.code.statements.len() - position <= NEARBY =>
            {
                Some((*predicate, operands[0], operands[1]))
            }
            _ => None,
        }
    }

    pub(crate) fn select(&mut self, mask: Value, if_true: Value, if_false: Value) -> Value {
        match self.comparison(mask).filter(|_| self.code.target == Target::Avx512) {
            Some((predicate, a, b)) => self.apply(Op::SelectIf(predicate), &[a, b, if_true, if_false]),
            None => self.apply(Op::Select, &[mask, if_true, if_false]),
        }
    }

    /// The test that a mask is true in some lane.
    pub(crate) fn any_lane(&self, mask: Value) -> Test {
        self.comparison(mask).map_or(Test::AnyLane(mask), |(predicate, a, b)| Test::AnyFloats(predicate, a, b))
    }

    /// Returns `code` from the function, unless the test holds.
    pub(crate) fn require(&mut self, test: Test, code: u32) {
        self.code.statements.push(Statement::Require(test, code));
    }

    /// Begins a loop with variables that start as these. `test` gets their current values.
    pub(crate) fn begin_loop(&mut self, initial: &[Value], test: impl FnOnce(&[Value]) -> Test) -> OpenLoop {
        let start = self.code.statements.len();
        let current: Vec<Value> = initial.iter().map(|&value| self.next_value(self.kind(value))).collect();
        let variables = initial.iter().zip(&current);
        let variables =
            variables.map(|(&initial, &current)| Variable { initial, current, next: current, last: current });
        let repeat = Loop { variables: variables.collect(), test: test(&current), end: start };
        self.code.statements.push(Statement::Loop(Box::new(repeat)));
        OpenLoop { start, current }
    }

    /// Ends a loop's body with the next values of its variables, and gives the last ones.
    pub(crate) fn end_loop(&mut self, open: OpenLoop, next: &[Value]) -> Vec<Value> {
        assert!(next.iter().map(|&value| self.kind(value)).eq(open.current.iter().map(|&value| self.kind(value))));
        let last: Vec<Value> = next.iter().map(|&value| self.next_value(self.kind(value))).collect();
        let end = self.code.statements.len();
        let Statement::Loop(repeat) = &mut self.code.statements[open.start] else { unreachable!("it was begun here") };
        repeat.end = end;
        for (position, variable) in repeat.variables.iter_mut().enumerate() {
            (variable.next, variable.last) = (next[position], last[position]);
        }
        self.code.statements.push(Statement::End(open.start));
        last
    }

    /// Adds a loop over `(0..end).step_by(step)`. The body gets the index and the other variables, and gives the next values of
    /// those. The result is their last values.
    pub(crate) fn count(
        &mut self,
        end: Value,
        step: usize,
        initial: &[Value],
        body: impl FnOnce(&mut Builder, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let index = initial.len();
        let initial = [initial, &[self.word(0)]].concat();
        let open = self.begin_loop(&initial, |current| Test::Words(Predicate::Less, current[index], end));
        let mut next = body(self, open.current[index], &open.current[..index]);
        next.push(self.advance(open.current[index], step));
        let mut last = self.end_loop(open, &next);
        last.truncate(index);
        last
    }

    /// Begins the part of a branch that runs if none of the tests holds.
    pub(crate) fn unless_any(&mut self, tests: impl IntoIterator<Item = Test>) -> OpenBranch {
        let branch = Branch { tests: tests.into_iter().collect(), results: Vec::new(), otherwise: 0, end: 0 };
        self.code.statements.push(Statement::Branch(Box::new(branch)));
        OpenBranch(self.code.statements.len() - 1)
    }

    /// Begins the other part.
    pub(crate) fn otherwise(&mut self, open: &OpenBranch) {
        self.branch(open).otherwise = self.code.statements.len();
        self.code.statements.push(Statement::Else(open.0));
    }

    /// Ends a branch, and gives the values of whichever part has run.
    pub(crate) fn merge(&mut self, open: OpenBranch, usual: &[Value], rare: &[Value]) -> Vec<Value> {
        assert!(usual.iter().map(|&value| self.kind(value)).eq(rare.iter().map(|&value| self.kind(value))));
        let results: Vec<Value> = usual.iter().map(|&value| self.next_value(self.kind(value))).collect();
        let end = self.code.statements.len();
        let branch = self.branch(&open);
        branch.end = end;
        branch.results.extend((0..usual.len()).map(|at| Merge {
            usual: usual[at],
            rare: rare[at],
            result: results[at],
        }));
        self.code.statements.push(Statement::End(open.0));
        results
    }

    fn branch(&mut self, open: &OpenBranch) -> &mut Branch {
        let Statement::Branch(branch) = &mut self.code.statements[open.0] else { unreachable!("it was opened here") };
        branch
    }
}
