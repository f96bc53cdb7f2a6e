//! Buys machines and VMs.

mod choice;
mod custom_data;
mod kubelet;
mod launcher;
mod machine_body;
mod machines;
mod purchase;
mod vm;

pub use launcher::Launcher;
pub use machines::Machines;
pub use purchase::Order;
pub use vm::Vms;
