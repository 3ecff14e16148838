//! Downloads, against a mock Hub.

use std::process::Stdio;

use candle_core::quantized::GgmlDType;
use candle_core::quantized::gguf_file::Value;

use super::hub::{Fault, Hub, WEIGHTS};
use super::{gguf, tiny};
use crate::support::{exits, refuses};

#[test]
fn a_dropped_connection_resumes_and_a_model_on_disk_needs_no_connection() {
    let hub = Hub::start(Fault::DropsAfter(200_000));
    exits(0, &mut hub.pull());
    assert!(hub.count([WEIGHTS, "range: bytes="]) > 4, "progress earns more tries");
    let requests = hub.count([""; 2]);
    assert!(exits(0, &mut hub.command("model verify acme/tiny")).out.contains("all 6 files match"));
    exits(0, &mut hub.command("generate hi --max-tokens 1 --model acme/tiny"));
    assert_eq!(hub.count([""; 2]), requests);

    let weights =
        hub.home.path().join(format!("models--acme--tiny/snapshots/{}/{WEIGHTS}", "c".repeat(40)));
    std::fs::File::options()
        .write(true)
        .open(weights)
        .and_then(|file| std::os::unix::fs::FileExt::write_at(&file, b"rot", 9000))
        .unwrap();
    exits(1, &mut hub.command("model verify acme/tiny"));
    refuses(3, &mut hub.command("model pack acme/tiny tiny.tar"), "damaged");
}

#[test]
fn a_model_that_could_not_be_run_is_refused_on_its_config_alone() {
    let hub = Hub::start(Fault::None);
    let config = tiny::config_with(serde_json::json!({ "model_type": "mamba" }));
    std::fs::write(hub.served().join("config.json"), config.to_string()).unwrap();
    refuses(3, &mut hub.pull(), "`mamba`");
    assert_eq!(hub.count(["", "/resolve/"]), hub.count(["", "/config.json"]));
}

#[test]
fn a_blob_that_links_on_to_a_shared_store_keeps_its_digest() {
    let hub = Hub::start(Fault::None);
    exits(0, &mut hub.pull());
    let store = hub.home.path().join("blobs");
    std::fs::create_dir(&store).unwrap();
    for (index, blob) in
        hub.home.path().join("models--acme--tiny/blobs").read_dir().unwrap().enumerate()
    {
        let blob = blob.unwrap().path();
        let stored = store.join(format!("{index:064x}"));
        std::fs::rename(&blob, &stored)
            .and_then(|()| std::os::unix::fs::symlink(stored, blob))
            .unwrap();
    }
    assert!(exits(0, &mut hub.command("model verify acme/tiny")).out.contains("all 6 files match"));
    exits(0, &mut hub.command("model pack acme/tiny tiny.tar"));
}

#[test]
fn each_refusal_names_the_way_out() {
    let gated = Hub::start(Fault::NeedsToken);
    refuses(3, &mut gated.pull(), "set HF_TOKEN");
    exits(0, gated.pull().env("HF_TOKEN", "secret"));
    refuses(3, &mut Hub::start(Fault::Absent).pull(), "Check the spelling");
    refuses(3, &mut Hub::start(Fault::Busy(99, "retry-after: 0")).pull(), "Try again later");
    exits(0, &mut Hub::start(Fault::Busy(3, "retry-after: 0")).pull());
    refuses(3, &mut Hub::start(Fault::DropsAfter(0)).pull(), "Check the connection");
}

#[test]
fn a_file_with_a_wrong_digest_is_never_kept() {
    let hub = Hub::start(Fault::WrongBytes);
    refuses(3, &mut hub.pull(), "wrong digest");
    refuses(3, &mut hub.command("generate hi --model acme/tiny --offline"), "is not in");
    assert_eq!(hub.home.path().join("models--acme--tiny/blobs").read_dir().unwrap().count(), 5);
}

