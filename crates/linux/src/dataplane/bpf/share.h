// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Books a reply's declaration in the ledger of the queue that limits its traffic here.
#pragma once

#include "extension.h"
#include "ledger.h"

#define MAX_LEDGERS 8192
#define DECLARATION_JOINS 0x80000000U
#define RATE_IN_LARGE_UNITS 0x80000000U
#define RATE_SHIFT 11
// Linux counts drops in packets.
#define DROPPED_LEN 1514ULL
// Linux sends a millisecond's worth at once, up to 64 KiB. Half of that waits on average.
#define TARGETS_PER_SEC 2000
#define MIN_TARGET 3028
#define MAX_TARGET 131072
#define FULL_UTILIZATION 10000

struct declaration {
	__be32 sent;
	__be32 interval;
	__be32 control_delay;
};

// A copy of the ledger, so that a race with another CPU can only lose one visit.
struct booking {
	struct ledger ledger;
	struct visit visit;
};

// By the qdisc's address.
MAP(ledgers, LRU_HASH, MAX_LEDGERS, __u64, struct ledger, 0);

static __always_inline __u32 encode_rate(__u64 bits)
{
	if (bits < RATE_IN_LARGE_UNITS)
		return bits;
	return available(RATE_IN_LARGE_UNITS | at_most(bits >> RATE_SHIFT, ~RATE_IN_LARGE_UNITS));
}

// Gives false if the reply declares nothing.
static __always_inline bool read_declaration(struct __sk_buff *skb, const struct packet *reply,
					     struct visit *visit)
{
	struct extension head = {};
	struct declaration words;
	__u32 body = find_extension(skb, reply, EXTENSION_DECLARATION, &head);

	if (!body || sizeof(__be32) * head.words < sizeof(words) || LOAD(skb, body, &words))
		return false;
	visit->is_limited = bpf_ntohs(head.value) >> settings.node % 16 & 1;
	visit->joins = bpf_ntohl(words.sent) & DECLARATION_JOINS;
	visit->sent = bpf_ntohl(words.sent) & ~DECLARATION_JOINS;
	visit->interval = decode_delay(bpf_ntohl(words.interval));
	visit->control_delay = decode_delay(bpf_ntohl(words.control_delay));
	return true;
}

// A queue that serves flows apart shares itself out, so it has no ledger.
__noinline int add_share(struct __sk_buff *skb, const struct packet *reply,
			 const struct stages *all, struct booking *booking, struct reading *reading)
{
	if (!reply || !all || !booking || !reading || !all->limiting_leaf)
		return 0;
	const struct queue *leaf = queue_at(all->limiting_leaf);
	const struct counts *counts = &all->limiting_counts;
	struct visit *visit = &booking->visit;
	if (!leaf || leaf->order != ORDER_ARRIVAL || counts->is_absent || !all->has_delay)
		return 0;
	__u64 key = leaf->address;
	visit->service_rate = leaf->service_rate;
	if (!visit->service_rate || !read_declaration(skb, reply, visit))
		return 0;
	visit->now = bpf_ktime_get_ns();
	visit->arrivals = counts->sent + counts->depth + DROPPED_LEN * counts->drops;
	visit->depth = all->depth;
	visit->target =
	    at_most(at_least(visit->service_rate / TARGETS_PER_SEC, MIN_TARGET), MAX_TARGET);
	visit->recent_rate = scale(visit->service_rate, leaf->utilization, FULL_UTILIZATION);

	struct ledger *kept = bpf_map_lookup_elem(&ledgers, &key);
	booking->ledger = kept ? *kept : (struct ledger){};
	__u32 load = serve(&booking->ledger, visit);
	if (kept)
		*kept = booking->ledger;
	else
		bpf_map_update_elem(&ledgers, &key, &booking->ledger, BPF_NOEXIST);
	WORD_FOR(reading, FIELD_LOAD) = load;
	if (load >> 16)
		WORD_FOR(reading, FIELD_SHARE) = encode_rate(8 * booking->ledger.share);
	return 0;
}
