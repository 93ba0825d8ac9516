//! Tables as people save them.

use furnace::io::{CsvOptions, Table, read_csv_with};
use furnace::prelude::*;

use crate::support::{Scratch, assert_fails, gzip};

fn open(contents: impl AsRef<[u8]>, options: CsvOptions) -> furnace::Result<Table> {
    read_csv_with(Scratch::new().write("table.csv", contents), options)
}

fn column(contents: &str, name: &str, options: CsvOptions) -> furnace::Result<Vec<f64>> {
    Ok(open(contents, options)?.column_as(name, DType::F64)?.to_vec())
}

#[test]
fn every_form_gives_the_clean_result() {
    let clean = "name,x,y\nZoë,1.5,1234\nBo,-0.25,7\n";
    let mut forms: Vec<Vec<u8>> = [
        clean,
        &clean.replace('\n', "\r\n"),
        &clean.replace('\n', "\r"),
        &clean.replace(',', "\t"),
        &clean.replace(',', " | "),
        &clean.replace(',', "   "),
        &clean.replace('\n', ",\n\n  \n,,,\n"),
        &format!("\u{FEFF}{}", clean.trim_end()),
        &format!("Heights, by name\n\n{clean}"),
        &format!("Report,,\nRows,2,\n,,\nWho,Size,\n{clean}"),
        &format!("# made by hand, today, here\n{clean}"),
        &format!("```csv\n{clean}```\n"),
        &format!("sep=:\n{}", clean.replace(',', ":")),
        "Name;X ;Y\nZoë;1,5;1.234\nBo;−0,25;7,0\n",
        "name;x;y\nZoë;1,5;1\u{A0}234\nBo;-2,5e-1;7\n",
        "\"name\",\"x\",\"y\"\n\"Zoë\", \"1.5\",\"1,234\"\n\"B\"\"o,\n\",\"-.25\",\"+7\"\n",
        "name,x,y\nZoë,\"1,5\",1234\nBo,\"-0,25\",7\n",
        ",y,name,x\n0,1234,Zoë,1.5\n1,7,Bo,-0.25\n",
        "name,x,y\nZoë,1.5,1234,\nBo,-0.25,7,\n",
    ]
    .map(Vec::from)
    .into();
    forms.push(gzip(clean.as_bytes()));
    forms.push(clean.chars().map(|c| c as u8).collect());
    forms.push(format!("\u{FEFF}{clean}").encode_utf16().flat_map(u16::to_be_bytes).collect());
    for form in forms {
        let (shown, table) = (String::from_utf8_lossy(&form), open(&form, CsvOptions::new()).unwrap());
        assert_eq!(table.columns(["x", "y"]).unwrap(), tensor([[1.5f32, 1234.0], [-0.25, 7.0]]), "{shown}");
        assert_eq!(table.text("name").unwrap()[0], "Zoë", "{shown}");
    }
}

#[test]
fn tables_without_a_header_keep_their_first_row() {
    for contents in ["1.5,2\n3,4\n", "1,5;2\n3;4\n", "1.5,a\n3,a\n", "1.5\n3\n", " 1.5  2\n 3e0  4 \n"] {
        assert_eq!(column(contents, "0", CsvOptions::new()).unwrap(), [1.5, 3.0], "{contents}");
    }
    assert_eq!(column("# x y\n1 2\n3 4\n", "y", CsvOptions::new()).unwrap(), [2.0, 4.0]);
}

