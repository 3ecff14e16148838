//! Chat templates give the text that Jinja2 gives under transformers.

use std::process::Command;

use restitch::internals::model::{ChatVariables, Message, Template};
use serde_json::{Value, json};

use crate::support::{exits, shared};

/// `case` has `messages`, `add_generation_prompt` and `enable_thinking`.
fn render(source: &str, case: &Value) -> Result<String, String> {
    let message = |it: &Value| Message {
        role: it["role"].as_str().unwrap().to_owned().leak(),
        content: it["content"].as_str().unwrap().into(),
    };
    let variables = ChatVariables {
        messages: &Vec::from_iter(case["messages"].as_array().unwrap().iter().map(message)),
        add_generation_prompt: case["add_generation_prompt"] == true,
        enable_thinking: case["enable_thinking"] == true,
        bos_token: "<s>",
        eos_token: "</s>",
    };
    Template::compile(source).and_then(|it| it.render(&variables)).map_err(|it| it.to_string())
}

fn question() -> Value {
    json!({ "messages": [{ "role": "user", "content": "Why?" }], "add_generation_prompt": true })
}

/// The expected texts are those of Jinja2.
#[test]
fn values_behave_as_in_python() {
    for (expression, expected) in [
        ("tools is iterable and tools | length > 0", "False"),
        (
            "[none is sequence, 'a' is sequence, {} is sequence, 3 is iterable]",
            "[False, True, True, False]",
        ),
        ("{'z': 1, 'a': 2} | list", "['z', 'a']"),
        ("messages | tojson", r#"[{"role": "user", "content": "Why?"}]"#),
        (
            "{'z': 'é<&', 'a': [1, none]} | tojson(ensure_ascii=false)",
            r#"{"z": "é<&", "a": [1, null]}"#,
        ),
        (
            "{'z': [1], 'a': {}} | tojson(indent=1, sort_keys=true)",
            "{\n \"a\": {},\n \"z\": [\n  1\n ]\n}",
        ),
        (
            "['é😀', 2] | tojson(ensure_ascii=true, separators=(',', ':'))",
            r#"["\u00e9\ud83d\ude00",2]"#,
        ),
    ] {
        assert_eq!(render(&format!("{{{{ {expression} }}}}"), &question()).unwrap(), expected);
    }
    let marked = "{% generation %}\n{% set a = 1 %}{{ a }}\n{%- endgeneration %}{{ a }}";
    assert_eq!(render(marked, &question()).unwrap(), "1");
}

#[test]
#[ignore = "reads ../shared/model-files"]
fn qwen3_coder_s_template_of_the_real_configs_asks_a_question() {
    let source = std::fs::read_to_string(shared("model-files/qwen3-coder/chat_template.jinja"));
    let expected = "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n";
    assert_eq!(render(&source.unwrap(), &question()).unwrap(), expected);
}

#[test]
#[ignore = "needs transformers, trl and llama.cpp's sources, and downloads three templates"]
fn peers_every_real_template_renders_as_in_jinja2() {
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/templates.py"));
    python.args([shared("model-files"), super::families::llama_sources()]);
    let templates = exits(0, &mut python).json();
    let mut rendered = 0;
    let mut differences = Vec::new();
    for template in &templates {
        for case in template["cases"].as_array().unwrap() {
            let ours = render(template["source"].as_str().unwrap(), case);
            let theirs = case["text"].as_str();
            rendered += usize::from(theirs.is_some());
            if ours.as_deref().ok() != theirs {
                differences
                    .push(format!("{}\n  ours: {ours:?}\n  Jinja2: {theirs:?}", template["name"]));
                break;
            }
        }
    }
    println!("Jinja2 rendered {rendered} conversations with {} templates", templates.len());
    assert!(rendered > 2000 && differences.is_empty(), "{}", differences.join("\n"));
}
