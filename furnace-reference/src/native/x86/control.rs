//! Loops and branches.
//!
//! Where two paths meet, each value must be in the same place on both. So one path sets the places, and the other moves its
//! values to match.

use std::mem;

use super::Emitter;
use super::assembler::{Assembler, Condition, Fields, Operand, RAX};
use super::instructions::float_predicate;
use super::opcodes;
use super::registers::{Location, Registers, scratch};
use crate::native::ir::{Branch, Kind, Loop, Predicate, Test, Value};
use crate::native::target::Target;

/// A place where paths meet.
#[derive(Clone, Copy)]
struct Meeting {
    /// The position of the loop or branch. What is made inside that passes the meeting only by an `Assignment`.
    start: usize,
    /// The code goes on after this position.
    resumes: usize,
}

/// A variable of a loop or a result of a branch, and what it is on the present path.
#[derive(Clone, Copy)]
struct Assignment {
    to: Value,
    from: Value,
}

#[derive(Clone, Copy)]
struct Move {
    kind: Kind,
    to: Location,
    from: Location,
}

pub(super) fn word_condition(predicate: Predicate) -> Condition {
    match predicate {
        Predicate::Equal => Condition::EQUAL,
        Predicate::NotEqual => Condition::NOT_EQUAL,
        Predicate::Less => Condition::LESS,
        Predicate::LessOrEqual => Condition::LESS_OR_EQUAL,
    }
}

