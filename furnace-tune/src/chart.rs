//! The picture of the frontier.

use plotters::prelude::*;

use crate::Outcome;
use crate::frontier::pareto;

/// Draws [`Trade::points`](crate::frontier::Trade::points).
pub fn frontier_svg(points: &[[f64; 2]]) -> Outcome<String> {
    // Okabe and Ito's colours, which stay apart under colour blindness.
    let [blue, red, green] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115)];
    let [across, up] = [0, 1].map(|axis| {
        let [least, most] = [f64::min, f64::max].map(|extreme| points.iter().map(|p| p[axis]).fold(1.0, extreme));
        least - 0.02..most + 0.02
    });
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (520, 460)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&page)
            .caption("The gpt step, relative to the speed objective", ("sans-serif", 18))
            .margin(12)
            .set_left_and_bottom_label_area_size(56)
            .build_cartesian_2d(across, up)?;
        let font = ("sans-serif", 15);
        chart.configure_mesh().disable_mesh().label_style(font).x_desc("peak memory").y_desc("time").draw()?;

        let key = |colour: RGBColor| move |place| Circle::new(place, 4, colour.filled());
        let frontier = LineSeries::new(pareto(points.to_vec()).into_iter().map(Into::into), blue.stroke_width(2));
        chart.draw_series(frontier)?.label("Pareto frontier").legend(key(blue));
        let (objectives, shifted) = points.split_at(2);
        for (label, points, colour) in
            [("other scores for stopping", shifted, red), ("the two objectives", objectives, green)]
        {
            let dots = points.iter().map(|&[x, y]| Circle::new((x, y), 3, colour.filled()));
            chart.draw_series(dots)?.label(label).legend(key(colour));
        }
        chart.configure_series_labels().label_font(font).position(SeriesLabelPosition::UpperRight).draw()?;
        page.present()?;
    }
    Ok(svg)
}
