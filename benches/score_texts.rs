//! Has a model score given replies, for studies that are written in Python.
//!
//! Usage: `score_texts MODEL < REQUESTS`
//!
//! Each line of input is `{"prompt", "prefix", "text"}`, where the reply is the prefix and then the
//! text. Each line of output lists the log-probabilities of that text's tokens.

use std::error::Error;

use restitch::{Engine, Generator, ModelOptions, Prompt, Request, Turn, Watcher};

#[derive(serde::Deserialize)]
struct ScoredReply {
    prompt: String,
    prefix: String,
    text: String,
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut options = ModelOptions::new(std::env::args().nth(1).ok_or("usage: score_texts MODEL")?);
    if let Ok(device) = std::env::var("RESTITCH_DEVICE") {
        options.device = device.parse()?;
    }
    let mut model = Engine::load(&options, &Watcher::default())?;
    for line in std::io::stdin().lines() {
        let ScoredReply { prompt, prefix, text } = serde_json::from_str(&line?)?;
        let mut request = Request::new(Prompt::Chat(vec![Turn::User(prompt)]));
        (request.reply_prefix, request.read) = (prefix, Some(text));
        model.submit(request)?;
        let reply = loop {
            if let Some(reply) = model.step()?.pop() {
                break reply;
            }
        };
        println!("{:?}", Vec::from_iter(reply.reading.iter().map(|it| it.given.logprob)));
    }
    Ok(())
}
