// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A reading added to those of the whole path (F18). `falcon_wire::Aggregate` is the twin.
#pragma once

#include "reading.h"

struct aggregate {
	__be32 delay;
	__be32 longest;
	__be32 deepest;
	__be32 least_headroom;
	__be16 longest_node;
	__be16 deepest_node;
	__be16 headroom_node;
	__be16 flags;
};

_Static_assert(sizeof(struct aggregate) == AGGREGATE_LEN, "the twins differ");

// A Linux node has no headroom to report, and knows of no throttling.
static __always_inline enum outcome add_to_aggregate(struct __sk_buff *skb,
						     const struct reading *reading, __u16 id)
{
	__u32 delay = WORD_FOR(reading, FIELD_DELAY);
	__u32 depth = WORD_FOR(reading, FIELD_DEPTH);
	__be16 node = bpf_htons(id);
	struct aggregate path;

	if (LOAD(skb, MARKS_AT, &path))
		return OUTCOME_TRUNCATED;
	__u32 sum = bpf_ntohl(path.delay);
	if (sum == UNAVAILABLE || delay == UNAVAILABLE)
		path.delay = UNAVAILABLE;
	else
		path.delay = bpf_htonl(encode_delay(decode_delay(sum) + decode_delay(delay)));
	if (delay && delay != UNAVAILABLE &&
	    (!path.longest_node || decode_delay(delay) >= decode_delay(bpf_ntohl(path.longest)))) {
		path.longest = bpf_htonl(delay);
		path.longest_node = node;
	}
	if (depth && depth != UNAVAILABLE &&
	    (!path.deepest_node || depth >= bpf_ntohl(path.deepest))) {
		path.deepest = bpf_htonl(depth);
		path.deepest_node = node;
	}
	if ((WORD_FOR(reading, FIELD_STATUS) & FLAG_UNAVAILABLE) == 1)
		path.flags |= bpf_htons(AGGREGATE_CONGESTED);
	return STORE(skb, MARKS_AT, &path) ? OUTCOME_NO_MEMORY : OUTCOME_RETURNED;
}
