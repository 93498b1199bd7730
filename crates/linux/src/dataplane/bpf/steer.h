// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sends a P that follows a flow (F4), or rides on its data (F3), the way of that flow.
//
// Linux's default ECMP hash takes in the first Next Header, which in P is Hop-by-Hop. So the route
// is looked up here, with the flow's protocol. Under the other policies such a lookup hashes
// differently from forwarding, so the kernel routes P, which has the flow's DSCP meanwhile.
#pragma once

#include "extension.h"

#define FAMILY_IPV6 10
#define FLOW_LABEL_MASK 0xfffffU
#define DSCP_SHIFT 22
#define NOT_STEERED 0
#define UDP_HEADER_LEN 8
#define DSCP_MASK (DSCP_COUNT - 1U)
// Above a DSCP in `tc_index`, which routing neither reads nor changes.
#define OWN_CLASS_TAG 0xfa00U
#define HASHED_SLOTS 4096

// By ifindex: whether a packet has ever come with a hash, from a NIC or over veth from its socket.
// P cannot have that hash. Interfaces that share a slot only doubt more than they need to.
static bool brings_hashes[HASHED_SLOTS];

static __always_inline void note_hash(const struct __sk_buff *skb)
{
	// Read first, so that the CPUs go on sharing the cache line.
	volatile bool *slot = &brings_hashes[skb->ifindex % HASHED_SLOTS];

	if (skb->hash && !*slot)
		*slot = true;
}

static __always_inline __u32 class_of(const struct packet *packet)
{
	return bpf_ntohl(packet->ip.version_class_label) >> DSCP_SHIFT & DSCP_MASK;
}

static __always_inline bool set_class(struct __sk_buff *skb, struct packet *packet, __u32 class)
{
	packet->ip.version_class_label ^= bpf_htonl((class_of(packet) ^ class) << DSCP_SHIFT);
	return !STORE(skb, IPV6_AT, &packet->ip.version_class_label);
}

// Lets rules that route by DSCP take P for a packet of the monitored class.
static __always_inline bool borrow_class(struct __sk_buff *skb, struct packet *packet)
{
	if (class_of(packet) == packet->option.monitored)
		return true;
	skb->tc_index = OWN_CLASS_TAG | class_of(packet);
	return set_class(skb, packet, packet->option.monitored);
}

static __always_inline void restore_class(struct __sk_buff *skb, struct packet *packet)
{
	if ((skb->tc_index & ~DSCP_MASK) != OWN_CLASS_TAG)
		return;
	set_class(skb, packet, skb->tc_index & DSCP_MASK);
	skb->tc_index = 0;
}

// Finds the protocol and the ports of the flow that a P follows or rides on, if there is one.
static __always_inline bool find_flow(struct __sk_buff *skb, const struct packet *packet,
				      struct bpf_fib_lookup *route)
{
	__u8 protocol = packet->option.next_header;
	__u32 at = packet->header_end;
	__be16 ports[2];

	if (protocol == NEXT_DESTINATION_OPTIONS) {
		if (LOAD(skb, at, &protocol))
			return false;
		at += FOLLOW_OPTIONS_LEN;
	} else if (protocol != NEXT_UDP || at + UDP_HEADER_LEN >= packet->end) {
		return false;
	}
	if (at + sizeof(ports) > packet->end || LOAD(skb, at, &ports))
		return false;
	route->l4_protocol = protocol;
	route->sport = ports[0];
	route->dport = ports[1];
	return true;
}

// Gives a verdict, or NOT_STEERED if the lookup cannot stand in for the kernel's forwarding.
static __always_inline int forward(struct __sk_buff *skb, const struct packet *packet,
				   struct bpf_fib_lookup *route)
{
	__u32 label = bpf_ntohl(packet->ip.version_class_label) & FLOW_LABEL_MASK;

	route->flowinfo = bpf_htonl((__u32)packet->option.monitored << DSCP_SHIFT | label);
	__builtin_memcpy(route->ipv6_src, packet->ip.source, sizeof(route->ipv6_src));
	__builtin_memcpy(route->ipv6_dst, packet->ip.destination, sizeof(route->ipv6_dst));
	long found = bpf_fib_lookup(skb, route, sizeof(*route), 0);
	if (found != BPF_FIB_LKUP_RET_SUCCESS && found != BPF_FIB_LKUP_RET_NO_NEIGH)
		return NOT_STEERED;

	__u8 hop_limit = packet->ip.hop_limit - 1;
	if (STORE(skb, IPV6_AT + offsetof(struct ipv6, hop_limit), &hop_limit))
		return NOT_STEERED;
	struct bpf_redir_neigh next_hop = {.nh_family = FAMILY_IPV6};
	__builtin_memcpy(next_hop.ipv6_nh, route->ipv6_dst, sizeof(next_hop.ipv6_nh));
	return (int)bpf_redirect_neigh(route->ifindex, &next_hop, sizeof(next_hop), 0);
}

// Gives a verdict, or NOT_STEERED to leave the packet to the kernel. Vouches for P if it is sure
// to get the flow's route.
static __noinline int steer(struct __sk_buff *skb, struct packet *packet,
			    const struct interface *arrival)
{
	struct bpf_fib_lookup route = {.family = FAMILY_IPV6, .ifindex = arrival->routed_as};
	__u8 before = packet->option.initial_hop_limit - packet->ip.hop_limit;
	enum hashing hashing = arrival->hashing;

	if (hashing == HASHING_UNKNOWN || packet->ip.hop_limit <= 1 ||
	    !find_flow(skb, packet, &route))
		return NOT_STEERED;
	int verdict = hashing == HASHING_FIRST_HEADER ? forward(skb, packet, &route) : NOT_STEERED;
	if (verdict == NOT_STEERED &&
	    (!borrow_class(skb, packet) || hashing == HASHING_FIRST_HEADER))
		return NOT_STEERED;
	if (hashing != HASHING_REUSED || !brings_hashes[skb->ifindex % HASHED_SLOTS])
		recount_vouched(skb, packet, before, before + 1);
	return verdict;
}

// A bond picks its member by a hash of its own, or by turns, so the node takes its word back.
static __always_inline void doubt_member(struct __sk_buff *skb, const struct packet *packet,
					 const struct interface *departure)
{
	__u8 distance = packet->option.initial_hop_limit - packet->ip.hop_limit;

	if (departure->routed_as != skb->ifindex && distance)
		recount_vouched(skb, packet, distance, distance - 1);
}
