// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Takes a reply through the router's firewall, wherever there may be one.
//
// A reply is addressed to SIDs, which no rule or route need know. So the firewall sees it addressed
// to the first of its remaining segments that is no SID of the domain's block: as a rule, its
// source.
#pragma once

#include "detour.h"
#include "neighbours.h"

#define HOOK_PREROUTING 0
#define HOOK_INPUT 1
#define HOOK_FORWARD 2
#define HOOK_POSTROUTING 4
#define XFRM_POLICY_OUT 1
#define XFRM_POLICY_FWD 2
#define XFRM_USERPOLICY_BLOCK 1
#define REPLY_LABEL_TRIES 16
#define PATH_RECORD_LEN 8
#define DIGEST_LEN 4
#define MAX_TRACE_LEN 256

// Whether anything on an interface may judge a packet after this program.
static __always_inline bool has_ingress_rules(__u64 device)
{
	__u64 programs = WORD_OF(struct net_device, device, tcx_ingress);
	__u64 ring = WORD_OF(struct net_device, device, ingress_queue);

	if (bpf_core_field_exists(struct net_device, nf_hooks_ingress) &&
	    WORD_OF(struct net_device, device, nf_hooks_ingress))
		return true;
	return (programs && WORD_AT(programs + sizeof(void *))) ||
	       (ring &&
		!(VIEW(struct Qdisc, WORD_OF(struct netdev_queue, ring, qdisc_sleeping))->flags &
		  TCQ_F_BUILTIN));
}

static __always_inline bool has_netfilter_rules(__u64 net)
{
	if (!bpf_core_field_exists(struct net, nf))
		return false;
	if (bpf_core_field_exists(struct net, nf.hooks_bridge) &&
	    (WORD_OF(struct net, net, nf.hooks_bridge[HOOK_PREROUTING]) ||
	     WORD_OF(struct net, net, nf.hooks_bridge[HOOK_INPUT])))
		return true;
	if (WORD_OF(struct net, net, nf.hooks_ipv6[HOOK_PREROUTING]) ||
	    WORD_OF(struct net, net, nf.hooks_ipv6[HOOK_FORWARD]))
		return true;
	// AppArmor has a hook here in every namespace. Unlike a table's, it has no private data.
	__u64 last = WORD_OF(struct net, net, nf.hooks_ipv6[HOOK_POSTROUTING]);
	return last &&
	       (VIEW(struct nf_hook_entries, last)->num_hook_entries > 1 ||
		WORD_OF(struct nf_hook_entry, FIELD_AT(struct nf_hook_entries, last, hooks), priv));
}

static __always_inline bool has_policies(__u64 address)
{
	const struct net *net = VIEW(struct net, address);

	if (bpf_core_field_exists(net->ipv6.fib6_has_custom_rules) &&
	    net->ipv6.fib6_has_custom_rules)
		return true;
	return bpf_core_field_exists(net->xfrm) &&
	       (net->xfrm.policy_count[XFRM_POLICY_FWD] ||
		net->xfrm.policy_count[XFRM_POLICY_OUT] ||
		net->xfrm.policy_default[XFRM_POLICY_FWD] == XFRM_USERPOLICY_BLOCK);
}

// A redirected packet skips netfilter's egress hook.
static __always_inline bool has_egress_rules(__u32 ifindex)
{
	const struct interface *departure = interface_of(ifindex);
	const struct queue *link = departure ? queue_at(departure->link) : NULL;

	return link && bpf_core_field_exists(struct net_device, nf_hooks_egress) &&
	       WORD_OF(struct net_device, link->address, nf_hooks_egress);
}

