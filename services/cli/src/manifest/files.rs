//! Finds files, and reads them as text whatever the editor saved them as.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

const MAX_FILE_BYTES: u64 = 1 << 30;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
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
        let text = decode(bytes)?;
        // Joining files with `cat` leaves their marks at the starts of lines.
        let text = if text.contains('\u{feff}') { text.replace("\n\u{feff}", "\n") } else { text };
        Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
    }
}

/// UTF-16 is what `kubectl get -o yaml > file` writes in Windows PowerShell.
fn decode(bytes: Vec<u8>) -> anyhow::Result<String> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                anyhow!("line {} is not UTF-8; save the file as UTF-8", valid.split(|byte| *byte == b'\n').count())
            });
        }
    };
    let (pairs, rest) = bytes.as_chunks();
    ensure!(rest.is_empty(), "it is UTF-16 that ends in mid-character");
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().context("it is not valid UTF-16")
}
