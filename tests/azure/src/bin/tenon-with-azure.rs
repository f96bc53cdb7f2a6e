//! The Azure provider if the first argument is a flag, and otherwise `tenon`. One program links sooner than two.

fn main() -> std::process::ExitCode {
    let is_provider = std::env::args().nth(1).is_some_and(|first| first.starts_with("--"));
    if is_provider { tenon_tests_azure::provider_main() } else { tenon::main() }
}
