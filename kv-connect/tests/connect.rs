//! Each URL form reaches its backend, and a wrong one gets a clear error without its secrets.

use kv_connect::{BackendKind, Builder};
use kv_core::ErrorKind;

/// Opens a bucket of our own choosing, and checks that it works and is on `backend`.
#[cfg(any(
    feature = "memory",
    feature = "sqlite",
    feature = "redis",
    feature = "nats"
))]
async fn assert_opens(builder: Builder, backend: &str) {
    let options = kv_core::Options::new().bucket("chosen".parse().unwrap());
    let store = builder.options(options).open().await.unwrap();
    assert_eq!(store.bucket().as_str(), "chosen");
    assert_eq!(store.info().await.unwrap().backend, backend);
    store.cluster().put("key", "value").await.unwrap();
}

#[cfg(feature = "memory")]
#[tokio::test]
async fn memory_opens_however_it_is_typed_and_refuses_an_address() {
    for url in ["memory:", "memory://", "\u{feff} MEMORY:\r\n"] {
        assert_opens(Builder::new(url), "memory").await;
    }
    for url in ["memory:?shards=2", "memory:name", "memory:?bucket=a.b"] {
        let error = kv_connect::open(url).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{url}");
    }
}

#[cfg(feature = "memory")]
#[tokio::test]
async fn a_url_names_the_bucket_unless_the_options_do() {
    let builder = Builder::new("memory:?Bucket=Named");
    assert_eq!(builder.bucket().unwrap().as_str(), "Named");
    assert_eq!(
        builder.clone().open().await.unwrap().bucket().as_str(),
        "Named"
    );
    assert_opens(builder, "memory").await;
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn sqlite_opens_and_needs_no_credentials() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", folder.path().join("store.db").display());
    let builder = Builder::new(url).credentials_file(folder.path().join("absent.json"));
    assert_opens(builder, "sqlite").await;
}

/// Checks that a running server refuses `url`, and that the error hides the password in it.
#[cfg(any(feature = "redis", feature = "nats"))]
async fn assert_denied(url: String) {
    let error = kv_connect::open(url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{error}");
    assert!(!format!("{error:?}").contains("hunter2"), "{error}");
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn redis_opens_with_a_credentials_file_and_hides_a_wrong_password() {
    let server = kv_testbed::Redis::builder().password("right").start();
    let server = server.unwrap();
    let credentials = server.folder().join("credentials.json");
    std::fs::write(&credentials, r#"{"password": "right"}"#).unwrap();
    let builder = Builder::new(format!("redis://{}", server.address()));
    assert_opens(builder.credentials_file(credentials), "redis").await;
    assert_denied(format!("redis://:hunter2@{}", server.address())).await;
}

#[test]
fn every_scheme_names_its_backend() {
    for (scheme, kind) in [
        ("sqlite", BackendKind::Sqlite),
        ("redis", BackendKind::Redis),
        ("REDISS", BackendKind::Redis),
        ("redis+unix", BackendKind::Redis),
        ("redis+cluster", BackendKind::Redis),
        ("redis+sentinel", BackendKind::Redis),
        ("nats", BackendKind::Nats),
        ("tls", BackendKind::Nats),
        ("https", BackendKind::Http),
    ] {
        assert_eq!(BackendKind::of(&format!("{scheme}://")).unwrap(), kind);
    }
}

#[tokio::test]
async fn a_wrong_url_lists_the_forms_and_shows_no_secret() {
    for url in [
        "",
        "hunter2",
        "state.db",
        "hunter2:x@localhost",
        "hunter2@localhost:4222",
        "user:hunter2@localhost://",
        "etcd://user:hunter2@localhost",
    ] {
        let builder = Builder::new(url);
        assert!(!format!("{builder:?}").contains("hunter2"));
        let error = builder.open().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        let message = error.to_string();
        assert!(message.contains("sqlite:PATH"), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
    let error = kv_connect::open("etcd://").await.unwrap_err();
    assert!(error.to_string().contains("\"etcd\""), "{error}");
}

#[cfg(feature = "nats")]
#[tokio::test]
async fn nats_opens_with_a_credentials_file_and_hides_a_wrong_password() {
    let server = kv_testbed::Nats::builder().operator().start().unwrap();
    let builder = Builder::new(format!("nats://{}", server.address()));
    let credentials = server.credentials_file().unwrap();
    assert_opens(builder.credentials_file(credentials), "nats").await;
    assert_denied(format!("nats://user:hunter2@{}", server.address())).await;
}

/// No URL here can be opened, so a backend that is built in refuses it before any I/O.
#[tokio::test]
async fn a_backend_that_is_left_out_names_the_feature_to_turn_on() {
    for (feature, is_on, url) in [
        ("memory", cfg!(feature = "memory"), "memory:?x=1"),
        ("sqlite", cfg!(feature = "sqlite"), "sqlite:"),
        ("redis", cfg!(feature = "redis"), "redis://[::1]:port"),
        ("nats", cfg!(feature = "nats"), "nats://[::1]:port"),
        ("http", cfg!(feature = "http"), "http://[::1]:port"),
    ] {
        let error = kv_connect::open(url).await.unwrap_err();
        let kind = match is_on {
            true => ErrorKind::InvalidInput,
            false => ErrorKind::Unsupported,
        };
        assert_eq!(error.kind(), kind, "{error}");
        let advice = format!("turn on kv-connect's feature \"{feature}\"");
        assert_eq!(error.to_string().contains(&advice), !is_on, "{error}");
    }
}
