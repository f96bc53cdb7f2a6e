//! What makes an instance join the cluster: the user's own user data, merged with settings in the form of its family.

mod boot;
mod bottlerocket;
mod mime;
mod nodeadm;
mod render;
mod scripts;
#[cfg(test)]
mod tests;

pub use boot::Node;
pub use render::render;
