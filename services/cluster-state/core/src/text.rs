//! Others' words, and long lists, made fit to store.

/// Of a message that is quoted in an event, so that there is room for what Tenon has to say.
pub const MAX_QUOTE: usize = 600;
/// The CRDs' limit.
const MAX_REASON: usize = 1024;
/// Annotations may take 256 KiB together. The lists that we keep in them are hints, and may be cut short.
const MAX_LIST_BYTES: usize = 64 << 10;

/// At most `limit` bytes of `text`, without the control characters that a terminal would act on.
pub fn shorten(text: &str, limit: usize) -> String {
    let mut text = text.replace(char::is_control, " ");
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - '…'.len_utf8()));
        text.push('…');
    }
    text
}

/// A provider's word as a reason that the API server accepts.
pub(crate) fn as_reason(text: &str, fallback: &str) -> String {
    let word = text.chars().filter(char::is_ascii_alphanumeric).skip_while(char::is_ascii_digit);
    Some(word.take(MAX_REASON).collect::<String>())
        .filter(|word| !word.is_empty())
        .unwrap_or_else(|| fallback.to_owned())
}

/// As many items as an annotation should hold, comma-separated.
pub(crate) fn join_within<S: AsRef<str>>(items: impl Iterator<Item = S>) -> String {
    let mut text = String::new();
    for item in items {
        if text.len() + item.as_ref().len() >= MAX_LIST_BYTES {
            break;
        }
        text.extend([if text.is_empty() { "" } else { "," }, item.as_ref()]);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_characters_and_stays_text() {
        assert_eq!(shorten("ééééé", 8), "éé…");
        assert_eq!(shorten("a\u{1b}[2J\n", 20), "a [2J ");
    }

    #[test]
    fn any_text_becomes_a_valid_reason() {
        assert_eq!(as_reason("AuthFailure.Role missing!", "Failed"), "AuthFailureRolemissing");
        assert_eq!(as_reason("404", "Failed"), "Failed");
    }
}
