use sha2::{Digest, Sha256};

/// The same for equal bytes, on every replica and in every release: what users have stored depends on it.
pub fn stable_hash(content: impl AsRef<[u8]>) -> u64 {
    Sha256::digest(content).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}
