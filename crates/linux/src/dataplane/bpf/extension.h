// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The extensions of the FALCON option. `falcon_wire::header::extension` is the twin.
#pragma once

#include "reading.h"

struct extension {
	__u8 type;
	__u8 words;
	__be16 value;
};

// Gives where the words of the first extension of a type start, or 0.
static __always_inline __u32 find_extension(struct __sk_buff *skb, const struct packet *packet,
					    __u8 type, struct extension *head)
{
	bool aggregates =
	    packet->option.kind == KIND_RETURN && packet->option.form == FORM_AGGREGATE;
	__u32 at = MARKS_AT +
		   (aggregates ? AGGREGATE_LEN : sizeof(__be32) * ((packet->option.marks + 1) / 2));

	for (int seen = 0; seen < MAX_EXTENSIONS; seen++) {
		__u32 body = at + sizeof(*head);

		if (body > packet->trace_at || LOAD(skb, at, head))
			return 0;
		at = body + sizeof(__be32) * head->words;
		if (head->type == type)
			return at <= packet->trace_at ? body : 0;
	}
	return 0;
}

__noinline int handling_of(struct __sk_buff *skb, const struct packet *packet)
{
	struct extension head = {};

	return packet && find_extension(skb, packet, EXTENSION_HANDLING, &head)
		   ? bpf_ntohs(head.value)
		   : 0;
}

// F8: puts this node's SID beside the newest entry, if the probe has room for it.
static __noinline void record_sid(struct __sk_buff *skb, const struct packet *packet,
				  __u16 adjacency)
{
	struct extension head = {};
	__u32 body = find_extension(skb, packet, EXTENSION_RECORDED_SIDS, &head);
	__be32 sid[2] = {bpf_htonl(settings.block),
			 bpf_htonl((__u32)settings.node << 16 | adjacency)};
	__u32 offset = sizeof(sid) * (free_words(packet) / HOP_WORDS);

	if (body && offset + sizeof(sid) <= sizeof(__be32) * head.words)
		STORE(skb, body + offset, &sid);
}

// Puts an IPv4 address beside the entry at `word`, if the probe has room for it.
__noinline int record_address(struct __sk_buff *skb, const struct packet *packet, __u32 word,
			      __be32 address)
{
	struct extension head = {};
	__u32 body = packet ? find_extension(skb, packet, EXTENSION_ADDRESSES, &head) : 0;

	if (body && word / HOP_WORDS < head.words)
		STORE(skb, body + sizeof(address) * (word / HOP_WORDS), &address);
	return 0;
}

// Timestamps the probe: in its Ranging extension if that names this node, and in this node's slot
// of its Arrivals extension.
static __noinline void record_passing(struct __sk_buff *skb, const struct packet *packet,
				      __u8 hop_limit)
{
	struct extension head = {};
	__u8 distance = packet->option.initial_hop_limit - hop_limit;
	__u32 ranging = find_extension(skb, packet, EXTENSION_RANGING, &head);

	if (!head.words || bpf_ntohs(head.value) != distance)
		ranging = 0;
	__u32 arrivals = find_extension(skb, packet, EXTENSION_ARRIVALS, &head);
	// The first index is the receiver's.
	if (!distance || distance >= head.words)
		arrivals = 0;
	if (!ranging && !arrivals)
		return;
	__be32 now = bpf_htonl(available(bpf_ktime_get_tai_ns()));
	if (ranging)
		STORE(skb, ranging, &now);
	if (arrivals)
		STORE(skb, arrivals + sizeof(now) * distance, &now);
}

// F4: changes the count of routers that vouch for the probe, if it has one and it is `from`.
static __noinline void recount_vouched(struct __sk_buff *skb, const struct packet *packet,
				       __u16 from, __u16 to)
{
	struct extension head = {};
	__u32 body = find_extension(skb, packet, EXTENSION_VOUCHED, &head);
	__be16 count = bpf_htons(to);

	if (body && bpf_ntohs(head.value) == from)
		STORE(skb, body - sizeof(count), &count);
}
