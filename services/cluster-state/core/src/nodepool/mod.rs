//! The status of what users write: pools, node classes, overlays and buffers.

pub mod buffer;
pub mod class;
pub mod overlay;
pub mod pool;

pub use buffer::size as size_buffer;
