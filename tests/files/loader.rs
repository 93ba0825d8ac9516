//! Data sets in memory, and the loader.

use furnace::data::{DataLoader, Dataset, Position, TensorDataset, TextDataset};
use furnace::prelude::*;

use crate::support::{Scratch, assert_fails};

fn numbers(len: i64) -> TensorDataset<Tensor> {
    TensorDataset::new(arange(0, len, 1))
}

fn epoch(loader: &mut DataLoader<impl Dataset<Item = Tensor> + 'static>) -> Vec<Vec<f64>> {
    loader.batches().map(|batch| batch.unwrap().to_vec()).collect()
}

#[test]
fn batches_come_in_order_unless_shuffled() {
    assert_eq!(epoch(&mut DataLoader::new(numbers(5), 2)), [&[0.0, 1.0][..], &[2.0, 3.0], &[4.0]]);
    assert_eq!(epoch(&mut DataLoader::new(numbers(5), 2).drop_last(true).num_workers(9)), [[0.0, 1.0], [2.0, 3.0]]);
    assert!(epoch(&mut DataLoader::new(numbers(0), 2).shuffle(0).num_workers(1)).is_empty());

    let shuffled = |seed| DataLoader::new(numbers(50), 7).shuffle(seed);
    let mut loader = shuffled(1);
    let (first, mut second) = (epoch(&mut loader).concat(), epoch(&mut loader).concat());
    assert_eq!((loader.epoch(), &first), (2, &epoch(&mut shuffled(1)).concat()));
    assert!(first != second && ![&first, &second].contains(&&epoch(&mut shuffled(2)).concat()));
    second.sort_by(f64::total_cmp);
    assert_eq!(second, arange(0, 50, 1).to_vec::<f64>());
}

#[test]
fn any_position_and_any_number_of_threads_give_the_same_batches() {
    let make = |threads| DataLoader::new(numbers(20).map(|x| x + rand([])), 3).shuffle(5).num_workers(threads);
    let (mut plain, mut before) = (make(0), Generator::current());
    let expected = [epoch(&mut plain), epoch(&mut plain)];
    for (threads, batch) in [(1, 0), (2, 3), (3, 6), (0, 7)] {
        let mut loader = make(threads);
        loader.next_batch();
        loader.seek(&Position::new(0, batch));
        let rest = loader.batches();
        assert_eq!(rest.len(), 7 - batch);
        let rest: Vec<Vec<f64>> = rest.map(|batch| batch.unwrap().to_vec()).collect();
        assert_eq!([&rest[..], &epoch(&mut loader)], [&expected[0][batch..], &expected[1]]);
    }
    assert_eq!(rand([]), before.scope(|| rand([])));
}

#[test]
fn an_epoch_ends_with_its_last_batch_even_if_nobody_asks_for_more() {
    let (mut a, mut b) = (DataLoader::new(numbers(6), 2), DataLoader::new(numbers(3), 1));
    for finished in 1..4 {
        assert_eq!(a.batches().zip(&mut b).count(), 3);
        assert_eq!((a.epoch(), b.epoch()), (finished, finished));
    }
    assert_eq!([2, 3, 3].map(|most| a.batches().take(most).count()), [2, 1, 3]);
}

#[test]
fn a_bad_example_is_an_error_and_the_epoch_goes_on() {
    for threads in [0, 2] {
        let ragged = numbers(6).map(|x| zeros(if x.item() == 3.0 { 2 } else { 1 }));
        let mut batches: Vec<_> = DataLoader::new(ragged, 2).num_workers(threads).into_iter().collect();
        assert_fails(batches.remove(1), &["example 2", "[1]", "example 3", "[2]"]);
        assert!(batches.len() == 2 && batches.iter().all(Result::is_ok));
    }
    assert_fails(numbers(2).get(2), &["no example 2"]);
    assert_fails(numbers(2).map(|x| (x.item(), x)).batch(&[0, 1]), &["hold labels and other numbers in tensors"]);
    assert_fails(catch(|| TensorDataset::new((zeros(2), zeros(3)))), &["differ in dimension 0"]);
}

#[test]
#[should_panic(expected = "the data set's own message")]
fn a_panic_while_prefetching_reaches_the_caller() {
    DataLoader::new(numbers(4).map(|_| -> Tensor { panic!("the data set's own message") }), 2)
        .num_workers(2)
        .next_batch();
}

