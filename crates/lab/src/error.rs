/// Why a lab cannot be built, found or entered.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Linux refused something.
    #[error(transparent)]
    Linux(#[from] falcon_linux::Error),
    /// A program that sets links up is not installed.
    #[error("the lab needs `{tool}`, which is not installed; install the {package} package")]
    MissingTool {
        /// The program.
        tool: &'static str,
        /// What Debian calls its package.
        package: &'static str,
    },
    /// The kernel was built without a kind of qdisc, classifier, action or device.
    #[error(
        "this kernel lacks the kind of qdisc, filter or device in {0}; install its module, or run the lab on Debian's kernel with scripts/stock-kernel"
    )]
    NotInKernel(String),
    /// A program or a daemon failed.
    #[error("{what} failed: {output}")]
    Failed {
        /// What was run, and where.
        what: String,
        /// What it said.
        output: String,
    },
    /// A lab's name is unusable.
    #[error("`{}` cannot name a lab: {}; choose another with --name", .0.escape_debug(), crate::topology::NAME_RULE)]
    BadName(String),
    /// A lab's name is taken.
    #[error(
        "a lab named {0} is already up; end it with `falcon lab down {0}`, or choose another --name"
    )]
    NameTaken(String),
    /// No lab is up, or none of this name.
    #[error("no lab {}is up; `falcon lab list` shows those that are, and `falcon lab up` starts one", .0.as_ref().map(|name| format!("named `{}` ", name.escape_debug())).unwrap_or_default())]
    NotUp(Option<String>),
    /// No lab was named, and there are several.
    #[error("several labs are up; name one of: {0}")]
    Ambiguous(String),
    /// The lab has not finished coming up.
    #[error("the lab {0} is still coming up; try again when `falcon lab up` has returned")]
    NotReady(String),
    /// A node's name is wrong.
    #[error("the lab has no node `{}`; name one of: {known}", name.escape_debug())]
    NoSuchNode {
        /// What was asked for.
        name: String,
        /// The nodes that there are.
        known: String,
    },
    /// The order to stop came during set-up.
    #[error("interrupted; nothing of the lab is left")]
    Interrupted,
}

impl Error {
    pub(crate) fn no_such_node<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        Self::NoSuchNode { name: name.to_owned(), known: known.collect::<Vec<_>>().join(", ") }
    }
}

impl From<falcon_linux::RuntimeError> for Error {
    fn from(error: falcon_linux::RuntimeError) -> Self {
        falcon_linux::Error::from(error).into()
    }
}
