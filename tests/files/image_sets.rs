//! Images, and data sets of them.

use furnace::data::{Dataset, ImageFolder, LabeledImages, Split, load_image, make_grid, resize_image, save_image};
use furnace::prelude::*;

use crate::support::{Scratch, assert_fails, grey_png, gzip, idx};

#[test]
fn mnist_is_read_gzipped_or_not() {
    let scratch = Scratch::new();
    assert_fails(LabeledImages::mnist(&scratch.0, Split::Train), &["`train-images-idx3-ubyte`"]);
    scratch.write("raw/train-images-idx3-ubyte.gz", gzip(&idx(&[3, 2, 4])));
    scratch.write("train-labels.idx1-ubyte", idx(&[3]));
    let (image, label) = LabeledImages::mnist(&scratch.0, Split::Train).unwrap().get(2).unwrap();
    assert_eq!((image, label), (arange(16.0, 24.0, 1.0).reshape([1, 2, 4]) / 255, tensor(2_i64)));

    scratch.write("train-labels.idx1-ubyte", idx(&[4]));
    assert_fails(LabeledImages::mnist(&scratch.0, Split::Train), &["train-labels.idx1-ubyte", "4 labels", "3 images"]);
    scratch.write("train-labels.idx1-ubyte", idx(&[3, 2, 4]));
    assert_fails(LabeledImages::mnist(&scratch.0, Split::Train), &["not an IDX file of labels"]);
}

#[test]
fn two_data_sets_in_one_folder_never_mix() {
    for (first, second) in [("MNIST/raw", "FashionMNIST/raw"), (".", "MNIST/raw"), (".", "raw")] {
        let scratch = Scratch::new();
        for split in ["train", "t10k"] {
            scratch.write(&format!("{second}/{split}-images-idx3-ubyte"), idx(&[3, 1, 1]));
            scratch.write(&format!("{second}/{split}-labels-idx1-ubyte"), idx(&[3]));
        }
        let read = |split| LabeledImages::mnist(&scratch.0, split).map(|set| set.pixels().size(-1));
        assert_eq!(read(Split::Test).unwrap(), 1);
        scratch.write(&format!("{first}/train-images-idx3-ubyte"), idx(&[3, 2, 2]));
        assert_fails(read(Split::Train), &["has no `train-labels"]);
        scratch.write(&format!("{first}/train-labels-idx1-ubyte"), idx(&[3]));
        assert_eq!(read(Split::Train).unwrap(), 2);
        assert_fails(read(Split::Test), &["has no `t10k-images"]);
    }
}

#[test]
fn sixteen_bits_are_kept() {
    let levels = [1u16, 200, 40_000, 65_535];
    let image =
        load_image(Scratch::new().write("deep.png", grey_png(4, 16, &[&levels.map(u16::to_be_bytes).concat()], None)));
    assert_eq!((image.unwrap().i((2, 0)) * 65_535).round().to_vec::<f32>(), levels.map(f32::from));
}

