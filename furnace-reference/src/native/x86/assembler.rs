//! The encodings of x86-64 instructions, and their text.
//!
//! The fields are those of Intel's Software Developer's Manual, volume 2, chapter 2. Vector instructions have a VEX prefix for
//! AVX2, and an EVEX prefix for AVX-512.

use std::fmt::{self, Display, Write};

use crate::native::target::Target;

/// A general register, by its number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct General(pub(super) u8);

pub(super) const RAX: General = General(0);
pub(super) const RCX: General = General(1);
pub(super) const RSP: General = General(4);
pub(super) const RSI: General = General(6);
pub(super) const RDI: General = General(7);

/// `base + index * scale + offset`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Memory {
    pub(super) base: General,
    pub(super) index: Option<(General, u8)>,
    pub(super) offset: i32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operand {
    General(General),
    /// A vector register, and how many of its bytes count: 16, 32 or 64.
    Vector(u8, usize),
    /// The mask register `k1`, the only one that we use.
    Mask,
    /// An address, and how many bytes are accessed there.
    Memory(Memory, usize),
    /// A field that holds more of the opcode instead of a register.
    Digit(u8),
    None,
}

/// What identifies a vector instruction.
#[derive(Clone, Copy)]
pub(super) struct Opcode {
    /// In two parts, such as `vadd` and `ps`.
    pub(super) name: [&'static str; 2],
    pub(super) prefix: Prefix,
    pub(super) map: Map,
    pub(super) byte: u8,
    pub(super) wide: Wide,
    /// Whether the operand in the `rm` field is the one that is written, and so comes first in the text.
    pub(super) writes_rm: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Prefix {
    None,
    P66,
    F3,
    F2,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Map {
    M0F = 1,
    M0F38,
    M0F3A,
}

/// When the `W` bit is set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wide {
    Never,
    InEvex,
    Always,
}

/// The operands of a vector instruction, by the fields that encode them.
#[derive(Clone, Copy)]
pub(super) struct Fields {
    pub(super) reg: Operand,
    pub(super) vvvv: Operand,
    pub(super) rm: Operand,
    pub(super) immediate: Option<u8>,
    /// Whether `k1` chooses the lanes.
    pub(super) is_masked: bool,
}

/// The condition of a jump, by its code.
#[derive(Clone, Copy)]
pub(super) struct Condition(pub(super) u8);

#[derive(Clone, Copy)]
pub(super) struct Label(usize);

/// A run of code. The sections follow each other in the order in which they were begun.
#[derive(Default)]
struct Section {
    bytes: Vec<u8>,
    text: String,
}

#[derive(Clone, Copy)]
struct Place {
    section: usize,
    offset: usize,
}

pub(super) struct Assembler {
    target: Target,
    keeps_text: bool,
    sections: Vec<Section>,
    /// The section that instructions go to.
    section: usize,
    labels: Vec<Option<Place>>,
    /// The end of each jump, where its distance is yet to be written.
    jumps: Vec<(Place, Label)>,
}

impl Memory {
    pub(super) fn at(base: General, offset: usize) -> Memory {
        Memory { base, index: None, offset: i32::try_from(offset).expect("an offset is small") }
    }
}

impl Condition {
    pub(super) const BELOW: Condition = Condition(2);
    pub(super) const EQUAL: Condition = Condition(4);
    pub(super) const NOT_EQUAL: Condition = Condition(5);
    pub(super) const LESS: Condition = Condition(12);
    pub(super) const LESS_OR_EQUAL: Condition = Condition(14);

    pub(super) fn inverse(self) -> Condition {
        Condition(self.0 ^ 1)
    }

    fn name(self) -> &'static str {
        ["o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g"][usize::from(self.0)]
    }
}

impl Fields {
    pub(super) fn new(reg: Operand, vvvv: Operand, rm: Operand) -> Fields {
        Fields { reg, vvvv, rm, immediate: None, is_masked: false }
    }

    pub(super) fn with(self, immediate: u8) -> Fields {
        Fields { immediate: Some(immediate), ..self }
    }

