//! The user and the paths that are the same in every sandbox, whatever its engine.

/// The user and group of every check. This is `nobody`, which nearly every image knows.
pub const USER: u32 = 65534;
pub const USER_NAME: &str = "nobody";

/// The working folder, which holds the writable copy of the view.
pub const VIEW: &str = "/gatework/view";
/// The file that `$GATEWORK_DIFF` names.
pub const DIFF: &str = "/gatework/diff";
pub const HOME: &str = "/gatework/home";
/// The hooks of the test runners are written into this folder, and write their results there.
pub const TEST_HOOKS: &str = "/gatework/home/.gatework-tests";
/// This folder holds the host's programs that an agent's container borrows. It comes last on the
/// PATH, so the image's own programs win.
pub const BIN: &str = "/gatework/bin";

/// This folder holds the socket of the network proxy.
pub const NETWORK: &str = "/gatework/network";

/// The host's values of these variables name paths that mean nothing in an image.
pub const HOST_PATH_VARIABLES: &[&str] = &[
    "PATH",
    "HOME",
    "TMPDIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "RUSTUP_HOME",
    "PYENV_ROOT",
    "JAVA_HOME",
    "GOROOT",
    "VOLTA_HOME",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
];
