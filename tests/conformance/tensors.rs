//! The families unary, binary, promotion, reduce, shape, index, create and linalg.

use furnace::linalg::TriangularOptions;
use furnace::prelude::*;
use furnace::{CloseOptions, CovOptions, NormOptions, Scalar, VarOptions};
use serde_json::Value;

use crate::arguments::{Arguments, with_operands};
use crate::case::{int, list};

pub fn run(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let families = [unary, binary, reduce, shape, index, create, products];
    families.iter().find_map(|family| family(op, a)).map(|output| vec![output]).or_else(|| several(op, a))
}

/// Calls the method of `input` that has the operation's name, if it is one of those listed.
macro_rules! by_name {
    ($op:ident, $a:ident, $arguments:tt: $($name:ident)*) => {
        match $op {
            $(stringify!($name) => return Some($a.tensor("input").$name $arguments),)*
            _ => {}
        }
    };
}
pub(crate) use by_name;

fn unary(op: &str, a: &Arguments) -> Option<Tensor> {
    by_name!(op, a, (): abs sign floor ceil round trunc isnan isinf isfinite logical_not exp exp2 expm1 log log2 log10 log1p
        sqrt rsqrt reciprocal square sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv sigmoid
        lgamma digamma trace nonzero corrcoef);
    let x = a.maybe_tensor("input")?;
    Some(match op {
        "neg" => -x,
        "bitwise_not" => !x,
        "logit" => a.maybe("eps", Arguments::float).map_or_else(|| x.logit(), |eps| x.logit_with(eps)),
        "nan_to_num" => {
            x.nan_to_num_with(a.float("nan"), a.maybe("posinf", Arguments::float), a.maybe("neginf", Arguments::float))
        }
        "to" => x.to(a.dtype("dtype")),
        _ => return None,
    })
}

/// The left operand of a method. A number becomes a tensor without dimensions that promotes as the number would.
pub fn receiver(a: &Arguments) -> Tensor {
    a.maybe_tensor("input").cloned().unwrap_or_else(|| {
        let (number, other) = (a.scalar("input"), a.tensor("other"));
        let dtype = where_(&tensor(true), number, other).dtype();
        // Next to a tensor with dimensions, a wider float does not change the result's dtype, and keeps the number's digits.
        let dtype = match (other.ndim() > 0 && other.dtype().to_real().is_floating_point(), dtype.is_complex()) {
            (true, true) => DType::C128,
            (true, false) => DType::F64,
            (false, _) => dtype,
        };
        other.device().with_dtype(dtype).full((), number)
    })
}

fn binary(op: &str, a: &Arguments) -> Option<Tensor> {
    macro_rules! operator {
        ($symbol:tt $(, $kind:ident)*) => {
            match a.maybe_tensor("input").ok_or_else(|| a.scalar("input")) {
                Err(Scalar::Int(number)) => number $symbol a.tensor("other"),
                $(Err(Scalar::$kind(number)) => number $symbol a.tensor("other"),)*
                _ => with_operands!(a, [other] receiver(a) $symbol other),
            }
        };
    }
    macro_rules! methods {
        ($($name:ident)*) => {
            match op {
                $(stringify!($name) => return Some(with_operands!(a, [other] receiver(a).$name(other))),)*
                _ => {}
            }
        };
    }
    methods!(floor_divide pow fmod xlogy maximum minimum logical_and logical_or logical_xor atan2 hypot logaddexp eq ne lt le gt ge);
    let x = || a.tensor("input");
    Some(match op {
        "add" => operator!(+, Float, Complex),
        "sub" => operator!(-, Float, Complex),
        "mul" => operator!(*, Float, Complex),
        "remainder" => operator!(%, Float),
        "bitwise_and" => operator!(&),
        "bitwise_or" => operator!(|),
        "bitwise_xor" => operator!(^),
        "div" => match a.text("rounding_mode") {
            "floor" => return binary("floor_divide", a),
            "trunc" => with_operands!(a, [other] receiver(a).trunc_divide(other)),
            _ => operator!(/, Float, Complex),
        },
        "where" => with_operands!(a, [input other] where_(a.tensor("condition"), input, other)),
        "clamp" if a.get("max").is_null() && a.get("min").is_null() => {
            furnace::Error::new(furnace::ErrorKind::Value, op, "no bound").raise()
        }
        "clamp" if a.get("max").is_null() => with_operands!(a, [min] x().clamp_min(min)),
        "clamp" if a.get("min").is_null() => with_operands!(a, [max] x().clamp_max(max)),
        "clamp" => with_operands!(a, [min max] x().clamp(min, max)),
        "lerp" => with_operands!(a, [weight] x().lerp(a.tensor("end"), weight)),
        "masked_fill" => with_operands!(a, [value] x().masked_fill(a.tensor("mask"), value)),
        "isclose" => {
            let options =
                CloseOptions::new().rtol(a.float("rtol")).atol(a.float("atol")).equal_nan(a.flag("equal_nan"));
            x().isclose_with(a.tensor("other"), options)
        }
        _ => return None,
    })
}

