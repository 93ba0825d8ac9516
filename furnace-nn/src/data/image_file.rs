//! Reading and writing image files.

use std::io::{Cursor, Write};
use std::path::Path;

use furnace_core::internal::bytes;
use furnace_core::internal::errors::ensure;
use furnace_core::{DType, ErrorKind, Result, Tensor};
use furnace_device::cpu;
use png::{BitDepth, ColorType, Transformations};

use super::images::{from_bytes, from_words};
use crate::io::limits::{PIXELS, check_inflation};
use crate::io::memory;
use crate::io::problem::{Outcome, Problem, about, malformed, require};

/// Reads an image as `[3, height, width]` floats from 0 to 1, on the default device. Grey becomes RGB, and transparency is
/// dropped. All sixteen bits of a deep image are kept, and an image is turned upright by its Exif tag.
///
/// PNG always works. JPEG, BMP, GIF, PNM and WebP need the feature `image`.
pub fn load_image(path: impl AsRef<Path>) -> Result<Tensor> {
    about("load_image", path.as_ref(), || {
        let bytes = std::fs::read(path.as_ref())?;
        let Decoded { pixels, orientation } =
            if bytes.starts_with(b"\x89PNG") { decode_png(&bytes)? } else { decode_other(&bytes)? };
        let rgb = if pixels.size(2) < 3 { pixels.narrow(2, 0, 1).expand([-1, -1, 3]) } else { pixels.narrow(2, 0, 3) };
        let planes = turn_upright(rgb.permute([2, 0, 1]), orientation).contiguous();
        Ok(if planes.dtype() == DType::U8 { from_bytes(&planes) } else { from_words(&planes) })
    })
}

struct Decoded {
    /// `[height, width, channels]` of `u8`, or of `i16` that has the bits of `u16`.
    pixels: Tensor,
    /// The value of Exif's tag. 1 is upright.
    orientation: u16,
}

/// Exif's values from 5 to 8 swap rows and columns. The rest is mirroring.
fn turn_upright(planes: Tensor, orientation: u16) -> Tensor {
    let planes = if (5..=8).contains(&orientation) { planes.transpose(1, 2) } else { planes };
    match orientation {
        2 | 6 => planes.flip(2),
        3 | 7 => planes.flip([1, 2]),
        4 | 8 => planes.flip(1),
        _ => planes,
    }
}

/// Finds the orientation in Exif's data: a TIFF header, which points to a count and then to entries of twelve bytes.
fn exif_orientation(exif: &[u8]) -> Option<u16> {
    const TAG: usize = 0x112;
    let exif = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
    let number = |start: usize, len: usize| {
        let digits = exif.get(start..start.checked_add(len)?)?.iter();
        let shift = |high: usize, &low: &u8| high << 8 | usize::from(low);
        Some(if exif.starts_with(b"MM") { digits.fold(0, shift) } else { digits.rfold(0, shift) })
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|entry| directory + 2 + 12 * entry);
    Some(number(entries.find(|&entry| number(entry, 2) == Some(TAG))? + 8, 2)? as u16)
}

/// Has a decoder write straight into a tensor, so that running out of memory is an error.
fn fill_pixels(deep: bool, shape: [usize; 3], decode: impl FnOnce(&mut [u8]) -> Outcome<()>) -> Outcome<Tensor> {
    let mut decoded = Ok(());
    let dtype = if deep { DType::I16 } else { DType::U8 };
    let pixels = bytes::from_bytes(&cpu(), dtype, &shape, |bytes| decoded = decode(bytes));
    decoded.map(|()| pixels)
}

fn check_size((width, height): (u32, u32)) -> Outcome<()> {
    require!(
        u64::from(width) * u64::from(height) <= PIXELS,
        "{width} by {height} pixels are over the limit of {PIXELS}"
    );
    Ok(())
}

fn decode_png(bytes: &[u8]) -> Outcome<Decoded> {
    let damaged = |error| malformed!("the PNG image is damaged or cut short: {error}");
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(damaged)?;
    check_size(reader.info().size())?;
    check_inflation(bytes.len() as u64, reader.info().raw_bytes() as u64)?;
    let ((width, height), (colours, depth)) = (reader.info().size(), reader.output_color_type());
    let deep = depth == BitDepth::Sixteen;
    let pixels = fill_pixels(deep, [height as usize, width as usize, colours.samples()], |pixels| {
        // The decoder keeps a few rows.
        memory::expect_room(memory::HEADROOM_BYTES + 4 * reader.output_line_size(width).unwrap_or(0))?;
        let frame = reader.next_frame(pixels).map_err(damaged)?;
        require!(frame.buffer_size() == pixels.len(), "the PNG image is damaged: its first frame has another size");
        if deep {
            pixels.as_chunks_mut().0.iter_mut().for_each(|level| *level = u16::from_be_bytes(*level).to_ne_bytes());
        }
        Ok(())
    })?;
    // The tag may come after the pixels. Those are whole, so damage there does not matter.
    let _ = reader.finish();
    Ok(Decoded { pixels, orientation: reader.info().exif_metadata.as_deref().and_then(exif_orientation).unwrap_or(1) })
}

