//! The compact copy of the cluster, which every replica keeps.
//!
//! Watches feed it, and so does the reply to each of our own reads and writes. Resource versions decide which is newer,
//! so a decision never rests on a view that lacks our last write, and a late reply cannot bring back a deleted object.

mod pods;
mod spread;
mod state;
mod store;
mod watch;

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
pub use state::{Change, Observed, State};
pub use store::{Guard, Store};
use tenon_model::Kind;
use tokio::sync::watch as signal;
pub use watch::watch_cluster;

type Callback = dyn Fn(&State, &Change) + Send + Sync;

/// Keeps an observer subscribed.
pub struct Subscription(#[expect(dead_code, reason = "the mirror holds it weakly")] Arc<Callback>);

/// How far the watches can be trusted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Freshness {
    /// Watches whose first list is not complete.
    unsynced: usize,
    /// Watches that have failed and not yet recovered.
    broken: usize,
}

impl Freshness {
    pub fn is_synced(self) -> bool {
        self.unsynced == 0
    }

    pub fn is_live(self) -> bool {
        self.unsynced == 0 && self.broken == 0
    }
}

#[derive(Default)]
pub struct Mirror {
    state: RwLock<State>,
    observers: Mutex<Vec<Weak<Callback>>>,
    freshness: signal::Sender<Freshness>,
}

impl Mirror {
    /// Never hold the guard across an await, or take it twice.
    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    /// Changes the state, then tells the observers.
    pub fn update<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.write();
        let result = edit(&mut state);
        let changes = state.take_changes();
        if !changes.is_empty() {
            self.observers.lock().retain(|observer| {
                observer
                    .upgrade()
                    .inspect(|observer| changes.iter().for_each(|change| observer(&state, change)))
                    .is_some()
            });
        }
        result
    }

    /// `observer` runs under the state's lock, so it may only take note and wake others.
    pub fn subscribe(&self, observer: impl Fn(&State, &Change) + Send + Sync + 'static) -> Subscription {
        let observer: Arc<Callback> = Arc::new(observer);
        self.observers.lock().push(Arc::downgrade(&observer));
        Subscription(observer)
    }

    /// Forgets every object of a kind that only a leader makes.
    pub fn clear(&self, kind: Kind) {
        self.update(|state| state.keys(kind).iter().for_each(|key| state.remove(kind, key)));
    }

    pub fn freshness(&self) -> Freshness {
        *self.freshness.borrow()
    }

    pub async fn wait_until(&self, condition: fn(Freshness) -> bool) {
        // The sender is ours, so this cannot fail.
        let _ = self.freshness.subscribe().wait_for(|freshness| condition(*freshness)).await;
    }
}
