//! The exceptions of `falcon_net.errors`.

use std::fmt::Display;

use pyo3::PyErr;

pyo3::import_exception!(falcon_net.errors, Error);
pyo3::import_exception!(falcon_net.errors, InputError);

pub(crate) fn invalid(cause: impl Display) -> PyErr {
    InputError::new_err((cause.to_string(), "invalid"))
}

pub(crate) fn failed(code: &'static str, cause: impl Display) -> PyErr {
    Error::new_err((cause.to_string(), code))
}
