//! The profiler.

use furnace::prelude::*;

#[test]
fn work_is_counted_by_operation_and_tied_to_its_line() {
    let (a, b) = (randn([8, 16]), randn([16, 4]));
    let (f, line) = (|a: &Tensor| a.matmul(&b), line!());
    let report = profile(|| grad(|a| f(a).sin().sum(), &a));
    let row = |rows: Vec<furnace::ProfileRow>, name: &str| rows.into_iter().find(|row| row.name == name).expect(name);
    let product = row(report.by_operation(), "matmul");
    assert_eq!((product.calls, product.flops, product.bytes), (1, 2 * 8 * 16 * 4, 4 * (128 + 64 + 32)));
    assert!(product.allocations + product.pool_hits >= 1 && product.peak_bytes >= product.bytes);
    assert_eq!(row(report.by_operation(), "sin (backward)").calls, 2, "a cosine and a product");
    assert_eq!(row(report.by_line(), &format!("{}:{line} (backward)", file!())).flops, product.flops);
    assert!(report.to_string().contains("GFLOP/s") && report.remarks().is_empty());

    let trace: serde_json::Value = serde_json::from_str(&report.chrome_trace()).unwrap();
    let kernels = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    assert_eq!(kernels.count(), report.by_line().iter().map(|row| row.calls).sum::<usize>());
}

#[test]
fn strided_access_and_hidden_copies_are_pointed_out() {
    let x = randn([128, 128]);
    let remarks = |f: &dyn Fn() -> Tensor| profile(f).remarks().join("\n");
    assert!(remarks(&|| x.t().reshape(-1)).contains("reshape: hidden copy: [128, 128] with strides [1, 128]"));
    assert!(remarks(&|| &x + x.t()).contains("add: strided access"));
    assert!(remarks(&|| x.i((.., Index::step(.., 2))).sum()).contains("sum: strided access"));
    assert_eq!(remarks(&|| x.t().exp() * x.t() + x.i(0) + x.t().contiguous().sum()), "");
}

#[test]
fn compiled_kernels_are_profiled_and_profiles_nest() {
    let (f, x) = (compile(|x: &Tensor| (x * 2).exp() + x), randn([100]));
    f.call(&x);
    let mut inner = None;
    let outer = profile(|| (x.sin(), inner.insert(profile(|| f.call(&x))).by_line()));
    let names = |report: furnace::Profile| {
        report
            .by_operation()
            .into_iter()
            .map(|row| (row.name.split(" [").next().unwrap().to_owned(), row.flops))
            .collect::<Vec<_>>()
    };
    assert_eq!(names(inner.unwrap()), [("fused".to_owned(), 300)]);
    assert_eq!(names(outer).len(), 2);
}
