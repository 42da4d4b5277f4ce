/// Reads what Lua's `struct.pack` wrote. Each method gives `None` on bytes that do not fit.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

/// Lua's numbers are exact up to here. As a deadline, it means never.
pub(super) const LARGEST_NUMBER: u64 = 1 << 53;

impl<'a> Fields<'a> {
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    pub(crate) fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub(crate) fn short(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub(crate) fn double(&mut self) -> Option<f64> {
        self.array().map(f64::from_le_bytes)
    }

    /// A whole number that is stored as a double.
    pub(crate) fn number(&mut self) -> Option<u64> {
        let double = self.double()?;
        let number = double as u64;
        (number as f64 == double && number <= LARGEST_NUMBER).then_some(number)
    }

    /// The time at which a shard next has something to sweep, if ever.
    pub(crate) fn due(&mut self) -> Option<Option<kv_core::Timestamp>> {
        let micros = self.double()? as u64;
        Some((micros < LARGEST_NUMBER).then(|| kv_core::Timestamp::from_micros(micros)))
    }

    fn big_endian(&mut self, width: usize) -> Option<usize> {
        let bytes = self.bytes(width)?.iter();
        Some(bytes.fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }
}

/// Reads a MessagePack array of strings, as `cmsgpack.pack` writes it. `false` reads as empty.
pub(crate) fn strings(packed: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Fields(packed);
    let count = match fields.byte()? {
        short @ 0x90..=0x9F => usize::from(short & 0x0F),
        0xDC => fields.big_endian(2)?,
        0xDD => fields.big_endian(4)?,
        _ => return None,
    };
    let mut strings = Vec::with_capacity(count.min(packed.len()));
    for _ in 0..count {
        let length = match fields.byte()? {
            short @ 0xA0..=0xBF => usize::from(short & 0x1F),
            0xC2 => 0,
            0xD9 => fields.big_endian(1)?,
            0xDA => fields.big_endian(2)?,
            0xDB => fields.big_endian(4)?,
            _ => return None,
        };
        strings.push(fields.bytes(length)?);
    }
    fields.0.is_empty().then_some(strings)
}
