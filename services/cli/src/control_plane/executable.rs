//! Finds a program that can be run.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, PathBuf};

pub fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).find_map(|dir| executable(dir.join(name)))
}

pub(super) fn executable(file: PathBuf) -> Option<PathBuf> {
    let runnable = file.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0);
    path::absolute(file).ok().filter(|_| runnable)
}
