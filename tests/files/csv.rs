//! Tables as people save them.

use furnace::io::{CsvOptions, Table, read_csv_with};
use furnace::prelude::*;

use crate::support::{Scratch, assert_fails};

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
    let new = CsvOptions::new;
    /// The text, the column, what the error says, the option that settles it, and the values then.
    type Case<'a> = (&'a str, &'a str, [&'a str; 2], CsvOptions, &'a [f64]);
    let cases: [Case; 11] = [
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
        ("x\n1,5\n2,25\n", "x", ["line 1", "`separator`"], new().separator(';'), &[1.5, 2.25]),
    ];
    for (contents, name, [place, option], settled, expected) in cases {
        assert_fails(column(contents, name, new()), &["table.csv", place, option]);
        assert_eq!(column(contents, name, settled).unwrap(), expected, "{contents}");
    }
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
