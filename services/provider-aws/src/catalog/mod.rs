//! What a class can launch.
//!
//! The catalogue follows from the class and from EC2's description of its types, and carries only estimated prices.
//! So replicas agree on its revision even while they disagree on prices, all of which travel in `GetPrices`. It is
//! worked out when asked for and never stored: a hundred classes cost no more memory than one.

mod discovered;
mod market;
mod prices;
mod resources;
mod shape;
#[cfg(test)]
mod tests;
mod types;

pub use discovered::Discovered;
pub use market::{Market, Offer, Sources};
pub use prices::{PriceList, read_price_file};
pub use shape::{Shape, Shapes, kube_arch};
pub use types::{Catalog, Catalogs};
