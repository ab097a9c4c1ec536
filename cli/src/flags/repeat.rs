//! From flags back to a command line.

use std::path::PathBuf;

use chipherd_proto::Address;
use clap::ValueEnum;

use super::RunFlags;

impl RunFlags {
    /// The command that runs a test as this run does, less the test and pytest's arguments.
    pub fn repeat_command(&self) -> Vec<String> {
        let name =
            |value: Option<clap::builder::PossibleValue>| value.map(|it| it.get_name().to_owned());
        let path = |path: &Option<PathBuf>| path.as_ref().map(|it| it.display().to_string());
        let (devices, hosts) = (&self.devices, &self.hosts);
        let valued = [
            ("--python", self.python.clone()),
            ("--collect", self.collect.and_then(|it| name(it.to_possible_value()))),
            ("--timeout", self.faults.limits().timeout.map(|it| it.as_secs_f64().to_string())),
            ("--expect-backend", self.expect_backend.clone()),
            (
                "--accelerator",
                name(devices.accelerator.to_possible_value()).filter(|it| it != "auto"),
            ),
            ("--simulate", devices.simulate.map(|count| count.to_string())),
            ("--tree", hosts.tree.and_then(|it| name(it.to_possible_value()))),
            ("--token-file", path(&self.access.token_file)),
            ("--tls-ca", path(&self.dial.tls_ca).filter(|_| hosts.coordinator.is_some())),
            ("--tls-cert", path(&self.serve.tls_cert)),
            ("--tls-key", path(&self.serve.tls_key)),
            ("--sysroot", path(&devices.sysroot)),
            ("--nvml-library", path(&devices.nvml_library)),
            ("--coordinator", hosts.coordinator.as_ref().map(Address::to_string)),
            ("--listen", hosts.listen.as_ref().map(Address::to_string)),
            ("--min-workers", (hosts.min_workers > 1).then(|| hosts.min_workers.to_string())),
        ];
        let env = self.env.iter().map(|rule| ("--env", Some(rule.to_string())));
        let valued = valued
            .into_iter()
            .chain(env)
            .chain(hosts.send.iter().map(|glob| ("--send", Some(glob.clone()))))
            .chain(
                hosts.labels.iter().map(|(key, value)| ("--label", Some(format!("{key}={value}")))),
            )
            .filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
        let switches = [
            ("--no-local-worker", hosts.no_local_worker),
            ("--compile-cache", self.compile_cache().is_some()),
            ("--send-git", hosts.send_git),
            ("--insecure", self.access.insecure),
            ("--escalate-skips", self.faults.policy().escalate_skips),
            ("--share-busy-gpus", devices.share_busy_gpus),
        ];
        let switches =
            switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.to_owned());
        let program = std::env::args_os()
            .next()
            .map_or("chipherd".into(), |it| it.to_string_lossy().into_owned());
        [program, "run".to_owned()].into_iter().chain(valued.flatten()).chain(switches).collect()
    }
}
