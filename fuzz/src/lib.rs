//! What the fuzz targets share. Each passes if the reader gives a result or an error; a panic, even Furnace's own, is a finding.

use std::path::PathBuf;

/// Writes a file in a folder of this process's own.
pub fn file(name: &str, contents: &[u8]) -> PathBuf {
    let folder = std::env::temp_dir().join(format!("furnace-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join(name), contents).unwrap();
    folder.join(name)
}

/// Reads a file of tensors, and every element of those that are small.
pub fn read_tensors(contents: &[u8]) {
    for tensor in furnace::io::load_map(file("tensors", contents)).unwrap_or_default().values() {
        if tensor.numel() <= 4096 {
            assert_eq!(tensor.to_vec::<f64>().len(), tensor.numel());
        }
    }
}
