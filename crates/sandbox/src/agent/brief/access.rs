//! Writes the section of a brief that tells a confined agent what it can reach, and how to ask for more.

/// `given` has a phrase for each thing beyond the defaults. A reviewer can't ask.
pub fn access_section(given: &[String], can_ask: bool) -> String {
    let mut text = String::from(
        "\n## What you can reach\n\n\
         You see your working folder, the machine's programs, and a home and a /tmp of your own. \
         The network reaches only your model and the package registries, through the proxy in \
         `$HTTPS_PROXY`.",
    );
    if !given.is_empty() {
        text += &format!(" You may also: {}.", given.join("; "));
    }
    if can_ask {
        text += " If your task needs another host or path, don't look for a way around. Run \
                 `gatework board ask \"…\"` to say which one and why, and then exit. A person \
                 can add it to `access`.";
    }
    text + "\n"
}
