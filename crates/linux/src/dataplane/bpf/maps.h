// SPDX-License-Identifier: MIT OR GPL-2.0-only
// All that the data plane shares with its daemon. Rust gets these types from the skeleton.
#pragma once

#include "../../bpf/frames.h"
#include "../../bpf/map.h"

#define UNAVAILABLE 0xffffffffU

#define SELDOM(condition) __builtin_expect(!!(condition), 0)

#define MILLISECONDS 1000000ULL
#define SECONDS 1000000000ULL
#define GOLDEN_RATIO_32 0x61c88647U
#define GOLDEN_RATIO_64 0x9e3779b97f4a7c15ULL

// The interfaces whose queues are known, served or not, and their queues together.
#define MAX_DESCRIBED 4096
#define MAX_QUEUES 65536
#define NO_QUEUE UNAVAILABLE

// An interface's first neighbour has the interface's id as its adjacency. Later ones share the
// slots above the ids.
#define MAX_INTERFACE_ID 0x7fff
#define SHARED_SLOT_BITS 12
#define ADJACENCY_COUNT (MAX_INTERFACE_ID + 1 + (1 << SHARED_SLOT_BITS))

struct settings {
	// Keys the digests by which tables are indexed.
	__u64 seed;
	__u32 block;
	__u32 cpus;
	// Seconds without a probe after which a neighbour's slot may go to another.
	__u32 neighbour_lifetime;
	// A secret that tells the packets which the daemon makes arrive.
	__u32 own_mark;
	__u16 node;
	__u16 ioam_namespace;
};

const volatile struct settings settings;

struct counts {
	__u64 sent;
	__u32 depth;
	__u32 packets;
	__u32 drops;
	// The interface has no queue, so it holds nothing and counts nothing.
	__u32 is_absent;
};

enum order {
	ORDER_ARRIVAL,
	// Flows, bands or tins that the counters do not show.
	ORDER_SCHEDULED,
	// What an HTB without a default class lets past its queues.
	ORDER_BYPASS,
	// The queues of a qdisc that the kernel does not list, with the counters of all of that
	// qdisc.
	ORDER_HIDDEN,
	// No leaf, but the whole interface, whose ifindex is the handle.
	ORDER_LINK,
};

// A qdisc in which packets wait, and the daemon's gauge for it. The daemon maps these.
struct queue {
	__u64 service_rate; // bytes a second; 0 if unknown
	__u32 handle;
	__u32 parent;
	enum order order;
	__u32 in_delay_line;
	__u32 congested_above;
	__u32 capacity_kbps;
	__u32 drops_per_second;
	__u32 marks_per_second;
	__u16 utilization;
	__u8 is_dropping;
	// A tap sees packets leave it.
	__u8 is_timed;
	// A shaper above holds its next packet.
	__u32 is_peeked;

	// The programs write the rest. The daemon clears this, and measures queues that are in use.
	__u32 was_read;
	// Of the qdisc, or of the interface. It is checked before each use.
	__u64 address;
	// As of the start of a search.
	__u64 arrivals;
	// As of the daemon's last request.
	struct counts sampled;
};

// What the kernel's ECMP goes by.
enum hashing {
	HASHING_UNKNOWN,
	// Policy 0, which hashes the first Next Header, and so would separate a probe from its
	// flow.
	HASHING_FIRST_HEADER,
	// Policy 1: a hash that the packet has come with, and else its addresses and ports.
	HASHING_REUSED,
	// Policies 2 and 3.
	HASHING_FIELDS,
	// IPv4's policies 0 and 2.
	HASHING_ADDRESSES,
};

enum role {
	// Not named, so Falcon's packets neither come nor go by it.
	ROLE_OUTSIDE,
	ROLE_SERVED,
	// The parent of a served VLAN or macvlan. Only its own frames are outside.
	ROLE_PARENT,
	// The port of a served bridge.
	ROLE_PORT,
	// Packets only pass through it on their way to another interface.
	ROLE_PASSAGE,
	// The same, on their way in.
	ROLE_IFB,
};

