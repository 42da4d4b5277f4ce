//! Hands what was asked for to each backend's own builder.

use crate::Opening;
use kv_core::backend::StoreUrl;
use kv_core::{Options, Result};

impl Opening {
    /// The options, with the URL's bucket if they have chosen none.
    pub(crate) fn settled_options(&self) -> Result<Options> {
        Ok(self.options.clone().or_bucket(self.parameters()?.bucket()?))
    }

    /// The URL without its address, whose form only the backend knows.
    pub(crate) fn parameters(&self) -> Result<StoreUrl> {
        let (scheme, rest) = self.url.expose().split_once(':').unwrap_or_default();
        let (_, query) = rest.split_once('?').unwrap_or_default();
        format!("{scheme}://?{query}").parse()
    }

    #[cfg(feature = "memory")]
    pub(crate) fn memory(self) -> Result<kv_memory::Builder> {
        let address = self.url.expose().split('?').next().unwrap_or_default();
        if !matches!(address.split_once(':'), Some((_, "" | "//"))) {
            let message = "nothing but ?bucket= may follow memory: in a store URL";
            return Err(kv_core::Error::invalid(message));
        }
        self.parameters()?.allow_parameters(&["bucket"])?;
        Ok(kv_memory::Builder::new().options(self.settled_options()?))
    }

    #[cfg(feature = "sqlite")]
    pub(crate) fn sqlite(self) -> kv_sqlite::Builder {
        kv_sqlite::Builder::new(self.url.expose()).options(self.options)
    }

    #[cfg(feature = "http")]
    pub(crate) fn http(self) -> kv_http::Builder {
        let builder = kv_http::Builder::new(self.url.expose()).options(self.options);
        (self.credentials_file.into_iter()).fold(builder, kv_http::Builder::credentials_file)
    }

    #[cfg(feature = "redis")]
    pub(crate) fn redis(self) -> kv_redis::Builder {
        let builder = kv_redis::Builder::new(self.url.expose()).options(self.options);
        (self.credentials_file.into_iter()).fold(builder, kv_redis::Builder::credentials_file)
    }

    #[cfg(feature = "nats")]
    pub(crate) fn nats(self) -> kv_nats::Builder {
        let builder = kv_nats::Builder::new(self.url.expose()).options(self.options);
        (self.credentials_file.into_iter()).fold(builder, kv_nats::Builder::credentials_file)
    }
}
