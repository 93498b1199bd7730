//! Draws the live view at the end of a recording as SVG: `picture < RECORDING > trace.svg`.
//!
//! Bars and dots are shapes, and each word has its position, so that the picture needs no special font.

use std::error::Error;
use std::io;

use falcon_view::recording::Parser;
use falcon_view::screen::View;
use falcon_view::{Keep, Session};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier};

const SCREEN: Rect = Rect::new(0, 0, 104, 25);
/// The width and the height of a cell.
const CELL: (usize, usize) = (8, 18);
const MARGIN: usize = 14;
const BACKGROUND: &str = "#14181f";

fn main() -> Result<(), Box<dyn Error>> {
    let (mut reader, run) = Parser::open(io::stdin().lock(), "standard input")?;
    let mut session = Session::new(run, Keep::Recent);
    while let Some(sample) = reader.next_sample()? {
        session.add(sample);
    }
    let mut buffer = Buffer::empty(SCREEN);
    View::new(&session, true).draw(&session, &mut buffer);

    let width = usize::from(SCREEN.width) * CELL.0 + 2 * MARGIN;
    let height = usize::from(SCREEN.height) * CELL.1 + 2 * MARGIN;
    println!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="13.3">"#
    );
    println!("<title>The live view of falcon trace</title>");
    println!(r#"<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>"#);
    for (row, cells) in buffer.content.chunks(SCREEN.width.into()).enumerate() {
        let mut x = MARGIN;
        let y = MARGIN + row * CELL.1;
        let sort = |cell: &Cell| (cell.style(), cell.symbol() == " ", shape(cell, 0, 0).is_some());
        for word in cells.chunk_by(|one, next| sort(one) == sort(next)) {
            draw(word, x, y);
            x += word.len() * CELL.0;
        }
    }
    println!("</svg>");
    Ok(())
}

fn draw(word: &[Cell], x: usize, y: usize) {
    let has = |modifier| word[0].modifier.contains(modifier);
    let mut fill = match word[0].fg {
        Color::Red => "#ff7b72",
        Color::Green => "#56d364",
        Color::Yellow => "#e3b341",
        Color::Blue => "#79a8ff",
        Color::Magenta => "#d2a8ff",
        Color::Cyan => "#56d4dd",
        _ if has(Modifier::DIM) => "#8b949e",
        _ => "#dde3ea",
    };
    if has(Modifier::REVERSED) {
        let outline = block(x, y, word.len() * CELL.0, CELL.1);
        println!(r#"<path d="{outline}" fill="{fill}" shape-rendering="crispEdges"/>"#);
        fill = BACKGROUND;
    }
    let columns = (x..).step_by(CELL.0);
    let shapes: Option<String> =
        word.iter().zip(columns).map(|(cell, x)| shape(cell, x, y)).collect();
    if let Some(shapes) = shapes {
        println!(r#"<path d="{shapes}" fill="{fill}"/>"#);
    } else if word[0].symbol() != " " {
        let text: String = word.iter().map(Cell::symbol).collect();
        println!(
            r#"<text x="{x}" y="{}" textLength="{}" fill="{fill}"{}>{}</text>"#,
            y + 13,
            word.len() * CELL.0,
            if has(Modifier::BOLD) { r#" font-weight="bold""# } else { "" },
            text.replace('&', "&amp;").replace('<', "&lt;")
        );
    }
}

/// The outline of a bar, a line or a pattern of Braille dots.
fn shape(cell: &Cell, x: usize, y: usize) -> Option<String> {
    /// The column and the row of each bit of a Braille character.
    const DOTS: [(usize, usize); 8] =
        [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)];
    Some(match cell.symbol().chars().next()? {
        bar @ '▁'..='█' => {
            let height = 2 * (bar as usize - '▁' as usize + 1);
            block(x, y + CELL.1 - 1 - height, CELL.0, height)
        }
        dots @ '\u{2800}'..='\u{28ff}' => (DOTS.iter().enumerate())
            .filter(|(bit, _)| dots as usize >> bit & 1 == 1)
            .map(|(_, (column, row))| block(x + 4 * column, y + row * CELL.1 / 4, 3, 3))
            .collect(),
        '─' => block(x, y + 9, CELL.0, 1),
        '│' => block(x + 4, y, 1, CELL.1),
        '└' => block(x + 4, y, 1, 9) + &block(x + 4, y + 9, 4, 1),
        _ => return None,
    })
}

fn block(x: usize, y: usize, width: usize, height: usize) -> String {
    format!("M{x} {y}h{width}v{height}h-{width}z")
}