#[test]
fn splits_share_out_every_example_once() {
    let parts = numbers(11).subset(1..11).random_split([0.5, 0.0, 0.2, 0.3], 0);
    assert_eq!(parts.each_ref().map(Dataset::len), [5, 0, 2, 3]);
    let mut all: Vec<f64> = parts.into_iter().flat_map(|part| epoch(&mut DataLoader::new(part, 4)).concat()).collect();
    assert!(!all.is_sorted());
    all.sort_by(f64::total_cmp);
    assert_eq!(all, arange(1, 11, 1).to_vec::<f64>());
    assert_fails(catch(|| numbers(3).random_split([0.5, 0.6], 0)), &["add up to 1"]);
}

#[test]
fn text_is_cut_into_windows() {
    let scratch = Scratch::new();
    let path = scratch.write("text", "\u{FEFF}añb\r\ncd");
    let text = TextDataset::open(&path, 3).unwrap().stride(2);
    assert_eq!((text.len(), text.vocabulary()), (2, &['\n', 'a', 'b', 'c', 'd', 'ñ'][..]));
    let (input, target) = text.get(1).unwrap();
    assert_eq!((input, text.decode(&target).unwrap()), (text.encode("b\nc").unwrap(), "\ncd".into()));
    assert_fails(text.encode("z"), &["'z'"]);
    assert_fails(TextDataset::open(&path, 6), &["text", "too few"]);
}

#[test]
fn shards_are_equal_parts_of_each_batch() {
    let whole = epoch(&mut DataLoader::new(numbers(14), 6).shuffle(2));
    let shards =
        [0, 1, 2].map(|rank| epoch(&mut DataLoader::new(numbers(14), 6).shuffle(2).num_workers(rank).shard(rank, 3)));
    let joined: Vec<_> = (0..3).map(|batch| shards.each_ref().map(|shard| &shard[batch][..]).concat()).collect();
    assert_eq!(joined, [whole[0].clone(), whole[1].clone(), [&whole[2][..], &whole[0][..1]].concat()]);
    assert!(shards.iter().all(|shard| shard.iter().map(Vec::len).eq([2, 2, 1])));
    assert_eq!(epoch(&mut DataLoader::new(numbers(1), 4).shard(3, 4)), [[0.0]]);
    assert!(epoch(&mut DataLoader::new(numbers(0), 4).shard(3, 4)).is_empty());

    let noise = |rank| epoch(&mut DataLoader::new(numbers(2).map(|_| rand([])), 2).shard(rank, 2));
    assert!(noise(0) != noise(1) && noise(1) == noise(1));

    let refusal = |rank, ranks| catch(|| DataLoader::new(numbers(9), 8).shard(rank, ranks)).unwrap_err().to_string();
    assert_eq!(refusal(0, 3), "shard: a batch of 8 does not divide among 3 ranks; use a batch size such as 9");
    assert_eq!(refusal(2, 2), "shard: there is no rank 2 among 2");
}

#[test]
fn the_middle_of_an_epoch_is_only_for_a_loader_with_the_same_order() {
    let numbers = |count: i64, batch_size: usize| DataLoader::new(TensorDataset::new(arange(0, count, 1)), batch_size);
    let scratch = crate::support::Scratch::new();
    let after = |batches: usize| {
        let (mut loader, mut position) = (numbers(16, 4).shuffle(u64::MAX), Position::default());
        (0..batches).for_each(|_| drop(loader.next_batch()));
        save(scratch.path("position"), &loader.position()).unwrap();
        load(scratch.path("position"), &mut position).unwrap();
        position
    };
    let others =
        [numbers(16, 2).shuffle(u64::MAX), numbers(16, 4).shuffle(1), numbers(16, 4), numbers(20, 4).shuffle(u64::MAX)];
    for mut other in others {
        let saved = "16 examples with batch size 4, shuffled by seed 18446744073709551615";
        crate::support::assert_fails(catch(|| other.seek(&after(3))), &[saved, "`Position::new(1, 0)`"]);
        other.seek(&after(0));
        assert_eq!(other.batches().count(), other.batches_per_epoch());
        other.seek(&after(4));
        assert_eq!((other.batches().count(), other.epoch()), (0, 1));
    }
    let mut same = numbers(16, 4).shuffle(u64::MAX).drop_last(true).shard(1, 2).num_workers(1);
    same.seek(&after(3));
    assert_eq!(same.batches().count(), 1);
}
