//! MNIST's IDX files, and CIFAR's records. The first byte says where the labels end and the images begin.
#![no_main]

use furnace::data::{Dataset, LabeledImages, Split};
use furnace_fuzz::file;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&cut, rest)) = data.split_first() else { return };
    let (labels, images) = rest.split_at(rest.len().min(cut.into()));
    file("t10k-labels-idx1-ubyte", labels);
    file("t10k-images-idx3-ubyte", images);
    file("test.bin", rest);
    let path = file("test_batch.bin", rest);
    for read in [LabeledImages::mnist, LabeledImages::cifar10, LabeledImages::cifar100] {
        if let Ok(set) = read(path.parent().unwrap(), Split::Test) {
            assert_eq!(set.pixels().size(0), set.labels().numel());
            _ = set.get(0);
        }
    }
});
