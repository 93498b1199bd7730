// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The transit role on tcx. `falcon_proto::transit` is its twin in Rust, and tests compare their
// bytes. Numbers such as F13 name requirements in docs/conformance.md.
//
// The programs here are those on the hooks, and all that an ordinary packet pays for. They hand any
// other packet to one of two large ones.

#include "arrive.h"
#include "depart.h"
#include "survey.h"

// One for each hook, since a program may call only those that were loaded for the same hook.
struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__array(values, int(struct __sk_buff *));
} on_arrival SEC(".maps") = {.values = {falcon_arrive}};

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__array(values, int(struct __sk_buff *));
} on_departure SEC(".maps") = {.values = {falcon_depart}};

static __always_inline int hand_over(struct __sk_buff *skb, void *handler, __u32 frame_bits)
{
	skb->cb[0] = frame_bits & FRAME_BARE ? network_offset(skb) : sizeof(struct ethernet);
	FRAME_BITS = frame_bits;
	bpf_tail_call(skb, handler, 0);
	return NEXT_PROGRAM;
}

// Points `ip` at the IPv6 header, for which `copy` is room. Gives false if it needs a closer look.
static __always_inline bool is_ordinary(struct __sk_buff *skb, __u32 frame_bits, struct ipv6 *copy,
					const struct ipv6 **ip)
{
	if (frame_bits & FRAME_BARE) {
		*ip = copy;
		if (LOAD(skb, network_offset(skb), copy))
			return false;
	} else {
		*ip = (const void *)(long)skb->data + sizeof(struct ethernet);
		if (SELDOM((const void *)(*ip + 1) > (const void *)(long)skb->data_end))
			return false;
	}
	return !SELDOM((*ip)->next_header == NEXT_HOP_BY_HOP) &&
	       !SELDOM(frame_bits & FRAME_GUARDED &&
		       (is_in_block((*ip)->destination) || is_bare_len((*ip)->payload_len)));
}

// An IPv4 packet, through the place of an envelope's magic number.
struct ipv4_start {
	struct ipv4 ip;
	__be32 transport[2];
	__be32 magic;
};

// The same for IPv4. `ip` becomes NULL for a packet too short to matter.
static __always_inline bool is_ordinary_ipv4(struct __sk_buff *skb, __u32 frame_bits,
					     struct ipv4_start *copy, const struct ipv4 **ip)
{
	const struct ipv4_start *start = (const void *)(long)skb->data + sizeof(struct ethernet);

	if (frame_bits & FRAME_BARE ||
	    SELDOM((const void *)(start + 1) > (const void *)(long)skb->data_end)) {
		__u32 at = frame_bits & FRAME_BARE ? network_offset(skb) : sizeof(struct ethernet);

		start = copy;
		*ip = NULL;
		// A load that fails leaves zeros.
		if (LOAD(skb, at, copy) && LOAD(skb, at, &copy->ip))
			return !(frame_bits & FRAME_GUARDED);
	}
	*ip = &start->ip;
	return !SELDOM(start->magic == bpf_htonl(ENVELOPE_MAGIC)) &&
	       !SELDOM(frame_bits & FRAME_GUARDED &&
		       start->ip.fragment & bpf_htons(MORE_FRAGMENTS));
}

static __always_inline bool concerns_egress_ipv4(struct __sk_buff *skb, __u32 frame_bits,
						 __u32 is_alert)
{
	struct ipv4_start copy;
	const struct ipv4 *ip;

	if (!is_ordinary_ipv4(skb, frame_bits, &copy, &ip))
		return true;
	return ip && (SELDOM(ip->protocol == NEXT_ICMP_V4) ||
		      (SELDOM(is_alert) &&
		       *arming_of(ip->source * 3 + ip->destination, ip->tos >> 2, skb->ifindex)));
}

static __always_inline bool concerns_ingress(struct __sk_buff *skb, __u32 frame_bits)
{
	const struct ipv6 *ip;
	struct ipv6 copy;

	// Over veth, a packet still has the stamp that another namespace's node gave it.
	if (SELDOM(skb->tc_index >= STAMP_TAG))
		skb->tc_index = 0;
	if (!(frame_bits & FRAME_GUARDED))
		note_hash(skb);
	if (skb->protocol == bpf_htons(ETHERTYPE_IPV4)) {
		const struct ipv4 *ipv4;
		struct ipv4_start start;

		return !is_ordinary_ipv4(skb, frame_bits, &start, &ipv4);
	}
	if (skb->protocol != bpf_htons(ETHERTYPE_IPV6))
		return frame_bits & FRAME_GUARDED && is_tag(skb->protocol);
	return !is_ordinary(skb, frame_bits, &copy, &ip);
}

static __always_inline bool concerns_egress(struct __sk_buff *skb, __u32 frame_bits)
{
	__u32 is_alert = skb->tc_index | attention.any;
	const struct ipv6 *ip;
	struct ipv6 copy;

	if (SELDOM(is_alert) &&
	    (skb->tc_index >= DETOUR_TAG || attention.is_searching ||
	     (attention.is_sampling && is_sampled[skb->ifindex % SAMPLED_SLOTS]) ||
	     (attention.expects_hash && has_stamped_hash(skb))))
		return true;
	if (skb->protocol == bpf_htons(ETHERTYPE_IPV4)) {
		if (concerns_egress_ipv4(skb, frame_bits, is_alert))
			return true;
	} else if (skb->protocol != bpf_htons(ETHERTYPE_IPV6)) {
		if (frame_bits & FRAME_GUARDED && is_tag(skb->protocol))
			return true;
	} else if (!is_ordinary(skb, frame_bits, &copy, &ip) ||
		   SELDOM(ip->next_header == NEXT_ICMP) ||
		   (SELDOM(is_alert) &&
		    *arming_of(arming_word(ip), class_in(ip->version_class_label), skb->ifindex))) {
		return true;
	}
	if (SELDOM(is_alert))
		take_shaper(skb);
	return false;
}

#define DEFINE_HOOK(section, name, concerns, handler, frame_bits) \
	SEC(section) int name(struct __sk_buff *skb) \
	{ \
		if (SELDOM(concerns(skb, frame_bits))) \
			return hand_over(skb, &(handler), frame_bits); \
		return NEXT_PROGRAM; \
	}

#define DEFINE_HOOKS(in, out, frame_bits) \
	DEFINE_HOOK("tcx/ingress", in, concerns_ingress, on_arrival, frame_bits) \
	DEFINE_HOOK("tcx/egress", out, concerns_egress, on_departure, frame_bits)

DEFINE_HOOKS(falcon_ingress, falcon_egress, 0)
DEFINE_HOOKS(falcon_ip_in, falcon_ip_out, FRAME_BARE)
DEFINE_HOOKS(falcon_guard_in, falcon_guard_out, FRAME_GUARDED)
DEFINE_HOOKS(falcon_ipguard_in, falcon_ipguard_out, FRAME_BARE | FRAME_GUARDED)

// Its frames are as the interface that they came by has framed them.
SEC("tcx/egress")
int falcon_ifb_out(struct __sk_buff *skb)
{
	if (SELDOM(concerns_egress(skb, FRAME_BARE)))
		return hand_over(skb, &on_departure, FRAME_BARE);
	tag_as_shaped(skb);
	return NEXT_PROGRAM;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