// The kernel's own hooks are read for each reply, so a rule holds from the moment that it is added.
static __always_inline int may_be_stopped(struct __sk_buff *skb, __u32 routed_as, __u32 departure)
{
	__u64 device = device_of(skb);
	__u64 net = WORD_OF(struct net_device, device, nd_net);

	if (has_netfilter_rules(net) || has_policies(net) || has_ingress_rules(device) ||
	    has_egress_rules(departure) ||
	    !VIEW(struct ipv6_devconf, WORD_OF(struct net, net, ipv6.devconf_all))->forwarding)
		return true;
	if (routed_as == skb->ifindex)
		return false;
	const struct interface *bond = interface_of(routed_as);
	const struct queue *link = bond ? queue_at(bond->link) : NULL;
	// A bond has no program of this node's, so one there is another's.
	return !link || has_ingress_rules(link->address) ||
	       WORD_AT(WORD_OF(struct net_device, link->address, tcx_ingress));
}

// Whether a reply ends with its path record and traces.
__noinline int is_bare_reply(struct __sk_buff *skb, const struct packet *reply, __u32 udp_at)
{
	struct {
		__u8 routers;
		__u8 hops;
		__u8 flags;
		__u8 traces;
	} record;

	if (!reply || LOAD(skb, udp_at + UDP_HEADER_LEN, &record))
		return false;
	__u32 traces = reply->option.form == FORM_IN_UDP ? record.traces : 0;
	__u32 hops = reply->option.form == FORM_AGGREGATE ? DIGEST_LEN : PATH_HOP_LEN * record.hops;
	return record.hops <= MAX_SEGMENTS && traces <= MAX_UDP_TRACES &&
	       skb->len <=
		   udp_at + UDP_HEADER_LEN + PATH_RECORD_LEN + hops + MAX_TRACE_LEN * traces;
}

// Turns `address` from a reply's next destination into the first that is no SID. The packet has its
// new Segments Left.
__noinline int find_first_host(struct __sk_buff *skb, __u32 srh_at, struct address *address)
{
	__u8 segments_left = 0;

	if (!address || LOAD(skb, srh_at + offsetof(struct srh, segments_left), &segments_left))
		return false;
	for (__u32 step = 1; step <= MAX_SEGMENTS + 1; step++) {
		__u32 at =
		    srh_at + sizeof(struct srh) + (__u64)SEGMENT_LEN * (segments_left - step);

		if (!is_in_block(address->words) || step > segments_left)
			return true;
		if (LOAD(skb, at, address))
			return false;
	}
	return false;
}

// Prime, so that every byte of an address picks the slot.
#define OPEN_ROUTES 251
#define OPEN_ROUTE_LIFETIME (10 * MILLISECONDS)

// A FIB lookup is a tenth of a reply's cost, so one that refused nothing is briefly remembered.
struct open_route {
	__be32 source[4];
	__be32 destination[4];
	__u64 until;
	__u32 ifindex;
};

MAP(open_routes, PERCPU_ARRAY, OPEN_ROUTES, __u32, struct open_route, 0);

// Whether a blackhole, prohibit or unreachable route covers a reply. It needs no route of its own.
__noinline int is_refused_by_route(struct __sk_buff *skb, const struct packet *reply,
				   const struct interface *arrival)
{
	struct lookups *all = reply && arrival ? route_query(&reply->ip, arrival->routed_as) : NULL;

	if (!all || !find_first_host(skb, reply->header_end, (struct address *)all->query.ipv6_dst))
		return true;
	struct bpf_fib_lookup *query = &all->query;
	__u32 slot = (query->ipv6_src[3] ^ query->ipv6_dst[3] ^ query->ipv6_dst[1]) % OPEN_ROUTES;
	struct open_route *known = bpf_map_lookup_elem(&open_routes, &slot);
	if (!known)
		return true;
	__u64 now = bpf_ktime_get_coarse_ns();
	__u32 differs = known->ifindex ^ query->ifindex;
	for (int word = 0; word < 4; word++)
		differs |= (known->source[word] ^ query->ipv6_src[word]) |
			   (known->destination[word] ^ query->ipv6_dst[word]);
	if (!differs && now < known->until)
		return false;
	// The lookup overwrites its query.
	__builtin_memcpy(known->source, query->ipv6_src, sizeof(known->source));
	__builtin_memcpy(known->destination, query->ipv6_dst, sizeof(known->destination));
	known->ifindex = query->ifindex;
	long found = bpf_fib_lookup(skb, query, sizeof(*query), FIB_LOOKUP_SKIP_NEIGH);
	bool is_refused = found == BPF_FIB_LKUP_RET_BLACKHOLE ||
			  found == BPF_FIB_LKUP_RET_PROHIBIT ||
			  found == BPF_FIB_LKUP_RET_UNREACHABLE;
	known->until = is_refused ? 0 : now + OPEN_ROUTE_LIFETIME;
	return is_refused;
}

