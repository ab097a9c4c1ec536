//! The model types whose conversion to and from protobuf is generated.
//!
//! A new type needs a line here. A new field needs none, as long as it has the same name in the
//! model struct and in the `.proto` message.

/// The structs. Released names on the wire never change, so some differ from the model's.
pub const STRUCTS: &[Pair] = &[
    pair("Artifact"),
    pair("Attempt"),
    pair("BegunImport"),
    pair("BegunShard"),
    pair("Case"),
    pair("Container"),
    pair("ControllerRequest"),
    pair("Detail"),
    pair("Device"),
    pair("Evidence"),
    pair("FoundTest"),
    pair("FrameworkTimes"),
    pair("Image"),
    pair("Install"),
    pair("KnownFailure"),
    pair("Lease"),
    pair("LeaseStatus"),
    pair("LikelyFile"),
    pair("Limits"),
    pair("ListedFile"),
    pair("Location"),
    pair("Marker"),
    pair("NodeData"),
    pair("NotReused"),
    pair("Placement"),
    pair("Policy"),
    pair("PoolStatus"),
    pair("Problem"),
    pair("ProcessRef"),
    pair("Quarantine"),
    pair("Rank"),
    pair("Record"),
    pair("Report"),
    pair("ReusableCase"),
    pair("ReusableFile"),
    pair("ReuseCheck"),
    pair("ReuseSpec"),
    pair("Reused"),
    pair("Rule"),
    pair("RunSpec"),
    pair("RunStatus"),
    pair("Selection"),
    pair("SentTree"),
    pair("Slice"),
    pair("StartedProcess"),
    pair("Stop"),
    pair("Subject"),
    pair("SuiteStatus"),
    pair("TestFile"),
    pair("TestHistory"),
    pair("UnexpandedPath"),
    pair("VariantHeading"),
    pair("VariantSpec"),
    pair("Waits"),
    pair("Warning"),
    pair("WorkerStatus"),
    // Each of the rest differs in some way from its message.
    pair("AddressedCommand").message("Command").renamed(&[("command", "order")]),
    pair("CollectedItems").message("Findings"),
    pair("HoldPolicy").message("Hold"),
    pair("NotableTests").message("Standouts"),
    pair("PluginOptions").default_if_absent(),
    pair("ProcessEnd")
        .message("End")
        .renamed(&[("crashing_file", "spoiled_file"), ("session_summary", "gleanings")]),
    pair("PytestOptions").message("Settings"),
    pair("PytestSpec").renamed(&[("default_need", "usual_need")]),
    pair("Ready").renamed(&[("options", "settings")]),
    pair("ReproCommand").default_if_absent(),
    pair("RunHeading").default_if_absent(),
    pair("SessionSummary").message("Gleanings"),
    pair("Start")
        .renamed(&[("crashing_files", "spoiled_files")])
        .always_true(&["combines_coverage"]),
    pair("UnavailableStatus").message("TroubleStatus"),
    pair("WorkerInfo")
        .message("Offer")
        .always_true(&["takes_trees", "knows_pools", "knows_pipelines"])
        // Release 9f6bacd does not send its protocol.
        .read_as(&[("protocol", "protocol.max(model::FIRST_RELEASED_PROTOCOL)")]),
];

/// The enums without data.
pub const ENUMS: &[Pair] = &[
    pair("CaseKind"),
    pair("Certainty"),
    pair("CollectMode"),
    pair("DeviceKind"),
    pair("Engine"),
    pair("HoldWhen"),
    pair("Outcome").renamed(&[("XFailed", "Xfailed"), ("XPassed", "Xpassed")]),
    pair("PluginChange"),
    pair("Pull"),
    pair("PytestRole"),
    pair("ReuseMode"),
    pair("StartReason"),
];

/// A model type, its protobuf type, and the ways in which the two differ.
pub struct Pair {
    pub model: &'static str,
    pub wire: &'static str,
    /// Fields or enum values, each as its name in the model and its name on the wire.
    pub renamed: &'static [(&'static str, &'static str)],
    /// Fields that only the wire has. They are sent as `true` for released peers, and never read.
    pub always_true: &'static [&'static str],
    /// Fields of the model, each with the Rust expression that gives its value when it is read.
    pub read_as: &'static [(&'static str, &'static str)],
    /// Whether a missing message reads as the default, because a released peer does not send it.
    pub default_if_absent: bool,
}

const fn pair(name: &'static str) -> Pair {
    Pair {
        model: name,
        wire: name,
        renamed: &[],
        always_true: &[],
        read_as: &[],
        default_if_absent: false,
    }
}

impl Pair {
    const fn message(self, wire: &'static str) -> Self {
        Self { wire, ..self }
    }

    const fn renamed(self, renamed: &'static [(&'static str, &'static str)]) -> Self {
        Self { renamed, ..self }
    }

    const fn always_true(self, always_true: &'static [&'static str]) -> Self {
        Self { always_true, ..self }
    }

    const fn read_as(self, read_as: &'static [(&'static str, &'static str)]) -> Self {
        Self { read_as, ..self }
    }

    const fn default_if_absent(self) -> Self {
        Self { default_if_absent: true, ..self }
    }

    /// The model's name for a field or an enum value.
    pub fn model_name<'a>(&self, wire_name: &'a str) -> &'a str {
        self.renamed
            .iter()
            .find(|(_, wire)| *wire == wire_name)
            .map_or(wire_name, |(model, _)| model)
    }
}
