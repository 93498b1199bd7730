//! Text as it must stand in HTML and SVG.

use falcon_config::Printable;

pub(crate) fn escaped(text: &str) -> String {
    let text = Printable(text).to_string();
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
