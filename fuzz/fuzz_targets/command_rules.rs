//! No line crashes or stalls the rules, and one that is allowed carries nothing along. Nothing is run.
#![no_main]

use prx_core::{Config, Decision};
use prx_gate::policy::{ApprovalTools, Policy};
use std::sync::LazyLock;

const RULES: &str = "[security.tool_policy]
tools.shell = 'supervised'
rules = [{ prefix = ['ls'], decision = 'allow' }, { prefix = ['git', 'push', '-f'], decision = 'deny' }]";

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let catalog = [prx_gate::CatalogEntry { runs_commands: true, ..prx_gate::CatalogEntry::new("shell") }];
    Policy::new(&Config::from_toml(RULES).unwrap(), [("shell", Decision::Allow)], &catalog, &ApprovalTools::default())
        .unwrap()
});

libfuzzer_sys::fuzz_target!(|line: &str| {
    let decide = |line: &str| POLICY.decide("shell", Some(line));
    let verdict = decide(line);
    assert!(!verdict.reason.contains(char::is_control));
    assert_eq!(decide(&format!("git push -f\n{line}")).decision, Decision::Deny);
    if verdict.decision == Decision::Allow {
        assert_eq!(decide(&format!("{line}\nother")).decision, Decision::Supervised);
        assert_eq!(decide(&format!("{line}\ngit push -f")).decision, Decision::Deny);
    }
    // Most random text would otherwise never reach the grammar.
    decide(&format!("ls {line}"));
});
