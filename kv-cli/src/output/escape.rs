//! Makes stored text safe to show on a terminal.

/// Text for one line, with its control characters and stray bytes written out.
pub(crate) fn line(bytes: &[u8]) -> String {
    escape(bytes, &[])
}

/// Like [`line()`], keeping line breaks and tabs.
pub(crate) fn document(bytes: &[u8]) -> String {
    escape(bytes, &['\n', '\t'])
}

/// The same JSON, without the control characters that JSON allows inside strings.
pub(crate) fn json(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_terminal(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn escape(bytes: &[u8], kept: &[char]) -> String {
    let mut escaped = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if steers_terminal(character) && !kept.contains(&character) {
                escaped.extend(character.escape_default());
            } else {
                escaped.push(character);
            }
        }
        escaped.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    escaped
}

/// Control characters, and the overrides that reorder the text after them.
fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_stray_bytes_are_written_out_and_other_text_is_kept() {
        let text = ["é😀\x1b[2J\u{9b}\u{202e}\r\n\t".as_bytes(), b"\xff"].concat();
        assert_eq!(line(&text), r"é😀\u{1b}[2J\u{9b}\u{202e}\r\n\t\xff");
        assert_eq!(document(b"a\r\n\tb"), "a\\r\n\tb");
    }

    #[test]
    fn escaped_json_reads_back_the_same() {
        let text = "\x1b\x7f\u{9b}\u{2066}é";
        let escaped = json(&serde_json::to_string(text).unwrap());
        assert_eq!(escaped, r#""\u001b\u007f\u009b\u2066é""#);
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), text);
    }
}