struct interface {
	__u32 id;
	enum role role;
	enum hashing hashing;
	enum hashing ipv4_hashing;
	// One of its own, or 0.
	__be32 ipv4_address;
	// The ifindex that routing sees a packet arrive on: for a member, that of its bond.
	__u32 routed_as;
	// The picoseconds of the policer's time that a byte takes.
	__u32 byte_time;
	// Its index in `queues`. Its leaves follow there, in the order of their parents.
	__u32 link;
	__u32 leaves;
	// Changes when the leaves do.
	__u32 generation;
	// What the operator says: an index in `queues`, NO_QUEUE, or 0 to observe.
	__u32 named[DSCP_COUNT];
	__u8 own_mac[6];
	// It sends through other interfaces.
	__u8 is_stacked;
	// It picks and admits packets by their addresses, as WireGuard and tun do.
	__u8 goes_by_address;
	// It keeps nothing of a packet but its hash, as WireGuard does.
	__u8 keeps_only_hash;
};

struct neighbour {
	// The interface id above the MAC address, so that one store claims a slot. 0 if free.
	__u64 key;
	__u32 ifindex;
	__u32 last_seen;
	__u8 own_mac[6];
};

// From ifindex to an index in `interfaces`. A hash map would hand a replaced value's memory to the
// next update while a packet still reads it.
MAP(slots, HASH, MAX_DESCRIBED, __u32, __u32, 0);

MAP(interfaces, ARRAY, MAX_DESCRIBED, __u32, struct interface, 0);

MAP(queues, ARRAY, MAX_QUEUES, __u32, struct queue, BPF_F_MMAPABLE);

MAP(neighbours, ARRAY, ADJACENCY_COUNT, __u32, struct neighbour, 0);

MAP(counters, PERCPU_ARRAY, OUTCOME_COUNT, __u32, __u64, 0);

// Indexed like `interfaces`. The time until which probes and replies have used up their share of
// the link.
MAP(policers, ARRAY, MAX_DESCRIBED, __u32, __u64, 0);

struct policy {
	// A bit for each DSCP that has priority.
	__u64 return_classes;
	__u32 has_keys;
	__u32 has_untrusted;
	// Some interface has queues that only a packet of the monitored class can show.
	__u32 needs_copies;
	__u32 has_grants;
};

MAP(policies, ARRAY, 1, __u32, struct policy, 0);

// As SipHash reads it: two little-endian halves.
struct secret {
	__u64 halves[2];
};

// By id. A reload adds before it removes, so this map and the next have room for two sets.
MAP(keys, HASH, 2 * MAX_KEYS, __u32, struct secret, BPF_F_NO_PREALLOC);

#define MAX_UNTRUSTED 4096
#define MAX_GRANTS 512

enum trust {
	TRUST_FULL,
	TRUST_AGGREGATE,
	TRUST_ANONYMOUS,
	// The hosts that this node answers, and those that it names talkers to.
	GRANT_ANSWER = 4,
	GRANT_TALKERS = 8,
	// With either, so that no IPv6 prefix holds a mapped address.
	GRANT_TO_IPV4 = 16,
};

struct trusted_prefix {
	__u32 bits;
	enum trust trust;
	__be32 address[4];
};

MAP(prefixes, LPM_TRIE, 2 * (MAX_UNTRUSTED + MAX_GRANTS), struct trusted_prefix, __u8,
    BPF_F_NO_PREALLOC);

static __always_inline struct policy policy(void)
{
	__u32 only = 0;
	const struct policy *found = bpf_map_lookup_elem(&policies, &only);

	return found ? *found : (struct policy){};
}

static __always_inline const struct interface *interface_of(__u32 ifindex)
{
	const __u32 *slot = bpf_map_lookup_elem(&slots, &ifindex);

	return slot ? bpf_map_lookup_elem(&interfaces, slot) : NULL;
}

static __always_inline struct queue *queue_at(__u32 index)
{
	return bpf_map_lookup_elem(&queues, &index);
}

static __always_inline void count(enum outcome outcome)
{
	__u32 key = outcome;
	__u64 *packets = bpf_map_lookup_elem(&counters, &key);

	if (packets)
		*packets += 1;
}
