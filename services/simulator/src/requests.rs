//! A call of the core's on its way to the API server, and what comes back. This is the executor's part.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_core::State;
use tenon_core::effect::{Call, Error, Guard, Listing, Patch, Precondition, Reply};
use tenon_model::{Key, Kind, Object};

use crate::api::{ApiServer, Stored};
use crate::patch;

pub struct Request {
    pub term: u64,
    /// Its task's group of calls, and its place in that.
    pub slot: (u64, usize),
    pub call: Call,
    /// The leader had seen every change before this time when it decided.
    pub known_until: Timestamp,
    /// For a write. `None` if the state had moved on.
    precondition: Option<Precondition>,
    /// For a list: the state's clock, and the keys that it had.
    listed: Option<(u64, Vec<Key>)>,
}

pub struct Response {
    pub term: u64,
    pub slot: (u64, usize),
    pub reply: Reply,
    pub seen: Vec<Stored>,
    pub listed_at: Option<u64>,
}

pub fn api_error(code: u16, message: &str) -> Error {
    Error::Api { operation: "calling".into(), code, reason: String::new(), message: message.into() }
}

fn target(call: &Call) -> Option<(Object, Guard)> {
    match call {
        Call::Patch { object, guard, .. } | Call::Delete { object, guard, .. } => Some((object.clone(), *guard)),
        Call::Evict(pod) => Some((Object::Pod(pod.clone()), Guard::for_eviction(pod))),
        _ => None,
    }
}

impl Request {
    pub fn new(state: &State, term: u64, slot: (u64, usize), call: Call, known_until: Timestamp) -> Self {
        let precondition = target(&call).and_then(|(object, guard)| guard.precondition(state, &object));
        let known = match &call {
            Call::List(Listing::Claims) => Some(state.keys(Kind::NodeClaim)),
            Call::List(Listing::Nodes) => Some(state.keys(Kind::Node)),
            Call::List(Listing::BootingNodes) => Some(vec![]),
            Call::List(Listing::PodsOn(node)) => Some(state.pods_on(node).map(|pod| pod.key.clone()).collect()),
            _ => None,
        };
        Self { term, slot, call, known_until, precondition, listed: known.map(|known| (state.clock, known)) }
    }

    pub fn respond(&self, reply: Reply, seen: Vec<Stored>) -> Response {
        Response { term: self.term, slot: self.slot, reply, seen, listed_at: self.listed.as_ref().map(|it| it.0) }
    }

    /// Any call but one to the cloud. Patches of the Node `unwritable` are refused.
    pub fn serve(&self, api: &mut ApiServer, unwritable: Option<&Key>) -> Response {
        let mut seen = vec![];
        let reply = match (&self.call, target(&self.call)) {
            (_, Some((object, _))) => {
                let written = self.write(api, api.get(object.kind(), &object.key()), unwritable);
                seen.push(api.get(object.kind(), &object.key()));
                written
            }
            (Call::Create { claim, .. }, _) if api.objects.claims.contains_key(&claim.name) => {
                Err(api_error(409, "it exists"))
            }
            (Call::Create { claim, .. }, _) => {
                let claim = tenon_model::NodeClaim {
                    uid: api.new_uid(),
                    generation: 1,
                    created: api.stamp(),
                    ..(**claim).clone()
                };
                let name = claim.name.clone();
                api.put(Object::NodeClaim(claim.into()));
                seen.push(api.get(Kind::NodeClaim, &name));
                Ok(().into())
            }
            (Call::Read(kind, key), _) => {
                seen.push(api.get(*kind, key));
                Ok(().into())
            }
            (Call::List(listing), _) => {
                seen = self.list(api, listing);
                Ok(().into())
            }
            (Call::ReadSchedulerMessage(pod), _) => {
                let pod = api.objects.pods.get(&pod.key).filter(|pod| pod.unschedulable);
                Ok(pod.map(|_| "0 nodes are available".to_owned()).into())
            }
            (Call::LoadMemory, _) => Ok(api.memory.clone().into()),
            (Call::SaveMemory(text), _) => {
                api.memory = Some(text.clone());
                Ok(().into())
            }
            _ => Ok(().into()),
        };
        self.respond(reply, seen)
    }

    fn write(&self, api: &mut ApiServer, stored: Stored, unwritable: Option<&Key>) -> Reply {
        let holds = |object: &Object| match (&self.precondition, object) {
            (Some(Precondition::Version(version)), _) => *version == stored.version,
            (Some(Precondition::Uid(uid)), Object::Pod(it)) => it.uid == *uid,
            (Some(Precondition::Uid(uid)), Object::Node(it)) => it.uid == *uid,
            (Some(Precondition::Uid(uid)), Object::NodeClaim(it)) => it.uid == *uid,
            _ => false,
        };
        let mut object = stored.object.clone().filter(holds).ok_or_else(|| Error::Stale(stored.key.to_string()))?;
        match (&self.call, &object) {
            (Call::Patch { .. }, Object::Node(node)) if Some(&node.name) == unwritable => {
                return Err(api_error(403, "a policy forbids it"));
            }
            (Call::Patch { patch, .. }, _) => {
                if let Patch::Node(edit) = patch {
                    api.owners.extend(edit.owner.clone().map(|(_, uid)| (stored.key, uid)));
                }
                patch::apply(&mut object, patch);
                api.put(object);
            }
            (Call::Delete { grace_seconds, .. }, _) => api.delete(object, *grace_seconds),
            (_, Object::Pod(pod)) if api.evict(&Arc::clone(pod)) => {}
            _ => return Err(api_error(429, "it would violate the pod's disruption budget")),
        }
        Ok(().into())
    }

    fn list(&self, api: &ApiServer, listing: &Listing) -> Vec<Stored> {
        let (kind, mut keys): (_, Vec<_>) = match listing {
            Listing::Claims => (Kind::NodeClaim, api.objects.claims.keys().collect()),
            Listing::Nodes => (Kind::Node, api.objects.nodes.keys().collect()),
            Listing::BootingNodes => {
                (Kind::Node, api.objects.nodes.values().filter(|it| !it.is_initialized()).map(|it| &it.name).collect())
            }
            Listing::PodsOn(node) => (Kind::Pod, api.pods.on(node).map(|pod| &pod.key).collect()),
        };
        let missing: Vec<_> = self.listed.iter().flat_map(|it| &it.1).filter(|key| !keys.contains(key)).collect();
        let gone = missing.into_iter().map(|key| {
            if kind == Kind::Pod {
                Stored { object: None, version: 0, ..api.get(kind, key) }
            } else {
                api.get(kind, key)
            }
        });
        keys.drain(..).map(|key| api.get(kind, key)).chain(gone).collect()
    }
}
