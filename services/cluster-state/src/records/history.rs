//! The timeline of NodeClaims, in a ring of ConfigMaps.

use std::collections::{HashMap, HashSet, VecDeque};

use futures::future::try_join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tenon_core::text::shorten;
use tenon_core::{Change, MoveRecord, State};
use tenon_k8s::records::{Entry, HISTORY, Step};
use tenon_model::conditions::DRIFTED;
use tenon_model::{Key, NodeClaim, Object, Reason, keys};
use tokio::sync::Notify;

use super::shelf::{Page, Shelf};

const PAGES: u64 = 16;
const PAGE_BYTES: usize = 256 << 10;
/// More than the ring holds.
const MOST_QUEUED: usize = 20_000;
const MOST_RELATED: usize = 8;
const MAX_MESSAGE: usize = 600;
const MAX_WORD: usize = 253;

#[derive(Default)]
pub struct History {
    memory: Mutex<Memory>,
    /// The newest page, once it has been read, and whether it has lines that are not stored.
    page: tokio::sync::Mutex<Option<(Page, bool)>>,
    pub(super) bell: Notify,
}

#[derive(Default)]
struct Memory {
    lines: VecDeque<String>,
    /// By claim: why Tenon is deleting it.
    causes: HashMap<Key, String>,
    draining: HashSet<Key>,
}

impl History {
    /// Call it before the delete, whose effect may be seen first. `reason` is the metrics' label, in snake case.
    pub fn deleting(&self, claim: &NodeClaim, reason: &str) {
        let capitalized =
            |word: &str| word.get(..1).map_or_else(String::new, |first| first.to_uppercase() + &word[1..]);
        self.memory.lock().causes.insert(claim.name.clone(), reason.split('_').map(capitalized).collect());
    }

    pub fn evicted_from(&self, claim: &NodeClaim) {
        if self.memory.lock().draining.insert(claim.name.clone()) {
            self.add(Entry { reason: self.cause(claim), ..leaving(Step::Draining, claim) });
        }
    }

    pub fn warned(&self, claim: &NodeClaim, reason: &str, message: &str) {
        let (reason, message) = (shorten(reason, MAX_WORD), shorten(message, MAX_MESSAGE));
        self.add(Entry { reason, message, ..leaving(Step::Warning, claim) });
    }

    pub(super) fn observe(&self, state: &State, change: &Change) {
        match (&change.old, &change.new) {
            (Some(Object::NodeClaim(old)), Some(Object::NodeClaim(new))) if old.uid == new.uid => {
                self.changed(state, old, new);
            }
            (Some(Object::NodeClaim(claim)), _) => {
                if claim.is_launched() {
                    self.add(Entry { reason: self.cause(claim), ..leaving(Step::Terminated, claim) });
                }
                let mut memory = self.memory.lock();
                memory.causes.remove(&claim.name);
                memory.draining.remove(&claim.name);
            }
            _ => {}
        }
    }

    fn changed(&self, state: &State, old: &NodeClaim, new: &NodeClaim) {
        if new.is_launched() && !old.is_launched() {
            self.add(Entry { message: bought_for(new), ..coming(Step::Launched, state, new) });
        }
        if new.is_initialized() && !old.is_initialized() {
            self.add(coming(Step::Ready, state, new));
        }
        if old.annotations.get(keys::DISRUPTION) != new.annotations.get(keys::DISRUPTION) {
            self.memory.lock().draining.remove(&new.name);
            if let Some(record) = MoveRecord::on(new).filter(|it| MoveRecord::on(old).is_none_or(|old| old.id != it.id))
            {
                let drift = new.status.conditions.get(DRIFTED).filter(|_| record.reason == Reason::Drifted);
                let message = drift.map_or_else(String::new, |drift| shorten(&drift.reason, MAX_WORD));
                self.add(Entry { reason: record.reason.to_string(), message, ..leaving(Step::Disrupting, new) });
            }
        }
        // A launch that failed has its warning, and had no machine.
        if new.deleted.is_some() && old.deleted.is_none() && new.is_launched() {
            self.add(Entry { reason: self.cause(new), ..leaving(Step::Deleted, new) });
        }
    }

    /// Empty if Tenon has not asked for it to go, or another leader has.
    fn cause(&self, claim: &NodeClaim) -> String {
        let moving = MoveRecord::on(claim).map(|record| record.reason.to_string());
        let deleting = self.memory.lock().causes.get(&claim.name).cloned();
        deleting.or(moving).unwrap_or_default()
    }

    fn add(&self, entry: Entry) {
        let Ok(line) = serde_json::to_string(&entry) else { return };
        let lines = &mut self.memory.lock().lines;
        if lines.len() == MOST_QUEUED {
            lines.pop_front();
        }
        lines.push_back(line + "\n");
        self.bell.notify_one();
    }

    /// Loses nothing if it fails or is cancelled.
    pub async fn flush(&self, shelf: &Shelf) -> kube::Result<()> {
        let mut newest = self.page.lock().await;
        let (page, unsaved) = match &mut *newest {
            Some(newest) => newest,
            None if self.memory.lock().lines.is_empty() => return Ok(()),
            None => {
                let names: Vec<_> = (0..PAGES).map(page_name).collect();
                let pages = try_join_all(names.iter().map(|name| shelf.read(name))).await?;
                newest.insert((pages.into_iter().flatten().max_by_key(|page| page.number).unwrap_or_default(), false))
            }
        };
        loop {
            let full = self.fill(page, unsaved);
            if *unsaved {
                shelf.write(&page_name(page.number), HISTORY, page).await?;
                *unsaved = false;
            }
            if !full {
                return Ok(());
            }
            *page = Page { number: page.number.wrapping_add(1), content: String::new() };
        }
    }

