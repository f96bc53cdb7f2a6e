use std::iter::{repeat, repeat_n};
use std::time::Duration;

use tenon_rpc::Channel;
use tokio::net::{TcpListener, TcpStream};
use tonic::Code;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::support::{Replica, Reply, client, free_address, request};

const SHORT: Duration = Duration::from_millis(500);
const LONG: Duration = Duration::from_secs(30);

#[tokio::test]
async fn calls_rotate_over_the_live_replicas() {
    let (a, b) = (Replica::start(Reply::Answer), Replica::start(Reply::Answer));
    let mut client = client(&[free_address(), a.address, b.address]);
    for _ in 0..20 {
        client.check(request(LONG)).await.unwrap();
    }
    assert_eq!(a.calls() + b.calls(), 20);
    assert!(a.calls().abs_diff(b.calls()) <= 4, "{} and {}", a.calls(), b.calls());
}

#[tokio::test]
async fn the_leader_is_found_and_remembered_and_gets_the_whole_request() {
    let (follower, leader) = (Replica::start(Reply::Refuse(Code::Unavailable)), Replica::start(Reply::Answer));
    let mut client = client(&[follower.address, leader.address]);
    for _ in 0..20 {
        client.check(HealthCheckRequest { service: "payload".into() }).await.unwrap();
    }
    assert!((1..=3).contains(&follower.calls()), "{}", follower.calls());
    assert_eq!(leader.calls(), 20);
    assert!(leader.server.calls.lock().iter().all(|(name, _)| name == "payload"));
}

#[tokio::test]
async fn the_leader_is_found_behind_a_service_that_first_picks_the_follower() {
    let (follower, leader) = (Replica::start(Reply::Refuse(Code::Unavailable)), Replica::start(Reply::Answer));
    let service = TcpListener::bind(free_address()).await.unwrap();
    let address = format!("tcp://{}", service.local_addr().unwrap());
    let picks = repeat_n(follower.address, 6).chain(repeat(leader.address));
    tokio::spawn(async move {
        for replica in picks {
            let (mut from, mut to) = (service.accept().await.unwrap().0, TcpStream::connect(replica).await.unwrap());
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut from, &mut to).await });
        }
    });
    HealthClient::new(Channel::new(&[address]).unwrap()).check(request(4 * LONG)).await.unwrap();
    assert!(follower.calls() >= 6 && leader.calls() == 1, "{} and {}", follower.calls(), leader.calls());
}

#[tokio::test]
async fn a_call_waits_for_a_server_that_starts_later() {
    let (follower, address) = (Replica::start(Reply::Refuse(Code::Unavailable)), free_address());
    let mut client = client(&[follower.address, address]);
    let call = tokio::spawn(async move { client.check(request(LONG)).await });
    while follower.calls() < 3 {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let late = Replica::start_at(address, Reply::Answer);
    call.await.unwrap().unwrap();
    assert_eq!(late.calls(), 1);
}

#[tokio::test]
async fn other_errors_are_answers_and_are_not_repeated() {
    let replica = Replica::start(Reply::Refuse(Code::ResourceExhausted));
    let status = client(&[replica.address]).check(request(LONG)).await.unwrap_err();
    assert_eq!((status.code(), status.details()), (Code::ResourceExhausted, &b"details"[..]));
    assert_eq!(replica.calls(), 1);
}

#[tokio::test]
async fn giving_up_names_the_replica_and_the_last_cause() {
    let follower = Replica::start(Reply::Refuse(Code::Unavailable));
    for (address, cause) in [(follower.address, "not the leader"), (free_address(), "Connection refused")] {
        let status = client(&[address]).check(request(Duration::from_secs(1))).await.unwrap_err();
        assert!(matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded), "{status}");
        assert!(status.message().contains(&format!("{address}: {cause}")), "{status}");
    }
    assert!(follower.calls() < 15, "{} calls is no backoff", follower.calls());
}

#[tokio::test]
async fn a_hung_replica_costs_one_deadline_and_is_then_avoided() {
    let (hung, good) = (Replica::start(Reply::Hang), Replica::start(Reply::Answer));
    let mut client = client(&[hung.address, good.address]);
    assert_eq!(client.check(request(SHORT)).await.unwrap_err().code(), Code::DeadlineExceeded);
    client.check(request(LONG)).await.unwrap();
    client.check(request(LONG)).await.unwrap();
    assert_eq!(good.calls(), 2);
}

#[tokio::test]
async fn the_server_is_told_the_deadline() {
    let replica = Replica::start(Reply::Answer);
    let mut client = client(&[replica.address]);
    client.check(HealthCheckRequest::default()).await.unwrap();
    client.check(request(Duration::from_secs(600))).await.unwrap();
    let calls = replica.server.calls.lock();
    let millis: Vec<u64> = calls.iter().map(|(_, sent)| sent.strip_suffix('m').unwrap().parse().unwrap()).collect();
    assert!((20_000..=30_001).contains(&millis[0]) && (590_000..=600_001).contains(&millis[1]), "{millis:?}");
}

#[tokio::test]
async fn a_stream_outlives_its_deadline() {
    let replica = Replica::start(Reply::Answer);
    let deadline = Duration::from_secs(2);
    let mut stream = client(&[replica.address]).watch(request(deadline)).await.unwrap().into_inner();
    tokio::time::sleep(deadline + SHORT).await;
    replica.server.streams.lock()[0].send(HealthCheckResponse { status: 1 }).unwrap();
    assert_eq!(stream.message().await.unwrap(), Some(HealthCheckResponse { status: 1 }));
}

#[tokio::test]
async fn a_bad_address_is_named() {
    for address in ["localhost", "http://127.0.0.1:1", "127.0.0.1:99999", ":80", ""] {
        let error = Channel::new(&[address.to_owned()]).unwrap_err();
        assert_eq!(error.to_string(), format!("the address {address:?} is not host:port"));
    }
    assert!(Channel::new(&[]).is_err());
    let error = Channel::new(&["$(TENON_PROVIDER_AWS_PORT)".into()]).unwrap_err();
    assert!(error.to_string().ends_with("names a Service that does not exist yet"), "{error}");
}
