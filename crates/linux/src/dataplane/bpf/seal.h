// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A node's part in a reply's seal (F36). `falcon_wire::seal` is the twin. Each function takes the
// index of the extension's words, and reads all else from the packet.
#pragma once

#include "extension.h"
#include "siphash.h"

struct seal {
	__u32 unused;
	struct extension head;
	__u64 receivers_tag;
	__u64 nodes_tag;
	__be32 trail;
};

#define SEAL_WORDS 5
#define SEAL_READ_LEN (sizeof(struct extension) + sizeof(__be32) * SEAL_WORDS)
#define NODES_TAG_AT 8
#define TRAIL_AT 16

// Gives 0 if there is no seal.
__noinline int find_seal(struct __sk_buff *skb, const struct packet *packet)
{
	struct extension head = {};

	if (!packet || packet->option.kind != KIND_RETURN)
		return 0;
	__u32 at = find_extension(skb, packet, EXTENSION_SEAL, &head);
	return head.words == SEAL_WORDS ? (int)at : 0;
}

// Starts a tag with its context. Gives false without the key.
static __always_inline bool begin_tag(struct __sk_buff *skb, __u32 at, __u8 kind, struct seal *seal,
				      struct sip *state)
{
	struct {
		__u8 kind;
		__u8 capabilities;
		__u16 zero;
		__u32 request;
	} __attribute__((aligned(8))) context = {.kind = kind};
	__u64 block;

	if (bpf_skb_load_bytes(skb, at - sizeof(seal->head), &seal->head, SEAL_READ_LEN) ||
	    LOAD(skb, CAPABILITIES_AT, &context.capabilities) ||
	    LOAD(skb, OPTION_AT + offsetof(struct falcon_option, monitored), &context.request))
		return false;
	__u32 id = bpf_ntohs(seal->head.value);
	const struct secret *key = bpf_map_lookup_elem(&keys, &id);
	if (!key)
		return false;
	sip_begin(state, key);
	__builtin_memcpy(&block, &context, sizeof(block));
	sip_absorb(state, block);
	sip_absorb(state, seal->receivers_tag);
	return true;
}

// Takes an entry that has just been written into the chain.
__noinline int seal_entry(struct __sk_buff *skb, __u32 at, const struct reading_entry *entry,
			  __u32 words)
{
	const __u32 *word = (const __u32 *)entry;
	struct seal seal = {};
	struct sip state = {};
	__u64 rest = 0;

	if (!entry || !begin_tag(skb, at, SEAL_OF_ENTRY, &seal, &state))
		return OUTCOME_UNKNOWN_KEY;
	sip_absorb(&state, seal.nodes_tag);
	for (__u32 index = 0; index < sizeof(*entry) / sizeof(*word); index++) {
		if (index >= words)
			break;
		if (index % 2)
			sip_absorb(&state, rest | (__u64)word[index] << 32);
		rest = index % 2 ? 0 : word[index];
	}
	__u64 tag = sip_end(&state, rest, 3 * sizeof(__u64) + sizeof(*word) * words);
	return STORE(skb, at + NODES_TAG_AT, &tag) ? OUTCOME_NO_MEMORY : OUTCOME_RETURNED;
}

// Checks the aggregate's tag, or with `renews` writes it, after adding `step` to the trail.
__noinline int tag_aggregate(struct __sk_buff *skb, __u32 at, __u32 renews, __u32 step)
{
	__u64 aggregate[AGGREGATE_LEN / sizeof(__u64)];
	struct seal seal = {};
	struct sip state = {};

	if (!begin_tag(skb, at, SEAL_OF_AGGREGATE, &seal, &state))
		return OUTCOME_UNKNOWN_KEY;
	if (LOAD(skb, MARKS_AT, &aggregate))
		return OUTCOME_TRUNCATED;
	seal.trail = bpf_htonl(bpf_ntohl(seal.trail) + step);
	sip_absorb(&state, seal.trail);
	for (__u32 block = 0; block < AGGREGATE_LEN / sizeof(__u64); block++)
		sip_absorb(&state, aggregate[block]);
	__u64 tag = sip_end(&state, 0, 3 * sizeof(__u64) + AGGREGATE_LEN);
	if (!renews)
		return tag == seal.nodes_tag ? OUTCOME_RETURNED : OUTCOME_BAD_SEAL;
	if (STORE(skb, at + TRAIL_AT, &seal.trail) || STORE(skb, at + NODES_TAG_AT, &tag))
		return OUTCOME_NO_MEMORY;
	return OUTCOME_RETURNED;
}

static __always_inline __u32 trail_step(__u32 queue)
{
	__u32 mixed = ((__u32)settings.node << 16 | queue) * 0x9e3779b1U;

	return (mixed << 15 | mixed >> 17) * 0x85ebca6bU;
}
