//! Data sets that are read in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use furnace::data::{IterableDataset, Position, StreamLoader, pad_sequence};
use furnace::prelude::*;
use furnace::{Error, ErrorKind};

use crate::support::{Scratch, assert_fails};

fn numbers(len: i64) -> IterableDataset<Tensor> {
    IterableDataset::new(move |_| Ok((0..len).map(Ok))).map(tensor)
}

fn epoch(loader: &mut StreamLoader<Tensor>) -> Vec<Vec<f64>> {
    loader.batches().map(|batch| batch.unwrap().to_vec()).collect()
}

#[test]
fn batches_come_in_order_and_shards_are_parts_of_them() {
    assert_eq!(epoch(&mut StreamLoader::new(numbers(5), 2)), [&[0.0, 1.0][..], &[2.0, 3.0], &[4.0]]);
    assert_eq!(epoch(&mut StreamLoader::new(numbers(5), 2).drop_last(true).num_workers(9)), [[0.0, 1.0], [2.0, 3.0]]);
    assert!(epoch(&mut StreamLoader::new(numbers(0), 2).shuffle(4, 0)).is_empty());
    assert_eq!(epoch(&mut StreamLoader::new(numbers(7), 6).shard(2, 3)), [&[4.0, 5.0][..], &[6.0]]);
    let ragged = numbers(2).map(|x| ones([x.item_as::<i64>() + 1]));
    let mut padded = StreamLoader::new(ragged, 2).collate_fn(|examples| (examples.len(), pad_sequence(examples)));
    assert_eq!(padded.next_batch().unwrap().unwrap(), (2, tensor([[1f32, 1.0], [0.0, 1.0]])));
}

#[test]
fn the_buffer_mixes_within_its_size_and_loses_nothing() {
    let mut loader = StreamLoader::new(numbers(1000), 7).shuffle(50, 1);
    let (first, second) = (epoch(&mut loader).concat(), epoch(&mut loader).concat());
    assert!(first != second && loader.epoch() == 2);
    let ahead = tensor(&first) - arange(0, 1000, 1);
    assert!(ahead.max().item() == 49.0 && ahead.abs().mean().item() > 25.0);
    assert_eq!(tensor(first).sort(0, false).0, arange(0.0, 1000.0, 1.0));
}

#[test]
fn an_endless_stream_resumes_to_the_same_bits_without_mapping_what_it_passes() {
    let mapped = Arc::new(AtomicUsize::new(0));
    let loader = |buffer_size, threads| {
        let mapped = mapped.clone();
        let noisy = IterableDataset::new(|_| Ok((0i64..).map(Ok))).map(move |number| {
            mapped.fetch_add(1, Relaxed);
            rand([]) + number
        });
        StreamLoader::new(noisy, 3).shuffle(buffer_size, 5).num_workers(threads)
    };
    let take = |loader: &mut StreamLoader<Tensor>| stack(loader.batches().take(4).map(Result::unwrap), 0);
    let (scratch, mut unbroken, mut position) = (Scratch::new(), loader(20, 3), Position::default());
    take(&mut unbroken);
    save(scratch.path("position"), &unbroken.position())
        .and_then(|()| load(scratch.path("position"), &mut position))
        .unwrap();
    let expected = take(&mut unbroken);
    drop(unbroken);

    let (mut resumed, before) = (loader(20, 0), mapped.load(Relaxed));
    resumed.seek(&position);
    assert_eq!((take(&mut resumed), mapped.load(Relaxed) - before), (expected, 12));
    assert_fails(catch(|| loader(21, 0).seek(&position)), &["a stream with batch size 3 and buffer size 20"]);
}

#[test]
fn a_bad_example_spoils_its_batch_and_a_stream_that_cannot_be_opened_ends_the_loop() {
    let failure = |text| Error::new(ErrorKind::Io, "read", text);
    let damaged = IterableDataset::new(move |epoch| match epoch {
        0 => Ok((0..6).map(move |line| if line == 3 { Err(failure("line 3 is damaged")) } else { Ok(tensor(line)) })),
        _ => Err(failure("the file is gone")),
    });
    let mut loader = StreamLoader::new(damaged, 2).num_workers(1);
    let mut batches: Vec<_> = loader.batches().collect();
    assert_fails(batches.remove(1), &["line 3 is damaged"]);
    assert!(batches.len() == 2 && batches.iter().all(Result::is_ok));
    let mut batches: Vec<_> = loader.batches().take(9).collect();
    assert_fails(batches.remove(0), &["the file is gone"]);
    assert!(batches.is_empty() && loader.epoch() == 1);
}
