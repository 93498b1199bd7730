// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps a probe that follows a flow (F4), or rides on its data (F3), on that flow's path.
//
// The kernel forwards the probe, so the firewall sees it leave by the link that it does leave by.
// Meanwhile it has the flow's DSCP, for rules that route by that. Linux's default ECMP hash
// includes the first Next Header, which in a probe is Hop-by-Hop, so the probe also gets a flow
// label that compensates.
#pragma once

#include "detour.h"

#define FOLLOW_PORTS_AT 4
#define HASHED_SLOTS 4096
// Enough for a next hop with a fortieth of the weight.
#define PROBE_LABEL_TRIES 256

// By ifindex: whether a packet has ever come with a hash, from a NIC or over veth from its socket.
// A probe cannot have that hash. Interfaces that share a slot only leave more probes unverified.
static bool brings_hashes[HASHED_SLOTS];

static __always_inline void note_hash(const struct __sk_buff *skb)
{
	if (!skb->hash)
		return;
	// Read first, so that the CPUs go on sharing the cache line.
	volatile bool *slot = &brings_hashes[skb->ifindex % HASHED_SLOTS];
	if (SELDOM(!*slot))
		*slot = true;
}

// Finds the protocol and the ports of the flow that a probe follows or rides on, if there is one.
static __always_inline bool find_flow(struct __sk_buff *skb, const struct packet *packet,
				      __u8 *protocol, __be32 *ports)
{
	__u32 at = packet->header_end;

	*protocol = packet->option.next_header;
	if (*protocol == NEXT_DESTINATION_OPTIONS) {
		if (LOAD(skb, at, protocol))
			return false;
		at += FOLLOW_OPTIONS_LEN;
	} else if (*protocol != NEXT_UDP || at + UDP_HEADER_LEN >= packet->end) {
		return false;
	}
	return at + sizeof(*ports) <= packet->end && !LOAD(skb, at, ports);
}

// Gives the probe a label that hashes to its flow's next hop, and says whether that hop is known.
static __always_inline bool borrow_label(struct __sk_buff *skb, struct packet *packet,
					 struct lookups *all, struct detour *detour)
{
	all->wanted = all->query;
	long found = bpf_fib_lookup(skb, &all->wanted, sizeof(all->wanted), 0);
	if (found != BPF_FIB_LKUP_RET_SUCCESS && found != BPF_FIB_LKUP_RET_NO_NEIGH)
		return false;
	detour->routed_as = all->wanted.ifindex;
	if (found == BPF_FIB_LKUP_RET_SUCCESS)
		__builtin_memcpy(detour->mac, all->wanted.dmac, MAC_LEN);
	all->query.l4_protocol = NEXT_HOP_BY_HOP;
	packet->ip.version_class_label ^= bpf_htonl(find_label(skb, all, PROBE_LABEL_TRIES, true));
	return !STORE(skb, IPV6_AT, &packet->ip.version_class_label);
}

// Vouches for the probe if it is sure to get the flow's route. A copy takes the monitored class for
// good.
__noinline int steer(struct __sk_buff *skb, struct packet *packet, const struct interface *arrival,
		     __u32 is_copy)
{
	__u8 protocol = 0;
	__be32 ports = 0;

	if (!packet || !arrival)
		return 0;
	bool is_ipv4 = FRAME_BITS & FRAME_IPV4;
	enum hashing hashing = is_ipv4 ? arrival->ipv4_hashing : arrival->hashing;
	// Only an envelope that imitates the flow has its ports.
	if (is_ipv4 && hashing != HASHING_ADDRESSES && packet->outer.ip.protocol == NEXT_UDP &&
	    packet->outer.udp_len)
		hashing = HASHING_UNKNOWN;
	bool follows = hashing != HASHING_UNKNOWN && packet->ip.hop_limit > 1 &&
		       find_flow(skb, packet, &protocol, &ports);
	if (!follows && !is_copy)
		return 0;
	struct detour *detour = begin_detour(skb, packet);
	detour->is_steered = true;
	detour->is_copy = is_copy;
	if (!set_class(skb, packet, packet->option.monitored) || !follows)
		return 0;

	if (hashing == HASHING_FIRST_HEADER) {
		struct lookups *all = route_query(&packet->ip, arrival->routed_as);

		if (!all)
			return 0;
		all->query.l4_protocol = protocol;
		__builtin_memcpy(&all->query.sport, &ports, sizeof(ports));
		if (!borrow_label(skb, packet, all, detour))
			return 0;
	}
	__u8 before = packet->option.initial_hop_limit - packet->ip.hop_limit;
	if (hashing != HASHING_REUSED || !brings_hashes[skb->ifindex % HASHED_SLOTS])
		recount_vouched(skb, packet, before, before + 1);
	return 0;
}

static __always_inline bool is_misrouted(struct __sk_buff *skb, const struct detour *detour)
{
	__u64 expected = 0;
	__u64 mac = 0;

	if (!detour->routed_as)
		return false;
	__builtin_memcpy(&expected, detour->mac, MAC_LEN);
	if (!(FRAME_BITS & FRAME_BARE))
		bpf_skb_load_bytes(skb, 0, &mac, MAC_LEN);
	return detour->routed_as != skb->ifindex || (expected && mac && mac != expected);
}

// Stops vouching for the probe if it was routed by what the lookup could not see, such as a
// firewall mark. A bond, too, picks its member by a hash of its own, or by turns. `detour` may be
// NULL.
__noinline int end_steering(struct __sk_buff *skb, struct packet *packet,
			    const struct detour *detour, __u32 routed_as)
{
	if (!packet)
		return 0;
	__u8 distance = packet->option.initial_hop_limit - packet->ip.hop_limit;
	if (distance && (routed_as != skb->ifindex || (detour && is_misrouted(skb, detour))))
		recount_vouched(skb, packet, distance, distance - 1);
	if (detour && detour->is_steered)
		restore_first_word(skb, packet, detour,
				   FLOW_LABEL_MASK |
				       (detour->is_copy ? 0 : DSCP_MASK << DSCP_SHIFT));
	return 0;
}
