//! The form of conversation that a model was tuned on, which comes with it as a Jinja template.

use furnace::Result;
use furnace::data::read_text;
use minijinja::{Environment, ErrorKind, context};
use serde_json::Value;

use super::hub::{Source, problem};

/// For a file that has ChatML's tokens, but no template.
const CHAT_ML: &str = "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}\
                       <|im_start|>assistant{{ '\n' }}";

pub struct Template {
    pub text: Option<String>,
    pub bos_token: String,
    pub eos_token: String,
}

impl Template {
    /// `transformers` saves it in a file of its own, or among the tokenizer's settings.
    pub fn read(source: &Source) -> Result<Template> {
        let has_settings = source.file("tokenizer_config.json")?.exists();
        let settings = if has_settings { source.json("tokenizer_config.json")?.values } else { Value::Null };
        let token = |key: &str| settings[key].as_str().or(settings[key]["content"].as_str()).unwrap_or("").to_owned();
        let text = match (source.file("chat_template.jinja"), &settings["chat_template"]) {
            (Ok(path), _) if path.exists() => Some(read_text(path)?),
            (_, Value::Array(named)) => {
                let usual = named.iter().find(|template| template["name"] == "default");
                usual.and_then(|usual| usual["template"].as_str()).map(str::to_owned)
            }
            (_, only) => only.as_str().map(str::to_owned),
        };
        Ok(Template { text, bos_token: token("bos_token"), eos_token: token("eos_token") })
    }

    /// The text that asks the model a question, with its special tokens. Some templates refuse a `system` text that is not empty.
    pub fn ask(&self, system: &str, question: &str, knows_chat_ml: bool) -> Result<String> {
        let Some(text) = self.text.as_deref().or(knows_chat_ml.then_some(CHAT_ML)) else {
            return Err(problem("chat", "the model has no chat template; continue a plain text with `--system none`"));
        };
        // These are the settings of `transformers`, whose templates also call Python's methods on strings.
        let mut jinja = Environment::new();
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |why: String| -> std::result::Result<(), minijinja::Error> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, why))
        });
        let turns = [("system", system), ("user", question)].into_iter().filter(|(_, content)| !content.is_empty());
        let messages: Vec<_> = turns.map(|(role, content)| context!(role, content)).collect();
        let Template { bos_token, eos_token, .. } = self;
        let values = context!(messages, bos_token, eos_token, add_generation_prompt => true);
        jinja.render_str(text, values).map_err(|error| problem("chat template", error))
    }
}