    /// The size of the widest vector among the operands.
    fn vector_bytes(&self) -> usize {
        let bytes = |operand: Operand| if let Operand::Vector(_, bytes) = operand { bytes } else { 16 };
        bytes(self.reg).max(bytes(self.vvvv)).max(bytes(self.rm))
    }
}

impl Operand {
    /// The number in its field. For an address it is that of the base.
    fn number(self) -> u8 {
        match self {
            Operand::General(General(number)) | Operand::Vector(number, _) | Operand::Digit(number) => number,
            Operand::Memory(memory, _) => memory.base.0,
            Operand::Mask => 1,
            Operand::None => 0,
        }
    }

    /// The `X` bit of a prefix, for this operand in the `rm` field.
    fn x_bit(self) -> u8 {
        match self {
            Operand::Memory(memory, _) => memory.index.map_or(0, |(index, _)| index.0 >> 3),
            _ => self.number() >> 4,
        }
    }
}

impl Assembler {
    pub(super) fn new(target: Target, keeps_text: bool) -> Assembler {
        let sections = vec![Section::default()];
        Assembler { target, keeps_text, sections, section: 0, labels: Vec::new(), jumps: Vec::new() }
    }

    fn put(&mut self, bytes: &[u8]) {
        self.sections[self.section].bytes.extend_from_slice(bytes);
    }

    fn note(&mut self, line: fmt::Arguments) {
        if self.keeps_text {
            writeln!(self.sections[self.section].text, "{line}").expect("a string takes any text");
        }
    }

    fn note_instruction(&mut self, [stem, suffix]: [&str; 2], operands: &[Operand], rest: impl Display) {
        if self.keeps_text {
            let shown = operands.iter().filter(|operand| !matches!(operand, Operand::Digit(_) | Operand::None));
            let operands: Vec<String> = shown.map(Operand::to_string).collect();
            self.note(format_args!("    {stem}{suffix} {}{rest}", operands.join(", ")));
        }
    }

    /// An instruction that has no operands, or always the same.
    pub(super) fn fixed(&mut self, text: &str, bytes: &[u8]) {
        self.put(bytes);
        self.note(format_args!("    {text}"));
    }

    /// The ModRM byte, and what an address needs after it. EVEX counts a one-byte offset in units of the access.
    fn put_operands(&mut self, reg: Operand, rm: Operand, is_evex: bool) {
        let reg = (reg.number() & 7) << 3;
        let Operand::Memory(Memory { base, index, offset }, accessed) = rm else {
            return self.put(&[0xc0 | reg | rm.number() & 7]);
        };
        let unit = if is_evex { accessed as i32 } else { 1 };
        let short = i8::try_from(offset / unit).ok().filter(|_| offset % unit == 0);
        // With no offset, the number of `rbp` and `r13` would mean that there is no base.
        let has_offset = offset != 0 || base.0 & 7 == 5;
        let mode = match short {
            _ if !has_offset => 0x00,
            Some(_) => 0x40,
            None => 0x80,
        };
        match index {
            Some((index, scale)) => {
                self.put(&[mode | reg | 4, (scale.ilog2() as u8) << 6 | (index.0 & 7) << 3 | base.0 & 7])
            }
            // The number of `rsp` and `r12` means that an index byte follows.
            None if base.0 & 7 == 4 => self.put(&[mode | reg | 4, 0x24]),
            None => self.put(&[mode | reg | base.0 & 7]),
        }
        match short {
            _ if !has_offset => {}
            Some(short) => self.put(&short.to_le_bytes()),
            None => self.put(&offset.to_le_bytes()),
        }
    }

    /// An instruction on general registers. It works on 64 bits, unless it accesses fewer in memory and does not extend them.
    fn general(&mut self, is_wide: bool, opcode: &[u8], reg: Operand, rm: Operand) {
        self.put(&[0x40 | u8::from(is_wide) << 3 | reg.number() >> 3 << 2 | rm.x_bit() << 1 | rm.number() >> 3]);
        self.put(opcode);
        self.put_operands(reg, rm, false);
    }

