// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Lets the kernel forward a packet of Falcon's, through its firewall, and yet choose its link.
//
// The ingress hook changes what routing goes by, and notes that here under the packet's `tc_index`.
// The egress hook changes it back.
#pragma once

#include "extension.h"

#define FIB_LOOKUP_SKIP_NEIGH (1U << 2)
#define DETOUR_TAG 0x4000U
#define DETOUR_COUNT 0x2000U
// Of a copy that has just been made.
#define COPY_TAG 0x7fffU

struct detour {
	// Tells the packet from an earlier one that had the same tag.
	__be32 nonce;
	__be32 version_class_label;
	struct address destination;
	// The interface that routing should pick, or 0 if that is not known.
	__u32 routed_as;
	// For a reply, the adjacency that it is for.
	__u16 adjacency;
	// For a probe, the next hop that routing should pick, or zeros.
	__u8 mac[MAC_LEN];
	// Its class and label may have been changed.
	bool is_steered;
	bool is_copy;
	// Its hop limit had ended, and has been raised.
	bool expires;
	__u8 grants;
	// A reply that may leave by its adjacency even if the firewall saw it leave by another
	// link.
	bool may_cross;
};

static struct detour detours[DETOUR_COUNT];
static __u32 next_detour;

// In a per-CPU map, to stay within BPF's 512-byte stack.
struct lookups {
	struct bpf_fib_lookup query;
	struct bpf_fib_lookup result;
	struct bpf_fib_lookup wanted;
};

MAP(lookups, PERCPU_ARRAY, 1, __u32, struct lookups, 0);

static __always_inline struct detour *begin_detour(struct __sk_buff *skb,
						   const struct packet *packet)
{
	__u32 tag = DETOUR_TAG | __sync_fetch_and_add(&next_detour, 1) % DETOUR_COUNT;
	struct detour *detour = &detours[within(tag, DETOUR_COUNT)];

	*detour = (struct detour){.nonce = packet->option.sequence_and_nonce[2]};
	detour->version_class_label = packet->ip.version_class_label;
	skb->tc_index = tag;
	return detour;
}

static __always_inline bool is_on_detour(const struct __sk_buff *skb)
{
	return (skb->tc_index & ~(DETOUR_COUNT - 1)) == DETOUR_TAG;
}

// NULL if so many have begun since that it is forgotten.
static __always_inline struct detour *detour_of(const struct __sk_buff *skb,
						const struct packet *packet)
{
	struct detour *detour = &detours[within(skb->tc_index, DETOUR_COUNT)];

	return detour->nonce == packet->option.sequence_and_nonce[2] ? detour : NULL;
}

// Prepares the FIB lookup that routing would make for a packet that has arrived on `ifindex`.
static __always_inline struct lookups *route_query(const struct ipv6 *ip, __u32 ifindex)
{
	__u32 only = 0;
	struct lookups *all = bpf_map_lookup_elem(&lookups, &only);

	if (!all)
		return NULL;
	all->query = (struct bpf_fib_lookup){.family = FAMILY_IPV6, .ifindex = ifindex};
	all->query.flowinfo =
	    ip->version_class_label & bpf_htonl(DSCP_MASK << DSCP_SHIFT | FLOW_LABEL_MASK);
	__builtin_memcpy(all->query.ipv6_src, ip->source, sizeof(ip->source));
	__builtin_memcpy(all->query.ipv6_dst, ip->destination, sizeof(ip->destination));
	return all;
}

// The same for either family.
static __always_inline struct lookups *any_route_query(struct __sk_buff *skb,
						       const struct packet *packet, __u32 ifindex)
{
	struct lookups *all = route_query(&packet->ip, ifindex);

	if (all && FRAME_BITS & FRAME_IPV4) {
		all->query = (struct bpf_fib_lookup){.family = FAMILY_IPV4, .ifindex = ifindex};
		all->query.ipv4_src = packet->outer.ip.source;
		all->query.ipv4_dst = packet->outer.ip.destination;
	}
	return all;
}

// Whether that lookup, with the low bits of its flow label flipped by `flip`, gets the wanted
// interface, and with `is_exact` the wanted next hop.
__noinline int is_routed_as_wanted(struct __sk_buff *skb, struct lookups *all, __u32 flip,
				   __u32 is_exact)
{
	__u32 differs = 0;

	if (!all)
		return false;
	all->result = all->query;
	all->result.flowinfo ^= bpf_htonl(flip);
	if (bpf_fib_lookup(skb, &all->result, sizeof(all->result), FIB_LOOKUP_SKIP_NEIGH))
		return false;
	for (int word = 0; word < 4; word++)
		differs |= all->result.ipv6_dst[word] ^ all->wanted.ipv6_dst[word];
	return all->result.ifindex == all->wanted.ifindex && !(is_exact && differs);
}

// Linux's default ECMP hash takes in the flow label, so some label gets each next hop. Gives what
// turns the packet's label into that, or 0.
__noinline int find_label(struct __sk_buff *skb, struct lookups *all, __u32 tries, __u32 is_exact)
{
	for (__u32 flip = 0; flip < tries && flip < 256; flip++)
		if (is_routed_as_wanted(skb, all, flip, is_exact))
			return (int)flip;
	return 0;
}

// The ECN bits stay as they have become.
static __always_inline bool restore_first_word(struct __sk_buff *skb, struct packet *packet,
					       const struct detour *detour, __u32 bits)
{
	__be32 *word = &packet->ip.version_class_label;

	*word ^= (*word ^ detour->version_class_label) & bpf_htonl(bits);
	return !STORE(skb, IPV6_AT, word);
}
