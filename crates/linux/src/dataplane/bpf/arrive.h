// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a node does with a packet that may be Falcon's, before routing.
#pragma once

#include "divert.h"
#include "end_x.h"
#include "observe.h"

// Adds this node to a probe's path record (F1). Routing comes later, so the egress program adds the
// egress interface.
static __noinline enum outcome record(struct __sk_buff *skb, struct packet *packet,
				      const struct interface *arrival, __u16 adjacency)
{
	__be16 mark = bpf_htons(adjacency);
	__u8 hop_limit = packet->ip.hop_limit ? packet->ip.hop_limit - 1 : 0;
	struct hop hop = {hop_limit_and_node(hop_limit), bpf_htons(arrival->id), UNKNOWN_INTERFACE};
	__u8 notices = notices_for(skb, DESTINATION_AT);
	__u8 capabilities = packet->option.capabilities | notices;

	if (notices && STORE(skb, CAPABILITIES_AT, &capabilities))
		return OUTCOME_NO_MEMORY;
	if (!mark)
		return OUTCOME_NEIGHBOURS_FULL;
	if (packet->option.marks) {
		enum outcome outcome = add_entry(skb, packet, &hop, HOP_WORDS, OUTCOME_RECORDED);
		if (outcome != OUTCOME_RECORDED)
			return outcome;
		STORE(skb, MARK_AT(free_words(packet)), &mark);
		record_sid(skb, packet, bpf_ntohs(mark));
	}
	capabilities &= ALL_CAPABILITIES | CAPABILITY_DIRECT | ALL_NOTICES |
			(policy().has_keys ? CAPABILITY_SEAL : 0);
	STORE(skb, CAPABILITIES_AT, &capabilities);
	if (!(capabilities & NOTICE_RESTRICTED))
		record_passing(skb, packet, hop_limit);
	return packet->option.marks ? OUTCOME_RECORDED : OUTCOME_UNRECORDED;
}

static __always_inline bool is_local_sid(const __be32 *address)
{
	return is_in_block(address) && bpf_ntohl(address[1]) >> 16 == settings.node;
}

// Has a copy of the probe arrive too, which takes the monitored class through the same filters,
// rules and queues as the traffic.
__noinline int copy_probe(struct __sk_buff *skb, const struct packet *probe,
			  const struct interface *arrival, __u32 index)
{
	struct source *source = SOURCE(index);
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!probe || !arrival || !policy().needs_copies ||
	    probe->ip.hop_limit <= (probe->grants & GRANT_ANSWER ? 0 : 1) ||
	    now < source->sampled_at + source->copy_gap)
		return 0;
	source->sampled_at = now;
	struct lookups *all = any_route_query(skb, probe, arrival->routed_as);
	// NAT may forward what is addressed to this machine.
	if (!all || (bpf_fib_lookup(skb, &all->query, sizeof(all->query), FIB_LOOKUP_SKIP_NEIGH) ==
			 BPF_FIB_LKUP_RET_NOT_FWDED &&
		     !source->is_forwarded))
		return 0;
	// So that a capture on this interface does not show the probe twice.
	if (!set_option_type(skb, COPY_OPTION))
		return 0;
	skb->tc_index = COPY_TAG;
	bpf_clone_redirect(skb, skb->ifindex, BPF_F_INGRESS);
	skb->tc_index = 0;
	set_option_type(skb, FALCON_OPTION);
	return 0;
}

__noinline int receive_probe(struct __sk_buff *skb, struct packet *probe,
			     const struct interface *arrival)
{
	bool is_copy = skb->tc_index == COPY_TAG;

	if (!probe || !arrival)
		return NEXT_PROGRAM;
	probe->grants = grants_for(skb, probe);
	if (!is_copy) {
		__u16 adjacency = learn_neighbour(skb, arrival->id);
		__u32 index = source_of(skb, probe);
		__u32 shaper = take_shaper(skb);

		if (index != NO_ENTRY) {
			if (shaper) {
				SOURCE(index)->shaper = shaper;
				SOURCE(index)->shaper_seen = SOURCE(index)->used_at;
			}
			SOURCE(index)->arriving = probe->hosts;
			SOURCE(index)->adjacency = adjacency;
			copy_probe(skb, probe, arrival, index);
		}
		count(record(skb, probe, arrival, adjacency));
	}
	steer(skb, probe, arrival, is_copy);
	if (probe->grants)
		note_grants(skb, probe);
	return NEXT_PROGRAM;
}

