//! The wider families tensor and linalg.

use furnace::linalg::{MatrixNorm, MatrixNormOptions, RankOptions};
use furnace::prelude::*;
use furnace::{DiffOptions, Error, ErrorKind, QuantileInterpolation, QuantileOptions, UniqueOptions};

use crate::arguments::{Arguments, with_operands};
use crate::tensors::{by_name, receiver};

pub fn run(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let families = [pointwise, reduce, arrange, matrices];
    families.iter().find_map(|family| family(op, a)).map(|output| vec![output]).or_else(|| several(op, a))
}

fn pointwise(op: &str, a: &Arguments) -> Option<Tensor> {
    let op = op.strip_prefix("special.").unwrap_or(op);
    by_name!(op, a, (): frac sinc ndtr log_ndtr ndtri erfcx i0 i0e i1 i1e entr);
    by_name!(op, a, (a.tensor("other")): gammainc gammaincc kron);
    Some(match op {
        "bitwise_left_shift" => with_operands!(a, [other] receiver(a).bitwise_left_shift(other)),
        "bitwise_right_shift" => with_operands!(a, [other] receiver(a).bitwise_right_shift(other)),
        "xlog1py" => with_operands!(a, [other] receiver(a).xlog1py(other)),
        "copysign" => with_operands!(a, [other] receiver(a).copysign(other)),
        _ => return None,
    })
}

fn quantile_options(a: &Arguments) -> QuantileOptions {
    let options = QuantileOptions::new().keepdim(a.flag("keepdim")).interpolation(match a.text("interpolation") {
        "linear" => QuantileInterpolation::Linear,
        "lower" => QuantileInterpolation::Lower,
        "higher" => QuantileInterpolation::Higher,
        "midpoint" => QuantileInterpolation::Midpoint,
        "nearest" => QuantileInterpolation::Nearest,
        other => panic!("unknown interpolation `{other}`"),
    });
    a.maybe("dim", Arguments::int).into_iter().fold(options, QuantileOptions::dim)
}

fn reduce(op: &str, a: &Arguments) -> Option<Tensor> {
    let x = a.maybe_tensor("input")?;
    let dims = || a.maybe("dims", Arguments::ints).unwrap_or_else(|| (0..x.ndim() as i64).collect());
    Some(match op {
        "median" if a.get("dim").is_null() => x.median(),
        "nanmedian" if a.get("dim").is_null() => x.nanmedian(),
        "mode" if a.flag("keepdim") => x.mode_keepdim(a.int("dim")).0,
        "mode" => x.mode(a.int("dim")).0,
        "quantile" => with_operands!(a, [q] x.quantile_with(q, quantile_options(a))),
        "nanquantile" => with_operands!(a, [q] x.nanquantile_with(q, quantile_options(a))),
        "nansum" if a.flag("keepdim") => x.nansum_keepdim(dims()),
        "nansum" => a.maybe("dims", Arguments::ints).map_or_else(|| x.nansum(), |dims| x.nansum_dim(dims)),
        "nanmean" if a.flag("keepdim") => x.nanmean_keepdim(dims()),
        "nanmean" => a.maybe("dims", Arguments::ints).map_or_else(|| x.nanmean(), |dims| x.nanmean_dim(dims)),
        "count_nonzero" => x.count_nonzero_dim(dims()),
        "logcumsumexp" => x.logcumsumexp(a.int("dim")),
        "diff" => {
            let options = a.maybe_tensor("prepend").into_iter().fold(DiffOptions::new(), DiffOptions::prepend);
            let options = a.maybe_tensor("append").into_iter().fold(options, DiffOptions::append);
            x.diff_with(a.int("dim"), options.n(a.int("n")))
        }
        "trapezoid" if a.get("x").is_null() => x.trapezoid(a.float("dx"), a.int("dim")),
        "trapezoid" => x.trapezoid(a.tensor("x"), a.int("dim")),
        "cumulative_trapezoid" if a.get("x").is_null() => x.cumulative_trapezoid(a.float("dx"), a.int("dim")),
        "cumulative_trapezoid" => x.cumulative_trapezoid(a.tensor("x"), a.int("dim")),
        "histc" => x.histc(a.int("bins"), a.float("min"), a.float("max")),
        _ => return None,
    })
}

