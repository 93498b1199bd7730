// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the node remembers of the traffic that probes ask about. Both tables have a fixed size, only
// probes add to them, and an entry that is in use is never displaced.
#pragma once

#include "packet.h"

#define TABLE_SIZE 16384
#define WAYS 4
#define NO_ENTRY TABLE_SIZE
#define ENTRY_LIFETIME (5 * SECONDS)
// While the traffic's own packets come, nothing else stands in for them.
#define TRAFFIC_MEMORY SECONDS
#define SHAPER_LIFETIME (3 * SECONDS)
// The gaps between copies of a source's probes: while a leaf is sought, while one is timed, and
// else.
#define SEEKING_GAP (10 * MILLISECONDS)
#define TIMING_GAP (200 * MILLISECONDS)
#define RESTING_GAP SECONDS
#define CANDIDATE_WORDS 8
#define ARMED_BITS 12
// Set in the selector of the probes of one source, and of Falcon's own packets of one class.
#define SELECTS_SOURCE (1ULL << 16)
#define SELECTS_OWN (1ULL << 17)

// The probes of one source: its addresses, port and flow label, and the class that it monitors.
struct source {
	__u64 id;
	__u64 used_at;
	// The protocol and ports of the flow that it follows, or 0.
	__u64 flow;
	// When a packet of its own last went the way of the monitored traffic.
	__u64 sampled_at;
	__u64 shaper_seen;
	// Before and after NAT.
	struct hosts arriving;
	struct hosts leaving;
	// The indices in `queues` of what limited its traffic, as of its latest reply.
	__u32 leaf;
	__u32 link;
	__u32 copy_gap;
	// The IFB that its probes in the monitored class pass on the way in.
	__u32 shaper;
	// Over which its probes come.
	__u16 adjacency;
	// The DSCP with which the monitored traffic leaves.
	__u8 class;
	__u8 is_in_band;
	__u8 is_forwarded;
	// Replies in a row that lacked something which a copy could show.
	__u8 misses;
};

// The waits of a watch's packets in a leaf that is timed. Positions count bytes.
struct timing {
	__u64 entered_at;
	__u64 left_at;
	__u64 wait;
	// That of a packet with none of its own traffic ahead.
	__u64 lone_wait;
	__u64 lone_left_at;
	__u32 entered;
	__u32 left;
};

// The monitored traffic on one interface.
struct watch {
	__u64 id;
	__u64 used_at;
	__u64 traffic;
	// When it next wants one of that traffic's packets, and until when it wants all.
	__u64 due;
	__u64 timed_until;
	__u64 traffic_seen;
	// When one was last seen to join `leaf`, if the traffic is all that between two hosts.
	__u64 joined_at;
	// When a probe or a copy last stood in for one.
	__u64 sampled_at;
	// The IFB that its packets have come through, and when one last had.
	__u64 shaper_seen;
	__u32 shaper;
	// The index of the leaf that they join, or 0, as of the interface's `generation`.
	__u32 leaf;
	__u32 generation;
	// How many more packets must be seen to go elsewhere before it is searched for again.
	__u32 confidence;
	// The interface that they go on to.
	__u32 lower;
	// Whether it is all the traffic between two hosts, whose flows may join several leaves.
	__u32 is_of_hosts;
	// By index, modulo their number: the leaves that a search has not ruled out. None means
	// all.
	__u64 candidates[CANDIDATE_WORDS];
	struct timing timing;
};

static struct source sources[TABLE_SIZE];
static struct watch watches[TABLE_SIZE];

// While all are clear, an ordinary packet costs the egress hook nothing more.
static volatile union {
	__u32 any;
	struct {
		__u8 is_searching;
		__u8 is_armed;
		__u8 expects_hash;
		__u8 is_sampling;
	};
} attention;
static __u64 attention_until;
static __u64 sampling_until;

// By a hash of addresses, class and interface: 1 more than the index of a watch that wants packets.
static volatile __u16 armed[1 << ARMED_BITS];

static __always_inline __u64 mix(__u64 digest, __u64 word)
{
	digest = (digest ^ word) * GOLDEN_RATIO_64;
	return digest ^ digest >> 29;
}

static __always_inline __u64 digest_of_hosts(const __be32 *source, const __be32 *destination)
{
	__u64 digest = settings.seed;

	for (int word = 0; word < 4; word++)
		digest = mix(digest, (__u64)source[word] << 32 | destination[word]);
	return digest;
}

