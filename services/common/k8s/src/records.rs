//! What the leader writes down for people, in ConfigMaps of its own namespace, and the `tenon` command reads.
//!
//! No decision rests on any of it but [`MEMORY`]. Other releases must be able to read it, so every field has a default.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_model::{Cause, Key};

/// On each of the ConfigMaps, with [`HISTORY`] or [`REASONS`] as its value.
pub const LABEL: &str = "tenon.dev/record";
pub const HISTORY: &str = "history";
pub const REASONS: &str = "reasons";
/// The [`LABEL`] of those that each hold one node class's catalogue, packed.
pub const CATALOG: &str = "catalog";
/// An annotation on each: the name of the Lease, beside it, that its writer held.
pub const LEASE: &str = "tenon.dev/lease";
/// The key of each one's content.
pub const CONTENT: &str = "content";

/// The name of the one that holds what a leader has learnt, for the next. It is also that one's [`LABEL`].
pub const MEMORY: &str = "tenon-memory";

/// On an event: a label with the code of its first cause, and an annotation with all its causes as JSON.
pub const CAUSE: &str = "tenon.dev/cause";
pub const CAUSES: &str = "tenon.dev/causes";

/// Holds [`PodReasons`] as JSON.
pub const POD_REASONS: &str = "tenon-pod-reasons";
/// Holds [`NodeReasons`] as JSON.
pub const NODE_REASONS: &str = "tenon-node-reasons";

/// One step in the life of a NodeClaim. A page of the history has one on each line, as JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub time: Timestamp,
    pub event: Step,
    pub node_claim: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    pub node_pool: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub instance_type: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub zone: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub capacity_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_per_hour: Option<f64>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The claims on the other side of a move: those that it replaces, or its replacements.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub related: Vec<Key>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub trace_id: String,
    /// The ID of the move that it goes in, and its part of what that takes off the bill.
    #[serde(rename = "move", skip_serializing_if = "String::is_empty")]
    pub move_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saving_per_hour: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Launched,
    /// Initialised.
    Ready,
    /// Chosen for a move.
    Disrupting,
    /// Its first pod has been evicted.
    Draining,
    Deleted,
    Terminated,
    Warning,
    /// From a later release.
    #[default]
    #[serde(other)]
    Other,
}

/// The last plan for pending pods, and what keeps Tenon from launching.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodReasons {
    /// Pods that get no node, by reason.
    pub unschedulable: Vec<Group>,
    /// Pods that fit a NodeClaim or Node that was not bought for them, by its name.
    pub placed: Vec<Group>,
    /// By node class: `group/kind/name`, or without the name for every class of that kind.
    #[serde(rename = "closures")]
    pub unavailable_offerings: Vec<Hold>,
    /// By pool.
    pub backoffs: Vec<Hold>,
    /// By workload. The scope is the pools that are closed to it.
    #[serde(rename = "refusals")]
    pub rejections: Vec<Hold>,
    /// There was no room for all of it.
    pub partial: bool,
}

/// Why each NodeClaim stays, from the last search for disruptions.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeReasons {
    pub kept: Vec<Group>,
    /// There was no room for all of it.
    pub partial: bool,
}

/// Objects of which the same is said.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Group {
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
    /// For claims: why they should go, if they are held back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wanted: Option<String>,
    pub members: Vec<Key>,
}

/// Something that is not tried again before `until`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hold {
    pub subject: Key,
    pub scope: Vec<String>,
    pub until: Timestamp,
    pub message: String,
}

impl Group {
    /// Its causes, or else its text as one.
    pub fn causes(&self) -> Vec<Cause> {
        match &self.causes[..] {
            [] => vec![Cause { message: self.text.clone(), ..Cause::default() }],
            causes => causes.to_vec(),
        }
    }

    pub fn holding<'a>(groups: &'a [Self], member: &str) -> Option<&'a Self> {
        groups.iter().find(|group| group.members.iter().any(|own| **own == *member))
    }
}
