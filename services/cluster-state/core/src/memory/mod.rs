//! What a leader learns, and several controllers go by. `dispatch::saved` keeps the part that the next leader needs.

pub mod evictions;
pub mod findings;
pub mod health;
pub mod offerings;
pub mod purchases;
pub mod unwritten;
