//! Decides what becomes of each request, event and call while a step's faults last.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, pending};
use http::Method;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use tenon_tests::Json;
use tenon_tests::provider_proxy::RpcFate;
use tenon_tests::proxy::{Call, EventFate, Fate};
use tenon_tests::tenant::Tenant;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::Code;

use crate::nonsense::{Nonsense, bad_list};
use crate::plan::{Fault, Weather};

pub struct Storm {
    weather: Weather,
    random: StdRng,
    /// For the faults that are done to a process, and not to a message.
    blows: mpsc::UnboundedSender<Fault>,
    /// Releases what is held.
    pub over: CancellationToken,
    /// Keeps Tenon from making changes that the view would miss.
    pub refuse_writes: bool,
    pub hits: BTreeMap<Fault, usize>,
    pub crashed_after: BTreeSet<String>,
    lost: BTreeSet<String>,
    writes: usize,
    past_events: HashMap<String, Vec<String>>,
    /// The name of the object that is garbled.
    victim: Arc<Mutex<Option<String>>>,
    has_stalled: bool,
    nonsense: Nonsense,
}

impl Storm {
    pub fn begin(tenant: &Tenant, weather: Weather) -> (Arc<Mutex<Self>>, mpsc::UnboundedReceiver<Fault>) {
        let (blows, blown) = mpsc::unbounded_channel();
        let storm = Arc::new(Mutex::new(Self {
            weather,
            random: StdRng::seed_from_u64(weather.seed),
            blows,
            over: CancellationToken::new(),
            refuse_writes: false,
            hits: BTreeMap::new(),
            crashed_after: BTreeSet::new(),
            lost: BTreeSet::new(),
            writes: 0,
            past_events: HashMap::new(),
            victim: Arc::default(),
            has_stalled: false,
            nonsense: Nonsense::default(),
        }));
        let [calls, events, rpcs] = [(); 3].map(|()| storm.clone());
        tenant.api.on_call(move |call| calls.lock().fate_of_request(call));
        tenant.api.on_event(move |path, line| events.lock().fate_of_event(resource(path), line));
        tenant.provider.on_call(move |method| rpcs.lock().fate_of_rpc(method));
        (storm, blown)
    }

    pub fn end(tenant: &Tenant) {
        tenant.api.on_call(|_| Fate::Pass);
        tenant.api.on_event(|_, _| EventFate::Pass);
        tenant.provider.on_call(|_| RpcFate::Pass);
    }

    /// A fault takes its first chance, so that it cannot pass a run by.
    fn strikes(&mut self, fault: Fault, one_in: u32) -> bool {
        let strikes =
            self.weather.has(fault) && (!self.hits.contains_key(&fault) || self.random.random_ratio(1, one_in));
        if strikes {
            *self.hits.entry(fault).or_default() += 1;
        }
        strikes
    }

