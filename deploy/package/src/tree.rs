//! Files in memory, which become the same tar archive whoever writes them, and whenever.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

enum Entry {
    Folder(u32),
    File(u32, Vec<u8>),
    Link(PathBuf),
}

#[derive(Default)]
pub struct Tree(BTreeMap<PathBuf, Entry>);

impl Tree {
    pub fn file(&mut self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) {
        self.add(path.as_ref(), Entry::File(0o644, content.into()));
    }

    pub fn program(&mut self, path: impl AsRef<Path>, content: Vec<u8>) {
        self.add(path.as_ref(), Entry::File(0o755, content));
    }

    pub fn link(&mut self, path: &str, target: impl Into<PathBuf>) {
        self.add(path.as_ref(), Entry::Link(target.into()));
    }

    /// One that any user may write to.
    pub fn open_folder(&mut self, path: &str) {
        self.add(path.as_ref(), Entry::Folder(0o1777));
    }

    fn add(&mut self, path: &Path, entry: Entry) {
        let path = path.strip_prefix("/").unwrap_or(path);
        for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
            self.0.entry(folder.into()).or_insert(Entry::Folder(0o755));
        }
        self.0.insert(path.into(), entry);
    }

    /// In order of name, owned by root, and with no time.
    pub fn write<W: Write>(&self, to: W) -> io::Result<W> {
        let mut archive = Builder::new(to);
        for (path, entry) in &self.0 {
            let (kind, mode, content) = match entry {
                Entry::Folder(mode) => (EntryType::Directory, *mode, &[][..]),
                Entry::File(mode, content) => (EntryType::Regular, *mode, &content[..]),
                Entry::Link(_) => (EntryType::Symlink, 0o777, &[][..]),
            };
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(content.len() as u64);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            match entry {
                Entry::Link(target) => archive.append_link(&mut header, path, target)?,
                _ => archive.append_data(&mut header, path, content)?,
            }
        }
        archive.into_inner()
    }
}
