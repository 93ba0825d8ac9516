//! The committed table of timings: a row for each variant of each training graph, the hand-written rule's first.

use crate::Outcome;
use crate::score::{Counts, TERMS};

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub graph: String,
    pub variant: String,
    pub nanoseconds: f64,
    pub counts: Counts,
}

fn header() -> String {
    format!("graph,variant,nanoseconds,{}", TERMS.join(","))
}

pub fn to_text(rows: &[Row]) -> String {
    let line = |Row { graph, variant, nanoseconds, counts }: &Row| {
        format!("{graph},{variant},{nanoseconds:.0},{}\n", counts.map(|count| count.to_string()).join(","))
    };
    header() + "\n" + &rows.iter().map(line).collect::<String>()
}

/// The rows of each graph.
pub fn parse(text: &str) -> Outcome<Vec<Vec<Row>>> {
    let mut lines = text.lines();
    if lines.next() != Some(&header()) {
        return Err("the table of timings has other columns than the score's terms; run `measure`".into());
    }
    let row = |line: &str| {
        let mut cells = line.split(',');
        let (graph, variant) = (cells.next()?.to_owned(), cells.next()?.to_owned());
        let numbers: Vec<f64> = cells.map(|cell| cell.parse().ok()).collect::<Option<_>>()?;
        let (&nanoseconds, counts) = numbers.split_first().filter(|(time, _)| **time > 0.0)?;
        Some(Row { graph, variant, nanoseconds, counts: counts.try_into().ok()? })
    };
    let checked = |(line, number)| row(line).ok_or(format!("line {number} of the table of timings is malformed"));
    let rows = lines.zip(2..).map(checked).collect::<Result<Vec<Row>, _>>()?;
    Ok(rows.chunk_by(|a, b| a.graph == b.graph).map(<[Row]>::to_vec).collect())
}

pub fn load() -> Outcome<Vec<Vec<Row>>> {
    parse(&crate::read(crate::TIMINGS)?)
}