    fn until_over(&self) -> BoxFuture<'static, ()> {
        self.over.clone().cancelled_owned().boxed()
    }

    fn fate_of_request(&mut self, call: &Call) -> Fate {
        let resource = resource(&call.path);
        // Nothing may depend on an event, and they are a third of the writes.
        if resource == "events" {
            return Fate::Refuse(503);
        }
        if self.strikes(Fault::Outage, 1) || (self.refuse_writes && call.is_write()) {
            return Fate::Refuse(503);
        }
        if self.strikes(Fault::Throttling, 3) {
            return Fate::Refuse(429);
        }
        if self.strikes(Fault::ServerErrors, 3) {
            return Fate::Refuse(*[500, 502, 503, 504].choose(&mut self.random).unwrap());
        }
        if self.weather.garbled == resource && !call.is_watch() && self.strikes(Fault::Undecodable, 1) {
            let victim = self.victim.clone();
            return Fate::EditReply(Box::new(move |reply| {
                match reply.get_mut("items").and_then(Value::as_array_mut) {
                    Some(items) => items.iter_mut().for_each(|item| garble(&victim, item)),
                    None => garble(&victim, reply),
                }
            }));
        }
        if call.is_write() { self.fate_of_write(call) } else { Fate::Pass }
    }

    fn fate_of_write(&mut self, call: &Call) -> Fate {
        let (kind, blows) = (kind_of_write(call), self.blows.clone());
        // The run may have stopped listening.
        let blow = move |fault| _ = blows.send(fault);
        if resource(&call.path) != "leases" {
            self.writes += 1;
            if !self.crashed_after.contains(&kind) && self.strikes(Fault::CrashAfterWrites, 1) {
                self.crashed_after.insert(kind);
                return Fate::HoldReply(async move { blow(Fault::CrashAfterWrites) }.then(|()| pending()).boxed());
            }
            if self.writes == self.weather.at_write && self.strikes(Fault::PausedLeader, 1) {
                blow(Fault::PausedLeader);
                return Fate::HoldRequest(self.until_over());
            }
            if self.writes == self.weather.at_write && self.strikes(Fault::ApiServerRestart, 1) {
                blow(Fault::ApiServerRestart);
            }
            if self.strikes(Fault::ServiceCrashes, 10) {
                blow(Fault::ServiceCrashes);
            }
        }
        if !self.lost.contains(&kind) && self.strikes(Fault::LostReplies, 1) {
            self.lost.insert(kind);
            return Fate::LoseReply;
        }
        Fate::Pass
    }

    fn fate_of_event(&mut self, resource: &str, line: &str) -> EventFate {
        if line.starts_with(r#"{"type":"BOOKMARK""#) || line.starts_with(r#"{"type":"ERROR""#) {
            return EventFate::Pass;
        }
        if self.strikes(Fault::DroppedEvents, 3) {
            return EventFate::Drop;
        }
        if self.strikes(Fault::ExpiredWatches, 5) {
            return EventFate::Expire;
        }
        if self.weather.garbled == resource && self.strikes(Fault::Undecodable, 1) {
            let mut event: Value = serde_json::from_str(line).unwrap();
            garble(&self.victim, &mut event["object"]);
            return EventFate::Replace(vec![event.to_string()]);
        }
        if self.strikes(Fault::DelayedEvents, 4) {
            let delay = Duration::from_millis(self.random.random_range(500..8000));
            return EventFate::Hold(tokio::time::timeout(delay, self.until_over()).map(drop).boxed());
        }
        let past = self.past_events.entry(resource.into()).or_default();
        let older = past.choose(&mut self.random).cloned();
        past.push(line.into());
        match older.filter(|_| self.strikes(Fault::StaleEvents, 2)) {
            Some(older) => EventFate::Replace(vec![line.into(), older]),
            None => EventFate::Pass,
        }
    }

    fn fate_of_rpc(&mut self, method: &str) -> RpcFate {
        let changes = ["CreateInstance", "DeleteInstance"].contains(&method);
        if self.strikes(Fault::ProviderHangs, 2) || (changes && self.weather.has(Fault::ProviderHangs)) {
            let stalls = changes && !std::mem::replace(&mut self.has_stalled, true);
            return if stalls { RpcFate::Stall } else { RpcFate::HoldRequest(self.until_over()) };
        }
        if self.strikes(Fault::ProviderLosesReplies, 2) {
            let codes = [Code::Unavailable, Code::Unknown, Code::DeadlineExceeded, Code::NotFound];
            return RpcFate::LoseReply(*codes.choose(&mut self.random).unwrap());
        }
        if method == "ListInstances" && self.strikes(Fault::ProviderLists, 1) {
            return bad_list(&mut self.random);
        }
        if method != "WatchEvents" && self.strikes(Fault::ProviderNonsense, if changes { 1 } else { 2 }) {
            return self.nonsense.reply_to(method, &mut self.random);
        }
        RpcFate::Pass
    }
}

/// The first object to come by is the victim from then on.
fn garble(victim: &Mutex<Option<String>>, object: &mut Value) {
    if object["spec"].is_object() && victim.lock().get_or_insert_with(|| object.name().into()) == object.name() {
        object["spec"] = "garbled".into();
    }
}

/// The parts of a URL from the resource on, such as `nodes`, a name and `status`.
fn segments(path: &str) -> Vec<&str> {
    let parts: Vec<_> = path.split('?').next().unwrap_or_default().split('/').collect();
    match parts.as_slice() {
        ["", "api", _, rest @ ..] | ["", "apis", _, _, rest @ ..] => match rest {
            ["namespaces", _, within @ ..] if !within.is_empty() => within.to_vec(),
            _ => rest.to_vec(),
        },
        _ => vec![],
    }
}

fn resource(path: &str) -> &str {
    segments(path).first().copied().unwrap_or_default()
}

/// What a write does, whatever its object: the verb, the resource and, of a patch, what it sets.
fn kind_of_write(call: &Call) -> String {
    let segments = segments(&call.path);
    let mut words = vec![call.method.to_string()];
    words.extend([segments.first(), segments.get(2)].into_iter().flatten().map(ToString::to_string));
    if call.method == Method::PATCH {
        let patch: Value = serde_json::from_str(&call.body).unwrap_or_default();
        let fields = ["metadata", "spec", "status"].into_iter().filter_map(|part| patch[part].as_object()).flatten();
        for (name, value) in fields.filter(|(name, _)| !["uid", "resourceVersion"].contains(&name.as_str())) {
            let items = value.as_array().into_iter().flatten().filter(|item| item["status"] != "False");
            let mut details: Vec<_> = items.filter_map(|item| item["type"].as_str().or(item["key"].as_str())).collect();
            let annotations = value.as_object().filter(|_| name == "annotations").into_iter().flatten();
            details.extend(annotations.filter(|(_, value)| !value.is_null()).map(|(key, _)| key.as_str()));
            details.sort_unstable();
            words.push(if details.is_empty() { name.clone() } else { format!("{name}({})", details.join(" ")) });
        }
    }
    words.join(" ")
}
