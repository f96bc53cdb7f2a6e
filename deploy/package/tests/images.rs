//! An image of this very program, read back.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use sha2::{Digest, Sha256};

const PROGRAM: &str = env!("CARGO_BIN_EXE_tenon-package");

fn package(product: &str, programs: &Path, out: &Path) {
    let mut command = Command::new(PROGRAM);
    command.args([product, "tenon-package", "--programs"]).arg(programs).arg("--out").arg(out);
    assert!(command.status().unwrap().success());
}

/// The mode and content of each entry.
fn entries(archive: &[u8]) -> BTreeMap<String, (u32, Vec<u8>)> {
    let read = |mut entry: tar::Entry<&[u8]>| {
        let mut content = vec![];
        entry.read_to_end(&mut content).unwrap();
        (entry.path().unwrap().display().to_string(), (entry.header().mode().unwrap(), content))
    };
    tar::Archive::new(archive).entries().unwrap().map(Result::unwrap).map(read).collect()
}

#[test]
fn an_image_is_the_same_each_time_has_no_shell_and_matches_the_dockerfile() {
    let [first, second, copy, unpacked] = [(); 4].map(|()| tempfile::tempdir().unwrap());
    fs::copy(PROGRAM, copy.path().join("tenon-package")).unwrap();
    package("images", Path::new(PROGRAM).parent().unwrap(), first.path());
    package("images", copy.path(), second.path());
    let [archive, again] = [&first, &second].map(|dir| fs::read(dir.path().join("tenon-package.tar")).unwrap());
    assert!(archive == again);

    let layout = entries(&archive);
    let blob = |descriptor: &Value| {
        let digest = descriptor["digest"].as_str().unwrap();
        let content = &layout[&format!("blobs/{}", digest.replace(':', "/"))].1;
        assert_eq!(format!("sha256:{:x}", Sha256::digest(content)), digest);
        content
    };
    let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
    let manifest = json(blob(&json(&layout["index.json"].1)["manifests"][0]));
    let (config, files) = (&json(blob(&manifest["config"]))["config"], entries(blob(&manifest["layers"][0])));
    assert_eq!(config["User"], "65532:65532");
    let programs =
        files.iter().filter(|(path, (mode, content))| mode & 1 == 1 && !content.is_empty() && !path.contains(".so"));
    assert_eq!(programs.map(|(path, _)| path).collect::<Vec<_>>(), ["usr/local/bin/tenon-package"]);
    assert!(String::from_utf8_lossy(&files["etc/ssl/certs/ca-certificates.crt"].1).matches("BEGIN").count() > 100);
    assert!(files["usr/share/zoneinfo/Europe/Berlin"].1.starts_with(b"TZif"));

    package("files", copy.path(), unpacked.path());
    for (path, (mode, content)) in files.iter().filter(|(path, _)| !path.ends_with("entrypoint")) {
        let file = unpacked.path().join(path);
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o7777, *mode, "{path}");
        assert!(file.is_dir() || fs::read(&file).unwrap() == *content, "{path}");
    }
    let dockerfile = include_str!("../../Dockerfile");
    let (user, path) = (config["User"].as_str().unwrap(), config["Env"][0].as_str().unwrap());
    let stage = format!(
        "FROM scratch\nCOPY --from=build /out/ /\nUSER {user}\nENV {path}\nENTRYPOINT {}\n",
        config["Entrypoint"]
    );
    assert!(dockerfile.ends_with(&stage), "the Dockerfile should end with:\n{stage}");
}
