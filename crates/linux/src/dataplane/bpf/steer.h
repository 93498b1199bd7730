// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sends a P that follows a flow (F4), or rides on its data (F3), the way of that flow.
//
// Linux's default ECMP hash takes in the first Next Header, which in P is Hop-by-Hop. So the route
// is looked up here, with the flow's protocol. Under the other policies the kernel is right by
// itself.
#pragma once

#include "packet.h"

#define FAMILY_IPV6 10
#define FLOW_LABEL_MASK 0xfffffU
#define DSCP_SHIFT 22
#define NOT_STEERED 0
#define UDP_HEADER_LEN 8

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

// Gives a verdict, or NOT_STEERED to leave the packet to the kernel.
static __noinline int steer(struct __sk_buff *skb, struct packet *packet, __u32 routed_as)
{
	__u32 label = bpf_ntohl(packet->ip.version_class_label) & FLOW_LABEL_MASK;
	struct bpf_fib_lookup route = {.family = FAMILY_IPV6, .ifindex = routed_as};

	if (packet->ip.hop_limit <= 1 || !find_flow(skb, packet, &route))
		return NOT_STEERED;
	route.flowinfo = bpf_htonl((__u32)packet->option.monitored << DSCP_SHIFT | label);
	__builtin_memcpy(route.ipv6_src, packet->ip.source, sizeof(route.ipv6_src));
	__builtin_memcpy(route.ipv6_dst, packet->ip.destination, sizeof(route.ipv6_dst));
	long found = bpf_fib_lookup(skb, &route, sizeof(route), 0);
	if (found != BPF_FIB_LKUP_RET_SUCCESS && found != BPF_FIB_LKUP_RET_NO_NEIGH)
		return NOT_STEERED;

	__u8 hop_limit = packet->ip.hop_limit - 1;
	if (STORE(skb, IPV6_AT + offsetof(struct ipv6, hop_limit), &hop_limit))
		return NOT_STEERED;
	struct bpf_redir_neigh next_hop = {.nh_family = FAMILY_IPV6};
	__builtin_memcpy(next_hop.ipv6_nh, route.ipv6_dst, sizeof(next_hop.ipv6_nh));
	return (int)bpf_redirect_neigh(route.ifindex, &next_hop, sizeof(next_hop), 0);
}
