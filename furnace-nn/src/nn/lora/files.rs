//! Adapters in the folders of Hugging Face's `peft`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use furnace_core::internal::trees;
use furnace_core::{ErrorKind, Result, Tree};
use serde_json::{Value, json};

use super::{LoraOptions, attach, for_each_linear, is_adapter, under};
use crate::io::problem::{Outcome, Problem, about, excerpt, malformed, require};
use crate::io::{self, LoadOptions};

const WEIGHTS: &str = "adapter_model.safetensors";
const CONFIG: &str = "adapter_config.json";
/// `peft` puts this before each path of the model.
const PREFIX: &str = "base_model.model";

/// Settings with which `peft` computes something else from the same tensors, or has more of them.
const UNSUPPORTED: [&str; 8] = [
    "use_dora",
    "fan_in_fan_out",
    "lora_bias",
    "rank_pattern",
    "alpha_pattern",
    "modules_to_save",
    "layer_replication",
    "alora_invocation_tokens",
];

/// Saves a model's adapters alone, as a folder that `peft` loads onto a model with the same paths.
///
/// # Errors
/// If it cannot be written, there is no adapter, or the adapters differ in their options. Also if another tensor is trained, such as
/// a new head, since that would be lost.
pub fn save(folder: impl AsRef<Path>, model: &impl Tree) -> Result<()> {
    let folder = folder.as_ref();
    let (mut layers, mut tensors) = (Vec::new(), BTreeMap::new());
    for_each_linear(&mut model.mirror(), |path, layer| {
        let Some(adapter) = &layer.adapter else { return };
        layers.push((path.to_owned(), adapter.options()));
        let named = adapter.named_tensors().into_iter();
        tensors.extend(named.map(|(name, tensor)| (under(PREFIX, &under(path, &name)), tensor)));
    });
    let mut other_trained = None;
    trees::inspect(model, &mut |leaf, _| {
        if leaf.is_trained() && !is_adapter(leaf.path()) {
            other_trained.get_or_insert_with(|| excerpt(leaf.path()));
        }
    });
    let config = about("lora::save", folder, || {
        let refuse = |text: &str| Err(Problem::new(ErrorKind::Value, text));
        let Some((_, options)) = layers.first() else { return refuse("the model has no adapter") };
        if layers.iter().any(|(_, other)| other != options) {
            return refuse("the adapters differ in their options; save the whole model with `save` instead");
        }
        if let Some(path) = other_trained {
            let mend = "save the whole model with `save`, or save that part with it and then freeze it";
            return refuse(&format!("{path} is trained but is no adapter, and would be lost; {mend}"));
        }
        Ok(json!({
            "peft_type": "LORA",
            "r": options.rank,
            "lora_alpha": options.alpha,
            "lora_dropout": options.dropout,
            "bias": "none",
            "target_modules": layers.iter().map(|(path, _)| path).collect::<Vec<_>>(),
        }))
    })?;
    io::save(folder.join(WEIGHTS), &tensors)?;
    let path = folder.join(CONFIG);
    about("lora::save", &path, || furnace_atomic::replace(&path, |out| Outcome::Ok(writeln!(out, "{config:#}")?)))
}

/// Gives a model the adapters that [`save`] or `peft` has saved, as [`add`](super::add) would, in the place of any that those
/// layers have. As in `peft`, their dropout is off until `train(true)`. If anything fails, the model is left as it was.
pub fn load(folder: impl AsRef<Path>, model: &mut impl Tree) -> Result<()> {
    let (config, weights) = (folder.as_ref().join(CONFIG), folder.as_ref().join(WEIGHTS));
    let text = crate::data::read_text(&config)?;
    let options = about("lora::load", &config, || parse_options(&text))?;
    let renamed = LoadOptions::new().rename(PREFIX, "");
    let (tensors, _) = io::load_map_with(&weights, renamed.clone())?;
    let mut adapted = model.mirror();
    about("lora::load", &weights, || {
        let (mut paths, has) = (Vec::new(), |path: &str, name: &str| tensors.get(&under(path, name)));
        let mut wrong_rank = None;
        for_each_linear(&mut adapted, |path, _| {
            let (Some(down), Some(_)) = (has(path, "lora_A.weight"), has(path, "lora_B.weight")) else { return };
            paths.push(path.to_owned());
            wrong_rank = wrong_rank.take().or((down.shape().first() != Some(&options.rank)).then(|| excerpt(path)));
        });
        require!(wrong_rank.is_none(), "{} has not the rank {} of {CONFIG}", wrong_rank.unwrap(), options.rank);
        let is_placed =
            |name: &&String| is_adapter(name) && paths.iter().any(|path| name.starts_with(&under(path, "lora_")));
        if let Some(name) = tensors.keys().find(|name| !is_placed(name)) {
            return Err(malformed!(
                "{} is not one of the two matrices of an adapter for a `Linear` of the model",
                excerpt(name)
            ));
        }
        attach(&mut adapted, &paths, &options, false);
        Ok(())
    })?;
    io::load_with(&weights, &mut adapted, renamed.allow_missing(true).cast(true))?;
    *model = adapted;
    Ok(())
}

fn parse_options(text: &str) -> Outcome<LoraOptions> {
    let config: Value = serde_json::from_str(text).map_err(|error| malformed!("this is not JSON: {error}"))?;
    require!(
        config["peft_type"] == "LORA",
        "its `peft_type` is {}, not \"LORA\"",
        excerpt(&config["peft_type"].to_string())
    );
    for key in UNSUPPORTED {
        require!(
            [json!(null), json!(false), json!({}), json!([])].contains(&config[key]),
            "`{key}` is not supported; have `peft` merge the adapter into the model, and load that"
        );
    }
    // These change the model's own weights, so the adapter does not fit the original.
    let start = config["init_lora_weights"].as_str().unwrap_or_default();
    let changes_model = ["pissa", "olora", "corda", "loftq"].iter().any(|method| start.starts_with(method));
    require!(!changes_model, "{} is not supported; have `peft` convert the adapter to a plain one", excerpt(start));
    let unfit = |key: &str, kind: &str| malformed!("its `{key}` is {}, not {kind}", excerpt(&config[key].to_string()));
    let rank = config["r"].as_u64().filter(|&rank| rank > 0).ok_or_else(|| unfit("r", "an integer above 0"))?;
    let alpha = config["lora_alpha"].as_f64().ok_or_else(|| unfit("lora_alpha", "a number"))?;
    let optional = |key: &str| config.get(key).filter(|value| !value.is_null());
    let dropout = optional("lora_dropout").map_or(Some(0.0), Value::as_f64);
    let dropout = dropout.ok_or_else(|| unfit("lora_dropout", "a number"))?;
    let is_stabilised = optional("use_rslora").map_or(Some(false), Value::as_bool);
    let is_stabilised = is_stabilised.ok_or_else(|| unfit("use_rslora", "true or false"))?;
    let alpha = if is_stabilised { alpha * (rank as f64).sqrt() } else { alpha };
    Ok(LoraOptions::new().rank(rank).alpha(alpha).dropout(dropout))
}
