//! Generates a pool's credentials: a certificate authority, a server certificate, and three tokens.

use chipherd_model::Digest;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("the system gives no random numbers: {0}")]
    Random(getrandom::Error),
}

/// Certificates and the key are in PEM. The authority's key is discarded, so it can sign nothing
/// else.
pub struct Credentials {
    pub authority: String,
    pub certificate: String,
    pub key: String,
    pub token: String,
    pub worker_token: String,
    pub view_token: String,
}

impl Credentials {
    /// `hosts` are the names and addresses at which the coordinator will be reached.
    pub fn generate(hosts: &[String]) -> Result<Self, CredentialsError> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "chipherd pool authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let (mut server, key) = (CertificateParams::new(hosts)?, KeyPair::generate()?);
        server.distinguished_name.push(DnType::CommonName, "chipherd coordinator");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        Ok(Self {
            certificate: server.signed_by(&key, &authority)?.pem(),
            authority: authority.pem(),
            key: key.serialize_pem(),
            token: token()?,
            worker_token: token()?,
            view_token: token()?,
        })
    }
}

fn token() -> Result<String, CredentialsError> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(CredentialsError::Random)?;
    Ok(Digest(bytes).to_string())
}
