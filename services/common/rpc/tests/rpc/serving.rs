use std::time::Duration;

use tenon_rpc::{Channel, Service, ServiceArgs};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Code;
use tonic::service::Routes;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::support::{args, client, request};

const LONG: Duration = Duration::from_secs(30);

async fn get(args: &ServiceArgs, path: &str) -> String {
    let mut stream = TcpStream::connect(args.metrics_listen.unwrap()).await.unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn readiness_drives_health_and_readyz_and_calls_are_counted() {
    let args = args();
    let service = Service::start("test", 1, &args).unwrap();
    let readiness = service.readiness();
    let channel = service.channel(&[args.listen.unwrap().to_string()]).unwrap();
    tokio::spawn(service.serve(Routes::default()));

    let mut health = tonic_health::pb::health_client::HealthClient::new(channel);
    let mut states = health.watch(request(LONG)).await.unwrap().into_inner();
    assert_eq!(states.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert!(get(&args, "/readyz").await.starts_with("HTTP/1.0 503"));
    assert!(get(&args, "/healthz").await.starts_with("HTTP/1.0 200"));
    readiness.set(true);
    assert_eq!(states.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    assert!(get(&args, "/readyz").await.starts_with("HTTP/1.0 200"));

    let metrics = get(&args, "/metrics").await;
    for side in ["client", "server"] {
        let labels = r#"grpc_code="OK",grpc_service="grpc.health.v1.Health",grpc_method="Watch""#;
        assert!(metrics.contains(&format!("grpc_{side}_handled_total{{{labels}}} 1")), "{metrics}");
    }
}

#[tokio::test]
async fn stopping_ends_open_streams_and_the_client_outlives_the_restart() {
    let args = args();
    let mut client = client(&[args.listen.unwrap()]);
    for _ in 0..2 {
        let service = Service::start("test", 1, &args).unwrap();
        let shutdown = service.shutdown();
        let serving = tokio::spawn(service.serve(Routes::default()));
        let mut stream = client.watch(request(LONG)).await.unwrap().into_inner();
        stream.message().await.unwrap();
        shutdown.cancel();
        let status = stream.message().await.unwrap_err();
        assert_eq!((status.code(), status.message()), (Code::Unavailable, "the server is stopping"));
        serving.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn reflection_lists_tenons_services() {
    let args = args();
    tokio::spawn(Service::start("test", 1, &args).unwrap().serve(Routes::default()));
    let mut client = ServerReflectionClient::new(Channel::new(&[args.listen.unwrap().to_string()]).unwrap());
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let ask = futures::stream::iter([ServerReflectionRequest { message_request, ..Default::default() }]);
    let reply = client.server_reflection_info(ask).await.unwrap().into_inner().message().await.unwrap();
    assert!(format!("{reply:?}").contains("tenon.provider.v1."), "{reply:?}");
}

#[tokio::test]
async fn a_busy_port_is_named_and_stops_the_service() {
    let args = args();
    let _taken = std::net::TcpListener::bind(args.listen.unwrap()).unwrap();
    let service = Service::start("test", 1, &args).unwrap();
    let shutdown = service.shutdown();
    let error = service.serve(Routes::default()).await.unwrap_err();
    assert_eq!(error.to_string(), format!("listening on {} (--listen)", args.listen.unwrap()));
    assert!(shutdown.is_cancelled());
}

#[tokio::test]
async fn a_misspelt_log_level_is_refused() {
    let error = Service::start("test", 1, &ServiceArgs { log_level: "inof".into(), ..args() }).err().unwrap();
    assert!(error.to_string().contains("\"inof\" is not"), "{error}");
}
