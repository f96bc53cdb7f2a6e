//! Prints each rule's outcome as it is known.

use anyhow::{bail, ensure};
use tenon_proto::provider::v1::Capability;

use super::provider::Provider;
use crate::text::{self, causes, count, printable};

pub(super) struct Score<'a> {
    provider: &'a Provider,
    pub(super) capabilities: Vec<Capability>,
    kept: usize,
    broken: Vec<&'static str>,
}

impl<'a> Score<'a> {
    pub(super) fn new(provider: &'a Provider) -> Self {
        Self { provider, capabilities: Vec::new(), kept: 0, broken: Vec::new() }
    }

    /// `None` if the rule is broken, or if the user has asked to stop.
    pub(super) async fn rule<T>(
        &mut self,
        name: &'static str,
        rule: &str,
        check: impl Future<Output = anyhow::Result<T>>,
    ) -> Option<T> {
        if self.provider.is_interrupted() {
            return None;
        }
        let outcome = check.await;
        if outcome.is_err() && self.provider.is_interrupted() { None } else { self.record(name, rule, outcome) }
    }

    pub(super) async fn optional(
        &mut self,
        capability: Capability,
        name: &'static str,
        rule: &str,
        check: impl Future<Output = anyhow::Result<()>>,
    ) {
        if self.capabilities.contains(&capability) {
            self.rule(name, rule, check).await;
        } else {
            self.skip(name, &format!("The provider does not declare {}", capability.as_str_name()));
        }
    }

    /// For what must be done even after an interruption.
    pub(super) async fn always(
        &mut self,
        name: &'static str,
        rule: &str,
        check: impl Future<Output = anyhow::Result<()>>,
    ) {
        self.provider.forgive_interruption();
        self.record(name, rule, check.await);
    }

    pub(super) fn skip(&self, name: &str, why: &str) {
        say("skip", name, why);
    }

    fn record<T>(&mut self, name: &'static str, rule: &str, outcome: anyhow::Result<T>) -> Option<T> {
        match &outcome {
            Ok(_) => {
                self.kept += 1;
                say("ok", name, rule);
            }
            Err(error) => {
                self.broken.push(name);
                say("FAIL", name, rule);
                say("", "", &format!("but {}", causes(error)));
            }
        }
        outcome.ok()
    }

    pub(super) fn verdict(&self) -> anyhow::Result<()> {
        if !self.broken.is_empty() {
            bail!("the provider breaks {}: {}", count(self.broken.len(), "rule"), self.broken.join(", "));
        }
        ensure!(!self.provider.was_interrupted(), "interrupted, so not every rule was checked");
        text::print(&format!("\nThe provider keeps the {} checked.\n", count(self.kept, "rule")))
    }
}

/// Output that cannot be written must not keep machines from being deleted.
fn say(outcome: &str, name: &str, words: &str) {
    let _ = text::print(&format!("{outcome:<5} {name:<18} {}\n", printable(words).replace('\n', " ")));
}
