//! Writes down what happened and why: in events, and for the `tenon` command in ConfigMaps, since events expire and are
//! dropped in a burst. Nothing waits for these writes, and nothing is decided from them.

mod catalogs;
mod events;
mod history;
mod reasons;
mod shelf;
mod writer;

pub use catalogs::keep_catalogs;
pub use events::Events;
pub use history::History;
pub use reasons::Reasons;
pub use shelf::{Page, Shelf};
pub use writer::keep;
