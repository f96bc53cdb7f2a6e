//! Noticing that kube-scheduler rejects what was planned.
//!
//! It may have rules that Tenon cannot see: a profile's `addedAffinity`, an extender, a plugin. Then plans keep placing a
//! pod on a node to which it is never bound. [`planned`] notices that, [`pace`] tells it from a kube-scheduler that is
//! only slow, and a [`case`] turns it into a [`SchedulerRejection`](tenon_model::SchedulerRejection), which every plan
//! honours.

mod case;
mod pace;
mod planned;
mod review;
#[cfg(test)]
mod tests;

pub use case::RejectionCase;
pub use review::Rejections;
