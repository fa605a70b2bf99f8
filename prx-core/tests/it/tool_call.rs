//! Reading a tool call from JSON.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prx_core::ToolCall;
use prx_core::result::Grants;
use prx_core::tool::parse_arguments;
use serde_json::json;
use std::collections::BTreeMap;

#[test]
fn the_forms_that_models_and_editors_write_are_one_call() {
    for json in [
        r#"{"name": "shell", "arguments": {"command": "ls é"}}"#,
        "\u{feff}{\r\n\t\"arguments\": {\"command\": \"ls \\u00e9\"},\r\n\t\"name\": \"shell\"\r\n}\r\n",
        r#"{"type": "function_call", "call_id": "1", "name": "shell", "arguments": "{\"command\": \"ls é\"}"}"#,
    ] {
        assert_eq!(ToolCall::from_json(json.as_bytes()), Ok(ToolCall::shell("ls é")));
    }
}

#[test]
fn anything_else_is_refused_with_its_cause() {
    let deep = format!(r#"{{"name": "a", "arguments": {}"#, "[".repeat(100_000));
    let huge = " ".repeat(ToolCall::MAX_JSON_BYTES + 1);
    for (json, says) in [
        (&b" \n"[..], "is empty"),
        (b"```json\n{}\n```", "Markdown fence"),
        (b"[]", "not one JSON object"),
        (b"{\"name\": \"a\",\n}", "trailing comma at line 2"),
        (br#"{"name": "a"} {"name": "b"}"#, "trailing characters"),
        (br#"{"name": "a", "arguments": {"command": "a", "comm\u0061nd": "b"}}"#, "`command` appears twice"),
        (br#"{"name": "a", "arguments": "{\"b\": 1, \"b\": 2}"}"#, "`b` appears twice"),
        (br#"{"name": "a", "key": "once"}"#, "unknown key `key`"),
        (br#"{"arguments": {}}"#, "`name`"),
        (br#"{"name": "a", "arguments": ["ls"]}"#, "an object for `arguments`"),
        (br#"{"name": "a", "arguments": "ls"}"#, "a string for `arguments`"),
        (br#"{"name": "\ud800"}"#, "lone UTF-16 surrogate"),
        (b"{\0}\0", "not UTF-8"),
        (b"{\"name\": \"\xe9\"}", "not UTF-8"),
        (deep.as_bytes(), "depth limit of 100 levels"),
        (huge.as_bytes(), "8 MiB"),
    ] {
        let message = ToolCall::from_json(json).unwrap_err().to_string();
        assert!(message.contains(says), "{message}");
    }
}

#[test]
fn a_bad_argument_is_named_and_quoted_briefly() {
    let arguments = json!({"seconds": "\u{1b}".repeat(10_000)});
    let error = parse_arguments::<BTreeMap<String, f64>>("wait", &arguments).unwrap_err().to_string();
    assert!(error.starts_with("bad arguments for wait: seconds: invalid type: string"), "{error}");
    assert!(error.ends_with("…, expected a number") && error.len() < 300, "{error}");
}

#[derive(Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Arguments {
    text: String,
    seconds: Option<f64>,
    ports: Vec<u16>,
    grants: Grants,
}

#[test]
fn quoted_scalars_and_null_members_are_coerced() {
    let grants = json!({"read": null, "unsandboxed": "True"});
    let arguments = json!({"text": "30", "seconds": " 1.5 ", "ports": ["80", 443], "grants": grants});
    let grants = Grants { unsandboxed: true, ..Grants::default() };
    let expected = Arguments { text: "30".into(), seconds: Some(1.5), ports: vec![80, 443], grants };
    assert_eq!(parse_arguments("tool", &arguments), Ok(expected));
}

#[test]
fn a_value_that_cannot_be_coerced_is_reported_as_sent() {
    for (arguments, expected) in [
        (json!({"seconds": "NaN"}), r#"seconds: invalid type: string "NaN", expected a number"#),
        (json!({"seconds": "true"}), r#"seconds: invalid type: string "true", expected a number"#),
        (json!({"grants": {"unsandboxed": "1"}}), r#"string "1", expected a boolean"#),
        (json!({"grants": "{}"}), r#"grants: invalid type: string "{}", expected an object"#),
        (json!({"seconds": "1", "unknown": "1"}), "unknown field `unknown`"),
    ] {
        let message = parse_arguments::<Arguments>("tool", &arguments).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_quoted_number_is_coerced_only_in_a_numeric_field(seconds: u32) {
        let quoted = seconds.to_string();
        let parsed: Arguments = parse_arguments("tool", &json!({"text": quoted, "seconds": quoted})).unwrap();
        prop_assert_eq!((parsed.text, parsed.seconds), (quoted, Some(seconds.into())));
    }

    #[test]
    fn any_command_arrives_unchanged(command in "(?s).{0,40}") {
        let call = ToolCall::shell(command);
        prop_assert_eq!(ToolCall::from_json(&serde_json::to_vec(&call).unwrap()), Ok(call));
    }
}
