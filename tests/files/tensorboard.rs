//! Event files. `scripts/interop/check_training.py` reads the one of `writes_a_log_until_it_is_killed` with TensorBoard's own package.

use std::fs;
use std::path::Path;

use furnace::prelude::*;
use furnace::tensorboard::SummaryWriter;

use crate::support::{Scratch, assert_fails, child_path};

/// The masked CRC-32C, a bit at a time.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let add_bit = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0x82F6_3B78 } else { 0 };
    let crc = !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), add_bit));
    crc.rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
}

fn records(path: &Path) -> Vec<Vec<u8>> {
    let bytes = fs::read(path).unwrap();
    let (mut rest, mut records) = (&bytes[..], Vec::new());
    while let Some(len) = rest.split_off(..8) {
        assert_eq!(rest.split_off(..4).unwrap(), checksum(len));
        let record = rest.split_off(..u64::from_le_bytes(len.try_into().unwrap()) as usize).unwrap();
        assert_eq!(rest.split_off(..4).unwrap(), checksum(record));
        records.push(record.to_vec());
    }
    assert!(rest.is_empty());
    records
}

#[test]
fn each_call_leaves_whole_records_and_each_writer_a_later_file() {
    let scratch = Scratch::new();
    let mut logs = [(); 2].map(|()| SummaryWriter::new(&scratch.0).unwrap());
    let file = scratch.path(&scratch.names()[1]);
    logs[1].add_scalar("é", tensor([1.5]), 300).unwrap();
    // After the time come the step, and a summary of one value with a tag and an f32.
    assert_eq!(records(&file)[1][9..], [0x10, 0xAC, 2, 0x2A, 11, 0x0A, 9, 0x0A, 2, 0xC3, 0xA9, 0x15, 0, 0, 0xC0, 0x3F]);
    logs[1].add_histogram("none", &zeros([0]), 0).unwrap();
    logs[1].add_image("gray", &rand([2, 3]), 0).unwrap();
    assert_eq!((records(&file).len(), records(&scratch.path(&scratch.names()[0])).len()), (4, 1));

    assert_fails(catch(|| logs[1].add_scalar("many", zeros([2]), 0)), &["use `add_histogram`"]);
    assert_fails(catch(|| logs[1].add_image("batch", &zeros([2, 3, 4, 4]), 0)), &["use `make_grid`"]);
    assert_fails(SummaryWriter::new(file.join("under a file")), &["under a file"]);
}

#[test]
#[ignore = "scripts/interop/check_training.py runs it"]
fn writes_a_log_until_it_is_killed() -> furnace::Result<()> {
    let Some(folder) = child_path() else { return Ok(()) };
    let mut log = SummaryWriter::new(folder)?;
    log.add_histogram("squares", &cat([arange(0.0, 100.0, 1.0).square(), tensor([f64::NAN, f64::INFINITY])], 0), 7)?;
    log.add_histogram("constant", &ones([5]), 7)?;
    log.add_histogram("extremes", &tensor([f64::MIN, f64::MAX]), 7)?;
    log.add_image("ramp", &(arange(0, 24, 1).reshape([3, 2, 4]) / 255), 1i64 << 40)?;
    for step in 0..1_000_000 {
        log.add_scalar("train/\"größe\"\n", f64::from(step) / 4.0, step)?;
    }
    Ok(())
}
