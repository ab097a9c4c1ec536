//! The scheduling rules. Each is a function from a read-only view of a variant to a plan, which is
//! a list of [`Action`]s, a request for processes, or a small answer of its own.
//!
//! To change a rule, edit its function and the table beside it. To add one, write such a function
//! and call it from `variant/balance.rs`.

mod action;
pub mod busy;
pub mod controllers;
pub mod dispatch;
pub mod ending;
pub mod gather;
pub mod groups;
pub mod isolated;
pub mod launch;
pub mod lease_switch;
pub mod loss;
pub mod order;
pub mod out_of_memory;
pub mod preemption;
pub mod repeats;
pub mod services;
pub mod shortage;
pub mod slow;
pub mod split;
pub mod start_reason;
pub mod starts;
pub mod steals;

pub use self::action::Action;
