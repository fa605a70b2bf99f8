//! Combining defaults, settings, command rules and the environment into a verdict.

use super::approval_tools::ApprovalTools;
use super::error::PolicyError;
#[cfg(feature = "rules")]
use super::rules;
use super::verdict::Verdict;
use crate::catalog::CatalogEntry;
use prx_core::suggest::did_you_mean;
use prx_core::text::escape_control_characters;
use prx_core::{Config, Decision};
use std::collections::BTreeMap;

/// The decisions of one configuration, ready to apply.
#[derive(Debug, Clone)]
pub struct Policy {
    tools: BTreeMap<String, Verdict>,
    approval_tools: ApprovalTools,
    #[cfg(feature = "rules")]
    rules: rules::Rules,
}

impl Policy {
    /// The policy of `config` for `tools`: each registered tool's name and default decision. The names in
    /// `catalog` are valid in a setting too.
    pub fn new<'a>(
        config: &Config,
        tools: impl IntoIterator<Item = (&'a str, Decision)>,
        catalog: &[CatalogEntry],
        approval_tools: &ApprovalTools,
    ) -> Result<Self, PolicyError> {
        let build_default = |(name, decision): (&str, Decision)| {
            (name.to_owned(), Verdict { decision, reason: format!("the default for {name} is {decision}") })
        };
        let mut tools: BTreeMap<_, _> = tools.into_iter().map(build_default).collect();
        let mut known: Vec<&str> =
            tools.keys().map(String::as_str).chain(catalog.iter().map(|entry| entry.name)).collect();
        known.sort_unstable();
        known.dedup();
        approval_tools.check_names(&known)?;
        if let Some(name) = config.tool_policy.tools.keys().find(|name| !known.contains(&name.as_str())) {
            let problem = format!("there is no such tool; {}", did_you_mean(name, &known));
            return Err(config.error_at(&["tool_policy", "tools", name], problem).into());
        }
        for (name, &decision) in &config.tool_policy.tools {
            let reason = format!("security.tool_policy.tools.{name} is \"{decision}\"");
            tools.insert(name.clone(), Verdict { decision, reason });
        }
        #[cfg(not(feature = "rules"))]
        if !config.tool_policy.rules.is_empty() {
            let problem = "this build has no command rules; build it with the `rules` feature, or remove them";
            return Err(config.error_at(&["tool_policy", "rules"], problem).into());
        }
        Ok(Self {
            #[cfg(feature = "rules")]
            rules: rules::Rules::new(config, find_refined_decision(&tools, catalog))?,
            tools,
            approval_tools: approval_tools.clone(),
        })
    }

    /// The verdict on a call of `tool`. `command` is its shell line, if it has one.
    #[cfg_attr(not(feature = "rules"), expect(unused_variables, reason = "only rules read the command"))]
    pub fn decide(&self, tool: &str, command: Option<&str>) -> Verdict {
        let Some(verdict) = self.tools.get(tool).cloned() else {
            return Verdict {
                decision: Decision::Deny,
                reason: format!("there is no tool `{}`", escape_control_characters(tool)),
            };
        };
        #[cfg(feature = "rules")]
        let verdict = match command {
            Some(line) => self.rules.refine(verdict, line),
            None => verdict,
        };
        match self.approval_tools.find_variable(tool) {
            Some(variable) if verdict.decision < Decision::Supervised => {
                Verdict { decision: Decision::Supervised, reason: format!("{variable} names {tool}") }
            }
            _ => verdict,
        }
    }
}

/// The strictest decision that a command rule could loosen, or `Deny` if there is none.
#[cfg(feature = "rules")]
fn find_refined_decision(tools: &BTreeMap<String, Verdict>, catalog: &[CatalogEntry]) -> Decision {
    let verdicts = catalog.iter().filter(|entry| entry.runs_commands).filter_map(|entry| tools.get(entry.name));
    verdicts
        .map(|verdict| verdict.decision)
        .filter(|&decision| decision != Decision::Deny)
        .max()
        .unwrap_or(Decision::Deny)
}
