use std::net::TcpStream;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::{Value, json};
use tenon::control_plane::{ControlPlane, Options, Programs};
use tenon::install_missing_crds;
use tenon_k8s::client::KubeArgs;

#[tokio::test]
async fn it_schedules_by_the_given_configuration_audits_the_autoscaler_and_leaves_nothing() {
    let options = Options {
        scheduler_config: Some("profiles: [{schedulerName: mine}]".into()),
        without_controller_manager: true,
        audit: true,
        ..Options::default()
    };
    let plane = ControlPlane::start(&Programs::locate().await.unwrap(), options).await.unwrap();
    let admin = KubeArgs::for_file(plane.kubeconfig()).client().await.unwrap();
    install_missing_crds(&admin).await.unwrap();

    let autoscaler = KubeArgs::for_file(plane.autoscaler_kubeconfig()).client().await.unwrap();
    install_missing_crds(&autoscaler).await.unwrap();
    let pod = json!({"metadata": {"name": "a"}, "spec": {"schedulerName": "mine", "containers": [{"name": "a", "image": "a"}]}});
    let pods = Api::<Pod>::default_namespaced(autoscaler);
    pods.create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
    let was_tried = |pod: Option<&Pod>| pod.and_then(|pod| pod.status.as_ref()?.conditions.as_ref()).is_some();
    let tried = kube::runtime::wait::await_condition(pods, "a", was_tried);
    tokio::time::timeout(std::time::Duration::from_secs(120), tried).await.unwrap().unwrap();

    let audit = std::fs::read_to_string(plane.audit_log()).unwrap();
    let written =
        audit.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["objectRef"]["resource"].take());
    assert_eq!(written.collect::<Vec<_>>(), ["pods"], "CRDs that exist must be left alone");

    // etcd asks no caller who it is, so only its folder's mode keeps other users out.
    assert_eq!(plane.dir().metadata().unwrap().permissions().mode() & 0o077, 0);
    assert!(plane.dir().join("etcd-clients:0").metadata().unwrap().file_type().is_socket());
    let log = std::fs::read_to_string(plane.dir().join("etcd.log")).unwrap();
    assert!(log.contains("etcd-peers") && !log.contains("127.0.0.1"), "{log}");

    let (dir, address) = (plane.dir().to_owned(), plane.server_url().replace("https://", ""));
    drop(plane);
    assert!(!dir.exists());
    assert!(TcpStream::connect(address).is_err());
}
