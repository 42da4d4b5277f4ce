use crate::setup::*;
use kv_core::ErrorKind;
use kv_redis::{Builder, redis};
use kv_testbed::{Certificate, Redis, RedisSentinel};
use std::fs;

fn by_name(scheme: &str, server: &Redis, path: &str) -> String {
    let (port, ca) = (server.address().port(), server.ca_file().unwrap());
    format!("{scheme}://localhost:{port}{path}?ca={}", ca.display())
}

async fn assert_refused(url: String, cause: &str) {
    let refused = Builder::new(url).options(patient()).open().await;
    assert_fails(refused, ErrorKind::PermissionDenied, cause);
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_if_it_is_given() {
    let server = Redis::builder().tls().start().unwrap();
    assert_works(&open(server.url()).await).await;
    assert_refused(format!("rediss://{}", server.address()), "ca=PATH").await;
}

#[tokio::test]
async fn a_client_certificate_is_presented() {
    let server = Redis::builder().tls().config("tls-auth-clients yes");
    let server = server.start().unwrap();
    assert!(kv_redis::open(server.url()).await.is_err());

    let file = |name| server.folder().join(name).display().to_string();
    let (cert, key) = (file("server.pem"), file("server.key"));
    assert_works(&open(format!("{}&cert={cert}&key={key}", server.url())).await).await;
}

#[tokio::test]
async fn a_self_signed_certificate_is_its_own_ca_and_no_others() {
    let start = |kind| Redis::builder().tls_with(kind).start().unwrap();
    let [server, other] = [Certificate::SelfSigned; 2].map(start);
    assert_works(&open(server.url()).await).await;

    let ca = other.ca_file().unwrap().display();
    let url = format!("rediss://{}?ca={ca}", server.address());
    assert_refused(url, "ca=PATH").await;
    for (kind, cause) in [
        (Certificate::SelfSignedExpired, "expired"),
        (Certificate::SelfSignedForAnother, "not valid for name"),
        (Certificate::Nameless, "subjectAltName=DNS:"),
        (Certificate::DnsOnly, "not valid for name"),
    ] {
        assert_refused(start(kind).url(), cause).await;
    }
}

#[tokio::test]
async fn a_primary_that_sentinels_name_by_address_proves_their_name() {
    let settings = Redis::builder().tls_with(Certificate::DnsOnly);
    let deployment = settings.start_sentinel().unwrap();
    let path = format!("/{}", RedisSentinel::NAME);
    let url = by_name("rediss+sentinel", &deployment.sentinels()[0], &path);
    assert_works(&open(url).await).await;
}

#[tokio::test]
async fn nodes_that_a_cluster_names_by_address_prove_the_seeds_name() {
    let settings = Redis::builder().tls_with(Certificate::DnsOnly);
    let cluster = settings.start_cluster().unwrap();
    let owner = cluster.owner_of(cluster.slot_of(DATA).unwrap()).unwrap();
    let seed = &cluster.nodes()[(owner + 1) % 3];
    let url = by_name("rediss+cluster", seed, "");
    assert_works(&open(&url).await).await;
    assert_refused(url.replace("localhost", "127.0.0.1"), "not valid for name").await;

    // No store that was opened by URL has installed a provider, so the program still can.
    #[allow(deprecated)]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    provider.install_default().unwrap();
    let certificates = redis::TlsCertificates {
        client_tls: None,
        root_cert: Some(fs::read(seed.ca_file().unwrap()).unwrap()),
    };
    let url = format!("rediss://localhost:{}", seed.address().port());
    let client = redis::Client::build_with_tls(url, certificates).unwrap();
    let builder = Builder::from_cluster_nodes([client]).options(patient());
    let store = builder.open().await.unwrap();
    assert_eq!(text(&store.cluster(), "a").await.unwrap(), "1");
}
