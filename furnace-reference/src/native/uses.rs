//! Where each value is read. The register allocator needs that to know which value to give up, and when one is dead.

use std::ops::Range;

use smallvec::SmallVec;

use super::ir::{Code, Statement, Value};

pub(super) struct Uses {
    /// For each value, the positions of the statements that read it, the last first. The `End` of a loop reads every older value
    /// that the body reads, since the next round will.
    positions: Vec<SmallVec<[u32; 4]>>,
    /// Parts of the code that do not follow the present statement, since they are the other side of a branch.
    pub(super) skipped: Vec<Range<usize>>,
}

/// A walk from the last statement to the first.
struct Walk<'a> {
    code: &'a Code,
    uses: Uses,
    /// The start and the end of each loop around the present statement, outermost first.
    loops: Vec<(usize, usize)>,
}

impl Uses {
    /// What only dead instructions read counts as unused.
    pub(super) fn of(code: &Code) -> Uses {
        let uses = Uses { positions: vec![SmallVec::new(); code.values.len()], skipped: Vec::new() };
        let mut walk = Walk { code, uses, loops: Vec::new() };
        for (position, statement) in code.statements.iter().enumerate().rev() {
            walk.visit(position, statement);
        }
        walk.uses
    }

    pub(super) fn is_used(&self, value: Value) -> bool {
        !self.positions[value.index()].is_empty()
    }

    /// The first statement after this position that reads the value.
    pub(super) fn next(&self, value: Value, position: usize) -> Option<usize> {
        let positions = &self.positions[value.index()];
        let later = &positions[..positions.partition_point(|&other| other as usize > position)];
        let is_reached = |other: &usize| !self.skipped.iter().any(|range| range.contains(other));
        later.iter().rev().map(|&other| other as usize).find(is_reached)
    }
}

impl Walk<'_> {
    fn visit(&mut self, position: usize, statement: &Statement) {
        match statement {
            Statement::Do(instruction) => {
                if instruction.result.is_none_or(|result| self.uses.is_used(result)) {
                    self.read(position, instruction.reads());
                }
            }
            Statement::Require(test, _) => self.read(position, test.reads()),
            Statement::Loop(repeat) => {
                self.loops.pop();
                self.read(position, repeat.variables.iter().map(|variable| variable.initial));
            }
            Statement::Branch(branch) => self.read(position, branch.tests.iter().flat_map(|test| test.reads())),
            &Statement::Else(start) | &Statement::End(start) => match &self.code.statements[start] {
                Statement::Loop(repeat) => {
                    self.loops.push((start, position));
                    self.read(position, repeat.variables.iter().map(|variable| variable.next));
                    self.read(
                        position,
                        repeat.test.reads().into_iter().filter(|&read| self.code.is_older(read, start)),
                    );
                }
                Statement::Branch(branch) => {
                    for merge in &branch.results {
                        if self.uses.is_used(merge.result) {
                            self.read(position, [if position == branch.end { merge.rare } else { merge.usual }]);
                        }
                    }
                }
                _ => unreachable!("only loops and branches have ends"),
            },
        }
    }

    fn read(&mut self, position: usize, values: impl IntoIterator<Item = Value>) {
        for value in values {
            let ends = self.loops.iter().filter(|(start, _)| self.code.is_older(value, *start)).map(|(_, end)| *end);
            let positions = &mut self.uses.positions[value.index()];
            for reader in ends.chain([position]) {
                if positions.last().is_none_or(|&last| last as usize > reader) {
                    positions.push(reader as u32);
                }
            }
        }
    }
}
