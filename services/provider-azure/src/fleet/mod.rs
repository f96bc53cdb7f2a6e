//! What has been bought: finding it, hearing of it, keeping it up to date and deleting it.

mod events;
mod instances;
mod record;
mod sweep;

pub use events::Events;
pub use instances::Fleet;
pub use record::{Record, State};
pub use sweep::Sweeper;
