//! Turns one PTX instruction into one or a few operations.

use super::builder::{Binding, Builder, CARRY, SCRATCH, SINK};
use super::lexer::{Tokens, literal};
use super::mnemonic::Mnemonic;
use super::{Collective, Formula, Operation, Place, Register, Shuffle, Source, Special, Tally};
use super::{convert, float, formula, integer, matrix};
use crate::address::Space;
use crate::error::{Result, fail, require};
use crate::number::{Integer, Type};

pub(super) enum Operand<'a> {
    Value(Source),
    /// `{a, b}`
    Vector(Vec<Source>),
    /// `[base+offset]`
    Address(Source, u64),
    /// `value|predicate`
    Pair(Source, Source),
    /// A label, a function or a special register.
    Name(&'a str),
    /// `(a, b)`
    Names(Vec<&'a str>),
}

use Operand::{Address, Name, Names, Pair, Value, Vector};

pub(super) fn register(source: &Source) -> Result<Register> {
    let Source::Register(register) = *source else { fail!(InvalidPtx, "expected a register") };
    Ok(register)
}

pub(super) fn values(operands: &[Operand]) -> Result<Vec<Source>> {
    let value = |operand: &Operand| match operand {
        Value(source) => Ok(*source),
        Name(name) => fail!(InvalidPtx, "`{name}` is unknown"),
        _ => fail!(InvalidPtx, "expected a register or a number"),
    };
    operands.iter().map(value).collect()
}

/// The parts of a load or a store, which must be as many as the mnemonic says.
fn elements(mnemonic: &mut Mnemonic, operand: &Operand) -> Result<Vec<Source>> {
    match (mnemonic.one_of(&["v2", "v4"]), operand) {
        (None, Value(one)) => Ok(vec![*one]),
        (None, Vector(parts)) if parts.len() == 1 => Ok(parts.clone()),
        (Some(width), Vector(parts)) if width[1..].parse() == Ok(parts.len()) => Ok(parts.clone()),
        _ => mnemonic.unsupported(),
    }
}

fn space(mnemonic: &mut Mnemonic) -> Option<Space> {
    mnemonic.pick(|modifier| match modifier {
        "global" => Some(Space::Global),
        "shared" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "param" => Some(Space::Parameter),
        "const" => Some(Space::Table),
        _ => None,
    })
}

fn place(mnemonic: &mut Mnemonic, operand: &Operand) -> Result<Place> {
    let &Address(base, offset) = operand else { fail!(InvalidPtx, "expected an address") };
    // Memory is sequentially consistent here and has no cache, so these change nothing.
    let hints = ["volatile", "relaxed", "cta", "gpu", "sys", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"];
    while mnemonic.one_of(&hints).is_some() {}
    Ok(Place { space: space(mnemonic), base, offset, element: mnemonic.next_type()? })
}

fn special(name: &str) -> Result<Special> {
    let (register, axis) = name.split_once('.').unwrap_or((name, ""));
    Ok(match (register, ["x", "y", "z"].iter().position(|&it| it == axis)) {
        ("%tid", Some(axis)) => Special::Thread(axis),
        ("%ntid", Some(axis)) => Special::BlockSize(axis),
        ("%ctaid", Some(axis)) => Special::Block(axis),
        ("%nctaid", Some(axis)) => Special::GridSize(axis),
        ("%laneid", None) => Special::Lane,
        _ => fail!(InvalidPtx, "`{name}` is unknown"),
    })
}

fn tally(mnemonic: &mut Mnemonic) -> Result<Tally> {
    mnemonic.next_type()?;
    match mnemonic.one_of(&["popc", "and", "all", "or", "any", "ballot"]) {
        Some("popc") => Ok(Tally::Count),
        Some("and" | "all") => Ok(Tally::All),
        Some("or" | "any") => Ok(Tally::Any),
        Some(_) => Ok(Tally::Ballot),
        None => mnemonic.unsupported(),
    }
}

/// The formula of an instruction that only computes, and the number of its operands.
fn computation(mnemonic: &mut Mnemonic) -> Result<(usize, Formula)> {
    match mnemonic.opcode {
        "cvt" => return convert::conversion(mnemonic),
        "cvta" => {
            mnemonic.next_type()?;
            return match (mnemonic.take("to"), space(mnemonic)) {
                (false, Some(Space::Shared)) => Ok((1, formula(|[a, ..]| Space::widen_shared(a)))),
                (true, Some(Space::Shared)) => Ok((1, formula(|[a, ..]| a & 0xffff_ffff))),
                (_, Some(_)) => Ok((1, formula(|[a, ..]| a))),
                (_, None) => mnemonic.unsupported(),
            };
        }
        _ => {}
    }
    match (mnemonic.opcode, mnemonic.next_type()?) {
        ("mov", _) => Ok((1, formula(|[a, ..]| a))),
        ("selp", _) => Ok((3, formula(|[a, b, c, _]| if c & 1 == 1 { a } else { b }))),
        (_, Type::Integer(integer)) => integer::operation(mnemonic, integer),
        (_, Type::Float(float)) => float::operation(mnemonic, float),
    }
}

impl<'a> Builder<'a> {
    pub(super) fn instruction(&mut self, mut word: &'a str, tokens: &mut Tokens<'a>) -> Result {
        self.guard = None;
        if word == "@" {
            let wanted = !tokens.take("!");
            self.guard = Some((register(&self.value(tokens)?)?, wanted));
            word = tokens.next();
        }
        let mut mnemonic = Mnemonic::new(word);
        let operands = tokens.list(";", |tokens| self.operand(tokens))?;
        self.decode(&mut mnemonic, &operands)?;
        mnemonic.finish()
    }

    /// What `ret` does here.
    pub(super) fn leave(&self) -> Operation {
        self.current.map_or(Operation::Exit, |function| Operation::Return { link: self.functions[function].link })
    }

    fn value(&mut self, tokens: &mut Tokens<'a>) -> Result<Source> {
        Ok(values(&[self.operand(tokens)?])?[0])
    }

    fn operand(&mut self, tokens: &mut Tokens<'a>) -> Result<Operand<'a>> {
        let offset = |tokens: &mut Tokens| if tokens.take("+") { tokens.number() } else { Ok(0) };
        Ok(match tokens.next() {
            "{" => Vector(tokens.list("}", |tokens| self.value(tokens))?),
            "(" => Names(tokens.list(")", |tokens| Ok(tokens.next()))?),
            "[" => {
                let address = Address(self.value(tokens)?, offset(tokens)?);
                tokens.expect("]")?;
                address
            }
            "-" => Value(self.constant(tokens.number()?.wrapping_neg())),
            "!" => {
                let predicate = self.value(tokens)?;
                self.compute(SCRATCH, &[predicate], formula(|[a, ..]| !a));
                Value(Source::Register(SCRATCH))
            }
            word => match literal(word).map(Binding::Address).or_else(|| self.look_up(word)) {
                Some(Binding::Register(one)) if tokens.take("|") => Pair(Source::Register(one), self.value(tokens)?),
                Some(Binding::Register(one)) => Value(Source::Register(one)),
                Some(Binding::Address(bits)) => Value(self.constant(bits.wrapping_add(offset(tokens)?))),
                _ => Name(word),
            },
        })
    }

    fn decode(&mut self, mnemonic: &mut Mnemonic, operands: &[Operand<'a>]) -> Result {
        let operation = match (mnemonic.opcode, operands) {
            ("ld" | "ldu", [to, address]) => {
                let to = elements(mnemonic, to)?.iter().map(register).collect::<Result<_>>()?;
                Operation::Load { to, place: place(mnemonic, address)? }
            }
            ("st", [address, from]) => {
                Operation::Store { from: elements(mnemonic, from)?, place: place(mnemonic, address)? }
            }
            ("atom", [Value(to), address, from @ ..]) => atomic(mnemonic, register(to)?, address, from)?,
            ("red", [address, from @ ..]) => atomic(mnemonic, SINK, address, from)?,
            ("membar", []) if mnemonic.one_of(&["cta", "gl", "sys"]).is_some() => return Ok(()),
            ("bra", [Name(label)]) => self.jump(mnemonic, label, Operation::Branch { target: 0 }),
            ("brx", [Value(index), Name(table)]) if mnemonic.take("idx") => {
                self.jump(mnemonic, table, Operation::Switch { index: *index, targets: Vec::new() })
            }
            ("call", _) => return self.call(mnemonic, operands),
            ("ret", []) => self.leave(),
            ("exit", []) => Operation::Exit,
            ("trap", []) => Operation::Trap,
            ("bar" | "barrier", _) => barrier(mnemonic, &values(operands)?)?,
            ("shfl", [to, Value(a), Value(b), Value(c), Value(members)]) if mnemonic.take("sync") => {
                Operation::Collective { members: *members, kind: shuffle(mnemonic, to, [*a, *b, *c])? }
            }
            ("vote", [Value(to), Value(from), Value(members)]) if mnemonic.take("sync") => {
                let kind = Collective::Vote { to: register(to)?, from: *from, tally: tally(mnemonic)? };
                Operation::Collective { members: *members, kind }
            }
            ("ldmatrix" | "mma", _) => {
                let decode = if mnemonic.opcode == "mma" { matrix::multiply } else { matrix::load };
                let kind = Collective::Matrix(decode(mnemonic, operands)?);
                Operation::Collective { members: self.constant(u32::MAX.into()), kind }
            }
            ("cp", _) if mnemonic.take("async") => {
                Operation::AsyncCopy(matrix::async_copy(mnemonic, operands, |size| self.value_of_constant(size))?)
            }
            ("activemask", [Value(to)]) if mnemonic.take("b32") => {
                Operation::Special { to: register(to)?, which: Special::ActiveMask }
            }
            ("mov", [Value(to), Name(name)]) => {
                mnemonic.next_type()?;
                Operation::Special { to: register(to)?, which: special(name)? }
            }
            ("mov", [Value(to), Vector(parts)]) => return self.pack(mnemonic, register(to)?, parts),
            ("mov", [Vector(parts), Value(from)]) => return self.unpack(mnemonic, parts, *from),
            (_, [Value(to), from @ ..]) => return self.arithmetic(mnemonic, register(to)?, values(from)?),
            _ => return mnemonic.unsupported(),
        };
        self.emit(operation);
        Ok(())
    }

    fn arithmetic(&mut self, mnemonic: &mut Mnemonic, to: Register, mut from: Vec<Source>) -> Result {
        let (reads_carry, writes_carry) = (matches!(mnemonic.opcode, "addc" | "subc" | "madc"), mnemonic.take("cc"));
        if reads_carry || writes_carry {
            let (operands, [result, carry]) = integer::with_carry(mnemonic)?;
            require!(from.len() == operands, InvalidPtx, "expected {operands} source operands");
            from.resize(3, Source::Register(SINK));
            from.push(if reads_carry { Source::Register(CARRY) } else { self.constant(0) });
            self.compute(SCRATCH, &from, result);
            self.compute(if writes_carry { CARRY } else { SINK }, &from, carry);
            self.compute(to, &[Source::Register(SCRATCH)], formula(|[a, ..]| a));
            return Ok(());
        }
        let (operands, formula) = computation(mnemonic)?;
        require!(from.len() == operands, InvalidPtx, "expected {operands} source operands");
        self.compute(to, &from, formula);
        Ok(())
    }

    fn pack(&mut self, mnemonic: &mut Mnemonic, to: Register, parts: &[Source]) -> Result {
        let part = part_of(mnemonic, parts)?;
        let (bits, mask) = (part.bits, part.mask());
        let formula = match parts.len() {
            2 => formula(move |[low, high, ..]| low & mask | high << bits),
            _ => formula(move |parts| parts.iter().rev().fold(0, |whole, part| whole << bits | part & mask)),
        };
        self.compute(to, parts, formula);
        Ok(())
    }

    fn unpack(&mut self, mnemonic: &mut Mnemonic, parts: &[Source], from: Source) -> Result {
        let bits = part_of(mnemonic, parts)?.bits;
        for (index, to) in (0..).zip(parts) {
            self.compute(register(to)?, &[from], formula(move |[a, ..]| a >> (index * bits)));
        }
        Ok(())
    }

    fn jump(&mut self, mnemonic: &mut Mnemonic, label: &'a str, operation: Operation) -> Operation {
        mnemonic.take("uni");
        self.jumps.push((self.module.code.len(), label));
        operation
    }

    fn call(&mut self, mnemonic: &mut Mnemonic, operands: &[Operand]) -> Result {
        mnemonic.take("uni");
        let (results, name, arguments): (&[&str], _, &[&str]) = match operands {
            [Names(results), Name(name), Names(arguments)] => (results, name, arguments),
            [Name(name), Names(arguments)] => (&[], name, arguments),
            [Name(name)] => (&[], name, &[]),
            _ => return mnemonic.unsupported(),
        };
        let Some(function) = self.functions.iter().position(|function| function.name == *name) else {
            fail!(InvalidPtx, "the module does not define `{name}`")
        };
        let callee = self.functions[function].clone();
        let fits = results.len() == callee.results.len() && arguments.len() == callee.parameters.len();
        require!(fits, InvalidPtx, "the call does not fit the parameters of `{name}`");
        if let Some(caller) = self.current {
            self.functions[caller].callees.push(function);
        }
        for (argument, to) in arguments.iter().zip(callee.parameters) {
            self.emit(Operation::Pass { to, from: self.local_named(argument)? });
        }
        self.emit(Operation::Call { function, link: callee.link });
        for (result, from) in results.iter().zip(callee.results) {
            self.emit(Operation::Pass { to: self.local_named(result)?, from });
        }
        Ok(())
    }
}

fn part_of(mnemonic: &mut Mnemonic, parts: &[Source]) -> Result<Integer> {
    require!(matches!(parts.len(), 2 | 4), InvalidPtx, "expected two or four parts");
    Ok(Integer::unsigned((8 * mnemonic.next_type()?.bytes() / parts.len()) as u32))
}

fn atomic(mnemonic: &mut Mnemonic, to: Register, address: &Operand, from: &[Operand]) -> Result<Operation> {
    let place = place(mnemonic, address)?;
    let (operands, update) = match place.element {
        Type::Integer(integer) => integer::atomic(mnemonic, integer)?,
        Type::Float(float) => (1, float::atomic(mnemonic, float, place.space)?),
    };
    let from = values(from)?;
    require!(from.len() == operands, InvalidPtx, "expected {operands} source operands");
    Ok(Operation::Atomic { to, from: [from[0], from[operands - 1]], place, update })
}

/// Only barriers that the whole block takes part in are supported, so their number does not matter.
fn barrier(mnemonic: &mut Mnemonic, operands: &[Source]) -> Result<Operation> {
    while mnemonic.one_of(&["cta", "aligned"]).is_some() {}
    match (mnemonic.take("warp"), mnemonic.one_of(&["sync", "red"]), operands) {
        (true, Some("sync"), &[members]) => Ok(Operation::Collective { members, kind: Collective::Synchronize }),
        (false, Some("sync"), [_]) => Ok(Operation::Barrier { tally: None }),
        (false, Some("red"), [to, _, from]) => {
            Ok(Operation::Barrier { tally: Some((register(to)?, *from, tally(mnemonic)?)) })
        }
        _ => mnemonic.unsupported(),
    }
}

fn shuffle(mnemonic: &mut Mnemonic, to: &Operand, from: [Source; 3]) -> Result<Collective> {
    let (to, in_range) = match to {
        Value(to) => (register(to)?, SINK),
        Pair(to, in_range) => (register(to)?, register(in_range)?),
        _ => return mnemonic.unsupported(),
    };
    mnemonic.take("b32");
    let mode = match mnemonic.one_of(&["up", "down", "bfly", "idx"]) {
        Some("up") => Shuffle::Up,
        Some("down") => Shuffle::Down,
        Some("bfly") => Shuffle::Butterfly,
        Some(_) => Shuffle::Index,
        None => return mnemonic.unsupported(),
    };
    Ok(Collective::Shuffle { to, in_range, from, mode })
}
