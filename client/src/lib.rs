//! Turns what a user asked for into a spec, submits it, and follows the run.

mod artifacts;
mod forward;
mod guess;
mod pool;
mod request;
mod submission;
mod tree;

pub use artifacts::Artifacts;
pub use forward::EnvRule;
pub use pool::Pool;
pub use request::{Request, RequestError};
pub use submission::{Control, Submission, SubmitError};
pub use tree::{TreeRequest, project_name};
