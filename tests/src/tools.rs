//! Programs that tests run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tenon::control_plane::{cache_dir, on_path};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The program on PATH, or else the one in conda-forge's `package`, a name and a version, which is installed once.
pub fn program(name: &str, package: &str) -> PathBuf {
    if let Some(found) = on_path(name) {
        return found;
    }
    let cache = cache_dir().unwrap();
    fs::create_dir_all(&cache).unwrap();
    let prefix = cache.join(package.replace('=', "-"));
    let complete = prefix.join("complete");
    if !complete.exists() {
        // The control plane's lock: two installations at once would meet in micromamba's own cache.
        let lock = File::create(cache.join("install.lock")).unwrap();
        lock.lock().unwrap();
        if !complete.exists() {
            let micromamba = on_path("micromamba").unwrap_or_else(|| panic!("install {name}, or micromamba"));
            let _ = fs::remove_dir_all(&prefix);
            let flags = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
            output(Command::new(micromamba).args(flags).arg(&prefix).arg(package));
            fs::write(&complete, "").unwrap();
        }
    }
    prefix.join("bin").join(name)
}

/// The interpreter of a virtual environment in Tenon's cache that has `requirements`. One process installs it, and others
/// wait.
pub fn python(name: &str, requirements: &str) -> PathBuf {
    let cache = cache_dir().unwrap();
    fs::create_dir_all(&cache).unwrap();
    let lock = File::create(cache.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let venv = cache.join(format!("{name}-venv"));
    let [python, wanted, installed] = ["bin/python", "wanted.txt", "installed.txt"].map(|file| venv.join(file));
    if !python.exists() || fs::read_to_string(&installed).ok().as_deref() != Some(requirements) {
        let system = on_path("python3").expect("install Python 3.11 or later, with venv and pip");
        output(Command::new(system).args(["-m", "venv", "--clear"]).arg(&venv));
        fs::write(&wanted, requirements).unwrap();
        output(Command::new(&python).args(["-m", "pip", "install", "--quiet", "--no-compile", "-r"]).arg(&wanted));
        fs::rename(wanted, installed).unwrap();
    }
    python
}

/// What a command that must succeed writes to standard output.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let (program, args) = (command.get_program(), command.get_args().collect::<Vec<_>>());
    assert!(output.status.success(), "{program:?} {args:?} failed\n{stdout}\n{stderr}");
    stdout.into_owned()
}
