// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a node does with a packet that may be Falcon's or watched, just before it joins a queue.
#pragma once

#include "divert.h"
#include "end_x.h"
#include "observe.h"
#include "police.h"

static __noinline void record_departure(struct __sk_buff *skb, const struct packet *packet,
					const struct interface *departure)
{
	__be16 egress = bpf_htons(departure->id);

	// The router's own kernel may have added a stock entry after ours.
	for (__u32 age = 0; age < 2; age++) {
		__u32 word = free_words(packet) + HOP_WORDS * age;
		struct hop hop;
		__be16 mark = 0;

		if (word >= HOP_WORDS * packet->option.marks ||
		    LOAD(skb, word_at(packet, word), &hop) || LOAD(skb, MARK_AT(word), &mark))
			return;
		if (mark && hop.egress == UNKNOWN_INTERFACE &&
		    hop.hop_limit_and_node == hop_limit_and_node(packet->ip.hop_limit)) {
			STORE(skb, word_at(packet, word) + offsetof(struct hop, egress), &egress);
			if (FRAME_BITS & FRAME_IPV4 && departure->ipv4_address)
				record_address(skb, packet, word, departure->ipv4_address);
			return;
		}
	}
}

// Notes the queuing that this very packet is about to meet, for the source's baseline (F22).
__noinline int add_wait(struct __sk_buff *skb, struct packet *packet,
			const struct interface *interface)
{
	const struct queue *leaf = queue_at(own_leaf(skb, packet, interface));
	struct counts counts = {};
	__u64 waited = 0;

	// A seal covers the sum.
	if (!packet || !leaf || leaf->order != ORDER_ARRIVAL || !read_queue(leaf, &counts) ||
	    !time_to_send(leaf, waiting_in(leaf, counts.depth), &waited) || !waited ||
	    find_seal(skb, packet))
		return 0;
	waited += bpf_ntohl(packet->option.waited);
	__be32 sum = bpf_htonl(waited < UNAVAILABLE ? waited : UNAVAILABLE);
	STORE(skb, OPTION_AT + offsetof(struct falcon_option, waited), &sum);
	return 0;
}

// A copy goes no further than the next machine, which discards a packet with its option. It leaves
// behind any data that rode on the probe.
__noinline int send_copy(struct __sk_buff *skb, struct packet *copy,
			 const struct interface *departure)
{
	if (!copy || !departure)
		return DROP;
	__u32 end = copy->header_end + UDP_HEADER_LEN;
	__be16 payload_len = bpf_htons(end - OPTION_AT);
	if (!set_option_type(skb, COPY_OPTION))
		return DROP;
	if (copy->option.next_header == NEXT_UDP && copy->end > end && !(FRAME_BITS & FRAME_IPV4) &&
	    (STORE(skb, IPV6_AT + offsetof(struct ipv6, payload_len), &payload_len) ||
	     bpf_skb_change_tail(skb, end, 0)))
		return DROP;
	return observe_probe(skb, copy, departure, FATE_COPY) ? NEXT_PROGRAM : DROP;
}

// For a forwarded packet of Falcon's on an interface that is served. Gives a verdict.
__noinline int send_served(struct __sk_buff *skb, struct packet *packet,
			   const struct interface *departure, __u32 is_well_formed)
{
	if (!packet || !departure)
		return NEXT_PROGRAM;
	bool is_return = is_well_formed && packet->option.kind == KIND_RETURN;
	// A host can write a reply of its own, for the SIDs of other nodes.
	if (is_return && tells_too_much(skb, packet, DESTINATION_AT)) {
		count(OUTCOME_WITHHELD);
		return DROP;
	}
	if (!police(skb, packet, is_return, departure))
		return DROP;
	if (!is_well_formed)
		return NEXT_PROGRAM;
	if (!is_return) {
		record_departure(skb, packet, departure);
		observe_probe(skb, packet, departure, FATE_QUEUED);
	}
	add_wait(skb, packet, departure);
	bool is_direct =
	    departure->goes_by_address || packet->option.capabilities & CAPABILITY_DIRECT;
	if (is_return && is_direct && !(FRAME_BITS & FRAME_IPV4) &&
	    is_in_block(packet->ip.destination) && parse_srh(skb, packet) == WELL_FORMED &&
	    packet->srh.segments_left && bpf_ntohs(packet->srh.tag) != SWAPPED_TAG)
		swap_destination(skb, packet);
	return NEXT_PROGRAM;
}

// For a packet of Falcon's that has yet to be routed, or to come to the interface that it leaves
// by.
__noinline int pass_through(struct __sk_buff *skb, struct packet *packet,
			    const struct interface *interface)
{
	if (!packet || !interface)
		return NEXT_PROGRAM;
	const struct detour *detour = is_on_detour(skb) ? detour_of(skb, packet) : NULL;
	if (interface->role == ROLE_IFB && packet->option.kind == KIND_PROBE)
		observe_probe(skb, packet, interface,
			      detour && detour->is_copy ? FATE_COPY : FATE_QUEUED);
	add_wait(skb, packet, interface);
	if (interface->role == ROLE_IFB)
		tag_as_shaped(skb);
	return NEXT_PROGRAM;
}

