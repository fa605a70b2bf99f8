//! Decisions on whole tools.

use prx_core::{Config, Decision};
use prx_gate::policy::{ApprovalTools, Policy, PolicyError};

fn policy(toml: &str, approval_tools: &str) -> Result<Policy, PolicyError> {
    let tools = [("shell", Decision::Allow), ("deploy", Decision::Supervised)];
    Policy::new(
        &Config::from_toml(toml)?,
        tools,
        crate::CATALOG,
        &ApprovalTools::default().with_list("LIST", approval_tools),
    )
}

#[test]
fn a_setting_wins_over_the_default_and_an_unknown_tool_is_denied() {
    let policy = policy("security.tool_policy.tools.deploy = 'allow'", "").unwrap();
    assert_eq!(policy.decide("shell", Some("ls")).reason, "the default for shell is allow");
    assert_eq!(policy.decide("deploy", None).reason, "security.tool_policy.tools.deploy is \"allow\"");
    assert_eq!(policy.decide("other", None).decision, Decision::Deny);
}

#[test]
fn listed_tools_need_approval_unless_denied() {
    let policy = policy("security.tool_policy.tools.deploy = 'deny'", " Shell ,, DEPLOY,mail,").unwrap();
    assert_eq!(policy.decide("shell", Some("ls")).decision, Decision::Supervised);
    assert_eq!(policy.decide("deploy", None).decision, Decision::Deny);
}

#[test]
fn a_misspelt_tool_is_an_error() {
    let error = |toml, list| policy(toml, list).unwrap_err().to_string();
    assert_eq!(error("", "shel"), "LIST names `shel`, which is no tool; did you mean `shell`?");
    assert!(error("", "shell mail").contains("no tool"));
    assert!(error("security.tool_policy.tools.Shell = 'deny'", "").ends_with("did you mean `shell`?"));
}

#[test]
#[cfg(not(feature = "rules"))]
fn rules_are_refused_without_their_feature() {
    let error = policy("security.tool_policy.rules = [{ prefix = ['rm'], decision = 'deny' }]", "").unwrap_err();
    assert!(error.to_string().contains("`rules` feature"), "{error}");
}
