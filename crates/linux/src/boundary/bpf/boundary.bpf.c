// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps FALCON within its domain, and others out of its class (F31). It needs no daemon.

#include "headers.h"

#define ETHERTYPE_AT 12
#define IPV6_DSCP_SHIFT 6
#define IPV4_DSCP_SHIFT 2
#define DSCP_MASK 0x3f
#define IPV4_CHECKSUM_AT 10
#define LINK_SCOPE 2
#define LOOPBACK_IFINDEX 1

struct ipv6 {
	__be16 start;
	__be16 label;
	__be16 payload_len;
	__u8 next_header;
	__u8 hop_limit;
	__be32 source[4];
	__be32 destination[4];
};

// Whether the router forwards the packet, and is neither its source nor its destination. `route`
// has the packet's addresses. One that cannot be looked up counts as in transit.
static __always_inline bool is_in_transit(struct __sk_buff *skb, struct bpf_fib_lookup *route,
					  bool is_leaving)
{
	if (is_leaving)
		return skb->ingress_ifindex;
	route->ifindex = skb->ifindex;
	long found = bpf_fib_lookup(skb, route, sizeof(*route), 0);
	// Linux forwards IPv6 whatever one interface's switch says, and routes a port's frames by
	// its bridge or bond. The loopback interface has the setting of the router as a whole.
	if (found == BPF_FIB_LKUP_RET_FWD_DISABLED) {
		route->ifindex = LOOPBACK_IFINDEX;
		found = bpf_fib_lookup(skb, route, sizeof(*route), 0);
	}
	// A tagged frame is routed by its VLAN's interface, which may forward where this does not.
	return found != BPF_FIB_LKUP_RET_NOT_FWDED &&
	       (found != BPF_FIB_LKUP_RET_FWD_DISABLED || skb->vlan_present);
}

static __always_inline enum verdict judge_ipv6(struct __sk_buff *skb, __u32 at,
					       const struct policy *policy, bool is_leaving)
{
	struct prefix destination = {.bits = 128};
	struct ipv6 ip;

	if (LOAD(skb, at, &ip))
		return VERDICT_TRUNCATED;
	__builtin_memcpy(destination.address, ip.destination, sizeof(ip.destination));
	if (bpf_ntohl(ip.destination[0]) == settings.block ||
	    (policy->has_other_blocks && bpf_map_lookup_elem(&other_blocks, &destination)))
		return VERDICT_SID;
	if (is_bare_probe(skb, at + sizeof(ip), ip.payload_len))
		return VERDICT_FALCON_OPTION;
	enum verdict verdict = judge_headers(skb, at + sizeof(ip), ip.next_header);
	__u16 start = bpf_ntohs(ip.start);
	if (verdict != VERDICT_PASSED ||
	    !(policy->return_classes >> (start >> IPV6_DSCP_SHIFT & DSCP_MASK) & 1))
		return verdict;

	struct bpf_fib_lookup route = {.family = FAMILY_IPV6};
	__u32 prefix = bpf_ntohl(ip.destination[0]) >> 16;
	bool is_routed_group = prefix >> 8 == 0xff && (prefix & 0xf) > LINK_SCOPE;
	__builtin_memcpy(route.ipv6_src, ip.source, sizeof(ip.source));
	__builtin_memcpy(route.ipv6_dst, ip.destination, sizeof(ip.destination));
	if ((is_leaving || !is_routed_group) && !is_in_transit(skb, &route, is_leaving))
		return VERDICT_PASSED;
	ip.start = bpf_htons(start & ~(DSCP_MASK << IPV6_DSCP_SHIFT));
	return bpf_skb_store_bytes(skb, at, &ip.start, sizeof(ip.start), BPF_F_RECOMPUTE_CSUM)
		   ? VERDICT_PASSED
		   : VERDICT_REMARKED;
}