#[test]
fn what_is_ambiguous_names_its_place_and_the_option_that_settles_it() {
    let (new, gaps) = (CsvOptions::new, || CsvOptions::new().missing(-1.0));
    /// The text, the column, what the error says, the option that settles it, and the values then.
    type Case<'a> = (&'a str, &'a str, [&'a str; 2], CsvOptions, &'a [f64]);
    let cases: [Case; 18] = [
        ("a;b\n1;1,234\n", "b", ["line 2, column 2", "`decimal_comma`"], new().decimal_comma(true), &[1.234]),
        ("a;b\n1;1.234\n", "b", ["line 2, column 2", "`decimal_comma`"], new().decimal_comma(true), &[1234.0]),
        ("a,b\n1,\"1,234\"\n", "b", ["line 2, column 2", "`decimal_comma`"], new().decimal_comma(false), &[1234.0]),
        ("a,b\n1,2\n\n3,\n4,NA\n", "b", ["line 4, column 2", "`missing`"], new().missing(-1.0), &[2.0, -1.0, -1.0]),
        ("a,b\nx,2\ny,3\nTotal,5\n", "b", ["line 4, column 1", "`skip_footer`"], new().skip_footer(1), &[2.0, 3.0]),
        ("a,b\n1,2\n3,4\n5,6\nThe end\n", "b", ["line 5", "`skip_footer`"], new().skip_footer(1), &[2.0, 4.0, 6.0]),
        ("a,b\nkg,\n1,2\n", "b", ["line 2, column 2", "`skip_rows`"], new().skip_rows(1), &[2.0]),
        ("land,2020\nChad,1\nPeru,2\n", "2020", ["line 1, column 2", "`header`"], new().header(true), &[1.0, 2.0]),
        ("0,1\n0.5,2\n", "1", ["line 1, column 1", "`header`"], new().header(true), &[2.0]),
        ("1,,3\n4,5,6\n7,8,9\n", "0", ["line 1", "`header`"], new().header(false), &[1.0, 4.0, 7.0]),
        ("0\n1.5\n2.0\n", "0", ["line 1, column 1", "`header`"], new().header(true), &[1.5, 2.0]),
        ("a,b\n1,2\n,\n3,4\n", "b", ["line 3", "`keep_empty_rows`"], gaps().keep_empty_rows(true), &[2.0, -1.0, 4.0]),
        ("a,b\n1,2\n,\n", "b", ["line 3", "`keep_empty_rows`"], gaps().keep_empty_rows(false), &[2.0]),
        ("a\n1\n\n3\n\n", "a", ["line 3", "`keep_empty_rows`"], gaps().keep_empty_rows(true), &[1.0, -1.0, 3.0]),
        ("a\n1\n\"\"\n3\n", "a", ["line 3, column 1", "`missing`"], gaps(), &[1.0, -1.0, 3.0]),
        (
            "a\tb\n1\t\"long\n2\tnut\n3\t12\"\n",
            "a",
            ["lines 2 and 4", "`quoting`"],
            new().quoting(false),
            &[1.0, 2.0, 3.0],
        ),
        ("# a,b\nx,1\ny,2\n# c,3\n", "b", ["line 2", "`header`"], new().header(false).skip_footer(1), &[1.0, 2.0]),
        ("x\n1,5\n2,25\n", "x", ["line 1", "`separator`"], new().separator(';'), &[1.5, 2.25]),
    ];
    for (contents, name, [place, option], settled, expected) in cases {
        let unsettled = if option == "`keep_empty_rows`" { gaps() } else { new() };
        assert_fails(column(contents, name, unsettled), &["table.csv", place, option]);
        assert_eq!(column(contents, name, settled).unwrap(), expected, "{contents}");
    }
}

fn text(contents: impl AsRef<[u8]>, name: &str, options: CsvOptions) -> furnace::Result<String> {
    Ok(open(contents, options)?.text(name)?.join("/"))
}

#[test]
fn a_table_of_words_that_has_two_readings_is_refused() {
    let new = CsvOptions::new;
    let cases = [
        (",,soil\nnorth,upper,clay\nsouth,lower,sand\n", "soil", "`header`", new().header(true), "clay/sand"),
        ("plant,,light\n\nfern,tall,shade\noak,huge,sun\n", "plant", "`header`", new().header(true), "fern/oak"),
        ("plant\nroyal fern\nred oak\n", "plant", "`separator`", new().separator(','), "royal fern/red oak"),
        ("tags\na;b\nc;d\n", "tags", "`separator`", new().separator(','), "a;b/c;d"),
        ("1,dry;windy\n2,wet;calm\n", "0", "`separator`", new().separator(',').header(false), "1/2"),
        ("fern,shade\noak,sun\nfern,dusk\n", "0", "`header`", new().header(false), "fern/oak/fern"),
        ("a7.png,cat\na10.png,dog\n", "1", "`header`", new().header(false), "cat/dog"),
        ("0\nfern\noak\n", "0", "`header`", new().header(true), "fern/oak"),
        ("# of rooms,side\nsix,east\nten,west\n", "side", "`skip_lines` to 0", new().skip_lines(0), "east/west"),
        ("# a,b\nname,n\nx,1\n# y,2\n", "name", "`skip_footer`", new().skip_footer(0), "x/# y"),
    ];
    for (contents, name, option, settled, expected) in cases {
        assert_fails(text(contents, name, new()), &["line ", option]);
        assert_eq!(text(contents, name, settled).unwrap(), expected, "{contents}");
    }
}