static __always_inline __u64 flow_selector(__u8 protocol, __be32 ports)
{
	return (__u64)ports << 32 | (__u64)protocol << 8;
}

static __always_inline __u64 source_id(__u64 hosts, __u8 monitored, __be16 port,
				       __be32 version_class_label)
{
	__u64 label = bpf_ntohl(version_class_label) & FLOW_LABEL_MASK;

	return mix(hosts, label << 40 | (__u64)port << 24 | SELECTS_SOURCE | monitored);
}

// The compiler must keep the mask, or the verifier would not see it.
static __always_inline __u64 within(__u64 index, __u64 size)
{
	barrier_var(index);
	return index & (size - 1);
}

#define SOURCE(index) (&sources[within(index, TABLE_SIZE)])
#define WATCH(index) (&watches[within(index, TABLE_SIZE)])

// Defines a function that gives the index of an id, or NO_ENTRY. With `adds`, an id that is not
// there gets a blank entry if one is free.
#define DEFINE_FIND(name, ENTRY) \
	__noinline int name(__u64 id, __u32 adds, __u64 now) \
	{ \
		__u32 first = (id >> 32) % (TABLE_SIZE / WAYS) * WAYS; \
\
		for (__u32 way = 0; way < WAYS; way++) \
			if (ENTRY(first + way)->id == id) \
				return (int)(first + way); \
		for (__u32 way = 0; adds && way < WAYS; way++) { \
			typeof(ENTRY(0)) entry = ENTRY(first + way); \
\
			if (entry->id && entry->used_at + ENTRY_LIFETIME > now) \
				continue; \
			__builtin_memset(entry, 0, sizeof(*entry)); \
			entry->used_at = now; \
			entry->id = id; \
			return (int)(first + way); \
		} \
		return NO_ENTRY; \
	}

DEFINE_FIND(find_source, SOURCE)
DEFINE_FIND(find_watch_by_id, WATCH)

static __always_inline __u32 find_watch(__u64 traffic, __u32 ifindex, bool adds, __u64 now)
{
	__u32 index = find_watch_by_id(mix(traffic, ifindex), adds, now);

	if (index != NO_ENTRY && adds) {
		WATCH(index)->traffic = traffic;
		WATCH(index)->used_at = now;
	}
	return index;
}

// The index of the leaf that a watch's packets join, or 0. `watch` may be NULL.
static __always_inline __u32 leaf_of(const struct watch *watch, const struct interface *interface)
{
	if (interface->leaves == 1)
		return interface->link + 1;
	return watch && watch->generation == interface->generation ? watch->leaf : 0;
}

// The ifindex of the IFB that the monitored traffic comes through, or 0. `watch` may be NULL.
static __always_inline __u32 shaper_of(const struct source *source, const struct watch *watch,
				       __u64 now)
{
	if (watch && watch->traffic_seen + TRAFFIC_MEMORY > now)
		return watch->shaper_seen + TRAFFIC_MEMORY > watch->traffic_seen ? watch->shaper
										 : 0;
	return source->shaper_seen + SHAPER_LIFETIME > source->used_at ? source->shaper : 0;
}

static __always_inline bool wants_packets(const struct watch *watch, __u64 now)
{
	return watch->used_at + ENTRY_LIFETIME > now &&
	       (now >= watch->due || now < watch->timed_until);
}

static __always_inline __u32 arming_word(const struct ipv6 *ip)
{
	return ip->source[3] * 3 + ip->destination[3] + ip->destination[1];
}

static __always_inline volatile __u16 *arming_of(__u32 word, __u32 class, __u32 ifindex)
{
	return &armed[(word + (class << 8) + ifindex) * GOLDEN_RATIO_32 >> (32 - ARMED_BITS)];
}

static __always_inline void hold_attention(volatile __u8 *reason, __u64 now)
{
	if (attention_until < now + ENTRY_LIFETIME / 2)
		attention_until = now + ENTRY_LIFETIME;
	if (!*reason)
		*reason = true;
}

static __always_inline void relax_attention(void)
{
	__u64 now = bpf_ktime_get_coarse_ns();

	if (now > sampling_until)
		attention.is_sampling = false;
	if (now < attention_until)
		return;
	attention.is_armed = false;
	attention.expects_hash = false;
}