// `reply` has its next destination, and the packet its new Segments Left. Gives false if it cannot
// go on.
__noinline int enter_firewall(struct __sk_buff *skb, struct packet *reply,
			      const struct interface *arrival, __u32 adjacency, __u32 may_cross)
{
	const struct neighbour *neighbour = bpf_map_lookup_elem(&neighbours, &(__u32){adjacency});
	const struct interface *departure = neighbour ? interface_of(neighbour->ifindex) : NULL;
	struct srh srh;

	if (!reply || !arrival || !departure || LOAD(skb, reply->header_end, &srh))
		return false;
	struct detour *detour = begin_detour(skb, reply);
	detour->adjacency = adjacency;
	detour->routed_as = departure->routed_as;
	detour->may_cross =
	    may_cross &&
	    is_bare_reply(skb, reply, reply->header_end + extension_len(srh.header_units));
	__builtin_memcpy(&detour->destination, reply->ip.destination, sizeof(detour->destination));
	// An envelope has its host's address already.
	if (FRAME_BITS & FRAME_IPV4)
		return !STORE(skb, IPV6_AT, &reply->ip);
	if (!find_first_host(skb, reply->header_end, (struct address *)reply->ip.destination))
		return false;
	struct lookups *all = route_query(&reply->ip, arrival->routed_as);
	if (all && arrival->hashing == HASHING_FIRST_HEADER) {
		all->wanted.ifindex = departure->routed_as;
		reply->ip.version_class_label ^=
		    bpf_htonl(find_label(skb, all, REPLY_LABEL_TRIES, false));
	}
	return !STORE(skb, IPV6_AT, &reply->ip);
}

// For a reply that the firewall has let pass. Gives a verdict.
__noinline int leave_firewall(struct __sk_buff *skb, struct packet *reply,
			      const struct detour *detour, __u32 routed_as)
{
	if (!reply || !detour)
		return DROP;
	const struct neighbour *neighbour =
	    bpf_map_lookup_elem(&neighbours, &(__u32){detour->adjacency});
	if (!neighbour || (routed_as != detour->routed_as && !detour->may_cross)) {
		count(OUTCOME_MISROUTED);
		return DROP;
	}
	// NAT may have given the last segment its inner address.
	if (is_in_block(detour->destination.words))
		__builtin_memcpy(reply->ip.destination, &detour->destination,
				 sizeof(detour->destination));
	if (STORE(skb, DESTINATION_AT, &reply->ip.destination) ||
	    !restore_first_word(skb, reply, detour, FLOW_LABEL_MASK))
		return DROP;

	bool stays = neighbour->ifindex == skb->ifindex;
	if (FRAME_BITS & FRAME_BARE) {
		if (stays)
			return NEXT_PROGRAM;
		if (IP_AT || bpf_skb_change_head(skb, sizeof(struct ethernet), 0))
			return DROP;
		skb->cb[0] += sizeof(struct ethernet);
	}
	if (!address_to(skb, neighbour))
		return DROP;
	return stays ? NEXT_PROGRAM : (int)bpf_redirect(neighbour->ifindex, 0);
}
