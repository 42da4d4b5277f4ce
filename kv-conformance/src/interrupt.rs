use tokio::signal::ctrl_c;
use tokio::sync::watch;

/// What a shell reports for a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

/// Word of Ctrl-C, which must not leave scratch buckets on someone's server.
#[derive(Clone)]
pub(crate) struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    pub(crate) fn listen() -> std::io::Result<Self> {
        let (sender, receiver) = watch::channel(false);
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build()?;
        let listen = async move {
            ctrl_c().await?;
            sender.send_replace(true);
            ctrl_c().await?;
            std::process::exit(INTERRUPTED)
        };
        std::thread::spawn(move || -> std::io::Result<()> { runtime.block_on(listen) });
        Ok(Self(receiver))
    }

    pub(crate) async fn wait(mut self) {
        if self.0.wait_for(|pressed| *pressed).await.is_err() {
            std::future::pending().await
        }
    }
}
