//! Dynamic resource allocation (DRA): which devices kube-scheduler will give a pod's claims. No I/O and no clock.
//!
//! ```text
//! ResourceSlices ─▶ published ─▶ inventory ─┐
//!                                           ├─▶ search ─▶ allocator
//! ResourceClaims ─▶ demand ────▶ selector ──┘   one pod    many pods, in any order
//! ```

mod allocator;
mod binding;
mod demand;
mod extended;
mod inventory;
mod published;
mod search;
mod selector;

pub use self::allocator::{Allocator, DemandId, Stock};
pub use self::binding::allocate;
pub use self::demand::{Demand, Needs};
pub use self::extended::is_backed;
pub use self::published::{Published, PublishedPool, allocation_of};
pub use self::selector::Selector;
