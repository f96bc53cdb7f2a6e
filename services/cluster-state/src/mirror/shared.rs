//! The state behind a lock, and those who follow its changes.

use std::sync::{Arc, Weak};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tenon_core::provider::Provider;
use tenon_core::{Change, State};
use tokio::sync::watch as signal;

type Callback = dyn Fn(&State, &Change) + Send + Sync;

/// Keeps an observer subscribed.
pub struct Subscription(#[expect(dead_code, reason = "the mirror holds it weakly")] Arc<Callback>);

/// How far the watches can be trusted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Freshness {
    /// Watches whose first list is not complete.
    pub(super) unsynced: usize,
    /// Watches that have failed and not yet recovered.
    pub(super) broken: usize,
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
    pub(super) freshness: signal::Sender<Freshness>,
}

impl Mirror {
    /// Never hold the guard across an await, or take it twice.
    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    /// Changes the state, then tells the observers.
    pub fn update<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.write();
        (state.now, state.is_live) = (Timestamp::now(), self.freshness().is_live());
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

    pub fn set_provider(&self, provider: Provider) {
        self.update(|state| state.providers.insert(provider.id, provider));
        self.freshness.send_modify(|_| {});
    }

    /// Changes with the freshness and with the providers, of which observers are not told.
    pub fn standing(&self) -> signal::Receiver<Freshness> {
        self.freshness.subscribe()
    }

    pub fn freshness(&self) -> Freshness {
        *self.freshness.borrow()
    }

    pub async fn wait_until(&self, condition: fn(Freshness) -> bool) {
        // The sender is ours, so this cannot fail.
        let _ = self.freshness.subscribe().wait_for(|freshness| condition(*freshness)).await;
    }
}