    /// `target = name(target, source)`.
    pub(super) fn combine(&mut self, name: &str, opcode: &[u8], target: General, source: Operand) {
        self.general(true, opcode, Operand::General(target), source);
        self.note_instruction([name, ""], &[Operand::General(target), source], "");
    }

    /// Writes the low 1, 4 or 8 bytes of a register.
    pub(super) fn store_general(&mut self, target: Memory, bytes: usize, source: General) {
        let operands = [Operand::Memory(target, bytes), Operand::General(source)];
        self.general(bytes == 8, &[if bytes == 1 { 0x88 } else { 0x89 }], operands[1], operands[0]);
        self.note_instruction(["mov", ""], &operands, "");
    }

    /// An instruction with one operand, whose `reg` field is a part of its opcode.
    pub(super) fn unary(&mut self, name: &str, opcode: &[u8], digit: u8, operand: Operand) {
        self.general(true, opcode, Operand::Digit(digit), operand);
        self.note_instruction([name, ""], &[operand], "");
    }

    /// An instruction whose register is a part of its opcode. Valgrind knows `pop` only in this form.
    pub(super) fn short(&mut self, name: &str, opcode: u8, register: General) {
        self.put(&[0x40 | register.0 >> 3, opcode | register.0 & 7]);
        self.note_instruction([name, ""], &[Operand::General(register)], "");
    }

    /// As [`unary`](Self::unary), with a number for a second operand.
    pub(super) fn with_number(&mut self, name: &str, opcode: u8, digit: u8, register: General, number: i32) {
        self.general(true, &[opcode], Operand::Digit(digit), Operand::General(register));
        self.put(&number.to_le_bytes());
        self.note_instruction([name, ""], &[Operand::General(register)], format_args!(", {number}"));
    }

    /// Sets the low byte of `rax` to 1 if the condition holds, and otherwise to 0.
    pub(super) fn set_if(&mut self, condition: Condition) {
        self.put(&[0x0f, 0x90 | condition.0, 0xc0]);
        self.note(format_args!("    set{} al", condition.name()));
    }

    /// A vector instruction, in the encoding of the target.
    pub(super) fn vector(&mut self, opcode: Opcode, fields: Fields) {
        match self.target {
            Target::Avx2 => self.vex(opcode, fields),
            Target::Avx512 => self.evex(opcode, fields),
        }
    }

    /// The prefixes hold the high bits of the registers' numbers inverted.
    pub(super) fn vex(&mut self, opcode: Opcode, fields: Fields) {
        let Fields { reg, vvvv, rm, .. } = fields;
        let high_bits = !(reg.number() >> 3 << 7 | rm.x_bit() << 6 | rm.number() >> 3 << 5) & 0xe0;
        let last = (!vvvv.number() & 15) << 3 | u8::from(fields.vector_bytes() == 32) << 2 | opcode.prefix as u8;
        if opcode.map == Map::M0F && opcode.wide != Wide::Always && high_bits & 0x60 == 0x60 {
            self.put(&[0xc5, high_bits & 0x80 | last]);
        } else {
            self.put(&[0xc4, high_bits | opcode.map as u8, u8::from(opcode.wide == Wide::Always) << 7 | last]);
        }
        self.after_prefix(opcode, fields, false);
    }

    fn evex(&mut self, opcode: Opcode, fields: Fields) {
        let (reg, vvvv, rm) = (fields.reg.number(), fields.vvvv.number(), fields.rm);
        let high_bits = (reg >> 3 & 1) << 7 | rm.x_bit() << 6 | (rm.number() >> 3 & 1) << 5 | reg & 0x10;
        let length = (fields.vector_bytes() / 32) as u8;
        self.put(&[
            0x62,
            !high_bits & 0xf0 | opcode.map as u8,
            u8::from(opcode.wide != Wide::Never) << 7 | (!vvvv & 15) << 3 | 4 | opcode.prefix as u8,
            length << 5 | (!vvvv >> 4 & 1) << 3 | u8::from(fields.is_masked),
        ]);
        self.after_prefix(opcode, fields, true);
    }