fn reduce(op: &str, a: &Arguments) -> Option<Tensor> {
    by_name!(op, a, (a.int("dim")): cumsum cumprod);
    let x = a.maybe_tensor("input")?;
    let dims = || a.maybe("dims", Arguments::ints).unwrap_or_else(|| (0..x.ndim() as i64).collect());
    macro_rules! forms {
        ($key:literal $read:ident: $all:ident $dim:ident $keepdim:ident) => {
            match (a.maybe($key, Arguments::$read), a.flag("keepdim")) {
                (None, false) => x.$all(),
                (None, true) => x.$all().reshape(vec![1; x.ndim()]),
                (Some(dims), false) => x.$dim(dims),
                (Some(dims), true) => x.$keepdim(dims),
            }
        };
    }
    let variance = || VarOptions::new().dims(dims()).correction(a.float("correction")).keepdim(a.flag("keepdim"));
    Some(match op {
        "sum" => forms!("dims" ints: sum sum_dim sum_keepdim),
        "mean" => forms!("dims" ints: mean mean_dim mean_keepdim),
        "amax" => forms!("dims" ints: max amax_dim amax_keepdim),
        "amin" => forms!("dims" ints: min amin_dim amin_keepdim),
        "logsumexp" => forms!("dims" ints: logsumexp logsumexp_dim logsumexp_keepdim),
        "any" => forms!("dims" ints: any any_dim any_keepdim),
        "all" => forms!("dims" ints: all all_dim all_keepdim),
        "prod" => forms!("dim" int: prod prod_dim prod_keepdim),
        "argmax" => forms!("dim" int: argmax argmax_dim argmax_keepdim),
        "argmin" => forms!("dim" int: argmin argmin_dim argmin_keepdim),
        "var" => x.var_with(variance()),
        "std" => x.std_with(variance()),
        "linalg.vector_norm" => {
            x.norm_with(NormOptions::new().ord(a.float("ord")).dims(dims()).keepdim(a.flag("keepdim")))
        }
        _ => return None,
    })
}

pub fn pad_mode(name: &str) -> PadMode {
    match name {
        "zeros" => PadMode::Zeros,
        "reflect" => PadMode::Reflect,
        "replicate" => PadMode::Replicate,
        "circular" => PadMode::Circular,
        _ => panic!("unknown padding mode `{name}`"),
    }
}

