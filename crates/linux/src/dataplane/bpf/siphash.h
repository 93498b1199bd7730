// SPDX-License-Identifier: MIT OR GPL-2.0-only
// SipHash-2-4 (Aumasson and Bernstein, 2012), for messages of whole words.
#pragma once

#include "maps.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "blocks are read as they lie");

struct sip {
	__u64 v0, v1, v2, v3;
};

static __always_inline __u64 rotate(__u64 value, int bits)
{
	return value << bits | value >> (64 - bits);
}

// Two rounds around one block. With a block of zero they are just two rounds.
__noinline int sip_absorb(struct sip *state, __u64 block)
{
	if (!state)
		return 0;
	struct sip s = *state;
	s.v3 ^= block;
#pragma unroll
	for (int round = 0; round < 2; round++) {
		s.v0 += s.v1;
		s.v2 += s.v3;
		s.v1 = rotate(s.v1, 13) ^ s.v0;
		s.v3 = rotate(s.v3, 16) ^ s.v2;
		s.v0 = rotate(s.v0, 32) + s.v3;
		s.v2 += s.v1;
		s.v1 = rotate(s.v1, 17) ^ s.v2;
		s.v3 = rotate(s.v3, 21) ^ s.v0;
		s.v2 = rotate(s.v2, 32);
	}
	s.v0 ^= block;
	*state = s;
	return 0;
}

static __always_inline void sip_begin(struct sip *state, const struct secret *key)
{
	state->v0 = key->halves[0] ^ 0x736f6d6570736575ULL;
	state->v1 = key->halves[1] ^ 0x646f72616e646f6dULL;
	state->v2 = key->halves[0] ^ 0x6c7967656e657261ULL;
	state->v3 = key->halves[1] ^ 0x7465646279746573ULL;
}

// `rest` is what follows the last whole block of a message of `len` bytes.
static __always_inline __u64 sip_end(struct sip *state, __u64 rest, __u64 len)
{
	sip_absorb(state, len << 56 | rest);
	state->v2 ^= 0xff;
	sip_absorb(state, 0);
	sip_absorb(state, 0);
	return state->v0 ^ state->v1 ^ state->v2 ^ state->v3;
}
