//! Small plots of tensors, which `plotters` draws as SVG.

use std::ops::Range;

use furnace::Tensor;
use plotters::coord::Shift;
use plotters::prelude::*;

/// The width and the height of one plot, in pixels.
const SIDE: u32 = 500;
/// Okabe and Ito's colours, which stay apart under colour blindness.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
/// Larger coordinates are left out, like NaN, so that the length of an axis cannot overflow.
const LARGEST: f64 = 1e300;

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

struct Series {
    label: String,
    points: Vec<[f64; 2]>,
    joined: bool,
}

#[derive(Default)]
pub struct Plot {
    title: String,
    axis_names: [String; 2],
    series: Vec<Series>,
    /// Columns of values from 0 to 1.
    shades: Vec<Vec<f64>>,
    ranges: Option<[[f64; 2]; 2]>,
    letters: Option<[Vec<char>; 2]>,
}

impl Plot {
    pub fn new(title: &str, x_name: &str, y_name: &str) -> Plot {
        Plot { title: printable(title), axis_names: [x_name, y_name].map(printable), ..Plot::default() }
    }

    /// Adds a line through the rows of `[count, 2]`.
    pub fn line(self, label: &str, points: &Tensor) -> Plot {
        self.with(label, points, true)
    }

    /// Adds a dot for each row of `[count, 2]`.
    pub fn dots(self, label: &str, points: &Tensor) -> Plot {
        self.with(label, points, false)
    }

    /// Fixes the ranges of the axes, which otherwise fit the points.
    pub fn ranges(self, x: [f64; 2], y: [f64; 2]) -> Plot {
        Plot { ranges: Some([x, y]), ..self }
    }

    /// Fills the plot with values `[columns, rows]`, from the lower left. The greatest is the darkest.
    pub fn shaded(self, values: &Tensor) -> Plot {
        let (rows, values) = (values.size(1).max(1), values.to_vec::<f64>());
        let [least, most] = extremes(&values);
        let shade = |value: &f64| (value - least) / (most - least).max(f64::MIN_POSITIVE);
        Plot { shades: values.chunks(rows).map(|column| column.iter().map(shade).collect()).collect(), ..self }
    }

    /// Marks the axes with a letter for each shaded column and row, instead of with numbers.
    pub fn lettered(self, columns: &str, rows: &str) -> Plot {
        let letters = [columns, rows].map(|text| printable(text).chars().collect::<Vec<_>>());
        let ranges = letters.each_ref().map(|letters| [-0.5, letters.len() as f64 - 0.5]);
        Plot { letters: Some(letters), ranges: Some(ranges), ..self }
    }

    fn with(mut self, label: &str, points: &Tensor, joined: bool) -> Plot {
        let points = points.to_vec::<f64>().as_chunks().0.to_vec();
        self.series.push(Series { label: printable(label), points, joined });
        self
    }

    /// It is finite, and wide enough for its marks to differ: otherwise `plotters` would search for them for ever.
    fn range(&self, axis: usize) -> Range<f64> {
        let (values, margin) = match self.ranges {
            Some(ranges) => (ranges[axis].to_vec(), 0.0),
            None => (self.series.iter().flat_map(|series| &series.points).map(|point| point[axis]).collect(), 0.05),
        };
        let [least, most] = extremes(&values);
        let scale = least.abs().max(most.abs()).max(1.0);
        let slack = if most - least > 1e-9 * scale { margin * (most - least) } else { scale };
        least - slack..most + slack
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>) -> Drawn {
        let (across, up) = (self.range(0), self.range(1));
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, ("sans-serif", 18))
            .margin(14)
            .x_label_area_size(44)
            .y_label_area_size(60)
            .build_cartesian_2d(across.clone(), up.clone())?;

        for (column, shades) in self.shades.iter().enumerate() {
            let x =
                |column: usize| across.start + (across.end - across.start) * column as f64 / self.shades.len() as f64;
            let y = |row: usize| up.start + (up.end - up.start) * row as f64 / shades.len() as f64;
            chart.draw_series(shades.iter().enumerate().map(|(row, shade)| {
                let grey = 255 - (150.0 * shade) as u8;
                Rectangle::new([(x(column), y(row)), (x(column + 1), y(row + 1))], RGBColor(grey, grey, grey).filled())
            }))?;
        }

        let marks = self.letters.as_ref().map(|letters| letters.each_ref().map(|letters| letter_at(letters)));
        let mut axes = chart.configure_mesh();
        axes.disable_mesh().label_style(("sans-serif", 16)).x_labels(8).y_labels(8);
        if let (Some([columns, rows]), Some([x_mark, y_mark])) = (&self.letters, &marks) {
            axes.x_labels(columns.len() + 1).x_label_formatter(x_mark);
            axes.y_labels(rows.len() + 1).y_label_formatter(y_mark);
        }
        axes.x_desc(&self.axis_names[0]).y_desc(&self.axis_names[1]).draw()?;

        for (series, colour) in self.series.iter().zip(COLOURS.into_iter().cycle()) {
            let points = series.points.iter().map(|&[x, y]| (x, y));
            let visible = points.filter(|(x, y)| across.contains(x) && up.contains(y));
            let drawn = if series.joined {
                chart.draw_series(LineSeries::new(visible, colour.stroke_width(2)))?
            } else {
                chart.draw_series(visible.map(|point| Circle::new(point, 2, colour.filled())))?
            };
            let swatch = move |(x, y)| Rectangle::new([(x, y - 5), (x + 10, y + 5)], colour.filled());
            drawn.label(&series.label).legend(swatch);
        }
        if !self.series.is_empty() {
            let mut legend = chart.configure_series_labels();
            legend.position(SeriesLabelPosition::UpperRight).legend_area_size(16).label_font(("sans-serif", 16));
            legend.background_style(WHITE.mix(0.7)).draw()?;
        }
        Ok(())
    }
}

/// The least and the greatest of the values that can be drawn, or zeros if there are none.
fn extremes(values: &[f64]) -> [f64; 2] {
    let drawable = || values.iter().copied().filter(|value| value.abs() < LARGEST);
    [f64::min, f64::max].map(|extreme| drawable().reduce(extreme).unwrap_or(0.0))
}

/// Marks an axis at 0, 1, 2 and so on with the letters, and elsewhere with nothing.
fn letter_at(letters: &[char]) -> impl Fn(&f64) -> String {
    move |place| match letters.get(place.round() as usize) {
        Some(letter) if (place - place.round()).abs() < 1e-6 => letter.to_string(),
        _ => String::new(),
    }
}

/// `plotters` escapes markup, but SVG has no way to hold control characters, which an untrained model may write.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}

/// Draws plots side by side.
pub fn to_svg(plots: &[Plot]) -> String {
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (SIDE * plots.len() as u32, SIDE)).into_drawing_area();
    fill_page(page, plots).expect("writing to a string cannot fail");
    svg
}

fn fill_page(page: DrawingArea<SVGBackend, Shift>, plots: &[Plot]) -> Drawn {
    page.fill(&WHITE)?;
    for (plot, area) in plots.iter().zip(page.split_evenly((1, plots.len()))) {
        plot.draw(&area)?;
    }
    page.present()
}
