//! Prints what is in a file of tensors or a table, and converts it to another format.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use furnace::io::{self, CsvOptions, LoadOptions, SaveOptions};
use furnace::prelude::*;

const USAGE: &str = "Prints the names, shapes, dtypes and summary values in a file.

Usage: inspect FILE [OPTIONS]

FILE is safetensors, an index of shards, a model's folder, .gguf, .npy, .npz, .pt, .pth, .csv or .tsv.

  --save OUT                  also write the tensors as .safetensors, .npz or .npy
  --compress true|false       whether to compress an .npz file
  --skip PATH                 leave out the names at or under it
  --cast true|false           whether to read eight-bit floats, as f32

For tables, where the file does not show it:
  --separator CHARACTER|tab   --header true|false   --decimal-comma true|false   --missing VALUE
  --skip-lines N (above the header)   --skip-rows N (below it)   --skip-footer N
  --keep-empty-rows true|false   --quoting true|false";

type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(Default)]
struct Arguments {
    file: Option<String>,
    out: Option<String>,
    loading: LoadOptions,
    saving: SaveOptions,
    table: Option<CsvOptions>,
}

fn parse(mut words: impl Iterator<Item = String>) -> Outcome<Arguments> {
    let mut parsed = Arguments::default();
    while let Some(word) = words.next() {
        let Some(option) = word.strip_prefix("--") else {
            if parsed.file.replace(word).is_some() {
                return Err("give one file".into());
            }
            continue;
        };
        let (name, value) = match option.split_once('=') {
            Some((name, value)) => (name, value.to_owned()),
            None => (option, words.next().ok_or(format!("{word} needs a value"))?),
        };
        parsed.set(&name.replace('_', "-"), &value).map_err(|error| format!("--{name} {value}: {error}"))?;
    }
    Ok(parsed)
}

impl Arguments {
    fn set(&mut self, name: &str, value: &str) -> Outcome<()> {
        let table = self.table.clone().unwrap_or_default();
        match name {
            "save" => self.out = Some(value.to_owned()),
            "compress" => self.saving = SaveOptions::new().compress(value.parse()?),
            "skip" => self.loading = self.loading.clone().skip(value),
            "cast" => self.loading = self.loading.clone().cast(value.parse()?),
            "keep-empty-rows" => self.table = Some(table.keep_empty_rows(value.parse()?)),
            "quoting" => self.table = Some(table.quoting(value.parse()?)),
            "separator" => self.table = Some(table.separator(if value == "tab" { '\t' } else { value.parse()? })),
            "header" => self.table = Some(table.header(value.parse()?)),
            "decimal-comma" => self.table = Some(table.decimal_comma(value.parse()?)),
            "missing" => self.table = Some(table.missing(value.parse()?)),
            "skip-lines" => self.table = Some(table.skip_lines(value.parse::<usize>()?)),
            "skip-rows" => self.table = Some(table.skip_rows(value.parse::<usize>()?)),
            "skip-footer" => self.table = Some(table.skip_footer(value.parse::<usize>()?)),
            _ => return Err("there is no such option".into()),
        }
        Ok(())
    }
}

/// Six significant digits.
fn short(value: f64) -> String {
    let rounded: f64 = format!("{value:.5e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) { format!("{rounded}") } else { format!("{rounded:e}") }
}

fn summary(tensor: &Tensor) -> String {
    match tensor.numel() {
        0 => return "empty".to_owned(),
        1 if tensor.is_floating_point() => return short(tensor.item()),
        1 => return tensor.item_as::<i64>().to_string(),
        _ => {}
    }
    let mut values = tensor.to_vec::<f64>();
    values.retain(|value| value.is_finite());
    let mut parts = Vec::new();
    if !values.is_empty() {
        let finite = cpu().tensor(&values);
        let figures = [("min", finite.min()), ("mean", finite.mean()), ("max", finite.max()), ("std", finite.std())];
        parts.extend(figures.map(|(name, figure)| format!("{name} {}", short(figure.item()))));
    }
    if values.len() < tensor.numel() {
        parts.push(format!("{} not finite", tensor.numel() - values.len()));
    }
    parts.join("  ")
}

/// A name, a shape, a dtype and a summary.
type Line = [String; 4];

fn describe(name: &str, tensor: &Tensor) -> Line {
    [name.to_owned(), format!("{:?}", tensor.shape()), tensor.dtype().to_string(), summary(tensor)]
}

fn read_table(file: &str, options: CsvOptions) -> Outcome<(BTreeMap<String, Tensor>, Vec<Line>)> {
    let (table, mut tensors, mut lines) = (io::read_csv_with(file, options)?, BTreeMap::new(), Vec::new());
    for name in table.names() {
        if table.is_numeric(name)? {
            let column = table.column_as(name, DType::F64)?;
            lines.push(describe(name, &column));
            tensors.insert(name.clone(), column);
        } else {
            let distinct = format!("{} distinct", BTreeSet::from_iter(table.text(name)?).len());
            lines.push([name.clone(), format!("[{}]", table.len()), "text".to_owned(), distinct]);
        }
    }
    Ok((tensors, lines))
}

fn run(file: &str, Arguments { out, loading, saving, table, .. }: Arguments) -> Outcome<()> {
    let ending =
        Path::new(file.trim_end_matches(".gz")).extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let (tensors, mut lines) = if table.is_some() || ["csv", "tsv", "tab", "txt", "data"].contains(&&*ending) {
        read_table(file, table.unwrap_or_default())?
    } else {
        let (tensors, report) = io::load_map_with(file, loading)?;
        let mut lines: Vec<_> =
            furnace::catch(|| tensors.iter().map(|(name, tensor)| describe(name, tensor)).collect())?;
        let passed_over = |name| [name, String::new(), String::new(), "no tensor; passed over".to_owned()];
        lines.extend(report.passed_over.into_iter().map(passed_over));
        (tensors, lines)
    };
    // A name is a stranger's text, and must not be able to steer the terminal.
    lines.iter_mut().for_each(|[name, ..]| *name = name.replace(char::is_control, "\u{FFFD}"));
    let widest = |field: usize| lines.iter().map(|line| line[field].chars().count()).max().unwrap_or(0).min(80);
    let (names, shapes, mut stdout) = (widest(0), widest(1), std::io::stdout().lock());
    for [name, shape, dtype, summary] in &lines {
        writeln!(stdout, "{name:names$}  {shape:shapes$}  {dtype:4}  {summary}")?;
    }
    let elements: usize = tensors.values().map(Tensor::numel).sum();
    writeln!(stdout, "tensors: {}, elements: {elements}", tensors.len())?;
    Ok(out.map_or(Ok(()), |out| io::save_with(out, &tensors, saving))?)
}

fn main() -> ExitCode {
    if std::env::args().any(|word| word == "--help" || word == "-h") {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    let (problem, code) = match parse(std::env::args().skip(1)) {
        Ok(mut arguments) => match arguments.file.take().map(|file| run(&file, arguments)) {
            Some(Ok(())) => return ExitCode::SUCCESS,
            Some(Err(error)) => (error.to_string(), 1),
            None => (format!("name a file\n\n{USAGE}"), 2),
        },
        Err(error) => (format!("{error}\n\n{USAGE}"), 2),
    };
    eprintln!("{problem}");
    ExitCode::from(code)
}
