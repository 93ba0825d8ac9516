//! Greedy colourings of a pattern (Gebremedhin, Manne and Pothen, *What Color Is Your Jacobian?*, 2005).
//!
//! Columns that share no row can share a colour: one product with the sum of their unit vectors then has all their entries.

use std::cmp::Reverse;

use furnace_core::internal::errors::ensure;

const UNCOLOURED: usize = usize::MAX;

/// A pattern in the compressed sparse row format.
#[derive(PartialEq, Eq)]
pub(super) struct Rows {
    pub(super) width: usize,
    pub(super) starts: Vec<usize>,
    pub(super) columns: Vec<usize>,
}

impl Rows {
    #[track_caller]
    pub(super) fn new([height, width]: [usize; 2], coordinates: impl IntoIterator<Item = (usize, usize)>) -> Rows {
        let mut entries: Vec<(usize, usize)> = coordinates.into_iter().collect();
        for (row, column) in &entries {
            let is_inside = *row < height && *column < width;
            ensure!(
                is_inside,
                Index,
                "Sparsity",
                "the entry ({row}, {column}) is outside the shape [{height}, {width}]"
            );
        }
        entries.sort_unstable();
        entries.dedup();
        let starts = (0..=height).map(|row| entries.partition_point(|entry| entry.0 < row)).collect();
        Rows { width, starts, columns: entries.iter().map(|entry| entry.1).collect() }
    }

    /// A square pattern with these entries and their mirror images.
    #[track_caller]
    pub(super) fn mirrored(size: usize, coordinates: impl IntoIterator<Item = (usize, usize)>) -> Rows {
        Rows::new([size; 2], coordinates.into_iter().flat_map(|(row, column)| [(row, column), (column, row)]))
    }

    pub(super) fn height(&self) -> usize {
        self.starts.len() - 1
    }

    fn row(&self, row: usize) -> &[usize] {
        &self.columns[self.starts[row]..self.starts[row + 1]]
    }

    pub(super) fn coordinates(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.height()).flat_map(|row| self.row(row).iter().map(move |&column| (row, column)))
    }

    fn transposed(&self) -> Rows {
        Rows::new([self.width, self.height()], self.coordinates().map(|(row, column)| (column, row)))
    }

    fn longest(&self) -> usize {
        (0..self.height()).map(|row| self.row(row).len()).max().unwrap_or(0)
    }
}

/// What has colours.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// For forward mode.
    Columns,
    /// For reverse mode.
    Rows,
    /// The columns of a symmetric matrix, of which an entry or its mirror image can be read.
    Symmetric,
}

#[derive(PartialEq, Eq)]
pub(super) struct Colouring {
    pub(super) mode: Mode,
    pub(super) count: usize,
    pub(super) colours: Vec<usize>,
    /// For each entry, its position in the products, which are laid end to end in the order of their colours.
    pub(super) sources: Vec<usize>,
}

impl Colouring {
    fn new(mode: Mode, colours: Vec<usize>, sources: Vec<usize>) -> Colouring {
        Colouring { mode, count: colours.iter().max().map_or(0, |last| last + 1), colours, sources }
    }

    /// The columns need at least as many colours as the longest row has entries. So a dense row is left to reverse mode.
    pub(super) fn of_jacobian(rows: &Rows) -> Colouring {
        let columns = rows.transposed();
        if rows.longest() <= columns.longest() {
            let colours = colour_apart(&columns, rows);
            let sources = rows.coordinates().map(|(row, column)| colours[column] * rows.height() + row).collect();
            Colouring::new(Mode::Columns, colours, sources)
        } else {
            let colours = colour_apart(rows, &columns);
            let sources = rows.coordinates().map(|(row, column)| colours[row] * rows.width + column).collect();
            Colouring::new(Mode::Rows, colours, sources)
        }
    }

    /// A star colouring: two neighbours of a vertex may share a colour, if the vertex has a lower one.
    pub(super) fn of_hessian(rows: &Rows) -> Colouring {
        let size = rows.height();
        // A vertex with many neighbours comes first, so that it gets a low colour.
        let mut order: Vec<usize> = (0..size).collect();
        order.sort_by_key(|&vertex| Reverse(rows.row(vertex).len()));
        let colours = colour_greedily(size, order, |vertex, colours, forbid| {
            for &near in rows.row(vertex).iter().filter(|&&near| near != vertex) {
                forbid(colours[near]);
                if colours[near] > 0 {
                    rows.row(near)
                        .iter()
                        .filter(|&&far| colours[far] < colours[near])
                        .for_each(|&far| forbid(colours[far]));
                }
            }
        });
        // So of two neighbours, the one with the lower colour is the only one of that colour in the other's row.
        let source = |(row, column): (usize, usize)| match colours[column] <= colours[row] {
            true => colours[column] * size + row,
            false => colours[row] * size + column,
        };
        let sources = rows.coordinates().map(source).collect();
        Colouring::new(Mode::Symmetric, colours, sources)
    }
}

/// Colours the rows of `lines` so that those with a column in common differ. `across` is its transpose.
fn colour_apart(lines: &Rows, across: &Rows) -> Vec<usize> {
    colour_greedily(lines.height(), 0..lines.height(), |line, colours, forbid| {
        for &crossing in lines.row(line) {
            across.row(crossing).iter().for_each(|&other| forbid(colours[other]));
        }
    })
}

/// Gives each vertex in turn the lowest colour that `conflicts` does not forbid, which sees the colours so far.
fn colour_greedily(
    size: usize,
    order: impl IntoIterator<Item = usize>,
    conflicts: impl Fn(usize, &[usize], &mut dyn FnMut(usize)),
) -> Vec<usize> {
    let mut colours = vec![UNCOLOURED; size];
    // For each colour, the last vertex that could not have it.
    let mut forbidden_to = vec![None; size];
    for vertex in order {
        conflicts(vertex, &colours, &mut |colour| {
            if colour != UNCOLOURED {
                forbidden_to[colour] = Some(vertex);
            }
        });
        colours[vertex] = forbidden_to.iter().position(|&last| last != Some(vertex)).expect("a colour is unused");
    }
    colours
}
