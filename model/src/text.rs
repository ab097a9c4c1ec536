//! Formatting of counts, sizes and long texts, shared by the messages of all crates.

/// A count with its noun: `1 test`, `2 tests`.
pub fn count(n: usize, noun: &str) -> String {
    let ending = match n {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{n} {noun}{ending}")
}

/// A size in binary units: `24 GiB`, `1.5 GiB`, `512 MiB`.
pub fn bytes(n: u64) -> String {
    let units = [(1u64 << 30, "GiB"), (1 << 20, "MiB")];
    let (size, unit) = units.into_iter().find(|(size, _)| n >= *size).unwrap_or((1 << 10, "KiB"));
    let amount = format!("{:.1}", n as f64 / size as f64);
    format!("{} {unit}", amount.trim_end_matches(".0"))
}

/// Joins anything printable.
pub fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The first line, cut to 300 characters, for a message that quotes text from outside.
pub fn first_line(text: &str) -> &str {
    let line = text.lines().next().unwrap_or_default();
    line.char_indices().nth(300).map_or(line, |(end, _)| &line[..end])
}

/// The first line of an error's message, and the next too if that is where it says anything, as in
/// NumPy's assertions.
pub fn gist(message: &str) -> String {
    let mut lines =
        message.lines().map(|line| first_line(line.trim())).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    join([first].into_iter().chain(lines.next().filter(|_| first.ends_with(':'))), " ")
}

/// A size in decimal megabytes, such as `30 MB`, for limits that other tools state that way.
pub fn megabytes(n: u64) -> String {
    format!("{} MB", n as f64 / 1e6)
}

/// Shortens a text to about `limit` bytes by cutting out its middle, and says how much was cut.
pub fn clip(text: &str, limit: usize) -> std::borrow::Cow<'_, str> {
    if text.len() <= limit.saturating_add(20) {
        return text.into();
    }
    let (head, tail) =
        (text.floor_char_boundary(limit / 2), text.ceil_char_boundary(text.len() - limit / 2));
    match limit {
        0 => "[cut]".into(),
        _ => format!("{}\n[... {} bytes cut ...]\n{}", &text[..head], tail - head, &text[tail..])
            .into(),
    }
}
