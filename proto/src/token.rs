//! The bearer token that authenticates each call to a coordinator.

use std::fmt;

use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::Interceptor;
use tonic::{Request, Status};

pub const AUTHORIZATION: &str = "authorization";
/// The environment variables that may hold a token. They are never passed on to a test.
pub const TOKEN_VARIABLES: [&str; 3] =
    ["CHIPHERD_TOKEN", "CHIPHERD_WORKER_TOKEN", "CHIPHERD_VIEW_TOKEN"];
const MAX_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Token(MetadataValue<Ascii>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a token is one line of 1 to {MAX_BYTES} ASCII characters, with no space")]
pub struct TokenError;

impl Token {
    /// Ignores white space around the token, and a byte-order mark from an editor.
    pub fn new(text: &str) -> Result<Self, TokenError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if !(1..=MAX_BYTES).contains(&text.len())
            || !text.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(TokenError);
        }
        let mut value: MetadataValue<Ascii> =
            format!("Bearer {text}").parse().map_err(|_| TokenError)?;
        value.set_sensitive(true);
        Ok(Self(value))
    }

    /// Whether an `authorization` header has this token. Comparing hashes takes constant time, and
    /// hides the token's length.
    pub fn matches(&self, header: &[u8]) -> bool {
        blake3::hash(self.0.as_encoded_bytes()) == blake3::hash(header)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// Adds the token, if there is one, to each call.
#[derive(Clone)]
pub struct Bearer(pub(crate) Option<Token>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(Token(value)) = &self.0 {
            request.metadata_mut().insert(AUTHORIZATION, value.clone());
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_read_as_editors_save_it_and_never_printed() {
        let token = Token::new("\u{feff}s3cret\r\n").unwrap();
        assert!(token.matches(b"Bearer s3cret"));
        assert!(
            ![&b"Bearer s3cre"[..], b"Bearer s3cret2", b""]
                .iter()
                .any(|header| token.matches(header))
        );
        assert!(!format!("{token:?}").contains("s3cret"));
        assert!(["", "\n", "a b", "a\nb", "é"].iter().all(|text| Token::new(text).is_err()));
    }
}
