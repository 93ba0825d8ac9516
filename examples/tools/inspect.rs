//! Prints what is in a file of tensors or a table, and converts it to another format.

use std::char::ParseCharError;
use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser};
use furnace::io::{self, CsvOptions, LoadOptions, SaveOptions};
use furnace::prelude::*;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Prints the names, shapes, dtypes and summary values in a file.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// Safetensors, an index of shards, a model's folder, .gguf, .npy, .npz, .pt, .pth, .csv or .tsv
    file: PathBuf,
    /// Also write the tensors as .safetensors, .npz or .npy
    #[arg(long, value_name = "OUT")]
    save: Option<PathBuf>,
    /// Whether to compress an .npz file
    #[arg(long)]
    compress: Option<bool>,
    /// Leave out the names at or under this one; may be repeated
    #[arg(long, value_name = "PATH")]
    skip: Vec<String>,
    /// Whether to read eight-bit floats, as f32
    #[arg(long)]
    cast: Option<bool>,
    #[command(flatten)]
    table: Option<Table>,
}

// The aliases are the library's names, which its errors suggest.
#[derive(Args)]
#[command(next_help_heading = "For tables, where the file does not show it")]
struct Table {
    /// The character between cells, or `tab`
    #[arg(long, value_name = "CHARACTER", value_parser = separator)]
    separator: Option<char>,
    /// Whether the first row names the columns
    #[arg(long)]
    header: Option<bool>,
    /// Whether numbers have a comma for their decimal mark
    #[arg(long, alias = "decimal_comma")]
    decimal_comma: Option<bool>,
    /// The number that a missing cell becomes
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    missing: Option<f64>,
    /// Lines to leave out above the header
    #[arg(long, alias = "skip_lines", value_name = "N")]
    skip_lines: Option<usize>,
    /// Rows to leave out below the header
    #[arg(long, alias = "skip_rows", value_name = "N")]
    skip_rows: Option<usize>,
    /// Rows to leave out at the end
    #[arg(long, alias = "skip_footer", value_name = "N")]
    skip_footer: Option<usize>,
    /// Whether a line without any value is a row of missing cells
    #[arg(long, alias = "keep_empty_rows")]
    keep_empty_rows: Option<bool>,
    /// Whether quotes enclose cells
    #[arg(long)]
    quoting: Option<bool>,
}

fn separator(word: &str) -> Result<char, ParseCharError> {
    if word == "tab" { Ok('\t') } else { word.parse() }
}

/// Sets one of the library's options, if the command line has a value for it.
fn given<O, V>(options: O, set: impl FnOnce(O, V) -> O, value: Option<V>) -> O {
    match value {
        Some(value) => set(options, value),
        None => options,
    }
}

impl Table {
    fn options(self) -> CsvOptions {
        let mut options = CsvOptions::default();
        options = given(options, CsvOptions::separator, self.separator);
        options = given(options, CsvOptions::header, self.header);
        options = given(options, CsvOptions::decimal_comma, self.decimal_comma);
        options = given(options, CsvOptions::missing, self.missing);
        options = given(options, CsvOptions::skip_lines, self.skip_lines);
        options = given(options, CsvOptions::skip_rows, self.skip_rows);
        options = given(options, CsvOptions::skip_footer, self.skip_footer);
        options = given(options, CsvOptions::keep_empty_rows, self.keep_empty_rows);
        given(options, CsvOptions::quoting, self.quoting)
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

fn read_table(file: &Path, options: CsvOptions) -> Outcome<(BTreeMap<String, Tensor>, Vec<Line>)> {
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

fn run(Options { file, save, compress, skip, cast, table }: Options) -> Outcome<()> {
    let name = file.to_string_lossy().to_lowercase();
    let ending = Path::new(name.trim_end_matches(".gz")).extension().unwrap_or_default().to_string_lossy();
    let (tensors, mut lines) = if table.is_some() || ["csv", "tsv", "tab", "txt", "data"].contains(&&*ending) {
        read_table(&file, table.map(Table::options).unwrap_or_default())?
    } else {
        let loading = skip.iter().fold(LoadOptions::new(), |loading, path| loading.skip(path));
        let (tensors, report) = io::load_map_with(&file, given(loading, LoadOptions::cast, cast))?;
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
    if let Some(out) = save {
        io::save_with(out, &tensors, given(SaveOptions::new(), SaveOptions::compress, compress))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = run(Options::parse()) {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
