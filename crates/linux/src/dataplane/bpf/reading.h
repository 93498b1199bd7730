// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The Forward Queue's state as a snapshot (F13, F17). `falcon_wire::Reading` is the twin.
#pragma once

#include "stages.h"

#define FIELD_BITS 16
#define DELAY_IN_MICROSECONDS 0x80000000U
#define QUEUES_BY_FLOW 0x80000000U
#define MAX_LINK_DEPTH 0x7ffffffeU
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

static __always_inline __u64 decode_delay(__u32 word)
{
	return word & DELAY_IN_MICROSECONDS ? (word & ~DELAY_IN_MICROSECONDS) * 1000ULL : word;
}

static __always_inline int fill_reading(const struct stages *all, __u32 fields,
					struct reading *reading)
{
	struct counts link = {};

	if (!all || !reading)
		return 0;
	__builtin_memset(reading, 0xff, sizeof(*reading));
	if (fields & FIELD_TIMESTAMP)
		WORD_FOR(reading, FIELD_TIMESTAMP) = available(bpf_ktime_get_tai_ns());
	WORD_FOR(reading, FIELD_DEPTH) = all->depth;
	if (all->has_delay)
		WORD_FOR(reading, FIELD_DELAY) = encode_delay(all->delay);
	WORD_FOR(reading, FIELD_STATUS) =
	    (all->lacks_utilization ? UTILIZATION_UNAVAILABLE : all->utilization) << 16 |
	    THROTTLING_UNAVAILABLE | all->congested;
	WORD_FOR(reading, FIELD_CAPACITY) = all->capacity_kbps;
	WORD_FOR(reading, FIELD_DROPS) = all->drops;
	WORD_FOR(reading, FIELD_MARKS) = all->marks;
	WORD_FOR(reading, FIELD_QUEUE_ID) = all->queue_id;
	if (all->limiting_leaf && !all->limiting_counts.is_absent)
		WORD_FOR(reading, FIELD_QUEUE_SENT) = available(all->limiting_counts.sent);
	if (!(fields & (FIELD_LINK_SENT | FIELD_LINK_DEPTH)) ||
	    !read_queue(queue_at(all->limiting_link), &link))
		return 0;
	if (!link.is_absent)
		WORD_FOR(reading, FIELD_LINK_SENT) = available(link.sent);
	const struct queue *leaf = queue_at(all->limiting_leaf);
	if (leaf && (all->limiting_leaf || !link.is_absent)) {
		__u32 backlog = all->limiting_counts.depth;
		__u32 delayed = leaf->in_delay_line < backlog ? leaf->in_delay_line : backlog;
		__u32 waiting = link.depth > delayed ? link.depth - delayed : 0;

		WORD_FOR(reading, FIELD_LINK_DEPTH) =
		    (waiting < MAX_LINK_DEPTH ? waiting : MAX_LINK_DEPTH) |
		    (all->queues_by_flow ? QUEUES_BY_FLOW : 0);
	}
	return 0;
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