#[test]
fn a_table_that_has_one_reading_is_not_refused() {
    let cases = [
        (
            "note\ngrows well\nwilted\nneeds more light\ntoo dry today\n",
            "note",
            "grows well/wilted/needs more light/too dry today",
        ),
        ("Plants by kind\n\nname,light\nfern,shade\noak,sun\n", "name", "fern/oak"),
        ("name light\nfern\tshade\n\"red\toak\"  sun\n", "name", "fern/red\toak"),
        ("n,weather\n1,\"dry; windy\"\n2,wet; calm\n", "weather", "dry; windy/wet; calm"),
        ("# of rooms,rent\n3,700\n4,950\n", "# of rooms", "3/4"),
        ("# x,y\n1,2\n# again\n3,4\n# end, at last\n", "y", "2/4"),
        ("# x y\n1 2\n3 4\n# done\n", "x", "1/3"),
        ("0\n0.5\n1\n", "0", "0/0.5/1"),
        ("n,note\n1,\"one\ntwo, three\"\n", "note", "one\ntwo, three"),
        ("kind,note\na,\"one\ntwo, three\"\nb,\"x, y\"\n", "kind", "a/b"),
        ("n\tnote\n1\t\"Big\" data\n2\t\"open\n3\t\"so\" it is\n", "note", "\"Big\" data/\"open/\"so\" it is"),
        ("sep=¦\na¦b\n1¦\"x¦y\"\n", "b", "x¦y"),
        ("cafe\u{301},n\nx,1\n", "CAF\u{C9}", "x"),
    ];
    for (contents, name, expected) in cases {
        assert_eq!(text(contents, name, CsvOptions::new()).unwrap(), expected, "{contents}");
    }
    let headless = "1,\"dry;windy\"\n2,\"wet;calm\"\n";
    assert_eq!(text(headless, "1", CsvOptions::new().header(false)).unwrap(), "dry;windy/wet;calm");
    assert_eq!(text("x\n1\n2\n# done\n", "x", CsvOptions::new().skip_footer(1)).unwrap(), "1/2");
}

#[test]
fn older_encodings_are_read_and_archives_are_called_that() {
    let cases: [(&[u8], &str); 5] = [
        (b"\xA35", "£5"),
        (b"20 \xB0C, 5 \xB5m \x96 9 \x80", "20 °C, 5 µm – 9 €"),
        (b"Se\xF1or Bj\xF8rn, d\xE9j\xE0", "Señor Bjørn, déjà"),
        (b"\xCF\xF0\xE8\xE2\xE5\xF2, \xE4\xEE\xF0\xEE\xE3\xEE\xE9 \xE4\xF0\xF3\xE3", "Привет, дорогой друг"),
        (b"\x82\xB1\x82\xF1\x82\xC9\x82\xBF\x82\xCD\x90\xA2\x8A\x45", "こんにちは世界"),
    ];
    for (cell, expected) in cases {
        assert_eq!(text([b"n\tnote\r\n1\t", cell].concat(), "note", CsvOptions::new()).unwrap(), expected);
    }
    assert_fails(open(b"PK\x03\x04\x14\0", CsvOptions::new()), &["compressed", "spreadsheet"]);
    assert_fails(open(b"\xEF\xBB\xBFa\n\xFF\n", CsvOptions::new()), &["line 2 is not valid UTF-8"]);
}

#[test]
fn utf8_with_stray_bytes_is_refused_and_not_garbled() {
    let stray_last = ["drink\ncafé\ntea\n".as_bytes(), b"th\xE9\nmat\xE9\n"].concat();
    assert_fails(open(stray_last, CsvOptions::new()), &["line 4 is not valid UTF-8"]);
    let stray_first = [b"drink\nth\xE9\n", "café\nmaté\n".as_bytes()].concat();
    assert_fails(open(stray_first, CsvOptions::new()), &["line 2 is not valid UTF-8"]);
    // The last two bytes of this Windows-1252 happen to be valid UTF-8.
    assert_eq!(text(b"n\tnote\n1\t\x84Fu\xDF\x93\n", "note", CsvOptions::new()).unwrap(), "„Fuß“");
}

