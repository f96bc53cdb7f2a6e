//! A private folder that goes on drop, or at the next start if its owner was killed.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::TempDir;

const PREFIX: &str = "tenon-cluster-";
const LOCK: &str = "owner.lock";
const SHARED_MEMORY: &str = "/dev/shm";
/// Containers often have only 64 MB of shared memory, which etcd's log alone would fill.
const ROOM_WANTED: u128 = 2 << 30;

pub(super) struct Scratch {
    dir: TempDir,
    _lock: File,
}

impl Scratch {
    pub(super) fn create() -> anyhow::Result<Self> {
        let parent = parent();
        remove_abandoned(&parent);
        let create = || {
            let private = Permissions::from_mode(0o700);
            let dir = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(&parent)?;
            // Locked before it has its name, so that nobody finds it unlocked.
            let lock = tempfile::NamedTempFile::new_in(&dir)?;
            lock.as_file().lock()?;
            anyhow::Ok(Self { _lock: lock.persist(dir.path().join(LOCK))?, dir })
        };
        create().with_context(|| format!("creating a folder in {}", parent.display()))
    }

    pub(super) fn path(&self) -> &Path {
        self.dir.path()
    }
}

/// Memory where there is room, since etcd syncs every write.
fn parent() -> PathBuf {
    let room = nix::sys::statvfs::statvfs(SHARED_MEMORY)
        .map_or(0, |stats| u128::from(stats.blocks_available()) * u128::from(stats.fragment_size()));
    if room >= ROOM_WANTED { SHARED_MEMORY.into() } else { std::env::temp_dir() }
}

fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
        if ours && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            // Another start may be removing it too.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
