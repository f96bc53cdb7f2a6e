//! The CRD in `deploy/crds` is the one that the Rust types generate.

#[test]
fn the_committed_crd_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/crds/karpenter.azure.com_aksnodeclasses.yaml");
    let yaml = serde_saphyr::to_string(&tenon_provider_azure::crd()).unwrap();
    let generated = format!("# Generated from services/provider-azure/src/crd. Do not edit.\n{yaml}");
    if std::env::var_os("TENON_REGENERATE").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap_or_default() == generated;
    assert!(is_current, "run `TENON_REGENERATE=1 cargo test -p tenon-provider-azure --test generated`");
}
