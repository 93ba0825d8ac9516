//! Batches of small factorisations, which stay on the device.

use furnace::linalg::TriangularOptions;
use furnace::prelude::*;

use crate::kernels::{agrees, normal};
use crate::support::{alone, gpu, stand_in};

#[test]
fn small_batches_agree_with_the_cpu() {
    manual_seed(0);
    for (dtype, size, tolerance) in [(DType::F32, 3, 2e-5), (DType::F64, 1, 1e-12), (DType::F64, 32, 1e-12)] {
        // The heavy diagonal is reversed, so that the matrices are well conditioned and still need pivoting.
        let heavy = (normal(&[3, 7, size, size]) + cpu().eye(size) * 3 * size).to(dtype);
        agrees("factorisations", &[heavy, normal(&[size, 35]).to(dtype)], tolerance, |x| {
            let (heavy, b) = (x[0].transpose(0, 1), &x[1]);
            let (a, (sign, log)) = (heavy.flip(-1), linalg::slogdet(&heavy.flip(-1)));
            let triangular = |options| linalg::solve_triangular(&(&heavy / size), b, options);
            vec![
                linalg::solve(&a.t(), b),
                triangular(TriangularOptions::new().upper(true)),
                triangular(TriangularOptions::new().upper(false).unitriangular(true)),
                linalg::cholesky(&heavy),
                linalg::det(&a),
                sign,
                log,
            ]
        });
    }
}

#[test]
fn a_bad_matrix_in_a_batch_is_treated_as_on_the_cpu() {
    let mut a = cpu().eye(4).expand([20, 4, 4]).contiguous();
    a.set((17, 2, 2), 0);
    agrees("det", std::slice::from_ref(&a), 0.0, |x| vec![linalg::det(&x[0])]);
    for f in [linalg::inv, linalg::cholesky] {
        let [expected, actual] = [cpu(), gpu()].map(|device| catch(|| f(&a.to(device))).unwrap_err().to_string());
        assert_eq!(actual, expected);
    }
}

#[test]
fn the_matrices_are_not_sent_to_the_host() {
    alone(|| {
        let a = gpu().eye(16).expand([64, 16, 16]).contiguous();
        gpu().synchronize();
        let Some(stand_in) = stand_in() else { return };
        let work = stand_in.traffic(|| drop(linalg::cholesky(&a)));
        let copies = work.iter().filter(|work| work["name"] == "");
        let sectors: u64 = copies.map(|copy| copy["sectors_read"].as_u64().unwrap()).sum();
        assert!(sectors == 1 && work.iter().any(|work| work["name"] == "cholesky_kernel"), "{work:?}");
    });
}
