//! The CRDs in `deploy/crds` are those that the Rust types generate.

use std::path::Path;

#[test]
fn committed_crds_are_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../deploy/crds");
    for crd in tenon_k8s::crds::all() {
        let path = folder.join(format!("{}_{}.yaml", crd.spec.group, crd.spec.names.plural));
        let yaml = serde_saphyr::to_string(&crd).unwrap();
        let generated = format!("# Generated from services/common/k8s/src/crds. Do not edit.\n{yaml}");
        if std::env::var_os("TENON_REGENERATE").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).is_ok_and(|committed| committed == generated),
            "{} is out of date: run `TENON_REGENERATE=1 cargo test -p tenon-k8s --test generated`",
            path.display()
        );
    }
}
