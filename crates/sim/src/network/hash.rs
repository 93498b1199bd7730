//! The ECMP hash: MurmurHash3 (x86, 32 bits) of a flow's addresses and ports, seeded by each switch.
//! It is split in two, since every packet needs it at every choice.

/// The part that is the same at every switch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FlowHash([u32; 3]);

impl FlowHash {
    /// Of the numbers of two nodes, and their ports.
    pub(crate) fn new([from, to]: [u32; 2], [source_port, destination_port]: [u16; 2]) -> Self {
        let words = [
            address(from),
            address(to),
            u32::from(source_port) | u32::from(destination_port) << 16,
        ];
        Self(
            words.map(|word| {
                word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593)
            }),
        )
    }

    /// With a flow label too. The label 0 changes nothing.
    #[inline]
    pub(crate) fn labelled(self, label: u32) -> Self {
        Self([self.0[0] ^ label.wrapping_mul(0x9e37_79b9), self.0[1], self.0[2]])
    }

    #[inline]
    pub(super) fn at(&self, seed: u32) -> u32 {
        let mix = |hash: u32, word: &u32| {
            (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
        };
        let hash = self.0.iter().fold(seed, mix) ^ 12;
        let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
        let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
        hash ^ hash >> 16
    }
}

/// The IPv4 address that the HPCC simulator gives a node.
pub(crate) fn address(number: u32) -> u32 {
    0x0b00_0001 + 256 * number
}
