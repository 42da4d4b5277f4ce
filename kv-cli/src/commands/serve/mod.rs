//! `kv serve`.

mod access;
mod log;

use crate::exit::{Failure, Outcome, Status};
use crate::output;
use crate::settings::Settings;
use crate::signals::{Interrupts, Signal};
use access::Access;
use kv_server::{Limits, Listener, Metrics, Server};
use log::Log;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

/// Serve the store over HTTP, to any language and to other machines
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Every bucket of the store is served; the one that --bucket names is created at the start. Each
request needs a token. KV_SERVE_TOKEN sets one with every right. With neither it nor --tokens, one
is kept in a private file, whose path is printed. HUP reads the tokens again, and TERM stops.

Examples:
  kv serve
  kv serve --listen 0.0.0.0:7379 --tokens tokens.yaml --tls-cert kv.pem --tls-key kv.key
  KV_STORE=\"http://:$TOKEN@127.0.0.1:7379\" kv get greeting")]
pub(crate) struct Serve {
    /// The address and port to listen on; the port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7379", value_parser = address)]
    listen: SocketAddr,
    /// A YAML or JSON list of {name, token, buckets, access}
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,
    /// Serve HTTPS with this chain of certificates, in PEM form
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM form
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve plain HTTP on an address that is not loopback, as behind a proxy that has TLS
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plain_http: bool,
    /// Log every request, and not only failures and refused tokens
    #[arg(long)]
    log_requests: bool,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().ok().and_then(|mut all| all.next());
    found.ok_or("write it as HOST:PORT, such as 127.0.0.1:7379 or [::]:7379")
}

impl Serve {
    pub(super) async fn run(self, settings: &Settings) -> Outcome {
        let mut signals = Interrupts::catch_for_server()?;
        let listener = self.listener().await?;
        let access = Access::new(self.tokens)?;
        let tokens = access.tokens().await?;
        settings.create_default_folder()?;
        let mut builder = Server::builder(settings.url()?, tokens)
            .options(settings.options()?)
            .limits(Limits::for_open_files(most_open_files()))
            .metrics(Metrics::install()?);
        if let Some(path) = &settings.credentials {
            builder = builder.credentials_file(path);
        }
        let server = builder
            .open()
            .await
            .map_err(|error| settings.blame(error))?;
        let log = Log::install(&server, self.log_requests)?;
        output::note(format_args!("listening on {}", listener.url()));

        let serving = server.clone();
        let serving = tokio::spawn(async move { serving.serve(listener).await });
        while signals.next().await == Signal::HUP {
            match access.tokens().await {
                Ok(tokens) => {
                    server.set_tokens(tokens);
                    tracing::info!(target: "kv_server", "read the tokens again");
                }
                Err(error) => {
                    let cause = access.without_path(&error);
                    tracing::warn!(target: "kv_server", cause, "the old tokens stay");
                }
            }
        }
        server.stop().await;
        let served = serving.await;
        log.finish();
        served.map_err(|cause| Failure::system("serve", cause))?;
        Ok(Status::DONE)
    }

    async fn listener(&self) -> Outcome<Listener> {
        if let Some((certificate, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            return Ok(Listener::tls(self.listen, certificate, key).await?);
        }
        if self.allow_plain_http {
            return Ok(Listener::plain_anywhere(self.listen).await?);
        }
        Listener::plain(self.listen).await.map_err(|error| {
            Failure::from(error).and(match self.listen.ip().is_loopback() {
                true => "choose another address with --listen",
                false => {
                    "give --tls-cert and --tls-key or, on a trusted network, --allow-plain-http"
                }
            })
        })
    }
}

/// Takes all that the system allows, since the usual 1,024 is few for a server.
fn most_open_files() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // macOS refuses "unlimited".
    let current = maximum.or(Some(24_576));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    let files = getrlimit(Resource::Nofile).current;
    files.map_or(usize::MAX, |files| files.try_into().unwrap_or(usize::MAX))
}
