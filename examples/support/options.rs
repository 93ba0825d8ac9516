//! The command line: plain words, `--name VALUE`, `--name=VALUE` and `--help`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

const PROGRAM: &str = env!("CARGO_CRATE_NAME");

pub struct Options {
    usage: String,
    values: HashMap<&'static str, OsString>,
}

impl Options {
    /// Reads the command line, and seeds the random generator. Each option is a name, a default (empty for none) and a meaning.
    /// A name in capitals stands for a plain word, which must be given unless it has a default.
    pub fn parse(about: &str, own: &[[&'static str; 3]]) -> Options {
        let words: Vec<_> =
            own.iter().map(|[name, ..]| *name).filter(|name| name.starts_with(char::is_uppercase)).collect();
        let usage = format!("{about}\n\nUsage: {} [OPTIONS]\n", [&[PROGRAM], &words[..]].concat().join(" "));
        let mut options = Options { usage, values: HashMap::new() };
        for &[name, default, meaning] in own.iter().chain([&["seed", "0", "the seed of all random numbers"]]) {
            let note = if default.is_empty() { String::new() } else { format!(" [default: {default}]") };
            let shown = if words.contains(&name) { name.to_owned() } else { format!("--{name}") };
            options.usage += &format!("\n  {shown:<13} {meaning}{note}");
            options.values.insert(name, default.into());
        }
        let (mut arguments, mut unfilled) = (std::env::args_os().skip(1), words.iter());
        while let Some(argument) = arguments.next() {
            let argument = argument.to_string_lossy();
            if argument == "--help" || argument == "-h" {
                println!("{}", options.usage);
                std::process::exit(0);
            }
            if !argument.starts_with("--")
                && let Some(name) = unfilled.next()
            {
                options.values.insert(name, (*argument).into());
                continue;
            }
            let (flag, value) = match argument.split_once('=') {
                Some((flag, value)) => (flag, Some(value.into())),
                None => (&*argument, arguments.next()),
            };
            match (options.values.get_mut(flag.strip_prefix("--").unwrap_or("")), value) {
                (Some(place), Some(value)) if !value.is_empty() => *place = value,
                (Some(_), _) => options.refuse(&format!("`{flag}` needs a value")),
                (None, _) => options.refuse(&format!("cannot understand `{flag}`")),
            }
        }
        if let Some(name) = words.iter().find(|&name| options.values[name].is_empty()) {
            options.refuse(&format!("{name} is missing or empty"));
        }
        furnace::manual_seed(options.number("seed", 0) as u64);
        options
    }

    pub fn text(&self, name: &str) -> String {
        self.values[name].to_string_lossy().into_owned()
    }

    /// A whole number of at least 1.
    pub fn count(&self, name: &str) -> usize {
        self.number(name, 1)
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        (!self.values[name].is_empty()).then(|| self.values[name].clone().into())
    }

    /// Where the picture goes.
    pub fn out(&self) -> PathBuf {
        self.values["out"].clone().into()
    }

    pub fn refuse(&self, problem: &str) -> ! {
        eprintln!("{problem}\n\n{}", self.usage);
        std::process::exit(2)
    }

    /// A number in a range.
    pub fn real(&self, name: &str, range: std::ops::RangeInclusive<f64>) -> f64 {
        let most = if *range.end() == f64::MAX { "up".to_owned() } else { format!("to {}", range.end()) };
        let number = self.text(name).parse().ok().filter(|number| range.contains(number));
        number.unwrap_or_else(|| self.refuse(&format!("`--{name}` takes a number from {} {most}", range.start())))
    }

    fn number(&self, name: &str, least: u32) -> usize {
        match self.text(name).parse::<u32>() {
            Ok(number) if number >= least => number as usize,
            _ => self.refuse(&format!(
                "`--{name}` takes a whole number from {least} to {}, not `{}`",
                u32::MAX,
                self.text(name)
            )),
        }
    }
}
