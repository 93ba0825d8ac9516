//! Samplers, collate functions, and what `map` keeps.

use furnace::Result;
use furnace::data::*;
use furnace::prelude::*;

use crate::support::{Scratch, assert_fails};

fn numbers(len: i64) -> TensorDataset<Tensor> {
    TensorDataset::new(arange(0, len, 1))
}

fn epoch(loader: &mut DataLoader<impl Dataset<Item = Tensor> + 'static>) -> Vec<Vec<f64>> {
    loader.batches().map(|batch| batch.unwrap().to_vec()).collect()
}

/// Example `i` is `i + 1` ones.
struct Ragged;

impl Dataset for Ragged {
    type Item = Tensor;

    fn len(&self) -> usize {
        4
    }

    fn get(&self, index: usize) -> Result<Tensor> {
        Ok(ones([index + 1]))
    }
}

/// Pads the examples of another data set.
struct Padded<D>(D, PadSequenceOptions);

impl<D: Dataset<Item = Tensor>> Dataset for Padded<D> {
    type Item = Tensor;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> Result<Tensor> {
        self.0.get(index)
    }

    fn batch(&self, indices: &[usize]) -> Result<Tensor> {
        // A default `batch` that is called from here must do its work.
        let examples = indices.iter().map(|&index| Ok(self.0.batch(&[index])?.squeeze(0)));
        Ok(pad_sequence_with(examples.collect::<Result<Vec<_>>>()?, self.1.clone()))
    }
}

#[test]
fn map_keeps_a_data_sets_own_batch_and_stacks_only_afterwards_without_one() {
    let padded = || Padded(Ragged, PadSequenceOptions::new().batch_first(true));
    let twice_mapped = Box::new(padded().subset([2, 0])).map(|x| x * 2).map(|x| x + 1);
    let expected = tensor([[3f32, 3.0, 3.0], [3.0, 1.0, 1.0]]);
    assert_eq!(twice_mapped.batch(&[0, 1]).unwrap(), expected);
    assert_eq!(DataLoader::new(twice_mapped, 2).num_workers(1).next_batch().unwrap().unwrap(), expected);

    let boxed: Box<dyn Dataset<Item = Tensor>> = Box::new(Ragged);
    assert_eq!(epoch(&mut DataLoader::new(boxed.subset([3, 1]).map(|x| x * 2).map(|x| x.sum()), 2)), [[8.0, 4.0]]);
    assert_fails(Ragged.batch(&[0, 1]), &["pad them in `collate_fn`"]);
    assert_fails(Padded(Ragged, PadSequenceOptions::new()).map(|x| x).batch(&[0, 3]), &["along dimension 0"]);
}

#[test]
fn an_examples_draws_depend_only_on_its_place_in_the_epoch() {
    let noise =
        |batch_size| DataLoader::new(numbers(12).map(|_| rand([])).map(|x| x + rand([])), batch_size).shuffle(3);
    let mut plain = noise(1);
    let (expected, next_epoch) = (epoch(&mut plain).concat(), epoch(&mut plain).concat());
    assert_eq!(epoch(&mut noise(5).num_workers(3)).concat(), expected);
    assert_eq!(epoch(&mut noise(4).collate_fn(|examples| stack(examples, 0))).concat(), expected);
    assert_eq!(epoch(&mut noise(12).shard(1, 3)), [&expected[4..8]]);
    let mut all = [expected, next_epoch].concat();
    all.sort_by(f64::total_cmp);
    all.dedup();
    assert_eq!(all.len(), 24);
}

#[test]
fn weights_decide_how_often_an_example_is_drawn() {
    let weights = tensor([1, 0, 3, 6]);
    let mut loader = DataLoader::new(numbers(4), 1000).sampler(WeightedRandomSampler::new(&weights, 9500), 0);
    let (first, second) = (epoch(&mut loader), epoch(&mut loader));
    assert!(first.len() == 10 && first != second);
    let shares = tensor(first.concat()).to(DType::I64).bincount(4) / 9500;
    assert!((&shares - &weights / 10).abs().max().item() < 0.02 && shares.i(1).item() == 0.0, "{shares}");

    let once_each = |count| WeightedRandomSampler::new(&weights, count).replacement(false);
    let drawn = DataLoader::new(numbers(4), 3).sampler(once_each(3), 0).next_batch().unwrap().unwrap();
    assert_eq!(drawn.sort(0, false).0, tensor([0, 2, 3]));
    assert_fails(catch(|| once_each(4)), &["cannot draw 4 different examples from the 3"]);
    assert_fails(catch(|| WeightedRandomSampler::new(&tensor([1, -1]), 1)), &["at least 0"]);
    assert_fails(
        catch(|| DataLoader::new(numbers(4), 3).shuffle(0).sampler(once_each(3), 0)),
        &["leave out `shuffle`"],
    );
    let too_many_weights = WeightedRandomSampler::new(&tensor([0, 0, 1]), 1);
    assert_fails(DataLoader::new(numbers(2), 1).sampler(too_many_weights, 0).next_batch().unwrap(), &["no example 2"]);
}

#[test]
fn buckets_give_every_example_once_with_little_padding() {
    let length = |index: f64| index * 37.0 % 101.0;
    let sampler = LengthBucketSampler::new((0..1003).map(|index| length(index.into()) as usize));
    let mut loader = DataLoader::new(numbers(1003), 10).sampler(sampler, 0);
    let batches = epoch(&mut loader);
    let longest: Vec<f64> =
        batches.iter().map(|batch| batch.iter().map(|&index| length(index)).fold(0.0, f64::max)).collect();
    // The mean length is 50, and the longest of ten random ones is about 91.
    assert!(longest.iter().sum::<f64>() / 101.0 < 53.0 && !longest[..10].is_sorted());
    assert_eq!(tensor(batches.concat()).sort(0, false).0, arange(0.0, 1003.0, 1.0));
    assert_ne!(batches, epoch(&mut loader));
}

#[test]
fn a_sampled_epoch_resumes_only_with_the_same_sampler() {
    let loader = |last_weight: i64| {
        let sampler = WeightedRandomSampler::new(&tensor([1, 1, 1, last_weight]), 40);
        DataLoader::new(numbers(4), 4).sampler(sampler, 7).num_workers(2)
    };
    let (scratch, mut first, mut resumed) = (Scratch::new(), loader(1), loader(1));
    epoch(&mut first);
    first.next_batch();
    let mut position = Position::default();
    save(scratch.path("position"), &first.position())
        .and_then(|()| load(scratch.path("position"), &mut position))
        .unwrap();
    resumed.seek(&position);
    assert_fails(catch(|| loader(9).seek(&resumed.position())), &["sampled by seed 7", "Position::new(2, 0)"]);
    assert_eq!(epoch(&mut resumed), epoch(&mut first));
}