#[test]
fn a_class_is_neither_blank_nor_split_by_its_accent() {
    let contents = "n,drink\n1,cafe\u{301}\n2,\n3,caf\u{E9}\n4,none\n";
    assert_fails(
        open(contents, CsvOptions::new().missing(0.0)).unwrap().categories("drink"),
        &["line 3", "`missing_label`"],
    );
    let (numbers, classes) =
        open(contents, CsvOptions::new().missing_label("water")).unwrap().categories("drink").unwrap();
    assert_eq!((numbers, classes.join(" ")), (tensor([0_i64, 2, 0, 1]), "caf\u{E9} none water".into()));
}

#[test]
fn all_columns_of_a_wide_table_take_time_in_step_with_their_number() {
    let seconds = |columns: usize| {
        let names: Vec<String> = (0..columns).map(|column| format!("gene{column}")).collect();
        let contents = format!("{}\n{}7\n", names.join(","), "NA,".repeat(columns - 1));
        let table = open(contents, CsvOptions::new().header(true).missing(0.0)).unwrap();
        let time = |_| {
            let start = std::time::Instant::now();
            assert_eq!(table.columns(&names).unwrap().sum().item(), 7.0);
            start.elapsed().as_secs_f64()
        };
        (0..3).map(time).fold(f64::INFINITY, f64::min)
    };
    // A quadratic cost would make it 256 times as long.
    assert!(seconds(16_000) < 80.0 * seconds(1000));
}

#[test]
fn damage_is_never_read_as_numbers() {
    let read = |contents| column(contents, "b", CsvOptions::new());
    assert_fails(read("a,b,c\n1,2,3\n1,234,5,\n4,5,6\n7,8,9\n"), &["line 3 has 4 cells"]);
    assert_fails(read("a,b,c\n1,2,\"x\n3,4,y\n"), &["line 2", "quote"]);
    assert_fails(read("a;b\n1;2.5\n1;2,5\n"), &["line 3, column 2", "line 2"]);
    assert_fails(read("a,b\n\"two\nlines\",1\nx,#DIV/0!\n"), &["line 4, column 2", "`#DIV/0!`"]);
    assert_fails(read("a;b\n1;2\n1;12 34\n"), &["`12 34` is not a number"]);
    assert_fails(read("b,b\n1,2\n"), &["both named"]);
    assert_fails(read("a,c\n1,2\n"), &["no column is named `b`", "`a`, `c`"]);
    assert_fails(read("\n\n"), &["no table"]);
}

#[test]
fn integers_are_exact_and_labels_are_numbered() {
    let table = open("id,x,kind,ok\n9007199254740993,1e39,dog,TRUE\n12.0,0.5,cat,false\n", CsvOptions::new()).unwrap();
    assert_eq!(table.column_as("id", DType::I64).unwrap(), tensor([9_007_199_254_740_993_i64, 12]));
    assert_eq!(table.column_as("ok", DType::Bool).unwrap(), tensor([true, false]));
    assert_eq!(table.categories("kind").unwrap(), (tensor([1_i64, 0]), vec!["cat".into(), "dog".into()]));
    assert_fails(table.column_as("id", DType::I32), &["line 2", "i32 cannot hold"]);
    assert_fails(table.column("x"), &["line 2", "f32 cannot hold"]);
}

#[test]
fn columns_have_the_default_dtype() {
    let table = open("time,count\n1700000010,1\n1700000025,2\n", CsvOptions::new()).unwrap();
    furnace::with_default_dtype(DType::F64, || {
        assert_eq!(table.column("time").unwrap().to_vec::<f64>(), [1_700_000_010.0, 1_700_000_025.0]);
        assert_eq!(
            table.columns(["count", "time"]).unwrap().to_vec::<f64>(),
            [1.0, 1_700_000_010.0, 2.0, 1_700_000_025.0]
        );
    });
}

#[test]
fn large_numbers_are_rounded_only_if_their_differences_survive() {
    let rows = "time,serial,people\n1700000000,90000001,1411778724\n1700000300,90000002,67391582\n1700000600,90000003,17134872\n";
    let table = open(rows, CsvOptions::new()).unwrap();
    assert_fails(table.column("time"), &["line 3", "f32 cannot hold", "column_as"]);
    assert_fails(table.columns(["people", "serial"]), &["line 3, column 2", "difference from the row above"]);
    assert_eq!(table.column("people").unwrap(), tensor([1_411_778_724.0, 67_391_582.0, 17_134_872.0]).to(DType::F32));
    assert_eq!(table.column_as("serial", DType::F32).unwrap(), full([3], 9e7));
}
