//! Reads the tokens and certificates that the security flags name, and refuses an address that is
//! not safe without them.

use std::io::Read;
use std::path::Path;

use chipherd_config::options::security::{AuthOptions, ServerOptions, TlsClientOptions};
use chipherd_coordinator::Access;
use chipherd_proto::{Address, Certificate, Dialer, Identity, Token};

use crate::failure::Failure;

const MAX_FILE_BYTES: u64 = 1 << 20;
const TOKEN_VARIABLE: &str = "CHIPHERD_TOKEN";
const WORKER_TOKEN_VARIABLE: &str = "CHIPHERD_WORKER_TOKEN";
const VIEW_TOKEN_VARIABLE: &str = "CHIPHERD_VIEW_TOKEN";

/// How a client or an operator reaches the coordinator at `address`.
pub fn dialer(
    auth: &AuthOptions,
    tls: &TlsClientOptions,
    address: &Address,
) -> Result<Dialer, Failure> {
    dialer_with(main_token(auth)?, auth, tls, address)
}

/// The same for the pool that a command names, or else the one in `chipherd.toml`, if any.
pub fn pool_dialer(
    auth: &AuthOptions,
    tls: &TlsClientOptions,
    named: Option<&Address>,
) -> Result<Option<Dialer>, Failure> {
    if let Some(address) = named {
        return dialer(auth, tls, address).map(Some);
    }
    let file = chipherd_plan::default_pool().map_err(Failure::usage)?;
    let auth = AuthOptions {
        token_file: auth.token_file.clone().or(file.auth.token_file),
        insecure: auth.insecure || file.auth.insecure,
    };
    let tls = TlsClientOptions { tls_ca: tls.tls_ca.clone().or(file.tls_client.tls_ca) };
    file.hosts.coordinator.map(|address| dialer(&auth, &tls, &address)).transpose()
}

/// For a command that cannot do without a pool. `otherwise` names what else it would accept.
pub fn no_pool(otherwise: &str) -> Failure {
    Failure::usage(format!(
        "name the pool with --coordinator, or with `coordinator` under [run] in chipherd.toml{otherwise}"
    ))
}

/// As [`dialer`], for a worker, which may also have its token in `CHIPHERD_WORKER_TOKEN`.
pub fn worker_dialer(
    auth: &AuthOptions,
    tls: &TlsClientOptions,
    address: &Address,
) -> Result<Dialer, Failure> {
    let token = match token(auth.token_file.as_deref(), WORKER_TOKEN_VARIABLE)? {
        None => main_token(auth)?,
        own => own,
    };
    dialer_with(token, auth, tls, address)
}

/// What a coordinator that listens at `address` demands of those who dial it.
pub fn server(
    auth: &AuthOptions,
    options: &ServerOptions,
    address: &Address,
) -> Result<Access, Failure> {
    let main = main_token(auth)?;
    let worker_token = token(options.worker_token_file.as_deref(), WORKER_TOKEN_VARIABLE)?;
    if worker_token.is_some() && main.is_none() {
        return Err(Failure::usage(
            "the workers' token needs the main one beside it; set CHIPHERD_TOKEN, or pass --token-file",
        ));
    }
    let tls = match options.tls_cert.as_deref().zip(options.tls_key.as_deref()) {
        Some((certificate, key)) => {
            Some(Identity::from_pem(pem(certificate, "CERTIFICATE")?, pem(key, "PRIVATE KEY")?))
        }
        None => None,
    };
    check_address(address, auth, main.is_some(), tls.is_some(), "--tls-cert and --tls-key")?;
    Ok(Access { token: main, worker_token, tls, insecure: auth.insecure, ..Access::default() })
}

/// Adds the token that only opens a pool's pages and metrics.
pub fn with_view_token(access: Access, file: Option<&Path>) -> Result<Access, Failure> {
    let view_token = token(file, VIEW_TOKEN_VARIABLE)?;
    if view_token.is_some() && access.token.is_none() {
        return Err(Failure::usage(
            "the view token needs the main one beside it; set CHIPHERD_TOKEN, or pass --token-file",
        ));
    }
    Ok(Access { view_token, ..access })
}

/// The flags with which another command, in any folder, gets in as this one does.
pub fn as_flags(
    address: Option<&Address>,
    auth: &AuthOptions,
    tls: &TlsClientOptions,
) -> Vec<String> {
    let files = [("--token-file", &auth.token_file), ("--tls-ca", &tls.tls_ca)];
    let files = files.into_iter().filter_map(|(flag, path)| {
        Some([flag.to_owned(), std::path::absolute(path.as_ref()?).ok()?.display().to_string()])
    });
    let pool = address.map(|address| ["--coordinator".to_owned(), address.to_string()]);
    pool.into_iter()
        .chain(files)
        .flatten()
        .chain(auth.insecure.then(|| "--insecure".to_owned()))
        .collect()
}

fn dialer_with(
    token: Option<Token>,
    auth: &AuthOptions,
    tls: &TlsClientOptions,
    address: &Address,
) -> Result<Dialer, Failure> {
    let authority = tls.tls_ca.as_deref().map(|path| pem(path, "CERTIFICATE")).transpose()?;
    check_address(address, auth, token.is_some(), authority.is_some(), "--tls-ca")?;
    Ok(Dialer::Tcp {
        address: address.clone(),
        token,
        authority: authority.map(Certificate::from_pem),
        insecure: auth.insecure,
    })
}

fn check_address(
    address: &Address,
    auth: &AuthOptions,
    has_token: bool,
    has_tls: bool,
    tls_flags: &str,
) -> Result<(), Failure> {
    let missing = [
        (!has_token).then(|| "a token (CHIPHERD_TOKEN or --token-file)".to_owned()),
        (!has_tls).then(|| format!("TLS ({tls_flags})")),
    ];
    let missing = chipherd_model::text::join(missing.iter().flatten(), " and ");
    if missing.is_empty() || address.is_loopback() || auth.insecure {
        return Ok(());
    }
    Err(Failure::usage(format!(
        "{address} is not a loopback address, so it needs {missing}: whoever gets into a \
         coordinator can run code on its workers. `chipherd credentials` makes what is needed. \
         On a network that you trust, pass --insecure."
    )))
}

fn main_token(auth: &AuthOptions) -> Result<Option<Token>, Failure> {
    token(auth.token_file.as_deref(), TOKEN_VARIABLE)
}

fn token(file: Option<&Path>, variable: &str) -> Result<Option<Token>, Failure> {
    let (text, source) = match (file, std::env::var_os(variable).filter(|value| !value.is_empty()))
    {
        (Some(path), _) => (read(path)?, path.display().to_string()),
        (None, Some(value)) => (value.to_string_lossy().into_owned(), variable.to_owned()),
        (None, None) => return Ok(None),
    };
    Token::new(&text).map(Some).map_err(|error| Failure::usage(format!("{source}: {error}")))
}

fn pem(path: &Path, label: &str) -> Result<String, Failure> {
    match read(path)? {
        text if text.contains(&format!("{label}-----")) => Ok(text),
        _ => Err(Failure::usage(format!("{} has no {label} in PEM form", path.display()))),
    }
}

fn read(path: &Path) -> Result<String, Failure> {
    let failed = |why: &dyn std::fmt::Display| {
        Failure::usage(format!("cannot read {}: {why}", path.display()))
    };
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|error| failed(&error))?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.ok_or_else(|| failed(&"it is not UTF-8 text; if it is UTF-16, save it again"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
