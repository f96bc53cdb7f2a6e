//! Finds, tags and terminates instances.

mod lookup;
mod machine;
mod tags;
mod terminate;

pub use lookup::{Instances, Sighting};
pub use machine::{Machine, State, is_instance_id, locate};
pub use tags::Tagger;
pub use terminate::Terminator;
