//! Lists the tools that an agent gets, as they are described to it.

use crate::mcp::tool::ParameterKind::{Boolean, Integer, Text, TextList};
use crate::mcp::tool::{ToolParameter, ToolSpec, optional, required};

const KEY: ToolParameter = required(
    "key",
    Text,
    "A short name that every agent would choose for this",
);
const NAME: ToolParameter = required("name", Text, "The draft's name");
const TEXT: ToolParameter = required("text", Text, "The text");
const COMMAND: ToolParameter = required(
    "command",
    Text,
    "A shell command, run in your working folder",
);
const IF_VERSION: ToolParameter = optional(
    "if_version",
    Integer,
    "Only if this is the latest version; 0 for a new draft",
);

pub const TOOLS: &[ToolSpec] = &[
    ToolSpec {
        name: "show",
        description: "The goal's tasks, decisions, drafts, fetched entries and open questions.",
        parameters: &[],
    },
    ToolSpec {
        name: "log",
        description: "Who wrote and read what, and when.",
        parameters: &[optional(
            "after",
            Integer,
            "Start after the entry with this number",
        )],
    },
    ToolSpec {
        name: "decision",
        description: "Read a decision. Your work goes stale if it changes.",
        parameters: &[required("key", Text, "The decision's key")],
    },
    ToolSpec {
        name: "decide",
        description: "Make a decision that is yours to make. It binds once your work is accepted.",
        parameters: &[
            required("key", Text, "The decision's key"),
            required("value", Text, "What is decided"),
            optional("why", Text, "The reason"),
        ],
    },
    ToolSpec {
        name: "draft_get",
        description: "Read a shared draft, with its version and comments.",
        parameters: &[
            NAME,
            optional("version", Integer, "The default is the latest"),
        ],
    },
    ToolSpec {
        name: "draft_put",
        description: "Write the next version of a draft. It is refused if there is one that you haven't read.",
        parameters: &[NAME, TEXT, IF_VERSION],
    },
    ToolSpec {
        name: "draft_comment",
        description: "Comment on a draft.",
        parameters: &[NAME, TEXT],
    },
    ToolSpec {
        name: "draft_promote",
        description: "Make a draft of yours final.",
        parameters: &[NAME, IF_VERSION],
    },
    ToolSpec {
        name: "send",
        description: "Leave a message. It changes nobody's state.",
        parameters: &[required("to", Text, "A node's name, or `person`"), TEXT],
    },
    ToolSpec {
        name: "inbox",
        description: "Your unread messages.",
        parameters: &[optional("all", Boolean, "Those that you have read too")],
    },
    ToolSpec {
        name: "ask",
        description: "Ask a person what you can't settle. Then end your turn: you are called again with the answer.",
        parameters: &[TEXT],
    },
    ToolSpec {
        name: "fetch",
        description: "The output of a slow or costly command, which is run only if no agent has run it under this key.",
        parameters: &[
            KEY,
            optional(
                "command",
                Text,
                "A shell command; leave it out to read what is kept",
            ),
            optional("for", TextList, "The only other nodes that may read it"),
            optional(
                "select",
                Text,
                "A JSON Pointer, to get only that part of JSON",
            ),
        ],
    },
    ToolSpec {
        name: "once",
        description: "Run a side effect that must never repeat, such as sending a message to the outside.",
        parameters: &[KEY, COMMAND],
    },
    ToolSpec {
        name: "lock",
        description: "Run a command while nobody else uses a shared resource.",
        parameters: &[required("name", Text, "The resource's name"), COMMAND],
    },
    ToolSpec {
        name: "try_gate",
        description: "Run your visible checks on your present files, in the real sandbox. It accepts nothing.",
        parameters: &[],
    },
    ToolSpec {
        name: "handoff",
        description: "Tell people and later nodes what you made. Call it last.",
        parameters: &[
            required("summary", Text, "The intended behaviour"),
            optional(
                "commit_message",
                Text,
                "For all of your work, in the style of the recent ones in `git log`",
            ),
            optional(
                "needs_review",
                Text,
                "Why the tests can't prove the work, if they can't",
            ),
            optional("interfaces", TextList, "What others may rely on"),
            optional("checks", TextList, "What you ran"),
            optional("risks", TextList, "What may be wrong"),
            optional("evidence", TextList, "What shows that it works"),
        ],
    },
];