#[cfg(feature = "image")]
fn decode_other(bytes: &[u8]) -> Outcome<Decoded> {
    use image::{ImageDecoder, ImageFormat, ImageReader};

    let damaged = |error| malformed!("this is not an image that can be read: {error}");
    let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    if reader.format() == Some(ImageFormat::Jpeg) {
        require!(jpeg_is_whole(bytes), "the JPEG image is damaged or cut short");
    }
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    check_size(decoder.dimensions())?;
    let orientation = decoder.orientation().map_err(damaged)?.to_exif().into();
    let ((width, height), colours) = (decoder.dimensions(), decoder.color_type());
    let level_bytes = colours.bytes_per_pixel() / colours.channel_count();
    require!(level_bytes <= 2, "images of floats are not read");
    let shape = [height as usize, width as usize, colours.channel_count().into()];
    let pixels = fill_pixels(level_bytes == 2, shape, |pixels| {
        // A progressive JPEG takes the most: two bytes for each level, and a copy of the result.
        memory::expect_room(memory::HEADROOM_BYTES + 3 * pixels.len())?;
        decoder.read_image(pixels).map_err(damaged)
    })?;
    Ok(Decoded { pixels, orientation })
}

/// The decoder paints what is missing grey, so look for the end marker. Segments are skipped, since a thumbnail has one too.
#[cfg(feature = "image")]
fn jpeg_is_whole(mut bytes: &[u8]) -> bool {
    loop {
        bytes = match bytes {
            [0xFF, 0xD9, ..] => return true,
            [0xFF, 0xC0..=0xCF | 0xDA..=0xFE, high, low, ..] => {
                bytes.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default()
            }
            [_, rest @ ..] => rest,
            [] => return false,
        };
    }
}

#[cfg(not(feature = "image"))]
fn decode_other(_: &[u8]) -> Outcome<Decoded> {
    Err(malformed!("this is not a PNG image; for JPEG, BMP, GIF, PNM and WebP, turn on Furnace's feature `image`"))
}

/// Writes a PNG file, atomically. `image` is `[height, width]` or `[channels, height, width]`, with 1 (grey), 3 (RGB) or
/// 4 (RGBA) channels. Floats are clamped to the range from 0 to 1, and `u8` is written as it is.
///
/// For a batch, see [`make_grid`](super::make_grid).
///
/// # Panics
/// If the tensor has another shape or dtype.
#[track_caller]
pub fn save_image(path: impl AsRef<Path>, image: &Tensor) -> Result<()> {
    let (name, path) = ("save_image", path.as_ref());
    expect_image(name, image);
    about(name, path, || {
        if path.extension().is_some_and(|ending| !ending.eq_ignore_ascii_case("png")) {
            return Err(Problem::new(ErrorKind::Value, "only PNG is written; end the name with `.png`"));
        }
        let png = encode_png(image)?;
        furnace_atomic::replace(path, |file| Ok(file.write_all(&png)?))
    })
}

/// Checks that the tensor is one that [`encode_png`] takes.
#[track_caller]
pub(crate) fn expect_image(name: &str, image: &Tensor) {
    let (shape, dtype) = (image.shape(), image.dtype());
    let valid = matches!(shape, [_, _] | [1 | 3 | 4, _, _]) && image.numel() > 0;
    ensure!(
        valid,
        Shape,
        name,
        "needs [height, width] or [1, 3 or 4, height, width], but got {shape:?}; for a batch, use `make_grid`"
    );
    ensure!(
        dtype.is_floating_point() || matches!(dtype, DType::U8 | DType::Bool),
        DType,
        name,
        "needs floats, bools or u8, but got {dtype}"
    );
}

pub(crate) fn encode_png(image: &Tensor) -> Outcome<Vec<u8>> {
    let (height, width) = (image.size(-2), image.size(-1));
    require!(image.numel() as u64 <= 4 * PIXELS, "{width} by {height} pixels are over the limit of {PIXELS}");
    let image = image.detach().reshape((-1, height, width)).permute([1, 2, 0]);
    let scaled = || (image.to(DType::F32).nan_to_num().clamp(0.0, 1.0) * 255.0).round();
    let bytes = if image.dtype() == DType::U8 { image.to_vec::<u8>() } else { scaled().to_vec() };
    let mut png = Vec::new();
    let mut encoder = png::Encoder::new(&mut png, width as u32, height as u32);
    encoder.set_color(match image.size(2) {
        1 => ColorType::Grayscale,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    });
    let written = encoder.write_header().and_then(|mut writer| {
        writer.write_image_data(&bytes)?;
        writer.finish()
    });
    written.map_err(|error| Problem::new(ErrorKind::Io, error))?;
    Ok(png)
}