static __always_inline enum verdict judge_ipv4(struct __sk_buff *skb, __u32 at,
					       const struct policy *policy, bool is_leaving)
{
	struct envelope envelope;
	struct ipv4 ip;

	if (LOAD(skb, at, &ip))
		return VERDICT_PASSED;
	if (!LOAD(skb, at, &envelope) && has_magic(&envelope))
		return VERDICT_FALCON_OPTION;
	if (may_hide_envelope(skb, at, &ip))
		return VERDICT_TRUNCATED;
	__u16 start = ip.version_and_len << 8 | ip.tos;
	if (!(policy->return_classes >> (start >> IPV4_DSCP_SHIFT & DSCP_MASK) & 1))
		return VERDICT_PASSED;

	struct bpf_fib_lookup route = {.family = FAMILY_IPV4};
	__u32 destination = bpf_ntohl(ip.destination);
	bool is_routed_group = destination >> 28 == 0xe && destination >> 8 != 0xe00000;
	route.ipv4_src = ip.source;
	route.ipv4_dst = ip.destination;
	bool is_on_link = destination >> 28 >= 0xe && !is_routed_group;
	if (is_on_link ||
	    ((is_leaving || !is_routed_group) && !is_in_transit(skb, &route, is_leaving)))
		return VERDICT_PASSED;
	__be16 plain = bpf_htons(start & ~(DSCP_MASK << IPV4_DSCP_SHIFT));
	// The two changes cancel out in any sum that the NIC has made.
	if (bpf_l3_csum_replace(skb, at + IPV4_CHECKSUM_AT, bpf_htons(start), plain, sizeof(plain)))
		return VERDICT_PASSED;
	bpf_skb_store_bytes(skb, at, &plain, sizeof(plain), 0);
	return VERDICT_REMARKED;
}

__noinline int judge(struct __sk_buff *skb, __u32 is_ethernet, __u32 is_leaving)
{
	__u32 only = 0;
	__u32 at = 0;
	const struct policy *policy = bpf_map_lookup_elem(&policies, &only);
	__be16 type = skb->protocol;

	if (!policy)
		return VERDICT_PASSED;
	if (!is_leaving && skb->mark && skb->mark == policy->own_mark) {
		skb->mark = 0;
		return VERDICT_PASSED;
	}
	if (is_ethernet) {
		at = ETHERTYPE_AT;
		for (int tags = 0; !LOAD(skb, at, &type) && is_tag(type); tags++, at += TAG_LEN)
			if (tags == MAX_TAGS)
				return VERDICT_TOO_DEEP;
		at += sizeof(type);
	}
	if (type == bpf_htons(ETHERTYPE_IPV6))
		return (int)judge_ipv6(skb, at, policy, is_leaving);
	if (type == bpf_htons(ETHERTYPE_IPV4))
		return (int)judge_ipv4(skb, at, policy, is_leaving);
	return VERDICT_PASSED;
}

static __always_inline int filter(struct __sk_buff *skb, bool is_ethernet, bool is_leaving)
{
	__u32 verdict = judge(skb, is_ethernet, is_leaving);

	if (verdict == VERDICT_PASSED)
		return NEXT_PROGRAM;
	__u64 *packets = bpf_map_lookup_elem(&counters, &verdict);
	if (packets)
		*packets += 1;
	return verdict == VERDICT_REMARKED ? NEXT_PROGRAM : DROP;
}

// Every release finds the filters of every other by the start of these names.
SEC("tcx/ingress")
int falcon_edge_in(struct __sk_buff *skb)
{
	return filter(skb, true, false);
}

SEC("tcx/egress")
int falcon_edge_out(struct __sk_buff *skb)
{
	return filter(skb, true, true);
}

// For tunnels and other links without Ethernet headers.
SEC("tcx/ingress")
int falcon_edge_ip_in(struct __sk_buff *skb)
{
	return filter(skb, false, false);
}

SEC("tcx/egress")
int falcon_edge_ip_out(struct __sk_buff *skb)
{
	return filter(skb, false, true);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
