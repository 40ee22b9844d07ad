//! Tables for people, with colour where stdout is a terminal.

use comfy_table::{Attribute, Cell, CellAlignment, Table, presets};

/// A table without borders. A heading that starts with `>` is that of a column of numbers.
pub(crate) fn table(headings: &[&str]) -> Table {
    let mut table = Table::new();
    let cells = (headings.iter())
        .map(|heading| Cell::new(heading.trim_start_matches('>')).add_attribute(Attribute::Dim));
    table.load_preset(presets::NOTHING).set_header(cells);
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((2, 0));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table
}

/// As in "1 file" and "2 files".
pub(crate) fn counted(number: usize, one: &str, several: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { several })
}
