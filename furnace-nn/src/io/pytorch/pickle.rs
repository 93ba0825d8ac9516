//! Reading a Python pickle as data. Nothing is run, imported or looked up: a call is only recorded, with its name as text.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use crate::io::limits::{HEADER_BYTES, OBJECTS};
use crate::io::memory;
use crate::io::problem::{Outcome, Problem, malformed, require};

/// An object's place in [`Pickle`]. Objects refer to each other so, since they may be shared or form a circle.
pub(super) type Id = usize;

pub(super) enum Object {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// A tuple, a list, or an object that was filled as a list is.
    Sequence(Vec<Id>),
    /// A dictionary, or an object that was filled as one is. Keys and values take turns.
    Dict(Vec<Id>),
    /// A class or function, as `module.name`.
    Global(String),
    /// What a class or function would make, and the state that it would then be given.
    Call {
        function: Id,
        arguments: Id,
        state: Option<Id>,
    },
    /// Something that is kept outside the pickle, and the object that describes it.
    Persistent(Id),
    /// A set, an enormous integer, or an object whose making is not recorded.
    Other,
}

pub(super) struct Pickle {
    pub(super) objects: Vec<Object>,
    pub(super) root: Id,
}

impl std::ops::Index<Id> for Pickle {
    type Output = Object;

    fn index(&self, id: Id) -> &Object {
        &self.objects[id]
    }
}

pub(super) fn damaged(what: &str) -> Problem {
    malformed!("the pickle is damaged: {what}")
}

impl Pickle {
    /// Every pickle's first object.
    pub(super) const NONE: Id = 0;

    pub(super) fn sequence(&self, id: Id) -> Outcome<&[Id]> {
        if let Object::Sequence(items) = &self[id] { Ok(items) } else { Err(damaged("a tuple is missing")) }
    }

    pub(super) fn text(&self, id: Id) -> Outcome<&str> {
        if let Object::Text(text) | Object::Global(text) = &self[id] {
            Ok(text)
        } else {
            Err(damaged("a name is missing"))
        }
    }

    pub(super) fn size(&self, id: Id) -> Outcome<usize> {
        match self[id] {
            Object::Int(size) => usize::try_from(size).map_err(|_| damaged("a size is out of range")),
            _ => Err(damaged("a size is missing")),
        }
    }

    pub(super) fn sizes(&self, id: Id) -> Outcome<Vec<usize>> {
        memory::try_collect(self.sequence(id)?.iter().map(|&item| self.size(item)))
    }

    /// The name and the arguments of a call of a class or function.
    pub(super) fn call(&self, id: Id) -> Option<(&str, &[Id])> {
        let Object::Call { function, arguments, .. } = self[id] else { return None };
        self.text(function).ok().zip(self.sequence(arguments).ok())
    }

    /// The state that the result of a call is given, which must be a tuple.
    pub(super) fn state(&self, id: Id) -> Outcome<&[Id]> {
        match self[id] {
            Object::Call { state: Some(state), .. } => self.sequence(state),
            _ => Err(damaged("an object has no state")),
        }
    }
}

/// Reads one pickle, of protocol 1 to 5, up to and including its stop code.
pub(super) fn read(input: &mut dyn BufRead) -> Outcome<Pickle> {
    let (stack, marks, memo) = Default::default();
    let mut machine = Machine { input: input.take(HEADER_BYTES), objects: vec![Object::None], stack, marks, memo };
    loop {
        match machine.step() {
            Ok(None) => {}
            Ok(Some(root)) => return Ok(Pickle { objects: machine.objects, root }),
            Err(problem) => {
                require!(machine.input.limit() > 0, "the pickle is over the limit of {HEADER_BYTES} bytes");
                return Err(problem);
            }
        }
    }
}

/// The longest name or number that stands on a line of its own.
const LINE_BYTES: u64 = 1 << 16;

/// From this size up, a text is too large to count among the small allocations.
const LARGE_BYTES: usize = 1 << 10;

