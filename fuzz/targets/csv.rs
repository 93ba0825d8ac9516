//! Tables, with their encodings, separators and numbers.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(table) = furnace::io::read_csv(furnace_fuzz::file("table.csv", data)) else { return };
    for name in table.names().iter().take(8) {
        let lengths = [
            table.column(name).map(|column| column.numel()),
            table.column_as(name, furnace::DType::I16).map(|column| column.numel()),
            table.categories(name).map(|(codes, _)| codes.numel()),
        ];
        assert!(lengths.into_iter().flatten().all(|len| len == table.len()));
    }
});
