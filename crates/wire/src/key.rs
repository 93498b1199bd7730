//! The domain's secrets, with which P' is sealed (F36).

use core::fmt;
use core::hash::Hasher;

use siphasher::sip::SipHasher24;

/// A key for SipHash-2-4. It prints as its id alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    /// Names it in packets and in logs.
    pub id: u16,
    /// 128 random bits.
    pub secret: [u8; 16],
}

impl Key {
    pub(crate) fn tag(&self, parts: &[&[u8]]) -> [u8; 8] {
        let mut mac = SipHasher24::new_with_key(&self.secret);
        parts.iter().for_each(|part| mac.write(part));
        mac.finish().to_le_bytes()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("id", &self.id).finish_non_exhaustive()
    }
}

/// The keys that a host or a node holds. A receiver seals with the first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Keys([Option<Key>; Keys::MAX]);

impl Keys {
    /// The most that there can be.
    pub const MAX: usize = 4;

    /// These and one more, unless they are full or have its id already.
    pub fn with(mut self, key: Key) -> Option<Self> {
        if self.get(key.id).is_some() {
            return None;
        }
        *self.0.iter_mut().find(|place| place.is_none())? = Some(key);
        Some(self)
    }

    /// The one with this id.
    pub fn get(&self, id: u16) -> Option<Key> {
        self.iter().find(|key| key.id == id)
    }

    /// In the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = Key> {
        self.0.iter().flatten().copied()
    }

    /// Whether there are none, so that nothing is sealed.
    pub fn is_empty(&self) -> bool {
        self.0[0].is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Appendix A of the SipHash paper.
    #[test]
    fn a_tag_is_siphash_2_4() {
        let key = Key { id: 1, secret: core::array::from_fn(|index| index as u8) };
        let message: [u8; 15] = core::array::from_fn(|index| index as u8);
        let tag = key.tag(&[&message[..5], &message[5..]]);
        assert_eq!(u64::from_le_bytes(tag), 0xa129_ca61_49be_45e5);
    }
}
