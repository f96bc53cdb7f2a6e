//! Set-ups in which an autoscaler does harm or gets stuck, with a module for each rule that must hold.

#[macro_use]
mod case;
mod allowed;
mod buying;
mod landing;
mod leading;
mod sets;
mod stuck;
mod work;

fn setup() -> tenon_tests::Setup {
    tenon_tests::Setup::new(env!("CARGO_BIN_EXE_tenon-under-test"))
}
