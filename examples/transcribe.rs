//! A pretrained Whisper writes down the speech in a WAV file.

#[path = "pretrained/audio.rs"]
mod audio;
#[path = "pretrained/heads.rs"]
mod heads;
#[path = "pretrained/hub.rs"]
mod hub;
mod support;
#[path = "pretrained/whisper.rs"]
mod whisper;

use std::path::Path;

use hub::{Source, problem};
use support::{Options, Outcome};
use whisper::Whisper;

fn main() -> Outcome {
    let options = Options::parse(
        "A pretrained Whisper writes down the speech in a WAV file, with a line for every 30 seconds.",
        &[
            ["FILE", "", "a WAV file, of any rate and any number of channels"],
            ["language", "", "a code such as en or de; without it, the model decides"],
            ["model", whisper::NAME, "a folder, or a name on huggingface.co"],
            ["print", "text", "what to print: text or tokens"],
        ],
    );
    let prints_tokens = match &*options.text("print") {
        "text" => false,
        "tokens" => true,
        _ => options.refuse("`--print` takes text or tokens"),
    };
    let sound = audio::read_wav(Path::new(&options.text("FILE")))?;
    let source = Source(options.text("model"));
    let (model, tokenizer) = (Whisper::load(&source)?, source.tokenizer()?);
    let code = options.text("language");
    let language = if code.is_empty() { None } else { Some(model.language(&code)?) };
    for piece in sound.split(model.span(), 0) {
        let tokens = model.transcribe(&piece, language);
        if prints_tokens {
            println!("{tokens:?}");
        } else {
            println!("{}", tokenizer.decode(&tokens, true).map_err(|error| problem("tokenizer", error))?.trim());
        }
    }
    Ok(())
}
