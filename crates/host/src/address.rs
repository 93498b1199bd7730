use std::fmt;

/// The Unix socket of a `falcon manager`: a path, or after `@` an abstract name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address(String);

impl Default for Address {
    /// `@falcon/manager`. An abstract name needs no root, leaves no file, and belongs to its network
    /// namespace, as destinations do.
    fn default() -> Self {
        Self("@falcon/manager".to_owned())
    }
}

impl From<&str> for Address {
    /// `default` is [`Address::default`].
    fn from(text: &str) -> Self {
        if text == "default" { Self::default() } else { Self(text.to_owned()) }
    }
}

impl Address {
    /// What the `FALCON_MANAGER` environment variable names, if it is set.
    pub fn from_env() -> Option<Self> {
        let text = std::env::var("FALCON_MANAGER").ok()?;
        (!text.is_empty()).then(|| text.as_str().into())
    }

    pub(crate) fn path(&self) -> Option<&str> {
        (!self.0.starts_with('@')).then_some(&self.0)
    }

    /// As the kernel takes it: an abstract name starts with a zero byte.
    pub(crate) fn name(&self) -> String {
        self.0.strip_prefix('@').map_or_else(|| self.0.clone(), |name| format!("\0{name}"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}
