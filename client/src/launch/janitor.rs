//! A shell that outlives the client, to remove its workers. It begins when its input is closed, which
//! the kernel does for a client that is killed. So every ending takes the same path.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Stdio};

use super::{LaunchError, tool};

/// `$1` is the engine's script. A cluster that is briefly out of reach gets more tries.
const SCRIPT: &str = r#"
trap '' HUP INT TERM
read -r _
for pause in 1 2 0; do
    (eval "$1") && exit
    sleep "$pause"
done
exit 1
"#;

pub struct Janitor {
    shell: Child,
    /// Not a pipe, which would kill a program that writes to it after the client's end.
    complaints: File,
}

impl Janitor {
    pub fn hire(removal: &str) -> Result<Self, LaunchError> {
        let hire = || {
            let complaints = tempfile::tempfile()?;
            let shell = tool::command("/bin/sh")
                .args(["-c", SCRIPT, "chipherd-janitor", removal])
                .stdout(Stdio::null())
                .stderr(complaints.try_clone()?)
                .spawn()?;
            io::Result::Ok(Self { shell, complaints })
        };
        hire().map_err(|source| LaunchError::Io { what: "start /bin/sh".into(), source })
    }

    /// Returns when all is gone. The error is the last thing that the engine said.
    pub fn sweep(mut self) -> Result<(), String> {
        if self.shell.wait().map_err(|error| error.to_string())?.success() {
            return Ok(());
        }
        let mut said = Vec::new();
        let _ = self.complaints.rewind().and_then(|()| self.complaints.read_to_end(&mut said));
        Err(String::from_utf8_lossy(&said).lines().last().unwrap_or("it takes too long").to_owned())
    }
}