    fn after_prefix(&mut self, opcode: Opcode, Fields { reg, vvvv, rm, immediate, is_masked }: Fields, is_evex: bool) {
        self.put(&[opcode.byte]);
        self.put_operands(reg, rm, is_evex);
        self.put(immediate.as_slice());
        if self.keeps_text {
            let rest = immediate.map_or(String::new(), |immediate| format!(", {immediate}"));
            let operands = if opcode.writes_rm { [rm, vvvv, reg] } else { [reg, vvvv, rm] };
            self.note_instruction(opcode.name, &operands, rest + if is_masked { " {k1}" } else { "" });
        }
    }

    pub(super) fn new_label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    fn here(&self) -> Place {
        Place { section: self.section, offset: self.sections[self.section].bytes.len() }
    }

    pub(super) fn bind(&mut self, label: Label) {
        self.labels[label.0] = Some(self.here());
        self.note(format_args!("L{}:", label.0));
    }

    /// Pads the code, where it is never reached, so that what follows starts a block of the decoder.
    pub(super) fn align(&mut self) {
        let bytes = &mut self.sections[self.section].bytes;
        bytes.resize(bytes.len().next_multiple_of(32), 0xcc);
    }

    fn jump_to_label(&mut self, name: [&str; 2], opcode: &[u8], label: Label) {
        self.put(opcode);
        self.put(&[0; 4]);
        self.jumps.push((self.here(), label));
        self.note(format_args!("    {}{} L{}", name[0], name[1], label.0));
    }

    pub(super) fn jump(&mut self, label: Label) {
        self.jump_to_label(["jmp", ""], &[0xe9], label);
    }

    pub(super) fn jump_if(&mut self, condition: Condition, label: Label) {
        self.jump_to_label(["j", condition.name()], &[0x0f, 0x80 | condition.0], label);
    }

    pub(super) fn call(&mut self, label: Label) {
        self.jump_to_label(["call", ""], &[0xe8], label);
    }

    /// Goes on in a new section, and gives the present one to [`resume`](Self::resume).
    pub(super) fn step_aside(&mut self) -> usize {
        self.sections.push(Section::default());
        std::mem::replace(&mut self.section, self.sections.len() - 1)
    }

    pub(super) fn resume(&mut self, section: usize) {
        self.section = section;
    }

    /// The code, and its text if that was kept.
    pub(super) fn link(self) -> (Vec<u8>, String) {
        let mut bytes = Vec::new();
        let mut starts = Vec::with_capacity(self.sections.len());
        for section in &self.sections {
            starts.push(bytes.len());
            bytes.extend_from_slice(&section.bytes);
        }
        let position = |place: Place| i32::try_from(starts[place.section] + place.offset).expect("the code is short");
        for &(end, label) in &self.jumps {
            let distance = position(self.labels[label.0].expect("every label is bound")) - position(end);
            bytes[position(end) as usize - 4..][..4].copy_from_slice(&distance.to_le_bytes());
        }
        (bytes, self.sections.into_iter().map(|section| section.text).collect())
    }
}

impl Display for General {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"].get(usize::from(self.0)) {
            Some(name) => f.write_str(name),
            None => write!(f, "r{}", self.0),
        }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Operand::General(register) => register.fmt(f),
            Operand::Vector(number, bytes) => write!(f, "{}mm{number}", ["x", "y", "z"][bytes / 32]),
            Operand::Mask => f.write_str("k1"),
            Operand::Memory(Memory { base, index: None, offset }, _) => write!(f, "[{base}{offset:+}]"),
            Operand::Memory(Memory { base, index: Some((index, scale)), offset }, _) => {
                write!(f, "[{base}+{index}*{scale}{offset:+}]")
            }
            Operand::Digit(_) | Operand::None => Ok(()),
        }
    }
}