impl Emitter<'_> {
    pub(super) fn emit_loop(&mut self, start: usize, repeat: &Loop) {
        let meeting = Meeting { start, resumes: start };
        let variables = repeat.variables.iter();
        let entering: Vec<_> =
            variables.clone().map(|each| Assignment { to: each.current, from: each.initial }).collect();
        let returning: Vec<_> = variables.map(|each| Assignment { to: each.current, from: each.next }).collect();

        // A loop inside a trial gets none of its own, or the time would double with each level.
        let mut header = self.registers_at(meeting, &entering);
        if self.trial_end.is_none() {
            header = self.try_body(meeting, repeat.end, header, &returning);
        }
        let [top, bottom] = [(); 2].map(|()| self.assembler.new_label());
        self.move_to(&header, meeting, &entering);
        self.assembler.jump(bottom);
        self.assembler.align();
        self.assembler.bind(top);
        self.emit_part(start, repeat.end);
        self.move_to(&header, meeting, &returning);
        self.assembler.bind(bottom);
        let goes_on = self.emit_test(repeat.test);
        self.assembler.jump_if(goes_on, top);

        for variable in &repeat.variables {
            match self.location(variable.current) {
                Location::Register(register) => self.registers.put(register, variable.last),
                Location::Memory(home) => self.homes[variable.last.index()] = Some(home),
            }
        }
        self.drop_dead(repeat.end);
    }

    /// Goes through a loop's body without keeping the code. The registers that it ends with are a good way to begin each round,
    /// less those values that had to make way for others.
    fn try_body(&mut self, meeting: Meeting, end: usize, guess: Registers, returning: &[Assignment]) -> Registers {
        let assembler = mem::replace(&mut self.assembler, Assembler::new(self.code.target, false));
        let registers = mem::replace(&mut self.registers, guess);
        let routines = mem::take(&mut self.shared);
        self.trial_end = Some(end);
        self.evicted.clear();
        self.emit_part(meeting.start, end);
        let evicted = mem::take(&mut self.evicted);
        self.registers.retain(|value| !self.code.is_older(value, meeting.start) || !evicted.contains(&value));
        let header = self.registers_at(meeting, returning);
        self.trial_end = None;
        (self.assembler, self.registers, self.shared) = (assembler, registers, routines);
        header
    }

    pub(super) fn emit_branch(&mut self, start: usize, branch: &Branch) {
        let meeting = Meeting { start, resumes: branch.end };
        let used = branch.results.iter().filter(|merge| self.uses.is_used(merge.result));
        let usual: Vec<_> = used.clone().map(|merge| Assignment { to: merge.result, from: merge.usual }).collect();
        let rare: Vec<_> = used.map(|merge| Assignment { to: merge.result, from: merge.rare }).collect();

        let [aside, after] = [(); 2].map(|()| self.assembler.new_label());
        for &test in &branch.tests {
            let holds = self.emit_test(test);
            self.assembler.jump_if(holds, aside);
        }
        let before = self.registers.clone();
        self.uses.skipped.push(branch.otherwise + 1..branch.end + 1);
        self.emit_part(start, branch.otherwise);
        self.uses.skipped.pop();
        let merged = self.registers_at(meeting, &usual);
        self.move_to(&merged, meeting, &usual);
        self.assembler.bind(after);

        let (section, evictions) = (self.assembler.step_aside(), self.evicted.len());
        self.assembler.bind(aside);
        self.registers = before;
        self.emit_part(branch.otherwise, branch.end);
        self.move_to(&merged, meeting, &rare);
        self.assembler.jump(after);
        self.assembler.resume(section);
        self.evicted.truncate(evictions);
    }

    /// Emits the statements between two positions.
    fn emit_part(&mut self, after: usize, end: usize) {
        self.drop_dead(after);
        self.emit_statements(after + 1..end);
    }

    /// Sets the flags, and gives the condition on them under which the test holds. No value changes its place.
    pub(super) fn emit_test(&mut self, test: Test) -> Condition {
        let [first, second] = test.reads();
        let kind = self.code.kind(first);
        let mut left = self.location(first).operand(kind);
        if let Operand::Memory(..) = left {
            self.copy(kind, scratch(kind), left);
            left = scratch(kind);
        }
        let right = self.location(second).operand(kind);
        match (test, left) {
            (Test::Words(predicate, ..), Operand::General(left)) => {
                self.assembler.combine("cmp", &[0x3b], left, right);
                word_condition(predicate)
            }
            (Test::Below(..), Operand::General(left)) => {
                self.assembler.combine("cmp", &[0x3b], left, right);
                Condition::BELOW
            }
            (Test::AnyFloats(predicate, ..), _) => {
                let mask = if self.code.target == Target::Avx512 { Operand::Mask } else { scratch(kind) };
                let fields = Fields::new(mask, left, right).with(float_predicate(predicate));
                self.assembler.vector(opcodes::compare(self.code.shape(first)), fields);
                self.test_mask(mask, first)
            }
            _ => self.test_mask(left, first),
        }
    }

    /// Tests a mask that has the shape of the value `like`.
    fn test_mask(&mut self, mask: Operand, like: Value) -> Condition {
        let shape = self.code.shape(like);
        if mask == Operand::Mask {
            self.assembler.vex(opcodes::TEST_MASK, Fields::new(mask, Operand::None, mask));
            return Condition::NOT_EQUAL;
        }
        if self.code.target == Target::Avx512 {
            self.unary(opcodes::signs_to_mask(shape), Operand::Mask, mask);
            let fields = Fields::new(Operand::General(RAX), Operand::None, Operand::Mask);
            self.assembler.vex(opcodes::MASK_TO_GENERAL, fields);
        } else {
            self.unary(opcodes::signs_to_general(shape), Operand::General(RAX), mask);
        }
        // A single float shares its register with lanes that mean nothing.
        self.assembler.with_number("test", 0xf7, 0, RAX, (1 << shape.lanes) - 1);
        Condition::NOT_EQUAL
    }

    fn passes(&self, value: Value, meeting: Meeting) -> bool {
        self.code.is_older(value, meeting.start) && self.uses.next(value, meeting.resumes).is_some()
    }

    /// Places for the values at a meeting that need few moves on the present path.
    fn registers_at(&self, meeting: Meeting, assignments: &[Assignment]) -> Registers {
        let mut registers = self.registers.clone();
        registers.retain(|value| self.passes(value, meeting));
        let mut waiting = Vec::new();
        for &Assignment { to, from } in assignments {
            match self.registers.find(from).filter(|&register| registers.is_free(register)) {
                Some(register) => registers.put(register, to),
                None => waiting.push(to),
            }
        }
        for value in waiting {
            if let Some(register) = registers.free_one(self.code.target, self.code.kind(value)) {
                registers.put(register, value);
            }
        }
        registers
    }

    /// Puts each value where it is to be at a meeting.
    fn move_to(&mut self, wanted: &Registers, meeting: Meeting, assignments: &[Assignment]) {
        let mut moves = Vec::new();
        for (register, value) in self.registers.clone().held() {
            let is_saved_there = wanted.find(value).is_none_or(|there| wanted.is_saved(there));
            if self.passes(value, meeting) && is_saved_there && !self.registers.is_saved(register) {
                let to = Location::Memory(self.home(value));
                moves.push(Move { kind: self.code.kind(value), to, from: Location::Register(register) });
            }
        }
        for (register, value) in wanted.held().filter(|(_, value)| self.code.is_older(*value, meeting.start)) {
            moves.push(Move {
                kind: self.code.kind(value),
                to: Location::Register(register),
                from: self.location(value),
            });
        }
        for &Assignment { to: value, from } in assignments {
            let to = wanted.find(value).map_or_else(|| Location::Memory(self.home(value)), Location::Register);
            moves.push(Move { kind: self.code.kind(value), to, from: self.location(from) });
        }
        self.move_at_once(moves);
        self.registers = wanted.clone();
    }

    /// Makes the moves in an order in which none overwrites the source of another.
    fn move_at_once(&mut self, mut moves: Vec<Move>) {
        moves.retain(|each| each.to != each.from);
        while !moves.is_empty() {
            if let Some(ready) = moves.iter().position(|each| moves.iter().all(|other| other.from != each.to)) {
                let Move { kind, to, from } = moves.swap_remove(ready);
                self.copy(kind, to.operand(kind), from.operand(kind));
                continue;
            }
            // The rest go round in circles. One source steps out of the way.
            let Move { kind, from, .. } = moves[0];
            let aside = Location::Memory(self.new_slot(kind.bytes()));
            self.copy(kind, aside.operand(kind), from.operand(kind));
            for each in moves.iter_mut().filter(|each| each.from == from) {
                each.from = aside;
            }
        }
    }
}
