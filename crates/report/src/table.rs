//! Rows of text, for a terminal or a page.

use std::fmt;

use falcon_config::Printable;

/// A table whose first column names its rows. It displays with its columns aligned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    pub(crate) title: String,
    /// The first is the header.
    pub(crate) rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with only its header.
    pub fn new(title: &str, header: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { title: title.to_owned(), rows: vec![header.into_iter().map(Into::into).collect()] }
    }

    /// Adds rows, each as long as the header.
    pub fn with_rows(mut self, rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let printable = |row: Vec<_>| row.iter().map(|cell| Printable(cell).to_string()).collect();
        self.rows.extend(rows.into_iter().map(printable));
        self
    }

    /// Whether it has nothing but its header.
    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..self.rows[0].len()).filter_map(width).collect();
        for row in &self.rows {
            write!(f, "{:<1$}", row[0], widths[0])?;
            for (cell, &width) in row.iter().zip(&widths).skip(1) {
                write!(f, "  {cell:>width$}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
