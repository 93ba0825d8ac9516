//! TensorBoard's messages. The numbers are those of the fields in its `event.proto`, `summary.proto` and `histogram.proto`.

use super::wire::Message;

const BINS: usize = 64;

/// What an event says.
pub(super) enum Content<'a> {
    FileVersion,
    SessionStart,
    Scalar {
        tag: &'a str,
        value: f32,
    },
    /// The values are finite.
    Histogram {
        tag: &'a str,
        values: &'a [f64],
    },
    Image {
        tag: &'a str,
        height: usize,
        width: usize,
        channels: usize,
        png: &'a [u8],
    },
}

pub(super) fn event(wall_time: f64, step: i64, content: &Content) -> Message {
    let event = Message::default().double(1, wall_time).integer(2, step);
    let tagged = |tag: &str| Message::default().bytes(1, tag.as_bytes());
    let value = match *content {
        Content::FileVersion => return event.bytes(3, b"brain.Event:2"),
        Content::SessionStart => return event.message(7, Message::default().integer(1, 1)),
        Content::Scalar { tag, value } => tagged(tag).float(2, value),
        Content::Histogram { tag, values } => tagged(tag).message(5, histogram(values)),
        Content::Image { tag, height, width, channels, png } => {
            let sizes =
                Message::default().integer(1, height as i64).integer(2, width as i64).integer(3, channels as i64);
            tagged(tag).message(4, sizes.bytes(4, png))
        }
    };
    event.message(5, Message::default().message(1, value))
}

fn histogram(values: &[f64]) -> Message {
    let least = values.iter().copied().reduce(f64::min).unwrap_or(0.0);
    let most = values.iter().copied().reduce(f64::max).unwrap_or(0.0);
    // The distance from the least to the most may overflow, but a part of it does not.
    let width = most / BINS as f64 - least / BINS as f64;
    let bins = if width > 0.0 { BINS } else { 1 };
    let mut counts = vec![0.0; bins];
    for value in values {
        counts[((value / width - least / width) as usize).min(bins - 1)] += 1.0;
    }
    let share = |bin: usize| bin as f64 / bins as f64;
    let upper_edges: Vec<f64> = (1..=bins).map(|bin| least * (1.0 - share(bin)) + most * share(bin)).collect();
    Message::default()
        .double(1, least)
        .double(2, most)
        .double(3, values.len() as f64)
        .double(4, values.iter().sum())
        .double(5, values.iter().map(|value| value * value).sum())
        .doubles(6, &upper_edges)
        .doubles(7, &counts)
}
