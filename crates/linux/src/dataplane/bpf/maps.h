// SPDX-License-Identifier: MIT OR GPL-2.0-only
// All that the data plane shares with its daemon. Rust gets these types from the skeleton.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "constants.h"

#define UNAVAILABLE 0xffffffffU

// Enough for one queue on each transmit ring of a large NIC.
#define MAX_QUEUES 256

// An interface's first neighbour has the interface's id as its adjacency. Later ones share the
// slots above the ids.
#define MAX_INTERFACE_ID 0x7fff
#define SHARED_SLOT_BITS 12
#define ADJACENCY_COUNT (MAX_INTERFACE_ID + 1 + (1 << SHARED_SLOT_BITS))

struct settings {
	__u32 block;
	__u32 cpus;
	// Seconds without a P after which a neighbour's slot may go to another.
	__u32 neighbour_lifetime;
	__u16 node;
	__u16 ioam_namespace;
};

const volatile struct settings settings;

enum place {
	PLACE_ROOT,
	// The qdisc of the transmit ring numbered `handle`, under a multi-queue root.
	PLACE_RING,
	// The qdisc with this `handle` and `parent`.
	PLACE_CHILD,
};

// Where to find one qdisc, and the daemon's gauge for it. Never its depth.
struct queue {
	__u64 service_rate; // bytes a second; 0 if unknown
	enum place place;
	__u32 handle;
	__u32 parent;
	__u32 congested_above;
	__u32 capacity_kbps;
	__u32 utilization;
};

// The queues that a class may use, of which the deepest is reported.
struct traffic_class {
	__u16 first;
	__u16 count;
	// The FIFO that a P or P' of this class is known to wait in, or UNAVAILABLE.
	__u32 waits_in;
};

// What the kernel's ECMP goes by.
enum hashing {
	HASHING_UNKNOWN,
	// Policy 0, which takes in the first Next Header, and so would part a P from its flow.
	HASHING_FIRST_HEADER,
	// Policy 1: a hash that the packet has come with, and else its addresses and ports.
	HASHING_REUSED,
	// Policies 2 and 3.
	HASHING_FIELDS,
};

struct interface {
	__u32 id;
	enum hashing hashing;
	// The ifindex that routing sees a packet arrive on: for a member, that of its bond.
	__u32 routed_as;
	// The picoseconds of the policer's time that a byte takes.
	__u32 byte_time;
	struct traffic_class classes[DSCP_COUNT];
	struct queue queues[MAX_QUEUES];
};

struct neighbour {
	// The interface id above the MAC address, so that one store claims a slot. 0 if free.
	__u64 key;
	__u32 ifindex;
	__u32 last_seen;
	__u8 own_mac[6];
};

// From ifindex to a place in `interfaces`. The daemon sizes both. Gauges are rewritten often, and a
// hash map would hand a replaced value's memory to the next update while a packet still reads it.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, __u32);
	__type(value, __u32);
} slots SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct interface);
} interfaces SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, ADJACENCY_COUNT);
	__type(key, __u32);
	__type(value, struct neighbour);
} neighbours SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, OUTCOME_COUNT);
	__type(key, __u32);
	__type(value, __u64);
} counters SEC(".maps");

// By the same place. The time until which P and P' have used up their part of the link.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, __u64);
} policers SEC(".maps");

struct policy {
	// A bit for each DSCP that has priority.
	__u64 return_classes;
	__u32 has_keys;
	__u32 has_untrusted;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct policy);
} policies SEC(".maps");

// As SipHash reads it: two little-endian halves.
struct secret {
	__u64 halves[2];
};

// By id. A reload adds before it removes, so this map and the next have room for two sets.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 2 * MAX_KEYS);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, __u32);
	__type(value, struct secret);
} keys SEC(".maps");

#define MAX_UNTRUSTED 4096

enum trust { TRUST_FULL, TRUST_AGGREGATE, TRUST_ANONYMOUS };

struct trusted_prefix {
	__u32 bits;
	enum trust trust;
	__be32 address[4];
};

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(max_entries, 2 * MAX_UNTRUSTED);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct trusted_prefix);
	__type(value, __u8);
} untrusted SEC(".maps");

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

static __always_inline void count(enum outcome outcome)
{
	__u32 key = outcome;
	__u64 *packets = bpf_map_lookup_elem(&counters, &key);

	if (packets)
		*packets += 1;
}
