//! `chipherd credentials`: writes the certificates and tokens for a pool.

use std::fs::{self, File};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;

use chipherd_coordinator::Credentials;

use super::print;
use crate::failure::Failure;
use crate::flags::CredentialsFlags;

pub fn execute(CredentialsFlags { folder, hosts }: &CredentialsFlags) -> Result<(), Failure> {
    let is_name = |host: &&String| {
        host.parse::<IpAddr>().is_ok()
            || host.chars().all(|c| c.is_ascii_alphanumeric() || "-._*".contains(c))
    };
    if let Some(host) = hosts.iter().find(|host| !is_name(host)) {
        return Err(Failure::usage(format!(
            "--host {host} is not a host's name or an IP address; leave the port out"
        )));
    }
    let made = Credentials::generate(hosts).map_err(Failure::broken)?;
    let files = [
        ("ca.pem", made.authority, 0o644, "for everyone: --tls-ca"),
        ("coordinator.pem", made.certificate, 0o644, "for the coordinator: --tls-cert"),
        ("coordinator.key", made.key, 0o600, "for the coordinator alone: --tls-key"),
        ("token", made.token + "\n", 0o600, "for the coordinator and clients: --token-file"),
        (
            "worker-token",
            made.worker_token + "\n",
            0o600,
            "for the coordinator (--worker-token-file) and workers (--token-file)",
        ),
        (
            "view-token",
            made.view_token + "\n",
            0o600,
            "for the coordinator (--view-token-file) and those who look at its pages",
        ),
    ];
    if let Some(path) = files
        .iter()
        .map(|(name, ..)| folder.join(name))
        .find(|path| path.symlink_metadata().is_ok())
    {
        return Err(Failure::usage(format!(
            "{} is there already, and nothing was written. Choose another folder.",
            path.display()
        )));
    }
    for (name, text, mode, purpose) in files {
        let path = folder.join(name);
        let file = fs::create_dir_all(folder)
            .and_then(|()| File::options().write(true).create_new(true).mode(mode).open(&path));
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|error| Failure::usage(format!("cannot write {}: {error}", path.display())))?;
        print(&format!(
            "{:<width$}  {purpose}",
            path.display().to_string(),
            width = folder.as_os_str().len() + 16
        ))?;
    }
    // In a project, git would offer to commit them and a run would send them to every worker.
    let _ = chipherd_disk::write_new(
        &folder.join(".gitignore"),
        "/coordinator.key\n/token\n/worker-token\n/view-token\n",
    );
    Ok(())
}
