//! Sizes, their prices, and the subscription's quotas.

mod market;
mod prices;
pub mod quota;
pub mod size;
pub mod types;

pub use market::{Catalog, Market, is_spot};
pub use prices::Prices;
pub use size::Size;
