//! Printing, laid out as PyTorch prints.

use std::fmt::{self, Write};

use crate::dispatch::Mark;
use crate::layout::Dims;
use crate::{DType, Tensor, cat};

const PREFIX: &str = "tensor(";
const LINE_WIDTH: usize = 80;
/// A tensor with more elements than this shows only the edges of each dimension.
const SUMMARY_THRESHOLD: usize = 1000;
const EDGE_ITEMS: usize = 3;

/// The precision of the format, as in `{x:.2}`, sets the digits after the point. The default is 4.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_number() {
            return self.example().map_or_else(|| "<no value>".to_owned(), |number| number.to_string()).fmt(f);
        }
        let values = &self.parts().map_or_else(|| shown(self), |parts| parts.map(shown));
        let real = self.parts().map_or(self, |parts| &parts.real);
        let mut text = PREFIX.to_owned();
        let mut suffixes = Vec::new();
        let absent = shown(real).peek().is_none();
        if values.numel() == 0 || absent {
            text.push_str(if absent { "<no values>" } else { "[]" });
            if values.ndim() != 1 || absent {
                let sizes: Vec<_> = values.shape().iter().map(usize::to_string).collect();
                suffixes.push(format!("size=({})", sizes.join(", ")));
            }
        } else {
            crate::dispatch::untraced(|| Cells::of(values, f.precision().unwrap_or(4))).write(&mut text, 0, 0)?;
        }
        if !self.device().name().starts_with("cpu") {
            suffixes.insert(0, format!("device='{}'", self.device()));
        }
        let implied = self.dtype().to_real() == DType::F32
            || (values.numel() > 0 && matches!(self.dtype(), DType::I64 | DType::Bool));
        if !implied {
            suffixes.push(format!("dtype={}", self.dtype()));
        }
        suffixes.extend(self.quantization().map(|format| format!("quantization={format}")));
        for tracked in real.layers().filter(|tracked| tracked.level.is_live()) {
            suffixes.push(match tracked.mark {
                Mark::Batch => "batched".to_owned(),
                _ if tracked.level.is_outermost() => "requires_grad=True".to_owned(),
                _ => format!("tracked by {}", tracked.level.name()),
            });
        }
        let mut line = text.len() - text.rfind('\n').map_or(0, |newline| newline + 1) + 2;
        for suffix in suffixes {
            if line + suffix.len() + 2 > LINE_WIDTH {
                write!(text, ",\n{:1$}{suffix}", "", PREFIX.len())?;
                line = PREFIX.len() + suffix.len();
            } else {
                write!(text, ", {suffix}")?;
                line += suffix.len() + 2;
            }
        }
        write!(f, "{text})")
    }
}

fn shown(x: &Tensor) -> Tensor {
    match x.base().quantized() {
        // A quantised tensor must not keep the values that it is printed from.
        Some(quantized) if quantized.blocks.is_plain() => crate::dispatch::untraced(|| x.base().to_dense()),
        _ => x.base().dense().clone(),
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The elements that are shown, as text.
struct Cells {
    texts: Vec<String>,
    width: usize,
    shape: Dims,
    /// For each dimension, whether its middle is left out.
    elided: Vec<bool>,
}

impl Cells {
    fn of(tensor: &Tensor, precision: usize) -> Cells {
        let summarize = tensor.numel() > SUMMARY_THRESHOLD;
        let elided: Vec<bool> = tensor.shape().iter().map(|&size| summarize && size > 2 * EDGE_ITEMS).collect();
        let mut shown = tensor.clone();
        for dim in (0..tensor.ndim()).filter(|&dim| elided[dim]) {
            let tail = tensor.shape()[dim] - EDGE_ITEMS;
            shown = cat([shown.narrow(dim, 0, EDGE_ITEMS), shown.narrow(dim, tail, EDGE_ITEMS)], dim);
        }
        let (texts, width) = if tensor.is_floating_point() {
            format_floats(&shown.to_vec(), precision)
        } else if tensor.is_complex() {
            let [(real, real_width), (imag, imag_width)] =
                [shown.real(), shown.imag()].map(|part| format_floats(&part.to_vec(), precision));
            let join = |(real, imag): (&String, &String)| {
                format!("{real}{}{imag}j", if imag.starts_with('-') { "" } else { "+" })
            };
            (real.iter().zip(&imag).map(join).collect(), real_width + imag_width + 1)
        } else {
            let texts: Vec<String> = match tensor.dtype() {
                DType::Bool => {
                    shown.to_vec().into_iter().map(|value| if value { "True" } else { "False" }.into()).collect()
                }
                _ => shown.to_vec::<i64>().iter().map(i64::to_string).collect(),
            };
            let width = texts.iter().map(String::len).max().unwrap_or(1);
            (texts, width)
        };
        Cells { texts, width, shape: shown.shape().into(), elided }
    }

    /// Writes block number `block` among those whose outermost dimension is `dim`.
    fn write(&self, out: &mut String, dim: usize, block: usize) -> fmt::Result {
        let Some(&size) = self.shape.get(dim) else { return write!(out, "{:>1$}", self.texts[block], self.width) };
        let (indent, inner_dims) = (PREFIX.len() + dim, self.shape.len() - dim - 1);
        let per_line = if inner_dims == 0 { (LINE_WIDTH.saturating_sub(indent) / (self.width + 2)).max(1) } else { 1 };
        let mut items: Vec<_> = (0..size).map(Some).collect();
        if self.elided[dim] {
            items.insert(EDGE_ITEMS, None);
        }
        out.push('[');
        for (position, item) in items.into_iter().enumerate() {
            match position {
                0 => {}
                _ if position % per_line == 0 => {
                    write!(out, ",{}{:2$}", "\n".repeat(inner_dims.max(1)), "", indent + 1)?
                }
                _ => out.push_str(", "),
            }
            match item {
                Some(index) => self.write(out, dim + 1, block * size + index)?,
                None => out.push_str(if inner_dims == 0 { " ..." } else { "..." }),
            }
        }
        out.write_char(']')
    }
}

/// One notation for all values, chosen by the finite ones that are not zero, which also set the width.
fn format_floats(values: &[f64], precision: usize) -> (Vec<String>, usize) {
    let counts = |value: f64| value.is_finite() && value != 0.0;
    let magnitudes = || values.iter().copied().filter(|&value| counts(value)).map(f64::abs);
    let (least, most) = (magnitudes().fold(f64::INFINITY, f64::min), magnitudes().fold(0.0, f64::max));
    let whole = magnitudes().all(|value| value.fract() == 0.0);
    let scientific = most / least > 1e3 || most > 1e8 || least < 1e-4;
    let format = |&value: &f64| match value {
        _ if !value.is_finite() => value.to_string().to_lowercase(),
        _ if scientific => {
            let text = format!("{value:.precision$e}");
            let (digits, exponent) = text.split_once('e').expect("the format has an exponent");
            format!("{digits}e{:+03}", exponent.parse::<i32>().expect("the exponent is an integer"))
        }
        _ if whole => format!("{value:.0}."),
        _ => format!("{value:.precision$}"),
    };
    let texts: Vec<String> = values.iter().map(format).collect();
    let width = texts.iter().zip(values).filter(|(_, value)| counts(**value)).map(|(text, _)| text.len()).max();
    (texts, width.unwrap_or(1))
}
