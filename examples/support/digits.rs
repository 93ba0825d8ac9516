//! The 1,797 handwritten digits of Alpaydin and Kaynak (UCI, CC BY 4.0). See `DIGITS.md`.

use furnace::prelude::*;

/// Images of 64 pixels between 0 and 1, with their labels.
pub struct Digits {
    pub images: Tensor,
    pub labels: Tensor,
}

/// Gives the training set and the test set, which is every fifth digit.
pub fn load() -> (Digits, Digits) {
    let parse = |line: &str| line.split(',').map(|cell| cell.parse().expect("the file holds integers")).collect();
    let rows = tensor(include_str!("digits.csv").lines().map(parse).collect::<Vec<Vec<i64>>>());
    let held_out = (arange(0, rows.size(0), 1) % 5).eq(0);
    let digits = |rows: Tensor| Digits { images: rows.i((.., ..64)) / 16.0, labels: rows.i((.., 64)) };
    (digits(rows.i(!&held_out)), digits(rows.i(&held_out)))
}
