//! PNG files, with their depths and their Exif orientation.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(image) = furnace::data::load_image(furnace_fuzz::file("image.png", data)) {
        assert_eq!(image.ndim(), 3);
    }
});
