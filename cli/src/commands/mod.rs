pub mod coordinator;
pub mod devices;
pub mod run;
pub mod worker;
