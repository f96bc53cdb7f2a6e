//! What a broken provider might answer.

use std::sync::Arc;

use parking_lot::Mutex;
use rand::Rng;
use rand::rngs::StdRng;
use tenon_model::CPU;
use tenon_proto::provider::v1::*;
use tenon_tests::provider_proxy::RpcFate;

#[derive(Default)]
pub struct Nonsense {
    /// What the last launch really bought.
    last_instance: Arc<Mutex<Option<Instance>>>,
    launches: Option<usize>,
    has_made_one_up: bool,
}

impl Nonsense {
    pub fn reply_to(&mut self, method: &str, random: &mut StdRng) -> RpcFate {
        match (method, random.random_range(0..5)) {
            ("CreateInstance", _) => self.launch(random),
            (_, 0) => RpcFate::EditReply(Box::new(|messages| *messages = vec![b"\xff\xff\xff no protobuf".into()])),
            (_, 1) => RpcFate::EditReply(Box::new(Vec::clear)),
            ("ResolveNodeClass", 2) => {
                RpcFate::edit(|reply: &mut ResolveNodeClassResponse| reply.status_json = "[1, 2".into())
            }
            ("GetCatalog", 2) => RpcFate::edit(|reply: &mut GetCatalogResponse| {
                *reply =
                    GetCatalogResponse { revision: "empty".into(), instance_types: vec![], prices_estimated: false };
            }),
            ("GetCatalog", 3) => RpcFate::edit(|reply: &mut GetCatalogResponse| {
                let offerings = vec![Offering { price: f64::NAN, available: true, ..Offering::default() }];
                let instance_types = vec![InstanceType { name: "S".into(), offerings, ..InstanceType::default() }];
                *reply = GetCatalogResponse { revision: "priceless".into(), instance_types, prices_estimated: false };
            }),
            ("GetInstance", 2 | 3) => RpcFate::edit(|reply: &mut GetInstanceResponse| reply.gone = true),
            ("CheckDrift", 2 | 3) => RpcFate::edit(|reply: &mut CheckDriftResponse| {
                reply.reasons.insert(String::new(), "\u{1b}[2J".into());
            }),
            ("ListInstances", 2 | 3) => RpcFate::edit(|reply: &mut ListInstancesResponse| {
                reply.instances.extend(reply.instances.clone());
                reply.instances.push(Instance::default());
                reply.instances.push(Instance { provider_id: "\0?".into(), state: 77, ..Instance::default() });
            }),
            // An empty message, in which every field has its default.
            _ => RpcFate::EditReply(Box::new(|messages| *messages = vec![vec![]])),
        }
    }

    /// Goes through the ways in turn, from a random one.
    fn launch(&mut self, random: &mut StdRng) -> RpcFate {
        let turn = self.launches.map_or_else(|| random.random_range(0..8), |last| (last + 1) % 8);
        self.launches = Some(turn);
        // Several machines that nobody knows of would rightly stop the collection of orphans.
        let makes_up = turn == 6 && !std::mem::replace(&mut self.has_made_one_up, true);
        let last = self.last_instance.clone();
        RpcFate::edit(move |reply: &mut CreateInstanceResponse| {
            let Some(instance) = &mut reply.instance else { return };
            let before = last.lock().replace(instance.clone());
            match turn {
                0 => instance.capacity.clear(),
                1 => reply.instance = before,
                2 => _ = instance.labels.insert("not a key".into(), "not a value".into()),
                3 => _ = instance.capacity.insert(CPU.into(), -64_000),
                4 => instance.provider_id.clear(),
                5 => instance.price = f64::NAN,
                6 if makes_up => instance.provider_id = "kwok://made-up".into(),
                _ => reply.instance = None,
            }
        })
    }
}

/// A list that is empty, lacks some instances, or has no end.
pub fn bad_list(random: &mut StdRng) -> RpcFate {
    let (kept, complete) = (random.random_range(0..3), random.random_ratio(3, 4));
    RpcFate::edit(move |part: &mut ListInstancesResponse| {
        part.instances.truncate(kept);
        part.complete &= complete;
    })
}
