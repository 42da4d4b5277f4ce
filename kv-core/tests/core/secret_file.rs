use kv_core::backend::SecretFile;

async fn refusal(path: &str) -> String {
    let file = SecretFile::new("credentials", path.as_ref());
    format!("{file:?} {:?}", file.read().await.unwrap_err())
}

#[tokio::test]
async fn a_missing_file_is_named() {
    for path in ["absent.creds", "tests/absent", "/absent/login.json", "src"] {
        let message = refusal(path).await;
        assert!(message.contains(&format!("file {path:?}")), "{message}");
    }
}

#[tokio::test]
async fn a_secret_given_in_place_of_a_path_is_not_shown() {
    for secret in [
        r#"{"password": "sesame.json"}"#,
        "-----BEGIN PRIVATE KEY----- sesame.pem",
        "sesame",
        "/sesame/Ab+0==",
        "sesame.X9",
        &format!("{}.pem", "sesame".repeat(1_000)),
    ] {
        let message = refusal(secret).await;
        assert!(!message.contains("sesame"), "{message}");
        assert!(message.contains("give its path"), "{message}");
    }
}