// Drops a forwarded packet that the daemon is to answer, and gives NEXT_PROGRAM for any other.
// `detour` may be NULL.
__noinline int end_here(struct __sk_buff *skb, struct packet *packet,
			const struct interface *interface, const struct detour *detour)
{
	if (!packet || !interface || !interface->id)
		return NEXT_PROGRAM;
	if (packet->option.kind == KIND_RETURN)
		return policy().has_grants && naming_this_node(skb, packet, EXTENSION_RELAY)
			   ? divert(skb, packet, UNAVAILABLE)
			   : NEXT_PROGRAM;
	bool is_last = leads_outside(skb, interface);
	if (!is_last && (interface->role != ROLE_SERVED || skb->vlan_present))
		return NEXT_PROGRAM;
	if (detour && detour->is_copy)
		return is_last ? DROP : NEXT_PROGRAM;
	__u32 grants = detour ? detour->grants : 0;
	bool expires = detour && detour->expires;
	__u32 query = packet->option.capabilities & NOTICE_RESTRICTED
			  ? 0
			  : naming_this_node(skb, packet, EXTENSION_QUERY);
	if (!expires && !(is_last ? grants & GRANT_ANSWER : query))
		return NEXT_PROGRAM;
	if (query && !may_query()) {
		count(OUTCOME_OVERRUN);
		return DROP;
	}
	if (expires)
		set_hop_limit(skb, packet, 0);
	record_departure(skb, packet, interface);
	observe_probe(skb, packet, interface, FATE_DIVERTED);
	bool names_talkers = query && may_see_talkers(skb, packet, query, grants);
	return divert(skb, packet,
		      names_talkers ? ask_about(source_of(skb, packet), skb->ifindex) : -1);
}

static __always_inline int depart(struct __sk_buff *skb, struct packet *packet)
{
	const struct interface *interface = interface_of(skb->ifindex);
	enum role role = interface ? interface->role : ROLE_OUTSIDE;
	// Volatile, or the compiler would choose between two pointers, one of them into the
	// context.
	__u32 ifindex = *(volatile __u32 *)&skb->ifindex;
	__u32 routed_as = interface ? interface->routed_as : ifindex;
	const struct detour *detour = NULL;

	if (attention.is_searching)
		end_search();
	__u32 shaper = take_shaper(skb);
	const struct stamp *stamp = take_stamp(skb);
	bool is_below = stamp && role != ROLE_IFB;
	if (is_below && !observe_below(skb, stamp, interface))
		return DROP;
	enum outcome outcome = parse(skb, packet);
	bool is_well_formed = outcome == WELL_FORMED;
	if (is_well_formed && (role == ROLE_IFB || role == ROLE_PASSAGE))
		return pass_through(skb, packet, interface);

	if (is_well_formed && is_on_detour(skb)) {
		detour = detour_of(skb, packet);
		skb->tc_index = 0;
		if (!detour) {
			count(OUTCOME_MISROUTED);
			return DROP;
		}
	}
	if (is_well_formed && packet->option.kind == KIND_PROBE) {
		end_steering(skb, packet, detour, role == ROLE_SERVED ? routed_as : ifindex);
	} else if (detour) {
		int verdict = leave_firewall(skb, packet, detour, routed_as);

		if (verdict != NEXT_PROGRAM)
			return verdict;
	}
	if (is_well_formed && skb->ingress_ifindex &&
	    end_here(skb, packet, interface, detour) == DROP)
		return DROP;
	if (FRAME_BITS & FRAME_GUARDED && must_stay_inside(skb, interface, true))
		return DROP;

	if (outcome == NOT_OURS) {
		if (policy().has_untrusted &&
		    (skb->protocol == bpf_htons(ETHERTYPE_IPV4) ? quotes_envelope_to_anonymous(skb)
								: quotes_to_anonymous(skb))) {
			count(OUTCOME_QUOTE_WITHHELD);
			return DROP;
		}
		if (!is_below && attention.is_armed && interface &&
		    (interface->id || role == ROLE_IFB))
			observe_traffic(skb, interface, shaper);
		if (role == ROLE_IFB)
			tag_as_shaped(skb);
		return NEXT_PROGRAM;
	}
	if (detour && detour->is_copy)
		return role == ROLE_SERVED ? send_copy(skb, packet, interface) : DROP;
	// A source or receiver on this machine accounts for its own packets.
	if (!skb->ingress_ifindex)
		return NEXT_PROGRAM;
	if (role == ROLE_SERVED && !skb->vlan_present)
		return send_served(skb, packet, interface, is_well_formed);
	if (is_well_formed)
		add_wait(skb, packet, interface);
	return NEXT_PROGRAM;
}

SEC("tcx/egress")
int falcon_depart(struct __sk_buff *skb)
{
	struct packet *packet = blank_packet();

	if (!packet)
		return NEXT_PROGRAM;
	if (skb->protocol == bpf_htons(ETHERTYPE_IPV4))
		open_envelope(skb, packet);
	int verdict = depart(skb, packet);
	if (FRAME_BITS & FRAME_IPV4 && verdict != DROP)
		close_envelope(skb, packet, false);
	if (attention.is_sampling && verdict != DROP)
		sample_packet(skb);
	return verdict;
}
