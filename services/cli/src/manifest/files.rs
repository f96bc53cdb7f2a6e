//! Finds files, and reads them as text whatever the editor saved them as.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

const MAX_FILE_BYTES: u64 = 1 << 30;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// What Helm prints among its output when it fetches a chart from a registry.
const HELM_CHATTER: [&str; 2] = ["Pulled: ", "Digest: sha256:"];
const STDIN: &str = "-";

pub(super) struct File {
    pub(super) path: PathBuf,
    pub(super) found_in_folder: bool,
}

pub(super) fn find(paths: &[PathBuf]) -> anyhow::Result<Vec<File>> {
    let mut files = Vec::new();
    for path in paths {
        if path != Path::new(STDIN) && path.is_dir() {
            let before = files.len();
            walk(path, &mut HashSet::new(), &mut files).with_context(|| path.display().to_string())?;
            ensure!(files.len() > before, "{}: the folder has no .yaml, .yml or .json file", path.display());
        } else {
            files.push(File { path: path.clone(), found_in_folder: false });
        }
    }
    Ok(files)
}

/// In name order, passing over hidden entries. `seen` keeps links from leading round in circles.
fn walk(folder: &Path, seen: &mut HashSet<PathBuf>, files: &mut Vec<File>) -> io::Result<()> {
    if !seen.insert(folder.canonicalize()?) {
        return Ok(());
    }
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for path in entries.iter().map(fs::DirEntry::path) {
        if path.is_dir() {
            walk(&path, seen, files)?;
        } else if path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known))) {
            files.push(File { path, found_in_folder: true });
        }
    }
    Ok(())
}

impl File {
    pub(super) fn name(&self) -> String {
        if self.path == Path::new(STDIN) { "standard input".into() } else { self.path.display().to_string() }
    }

    pub(super) fn read(&self) -> anyhow::Result<String> {
        let reader: Box<dyn Read> =
            if self.path == Path::new(STDIN) { Box::new(io::stdin()) } else { Box::new(fs::File::open(&self.path)?) };
        let mut bytes = Vec::new();
        let length = reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(length as u64 <= MAX_FILE_BYTES, "it is larger than the limit of 1 GiB");
        // UTF-16 is what `kubectl get -o yaml > file` writes in Windows PowerShell.
        let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        if let Some((before, _)) = text.split_once(char::REPLACEMENT_CHARACTER).filter(|_| is_damaged) {
            bail!("line {} is not {}; save the file as UTF-8", before.split('\n').count(), encoding.name());
        }
        // Joining files with `cat` leaves their marks at the starts of lines.
        let lines = text.split_inclusive('\n').map(|line| line.trim_start_matches('\u{feff}'));
        Ok(lines
            .map(|line| if HELM_CHATTER.iter().any(|start| line.starts_with(start)) { "\n" } else { line })
            .collect())
    }

    pub(super) fn is_kustomization(&self) -> bool {
        self.path.file_stem().is_some_and(|stem| stem == "kustomization")
    }
}
