//! Tables, which reach Python through Arrow's C stream interface without a copy.

use std::sync::Arc;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchIterator};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// Some fifteen gigabytes of the widest table.
pub(crate) const MAX_ROWS: usize = 100_000_000;
const BATCH_ROWS: usize = 1 << 16;

pub(crate) type Column = (String, ArrayRef);

/// At least one batch.
#[pyclass(frozen)]
pub(crate) struct Table(Vec<RecordBatch>);

#[pymethods]
impl Table {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The interface leaves it to the reader to convert.
        drop(requested_schema);
        let batches =
            RecordBatchIterator::new(self.0.clone().into_iter().map(Ok), self.0[0].schema());
        PyCapsule::new_with_value(
            py,
            FFI_ArrowArrayStream::new(Box::new(batches)),
            c"arrow_array_stream",
        )
    }
}

impl From<Vec<Column>> for Table {
    fn from(columns: Vec<Column>) -> Self {
        Self(vec![batch(columns)])
    }
}

/// Gathers rows, and keeps them as columns.
pub(crate) struct Rows<R, F> {
    rows: Vec<R>,
    batches: Vec<RecordBatch>,
    columns: F,
}

impl<R, F: Fn(&[R]) -> Vec<Column>> Rows<R, F> {
    pub(crate) fn new(columns: F) -> Self {
        Self { rows: Vec::new(), batches: Vec::new(), columns }
    }

    pub(crate) fn push(&mut self, row: R) {
        if self.rows.len() == BATCH_ROWS {
            self.batches.push(batch((self.columns)(&self.rows)));
            self.rows.clear();
        }
        self.rows.push(row);
    }

    pub(crate) fn check_len(&self) -> PyResult<()> {
        match self.batches.len() * BATCH_ROWS + self.rows.len() {
            ..=MAX_ROWS => Ok(()),
            _ => Err(crate::error::failed("limit", format!("a table has at most {MAX_ROWS} rows"))),
        }
    }

    pub(crate) fn finish(mut self) -> Table {
        self.batches.push(batch((self.columns)(&self.rows)));
        Table(self.batches)
    }
}

/// `None` is null.
fn column<A: Array + FromIterator<Option<T>> + 'static, T>(
    name: &str,
    values: impl Iterator<Item = Option<T>>,
) -> Column {
    (name.to_owned(), Arc::new(values.collect::<A>()))
}

/// The columns of a slice of rows, each as `"name": kind = value`. Each value is an `Option`.
macro_rules! columns {
    ($row:pat in $rows:expr; $($name:literal: $kind:ident = $value:expr,)*) => {
        vec![$($crate::table::$kind($name, $rows.iter().map(|row| {
            #[allow(unused_variables, reason = "a column takes a part of its row")]
            let $row = row;
            $value
        })),)*]
    };
}
pub(crate) use columns;

/// Signed, so that differences do not wrap.
pub(crate) fn int<T: TryInto<i64>>(name: &str, values: impl Iterator<Item = Option<T>>) -> Column {
    column::<arrow_array::Int64Array, _>(name, values.map(|value| value?.try_into().ok()))
}

pub(crate) fn float<T: Into<f64>>(name: &str, values: impl Iterator<Item = Option<T>>) -> Column {
    column::<arrow_array::Float64Array, _>(name, values.map(|value| value.map(Into::into)))
}

pub(crate) fn text<T: AsRef<str>>(name: &str, values: impl Iterator<Item = Option<T>>) -> Column {
    column::<arrow_array::LargeStringArray, _>(name, values)
}

pub(crate) fn boolean(name: &str, values: impl Iterator<Item = Option<bool>>) -> Column {
    column::<arrow_array::BooleanArray, _>(name, values)
}

fn batch(columns: Vec<Column>) -> RecordBatch {
    let nullable = columns.into_iter().map(|(name, values)| (name, values, true));
    RecordBatch::try_from_iter_with_nullable(nullable).expect("the columns have one length")
}
