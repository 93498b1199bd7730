//! Files of secret keys. No error repeats any of their text.

use crate::{Error, File};

/// A key's id and its secret.
pub type KeyLine = (u16, [u8; 16]);

const ONE_KEY: &str = "a line must hold a key's id and its secret, and nothing else";
const SECRET: &str = "a secret must be 32 hexadecimal digits, as from `openssl rand -hex 16`";

impl File {
    /// Reads a file that others than its owner and group must not be able to read or write.
    #[cfg(unix)]
    pub fn read_secret(path: &std::path::Path) -> Result<Self, Error> {
        use std::os::unix::fs::PermissionsExt;
        let file = Self::read(path)?;
        if path.metadata().is_ok_and(|found| found.permissions().mode() & 0o006 != 0) {
            return Err(file.error("is open to every user; close it with `chmod o-rw`"));
        }
        Ok(file)
    }

    /// Reads the text as 1 to `max` keys, one on each line: an id, and 32 hexadecimal digits.
    pub fn keys(&self, max: usize) -> Result<Vec<KeyLine>, Error> {
        let mut keys: Vec<KeyLine> = Vec::new();
        for (line, number) in self.text().lines().zip(1..) {
            let wrong = |message: &str| self.line(number).error(message);
            let words: Vec<_> = line.split('#').next().unwrap_or("").split_whitespace().collect();
            let (id, secret) = match words[..] {
                [] => continue,
                _ if ["version1", "version=1"].contains(&&*words.concat()) => continue,
                [first, ..] if first.starts_with("version") => {
                    return Err(wrong("this release reads only version 1 of key files"));
                }
                [id, secret] => (id, secret),
                _ => return Err(wrong(ONE_KEY)),
            };
            let id =
                id.parse().map_err(|_| wrong("a key's id must be a number from 0 to 65535"))?;
            let is_hex =
                secret.len() == 32 && secret.bytes().all(|digit| digit.is_ascii_hexdigit());
            let secret = u128::from_str_radix(secret, 16).ok().filter(|_| is_hex);
            let secret = secret.ok_or_else(|| wrong(SECRET))?;
            if keys.iter().any(|key| key.0 == id) {
                return Err(wrong("an earlier key has this id; give each its own"));
            }
            if keys.len() == max {
                return Err(wrong(&format!("a file holds at most {max} keys; remove the oldest")));
            }
            keys.push((id, secret.to_be_bytes()));
        }
        if keys.is_empty() {
            return Err(self.error("holds no key; add one with `echo 1 $(openssl rand -hex 16)`"));
        }
        Ok(keys)
    }
}
