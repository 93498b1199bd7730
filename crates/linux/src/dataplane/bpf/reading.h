// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The Forward Queue's state as a snapshot (F13, F17). `falcon_wire::Reading` is the twin.
#pragma once

#include "packet.h"
#include "queue.h"

#define FIELD_BITS 16
#define DELAY_IN_MICROSECONDS 0x80000000U
#define FLAG_UNAVAILABLE 3
// The kernel does not tell a program of flow control.
#define THROTTLING_UNAVAILABLE 0xfffc

// One word for each field bit, in host order.
struct reading {
	__u32 words[FIELD_BITS];
};

struct reading_entry {
	struct hop hop;
	__be32 snapshot_header;
	__be32 words[FIELD_BITS];
};

#define WORD_FOR(reading, field) ((reading)->words[__builtin_ctz(field)])

// All ones would read as unavailable.
static __always_inline __u32 available(__u32 value)
{
	return value == UNAVAILABLE ? value - 1 : value;
}

static __always_inline __u32 encode_delay(__u64 nanoseconds)
{
	__u64 microseconds = nanoseconds / 1000;

	if (nanoseconds < DELAY_IN_MICROSECONDS)
		return nanoseconds;
	return available(DELAY_IN_MICROSECONDS |
			 (microseconds < DELAY_IN_MICROSECONDS ? microseconds : UNAVAILABLE));
}

static __always_inline __u32 encode_status(const struct queue_state *state)
{
	__u32 depth = state->counts.depth;
	__u32 limit = state->queue->congested_above;
	__u32 congested = depth && limit == UNAVAILABLE ? FLAG_UNAVAILABLE : depth > limit;

	return state->queue->utilization << 16 | THROTTLING_UNAVAILABLE | congested;
}

static __always_inline void read_forward_queue(struct __sk_buff *skb,
					       const struct interface *arrival, __u8 dscp,
					       __u16 fields, struct reading *reading)
{
	__u64 device = device_of(skb);
	struct queue_state state = read_class(device, arrival, dscp);
	struct counts link = {};
	__u64 delay = 0;

	__builtin_memset(reading, 0xff, sizeof(*reading));
	if (fields & FIELD_TIMESTAMP)
		WORD_FOR(reading, FIELD_TIMESTAMP) = available(bpf_ktime_get_tai_ns());
	if (!state.queue)
		return;
	WORD_FOR(reading, FIELD_DEPTH) = available(state.counts.depth);
	if (queue_delay(&state, &delay))
		WORD_FOR(reading, FIELD_DELAY) = encode_delay(delay);
	WORD_FOR(reading, FIELD_STATUS) = encode_status(&state);
	WORD_FOR(reading, FIELD_CAPACITY) = state.queue->capacity_kbps;
	if (state.counts.is_absent)
		return;
	WORD_FOR(reading, FIELD_QUEUE_SENT) = available(state.counts.sent);
	if (fields & FIELD_LINK_SENT) {
		read_link(device, &link);
		WORD_FOR(reading, FIELD_LINK_SENT) = available(link.sent);
	}
}

// Packs the requested words behind their header, and gives how many there are.
__noinline int pack_snapshot(const struct reading *reading, __u32 fields,
			     struct reading_entry *entry)
{
	__u32 words = 0;

	if (!reading || !entry)
		return 0;
	// Without a branch: a word that is not wanted is overwritten by the next.
	for (__u32 bit = 0; bit < FIELD_BITS; bit++) {
		entry->words[words % FIELD_BITS] = bpf_htonl(reading->words[bit]);
		words += fields >> bit & 1;
	}
	entry->snapshot_header = bpf_htonl(words << 24 | SCHEMA_BASE | fields);
	return (int)words;
}
