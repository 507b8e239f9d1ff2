//! Text as editors save it, in a form that NVRTC reads as its author meant.

use crate::text::without_mark;

pub(super) const UTF_16: &str = "is in UTF-16, which the compiler cannot read; save it as UTF-8";

pub(super) fn is_utf_16(text: &[u8]) -> bool {
    matches!(
        text,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..]
    )
}

/// NVRTC refuses a byte order mark. It takes a lone carriage return for a space, so that a comment runs on to the end.
/// And in GBK, Shift JIS and Big5 a character's second byte may be a backslash, which joins the next line to a comment.
pub(super) fn repaired(text: &[u8]) -> Vec<u8> {
    let mut text = without_mark(text).to_vec();
    for at in 0..text.len() {
        if text[at] == b'\r' && text.get(at + 1) != Some(&b'\n') {
            text[at] = b'\n';
        }
    }
    for line in text.split_mut(|&byte| byte == b'\n') {
        let end = line.trim_ascii_end().len();
        let is_in_comment = |line: &[u8]| memchr::memmem::find(line, b"//").is_some();
        if matches!(line[..end], [.., 0x80..=0xff, b'\\'])
            && str::from_utf8(line).is_err()
            && is_in_comment(line)
        {
            line[end - 1] = b'?';
        }
    }
    text
}