struct Machine<'a> {
    input: std::io::Take<&'a mut dyn BufRead>,
    objects: Vec<Object>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl Machine<'_> {
    /// Carries out one instruction, and gives the result if it was the last. The names are those of Python's `pickletools`.
    fn step(&mut self) -> Outcome<Option<Id>> {
        let largest = self.objects.len().max(self.stack.len()).max(self.marks.len()).max(self.memo.len());
        require!(largest < OBJECTS, "the pickle has more objects than the limit of {OBJECTS}");
        let code = self.unsigned(1)? as u8;
        match code {
            b'.' => return self.pop().map(Some),                      // STOP
            0x80 => drop(self.unsigned(1)?),                          // PROTO
            0x95 => drop(self.unsigned(8)?),                          // FRAME
            b'(' => memory::push(&mut self.marks, self.stack.len())?, // MARK
            b'0' => drop(self.pop()?),                                // POP
            b'1' | 0x90 => drop(self.pop_many(None)?),                // POP_MARK, ADDITEMS
            b'q' => self.remember(Some(1))?,                          // BINPUT
            b'r' => self.remember(Some(4))?,                          // LONG_BINPUT
            0x94 => self.remember(None)?,                             // MEMOIZE
            b'h' => self.recall(1)?,                                  // BINGET
            b'j' => self.recall(4)?,                                  // LONG_BINGET
            b'a' => self.extend(Some(1), Object::Sequence)?,          // APPEND
            b'e' => self.extend(None, Object::Sequence)?,             // APPENDS
            b's' => self.extend(Some(2), Object::Dict)?,              // SETITEM
            b'u' => self.extend(None, Object::Dict)?,                 // SETITEMS
            b'b' => self.set_state()?,                                // BUILD
            _ => {
                let object = self.make(code)?;
                memory::push(&mut self.stack, self.objects.len())?;
                memory::push(&mut self.objects, object)?;
            }
        }
        Ok(None)
    }

    /// The instructions that make a new object.
    fn make(&mut self, code: u8) -> Outcome<Object> {
        Ok(match code {
            b'N' => Object::None,                                                  // NONE
            0x88 | 0x89 => Object::Bool(code == 0x88),                             // NEWTRUE, NEWFALSE
            b'K' => Object::Int(self.unsigned(1)?.into()),                         // BININT1
            b'M' => Object::Int(self.unsigned(2)?.into()),                         // BININT2
            b'J' => Object::Int((self.unsigned(4)? as i32).into()),                // BININT
            b'I' | b'L' => decimal(&self.line()?),                                 // INT, LONG
            0x8A => long(&self.counted(1)?),                                       // LONG1
            0x8B => long(&self.counted(4)?),                                       // LONG4
            b'G' => Object::Float(f64::from_bits(self.unsigned(8)?.swap_bytes())), // BINFLOAT
            b'U' | 0x8C => text(self.counted(1)?),                                 // SHORT_BINSTRING, SHORT_BINUNICODE
            b'T' | b'X' => text(self.counted(4)?),                                 // BINSTRING, BINUNICODE
            b'C' => Object::Bytes(self.counted(1)?),                               // SHORT_BINBYTES
            b'B' => Object::Bytes(self.counted(4)?),                               // BINBYTES
            0x96 => Object::Bytes(self.counted(8)?),                               // BYTEARRAY8
            b')' | b']' => Object::Sequence(Vec::new()),                           // EMPTY_TUPLE, EMPTY_LIST
            0x85..=0x87 => Object::Sequence(self.pop_many(Some(code - 0x84))?),    // TUPLE1 to TUPLE3
            b't' => Object::Sequence(self.pop_many(None)?),                        // TUPLE
            b'}' => Object::Dict(Vec::new()),                                      // EMPTY_DICT
            0x8F => Object::Other,                                                 // EMPTY_SET
            0x91 | b'o' => self.pop_many(None).map(|_| Object::Other)?,            // FROZENSET, OBJ
            0x92 => self.pop_many(Some(3)).map(|_| Object::Other)?,                // NEWOBJ_EX
            b'Q' => Object::Persistent(self.pop()?),                               // BINPERSID
            b'R' | 0x81 => self.call()?,                                           // REDUCE, NEWOBJ
            b'c' => Object::Global(format!("{}.{}", self.line()?, self.line()?)),  // GLOBAL
            0x93 => self.global_from_stack()?,                                     // STACK_GLOBAL
            _ => {
                return Err(malformed!(
                    "the pickle has the instruction {code:#04x}, which `torch.save` does not write"
                ));
            }
        })
    }

    /// Reads a little-endian number of `width` bytes.
    fn unsigned(&mut self, width: usize) -> Outcome<u64> {
        let mut bytes = [0; 8];
        self.input.read_exact(&mut bytes[..width])?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Reads a length and then that many bytes. The vector grows only with what is really there.
    fn counted(&mut self, width: usize) -> Outcome<Vec<u8>> {
        let (len, mut bytes) = (self.unsigned(width)?, Vec::new());
        require!((&mut self.input).take(len).read_to_end(&mut bytes)? as u64 == len, "the pickle is cut short");
        if bytes.len() >= LARGE_BYTES {
            memory::expect_room(memory::HEADROOM_BYTES)?;
        }
        Ok(bytes)
    }

    fn line(&mut self) -> Outcome<String> {
        let mut line = Vec::new();
        (&mut self.input).take(LINE_BYTES).read_until(b'\n', &mut line)?;
        require!(line.pop() == Some(b'\n'), "the pickle is damaged or cut short: a line has no end");
        Ok(String::from_utf8_lossy(&line).into_owned())
    }

    fn top(&self) -> Outcome<Id> {
        self.stack.last().copied().ok_or_else(|| damaged("its stack is empty"))
    }

    fn pop(&mut self) -> Outcome<Id> {
        self.top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    /// Takes `count` objects, or all since the last mark.
    fn pop_many(&mut self, count: Option<u8>) -> Outcome<Vec<Id>> {
        let start = count.map_or_else(|| self.marks.pop(), |count| self.stack.len().checked_sub(count.into()));
        let start =
            start.filter(|&start| start <= self.stack.len()).ok_or_else(|| damaged("its stack is too short"))?;
        memory::collect(self.stack.drain(start..))
    }

    fn remember(&mut self, key_width: Option<usize>) -> Outcome<()> {
        let key = if let Some(width) = key_width { self.unsigned(width)? } else { self.memo.len() as u64 };
        let grows = self.memo.len() == self.memo.capacity();
        self.memo.try_reserve(1)?;
        if grows && self.memo.len() >= LARGE_BYTES {
            memory::expect_room(memory::HEADROOM_BYTES)?;
        }
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&mut self, key_width: usize) -> Outcome<()> {
        let key = self.unsigned(key_width)?;
        let object = *self.memo.get(&key).ok_or_else(|| damaged(&format!("it has no object {key}")))?;
        memory::push(&mut self.stack, object)
    }

    /// Adds items to a container. An object of any class, such as `OrderedDict` or `deque`, thereby becomes a plain one.
    fn extend(&mut self, count: Option<u8>, plain: fn(Vec<Id>) -> Object) -> Outcome<()> {
        let (items, container) = (self.pop_many(count)?, self.top()?);
        let container = &mut self.objects[container];
        if matches!(container, Object::Call { .. } | Object::Other) {
            *container = plain(Vec::new());
        }
        match container {
            Object::Dict(_) if items.len() % 2 == 1 => Err(damaged("a key has no value")),
            Object::Sequence(all) | Object::Dict(all) => items.into_iter().try_for_each(|item| memory::push(all, item)),
            _ => Err(damaged("it adds items to something that has none")),
        }
    }

    /// A container's attributes, such as the `_metadata` of a state dict, are dropped.
    fn set_state(&mut self) -> Outcome<()> {
        let (new, object) = (self.pop()?, self.top()?);
        if let Object::Call { state, .. } = &mut self.objects[object] {
            *state = Some(new);
        }
        Ok(())
    }

    fn global_from_stack(&mut self) -> Outcome<Object> {
        let (name, module) = (self.pop()?, self.pop()?);
        match (&self.objects[module], &self.objects[name]) {
            (Object::Text(module), Object::Text(name)) if module.len() + name.len() < LARGE_BYTES => {
                Ok(Object::Global(format!("{module}.{name}")))
            }
            _ => Err(damaged("a class has no name")),
        }
    }

    fn call(&mut self) -> Outcome<Object> {
        let (arguments, function) = (self.pop()?, self.pop()?);
        if !matches!(&self.objects[function], Object::Global(name) if name == "collections.OrderedDict") {
            return Ok(Object::Call { function, arguments, state: None });
        }
        // Python 3 adds the items afterwards. Python 2 passed a list of pairs, which is taken so that it is used only once.
        let not_pairs = || damaged("a dictionary's items are not pairs");
        let mut items = Vec::new();
        if let Some(&list) = self.sequence(arguments).ok_or_else(not_pairs)?.first() {
            for &pair in self.sequence(list).ok_or_else(not_pairs)? {
                let Some(&[key, value]) = self.sequence(pair) else { return Err(not_pairs()) };
                memory::push(&mut items, key)?;
                memory::push(&mut items, value)?;
            }
            self.objects[list] = Object::None;
        }
        Ok(Object::Dict(items))
    }

    fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self.objects[id] { Some(items) } else { None }
    }
}

/// Python 2 had one type for text and bytes.
fn text(bytes: Vec<u8>) -> Object {
    String::from_utf8(bytes).map_or_else(|error| Object::Bytes(error.into_bytes()), Object::Text)
}

/// Reads protocol 1's bools and large integers.
fn decimal(line: &str) -> Object {
    match line {
        "00" | "01" => Object::Bool(line == "01"),
        _ => line.trim_end_matches('L').parse().map_or(Object::Other, Object::Int),
    }
}

/// Reads little-endian two's complement.
fn long(bytes: &[u8]) -> Object {
    let sign = if bytes.last().is_some_and(|&last| last >= 0x80) { -1 } else { 0 };
    if bytes.len() > size_of::<i128>() {
        Object::Other
    } else {
        Object::Int(bytes.iter().rfold(sign, |high, &low| high << 8 | i128::from(low)))
    }
}
