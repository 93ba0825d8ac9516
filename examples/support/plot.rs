//! Small plots, as SVG.

use furnace::prelude::*;

/// The side of a plot's square, and the room around it, in pixels.
const SIDE: f64 = 380.0;
const MARGIN: f64 = 64.0;
/// Okabe and Ito's colours, which stay apart under colour blindness.
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];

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
    shades: Option<Tensor>,
    ranges: Option<[[f64; 2]; 2]>,
    letters: Option<[String; 2]>,
}

impl Plot {
    pub fn new(title: &str, x_name: &str, y_name: &str) -> Plot {
        Plot { title: title.into(), axis_names: [x_name.into(), y_name.into()], ..Plot::default() }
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

    /// Fills the square with values `[columns, rows]`, from the lower left. The greatest is the darkest.
    pub fn shaded(self, values: &Tensor) -> Plot {
        Plot { shades: Some((values - values.min()) / (values.max() - values.min()).clamp_min(1e-30)), ..self }
    }

    /// Marks the axes with a letter for each shaded column and row, instead of with numbers.
    pub fn lettered(self, columns: &str, rows: &str) -> Plot {
        Plot { letters: Some([columns.into(), rows.into()]), ..self }
    }

    fn with(mut self, label: &str, points: &Tensor, joined: bool) -> Plot {
        let points =
            points.to_vec::<f64>().as_chunks().0.iter().filter(|[x, y]| (x + y).is_finite()).copied().collect();
        self.series.push(Series { label: label.into(), points, joined });
        self
    }

    fn range(&self, axis: usize) -> [f64; 2] {
        let values = || self.series.iter().flat_map(|series| &series.points).map(|point| point[axis]);
        let [least, most] = [f64::min, f64::max].map(|extreme| values().reduce(extreme).unwrap_or(0.0));
        let slack = if most > least { 0.05 * (most - least) } else { 1.0 };
        self.ranges.map_or([least - slack, most + slack], |ranges| ranges[axis])
    }

    /// Each mark's distance along an axis, in pixels, and its text.
    fn marks(&self, axis: usize) -> Vec<(f64, String)> {
        if let Some(letters) = &self.letters {
            let cell = SIDE / letters[axis].chars().count() as f64;
            return letters[axis]
                .chars()
                .enumerate()
                .map(|(n, letter)| ((n as f64 + 0.5) * cell, letter.into()))
                .collect();
        }
        let [least, most] = self.range(axis);
        let power = ((most - least) / 7.0).log10().floor();
        let steps = [1.0, 2.0, 5.0, 10.0].map(|digit| digit * 10f64.powf(power));
        let step = steps.into_iter().find(|step| (most - least) / step <= 7.0).unwrap_or(steps[3]);
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let values = ((least / step).ceil() as i64..=(most / step).floor() as i64).map(|n| n as f64 * step);
        values.map(|value| ((value - least) / (most - least) * SIDE, format!("{value:.decimals$}"))).collect()
    }

    fn shading(&self) -> String {
        let Some(shades) = &self.shades else { return String::new() };
        let (rows, width, height) = (shades.size(1), SIDE / shades.size(0) as f64, SIDE / shades.size(1) as f64);
        let cell = |(n, shade): (usize, f64)| {
            let (x, y, grey) =
                ((n / rows) as f64 * width, SIDE - (n % rows + 1) as f64 * height, (255.0 - 150.0 * shade) as u8);
            format!(
                "<rect x='{x:.2}' y='{y:.2}' width='{width:.2}' height='{height:.2}' fill='rgb({grey},{grey},{grey})'/>"
            )
        };
        format!(
            "<g shape-rendering='crispEdges'>{}</g>\n",
            shades.to_vec().into_iter().enumerate().map(cell).collect::<String>()
        )
    }

    fn draw(&self) -> String {
        let (mut svg, [[left, right], [bottom, top]]) = (self.shading(), [0, 1].map(|axis| self.range(axis)));
        let place = |&[x, y]: &[f64; 2]| [(x - left) / (right - left) * SIDE, (top - y) / (top - bottom) * SIDE];
        for (number, (series, colour)) in self.series.iter().zip(COLOURS.iter().cycle()).enumerate() {
            let places = series.points.iter().map(place).filter(|place| place.iter().all(|p| (0.0..=SIDE).contains(p)));
            if series.joined {
                let points: String = places.map(|[x, y]| format!("{x:.1},{y:.1} ")).collect();
                svg += &format!("<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='2'/>\n");
            } else {
                svg.extend(places.map(|[x, y]| format!("<circle cx='{x:.1}' cy='{y:.1}' r='2' fill='{colour}'/>")));
            }
            let (x, y) = ((number % 2) as f64 * SIDE / 2.0, SIDE + 58.0 + (number / 2) as f64 * 16.0);
            svg += &format!("<rect x='{x}' y='{}' width='10' height='10' fill='{colour}'/>", y - 9.0);
            svg += &text(x + 15.0, y, "start", &series.label);
        }
        svg += &format!("<rect width='{SIDE}' height='{SIDE}' fill='none' stroke='black'/>\n");
        svg.extend(self.marks(0).iter().map(|(x, mark)| text(*x, SIDE + 16.0, "middle", mark)));
        svg.extend(self.marks(1).iter().map(|(y, mark)| text(-6.0, SIDE - y + 4.0, "end", mark)));
        svg += &text(SIDE / 2.0, -14.0, "middle", &self.title);
        svg += &text(SIDE / 2.0, SIDE + 36.0, "middle", &self.axis_names[0]);
        svg + &format!("<g transform='rotate(-90)'>{}</g>", text(-SIDE / 2.0, -46.0, "middle", &self.axis_names[1]))
    }
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{words}</text>\n")
}

pub fn to_svg(plots: &[Plot]) -> String {
    let pitch = SIDE + 1.5 * MARGIN;
    let size = format!("width='{}' height='{}'", pitch * plots.len() as f64, SIDE + 2.25 * MARGIN);
    let mut svg = format!("<svg xmlns='http://www.w3.org/2000/svg' {size} font-family='sans-serif' font-size='13'>\n");
    svg += &format!("<rect {size} fill='white'/>\n");
    for (number, plot) in plots.iter().enumerate() {
        svg += &format!("<g transform='translate({},40)'>\n{}</g>\n", MARGIN + number as f64 * pitch, plot.draw());
    }
    svg + "</svg>\n"
}
