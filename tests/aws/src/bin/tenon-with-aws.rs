//! `tenon serve`, or else the AWS provider. Cargo rebuilds a package's own programs before its tests, and no others.

fn main() -> std::process::ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("serve") => tenon::main(),
        _ => tenon_tests_aws::provider_main(),
    }
}