fn shape(op: &str, a: &Arguments) -> Option<Tensor> {
    by_name!(op, a, (a.ints("shape")): reshape expand);
    by_name!(op, a, (a.ints("dims")): permute flip);
    by_name!(op, a, (a.int("diagonal")): diag tril triu);
    by_name!(op, a, (a.int("offset"), a.int("dim1"), a.int("dim2")): diagonal diag_embed);
    let x = || a.tensor("input");
    Some(match op {
        "flatten" => x().flatten(a.int("start_dim"), a.int("end_dim")),
        "unflatten" => x().unflatten(a.int("dim"), a.ints("sizes")),
        "squeeze" => a.maybe("dims", Arguments::ints).map_or_else(|| x().squeeze_all(), |dims| x().squeeze(dims)),
        "unsqueeze" => x().unsqueeze(a.int("dim")),
        "transpose" => x().transpose(a.int("dim0"), a.int("dim1")),
        "movedim" => x().movedim(a.ints("source"), a.ints("destination")),
        "repeat" => x().repeat(a.ints("repeats")),
        "repeat_interleave" => {
            let (x, dim) = a.maybe("dim", Arguments::int).map_or_else(|| (x().ravel(), 0), |dim| (x().clone(), dim));
            with_operands!(a, [repeats] x.repeat_interleave(repeats, dim))
        }
        "narrow" => x().narrow(a.int("dim"), a.int("start"), a.int("length")),
        "select" => x().select(a.int("dim"), a.int("index")),
        "cat" => cat(a.tensor_list("tensors"), a.int("dim")),
        "stack" => stack(a.tensor_list("tensors"), a.int("dim")),
        "roll" if a.get("dims").is_null() => x().ravel().roll(a.ints("shifts"), 0).reshape(x().shape()),
        "roll" => x().roll(a.ints("shifts"), a.ints("dims")),
        "pad" if a.text("mode") == "constant" => x().pad(a.ints("pad"), a.float("value")),
        "pad" => x().pad_with(a.ints("pad"), pad_mode(a.text("mode"))),
        "unfold" => x().unfold(a.int("dim"), a.int("size"), a.int("step")),
        _ => return None,
    })
}

fn subscript_entry(entry: &Value) -> Index {
    let bound = |key: &str, default| entry[key].as_i64().unwrap_or(default);
    match entry.as_str() {
        Some("new_axis") => Index::NEW_AXIS,
        Some("ellipsis") => Index::ELLIPSIS,
        _ if entry.is_object() => Index::step(bound("start", 0)..bound("stop", i64::MAX), bound("step", 1)),
        _ => int(entry).into(),
    }
}

fn index(op: &str, a: &Arguments) -> Option<Tensor> {
    by_name!(op, a, (a.int("dim"), a.tensor("index")): gather index_select);
    let x = a.maybe_tensor("input")?;
    Some(match op {
        "getitem" => x.i(list(a.get("index")).iter().map(subscript_entry).collect::<Vec<_>>()),
        "scatter" => with_operands!(a, [src] x.scatter(a.int("dim"), a.tensor("index"), src)),
        "scatter_add" => x.scatter_add(a.int("dim"), a.tensor("index"), a.tensor("src")),
        "index_add" => x.index_add(a.int("dim"), a.tensor("index"), a.tensor("source")),
        "masked_select" => x.masked_select(a.tensor("mask")),
        "take_along_dim" => x.take_along_dim(a.tensor("indices"), a.int("dim")),
        "one_hot" => x.one_hot(a.int("num_classes")),
        "argsort" => x.argsort(a.int("dim"), a.flag("descending")),
        _ => return None,
    })
}

fn create(op: &str, a: &Arguments) -> Option<Tensor> {
    let device = || default_device().with_dtype(a.dtype("dtype"));
    Some(match op {
        "arange" => device().arange(a.scalar("start"), a.scalar("end"), a.scalar("step")),
        "linspace" => device().linspace(a.float("start"), a.float("end"), a.int("steps")),
        "logspace" => device().logspace(a.float("start"), a.float("end"), a.int("steps"), a.float("base")),
        "eye" => device().eye((a.int("n"), a.int("m"))),
        "full" => device().full(a.ints("shape"), a.scalar("fill_value")),
        _ => return None,
    })
}

