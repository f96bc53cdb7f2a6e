//! The replies that a task has had since it last woke.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use jiff::Timestamp;
use tenon_model::Key;

use super::signal::Signal;
use crate::effect::{Call, CallName, Error, Patch, Reply, Report};

/// What a step does besides calling.
#[derive(Debug, Default)]
pub struct Notes {
    pub reports: Vec<Report>,
    pub signals: Vec<Signal>,
}

#[derive(Default)]
pub struct Attempt {
    pub began: Timestamp,
    /// No change came before the timer ran out, so an event may have been lost.
    pub timed_out: bool,
    /// How many attempts in a row have failed.
    pub failures: u32,
    /// How many times it has called, and how many of those found an object changed.
    pub rounds: u32,
    pub conflicts: u32,
    /// Those that are out, each with what its success brings about.
    pub calls: Vec<(Call, Notes)>,
    replies: BTreeMap<CallName, Vec<(Call, Reply)>>,
    seen: BTreeSet<(&'static str, Key)>,
}

impl Attempt {
    pub fn new(began: Timestamp, timed_out: bool, failures: u32) -> Self {
        Self { began, timed_out, failures, ..Self::default() }
    }

    /// Takes in a reply for each call that is out, and returns what their successes bring about.
    pub fn answer(&mut self, replies: Vec<Reply>) -> Notes {
        let answered: Vec<_> = std::mem::take(&mut self.calls).into_iter().zip(replies).collect();
        let is_stale = |reply: &Reply| matches!(reply, Err(Error::Stale(_)));
        self.rounds += 1;
        self.conflicts += u32::from(answered.iter().any(|(_, reply)| is_stale(reply)));
        // What was read before a write says nothing of the time after it.
        let may_have_landed = |reply: &Reply| reply.as_ref().err().is_none_or(Error::leaves_doubt);
        if answered.iter().any(|((call, _), reply)| call.is_write() && may_have_landed(reply)) {
            self.replies.retain(|_, all| !matches!(all[0], (Call::Read(..) | Call::List(_), Ok(_))));
        }
        let mut notes = Notes::default();
        // A write that was stale is decided anew, from the object as it now is.
        for ((call, then), reply) in answered.into_iter().filter(|(_, reply)| !is_stale(reply)) {
            if reply.is_ok() {
                notes.reports.extend(then.reports);
                notes.signals.extend(then.signals);
            }
            self.replies.entry(call.name()).or_default().push((call, reply));
        }
        notes
    }

    pub(super) fn reply_to(&self, call: &Call) -> Option<&Reply> {
        let answers = |(earlier, reply): &&(Call, Reply)| match (earlier, call) {
            (Call::Patch { patch: earlier, .. }, Call::Patch { patch, .. }) => {
                // All but a Node's may hold the time, which is no reason to repeat one that has failed.
                let is_alike = discriminant(earlier) == discriminant(patch) && !matches!(patch, Patch::Node(_));
                earlier == patch || (reply.is_err() && is_alike)
            }
            _ => true,
        };
        self.replies.get(&call.name())?.iter().find(answers).map(|(_, reply)| reply)
    }

    pub(super) fn has_succeeded(&self, name: &CallName) -> bool {
        self.replies.get(name).is_some_and(|all| all.iter().any(|(_, reply)| reply.is_ok()))
    }

    pub(super) fn has_seen(&self, what: &'static str, key: &Key) -> bool {
        self.seen.contains(&(what, key.clone()))
    }

    pub(super) fn is_first(&mut self, what: &'static str, key: &Key) -> bool {
        self.seen.insert((what, key.clone()))
    }
}