#[test]
fn two_processes_pull_one_model_once() {
    let hub = Hub::start(Fault::Slow);
    let children =
        [(); 2].map(|()| hub.pull().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    assert!(children.map(|mut child| child.wait().unwrap().success()) == [true; 2]);
    assert_eq!(hub.count(["get /", WEIGHTS]), 1);
}

#[test]
fn a_proxy_is_used() {
    let hub = Hub::start(Fault::None);
    exits(
        0,
        hub.pull()
            .env("http_proxy", &hub.address)
            .env("HTTP_PROXY", &hub.address)
            .env_remove("NO_PROXY")
            .env_remove("no_proxy"),
    );
    assert!(hub.count(["get http://", WEIGHTS]) == 1);
}

#[test]
fn a_spent_rate_limit_is_waited_out() {
    let hub = Hub::start(Fault::Busy(2, "ratelimit: \"resolvers\";r=0;t=1"));
    assert!(exits(0, &mut hub.pull()).err.contains("trying again in 1.0 s"));
}

#[test]
fn a_server_that_cannot_resume_is_read_from_the_start() {
    let hub = Hub::start(Fault::IgnoresRange);
    exits(0, &mut hub.pull());
    assert_eq!(hub.count(["get /", WEIGHTS]), 2);
}

#[test]
fn xet_is_tried_first_unless_it_is_switched_off() {
    for (switch, tries) in [("0", 1), ("1", 0)] {
        let hub = Hub::start(Fault::BrokenXet);
        let said = exits(0, hub.pull().env("HF_HUB_DISABLE_XET", switch)).err;
        assert_eq!(
            (hub.count(["xet-read-token", ""]), said.matches("cannot use Xet").count()),
            (tries, tries)
        );
        exits(0, &mut hub.command("model verify acme/tiny"));
    }
}

#[test]
fn a_redirect_keeps_its_digest() {
    let hub = Hub::start(Fault::Redirects);
    exits(0, &mut hub.pull());
    assert!(exits(0, &mut hub.command("model verify acme/tiny")).out.contains("all 6 files match"));
}

#[test]
fn a_tilde_is_the_home_folder_and_a_token_may_be_in_a_file() {
    let hub = Hub::start(Fault::NeedsToken);
    std::fs::write(hub.home.path().join("key"), "secret\r\n").unwrap();
    let mut pull = hub.pull();
    pull.env("HOME", hub.home.path()).env("HF_HOME", "~/faces").env("HF_TOKEN_PATH", "~/key");
    exits(0, pull.env_remove("HF_HUB_CACHE").env_remove("HUGGINGFACE_HUB_CACHE"));
    assert!(hub.home.path().join("faces/hub/models--acme--tiny/refs/main").exists());
}

/// Serves the tiny model as `name`, followed by more bytes than any header has.
fn serve_gguf(hub: &Hub, name: &str, changes: Vec<(&str, Value)>) {
    let path = gguf::write(hub.home.path(), GgmlDType::Q8_0, changes);
    std::fs::File::options().write(true).open(&path).unwrap().set_len(33 << 20).unwrap();
    std::fs::rename(path, hub.served().join(name)).unwrap();
}

#[test]
fn a_tag_downloads_one_gguf_file_and_then_finds_it_in_the_cache() {
    let hub = Hub::start(Fault::None);
    serve_gguf(&hub, "tiny-q8_0.gguf", vec![]);
    serve_gguf(&hub, "tiny-q6_k.gguf", vec![]);
    refuses(3, &mut hub.command("model pull acme/tiny:Q2_K"), "tiny-q6_k, tiny-q8_0");
    let path = exits(0, &mut hub.command("model pull acme/tiny:Q8_0")).out;
    assert!(path.ends_with("/tiny-q8_0.gguf\n"), "{path}");
    assert_eq!([["q6_k", ""], [WEIGHTS, ""]].map(|it| hub.count(it)), [0, 0]);

    let requests = hub.count([""; 2]);
    std::fs::write(hub.home.path().join("models--acme--tiny/refs/main"), "d".repeat(40)).unwrap();
    exits(0, &mut hub.command("generate hi --max-tokens 1 --model hf.co/acme/tiny:q8_0"));
    assert!(exits(0, &mut hub.command("model verify acme/tiny:Q8_0")).out.contains("match"));
    refuses(3, &mut hub.command("model pull acme/tiny:Q6_K --offline"), "acme/tiny:Q6_K is not in");
    assert_eq!(hub.count([""; 2]), requests);
}

#[test]
fn a_gguf_file_that_could_not_be_run_is_refused_on_its_header_alone() {
    let hub = Hub::start(Fault::None);
    for (key, name) in [("general.architecture", "mamba"), ("tokenizer.ggml.pre", "viking")] {
        serve_gguf(&hub, "tiny-q8_0.gguf", vec![(key, Value::String(name.into()))]);
        refuses(3, &mut hub.command("model pull acme/tiny:Q8_0"), name);
    }
    assert_eq!(hub.count(["range:", ""]), 0, "what follows the header is never asked for");
    assert_eq!(hub.home.path().join("models--acme--tiny/blobs").read_dir().unwrap().count(), 0);
}

#[test]
fn a_template_that_cannot_render_a_turn_stops_the_download_unless_another_is_given() {
    for (template, why) in [
        ("{% if", "does not compile"),
        ("{{ tools | length }}", "refused the conversation"),
        ("{{ messages[0].content }}", "leaves replies out"),
    ] {
        let hub = Hub::start(Fault::None);
        std::fs::write(hub.served().join("chat_template.jinja"), template).unwrap();
        serve_gguf(
            &hub,
            "tiny-q8_0.gguf",
            vec![("tokenizer.chat_template", Value::String(template.into()))],
        );
        for model in ["acme/tiny", "acme/tiny:Q8_0"] {
            refuses(3, &mut hub.command(&format!("model pull {model}")), why);
            refuses(
                3,
                &mut hub.command(&format!("generate hi --model {model}")),
                "--chat-template",
            );
        }
        let given = "generate hi --max-tokens 1 --model acme/tiny --chat-template chat.jinja";
        refuses(2, &mut hub.command(given), "cannot use chat.jinja");
        assert_eq!([[".safetensors ", ""], ["range:", ""]].map(|it| hub.count(it)), [0, 0]);

        std::fs::write(hub.home.path().join("chat.jinja"), tiny::TEMPLATE).unwrap();
        exits(0, &mut hub.command("model pull acme/tiny --chat-template chat.jinja"));
        exits(0, &mut hub.command(given));
    }
}
