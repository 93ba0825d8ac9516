//! Reading and writing image files.

use std::io::Cursor;
use std::path::Path;

use furnace_core::internal::ensure;
use furnace_core::{DType, ErrorKind, Result, Tensor};
use furnace_device::cpu;
use png::{ColorType, Transformations};

use super::images::from_bytes;
use crate::io::atomic;
use crate::io::limits::{PIXELS, check_inflation};
use crate::io::problem::{Outcome, Problem, about, malformed, require};

/// Reads an image as `[3, height, width]` floats from 0 to 1, on the default device. Grey becomes RGB, and transparency is
/// dropped.
///
/// PNG always works. JPEG, BMP, GIF, PNM and WebP need the feature `image`; a photograph is turned upright by its Exif tag.
pub fn load_image(path: impl AsRef<Path>) -> Result<Tensor> {
    about("load_image", path.as_ref(), || {
        let bytes = std::fs::read(path.as_ref())?;
        let pixels = if bytes.starts_with(b"\x89PNG") { decode_png(&bytes)? } else { decode_other(&bytes)? };
        Ok(from_bytes(&pixels.permute([2, 0, 1]).contiguous()))
    })
}

fn check_size((width, height): (u32, u32)) -> Outcome<()> {
    require!(
        u64::from(width) * u64::from(height) <= PIXELS,
        "{width} by {height} pixels are over the limit of {PIXELS}"
    );
    Ok(())
}

/// Gives `[height, width, 3]` bytes.
fn decode_png(bytes: &[u8]) -> Outcome<Tensor> {
    let damaged = |error| malformed!("the PNG image is damaged or cut short: {error}");
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(Transformations::normalize_to_color8());
    let mut reader = decoder.read_info().map_err(damaged)?;
    check_size(reader.info().size())?;
    check_inflation(bytes.len() as u64, reader.info().raw_bytes() as u64)?;
    let mut pixels = vec![0; reader.output_buffer_size().unwrap_or(0)];
    let frame = reader.next_frame(&mut pixels).map_err(damaged)?;
    let pixels = cpu().from_slice(&pixels[..frame.buffer_size()], (frame.height, frame.width, -1));
    Ok(if pixels.size(2) < 3 { pixels.narrow(2, 0, 1).expand([-1, -1, 3]) } else { pixels.narrow(2, 0, 3) })
}

#[cfg(feature = "image")]
fn decode_other(bytes: &[u8]) -> Outcome<Tensor> {
    use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

    let damaged = |error| malformed!("this is not an image that can be read: {error}");
    let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    if reader.format() == Some(ImageFormat::Jpeg) {
        require!(jpeg_is_whole(bytes), "the JPEG image is damaged or cut short");
    }
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    check_size(decoder.dimensions())?;
    let orientation = decoder.orientation().map_err(damaged)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    image.apply_orientation(orientation);
    let image = image.into_rgb8();
    Ok(cpu().from_slice(image.as_raw(), (image.height(), image.width(), 3)))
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
fn decode_other(_: &[u8]) -> Outcome<Tensor> {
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
    let (name, path, shape, dtype) = ("save_image", path.as_ref(), image.shape(), image.dtype());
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
    about(name, path, || {
        if path.extension().is_some_and(|ending| !ending.eq_ignore_ascii_case("png")) {
            return Err(Problem::new(ErrorKind::Value, "only PNG is written; end the name with `.png`"));
        }
        let (height, width) = (image.size(-2), image.size(-1));
        require!(image.numel() as u64 <= 4 * PIXELS, "{width} by {height} pixels are over the limit of {PIXELS}");
        let image = image.detach().reshape((-1, height, width)).permute([1, 2, 0]);
        let scaled = || (image.to(DType::F32).nan_to_num().clamp(0.0, 1.0) * 255.0).round();
        let bytes = if dtype == DType::U8 { image.to_vec::<u8>() } else { scaled().to_vec() };
        atomic::replace(path, |file| {
            let mut encoder = png::Encoder::new(file, width as u32, height as u32);
            encoder.set_color(match image.size(2) {
                1 => ColorType::Grayscale,
                3 => ColorType::Rgb,
                _ => ColorType::Rgba,
            });
            let written = encoder.write_header().and_then(|mut writer| {
                writer.write_image_data(&bytes)?;
                writer.finish()
            });
            written.map_err(|error| Problem::new(ErrorKind::Io, error))
        })
    })
}
