//! The bytes of an event file: protocol buffers, each in a record with checksums.

use crc::{CRC_32_ISCSI, Crc};

/// A protocol buffer message that is being written. Each method adds the field with a number.
#[derive(Default)]
pub(super) struct Message(Vec<u8>);

/// How a field's value is written.
#[derive(Clone, Copy)]
enum WireType {
    Varint = 0,
    EightBytes = 1,
    Counted = 2,
    FourBytes = 5,
}

impl Message {
    pub(super) fn integer(self, field: u64, value: i64) -> Message {
        self.key(field, WireType::Varint).varint(value.cast_unsigned())
    }

    pub(super) fn float(self, field: u64, value: f32) -> Message {
        self.key(field, WireType::FourBytes).raw(&value.to_le_bytes())
    }

    pub(super) fn double(self, field: u64, value: f64) -> Message {
        self.key(field, WireType::EightBytes).raw(&value.to_le_bytes())
    }

    pub(super) fn doubles(self, field: u64, values: &[f64]) -> Message {
        self.bytes(field, &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
    }

    pub(super) fn bytes(self, field: u64, bytes: &[u8]) -> Message {
        self.key(field, WireType::Counted).varint(bytes.len() as u64).raw(bytes)
    }

    pub(super) fn message(self, field: u64, message: Message) -> Message {
        self.bytes(field, &message.0)
    }

    fn key(self, field: u64, wire_type: WireType) -> Message {
        self.varint(field << 3 | wire_type as u64)
    }

    fn varint(mut self, mut value: u64) -> Message {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    fn raw(mut self, bytes: &[u8]) -> Message {
        self.0.extend_from_slice(bytes);
        self
    }
}

/// The message's length and its bytes, each followed by a checksum.
pub(super) fn record(Message(bytes): &Message) -> Vec<u8> {
    let len = (bytes.len() as u64).to_le_bytes();
    [&len[..], &checksum(&len), bytes, &checksum(bytes)].concat()
}

/// CRC-32C, masked as TFRecord files have it.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    static CASTAGNOLI: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
    CASTAGNOLI.checksum(bytes).rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
}
