//! Translates FANformer's `config.json`, which uses the key names of OLMo's trainer, to the names
//! that transformers uses.

use serde_json::{Value, json};

/// Returns the configuration with transformers' key names, or `None` if it is not a FANformer's.
pub fn renamed(given: &Value) -> Result<Option<Value>, String> {
    if given["use_ATF"] != true {
        return Ok(None);
    }
    // Each entry holds a setting, OLMo's default for it, and the only value that is supported.
    for (name, usual, needed) in [
        ("block_type", json!("sequential"), json!("sequential")),
        ("block_group_size", json!(1), json!(1)),
        ("layer_norm_type", json!("default"), json!("rms")),
        ("layer_norm_with_affine", json!(true), json!(true)),
        ("activation_type", json!("swiglu"), json!("swiglu")),
        ("rope", json!(false), json!(true)),
        ("include_bias", json!(true), json!(false)),
    ] {
        let found = given.get(name).unwrap_or(&usual);
        if *found != needed {
            return Err(format!("its `{name}` is {found}, and only {needed} is supported"));
        }
    }
    let extras = "alibi attention_activation attention_layer_norm bias_for_layer_norm clip_qkv \
        embedding_layer_norm multi_query_attention norm_after scale_emb_init scale_logits";
    if let Some(name) = extras.split(' ').find(|it| !given[it].is_null() && given[it] != false) {
        return Err(format!("it has `{name}`, which is not supported"));
    }
    let or =
        |name: &str, usual: Value| if given[name].is_null() { usual } else { given[name].clone() };
    let hidden = given["d_model"].as_u64();
    let ratio = given["mlp_ratio"].as_u64().unwrap_or(4);
    let fused = given["mlp_hidden_size"].as_u64().or(hidden.map(|it| it.saturating_mul(ratio)));
    Ok(Some(json!({
        "model_type": "fanformer",
        "vocab_size": or("embedding_size", given["vocab_size"].clone()),
        "hidden_size": hidden,
        "intermediate_size": fused.map(|width| width / 2),
        "num_hidden_layers": given["n_layers"],
        "num_attention_heads": given["n_heads"],
        "num_key_value_heads": given["n_kv_heads"],
        "max_position_embeddings": given["max_sequence_length"],
        "rms_norm_eps": or("layer_norm_eps", json!(1e-5)),
        "rope_theta": given["rope_theta"],
        "tie_word_embeddings": or("weight_tying", json!(true)),
        "p_ratio": given["p_ratio"],
    })))
}
