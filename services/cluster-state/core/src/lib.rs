//! Everything that the leader decides: no I/O, no clock, no async. The same inputs give the same effects.
//!
//! ```text
//! dispatch                                       which task steps when
//! admission ─▶ moves ─▶ nodeclaim ─▶ evacuation  the controllers, with nodepool, requests, steering, rejections, leftovers
//! memory, draft, actions                         what several of them know, and do
//! step                                           what a controller is given
//! effect, state                                  what comes out, and what goes in
//! ```
//!
//! A module uses only those below it. [`Core`] is driven by cluster-state's executor, and by the simulator.

mod actions;
mod admission;
pub mod conditions;
mod demand;
mod dispatch;
mod draft;
pub mod drift;
pub mod effect;
mod evacuation;
mod leftovers;
mod memory;
mod move_record;
mod moves;
mod nodeclaim;
mod nodepool;
pub mod provider;
mod rejections;
mod requests;
mod scale_in;
mod settings;
mod state;
mod steering;
mod step;
#[cfg(test)]
mod testing;
pub mod text;

pub use admission::{Grant, NotAccepted, Submission, preview};
pub use dispatch::{Core, Output, recall};
pub use leftovers::{NextLeader, leftovers};
pub use move_record::{MoveRecord, metric_label};
pub use nodepool::size_buffer;
pub use requests::{size as size_request, templates as request_templates};
pub use settings::Settings;
pub use state::{Change, Observed, State};
