//! Reading a Python pickle as data. Nothing is run: a call is only recorded, and only of a name that the caller allows.

use std::collections::HashMap;
use std::io::Read;

use super::limits::{HEADER_BYTES, OBJECTS};
use super::problem::{Outcome, excerpt, malformed, require};

/// An object's place in [`Pickle`]. Objects refer to each other so, since they may be shared or form a circle.
pub(super) type Id = usize;

pub(super) enum Object {
    None,
    Bool(bool),
    Int(i64),
    /// An integer that does not fit `i64`.
    BigInt,
    Float(f64),
    Text(String),
    /// A tuple or a list.
    Sequence(Vec<Id>),
    Dict(Vec<(Id, Id)>),
    /// A class or function, as `module.name`.
    Global(String),
    Call {
        function: Id,
        arguments: Id,
    },
    /// Something that is kept outside the pickle, and the object that describes it.
    Persistent(Id),
}

pub(super) struct Pickle {
    objects: Vec<Object>,
    pub(super) root: Id,
}

impl std::ops::Index<Id> for Pickle {
    type Output = Object;

    fn index(&self, id: Id) -> &Object {
        &self.objects[id]
    }
}

const ORDERED_DICT: &str = "collections.OrderedDict";

/// Reads one pickle, up to and including its stop code. A global other than `OrderedDict` must be `allowed`.
pub(super) fn read(input: &mut dyn Read, allowed: fn(&str) -> bool) -> Outcome<Pickle> {
    let (objects, stack, marks, memo) = Default::default();
    let mut machine = Machine { input: input.take(HEADER_BYTES), allowed, objects, stack, marks, memo };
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

struct Machine<'a> {
    input: std::io::Take<&'a mut dyn Read>,
    allowed: fn(&str) -> bool,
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
            b'.' => return self.pop().map(Some),       // STOP
            0x80 => drop(self.unsigned(1)?),           // PROTO
            0x95 => drop(self.unsigned(8)?),           // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'q' => self.remember(Some(1))?,           // BINPUT
            b'r' => self.remember(Some(4))?,           // LONG_BINPUT
            0x94 => self.remember(None)?,              // MEMOIZE
            b'h' => self.recall(1)?,                   // BINGET
            b'j' => self.recall(4)?,                   // LONG_BINGET
            b'a' => self.extend(Some(1))?,             // APPEND
            b's' => self.extend(Some(2))?,             // SETITEM
            b'e' | b'u' => self.extend(None)?,         // APPENDS, SETITEMS
            b'b' => self.drop_attributes()?,           // BUILD
            _ => {
                let object = self.make(code)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(None)
    }

    /// The instructions that make a new object.
    fn make(&mut self, code: u8) -> Outcome<Object> {
        Ok(match code {
            b'N' => Object::None,                                                  // NONE
            0x88 | 0x89 => Object::Bool(code == 0x88),                             // NEWTRUE, NEWFALSE
            b'K' => Object::Int(self.unsigned(1)? as i64),                         // BININT1
            b'M' => Object::Int(self.unsigned(2)? as i64),                         // BININT2
            b'J' => Object::Int((self.unsigned(4)? as i32).into()),                // BININT
            0x8A => long(&self.counted(1)?),                                       // LONG1
            b'G' => Object::Float(f64::from_bits(self.unsigned(8)?.swap_bytes())), // BINFLOAT
            b'U' | 0x8C => text(&self.counted(1)?),                                // SHORT_BINSTRING, SHORT_BINUNICODE
            b'T' | b'X' => text(&self.counted(4)?),                                // BINSTRING, BINUNICODE
            b')' | b']' => Object::Sequence(Vec::new()),                           // EMPTY_TUPLE, EMPTY_LIST
            0x85..=0x87 => Object::Sequence(self.pop_many(Some(code - 0x84))?),    // TUPLE1 to TUPLE3
            b't' => Object::Sequence(self.pop_many(None)?),                        // TUPLE
            b'}' => Object::Dict(Vec::new()),                                      // EMPTY_DICT
            b'Q' => Object::Persistent(self.pop()?),                               // BINPERSID
            b'R' => self.call()?,                                                  // REDUCE
            b'c' | 0x93 => self.global(code == 0x93)?,                             // GLOBAL, STACK_GLOBAL
            _ => return Err(malformed!("the pickle has the instruction {code:#04x}, which no state dict needs")),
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
        Ok(bytes)
    }

    fn line(&mut self) -> Outcome<String> {
        let mut line = String::new();
        loop {
            match self.unsigned(1)? as u8 {
                b'\n' => return Ok(line),
                byte => line.push(byte.into()),
            }
        }
    }

    fn top(&self) -> Outcome<Id> {
        self.stack.last().copied().ok_or_else(|| malformed!("the pickle is damaged: its stack is empty"))
    }

    fn pop(&mut self) -> Outcome<Id> {
        self.top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    /// Takes `count` objects, or all since the last mark.
    fn pop_many(&mut self, count: Option<u8>) -> Outcome<Vec<Id>> {
        let start = count.map_or_else(|| self.marks.pop(), |count| self.stack.len().checked_sub(count.into()));
        let start = start.filter(|&start| start <= self.stack.len());
        Ok(self.stack.split_off(start.ok_or_else(|| malformed!("the pickle is damaged: its stack is too short"))?))
    }

    fn remember(&mut self, key_width: Option<usize>) -> Outcome<()> {
        let key = if let Some(width) = key_width { self.unsigned(width)? } else { self.memo.len() as u64 };
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&mut self, key_width: usize) -> Outcome<()> {
        let key = self.unsigned(key_width)?;
        self.stack
            .push(*self.memo.get(&key).ok_or_else(|| malformed!("the pickle is damaged: it has no object {key}"))?);
        Ok(())
    }

    fn extend(&mut self, count: Option<u8>) -> Outcome<()> {
        let (items, container) = (self.pop_many(count)?, self.top()?);
        match &mut self.objects[container] {
            Object::Sequence(sequence) => sequence.extend(items),
            Object::Dict(dict) if items.len() % 2 == 0 => dict.extend(items.chunks(2).map(|pair| (pair[0], pair[1]))),
            _ => return Err(malformed!("the pickle is damaged: it adds items to something that has none")),
        }
        Ok(())
    }

    /// A state dict has the attribute `_metadata`, with the versions of its modules.
    fn drop_attributes(&mut self) -> Outcome<()> {
        self.pop()?;
        require!(matches!(self.objects[self.top()?], Object::Dict(_)), "the pickle sets attributes of an object");
        Ok(())
    }

    fn global(&mut self, from_stack: bool) -> Outcome<Object> {
        let name = if from_stack {
            match self.pop_many(Some(2))?.iter().map(|&id| &self.objects[id]).collect::<Vec<_>>()[..] {
                [Object::Text(module), Object::Text(name)] => format!("{module}.{name}"),
                _ => return Err(malformed!("the pickle is damaged: a name is not text")),
            }
        } else {
            format!("{}.{}", self.line()?, self.line()?)
        };
        require!(
            name == ORDERED_DICT || (self.allowed)(&name),
            "refused {}: only tensors, numbers, text and their containers are read, and no code is run; in Python, save \
             just `model.state_dict()`",
            excerpt(&name)
        );
        Ok(Object::Global(name))
    }

    fn call(&mut self) -> Outcome<Object> {
        let (arguments, function) = (self.pop()?, self.pop()?);
        if !matches!(&self.objects[function], Object::Global(name) if name == ORDERED_DICT) {
            return Ok(Object::Call { function, arguments });
        }
        // Python 3 adds the items afterwards. Python 2 passed a list of pairs, which is taken so that it is used only once.
        let pairs = match self.sequence(arguments) {
            Some([]) => Some(Vec::new()),
            Some(&[list]) => {
                let pair =
                    |&pair: &Id| if let &[key, value] = self.sequence(pair)? { Some((key, value)) } else { None };
                let pairs = self.sequence(list).and_then(|list| list.iter().map(pair).collect());
                self.objects[list] = Object::None;
                pairs
            }
            _ => None,
        };
        pairs.map(Object::Dict).ok_or_else(|| malformed!("the pickle is damaged: a dictionary's items are not pairs"))
    }

    fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self.objects[id] { Some(items) } else { None }
    }
}

fn text(bytes: &[u8]) -> Object {
    Object::Text(String::from_utf8_lossy(bytes).into_owned())
}

/// Reads little-endian two's complement.
fn long(bytes: &[u8]) -> Object {
    let sign = if bytes.last().is_some_and(|&last| last >= 0x80) { -1 } else { 0 };
    if bytes.len() > 8 {
        Object::BigInt
    } else {
        Object::Int(bytes.iter().rfold(sign, |high, &low| high << 8 | i64::from(low)))
    }
}
