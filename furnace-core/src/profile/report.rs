//! A profile as tables, and as a trace for Perfetto.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Event, Record};
use crate::dispatch::origin::Origin;
use crate::{Error, ErrorKind, Result};

/// The most rows that a printed table has.
const SHOWN_ROWS: usize = 25;

/// The result of [`profile`](crate::profile). It prints as a table by operation, a table by line, and remarks on memory traffic.
#[derive(Clone)]
#[must_use]
pub struct Profile {
    events: Vec<Event>,
    remarks: Vec<(Origin, String)>,
    start: Instant,
    elapsed: Duration,
}

/// The totals of some kernels in a [`Profile`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ProfileRow {
    /// The operation or the `file:line`, with ` (backward)` for work in its backward pass.
    pub name: String,
    /// The number of kernels that ran.
    pub calls: usize,
    /// Their time, with that of allocating their results.
    pub time: Duration,
    /// The bytes of their operands and results, counting a broadcast element once.
    pub bytes: usize,
    /// Their arithmetic: two for a multiply-add, and one for each element of a function or reduction.
    pub flops: usize,
    /// The blocks that the pool took from the system meanwhile.
    pub allocations: usize,
    /// The blocks that it had cached.
    pub pool_hits: usize,
    /// The most tensor memory that the process had in use just after one of them.
    pub peak_bytes: usize,
}

fn with_pass(origin: Origin, name: impl fmt::Display) -> String {
    format!("{name}{}", if origin.backward { " (backward)" } else { "" })
}

fn line_of(origin: Origin) -> String {
    with_pass(origin, format_args!("{}:{}", origin.location.file(), origin.location.line()))
}

impl Event {
    /// A fused kernel or a whole loop does the work of several operations, and so goes by its own name.
    fn operation(&self) -> String {
        with_pass(self.origin, if self.is_combined { &self.kernel } else { self.origin.operation })
    }

    fn line(&self) -> String {
        line_of(self.origin)
    }
}

impl Profile {
    pub(super) fn new(Record { events, remarks }: Record, start: Instant, elapsed: Duration) -> Profile {
        Profile { events, remarks, start, elapsed }
    }

    fn rows(&self, name: fn(&Event) -> String) -> Vec<ProfileRow> {
        let mut rows = BTreeMap::<String, ProfileRow>::new();
        for event in &self.events {
            let row = rows.entry(name(event)).or_default();
            row.calls += 1;
            row.time += event.duration;
            row.bytes += event.bytes;
            row.flops += event.flops;
            row.allocations += event.allocations;
            row.pool_hits += event.pool_hits;
            row.peak_bytes = row.peak_bytes.max(event.used_bytes);
        }
        let mut rows: Vec<_> = rows.into_iter().map(|(name, row)| ProfileRow { name, ..row }).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.time));
        rows
    }

    /// The totals for each operation, the slowest first.
    pub fn by_operation(&self) -> Vec<ProfileRow> {
        self.rows(Event::operation)
    }

    /// The totals for each line that called an operation, the slowest first. Backward work goes by its forward line.
    pub fn by_line(&self) -> Vec<ProfileRow> {
        self.rows(Event::line)
    }

    /// Each place where a large tensor was read with gaps or against its order in memory, or was copied without being asked, and
    /// each call of a compiled function that ran eagerly.
    pub fn remarks(&self) -> Vec<String> {
        let mut counts = BTreeMap::<String, usize>::new();
        for (origin, remark) in &self.remarks {
            *counts.entry(format!("{}: {}: {remark}", line_of(*origin), origin.operation)).or_default() += 1;
        }
        counts
            .into_iter()
            .map(|(remark, count)| if count > 1 { format!("{remark} ({count} times)") } else { remark })
            .collect()
    }

    /// Every kernel on a timeline, with the memory in use, in the JSON of Chrome's trace events, which Perfetto opens.
    pub fn chrome_trace(&self) -> String {
        let microseconds = |duration: Duration| duration.as_secs_f64() * 1e6;
        let entries = self.events.iter().map(|event| {
            let (start, duration) = (microseconds(event.start - self.start), microseconds(event.duration));
            let [name, kernel, line] = [&event.operation(), &event.kernel, &event.line()].map(|text| json_string(text));
            let Event { bytes, flops, used_bytes, .. } = event;
            format!(
                r#"{{"name":{name},"ph":"X","pid":1,"tid":1,"ts":{start:.3},"dur":{duration:.3},"args":{{"kernel":{kernel},"line":{line},"bytes":{bytes},"flops":{flops}}}}},
{{"name":"memory","ph":"C","pid":1,"ts":{start:.3},"args":{{"bytes":{used_bytes}}}}}"#
            )
        });
        format!("{{\"traceEvents\":[\n{}\n]}}\n", entries.collect::<Vec<_>>().join(",\n"))
    }

    /// Writes [`chrome_trace`](Self::chrome_trace) to a file, atomically.
    pub fn write_chrome_trace(&self, path: impl AsRef<Path>) -> Result<()> {
        let failed = |error| {
            Error::new(
                ErrorKind::Io,
                "write_chrome_trace",
                format_args!("cannot write {}: {error}", path.as_ref().display()),
            )
        };
        furnace_atomic::replace(path.as_ref(), |file| std::io::Write::write_all(file, self.chrome_trace().as_bytes()))
            .map_err(failed)
    }
}

fn json_string(text: &str) -> String {
    let escape = |letter: char| {
        if letter < ' ' || "\"\\".contains(letter) { format!("\\u{:04x}", letter as u32) } else { letter.to_string() }
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn table(f: &mut fmt::Formatter<'_>, title: &str, rows: &[ProfileRow]) -> fmt::Result {
    let shown = &rows[..rows.len().min(SHOWN_ROWS)];
    let width = shown.iter().map(|row| row.name.chars().count()).fold(title.len(), usize::max);
    writeln!(f, "\n{title:width$}   calls         ms   MB moved  GFLOP/s  allocs  pool hits   peak MB")?;
    for ProfileRow { name, calls, time, bytes, flops, allocations, pool_hits, peak_bytes } in shown {
        let (seconds, [moved, peak]) =
            (time.as_secs_f64().max(1e-9), [bytes, peak_bytes].map(|&bytes| bytes as f64 / 1e6));
        let (ms, rate) = (seconds * 1e3, *flops as f64 / seconds / 1e9);
        writeln!(
            f,
            "{name:width$} {calls:7} {ms:10.3} {moved:10.2} {rate:8.1} {allocations:7} {pool_hits:10} {peak:9.2}"
        )?;
    }
    if rows.len() > shown.len() { writeln!(f, "and {} more", rows.len() - shown.len()) } else { Ok(()) }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_kernels: Duration = self.events.iter().map(|event| event.duration).sum();
        writeln!(f, "{} kernels took {in_kernels:.3?} of {:.3?}", self.events.len(), self.elapsed)?;
        table(f, "operation", &self.by_operation())?;
        table(f, "line", &self.by_line())?;
        self.remarks().iter().try_for_each(|remark| write!(f, "\n{remark}"))
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