fn arrange(op: &str, a: &Arguments) -> Option<Tensor> {
    let x = a.maybe_tensor("input")?;
    Some(match op {
        "searchsorted" => a.tensor("sorted_sequence").searchsorted(x, a.flag("right")),
        "bucketize" => x.bucketize(a.tensor("boundaries"), a.flag("right")),
        "isin" => x.isin(a.tensor("test_elements")) ^ a.flag("invert"),
        "masked_scatter" => x.masked_scatter(a.tensor("mask"), a.tensor("source")),
        "index_copy" => x.index_copy(a.int("dim"), a.tensor("index"), a.tensor("source")),
        "index_fill" => with_operands!(a, [value] x.index_fill(a.int("dim"), a.tensor("index"), value)),
        "index_put" => x.index_put(a.tensor_list("indices"), a.tensor("values"), a.flag("accumulate")),
        "tile" => x.tile(a.ints("repeats")),
        "rot90" => x.rot90(a.int("k"), a.ints("dims")),
        _ => return None,
    })
}

fn matrix_norm(name: &str) -> MatrixNorm {
    match name {
        "fro" => MatrixNorm::Frobenius,
        "nuc" => MatrixNorm::Nuclear,
        "1" => MatrixNorm::One,
        "-1" => MatrixNorm::NegativeOne,
        "2" => MatrixNorm::Two,
        "-2" => MatrixNorm::NegativeTwo,
        "inf" => MatrixNorm::Infinity,
        "-inf" => MatrixNorm::NegativeInfinity,
        other => {
            Error::new(ErrorKind::Value, "matrix_norm", format_args!("`MatrixNorm` cannot express {other}")).raise()
        }
    }
}

fn matrices(op: &str, a: &Arguments) -> Option<Tensor> {
    let x = a.maybe_tensor("input")?;
    let relative = |name| a.maybe(name, Arguments::float).into_iter().fold(RankOptions::new(), RankOptions::rtol);
    let tolerances = || relative("rtol").atol(a.maybe("atol", Arguments::float).unwrap_or(0.0));
    Some(match op {
        "linalg.lstsq" => linalg::lstsq_with(x, a.tensor("other"), relative("rcond")),
        "linalg.pinv" => linalg::pinv_with(x, tolerances()),
        "linalg.matrix_rank" => linalg::matrix_rank_with(x, tolerances()),
        "linalg.matrix_norm" => {
            let options = MatrixNormOptions::new().dims(a.ints("dims")).keepdim(a.flag("keepdim"));
            linalg::matrix_norm_with(x, matrix_norm(a.text("ord")), options)
        }
        "linalg.cond" => linalg::cond(x, matrix_norm(a.text("p"))),
        "linalg.matrix_power" => linalg::matrix_power(x, a.int("n")),
        "linalg.matrix_exp" => linalg::matrix_exp(x),
        "cholesky_solve" if a.flag("upper") => linalg::cholesky_solve(x, &a.tensor("factor").t()),
        "cholesky_solve" => linalg::cholesky_solve(x, a.tensor("factor")),
        "tensordot" => x.tensordot(a.tensor("other"), a.ints("input_dims"), a.ints("other_dims")),
        "cdist" => x.cdist(a.tensor("other"), a.float("p")),
        _ => return None,
    })
}

fn several(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let (x, dim) = (a.maybe_tensor("input")?, || a.int("dim"));
    let unique = || a.maybe("dim", Arguments::int).into_iter().fold(UniqueOptions::new(), UniqueOptions::dim);
    let three = |(first, second, third)| Some(vec![first, second, third]);
    let (values, indices) = match op {
        "unique" => return three(x.unique_with(unique())),
        "unique_consecutive" => return three(x.unique_consecutive_with(unique())),
        "linalg.lu" => return three(linalg::lu(x)),
        "tensor_split" if a.get("sections").is_null() => return Some(x.tensor_split_at(a.ints("indices"), dim())),
        "tensor_split" => return Some(x.tensor_split(a.int("sections"), dim())),
        "median" if a.flag("keepdim") => x.median_keepdim(dim()),
        "median" => x.median_dim(dim()),
        "nanmedian" if a.flag("keepdim") => x.nanmedian_keepdim(dim()),
        "nanmedian" => x.nanmedian_dim(dim()),
        "kthvalue" if a.flag("keepdim") => x.kthvalue_keepdim(a.int("k"), dim()),
        "kthvalue" => x.kthvalue(a.int("k"), dim()),
        "cummax" => x.cummax(dim()),
        "cummin" => x.cummin(dim()),
        _ => return None,
    };
    Some(vec![values, indices])
}
