//! Turns what a user asked for into a spec, submits it, and follows the run.

mod forward;
mod guess;
mod request;
mod submission;

pub use forward::EnvRule;
pub use request::{Request, RequestError};
pub use submission::{Control, Submission, SubmitError};
