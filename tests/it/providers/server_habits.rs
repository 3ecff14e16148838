//! The client for model servers, against mocks that each have one habit of a real server.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use restitch::internals::Endpoint;
use restitch::{Completion, Finish, Generator, Loading, Prompt, Request, Result, Turn, Watcher};
use serde_json::{Value, json};

use super::mock_http::{send_json, serve};

const SHOWN: &str = "Fix this:\n```py\ndef f(x):\n    y = x + 1\n    return y\n```";
const HUNK: &str = "```py\n    y = x + 1\n```\nReplace it with:\n```py\n";

/// A client of a mock server, and the notes that it has given the user.
struct MockSession {
    endpoint: Endpoint,
    notes: Arc<Mutex<String>>,
}

impl MockSession {
    fn new(
        chat: impl Fn(&Value, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::with_routes(|_, _| None, chat)
    }

    /// `native` answers the routes beside the OpenAI-style API.
    fn with_routes(
        native: impl Fn(&str, &Value) -> Option<Value> + Send + Sync + 'static,
        chat: impl Fn(&Value, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let url = serve(move |head, body, stream| match head.split(' ').nth(1).unwrap() {
            "/v1/models" => send_json(stream, 200, &json!({ "data": [{ "id": "coder" }] })),
            "/v1/chat/completions" => chat(body, stream),
            route => match native(route, body) {
                Some(answer) => send_json(stream, 200, &answer),
                None => refuse(stream, 404, "no such route"),
            },
        });
        let notes = Arc::new(Mutex::new(String::new()));
        let record = notes.clone();
        let report = Arc::new(move |report| {
            if let Loading::Note(note) = report {
                *record.lock().unwrap() += &note;
            }
        });
        let watcher = Watcher { report, ..Watcher::default() };
        Self { endpoint: Endpoint::connect(&url, None, &watcher).unwrap(), notes }
    }

    fn try_all(&mut self, requests: &[Request]) -> Result<Vec<Completion>> {
        for request in requests {
            self.endpoint.submit(request.clone())?;
        }
        let start = Instant::now();
        let mut replies = Vec::new();
        while replies.len() < requests.len() {
            assert!(start.elapsed() < Duration::from_secs(60), "a reply never ends");
            replies.extend(self.endpoint.step()?);
        }
        Ok(replies)
    }

    /// Returns the reply's text after its prefix, and why it ended.
    fn ask(&mut self, request: &Request) -> (String, Finish) {
        let reply = self.try_all(std::slice::from_ref(request)).unwrap().remove(0);
        (reply.text[request.reply_prefix.len()..].into(), reply.finish)
    }

    #[track_caller]
    fn assert_overflows(&mut self, request: &Request) {
        assert_eq!(self.ask(request), (String::new(), Finish::Length));
        assert!(self.endpoint.prompt_tokens(request).unwrap() > self.endpoint.context());
    }

    fn times_noted(&self, words: &str) -> usize {
        self.notes.lock().unwrap().matches(words).count()
    }
}

/// A conversation of user turns with these numbers of words. Each word is one token of the mocks.
fn words(counts: &[usize]) -> Request {
    let turn = |(at, &count): (usize, &usize)| {
        [Turn::Assistant(String::new()), Turn::User(format!("ab{at} ").repeat(count))]
    };
    Request::new(Prompt::Chat(counts.iter().enumerate().flat_map(turn).skip(1).collect()))
}

fn begun(prefix: &str) -> Request {
    let mut request = Request::new(Prompt::Chat(vec![Turn::User(SHOWN.into())]));
    request.reply_prefix = prefix.into();
    request.stops = vec!["\n```".into()];
    request
}

fn contents(body: &Value) -> Vec<&str> {
    body["messages"].as_array().unwrap().iter().map(|it| it["content"].as_str().unwrap()).collect()
}

fn tokens(contents: &[&str]) -> usize {
    contents.iter().map(|it| it.split_whitespace().count()).sum()
}

fn refuse(stream: &mut TcpStream, status: u16, message: &str) -> io::Result<()> {
    send_json(stream, status, &json!({ "error": { "message": message } }))
}

/// Streams each piece as the given field of a delta.
fn stream_pieces(
    stream: &mut TcpStream,
    field: &str,
    pieces: impl IntoIterator<Item = impl ToString>,
) -> io::Result<()> {
    write!(stream, "HTTP/1.0 200 OK\r\n\r\n")?;
    pieces.into_iter().try_for_each(|piece| {
        writeln!(
            stream,
            "data: {}\n",
            json!({ "choices": [{ "delta": { field: piece.to_string() } }] })
        )
    })
}

/// Streams a whole reply, one character at a time.
fn reply(stream: &mut TcpStream, text: &str, prompt_tokens: usize) -> io::Result<()> {
    stream_pieces(stream, "content", text.chars())?;
    let usage = json!({ "prompt_tokens": prompt_tokens, "completion_tokens": text.len() });
    let last = json!({ "choices": [{ "finish_reason": "stop" }], "usage": usage });
    write!(stream, "data: {last}\n\ndata: [DONE]\n\n")
}

fn ok() -> (String, Finish) {
    ("ok".into(), Finish::End)
}

#[test]
fn a_reply_that_never_ends_is_cut_at_its_limit_and_thinking_counts() {
    for field in ["content", "reasoning", "reasoning_content"] {
        let mut session =
            MockSession::new(move |_, it| stream_pieces(it, field, std::iter::repeat("x")));
        let mut request = words(&[3]);
        request.max_tokens = 20;
        let thinks = usize::from(field != "content");
        for _ in 0..2 {
            assert_eq!(session.ask(&request), ("x".repeat(20 * (1 - thinks)), Finish::Length));
        }
        assert_eq!(session.endpoint.cost().generated_tokens, 40);
        assert_eq!(session.times_noted("switch thinking off"), thinks);
    }
}

#[test]
fn a_reply_ends_at_done_with_no_finish_reason_on_a_connection_that_lingers() {
    let mut session = MockSession::new(|_, stream| {
        stream_pieces(stream, "content", ["<think>", "hm", "</think>", "\n\nok"])?;
        write!(stream, "data: [DONE]\n\n")?;
        stream.read(&mut [0]).map(drop)
    });
    assert_eq!(session.ask(&words(&[3])), ok());
}

#[test]
fn a_reply_ends_at_a_stop_string_that_the_server_ignores_but_not_at_one_in_an_echo() {
    let mut session = MockSession::new(|_, stream| {
        let text = format!("{HUNK}    y = x\n```");
        stream_pieces(stream, "content", text.chars().chain(std::iter::repeat('!')))
    });
    assert_eq!(session.ask(&begun(HUNK)), ("    y = x".into(), Finish::Stop));
    assert_eq!(session.endpoint.cost().generated_tokens, 13);
}

#[test]
fn thinking_is_switched_off_unless_the_server_rejects_the_field() {
    let bodies = Arc::new(Mutex::new(Vec::new()));
    let record = bodies.clone();
    let mut session = MockSession::new(move |body, stream| {
        record.lock().unwrap().push(body.clone());
        match body.get("reasoning_effort") {
            Some(_) => refuse(stream, 400, "Input should be 'low', 'medium' or 'high'"),
            None => reply(stream, "ok", 3),
        }
    });
    assert_eq!([session.ask(&words(&[3])), session.ask(&words(&[3]))], [ok(), ok()]);
    let bodies = bodies.lock().unwrap();
    assert_eq!((bodies.len(), &bodies[0]["reasoning_effort"]), (3, &json!("none")));
    assert_eq!(bodies[2]["chat_template_kwargs"]["enable_thinking"], false);
}

/// Returns the messages that Ollama keeps in a context of 2,048 tokens.
fn kept(body: &Value) -> Vec<&str> {
    let mut kept = contents(body);
    while kept.len() > 1 && tokens(&kept) > 2048 {
        kept.remove(0);
    }
    kept
}

fn truncating(body: &Value, stream: &mut TcpStream) -> io::Result<()> {
    reply(stream, "ok", tokens(&kept(body)).min(2048))
}

#[test]
fn no_reply_is_used_whose_prompt_ollama_has_cut() {
    let native = |route: &str, body: &Value| match route {
        "/api/ps" => Some(json!({ "models": [{ "name": "coder", "context_length": 2048 }] })),
        "/api/chat" => Some(json!({ "_debug_info": { "rendered_template": kept(body).concat() } })),
        _ => None,
    };
    let mut session = MockSession::with_routes(native, truncating);
    assert_eq!(session.endpoint.context(), 2048);
    session.assert_overflows(&words(&[2100]));
    // So little is dropped here that the count of tokens does not show it.
    session.assert_overflows(&words(&[200, 1900]));
    assert_eq!(session.ask(&words(&[200, 1000])), ok());
    assert_eq!(session.ask(&words(&[2000])), ok());
    assert_eq!(session.endpoint.context(), 2048);
    assert_eq!(session.times_noted("dropped part"), 1);
    assert!(session.times_noted("OLLAMA_CONTEXT_LENGTH=") > 0);
}

#[test]
fn what_ollama_writes_past_the_end_of_its_context_is_cut_off() {
    let native = |route: &str, _: &Value| match route {
        "/api/ps" => Some(json!({ "models": [] })),
        "/api/show" => Some(json!({ "parameters": "top_k 20\nnum_ctx     2048" })),
        _ => None,
    };
    let mut session = MockSession::with_routes(native, |_, it| reply(it, "abcdef", 2045));
    assert_eq!(session.ask(&words(&[2045])), ("abc".into(), Finish::Length));
}

#[test]
fn truncation_is_seen_in_the_counts_of_a_server_that_gives_no_context() {
    let mut session = MockSession::new(truncating);
    session.assert_overflows(&words(&[2100]));
    assert_eq!(session.endpoint.context(), 2048);

    let mut session = MockSession::new(truncating);
    assert_eq!(session.ask(&words(&[900])), ok());
    session.assert_overflows(&words(&[900, 1500]));
}

#[test]
fn a_server_that_drops_a_short_prompt_is_an_error() {
    let mut session = MockSession::new(|_, stream| reply(stream, "ok", 8));
    let error = session.try_all(&[words(&[100])]).unwrap_err().to_string();
    assert!(error.contains("drops part of even a short prompt"), "{error}");
}

#[test]
fn a_count_that_leaves_out_cached_tokens_is_not_taken_for_truncation() {
    let mut session = MockSession::new(|body, stream| {
        let is_cached = contents(body)[0].starts_with("ab0");
        reply(stream, "ok", if is_cached { 1 } else { tokens(&contents(body)) })
    });
    assert_eq!([session.ask(&words(&[900])), session.ask(&words(&[900, 50]))], [ok(), ok()]);
    assert_eq!(session.times_noted("overflows"), 0);
}

#[test]
fn estimates_follow_the_counts_and_a_refusal_gives_the_context() {
    let mut session = MockSession::new(|body, stream| match tokens(&contents(body)) {
        count @ 3000.. => {
            let size = "exceeds the available context size (3000 tokens), try increasing it";
            refuse(stream, 400, &format!("request ({count} tokens) {size}"))
        }
        count => reply(stream, "ok", count),
    });
    let request = words(&[1000]);
    assert!(session.endpoint.prompt_tokens(&request).unwrap() > 1300);
    assert_eq!(session.ask(&request), ok());
    assert!((1000..1150).contains(&session.endpoint.prompt_tokens(&request).unwrap()));
    session.assert_overflows(&words(&[3100]));
    assert_eq!(session.endpoint.context(), 3000);
}

#[test]
fn requests_that_fill_the_slots_together_are_sent_again_one_by_one() {
    let props = json!({ "default_generation_settings": { "n_ctx": 2000 } });
    let arrived = AtomicUsize::new(0);
    let open = AtomicUsize::new(0);
    let native = move |route: &str, _: &Value| (route == "/props").then(|| props.clone());
    let mut session = MockSession::with_routes(native, move |_, stream| {
        if arrived.fetch_add(1, SeqCst) < 4 {
            return refuse(stream, 500, "Context size has been exceeded.");
        }
        let is_alone = open.fetch_add(1, SeqCst) == 0;
        std::thread::sleep(Duration::from_millis(50));
        open.fetch_sub(1, SeqCst);
        reply(stream, if is_alone { "ok" } else { "crowded" }, 900)
    });
    let replies = session.try_all(&vec![words(&[900]); 4]).unwrap();
    assert!(replies.iter().all(|it| it.text == "ok"), "{replies:?}");
    assert_eq!((session.endpoint.context(), session.times_noted("fewer are sent")), (2000, 1));
}

#[test]
fn the_continuation_is_taken_from_a_fresh_answer() {
    for start in ["", "Here is the corrected code:\n\n"] {
        let mut session = MockSession::new(move |body, stream| {
            let text = format!("{start}```py\ndef f(x):\n    return x\n```\nThat is all.");
            let stop = body["stop"][0].as_str().unwrap_or("no stop");
            reply(stream, text.split(stop).next().unwrap(), 50)
        });
        assert_eq!(
            session.ask(&begun("```py\ndef f(x):")),
            ("\n    return x".into(), Finish::Stop)
        );
        assert_eq!(session.ask(&begun("```py\ndef g(x):")), (String::new(), Finish::Length));
        assert_eq!(session.times_noted("ignores a begun reply"), 1);
    }
}

#[test]
fn trimmed_whitespace_is_restored_once_the_server_has_shown_that_it_trims() {
    let mut session = MockSession::new(|_, stream| reply(stream, "y = x\n    return y", 50));
    assert_eq!(session.ask(&begun(HUNK)).0, "y = x\n    return y");
    assert_eq!(session.ask(&begun("```py\ndef f(x):")).0, "\n    y = x\n    return y");
    assert_eq!(session.ask(&begun(HUNK)).0, "    y = x\n    return y");
    assert_eq!(session.times_noted("trims the whitespace"), 1);
}