/// Leaves a shape that the operation must refuse for it to refuse.
pub fn symmetric(x: &Tensor) -> Tensor {
    if x.shape() == x.t().shape() { (x + x.t().conj()) / 2 } else { x.clone() }
}

fn products(op: &str, a: &Arguments) -> Option<Tensor> {
    by_name!(op, a, (a.tensor("other")): matmul dot outer bmm);
    let x = || a.tensor("input");
    Some(match op {
        "einsum" => einsum(a.text("equation"), a.tensor_list("operands")),
        "cov" => {
            let options = CovOptions::new().correction(a.float("correction"));
            let options = a.maybe_tensor("fweights").into_iter().fold(options, CovOptions::fweights);
            x().cov_with(a.maybe_tensor("aweights").into_iter().fold(options, CovOptions::aweights))
        }
        "linalg.solve" => linalg::solve(x(), a.tensor("other")),
        "linalg.det" => linalg::det(x()),
        "linalg.inv" => linalg::inv(x()),
        "linalg.eigvalsh" => linalg::eigvalsh(&symmetric(x())),
        "linalg.svdvals" => linalg::svdvals(x()),
        "linalg.cholesky" if a.flag("upper") => linalg::cholesky(&symmetric(x())).adjoint(),
        "linalg.cholesky" => linalg::cholesky(&symmetric(x())),
        "linalg.solve_triangular" => {
            let options = TriangularOptions::new()
                .upper(a.flag("upper"))
                .left(a.flag("left"))
                .unitriangular(a.flag("unitriangular"));
            linalg::solve_triangular(x(), a.tensor("other"), options)
        }
        "linalg.cross" => linalg::cross(x(), a.tensor("other"), a.int("dim")),
        _ => return None,
    })
}

/// -1 where `x` is negative and 1 elsewhere, to remove a factorisation's freedom of sign. For a complex `x`, its phase.
fn signs(x: &Tensor) -> Tensor {
    if x.is_complex() { x.sgn() } else { where_(&x.lt(0), -1, 1) }
}

pub fn first_row(x: &Tensor) -> Tensor {
    x.narrow(-2, 0, x.size(-2).min(1)).sum_keepdim(-2)
}

fn several(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let (x, dim) = (a.maybe_tensor("input")?, || a.int("dim"));
    let (first, second) = match op {
        "unbind" => return Some(x.unbind(dim())),
        "split" => return Some(x.split(a.int("split_size"), dim())),
        "split_with_sizes" => return Some(x.split_with_sizes(a.ints("split_sizes"), dim())),
        "chunk" => return Some(x.chunk(a.int("chunks"), dim())),
        "max" if a.flag("keepdim") => x.max_keepdim(dim()),
        "max" => x.max_dim(dim()),
        "min" if a.flag("keepdim") => x.min_keepdim(dim()),
        "min" => x.min_dim(dim()),
        "sort" => x.sort(dim(), a.flag("descending")),
        "topk" if a.flag("largest") => x.topk(a.int("k"), dim()),
        "topk" => x.topk_smallest(a.int("k"), dim()),
        "linalg.slogdet" => linalg::slogdet(x),
        "linalg.qr" => {
            let (q, r) = linalg::qr(x);
            let signs = signs(&r.diagonal(0, -2, -1)).unsqueeze(-2);
            (q * &signs, r * signs.adjoint())
        }
        "linalg.eigh" => {
            let (values, vectors) = linalg::eigh(&symmetric(x));
            (values, signs(&first_row(&vectors)).conj() * vectors)
        }
        "linalg.svd" => {
            let (u, s, vh) = linalg::svd(x);
            let signs = signs(&first_row(&u));
            return Some(vec![u * signs.conj(), s, vh * signs.t()]);
        }
        _ => return None,
    };
    Some(vec![first, second])
}