// A switch floods frames that are meant for other routers on the LAN, a tagged frame belongs to the
// VLAN's own interface, and a group address as the source would send the reply to the whole LAN.
static __always_inline bool is_for_this_interface(struct __sk_buff *skb)
{
	const __u8 *source = (const __u8 *)(long)skb->data + MAC_LEN;

	return skb->pkt_type == PACKET_HOST && !skb->vlan_present &&
	       (FRAME_BITS & FRAME_BARE ||
		(source + 1 <= (const __u8 *)(long)skb->data_end && !(*source & 1)));
}

static __always_inline int arrive(struct __sk_buff *skb, struct packet *packet,
				  const struct interface *arrival)
{
	if (skb->tc_index == COPY_TAG && !set_option_type(skb, FALCON_OPTION))
		return DROP;
	enum outcome outcome = parse(skb, packet);
	if (outcome == NOT_OURS) {
		if (!starts_with_option(packet, COPY_OPTION))
			return NEXT_PROGRAM;
		count(OUTCOME_COPY_DISCARDED);
		return DROP;
	}
	if (outcome == WELL_FORMED && packet->option.kind == KIND_PROBE)
		return receive_probe(skb, packet, arrival);
	enum outcome srh = outcome == WELL_FORMED ? parse_srh(skb, packet) : outcome;
	// A direct reply stays swapped until it has come to its next node.
	if (srh == WELL_FORMED && bpf_ntohs(packet->srh.tag) == SWAPPED_TAG &&
	    !(FRAME_BITS & FRAME_IPV4) &&
	    (!(packet->option.capabilities & CAPABILITY_DIRECT) ||
	     is_local_sid(packet->last_segment.words)))
		swap_destination(skb, packet);
	bool is_local = is_local_sid(packet->ip.destination);
	if (outcome == WELL_FORMED && !is_local)
		return NEXT_PROGRAM;
	int verdict = is_local ? DROP : NEXT_PROGRAM;
	outcome = srh;
	if (outcome == WELL_FORMED) {
		if (attention.is_searching)
			end_search();
		outcome = end_x(skb, packet, arrival, &verdict);
	}
	count(outcome);
	return verdict;
}

// Inlined, clang keeps a pointer to the field, which the verifier refuses.
__noinline int unmark(struct __sk_buff *skb)
{
	skb->mark = 0;
	return 0;
}

SEC("tcx/ingress")
int falcon_arrive(struct __sk_buff *skb)
{
	const struct interface *arrival = interface_of(skb->ifindex);
	bool is_own = skb->mark == settings.own_mark;
	bool has_filter = arrival && arrival->role == ROLE_OUTSIDE && !(FRAME_BITS & FRAME_GUARDED);

	if (FRAME_BITS & FRAME_GUARDED && !is_own)
		return must_stay_inside(skb, arrival, false) ? DROP : NEXT_PROGRAM;
	struct packet *packet = blank_packet();
	if (!packet || !arrival || !is_for_this_interface(skb) || (has_filter && !is_own))
		return NEXT_PROGRAM;
	if (skb->protocol == bpf_htons(ETHERTYPE_IPV4))
		open_envelope(skb, packet);
	int verdict = arrive(skb, packet, arrival);
	if (FRAME_BITS & FRAME_IPV4)
		close_envelope(skb, packet, true);
	if (!is_own)
		return verdict;
	// A probe goes on to any shaper, and the boundary filter takes its mark off.
	bool is_probe = packet->option.kind == KIND_PROBE;
	if (!is_probe || !has_filter)
		unmark(skb);
	return verdict == NEXT_PROGRAM && !is_probe ? ACCEPT : verdict;
}