#[test]
fn a_png_is_turned_upright() {
    // What Pillow's `exif_transpose` gives for each value of the tag.
    let upright = ["123 456", "321 654", "654 321", "456 123", "14 25 36", "41 52 63", "63 52 41", "36 25 14"];
    for (tag, expected) in (1..).zip(upright) {
        let big_endian = [b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0", &[tag, 0, 0, 0, 0, 0, 0][..]].concat();
        let little_endian =
            [b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0", &[tag, 0, 0, 0, 0, 0, 0, 0][..]].concat();
        for (exif, after_pixels) in [(big_endian, false), (little_endian, true)] {
            let png = grey_png(3, 8, &[b"123", b"456"], Some((b"eXIf", &exif, after_pixels)));
            let levels = (load_image(Scratch::new().write("turned.png", png)).unwrap().i(0) * 255).round();
            let rows: Vec<_> = levels.unbind(0).iter().map(|row| String::from_utf8(row.to_vec()).unwrap()).collect();
            assert_eq!(rows.join(" "), expected);
        }
    }
}

#[test]
fn cifar_has_planes_of_colour_after_its_labels() {
    let scratch = Scratch::new();
    let record = |labels: &[u8]| [labels, &[0; 1024], &[51; 1024], &[255; 1024]].concat();
    (1..=5).for_each(|n| drop(scratch.write(&format!("cifar-10-batches-bin/data_batch_{n}.bin"), record(&[n]))));
    let (images, labels) = LabeledImages::cifar10(&scratch.0, Split::Train).unwrap().batch(&[4, 0]).unwrap();
    assert!(images.allclose(tensor([0.0f32, 0.2, 1.0]).reshape([3, 1, 1]).expand([2, 3, 32, 32])));
    assert_eq!(labels, tensor([5_i64, 1]));
    scratch.write("test.bin", [record(&[19, 99]), record(&[0, 42])].concat());
    assert_eq!(LabeledImages::cifar100(&scratch.0, Split::Test).unwrap().labels(), &tensor([99_i64, 42]));
    scratch.write("test.bin", record(&[0, 100]));
    assert_fails(LabeledImages::cifar100(&scratch.0, Split::Test), &["test.bin", "label 100"]);
}

#[test]
fn a_grid_survives_png() {
    let (scratch, images) = (Scratch::new(), randint(0..256, [5, 3, 4, 6]) / 255);
    save_image(scratch.path("grid.png"), &make_grid(&images, 3)).unwrap();
    let grid = load_image(scratch.path("grid.png")).unwrap();
    assert_eq!(grid.shape(), [3, 14, 26]);
    assert!(grid.i((.., 8..12, 10..16)).allclose(images.i(4)) && grid.sum().allclose(images.sum()));
    assert_fails(catch(|| save_image(scratch.path("batch.png"), &images)), &["make_grid"]);
}

#[test]
fn resizing_matches_pillow() {
    let row = tensor([[0.0f32, 1.0, 0.0, 0.0, 0.5, 1.0, 1.0]]);
    // Image.fromarray(row).resize((width, 1), Image.BICUBIC)
    for expected in [
        tensor([0.419355, 0.197802, 0.925403]),
        tensor([-0.060570, 0.597182, 0.867188, 0.029812, -0.076781, 0.138031, 0.525594, 0.910156, 1.032236, 1.000000]),
    ] {
        assert!((resize_image(&row, 1, expected.numel()) - &expected).abs().max().item() < 1e-5);
        assert!((resize_image(&row.t(), expected.numel(), 1).t() - &expected).abs().max().item() < 1e-5);
    }
}

#[test]
fn folders_are_classes() {
    let scratch = Scratch::new();
    save_image(scratch.path("dog/puppies/a.PNG"), &ones([4, 9, 7])).unwrap();
    save_image(scratch.path("cat/b.png"), &zeros([3, 5])).unwrap();
    for clutter in ["cat/._b.png", "cat/Thumbs.db", ".ipynb_checkpoints/c.png", "labels.txt"] {
        scratch.write(clutter, "not an image");
    }
    let folder = ImageFolder::open(&scratch.0).unwrap().resize(4, 4);
    let (images, labels) = folder.batch(&[0, 1]).unwrap();
    assert_eq!((folder.classes().join(" "), folder.len(), &labels), ("cat dog".into(), 2, &tensor([0_i64, 1])));
    assert!(images.allclose(labels.to(DType::F32).reshape([2, 1, 1, 1]).expand([2, 3, 4, 4])));
    scratch.write("cat/b.png", "not an image");
    assert_fails(folder.get(0), &["b.png"]);
    assert_fails(ImageFolder::open(scratch.path("cat")), &["no folders"]);
}

/// The sample is 32 wide and 16 high, red on the left and blue on the right, and tagged to be turned clockwise.
#[test]
#[cfg(feature = "image")]
fn a_photograph_is_turned_upright_and_must_be_whole() {
    let path = crate::support::sample("turned.jpg");
    let image = load_image(&path).unwrap();
    assert_eq!(image.shape(), [3, 32, 16]);
    assert_eq!(
        stack([image.i((.., 2, 8)), image.i((.., 29, 8))], 0).round(),
        tensor([[1.0f32, 0.0, 0.0], [0.0, 0.0, 1.0]])
    );
    let whole = std::fs::read(path).unwrap();
    assert_fails(load_image(Scratch::new().write("cut.jpg", &whole[..whole.len() - 9])), &["cut.jpg", "cut short"]);
}
