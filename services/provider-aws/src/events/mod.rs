//! Interruptions: from the SQS queue, from EC2's status checks, and from capacity blocks that are ending.
//!
//! Nothing is read except while the leader's stream is open. An event's ID is its message's receipt, so any replica can
//! acknowledge it, and SQS sends again whatever is not acknowledged.

mod message;
mod watch;

pub use watch::Events;
