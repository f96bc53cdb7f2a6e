//! Some of `tenon`'s commands, or else a cloud's provider. Cargo rebuilds a package's own programs before its tests, and
//! no others.

fn main() -> std::process::ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("serve" | "conformance" | "doctor" | "plan") => tenon::main(),
        _ if std::env::var_os("AZURE_SUBSCRIPTION_ID").is_some() => tenon_tests_azure::provider_main(),
        _ => tenon_tests_aws::provider_main(),
    }
}
