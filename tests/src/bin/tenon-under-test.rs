//! The `tenon` command again. Cargo rebuilds a package's own programs before its tests, and no other package's.

fn main() -> std::process::ExitCode {
    tenon::main()
}
