use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

/// Logs go to standard error. `CHIPHERD_LOG` is a level, or a list like `chipherd_worker=debug`.
pub fn init(is_daemon: bool) {
    let asked = std::env::var("CHIPHERD_LOG").ok().filter(|text| !text.is_empty());
    let asked = asked.and_then(|text| match text.parse::<Level>() {
        // gRPC's own crates would drown ours.
        Ok(level) => Some(Targets::new().with_target("chipherd", level)),
        Err(_) => text.parse().ok(),
    });
    let layer = fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .with_target(asked.is_some())
        .log_internal_errors(false);
    let layer =
        if is_daemon || asked.is_some() { layer.boxed() } else { layer.without_time().boxed() };
    // A run's terminal already says what its own coordinator and worker do.
    let own_daemons = if is_daemon { Level::INFO } else { Level::WARN };
    let usual = Targets::new()
        .with_target("chipherd", Level::INFO)
        .with_targets([("chipherd_coordinator", own_daemons), ("chipherd_worker", own_daemons)]);
    tracing_subscriber::registry().with(layer.with_filter(asked.unwrap_or(usual))).init();
}
