use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Room for a bundle of every public certificate authority.
const MAX_BYTES: usize = 1 << 20;

/// Reads credentials or certificates, without a byte order mark.
pub(crate) fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_BYTES as u64 + 1);
    if file.read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    let text = str::from_utf8(&bytes).map_err(|_| io::Error::other("it is not UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
