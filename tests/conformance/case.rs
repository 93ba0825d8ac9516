//! One recorded case, and the comparison with its expected tensors.

use std::collections::BTreeMap;

use furnace::{Complex, DType, Tensor, from_slice};
use serde_json::Value;

pub struct Case {
    pub id: String,
    pub op: String,
    pub arguments: Value,
    /// Every tensor among the arguments, by its path, such as `input` or `tensors/0`.
    pub tensors: BTreeMap<String, Tensor>,
    /// `None` if the call must be refused.
    pub outputs: Option<Vec<Tensor>>,
    pub tolerance: Tolerance,
    pub derivatives: Option<Derivatives>,
}

pub struct Derivatives {
    pub wrt: Vec<String>,
    pub of: Vec<usize>,
    pub cotangents: Vec<Tensor>,
    pub tangents: Vec<Tensor>,
    pub vjp: Vec<Tensor>,
    pub jvp: Option<Vec<Tensor>>,
    pub hvp: Option<Vec<Tensor>>,
    pub tolerance: Tolerance,
}

#[derive(Clone, Copy)]
pub struct Tolerance {
    rtol: f64,
    atol: f64,
    signed_zero: bool,
}

pub fn float(value: &Value) -> f64 {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).unwrap_or_else(|| panic!("{value} is not a float"))
}

pub fn complex(value: &Value) -> Complex<f64> {
    Complex::new(float(&value[0]), float(&value[1]))
}

pub fn dtype(value: &Value) -> DType {
    *DType::ALL.iter().find(|dtype| value == dtype.name()).unwrap_or_else(|| panic!("{value} is not a dtype"))
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

pub fn int(value: &Value) -> i64 {
    value.as_i64().or(value.as_bool().map(i64::from)).unwrap_or_else(|| panic!("{value} is not an integer"))
}

fn tensor(value: &Value) -> Tensor {
    let (dtype, data) = (dtype(&value["dtype"]), list(&value["data"]).iter());
    let shape: Vec<i64> = list(&value["shape"]).iter().map(int).collect();
    if dtype.is_complex() {
        from_slice(&data.map(complex).collect::<Vec<_>>(), shape).to(dtype)
    } else if dtype.is_floating_point() {
        from_slice(&data.map(float).collect::<Vec<_>>(), shape).to(dtype)
    } else {
        from_slice(&data.map(int).collect::<Vec<_>>(), shape).to(dtype)
    }
}

fn tensors(value: &Value) -> Option<Vec<Tensor>> {
    Some(value.as_array()?.iter().map(tensor).collect())
}

fn collect_tensors(path: &str, value: &Value, found: &mut BTreeMap<String, Tensor>) {
    let child = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}/{key}") };
    match value {
        Value::Object(fields) if fields.contains_key("data") && fields.contains_key("dtype") => {
            found.insert(path.to_owned(), tensor(value));
        }
        Value::Object(fields) => fields.iter().for_each(|(key, value)| collect_tensors(&child(key), value, found)),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(i, item)| collect_tensors(&child(&i.to_string()), item, found))
        }
        _ => {}
    }
}

impl Case {
    pub fn parse(line: &str) -> Result<Case, String> {
        let case: Value = serde_json::from_str(line).map_err(|error| error.to_string())?;
        let text = |value: &Value| value.as_str().map(str::to_owned).ok_or_else(|| format!("{value} is not a string"));
        let mut found = BTreeMap::new();
        collect_tensors("", &case["args"], &mut found);
        let outputs =
            if case["error"] == true { None } else { Some(tensors(&case["out"]).ok_or("the case has no `out`")?) };
        let derivatives = case.get("grad").filter(|grad| !grad.is_null()).map(|grad| -> Result<Derivatives, String> {
            let required = |key: &str| tensors(&grad[key]).ok_or(format!("`grad` has no `{key}`"));
            Ok(Derivatives {
                wrt: list(&grad["wrt"]).iter().map(text).collect::<Result<_, _>>()?,
                of: list(&grad["of"]).iter().map(|position| int(position) as usize).collect(),
                cotangents: required("cotangents")?,
                tangents: required("tangents")?,
                vjp: required("vjp")?,
                jvp: tensors(&grad["jvp"]),
                hvp: tensors(&grad["hvp"]),
                tolerance: Tolerance::of(grad),
            })
        });
        Ok(Case {
            id: text(&case["id"])?,
            op: text(&case["op"])?,
            arguments: case["args"].clone(),
            tensors: found,
            outputs,
            tolerance: Tolerance::of(&case),
            derivatives: derivatives.transpose()?,
        })
    }
}

impl Tolerance {
    fn of(value: &Value) -> Tolerance {
        let bound = |key: &str| value.get(key).map_or(0.0, float);
        Tolerance { rtol: bound("rtol"), atol: bound("atol"), signed_zero: value["signed_zero"] == true }
    }

    fn accepts(self, actual: f64, expected: f64) -> bool {
        if expected.is_nan() {
            actual.is_nan()
        } else if expected.is_infinite() || (self.signed_zero && actual == 0.0 && expected == 0.0) {
            actual.to_bits() == expected.to_bits()
        } else {
            (actual - expected).abs() <= self.atol + self.rtol * expected.abs()
        }
    }

    fn accepts_complex(self, actual: Complex<f64>, expected: Complex<f64>) -> bool {
        if expected.is_finite() {
            (actual - expected).norm() <= self.atol + self.rtol * expected.norm()
        } else {
            self.accepts(actual.re, expected.re) && self.accepts(actual.im, expected.im)
        }
    }

    pub fn compare(self, what: &str, actual: &[Tensor], expected: &[Tensor]) -> Result<(), String> {
        let kinds =
            |tensors: &[Tensor]| tensors.iter().map(|x| format!("{}{:?}", x.dtype(), x.shape())).collect::<Vec<_>>();
        if kinds(actual) != kinds(expected) {
            return Err(format!("{what}: got {:?}, expected {:?}", kinds(actual), kinds(expected)));
        }
        for (position, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            let wrong = if expected.is_complex() {
                first_wrong(actual, expected, |a, e| self.accepts_complex(a, e))
            } else if expected.is_floating_point() {
                first_wrong(actual, expected, |a, e| self.accepts(a, e))
            } else {
                first_wrong(actual, expected, |a: i64, e| a == e)
            };
            if let Some(wrong) = wrong {
                return Err(format!("{what} {position}: {wrong}"));
            }
        }
        Ok(())
    }
}

fn first_wrong<T: furnace::Element>(
    actual: &Tensor,
    expected: &Tensor,
    accepts: impl Fn(T, T) -> bool,
) -> Option<String> {
    let mut pairs = actual.to_vec().into_iter().zip(expected.to_vec()).enumerate();
    pairs
        .find(|&(_, (a, e))| !accepts(a, e))
        .map(|(element, (a, e))| format!("element {element} is {a:?}, expected {e:?}"))
}
