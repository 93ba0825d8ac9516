//! What the examples share, so that each can be about its subject.

#![allow(dead_code, unused_imports, reason = "no example uses all of this")]

pub mod arguments;
pub mod digits;
mod plot;
mod progress;

use std::path::Path;

use furnace::prelude::*;
pub use plot::Plot;
pub use progress::Progress;

/// The result of an example's `main`.
pub type Outcome = furnace::Result<()>;

/// Writes plots side by side, as SVG.
pub fn save_plots(path: &Path, plots: &[Plot]) -> Outcome {
    save_picture(path, || std::fs::write(path, plot::to_svg(plots)).map_err(|error| cannot_write(path, &error)))
}

/// Writes images `[count, channels, height, width]` in rows of 12, as PNG. Small ones are enlarged.
pub fn save_images(path: &Path, images: &Tensor) -> Outcome {
    let (grid, zoom) = (furnace::data::make_grid(images, 12), (64 / images.size(-1)).max(1));
    save_picture(path, || {
        furnace::data::save_image(path, &grid.repeat_interleave(zoom, -1).repeat_interleave(zoom, -2))
    })
}

fn save_picture(path: &Path, write: impl FnOnce() -> Outcome) -> Outcome {
    std::fs::create_dir_all(path.parent().unwrap_or(path)).map_err(|error| cannot_write(path, &error))?;
    write()?;
    println!("picture: {}", path.display());
    Ok(())
}

fn cannot_write(path: &Path, error: &std::io::Error) -> furnace::Error {
    furnace::Error::new(furnace::ErrorKind::Io, "picture", format!("cannot write {}: {error}", path.display()))
}