    /// Returns whether there are lines left.
    fn fill(&self, page: &mut Page, unsaved: &mut bool) -> bool {
        let lines = &mut self.memory.lock().lines;
        while let Some(line) = lines.pop_front_if(|_| page.content.len() < PAGE_BYTES) {
            page.content += &line;
            *unsaved = true;
        }
        !lines.is_empty()
    }
}

fn page_name(number: u64) -> String {
    format!("tenon-history-{}", number % PAGES)
}

fn entry(event: Step, claim: &NodeClaim, traceparent: Option<&String>, mut related: Vec<Key>) -> Entry {
    let label = |key: &str| claim.labels.get(key).cloned().unwrap_or_default();
    related.truncate(MOST_RELATED);
    related.retain(|name| name.len() <= MAX_WORD);
    Entry {
        time: Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default(),
        event,
        node_claim: claim.name.to_string(),
        node: shorten(&claim.status.node_name, MAX_WORD),
        node_pool: label(keys::NODE_POOL),
        instance_type: label(keys::INSTANCE_TYPE),
        zone: label(keys::ZONE),
        capacity_type: label(keys::CAPACITY_TYPE),
        price_per_hour: claim.price(),
        related,
        trace_id: shorten(traceparent.and_then(|parent| parent.split('-').nth(1)).unwrap_or_default(), MAX_WORD),
        ..Entry::default()
    }
}

fn coming(event: Step, state: &State, claim: &NodeClaim) -> Entry {
    // Reading a record is dearer than searching its text.
    let mentions =
        |other: &NodeClaim| other.annotations.get(keys::DISRUPTION).is_some_and(|it| it.contains(&*claim.name));
    let members = state.moves().filter_map(|id| state.members_of(id).next()).filter(|member| mentions(member));
    let record = members.filter_map(|member| MoveRecord::on(&member)).find(|it| it.replacements.contains(&claim.name));
    let (reason, related) = record.map_or(("Provisioned".into(), vec![]), |it| (it.reason.to_string(), it.claims));
    Entry { reason, ..entry(event, claim, claim.annotations.get(keys::TRACEPARENT), related) }
}

fn leaving(event: Step, claim: &NodeClaim) -> Entry {
    match MoveRecord::on(claim) {
        Some(record) => Entry {
            move_id: shorten(&record.id, MAX_WORD),
            saving_per_hour: record.saving_of_each(),
            ..entry(event, claim, Some(&record.traceparent), record.replacements)
        },
        // Until it is Ready, it is still in the trace of its launch.
        None => {
            entry(event, claim, claim.annotations.get(keys::TRACEPARENT).filter(|_| !claim.is_initialized()), vec![])
        }
    }
}

fn bought_for(claim: &NodeClaim) -> String {
    let mut pods = claim.planned_pods().map(|pod| shorten(pod, 2 * MAX_WORD));
    match (pods.next(), pods.count()) {
        (None, _) => String::new(),
        (Some(first), 0) => format!("for {first}"),
        (Some(first), more) => format!("for {first} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use kube::client::Body;
    use serde_json::Value;

    use super::*;

    type Stored = Arc<Mutex<BTreeMap<String, Value>>>;

    /// Keeps what is applied, and fails the third write.
    fn shelf(stored: &Stored) -> Shelf {
        let (stored, writes) = (stored.clone(), Arc::new(Mutex::new(0)));
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let (stored, writes) = (stored.clone(), writes.clone());
            async move {
                let name = request.uri().path().rsplit('/').next().unwrap().to_owned();
                if let Ok(map) = serde_json::from_slice(&request.into_body().collect_bytes().await?) {
                    *writes.lock() += 1;
                    if *writes.lock() == 3 {
                        return Err("lost".into());
                    }
                    stored.lock().insert(name.clone(), map);
                }
                let absent = serde_json::json!({"status": "Failure", "reason": "NotFound", "code": 404});
                let (code, body) = stored.lock().get(&name).map_or((404, absent), |map| (200, map.clone()));
                let body = Body::from(body.to_string().into_bytes());
                Ok::<_, tower::BoxError>(http::Response::builder().status(code).body(body)?)
            }
        });
        Shelf::new(&kube::Client::new(service, "n"), ("n", "l"))
    }

    #[tokio::test]
    async fn the_ring_keeps_the_newest_through_a_failed_write_and_a_new_leader() {
        let stored = Stored::default();
        for term in 0..2 {
            let (history, shelf) = (History::default(), shelf(&stored));
            for number in term * 4000..(term + 1) * 4000 {
                history.warned(&NodeClaim::default(), &number.to_string(), &"x".repeat(MAX_MESSAGE));
            }
            assert!(history.flush(&shelf).await.is_err());
            history.flush(&shelf).await.unwrap();
        }
        let stored = stored.lock();
        let lines = stored.values().flat_map(|map| map["data"]["content"].as_str().unwrap().lines());
        let mut numbers: Vec<u32> =
            lines.map(|line| serde_json::from_str::<Entry>(line).unwrap().reason.parse().unwrap()).collect();
        numbers.sort_unstable();
        assert_eq!(stored.len() as u64, PAGES);
        assert!((1..4000).contains(&numbers[0]), "the oldest went, and not all of the first term");
        assert_eq!(numbers, Vec::from_iter(numbers[0]..8000));
    }
}
